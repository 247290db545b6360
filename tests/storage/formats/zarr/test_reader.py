import json
import pickle
import pickletools
import re
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BytesCodec, TransposeCodec
from zarr.storage import MemoryStore, ZipStore

import volmorph
from volmorph.graph.resume.inputs import Inputs
from volmorph.storage import ChunkCache, is_zarr_array, open_source, zarr_source
from volmorph.storage.base import tensorstore
from volmorph.windows import tiles

VOXELS = np.random.default_rng(0).integers(1, 60000, (7, 9, 10)).astype("u2")
CHUNKS = (2, 4, 5)
DELTA = {"zarr_format": 2, "filters": [numcodecs.Delta("u2")]}


def store(location, voxels=VOXELS, **options):
    options = {"dtype": voxels.dtype, "chunks": CHUNKS, **options}
    array = zarr.create_array(location, shape=voxels.shape, overwrite=True, **options)
    array[...] = voxels
    return array


@pytest.fixture(params=["uncached", "cached"])
def cache(request):
    return ChunkCache(uuid.uuid4().hex, 1 << 20) if request.param == "cached" else None


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shards": (4, 8, 10)},
        {"serializer": BytesCodec(endian="big"), "filters": [TransposeCodec(order=(2, 0, 1))]},
        {"zarr_format": 2},
        {"zarr_format": 2, "dtype": ">u2", "order": "F"},
    ],
)
def test_local_arrays_are_read_by_tensorstore(tmp_path, monkeypatch, assert_holds, options):
    store(tmp_path, **options)
    monkeypatch.delattr(zarr.Array, "__getitem__")
    source = open_source(tmp_path)
    assert (source.chunks, source.gridded) == (CHUNKS, True)
    assert len(pickle.dumps(source)) < 1000
    assert_holds(pickle.loads(pickle.dumps(source)), VOXELS)


@pytest.mark.parametrize(
    "options", [DELTA, {"zarr_format": 2, "dtype": ">u2", "order": "F", "compressors": numcodecs.LZMA()}]
)
def test_codecs_that_tensorstore_lacks(tmp_path, assert_holds, options):
    store(tmp_path, **options)
    assert_holds(open_source(tmp_path), VOXELS)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_array_in_memory(assert_holds, zarr_format):
    array = store(MemoryStore(), name="in/group", zarr_format=zarr_format)
    assert is_zarr_array(array)
    assert not is_zarr_array(VOXELS)
    assert_holds(pickle.loads(pickle.dumps(zarr_source(array))), VOXELS)


def test_array_in_a_local_group_with_a_relative_path(tmp_path, monkeypatch, assert_holds):
    monkeypatch.chdir(tmp_path)
    source = zarr_source(store("group.zarr", name="in/group"))
    monkeypatch.chdir(tmp_path.parent)
    assert_holds(source, VOXELS)


def test_zip_file_is_sent_to_workers_only_when_read_only(tmp_path, assert_holds):
    with ZipStore(tmp_path / "a.zip", mode="w") as archive:
        source = zarr_source(zarr.create_array(archive, data=VOXELS))
        assert_holds(source, VOXELS)
        with pytest.raises(TypeError, match="open for writing"):
            pickle.dumps(source)
    with ZipStore(tmp_path / "a.zip", mode="r") as archive:
        assert_holds(pickle.loads(pickle.dumps(zarr_source(zarr.open_array(archive, mode="r")))), VOXELS)


@pytest.mark.parametrize("options", [{}, {"zarr_format": 2}, {"shards": (4,)}])
def test_bool_bytes_are_normalised(tmp_path, read, cache, options):
    store(tmp_path, np.array([0, 2, 1, 255], "u1").view(bool), chunks=(2,), **options)
    assert read(open_source(tmp_path), cache=cache).view("u1").tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize(("zarr_format", "fill"), [(3, 5), (2, 5), (2, None)])
def test_unwritten_chunks_are_the_fill_value(tmp_path, read, zarr_format, fill):
    zarr.create_array(tmp_path, shape=(3,), dtype="i2", fill_value=fill, zarr_format=zarr_format)
    assert read(open_source(tmp_path)).tolist() == [fill or 0] * 3


