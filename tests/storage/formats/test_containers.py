"""HDF5, N5, zarr groups and OME-Zarr."""

import json
import pickle
import shutil
import uuid

import h5py
import numpy as np
import pytest
import tensorstore as ts
import zarr

import volmorph
from volmorph.calibration import Calibration
from volmorph.storage import Choice, ChunkCache, open_source, zarr_source
from volmorph.storage.base.fingerprint import CALIBRATION

VOXELS = np.random.default_rng(0).integers(1, 60000, (5, 6, 8)).astype("u2")
UM = ("micrometer",) * 3


def facts(source):
    found = source.calibration
    return "".join(found.names), found.spacing, found.units, found.origin


def hdf5(path, name, voxels):
    with h5py.File(path, "a") as file:
        file.create_dataset(name, data=voxels.astype(">u2"), chunks=(2, 3, 4), compression="gzip")


def n5(path, name, voxels, **attributes):
    metadata = {"blockSize": [4, 3, 2], "compression": {"type": "gzip"}, **attributes}
    spec = {"driver": "n5", "kvstore": {"driver": "file", "path": str(path / name)}, "metadata": metadata}
    ts.open(spec, create=True, dtype="uint16", shape=voxels.shape[::-1]).result().write(voxels.T).result()


def group(path, name, voxels):
    zarr.create_array(path, name=name, data=voxels)


def bare_group(path, name, voxels):
    zarr.create_array(path / name, data=voxels)


containers = pytest.mark.parametrize(
    ("name", "add"), [("a.h5", hdf5), ("a.n5", n5), ("a.zarr", group), ("a.zarr", bare_group)]
)


@containers
def test_one_array_opens_and_several_are_listed(tmp_path, assert_holds, name, add):
    add(path := tmp_path / name, "scans/raw", VOXELS)
    assert_holds(pickle.loads(pickle.dumps(open_source(path))), VOXELS)
    add(path, "flat", VOXELS + 1)
    with pytest.raises(ValueError, match=f"2 arrays.*array='flat'.*{path}/flat, {path}/scans/raw$"):
        open_source(path)
    assert_holds(open_source(path, Choice(array="/flat")), VOXELS + 1)
    for source in (open_source(path / "scans"), open_source(path / "scans", Choice(array="raw"))):
        assert_holds(source, VOXELS)
    for inner, choice in [("raw", Choice()), ("", Choice(array="raw"))]:
        with pytest.raises(FileNotFoundError, match=r"raw does not exist.*has: flat, scans/raw$"):
            open_source(path / inner, choice)
    with pytest.raises(ValueError, match="level=1 does not apply"):
        open_source(path / "flat", Choice(level=1))


@containers
def test_arrays_of_one_container_are_other_work(tmp_path, name, add):
    for number in range(2):
        add(tmp_path / name, f"n{number}", VOXELS + number)
    for number in range(2):
        saved = volmorph.save(volmorph.open(tmp_path / name / f"n{number}"), tmp_path / "out", overwrite=True)
        np.testing.assert_array_equal(saved, VOXELS + number)


@pytest.mark.parametrize(("name", "add"), [("a.h5", hdf5), ("a.n5", n5)])
def test_changed_after_opening(tmp_path, read, name, add):
    def remove():
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    add(path := tmp_path / name, "raw", VOXELS)
    source = open_source(path)
    before = source.fingerprint()
    remove()
    with pytest.raises(FileNotFoundError, match="deleted"):
        read(source)
    add(path, "raw", VOXELS + 1)
    assert source.fingerprint() != before
    np.testing.assert_array_equal(read(source, cache=ChunkCache(uuid.uuid4().hex, 1 << 20)), VOXELS + 1)
    remove()
    add(path, "raw", VOXELS[:4])
    with pytest.raises(OSError, match="changed since it was opened"):
        read(source)


def test_hdf5_beside_angles_and_text(tmp_path, assert_holds):
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["mask"], file["angles"], file["title"] = VOXELS > 30000, np.arange(5), "words"
        file["mask"].attrs["element_size_um"] = np.float32([11.4, 0.3, 0.2])
        file["lost"] = h5py.SoftLink("/nowhere")
    assert_holds(open_source(path), VOXELS > 30000)
    assert facts(open_source(path)) == ("zyx", (11.4, 0.3, 0.2), UM, (0, 0, 0))
    with pytest.raises(ValueError, match=r"title is not a volume"):
        open_source(path / "title")
    with h5py.File(path, "a") as file:
        file["mask"].attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in "yxc"]})
    assert facts(open_source(path))[:2] == ("yxc", (0.3, 0.2, 1))


