import fsspec
import numpy as np
import ome_zarr_models.v05
import pytest
import zarr

import volmorph
from tests.cases import assert_same
from volmorph.storage.files.places import files, place_of

X = np.arange(1, 49, dtype="u2").reshape(2, 4, 6)


@pytest.fixture(params=["folder", "url"])
def home(request, tmp_path):
    yield str(tmp_path) if request.param == "folder" else "memory://bucket/home"
    fsspec.filesystem("memory").store.clear()


def image_at(path, levels=("0",), names="zyx", filled=True, zarr_format=3, **more):
    """As another program writes it, with a spacing of 2 µm at the first level."""
    axes = [
        {"name": name, "type": "channel"}
        if name == "c"
        else {"name": name, "type": "space", "unit": "micrometer"}
        for name in names
    ]
    datasets = [
        {"path": level, "coordinateTransformations": [{"type": "scale", "scale": [2.0 * 2**k] * 3}]}
        for k, level in enumerate(levels)
    ]
    ome = {"multiscales": [{"axes": axes, "datasets": datasets}], **more}
    attributes = {"ome": {"version": "0.5", **ome}} if zarr_format == 3 else ome
    group = zarr.create_group(path, attributes=attributes, zarr_format=zarr_format)
    for k, level in enumerate(levels if filled else ()):
        group.create_array(level, data=X[:: 2**k, :: 2**k, :: 2**k])
    return path


def assert_refused(x, image, level, error, words):
    before = files(place_of(image))
    with pytest.raises(error, match=rf"{words}.*save a whole image"):
        volmorph.save(x, f"{image}/{level}", overwrite=True)
    assert files(place_of(image)) == before


@pytest.mark.parametrize("levels", [("0", "1"), ("s0/image", "s1/image")])
def test_replacing_one_level_of_several_gives_a_warning(home, levels):
    image = image_at(f"{home}/a.zarr", levels)
    for level, x in zip(levels, (X + 1, X[::2, ::2, ::2] + 1), strict=True):
        with pytest.warns(UserWarning, match="other levels keep their old voxels"):
            volmorph.save(x, f"{image}/{level}", overwrite=True)
        assert np.array_equal(volmorph.open(image, level=levels.index(level)), x)


def test_an_only_level_is_replaced(home):
    image = image_at(f"{home}/labels/a.ome.zarr")  # a mere folder of that name binds it to no shape
    source = volmorph.save(volmorph.open(image), f"{home}/x.zarr")
    volmorph.save(source[:, :3], f"{image}/0", overwrite=True)
    volmorph.save(source[:, :3], f"{image}/0")  # it is current
    assert_same(np.asarray(volmorph.open(image)), X[:, :3])
    assert volmorph.open(image).spacing == (2, 2, 2)
    ome_zarr_models.v05.Image.from_zarr(zarr.open_group(image, mode="r"))


def test_levels_are_filled_in_and_other_arrays_are_free(tmp_path):
    image = image_at(tmp_path / "a.ome.zarr", ("0", "1"), filled=False)
    source = volmorph.save(X, tmp_path / "x.zarr")
    for _ in range(2):
        volmorph.save(source, image / "0")
        volmorph.save(source[::2, ::2, ::2], image / "1")
    ome_zarr_models.v05.Image.from_zarr(zarr.open_group(image, mode="r"))
    assert_same(np.asarray(volmorph.open(image, level=1)), X[::2, ::2, ::2])
    for x in (X[0], X[1]):
        assert_same(np.asarray(volmorph.save(x, image / "extra", overwrite=True)), x)


@pytest.mark.parametrize(
    ("options", "change", "words"),
    [
        ({}, lambda _: X[0], "has 3 axes"),
        ({"filled": False}, lambda _: X[0], "has 3 axes"),
        ({"zarr_format": 2}, lambda _: X, "format 2"),
        ({}, lambda image: volmorph.open(image)[::2], "spacing z 2 µm.*not the spacing z 4 µm"),
        ({}, lambda image: volmorph.open(image)[1:], r"not .* origin \(2.0, 0.0, 0.0\)"),
        ({}, lambda image: volmorph.open(image, axes="tyx"), r"not \(t, y, x\)"),
        ({"image-label": {}}, lambda _: X / 2, "not float64"),
        ({"names": "cyx", "omero": {"channels": [{}, {}]}}, lambda _: X[:1], "each channel"),
    ],
)
def test_a_level_must_fit_its_image(tmp_path, options, change, words):
    image = image_at(tmp_path / "a.ome.zarr", **options)
    assert_refused(change(image), image, "0", ValueError, words)


def test_an_image_and_its_labels_keep_their_shape(tmp_path):
    image = image_at(tmp_path / "a.ome.zarr")
    zarr.create_group(image / "labels", attributes={"ome": {"version": "0.5", "labels": ["cells"]}})
    for each in (image, image_at(image / "labels/cells")):
        assert_refused(X[:1], each, "0", ValueError, "shares the shape")
        volmorph.save(X + 1, each / "0", overwrite=True)
        assert_same(np.asarray(volmorph.open(each)), X + 1)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_consolidated_metadata_would_go_stale(tmp_path):
    zarr.consolidate_metadata(image := image_at(tmp_path / "a.ome.zarr"))
    assert_refused(X, image, "0", ValueError, "consolidated")
