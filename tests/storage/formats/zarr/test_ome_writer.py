import json

import dask.array as da
import numpy as np
import ome_zarr.io
import ome_zarr.reader
import ome_zarr_models.v04
import ome_zarr_models.v05
import pytest
import tifffile
import zarr
from scipy import ndimage

import volmorph
from tests import recipes
from tests.cases import assert_same
from volmorph.kernels.resample.cells import mean_of_cells, mode_of_cells
from volmorph.saving import in_cubes

GREY = recipes.scan((13, 30, 35))
LABELS = (ndimage.label(GREY > 27500)[0] * 100).astype("u2")
MODELS = {"0.4": ome_zarr_models.v04, "0.5": ome_zarr_models.v05}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.ome.zarr"


@pytest.fixture
def volume(tmp_path):
    def make(x, chunks=None, **calibration):
        volmorph.save(x, tmp_path / "x.zarr", chunks, overwrite=True)
        return volmorph.open(tmp_path / "x.zarr", **calibration)

    return make


def validated(path, version="0.5"):
    """The image's metadata by one independent library, and its levels by another."""
    model = MODELS[version].Image.from_zarr(zarr.open_group(path, mode="r"))
    (image,) = (model.ome_attributes if version == "0.5" else model.attributes).multiscales
    node = next(ome_zarr.reader.Reader(ome_zarr.io.parse_url(path))())
    return image, [level.compute() for level in node.data]


def transformations(image, kind):
    number = ["scale", "translation"].index(kind)
    return [list(getattr(level.coordinateTransformations[number], kind)) for level in image.datasets]


@pytest.mark.parametrize("version", MODELS)
def test_a_calibrated_pyramid(volume, tmp_path, version):
    out = tmp_path / "Scan.OME.Zarr"
    x = volume(GREY, spacing="2,0.5,0.5um", origin=(10, 0, -1))
    with volmorph.config.set(block_memory="20kB"):
        saved = volmorph.save(x, out, chunks=(4, 8, 8), ome_version=version)
    image, levels = validated(out, version)
    assert [(a.name, a.type, a.unit) for a in image.axes] == [(name, "space", "micrometer") for name in "zyx"]
    assert transformations(image, "scale") == [[2, 0.5, 0.5], [2, 1, 1], [2, 2, 2], [4, 4, 4]]
    assert transformations(image, "translation") == [
        [10, 0, -1],
        [10, 0.25, -0.75],
        [10, 0.75, -0.25],
        [11, 1.75, 0.75],
    ]
    assert (image.name, image.type) == ("Scan", "mean")
    assert_same(levels[0], GREY)
    for finer, level, factors in zip(levels[:-1], levels[1:], [(1, 2, 2), (1, 2, 2), (2, 2, 2)], strict=True):
        assert_same(level, mean_of_cells(finer, factors))
    assert_same(np.asarray(saved), GREY)
    assert (saved.axes, saved.spacing, saved.units, saved.origin) == (x.axes, x.spacing, x.units, x.origin)
    assert volmorph.open(out, level=3).origin == (11, 1.75, 0.75)
    assert zarr.open_group(out).metadata.zarr_format == {"0.4": 2, "0.5": 3}[version]


def test_a_ramp_lies_in_the_same_place_at_every_level(volume, out):
    positions = 3 + 0.25 * np.arange(32.0)
    volmorph.save(volume(np.tile(positions, (32, 1)), spacing=0.25, origin=3), out, levels=6)
    image, levels = validated(out)
    assert levels[-1].shape == (1, 1)
    places = zip(transformations(image, "scale"), transformations(image, "translation"), strict=True)
    for level, (scale, start) in zip(levels, places, strict=True):
        assert_same(level[0], start[1] + scale[1] * np.arange(level.shape[1]))


def sparse():
    x = np.zeros(GREY.shape, "u1")
    x[::3, ::3, ::3], x[3, 3, 4], x[3, 4, 3], x[4, 3, 3] = 9, 1, 2, 3
    return x