def test_hdf5_with_voxels_in_other_files(tmp_path, assert_holds):
    hdf5(part := tmp_path / "part.h5", "raw", VOXELS)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["linked"] = h5py.ExternalLink("part.h5", "raw")
        layout = h5py.VirtualLayout(VOXELS.shape, "u2")
        layout[:] = h5py.VirtualSource("part.h5", "raw", VOXELS.shape)
        file.create_virtual_dataset("virtual", layout)
    linked, virtual = open_source(path / "linked"), open_source(path / "virtual")
    assert_holds(linked, VOXELS)
    assert_holds(virtual, VOXELS)
    before = {linked.fingerprint(), virtual.fingerprint()}
    hdf5(part, "more", VOXELS)
    assert len({None, *before, linked.fingerprint(), virtual.fingerprint()}) == 5
    part.unlink()
    with pytest.raises(ValueError, match=r"part\.h5, which does not exist"):
        open_source(path / "virtual")


def test_damage_is_named(tmp_path, read):
    hdf5(path := tmp_path / "a.h5", "raw", VOXELS)
    with h5py.File(path, "a") as file:
        file["raw"].id.write_direct_chunk((0, 0, 0), b"damage")
    with pytest.raises(OSError, match=r"cannot read .*a\.h5/raw"):
        read(open_source(path))
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match=r"a\.h5 is truncated"):
        open_source(path)
    n5(path := tmp_path / "a.n5", "raw", VOXELS)
    (path / "raw/1/0/0").write_bytes((path / "raw/1/0/0").read_bytes()[:30])
    with pytest.raises(OSError, match=r"a\.n5/raw/1/0/0"):
        read(open_source(path))
    (path / "raw/attributes.json").write_text('{"dimensions": [3]}')
    with pytest.raises(ValueError, match="raw has damaged"):
        open_source(path)


@pytest.mark.parametrize(
    ("attributes", "origin"),
    [
        ({"pixelResolution": {"dimensions": [1, 2, 3], "unit": "um"}}, (0, 0, 0)),
        ({"resolution": [1, 2, 3], "units": ["um"] * 3, "offset": [4, 5, 6], "axes": list("xyz")}, (6, 5, 4)),
        (
            {
                "transform": {
                    "axes": list("zyx"),
                    "scale": [3, 2, 1],
                    "units": ["um"] * 3,
                    "translate": [6, 5, 4],
                }
            },
            (6, 5, 4),
        ),
    ],
)
def test_n5_calibration(tmp_path, attributes, origin):
    n5(tmp_path, "raw", VOXELS, **attributes)
    source = open_source(tmp_path / "raw")
    assert (source.chunks, facts(source)) == ((2, 3, 4), ("zyx", (3, 2, 1), UM, origin))


def test_n5_pyramid(tmp_path, assert_holds):
    n5(path := tmp_path / "a.n5", "raw/s0", VOXELS)
    n5(path, "raw/s1", VOXELS[:, ::2, ::2], downsamplingFactors=[2, 2, 1])
    (path / "raw/attributes.json").write_text('{"pixelResolution": {"dimensions": [1, 2, 3], "unit": "um"}}')
    assert_holds(open_source(path), VOXELS)
    assert_holds(open_source(path, Choice(level=1)), VOXELS[:, ::2, ::2])
    assert facts(open_source(path / "raw/s1")) == ("zyx", (3, 4, 2), UM, (0, 1, 0.5))


def ome(location, zarr_format, **metadata):
    attributes = {"ome": {"version": "0.5", **metadata}} if zarr_format == 3 else metadata
    return zarr.create_group(location, zarr_format=zarr_format, attributes=attributes)


def image(location, zarr_format, voxels=VOXELS, **metadata):
    def moves(scale, shift):
        steps = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": shift}]
        return {"coordinateTransformations": steps}

    axes = [
        {"name": "stain", "type": "channel"},
        *({"name": n, "type": "space", "unit": UM[0]} for n in "yx"),
    ]
    levels = [
        {"path": "0", **moves([1, 1, 1], [0, 0, 0])},
        {"path": "low/1", **moves([1, 3, 2], [0, 1, 0.5])},
    ]
    multiscale = {"axes": axes, "datasets": levels, **moves([1, 0.1, 0.2], [0, 10, 20])}
    made = ome(location, zarr_format, multiscales=[multiscale], **metadata)
    made.create_array("0", data=voxels)
    made.create_array("low/1", data=voxels[:, ::3, ::2])
    return made


formats = pytest.mark.parametrize("zarr_format", [2, 3])
COARSE = ("cyx", (1, 0.3, 0.4), (None, *UM[1:]), (0, 10.1, 20.1))


