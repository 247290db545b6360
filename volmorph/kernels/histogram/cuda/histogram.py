"""Launches `histogram.cu`."""

import functools
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.cuda.launch import THREADS, struct
from volmorph.kernels.core.cuda.reduce import tile_arguments, tile_blocks
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.core.sort_keys import Keying
from volmorph.kernels.histogram.bins import Bins
from volmorph.windows import ceil_div

_MOST_WINDOWS = 4
_COUNTING_THREADS = 1024


def add_value_counts(values: Block, valid: Block | None, counts: Block) -> None:
    _count(values, valid, "ByValue", np.int32(0), values, counts)


def add_bin_counts(values: Block, valid: Block | None, bins: Bins, counts: Block) -> None:
    name, layout = _by_edges(bins.starts.dtype)
    binning = struct(layout, (bins.starts[0], bins.top, bins.scale, bins.margin), len(counts))
    _count(values, valid, name, binning, runtime().upload_table(bins.starts), counts)


def key_range(bits: Block, valid: Block | None, keying: Keying) -> tuple[int, int]:
    gpu, blocks = runtime(), tile_blocks(bits)
    found = gpu.xp.empty((blocks, 2), bits.dtype)
    arguments = *tile_arguments(bits, valid), *map(bits.dtype.type, keying), found
    gpu.launch(specialise("histogram.cu", "key_range", bits.dtype), blocks, (THREADS,), arguments)
    lows, highs = gpu.download(found).T
    return int(lows.min()), int(highs.max())


@functools.cache
def _by_edges(real: DType) -> tuple[str, DType]:
    return f"ByEdges<{real}>", np.dtype([("reals", real, 4), ("bins", "i8")])


def _count(values: Block, valid: Block | None, name: str, binning: Any, starts: Block, counts: Block) -> None:
    gpu, bins = runtime(), len(counts)
    windows = ceil_div(4 * bins, gpu.shared_limit)
    windows, window = (windows, ceil_div(bins, windows)) if windows <= _MOST_WINDOWS else (1, 0)
    blocks = tile_blocks(values, _COUNTING_THREADS)
    if 8 * window > gpu.shared_limit:  # a multiprocessor has room for one block
        blocks = min(blocks, max(gpu.multiprocessors // windows, 1))
    found = gpu.xp.zeros(bins, np.uint32)
    arguments = *tile_arguments(values, valid), binning, starts, np.int32(bins), np.int32(window), found
    kernel = specialise("histogram.cu", "count", values.dtype, name)
    gpu.launch(kernel, blocks * windows, (_COUNTING_THREADS,), arguments, 4 * window)
    counts += gpu.download(found)
