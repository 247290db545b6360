from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import dask
import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage

import volmorph
from tests.cases import assert_same, choose, generators
from volmorph.storage.base.rims import RimCache, RimPlan
from volmorph.storage.formats.zarr.reader import ZarrSource
from volmorph.windows import Reach, corner_of, grow, shape_of, size_of, tiles


def read_all(x, chunks, plan, windows):
    """How often each chunk is decoded."""
    cache, counts = RimCache(SimpleNamespace(shape=x.shape, dtype=x.dtype, chunks=chunks), plan, None), []

    def decode(chunk, out):
        counts.append(corner_of(chunk))
        out[...] = x[chunk]

    def check(window):
        cache.read(window, out := np.empty(shape_of(window), x.dtype), decode)
        assert_same(out, x[window])

    with ThreadPoolExecutor(plan.threads) as pool:
        list(pool.map(check, windows))
    return Counter(counts)


def with_halos(shape, block, halo):
    return [grow(window, Reach(halo, halo), shape) for window in tiles(shape, block)]


@given(rng=generators)
def test_any_windows_in_any_order_are_read_rightly(rng):
    shape, chunks = tuple(rng.integers(1, 40, 2).tolist()), tuple(rng.integers(4, 10, 2).tolist())
    block = tuple(c * choose(rng, [1, 2]) for c in chunks)
    halo, threads = tuple(int(rng.integers(c // 4 + 1)) for c in chunks), choose(rng, [1, 3])
    plan = RimPlan(block, halo, 8 * np.prod(chunks) * 4 * threads * choose(rng, [1, 50]), threads)
    windows = with_halos(shape, block, halo) + with_halos(shape, (7, 11), (2, 0))
    read_all(rng.random(shape), chunks, plan, [windows[k] for k in rng.permutation(len(windows))])


@pytest.mark.parametrize(("chunks_held", "most"), [(1000, 1), (100, 1.8)])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_chunk_is_decoded_once_or_with_little_room_at_most_about_twice(chunks_held, most, threads):
    x, chunks, block, halo = np.ones((96, 192, 192), "u1"), (16,) * 3, (32,) * 3, (1,) * 3
    plan = RimPlan(block, halo, chunks_held * 16**3, threads)
    counts = read_all(x, chunks, plan, with_halos(x.shape, block, halo))
    # Without a cache it would be nearly six times.
    assert counts.total() <= (most + 0.05 * (threads - 1)) * 6 * 12 * 12


@pytest.mark.parametrize("shards", [None, (32, 32, 32)])
def test_a_pass_reads_by_rims_and_fills_absent_chunks(tmp_path, shards):
    x = np.random.default_rng(0).integers(1, 999, (70, 64, 96)).astype("u2")
    x[:32, :32, 32:64] = 0
    volume = volmorph.save(x, tmp_path / "x.zarr", chunks=16, shards=shards)
    with (
        volmorph.config.set(block_memory="1MiB", device="cpu"),
        dask.config.set(num_workers=1),
        mock.patch("volmorph.storage.base.rims._LEAST_CHUNK", 0),
        mock.patch.object(ZarrSource, "read", autospec=True, side_effect=ZarrSource.read) as reads,
    ):
        volmorph.save(volmorph.grey_closing(volume, 3), tmp_path / "y.zarr")
    sizes = [size_of(call.args[1]) for call in reads.call_args_list]
    assert sum(size for size in sizes if size > 1) == np.count_nonzero(x)  # single voxels tell the fill value
    assert_same(np.asarray(volmorph.open(tmp_path / "y.zarr")), ndimage.grey_closing(x, 3))