def test_threads(tmp_path, read, cache):
    source = zarr_source(store(tmp_path))
    windows = list(tiles(VOXELS.shape, (3, 3, 3)))
    with ThreadPoolExecutor(4) as pool:
        blocks = list(pool.map(lambda window: read(source, window, cache), windows))
    for window, block in zip(windows, blocks, strict=True):
        np.testing.assert_array_equal(block, VOXELS[window])


def test_deleted_array_is_an_error(tmp_path, read, cache):
    source = zarr_source(store(tmp_path / "a"))
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(FileNotFoundError, match="deleted"):
        read(source, cache=cache)


@pytest.mark.parametrize("change", [{"voxels": VOXELS[:4]}, {"dtype": "u4"}, {"chunks": (3, 3, 3)}])
def test_replaced_array_is_an_error(tmp_path, read, cache, change):
    source = zarr_source(store(tmp_path))
    store(tmp_path, **change)
    with pytest.raises(OSError, match="changed since it was opened"):
        read(source, cache=cache)


def test_array_saved_over_in_another_format_is_read_anew(tmp_path, read, cache):
    source = zarr_source(store(tmp_path, zarr_format=2))
    read(source)
    store(tmp_path, VOXELS + 1, shards=(4, 8, 10))
    np.testing.assert_array_equal(read(source, cache=cache), VOXELS + 1)


@pytest.mark.parametrize("content", [b"", b"not a chunk"])
@pytest.mark.parametrize(
    ("options", "key"), [({}, "c/1/0/1"), ({"shards": (4, 8, 10)}, "c/1/0/0"), (DELTA, "1.0.1")]
)
def test_corrupt_chunk_is_named(tmp_path, read, options, key, content):
    store(tmp_path, **options)
    (tmp_path / key).write_bytes(content)
    with pytest.raises(OSError, match=re.escape(str(tmp_path / key))):
        read(open_source(tmp_path))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_group_lists_its_arrays(tmp_path, zarr_format):
    for name in ("raw", "labels/cells"):
        zarr.create_array(tmp_path, name=name, shape=(2,), dtype="u1", zarr_format=zarr_format)
    with pytest.raises(ValueError, match="zarr group") as caught:
        open_source(tmp_path)
    assert str(caught.value).endswith(f"{tmp_path}/labels/cells, {tmp_path}/raw")


@pytest.mark.parametrize("name", ["zarr.json", ".zarray"])
@pytest.mark.parametrize("content", ["", "[]", '{"zarr_format": 3, "node_type": "array"}'])
def test_damaged_metadata(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=f"{re.escape(str(tmp_path))} has damaged"):
        open_source(tmp_path)


def test_text_is_not_a_volume(tmp_path):
    zarr.create_array(tmp_path, shape=(2,), dtype=str)
    with pytest.raises(ValueError, match="not numbers"):
        open_source(tmp_path)


def test_a_worker_imports_zarr_from_its_top_whatever_it_unpickles():
    source = zarr_source(zarr.create_array(zarr.storage.MemoryStore(), data=np.arange(4)))
    named = [text for _, text, _ in pickletools.genops(pickle.dumps(source)) if isinstance(text, str)]
    assert not [text for text in named if text.startswith("zarr.")]
    assert pickle.loads(pickle.dumps(source)).shape == (4,)


@pytest.mark.parametrize("options", [{}, {"shards": (4, 8, 10)}, {"zarr_format": 2, "order": "F"}])
@pytest.mark.parametrize(("room", "count"), [(0, 18), (2, 9), (7, 3), (18, 1)])
def test_a_window_is_fetched_a_few_whole_chunks_at_a_time(tmp_path, monkeypatch, cache, options, room, count):
    store(tmp_path, **options)
    requests, cut = [], tensorstore._requests
    monkeypatch.setattr(tensorstore, "_IN_FLIGHT", room * VOXELS[:2, :4, :5].nbytes)
    monkeypatch.setattr(tensorstore, "_requests", lambda *asked: requests.extend(cut(*asked)) or requests)
    window = np.s_[3:7, 1:9, 4:6]  # 3 x 3 x 2 chunks
    out = np.zeros_like(VOXELS[window])
    open_source(tmp_path).read(window, out, cache)
    np.testing.assert_array_equal(out, VOXELS[window])
    assert len(requests) == count
    assert sum(VOXELS[part].size for part in requests) == out.size