KINDS = {
    "grey": (GREY, None, "mean", False),
    "8-bit grey": ((GREY >> 8).astype("u1"), None, "mean", False),
    "masked grey": (GREY * (LABELS > 0), None, "mean", False),
    "float grey": (GREY.astype("f4"), None, "mean", False),
    "float plateaus": ((LABELS / 7).astype("f4"), None, "mean", False),
    "float labels": (LABELS.astype("f4"), None, "mode", False),
    "16-bit labels": (LABELS, None, "mode", False),
    "no background": (LABELS + 7, None, "mode", False),
    "other ids in each slice": (LABELS + np.arange(1, 14, dtype="u2")[:, None, None], None, "mode", False),
    "seeds": (sparse(), None, "mode", False),
    "mask of 255": ((LABELS > 0).astype("u1") * 255, None, "mode", False),
    "bool": (LABELS > 0, None, "mode", True),
    "int32 labels": (LABELS.astype("i4"), None, "mode", True),
    "uint32 grey": (GREY.astype("u4"), None, "mean", False),
    "told so": (GREY, True, "mode", True),
    "told otherwise": (LABELS.astype("i8"), False, "mean", False),
}


@pytest.mark.parametrize("kind", KINDS)
def test_labels_are_never_averaged(out, kind):
    x, labels, method, is_marked = KINDS[kind]
    with volmorph.config.set(block_memory="60kB"):
        saved = volmorph.save(x, out, chunks=16, levels=2, labels=labels)
    image, levels = validated(out)
    x = x.astype("u1") if x.dtype == bool else x
    assert image.type == method
    assert_same(levels[0], x)
    assert_same(levels[1], {"mean": mean_of_cells, "mode": mode_of_cells}[method](x, (2, 2, 2)))
    assert ("image-label" in zarr.open_group(out).attrs["ome"]) == is_marked
    assert volmorph.volume.calibration_of(saved).is_labels == is_marked


@pytest.mark.parametrize("version", MODELS)
def test_labels_stay_labels_through_other_files(tmp_path, out, version):
    marked = volmorph.save(GREY, out, labels=True, ome_version=version)
    model = MODELS[version].ImageLabel.from_zarr(zarr.open_group(out, mode="r"))
    assert (model.ome_attributes if version == "0.5" else model.attributes).image_label.version == version
    volmorph.save(volmorph.save(marked, tmp_path / "plain.zarr"), tmp_path / "again.ome.zarr", levels=2)
    assert validated(tmp_path / "again.ome.zarr")[0].type == "mode"


@pytest.mark.parametrize("name", ["fiberform_microct.tif", "nuclei_fluor.tif", "golgi_fluor_16bit.tif"])
def test_real_scans_are_grey(real_scans, out, name):
    volmorph.save(tifffile.imread(real_scans / name), out, levels=2)
    assert validated(out)[0].type == "mean"


@pytest.mark.parametrize(
    ("axes", "order", "names", "types"),
    [
        ("zcyx", (1, 0, 2, 3), "czyx", ["channel", "space", "space", "space"]),
        ("zyxs", (3, 0, 1, 2), "czyx", ["channel", "space", "space", "space"]),
        ("xyzt", (3, 2, 1, 0), "tzyx", ["time", "space", "space", "space"]),
        ("ctyx", (1, 0, 2, 3), "tcyx", ["time", "channel", "space", "space"]),
        ("zqyx", (1, 0, 2, 3), "qzyx", [None, "space", "space", "space"]),
    ],
)
def test_axes_are_put_in_order(volume, out, axes, order, names, types):
    x = np.random.default_rng(0).random((5, 6, 7, 3), "f4")
    with volmorph.config.set(block_memory="1kB"):
        saved = volmorph.save(volume(x, axes=axes, spacing=(4, 4.5, 5, 5.5)), out, (2, 3, 4, 1), levels=2)
    image, levels = validated(out)
    assert ([a.name for a in image.axes], [a.type for a in image.axes]) == (list(names), types)
    assert transformations(image, "scale")[0] == [(4, 4.5, 5, 5.5)[k] for k in order]
    assert saved.chunks == tuple((2, 3, 4, 1)[k] for k in order)
    assert_same(levels[0], x.transpose(order))
    assert_same(levels[1], mean_of_cells(levels[0], tuple(1 + (kind == "space") for kind in types)))


def test_dask_arrays_and_shards(out):
    volmorph.save(da.from_array(GREY, 12), out, chunks=(4, 8, 8), shards=(8, 16, 16))
    assert_same(validated(out)[1][1], mean_of_cells(GREY, (2, 2, 2)))
    layouts = [(array.chunks, array.shards) for _, array in sorted(zarr.open_group(out).arrays())]
    assert layouts[1:] == [((4, 8, 8), (8, 16, 16)), ((4, 8, 8), (4, 8, 16)), ((2, 4, 5), (2, 4, 5))]


