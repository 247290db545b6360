import numpy as np
import pytest
import tifffile

import volmorph
from volmorph.storage import open_source
from volmorph.storage.base.fingerprint import digest
from volmorph.storage.base.opening import state_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

VALUES = np.random.default_rng(0).integers(-32768, 32768, (5, 20, 30)).astype("i2")
STORED = (VALUES.astype("i4") + 32768).astype("u2")
SIGNED = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.tif"


def write(path, voxels, facts, **options):
    tifffile.imwrite(path, voxels, imagej=True, metadata={"axes": "ZYX"[-voxels.ndim :], **facts}, **options)
    return path


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}, {"truncate": True}])
def test_imagej_saves_signed_values_as_unsigned(path, assert_holds, options):
    source = open_source(write(path, STORED, SIGNED, **options))
    assert_holds(source, VALUES)
    assert source.describe()["stored"] == "uint16; read as stored - 32768"


def test_only_a_calibrated_file_has_another_fingerprint_than_its_state(path):
    assert open_source(write(path, STORED, {})).fingerprint() == digest(state_of(path))
    assert open_source(write(path, STORED, SIGNED)).fingerprint() != digest(state_of(path))


@pytest.mark.parametrize(
    ("voxels", "facts", "expected"),
    [
        (STORED, {"c0": -1024}, STORED.astype("i4") - 1024),
        (STORED, {"c0": 1.5, "c1": 0.25}, STORED * 0.25 + 1.5),
        (VALUES, {}, VALUES),
        (VALUES.astype("f4"), {}, VALUES.astype("f4")),
        (STORED, {"cf": 20}, STORED),
    ],
)
def test_imagej_straight_lines(path, assert_holds, voxels, facts, expected):
    assert_holds(open_source(write(path, voxels, SIGNED | facts)), expected)


@pytest.mark.parametrize(("function", "name"), [(7, "Rodbard"), (21, "uncalibrated OD"), (99, "cf=99")])
def test_imagej_curves_are_named(path, assert_holds, function, name):
    with pytest.warns(UserWarning, match=rf"scan\.tif has ImageJ's calibration function '{name}'"):
        assert_holds(open_source(write(path, STORED, SIGNED | {"cf": function})), STORED)


def test_calibration_changed_after_opening(path, read):
    source = open_source(write(path, STORED, SIGNED))
    write(path, STORED, {})
    with pytest.raises(OSError, match="calibrates its values in another way"):
        read(source)


def test_each_slice_has_its_own_line(tmp_path, assert_holds):
    for k, plane in enumerate(STORED):
        write(tmp_path / f"s{k}.tif", plane, SIGNED)
    assert_holds(open_source(tmp_path), VALUES)
    write(tmp_path / "s3.tif", STORED[3], SIGNED | {"c0": 0, "c1": 0.5})
    assert_holds(open_source(tmp_path), np.stack([*VALUES[:3], STORED[3] / 2, VALUES[4]]))


def gdal(*lines):
    items = "".join(
        f'<Item name="{role.upper()}" sample="{band}" role="{role}">{number}</Item>'
        for band, line in enumerate(lines)
        for role, number in zip(("scale", "offset"), line, strict=True)
    )
    return {"extratags": [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>", True)], "metadata": None}


def test_gdal_scale(path, assert_holds):
    tifffile.imwrite(path, STORED[0], **gdal((0.01, -5)))
    assert_holds(open_source(path), STORED[0] * 0.01 - 5)
    tifffile.imwrite(path, STORED[:2], planarconfig="separate", **gdal((0.01, -5), (1, 0)))
    with pytest.warns(UserWarning, match="another GDAL scale or offset for each band"):
        assert_holds(open_source(path), STORED[:2])


def test_md_gel(path, assert_holds):
    def write_gel(kind):
        tags = [(33445, "I", 1, kind, True), (33446, "2I", 1, (1, 4), True)]
        tifffile.imwrite(path, STORED[0], extratags=tags, metadata=None)
        return path

    assert_holds(open_source(write_gel(128)), STORED[0] / 4)
    with pytest.warns(UserWarning, match=r"square roots \(MD Gel\).*\*\* 2 \* 0.25"):
        assert_holds(open_source(write_gel(2)), STORED[0])


def test_min_is_white(path, assert_holds):
    tifffile.imwrite(path, STORED, photometric="miniswhite")
    with pytest.warns(UserWarning, match="MinIsWhite"):
        assert_holds(open_source(path), STORED)
    tifffile.imwrite(path, VALUES > 0)
    assert_holds(open_source(path), VALUES > 0)


@pytest.mark.parametrize("code", [32766, 54321])
def test_codec_that_nothing_decodes_is_not_called_damage(path, code):
    tifffile.imwrite(path, STORED[0], compression="zlib")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["Compression"].overwrite(code)
    with pytest.raises(ValueError, match=r"does not decode \(codec (next|54321).*bfconvert") as caught:
        open_source(path)
    assert "damaged" not in str(caught.value)


@pytest.mark.parametrize("spacing", [1, 0.5])
@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_origin_without_a_unit(tmp_path, name, spacing):
    np.save(tmp_path / "a.npy", STORED)
    volmorph.save(volmorph.open(tmp_path / "a.npy", origin=(3, -5, 7), spacing=spacing), tmp_path / name)
    saved = volmorph.open(tmp_path / name)
    assert (saved.origin, saved.spacing, saved.units) == ((3, -5, 7), (spacing,) * 3, (None,) * 3)
