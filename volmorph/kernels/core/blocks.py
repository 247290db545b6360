"""Blocks, which are NumPy or CuPy arrays, and the back end that each belongs to."""

import functools
import importlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.arena import borrowed
from volmorph.windows import Shape, Window

Block = NDArray[Any]
"""A NumPy or a CuPy array. Only what the two have in common is used."""

DType = np.dtype[Any]
Indices = NDArray[np.int64]

BOOL = np.dtype(bool)
_CACHE_LINE, _HUGE_PAGE = 64, 2**21


def on_gpu(x: object) -> bool:
    return hasattr(type(x), "__cuda_array_interface__")


def array_module(block: Block) -> Any:
    """Return NumPy or CuPy, whichever makes arrays on the block's device."""
    if not on_gpu(block):
        return np
    from volmorph.kernels.core.cuda.runtime import runtime

    return runtime().xp


def empty_like(block: Block, dtype: DType, shape: Shape | None = None) -> Block:
    """Allocate a block on the same device, in C order, and by default of the same shape."""
    shape = block.shape if shape is None else shape
    return array_module(block).empty(shape, dtype) if on_gpu(block) else host_block(shape, dtype)


def host_block(shape: Shape, dtype: DType) -> Block:
    """Allocate on a cache line, or if the block is large on a huge page: small pages are slow to clear."""
    size = math.prod(shape) * dtype.itemsize
    if (span := borrowed(size)) is not None:
        return np.ndarray(shape, dtype, span)
    boundary = _HUGE_PAGE if size >= 8 * _HUGE_PAGE else _CACHE_LINE
    memory = np.empty(size + boundary, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % boundary)


def contiguous(block: Block) -> Block:
    if block.flags.c_contiguous:
        return block
    return block.copy(order="C")


@functools.cache
def backend_named(name: str) -> Any:
    """Import a module of kernels that has no twin on the other back end, when it is first needed."""
    return importlib.import_module(f"volmorph.kernels.{name}")


def crop(block: Block, window: Window) -> Block:
    """Return a view of a window, which stays an array even without axes."""
    index: Any = (*window, ...)
    view: Block = block[index]
    return view


def as_lines(block: Block, axis: int) -> Block:
    """A view of a contiguous block with three axes, of which `axis` is the middle one."""
    return block.reshape(math.prod(block.shape[:axis]), block.shape[axis], -1)


def strides_of(shape: Shape) -> Indices:
    """Return the strides of a shape in C order, counted in elements."""
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


def index_dtype(count: int) -> DType:
    return np.dtype(np.int32 if count < 2**31 else np.int64)
