"""Launches `reframe.cu`."""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.border import Mode
from volmorph.kernels.core.cuda.launch import THREADS, WARP, power_of_two, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.windows import Shape, ceil_div

_FRAMES = np.dtype([("from", "i8", 3), ("to", "i8", 3), ("corner", "i8", 3), ("rows", "i8")])
_LOADS = 8


def reframe(block: Block, corner: Shape, shape: Shape, mode: Mode, outside: int | float) -> Block:
    """Copy out the window of `(images, planes, rows, columns)` at `corner` on the last three axes."""
    gpu = runtime()
    out: Block = gpu.xp.empty(shape, block.dtype)
    unsigned = np.dtype(f"u{block.itemsize}")
    rows, across = math.prod(shape[:3]), min(power_of_two(ceil_div(shape[3], _LOADS)), WARP)
    frames = struct(_FRAMES, block.shape[1:], shape[1:], corner, rows)
    gpu.launch(
        specialise("reframe.cu", "reframe", unsigned, _LOADS),
        ceil_div(rows, THREADS // across) * ceil_div(shape[3], _LOADS * across),
        (across, THREADS // across),
        (block, out, frames, np.int32(mode), block.dtype.type(outside).view(unsigned)),
    )
    return out
