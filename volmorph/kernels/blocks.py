"""Blocks, which are NumPy or CuPy arrays, and the back end that each belongs to."""

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.windows import Window

Block = NDArray[Any]
"""A NumPy or a CuPy array. Only what the two have in common is used."""

DType = np.dtype[Any]


def on_gpu(x: object) -> bool:
    return hasattr(type(x), "__cuda_array_interface__")


def backend(block: Block, module: str | None = None) -> Any:
    """The package of kernels for `block`, or a module of it. Each is imported only when it is needed."""
    package = "cuda" if on_gpu(block) else "cpu"
    return backend_named(package if module is None else f"{package}.{module}")


def array_module(block: Block) -> Any:
    return backend(block).runtime().xp if on_gpu(block) else np


def empty_like(block: Block, dtype: DType) -> Block:
    """On the block's device, in C order."""
    empty: Block = array_module(block).empty(block.shape, dtype)
    return empty


def contiguous(block: Block) -> Block:
    if block.flags.c_contiguous:
        return block
    return block.copy(order="C")


@functools.cache
def backend_named(name: str) -> Any:
    return importlib.import_module(f"volmorph.kernels.{name}")


def crop(block: Block, window: Window) -> Block:
    """A view, which stays an array even without axes."""
    index: Any = (*window, ...)
    view: Block = block[index]
    return view
