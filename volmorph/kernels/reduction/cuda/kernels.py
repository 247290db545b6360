"""Launches `line_reductions.cu`, which is CUDA's `ReductionKernels`."""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cuda.launch import THREADS, WARP, blocks_for, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.reduction.tallies import word_count
from volmorph.windows import ceil_div

BATCH = 2**22

_FILE = "line_reductions.cu"
_LINES = np.dtype([(name, np.int64) for name in ("length", "inner", "first", "count", "parts", "lanes")])
_LEAST_SHARE = 32
"""A line is not cut into parts that leave a thread fewer voxels."""
_BUSY = 4096
"""Threads for each multiprocessor that keep it busy to the end."""


def tally(lines: Block, centres: Block | None, first: int, count: int) -> Block:
    gpu, terms = runtime(), lines.dtype if centres is None else centres.dtype
    out: Block = gpu.xp.zeros((word_count(terms), count), np.int64)
    shares, blocks, _ = _shared_out(lines, first, count)
    arguments = lines, out if centres is None else centres, shares, out
    names = ("find_levels", "sum_floats") if terms.kind == "f" else ("sum_integers",)
    for name in names:
        squared = [centres is not None] if terms.kind == "f" else []
        gpu.launch(specialise(_FILE, name, lines.dtype, *squared), blocks, (THREADS,), arguments)
    return out


def quotients(tally: Block, is_float: bool, divisor: float, root: bool, out: Block) -> None:
    sizes = np.int32(len(tally)), np.int64(out.size), np.float64(divisor), np.int32(root)
    kernel = specialise(_FILE, "quotients", is_float)
    runtime().launch(kernel, blocks_for(out.size), (THREADS,), (tally, *sizes, out))


def extremes(lines: Block, maximum: bool) -> Block:
    """Reduce each line to the extrema of its parts, and those again, until one is left."""
    gpu, (outer, _, inner) = runtime(), lines.shape
    while True:
        shares, blocks, parts = _shared_out(lines, 0, outer * inner)
        out: Block = gpu.xp.empty((outer, parts, inner), lines.dtype)
        gpu.launch(
            specialise(_FILE, "extremes", lines.dtype, maximum), blocks, (THREADS,), (lines, shares, out)
        )
        if parts == 1:
            return out.reshape(-1)
        lines = out


def _shared_out(lines: Block, first: int, count: int) -> tuple[Any, int, int]:
    """The `Lines` argument, the thread blocks, and the parts into which each line is cut."""
    _, length, inner = lines.shape
    lanes = WARP if inner == 1 and length >= WARP else 1
    wanted = ceil_div(_BUSY * runtime().multiprocessors, count * lanes)
    parts = max(min(wanted, length // (lanes * _LEAST_SHARE)), 1)
    return (
        struct(_LINES, length, inner, first, count, parts, lanes),
        ceil_div(count * parts * lanes, THREADS),
        parts,
    )
