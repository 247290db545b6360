"""What launchers share: sizes of grids, and arguments that are structs."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import Kernel
from volmorph.windows import Shape, ceil_div

VECTOR = 16
"""Bytes in the widest load."""
THREADS = 256
WARP = 32
MOST_AXES = 64
"""NumPy's limit."""

_RESIDENT = 2048
"""Threads on a multiprocessor at a time."""
_VECTOR_STRUCT = np.dtype([("bytes", "u1", VECTOR)])


class Pass(NamedTuple):
    """A planned launch of a kernel that takes `(in, out, *arguments, outside)`."""

    kernel: Kernel
    blocks: int
    threads: Shape
    arguments: tuple[Any, ...]
    shared: int = 0


def struct(dtype: DType, *fields: Any) -> NDArray[Any]:
    """Build a struct argument, which is passed by value."""
    return np.array([fields], dtype)


def filled_vector(value: int | float, dtype: DType) -> NDArray[Any]:
    """Build a `Vector` argument with `value` in every lane."""
    return np.array([value] * (VECTOR // dtype.itemsize), dtype).view(_VECTOR_STRUCT)


def blocks_for(items: int) -> int:
    """Thread blocks of `THREADS` for a grid-stride loop."""
    return min(ceil_div(items, THREADS), 256 * runtime().multiprocessors)


def resident_blocks(items: int, threads: int = THREADS) -> int:
    """Return at most the thread blocks that fill the GPU once, so a reduction has few partial results."""
    return min(ceil_div(items, threads), _RESIDENT // threads * runtime().multiprocessors)


def column_grid(shape: Shape, rows: int) -> tuple[int, Shape]:
    """Return the thread blocks, in C order, and their threads, if each thread takes `rows` of a column."""
    *outer, height, width = shape
    across = min(power_of_two(width), WARP)
    down = min(THREADS // across, power_of_two(ceil_div(height, rows)))
    return math.prod(outer) * ceil_div(height, down * rows) * ceil_div(width, across), (across, down)


def power_of_two(n: int) -> int:
    """Return the least power of two that is at least `n`."""
    return 1 << (n - 1).bit_length()


def is_aligned(block: Block) -> bool:
    """Whether a block starts on a vector; a view need not."""
    return runtime().address(block) % VECTOR == 0