@formats
@pytest.mark.parametrize("url", [False, True])
def test_ome_levels_and_labels(tmp_path, assert_holds, zarr_format, url):
    path = f"{'memory:/' * url}{tmp_path}/a.ome.zarr"
    image(path, zarr_format)
    ome(f"{path}/labels", zarr_format, labels=["nuclei"])
    image(f"{path}/labels/nuclei", zarr_format, VOXELS % 3)
    assert_holds(open_source(path), VOXELS)
    for source in (open_source(path, Choice(level=1)), open_source(f"{path}/low/1")):
        assert_holds(source, VOXELS[:, ::3, ::2])
        assert (facts(source), source.calibration.is_labels) == (COARSE, False)
    for inner, choice in [("", Choice(labels="nuclei")), ("labels", None), ("labels/nuclei/0", None)]:
        source = open_source(f"{path}/{inner}", choice)
        assert_holds(source, VOXELS % 3)
        assert source.calibration.is_labels
    for choice, words in [
        (Choice(level=2), "no level=2; it has 0 to 1"),
        (Choice(series=1), "no series=1; it has only 0"),
        (Choice(labels="cells"), "no labels='cells'; it has: nuclei"),
    ]:
        with pytest.raises(ValueError, match=words):
            open_source(path, choice)


@formats
def test_array_object_of_an_image(tmp_path, zarr_format):
    for location in (tmp_path, zarr.storage.MemoryStore()):
        source = zarr_source(image(location, zarr_format, **{"image-label": {}})["low/1"])
        assert (facts(source), source.calibration.is_labels) == (COARSE, True)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.filterwarnings("ignore")
def test_image_written_by_ome_zarr(tmp_path, assert_holds, version):
    from ome_zarr import format, writer

    fmt = format.format_from_version(version)
    root = zarr.create_group(tmp_path, zarr_format=fmt.zarr_format)
    axes = [{"name": name, "type": "space", "unit": UM[0]} for name in "zyx"]
    scales = [[{"type": "scale", "scale": [4, step, step]}] for step in (0.5, 1)]
    writer.write_multiscale([VOXELS, VOXELS[:, ::2, ::2]], root, fmt, axes, scales)
    source = open_source(tmp_path, Choice(level=1))
    assert_holds(source, VOXELS[:, ::2, ::2])
    assert facts(source)[:3] == ("zyx", (4, 1, 1), UM)


@formats
def test_collections_and_plates(tmp_path, assert_holds, zarr_format):
    ome(collection := tmp_path / "all", zarr_format, **{"bioformats2raw.layout": 3})
    image(collection / "0", zarr_format)
    assert_holds(open_source(collection), VOXELS)
    image(collection / "1", zarr_format, VOXELS + 1)
    ome(plate := tmp_path / "plate", zarr_format, plate={"wells": [{"path": "A/1"}, {"path": "B/2"}]})
    for number, well in enumerate(("A/1", "B/2")):
        ome(plate / well, zarr_format, well={"images": [{"path": "0"}]})
        image(plate / well / "0", zarr_format, VOXELS + number)
    for path, last in [(collection, "1"), (plate, "B/2/0")]:
        with pytest.raises(ValueError, match=f"2 images; choose one with series=0 to 1.*{path}/{last}$"):
            open_source(path)
        assert_holds(open_source(path, Choice(series=1, level=1)), VOXELS[:, ::3, ::2] + 1)
    assert_holds(open_source(plate / "B/2"), VOXELS + 1)


@pytest.mark.parametrize(
    ("multiscales", "words"),
    [
        ([{}], "damaged"),
        ([{"datasets": [{"path": "../b"}]}], "inside"),
        ([{"datasets": [{"path": "7"}]}], "incomplete"),
    ],
)
def test_damaged_image(tmp_path, multiscales, words):
    ome(tmp_path, 3, multiscales=multiscales)
    with pytest.raises(ValueError, match=words):
        open_source(tmp_path)


def test_calibration_of_a_plain_array(tmp_path):
    array = zarr.create_array(tmp_path / "a", data=VOXELS)
    assert zarr_source(array).calibration is None
    stated = Calibration.stated("zyx", (3, 2, 1), UM, (4, 5, 6), True)
    array.attrs[CALIBRATION] = stated.to_json()
    assert zarr_source(array).calibration == open_source(tmp_path / "a").calibration == stated
    zarr.create_array(tmp_path / "b", data=VOXELS, dimension_names=["time", None, "x"])
    assert volmorph.open(tmp_path / "b").axes == ("t", "y", "x")