def rewrite(file, change):
    metadata = json.loads(file.read_text())
    change(metadata)
    file.write_text(json.dumps(metadata))


def nested(folder, voxels=VOXELS, **options):
    """An array of format 2 whose chunks lie in folders, though its metadata does not say so."""
    store(
        folder, voxels, **{"zarr_format": 2, **options}, chunk_key_encoding={"name": "v2", "separator": "/"}
    )
    rewrite(folder / ".zarray", lambda metadata: metadata.pop("dimension_separator"))


@pytest.mark.parametrize("options", [{}, DELTA])
def test_nested_chunks_without_a_separator(web, assert_holds, options):
    voxels = VOXELS.copy()
    voxels[:2] = 0  # the first chunks are not there to tell
    nested(web.folder / "a.zarr", voxels, **options)
    archive = shutil.make_archive(web.folder / "a", "zip", web.folder / "a.zarr")
    for location in (web.folder / "a.zarr", archive, f"{web.url}/a.zarr"):
        assert_holds(open_source(location), voxels)


def test_nested_chunks_are_watched(tmp_path, read, assert_holds):
    nested(tmp_path)
    source, inputs = open_source(tmp_path), Inputs()
    before = inputs.identity(source)
    assert_holds(source, VOXELS)
    (tmp_path / "1/0/1").unlink()
    assert Inputs().identity(source) != before
    with pytest.raises(OSError, match="1/0/1 was there"):
        read(source)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_scale_factor_and_add_offset(tmp_path, zarr_format):
    array = store(tmp_path, zarr_format=zarr_format, attributes={"offset": [0, 40, 40]})
    before = open_source(tmp_path).fingerprint()
    array.attrs.update(scale_factor=0.5, add_offset=-1000)
    np.testing.assert_array_equal(volmorph.open(tmp_path), VOXELS * 0.5 - 1000)
    assert open_source(tmp_path).fingerprint() != before
    array.attrs["scale_factor"] = [1, 2]
    with pytest.warns(UserWarning, match="scale_factor"):
        np.testing.assert_array_equal(volmorph.open(tmp_path), VOXELS)


@pytest.mark.parametrize("key", ["scale_factor", "conversion"])
def test_factor_that_may_be_no_slope_is_a_warning(tmp_path, key):
    store(tmp_path, attributes={key: 2})
    with pytest.warns(UserWarning, match=f"declares {key}, which volmorph does not apply"):
        np.testing.assert_array_equal(volmorph.open(tmp_path), VOXELS)


def test_fill_value_of_packed_numbers_is_a_warning(tmp_path):
    attributes = {"_ARRAY_DIMENSIONS": list("zyx"), "scale_factor": 2}
    store(tmp_path, zarr_format=2, fill_value=65535, attributes=attributes)
    with pytest.warns(UserWarning, match="_FillValue"):
        assert volmorph.open(tmp_path).dtype == "u4"


@pytest.mark.parametrize(
    ("options", "change", "words"),
    [
        ({"zarr_format": 2}, lambda m: m.update(compressor={"id": "wavelets"}), "codec 'wavelets'"),
        ({}, lambda m: m["codecs"].append({"name": "wavelets"}), "codec 'wavelets'"),
        (
            {"shards": (4, 8, 10)},
            lambda m: m["codecs"][0]["configuration"]["codecs"].append({"name": "wavelets"}),
            "codec 'wavelets'",
        ),
        ({}, lambda m: m.update(data_type="int12"), "data type 'int12'"),
        ({}, lambda m: m["chunk_grid"].update(name="spiral"), "chunk grid 'spiral'"),
    ],
)
def test_what_is_not_read_is_named_and_not_called_damaged(tmp_path, options, change, words):
    store(tmp_path / "a", **options)
    rewrite(tmp_path / "a" / (".zarray" if "zarr_format" in options else "zarr.json"), change)
    with pytest.raises(ValueError, match=f"a uses the {words}, which volmorph does not read.*save the array"):
        open_source(tmp_path / "a")
