import numpy as np
import pytest
import tifffile

import volmorph
from volmorph.storage import Choice, open_source

VOXELS = np.random.default_rng(0).integers(0, 250, (5, 34, 41)).astype("u1")
UM = "micrometer"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.tif"


def facts(volume):
    return volume.axes, volume.spacing, volume.units, volume.origin


@pytest.mark.parametrize("unit", ["micron", "um", "\\u00B5m"])
def test_imagej(path, unit):
    metadata = {"axes": "TZCYX", "unit": unit, "spacing": 4, "finterval": 1.5, "tunit": "min", "xorigin": -10}
    tifffile.imwrite(
        path, np.zeros((2, 3, 2, 5, 6), "u1"), imagej=True, resolution=(1 / 0.3, 1 / 0.7), metadata=metadata
    )
    expected = tuple("tzcyx"), (1.5, 4, 1, 0.7, 0.3), ("minute", UM, None, UM, UM), (0, 0, 0, 0, 3)
    assert facts(volmorph.open(path)) == expected


def test_ambiguous_unit_is_a_warning(path):
    tifffile.imwrite(path, VOXELS, imagej=True, resolution=(2, 2), metadata={"axes": "ZYX", "unit": "Mm"})
    with pytest.warns(UserWarning, match="gets no unit, as .*Mm"):
        assert facts(volmorph.open(path))[1:3] == ((1, 0.5, 0.5), (None,) * 3)


def test_imagej_with_a_unit_for_depth(path):
    metadata = {"axes": "ZYX", "unit": "nm", "zunit": "um", "spacing": 0.05}
    tifffile.imwrite(path, VOXELS, imagej=True, resolution=(0.25, 0.25), metadata=metadata)
    assert facts(volmorph.open(path))[1:3] == ((50, 4, 4), ("nanometer",) * 3)


