"""Launches `histogram.cu`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.cuda.launch import THREADS, struct
from volmorph.kernels.core.cuda.reduce import tile_arguments, tile_blocks
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.core.sort_keys import Keying, signed, swap_keys
from volmorph.kernels.histogram.bins import Bins, EqualBins
from volmorph.kernels.histogram.counting import Tiles
from volmorph.kernels.histogram.key_bins import KeyBins, flip_and_bias
from volmorph.windows import ceil_div

_MOST_WINDOWS = 4
"""Bins that fill shared memory more often than this are counted in global memory instead."""
_COUNTING_THREADS = 1024


def add_value_counts(values: Block, valid: Block | None, counts: Block) -> None:
    _add_counts(values, valid, "ByValue", np.int32(0), values, counts)


def add_bin_counts(values: Block, valid: Block | None, bins: Bins, counts: Block) -> None:
    name, layout = _by_edges(bins.starts.dtype)
    binning = struct(layout, (bins.starts[0], bins.top, bins.scale, bins.margin), len(counts))
    _add_counts(values, valid, name, binning, runtime().upload_table(bins.starts), counts)


def add_key_counts(values: Block, valid: Block | None, bins: KeyBins, counts: Block) -> None:
    word = bins.starts.dtype
    floor = int(bins.starts[0]) if bins.is_dense else 0
    keys = *flip_and_bias(values.dtype), bins.low, bins.high, floor, bins.span
    layout = np.dtype([("keys", word, 6), ("numbers", "i4", 4)])
    binning = struct(layout, keys, (len(bins.starts), bins.shift, bins.width, 0))
    _add_counts(
        values.view(word), valid, f"ByKey<{word}>", binning, runtime().upload_table(bins.starts), counts
    )


def key_range(bits: Block, valid: Block | None, keying: Keying) -> tuple[int, int]:
    lows, highs = runtime().download(_key_ranges(bits, valid, keying)).T
    return int(lows.min()), int(highs.max())


def count_equal_bins(tiles: Callable[[], Tiles], dtype: DType, bins: int) -> EqualBins:
    """Find the range of the tiles, cut it into equal bins and count, all on the GPU, and download once."""
    gpu, keying, key = runtime(), Keying.of(dtype), np.dtype(f"i{dtype.itemsize}")
    parts = [_key_ranges(signed(values), valid, keying) for values, valid in tiles()]
    ranges = gpu.xp.concatenate(parts) if len(parts) > 1 else parts[0]
    real = dtype if dtype == np.float32 else np.dtype(np.float64)
    # All that the host needs lies in one array, for one copy.
    layout = _cut(real, bins, len(parts))
    made = gpu.xp.empty(layout.itemsize, np.uint8)
    sizes = np.int32(bins), np.int64(len(parts) * bins)
    arguments = ranges, np.int32(len(ranges)), key.type(keying.flip), key.type(keying.bias), *sizes, made
    gpu.launch(specialise("histogram.cu", "cut_range", dtype, key, real), 1, (THREADS,), arguments)
    first = layout.itemsize - 4 * bins * len(parts)
    edges = made[first - (bins + 1) * real.itemsize :]
    for turn, (values, valid) in enumerate(tiles()):
        _count(values, valid, f"ByCut<{real}>", made, edges, bins, made[first + 4 * bins * turn :])
    found = gpu.download(made).view(layout)[0]
    low, high, increasing = found["range"].tolist()
    extremes = swap_keys(np.array([low, high] if low <= high else [], key), dtype).view(dtype)
    counted = (found["counts"].sum(axis=0, dtype=np.int64), found["edges"].copy()) if increasing else None
    return EqualBins(extremes, counted)


def _key_ranges(bits: Block, valid: Block | None, keying: Keying) -> Block:
    """Return the least and the greatest key that each thread block finds, on the device."""
    gpu, blocks = runtime(), tile_blocks(bits)
    found: Block = gpu.xp.empty((blocks, 2), bits.dtype)
    arguments = *tile_arguments(bits, valid), *map(bits.dtype.type, keying), found
    gpu.launch(specialise("histogram.cu", "key_range", bits.dtype), blocks, (THREADS,), arguments)
    return found


@functools.lru_cache(maxsize=32)
def _cut(real: DType, bins: int, tiles: int) -> DType:
    fields = [("binning", _by_edges(real)[1]), ("range", "i8", (3,)), ("edges", real, (bins + 1,))]
    return np.dtype([*fields, ("counts", "u4", (tiles, bins))])


@functools.cache
def _by_edges(real: DType) -> tuple[str, DType]:
    return f"ByEdges<{real}>", np.dtype([("reals", real, 4), ("bins", "i8")])


def _add_counts(
    values: Block, valid: Block | None, name: str, binning: Any, starts: Block, counts: Block
) -> None:
    found = runtime().xp.zeros(len(counts), np.uint32)
    _count(values, valid, name, binning, starts, len(counts), found)
    counts += runtime().download(found)


def _count(
    values: Block, valid: Block | None, name: str, binning: Any, starts: Block, bins: int, found: Block
) -> None:
    gpu = runtime()
    windows = ceil_div(4 * bins, gpu.shared_limit)
    windows, window = (windows, ceil_div(bins, windows)) if windows <= _MOST_WINDOWS else (1, 0)
    blocks = tile_blocks(values, _COUNTING_THREADS)
    if 8 * window > gpu.shared_limit:  # a multiprocessor has room for one block
        blocks = min(blocks, max(gpu.multiprocessors // windows, 1))
    arguments = *tile_arguments(values, valid), binning, starts, np.int32(bins), np.int32(window), found
    kernel = specialise("histogram.cu", "count", values.dtype, name)
    gpu.launch(kernel, blocks * windows, (_COUNTING_THREADS,), arguments, 4 * window)