def test_slices_become_cubes(volume, out, tmp_path):
    slices = volume(np.ones((2, 20, 400, 400), "u1"), (1, 1, 400, 400), axes="czyx")
    assert volmorph.save(slices, out, levels=1).chunks == in_cubes(slices).chunks == (1, 20, 256, 256)
    assert in_cubes(volume(GREY, (8, 16, 16))).chunks == (8, 16, 16)


def test_equal_work_gives_equal_bytes(volume, tmp_path):
    x = volume(GREY, 16)
    for folder, memory in (("a", "30kB"), ("b", "1MB")):
        with volmorph.config.set(block_memory=memory):
            volmorph.save(x, tmp_path / folder / "x.ome.zarr")
    assert recipes.bytes_in(tmp_path / "a") == recipes.bytes_in(tmp_path / "b")


@pytest.mark.parametrize(
    ("x", "name", "options", "message"),
    [
        (GREY, "a.zarr", {"levels": 2}, "levels=2 does not apply to a plain zarr"),
        (GREY, "a.zarr", {"labels": False}, "labels=False does not apply"),
        (GREY, "a.tif", {"ome_version": "0.4"}, "does not apply to a TIFF"),
        (GREY, "a.tif", {"chunks": 8}, "chunks=8 does not apply"),
        (GREY, "a.ome.zarr", {"ome_version": "0.3"}, "'0.5' or '0.4'"),
        (GREY, "a.ome.zarr", {"ome_version": 0.4, "shards": 16}, "0.4 has no shards"),
        (GREY, "a.ome.zarr", {"levels": 0}, "levels=0 must be a positive"),
        (GREY, "a.ome.zarr", {"levels": True}, "levels=True must be a positive"),
        (GREY, "a.ome.zarr", {"levels": 10**9}, "one voxel after 7"),
        (GREY, "a.ome.zarr", {"labels": "no"}, "True or False"),
        (GREY, "a.ome.zarr", {"chunks": (4, 4)}, "3 positive integers"),
        (GREY[0, 0], "a.ome.zarr", {}, "two spatial axes"),
        (GREY[0, 0, 0], "a.tif", {}, "two spatial axes"),
        (GREY[:0], "a.ome.zarr", {}, "cannot be empty"),
        (GREY[None, None], "a.ome.zarr", {}, "axes='tczyx'"),
        (GREY[None], "a.tif", {}, "axes='tczyx'"),
    ],
)
def test_what_does_not_fit_writes_nothing(tmp_path, x, name, options, message):
    with pytest.raises(ValueError, match=message):
        volmorph.save(x, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("version", MODELS)
@pytest.mark.parametrize("other", ["labels/cells/zarr.json", "notes.txt", "0/notes.txt", "9/zarr.json"])
def test_an_image_that_holds_more_is_not_replaced(out, version, other):
    volmorph.save(GREY, out, ome_version=version)
    (out / ".DS_Store").touch()
    (out / other).parent.mkdir(parents=True, exist_ok=True)
    (out / other).write_text("{}")
    before = recipes.bytes_in(out)
    with pytest.raises(FileExistsError, match=f"holds {other}.*even with overwrite"):
        volmorph.save(GREY + 1, out, overwrite=True)
    assert recipes.bytes_in(out) == before
    (out / other).unlink()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        volmorph.save(GREY + 1, out)
    volmorph.save(GREY + 1, out, overwrite=True)
    assert_same(validated(out)[1][0], GREY + 1)


def test_only_an_image_is_replaced(tmp_path):
    zarr.create_array(tmp_path / "array.ome.zarr", data=GREY)
    zarr.create_group(tmp_path / "plate.ome.zarr", attributes={"ome": {"plate": {}}})
    (tmp_path / "file.ome.zarr").write_text("mine")
    for path in list(tmp_path.iterdir()):
        with pytest.raises(FileExistsError, match="not one OME-Zarr image"):
            volmorph.save(GREY, path, overwrite=True)


def test_an_edited_image_is_not_current(volume, out):
    x = volume(GREY, 16)
    volmorph.save(x, out)
    group = json.loads((out / "zarr.json").read_text())
    group["attributes"]["ome"]["multiscales"][0]["axes"][0]["unit"] = "meter"
    for edit in (lambda: (out / "zarr.json").write_text(json.dumps(group)), (out / "1/c/0/0/0").unlink):
        volmorph.save(x, out)
        edit()
        with pytest.raises(FileExistsError):
            volmorph.save(x, out)
        volmorph.save(x, out, overwrite=True)
