import pickle

import numpy as np
import pytest
import zarr

from volmorph.storage import ChunkCache, drop_cache, open_source


@pytest.fixture
def array(tmp_path):
    return zarr.create_array(tmp_path / "a", data=np.ones(8, "u1"), chunks=(4,))


@pytest.fixture
def source(array, tmp_path):
    return open_source(tmp_path / "a")


def test_a_run_shares_chunks_until_it_is_dropped(array, source, read):
    cache = ChunkCache("run", 1 << 20)
    read(source, cache=cache)
    array[:] = 2
    assert (read(pickle.loads(pickle.dumps(source)), cache=cache) == 1).all()
    assert (read(source) == 2).all()
    assert (read(source, cache=ChunkCache("another run", 1 << 20)) == 2).all()
    drop_cache(cache)
    assert (read(source, cache=cache) == 2).all()


def test_only_the_two_latest_runs_are_kept(array, source, read):
    caches = [ChunkCache(name, 1 << 20) for name in "abc"]
    for cache in caches:
        read(source, cache=cache)
    array[:] = 2
    assert [read(source, cache=cache)[0] for cache in reversed(caches)] == [1, 1, 2]


def test_sources_share_one_limit(tmp_path, read):
    arrays = [
        zarr.create_array(tmp_path / name, data=np.ones(60_000, "u1"), chunks=(60_000,)) for name in "ab"
    ]
    first, second = (open_source(tmp_path / name) for name in "ab")
    cache = ChunkCache("small", 100_000)
    read(first, cache=cache)
    read(second, cache=cache)
    arrays[0][:] = 2
    assert read(first, cache=cache)[0] == 2
