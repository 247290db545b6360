"""Random inputs for property tests, the ways to run them in chunks, and an oracle by brute force."""

import itertools
import math
from fractions import Fraction

import dask.array as da
import numpy as np
import zarr
from hypothesis import strategies as st

import volmorph
from volmorph.graph.dask_arrays.to_dask import as_dask
from volmorph.graph.nodes.nodes import InMemory

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]

# hypothesis favours small and repeated values, which leaves few footprints and shapes; a seed does not.
generators = st.integers(0, 2**32).map(np.random.default_rng)


def choose(rng, options):
    return options[rng.integers(len(options))]


def random_shape(rng, ndim, least=1):
    longest = {1: 200, 2: 40, 3: 12}.get(ndim, 5)
    shape = [int(n) for n in rng.integers(least, max(longest, least + 1), ndim)]
    if rng.random() < 0.3:
        shape[-1] = choose(rng, [16, 32, 64, 70, 128])
    return tuple(shape)


def random_values(rng, shape, dtype, full_range=False):
    """Unless `full_range`, integers stay where SciPy's doubles are exact."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < choose(rng, [0.1, 0.5, 0.9])
    if dtype.kind == "f":
        return (100 * rng.standard_normal(shape)).astype(dtype)
    limit = math.inf if full_range else 2**50
    info = np.iinfo(dtype)
    return rng.integers(max(info.min, -limit), min(info.max, limit), shape, dtype, endpoint=True)


def random_mask(rng, ndim):
    kind = rng.integers(4)
    if kind == 0:
        return volmorph.ball([choose(rng, [1, 1.5, 2, 3][: 4 if ndim < 4 else 2]) for _ in range(ndim)])
    shape = rng.integers(1, {1: 12, 2: 8, 3: 6}.get(ndim, 4), ndim)
    mask = rng.random(shape) < [None, 0.3, 0.7, 1][kind]
    mask.flat[rng.integers(mask.size)] = True
    return mask


def random_origin(rng, shape):
    return 0 if rng.random() < 0.5 else [int(rng.integers(-(n // 2), (n - 1) // 2 + 1)) for n in shape]


def random_axes(rng, ndim):
    return None if rng.random() < 0.6 else sorted(rng.permutation(ndim)[: rng.integers(1, ndim + 1)].tolist())


def random_chunks(rng, shape, most=12):
    chunks = [int(rng.integers(1, n + 1)) for n in shape]
    while math.prod(-(-n // c) for n, c in zip(shape, chunks, strict=True)) > most:
        axis = rng.integers(len(shape))
        chunks[axis] = min(2 * chunks[axis], shape[axis])
    return tuple(chunks)


def volume_of(array, chunks):
    """A `Volume` with a chunk grid, whose `data` therefore evaluates one window for each chunk."""
    return volmorph.Volume(InMemory(array.shape, array.dtype.newbyteorder("="), tuple(chunks), (), array))


def stored(array, chunks, path=None):
    return zarr.create_array(path or zarr.storage.MemoryStore(), data=array, chunks=chunks)


def by_windows(volume):
    return as_dask(volume._node).compute(scheduler="sync")


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def assert_every_way(backend, function, x, chunks, expected, **arguments):
    """Whole, through `map_overlap`, and by windows."""
    assert_same(backend.call(function, x, **arguments), expected)
    lazy = da.from_array(x, chunks)
    overlapped = function(lazy, **arguments)
    assert overlapped.chunks == lazy.chunks
    assert_same(overlapped.compute(scheduler="sync"), expected)
    assert_same(by_windows(function(volume_of(x, lazy.chunksize), **arguments)), expected)


def source_position(i, n, mode):
    while not 0 <= i < n:
        if mode in ("constant", "ignore"):
            return None
        if mode == "nearest" or n == 1:
            i = min(max(i, 0), n - 1)
        elif mode == "wrap":
            i %= n
        else:
            i = (-i if i < 0 else 2 * n - i) - (1 if mode == "reflect" else 0 if i < 0 else 2)
    return i


def brute_force(x, footprint, dilate, heights=None, mode="reflect", cval=0, origin=0):
    """Grey erosion or dilation voxel by voxel, in exact arithmetic, then saturated."""
    floats = x.dtype.kind == "f"
    limits = (
        (0, 1)
        if x.dtype == bool
        else (-np.inf, np.inf)
        if floats
        else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    )
    sign, centre = 1 if dilate else -1, np.array(footprint.shape) // 2 + origin
    out = np.empty_like(x)
    for voxel in itertools.product(*map(range, x.shape)):
        values = []
        for cell in np.argwhere(footprint):
            at = [
                source_position(i, n, mode)
                for i, n in zip(voxel - sign * (cell - centre), x.shape, strict=True)
            ]
            if None not in at or mode == "constant":
                value = cval if None in at else x[tuple(at)].item()
                height = 0 if heights is None else heights[tuple(cell)].item()
                values.append(value + sign * (height if floats else Fraction(height)))
        best = (max if dilate else min)(values, default=limits[not dilate])
        if floats:
            out[voxel] = np.nan if any(map(math.isnan, values)) else best
        else:
            out[voxel] = int(min(max(best, limits[0]), limits[1]))
    return out
