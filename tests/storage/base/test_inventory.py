"""A chunk that was there when a run began is never read as zeros."""

import contextlib
import itertools
import pickle
import re
import uuid

import dask
import fsspec
import numcodecs
import numpy as np
import pytest
import tensorstore as ts
import zarr
from zarr.codecs import ShardingCodec, TransposeCodec

import volmorph
from volmorph.graph.nodes.nodes import Stored
from volmorph.graph.resume.inputs import Inputs
from volmorph.storage import ChunkCache, open_source
from volmorph.storage.base import inventory
from volmorph.storage.base.inventory import ChunkAbsentError, Inventory
from volmorph.windows import whole

VOXELS = np.random.default_rng(0).integers(1, 200, (7, 8, 10)).astype("u1")
VOXELS[:2, :4, 5:] = VOXELS[4:, 4:] = 0  # a chunk, and a whole shard, that zarr does not store
INNER = ShardingCodec(chunk_shape=(2, 4, 5))
LAYOUTS = {
    "plain": ({}, "c/1/0/1"),
    "format 2": ({"zarr_format": 2}, "1.0.1"),
    "a filter that tensorstore lacks": ({"zarr_format": 2, "filters": [numcodecs.Delta("u1")]}, "1.0.1"),
    "shards": ({"shards": (4, 4, 10)}, "c/0/0/0"),
    "index first": ({"shards": {"shape": (4, 4, 10), "index_location": "start"}}, "c/0/0/0"),
    "transposed shards": (
        {
            "chunks": (4, 4, 10),
            "filters": [TransposeCodec(order=(1, 0, 2))],
            "serializer": INNER,
            "compressors": None,
        },
        "c/0/0/0",
    ),
}


def store(location, **options):
    zarr.create_array(location, data=VOXELS, **{"chunks": (2, 4, 5), **options})


@contextlib.contextmanager
def away(file):
    aside = file.rename(file.with_name("aside"))
    try:
        yield
    finally:
        aside.rename(file)


@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed`")
@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_absent_chunk_is_an_error_during_a_run(tmp_path, read, assert_holds, layout, is_cached):
    options, key = LAYOUTS[layout]
    store(tmp_path, **options)
    source, inputs = open_source(tmp_path), Inputs()
    inputs.identity(source)
    on_worker = pickle.loads(pickle.dumps(source))
    for each in (source, on_worker):
        assert_holds(each, VOXELS)
        cache = ChunkCache(uuid.uuid4().hex, 1 << 20) if is_cached else None
        with (
            away(tmp_path / key),
            pytest.raises(OSError, match=f"{re.escape(str(tmp_path / key))} was there"),
        ):
            read(each, cache=cache)
    inputs.close()
    with away(tmp_path / key):
        assert not read(source)[2:4, :4, 5:].any()


@pytest.mark.parametrize("layout", ["plain", "format 2", "shards"])
def test_absent_chunk_under_a_url(tmp_path, read, assert_holds, layout):
    options, key = LAYOUTS[layout]
    store(url := f"memory:/{tmp_path}/a.zarr", **options)
    source, inputs = open_source(url), Inputs()
    inputs.identity(source)
    assert_holds(source, VOXELS)
    fsspec.filesystem("memory").rm(f"{url}/{key}")
    with pytest.raises(OSError, match=f"a.zarr/{key} was there when the run began"):
        read(source)


def test_chunk_that_is_back_before_anyone_looks_is_an_error(tmp_path, read, monkeypatch):
    def while_away(*arguments):
        with away(tmp_path / "c/0/0/0"):
            real(*arguments)

    store(tmp_path, shards=(4, 4, 10))
    source, inputs, real = open_source(tmp_path), Inputs(), inventory.read_chunked
    inputs.identity(source)
    monkeypatch.setattr(inventory, "read_chunked", while_away)
    with pytest.raises(ChunkAbsentError):
        read(source)


def test_job_fails_while_chunks_are_away_and_is_right_afterwards(tmp_path, monkeypatch):
    def while_away(*arguments):
        with away(tmp_path / "in.zarr/c/1"):
            return real(*arguments)

    store(tmp_path / "in.zarr")
    scan, real = volmorph.open(tmp_path / "in.zarr"), Stored.compute
    with monkeypatch.context() as patch, dask.config.set(scheduler="sync"):
        patch.setattr(Stored, "compute", while_away)
        with pytest.raises(OSError, match=r"in\.zarr/c/1/./. was there when the run began"):
            volmorph.save(scan > 0, tmp_path / "out.zarr")
    np.testing.assert_array_equal(volmorph.save(scan > 0, tmp_path / "out.zarr"), VOXELS > 0)


def test_owner_may_delete_chunks_once_the_job_is_done(tmp_path):
    store(tmp_path / "in.zarr")
    scan = volmorph.open(tmp_path / "in.zarr")
    volmorph.save(scan, tmp_path / "out.zarr")
    zarr.open_array(tmp_path / "in.zarr")[...] = 0
    assert not np.asarray(scan).any()


def test_a_full_array_is_read_in_one_request(tmp_path, read, monkeypatch):
    zarr.create_array(tmp_path, data=VOXELS + 1, chunks=(2, 4, 5))
    source, inputs, windows = open_source(tmp_path), Inputs(), []
    inputs.identity(source)
    monkeypatch.setattr(inventory, "read_chunked", lambda store, window, *_: windows.append(window))
    read(source)
    assert windows == [whole(VOXELS.shape)]


def test_inventory_is_small_and_ignores_other_files():
    names = ["/".join(map(str, index)) for index in itertools.product(range(40), repeat=3)]
    assert len(pickle.dumps(Inventory((40,) * 3, (1,) * 3, names, "/"))) < 300
    strays = ["0/1", "0/0/01", "0/0/40", "0/0/1.tmp"]
    for listed in ([], strays):
        assert not Inventory((40,) * 3, (1,) * 3, listed, "/").within(whole((40,) * 3)).any()
    vast = pickle.loads(pickle.dumps(Inventory((10**6,) * 3, (1,) * 3, ["5/6/7", "5/6/9"], "/")))
    assert vast.within(np.s_[5:6, 6:7, 6:11]).ravel().tolist() == [False, True, False, True, False]


def test_n5(tmp_path, read, assert_holds):
    metadata = {"dimensions": [10, 8, 7], "blockSize": [5, 4, 2], "dataType": "uint8"}
    spec = {"driver": "n5", "kvstore": f"file://{tmp_path}", "metadata": metadata}
    ts.open(spec, create=True).result().T.write(VOXELS).result()
    source, inputs = open_source(tmp_path), Inputs()
    inputs.identity(source)
    assert_holds(source, VOXELS)
    with away(tmp_path / "1/0/3"), pytest.raises(OSError, match="1/0/3 was there"):
        read(pickle.loads(pickle.dumps(source)))


@pytest.mark.parametrize("fill", [0, 7, np.nan])
def test_a_loss_shows_beside_absent_chunks_whatever_the_fill_value(tmp_path, read, fill):
    voxels = np.arange(48, dtype="f4").reshape(4, 12)
    voxels[:, :4] = voxels[:3, 8:] = fill
    zarr.create_array(tmp_path, data=voxels, chunks=(4, 4), fill_value=fill)
    source, inputs = open_source(tmp_path), Inputs()
    inputs.identity(source)
    assert not (tmp_path / "c/0/0").exists()
    window = slice(1, 3), slice(2, 11)
    np.testing.assert_array_equal(read(source, window), voxels[window])
    for key in ("c/0/1", "c/0/2"):
        with away(tmp_path / key), pytest.raises(ChunkAbsentError, match=key):
            read(source, window)