@pytest.mark.parametrize("letter", "CTZ")
@pytest.mark.parametrize("flavour", ["imagej", "ome"])
def test_corrected_axes_take_the_files_scale(path, flavour, letter):
    metadata = {
        "imagej": {"unit": "um", "spacing": 4000, "zunit": "nm", "finterval": 3},
        "ome": {"PhysicalSizeZ": 4000, "PhysicalSizeZUnit": "nm", "TimeIncrement": 3}
        | {"PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5},
    }[flavour] | {"axes": f"{letter}YX"}
    tifffile.imwrite(path, VOXELS, resolution=(2, 2), metadata=metadata, **{flavour: True})
    for options, spacing, units in [
        ({"axes": "zyx"}, (4, 0.5, 0.5), (UM, UM, UM)),
        ({"axes": "zyx", "series": 0}, (4, 0.5, 0.5), (UM, UM, UM)),
        ({"axes": "zyx", "spacing": (7, 1, 1)}, (7, 1, 1), (UM, UM, UM)),
        ({"axes": "tyx"}, (3, 0.5, 0.5), ("second", UM, UM)),
        ({"axes": "cyx"}, (1, 0.5, 0.5), (None, UM, UM)),
    ]:
        assert facts(volmorph.open(path, **options))[1:3] == (spacing, units)


def test_no_depth_is_made_up_for_channels(path):
    tifffile.imwrite(path, VOXELS, imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    assert volmorph.open(path, axes="zyx").units == (None, UM, UM)


def test_ome(path):
    metadata = {"axes": "TZYX", "PhysicalSizeX": 0.3, "PhysicalSizeY": 0.7, "TimeIncrement": 2}
    metadata |= {"PhysicalSizeZ": 500, "PhysicalSizeZUnit": "nm"}
    metadata["Plane"] = {"PositionX": [1.5] * 10, "PositionXUnit": ["mm"] * 10, "PositionY": [7] * 10}
    tifffile.imwrite(path, np.stack([VOXELS] * 2), ome=True, metadata=metadata)
    assert facts(volmorph.open(path)) == (
        tuple("tzyx"),
        (2, 0.5, 0.7, 0.3),
        ("second", UM, UM, UM),
        (0, 0, 0, 1500),
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        *({"resolution": (dots, dots), "resolutionunit": "INCH"} for dots in (72, 100, 300)),
        *({"resolution": (dots, dots), "resolutionunit": "CENTIMETER"} for dots in (1, 28.35, 118.11)),
        {"resolution": (100, 100), "imagej": True, "metadata": {"axes": "ZYX", "unit": "inch"}},
        {"resolution": (0, 0), "resolutionunit": "CENTIMETER"},
    ],
)
def test_no_calibration(path, options):
    tifffile.imwrite(path, VOXELS, **options)
    assert open_source(path).calibration is None


def test_pixels_a_centimetre(path):
    tifffile.imwrite(path, VOXELS, resolution=((100000, 13), (200, 1)), resolutionunit="CENTIMETER")
    assert facts(volmorph.open(path))[:3] == (tuple("zyx"), (1, 50, 1.3), (None, UM, UM))


@pytest.mark.parametrize(
    ("shape", "options", "axes"),
    [
        ((5, 7, 9, 3), {"photometric": "rgb", "metadata": None}, "zyxc"),
        ((2, 7, 9, 3), {"photometric": "rgb", "metadata": {"axes": "CYXS"}}, "cyxs"),
        ((2, 5, 7, 9), {}, ("dim_0", "z", "y", "x")),
        ((5, 7, 1), {}, "zyx"),
        ((5, 7, 9), {"metadata": {"axes": "TYX"}}, "tyx"),
    ],
)
def test_axes(path, shape, options, axes):
    tifffile.imwrite(path, np.zeros(shape, "u1"), **options)
    assert volmorph.open(path).axes == tuple(axes)


@pytest.mark.parametrize("options", [{}, {"tile": (16, 16), "compression": "zlib"}])
@pytest.mark.parametrize("ome", [False, True])
def test_series_and_levels(path, assert_holds, options, ome):
    with tifffile.TiffWriter(path, ome=ome) as tiff:
        tiff.write(VOXELS[:2, :9], metadata={"axes": "ZYX"}, **options)
        tiff.write(VOXELS, subifds=1, metadata={"axes": "ZYX", "PhysicalSizeX": 0.3}, **options)
        tiff.write(VOXELS[:, ::2, ::2], subfiletype=1, metadata={"axes": "ZYX"}, **options)
    for choice, words in [
        (Choice(), r"series=0.*0 is \(2, 9, 41\), 1 is \(5, 34, 41\)"),
        (Choice(level=1), "level= is not enough"),
        (Choice(series=2), "no series=2"),
        (Choice(series=1, level=2), r"no level=2.*1 is \(5, 17, 21\)"),
    ]:
        with pytest.raises(ValueError, match=words):
            open_source(path, choice)
    assert_holds(open_source(path, Choice(series=0)), VOXELS[:2, :9])
    assert_holds(open_source(path / "1"), VOXELS)
    assert_holds(open_source(path / "1/1"), VOXELS[:, ::2, ::2])
    coarse = volmorph.open(path, series=1, level=1)
    assert (coarse.spacing, coarse.origin) == ((1, 2, 0.6 if ome else 2), (0, 0.5, 0.15 if ome else 0.5))


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
def test_equal_series_are_other_work(path, tmp_path, options):
    with tifffile.TiffWriter(path) as tiff:
        for number in range(2):
            tiff.write(VOXELS + number, **options)
    for number in range(2):
        saved = volmorph.save(volmorph.open(path, series=number), tmp_path / "out", overwrite=True)
        np.testing.assert_array_equal(saved, VOXELS + number)


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}, {"imagej": True, "truncate": True}])
def test_truncated_series(path, options):
    tifffile.imwrite(path, VOXELS, **options)
    content = path.read_bytes()
    for length in range(20, len(content) - 800, 611):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="truncated"):
            open_source(path, Choice(series=0))
