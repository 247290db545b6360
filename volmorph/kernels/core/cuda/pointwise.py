"""Ufuncs and casts on the GPU, with NumPy's types and NumPy's bits.

CuPy does what it does exactly, `pointwise.cu` does float32, and the rest (transcendental functions,
integer division) goes through the host, because GPUs round those differently.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, contiguous, on_gpu
from volmorph.kernels.core.cuda.launch import THREADS, blocks_for
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise

_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_FOR_FLOATS = _COMPARISONS | {"add", "subtract", "multiply", "divide"}
_FOR_FLOAT32 = _FOR_FLOATS | {"minimum", "maximum"}
_FOR_INTEGERS = _FOR_FLOAT32 | {"bitwise_and", "bitwise_or", "bitwise_xor", "invert", "absolute", "negative"}
_FOR_INTEGERS |= {"logical_and", "logical_or", "logical_xor", "logical_not"}
_OWN_CASTS = {("float32", "float64"), ("float64", "float32"), ("float32", "bool")}


def convert(block: Block, dtype: DType) -> Block:
    gpu = runtime()
    if (block.dtype.name, dtype.name) not in _OWN_CASTS:
        return block.astype(dtype)
    out: Block = gpu.xp.empty(block.shape, dtype)
    if out.size:
        kernel = specialise("pointwise.cu", "convert_all", block.dtype, dtype)
        gpu.launch(kernel, blocks_for(out.size), (THREADS,), (contiguous(block), out, np.int64(out.size)))
    return out


def apply_ufunc(ufunc: np.ufunc, operands: Sequence[Any]) -> Block:
    gpu, name = runtime(), ufunc.__name__
    kinds = [type(x) if type(x) in (int, float) else np.dtype(getattr(x, "dtype", bool)) for x in operands]
    *inputs, result = ufunc.resolve_dtypes((*kinds, None))
    common = inputs[0]
    supported = _FOR_INTEGERS if common.kind != "f" else _FOR_FLOAT32 if common == np.float32 else _FOR_FLOATS
    if name not in supported or len(set(inputs)) > 1:
        return _on_host(ufunc, operands)
    try:
        with np.errstate(over="ignore"):
            arrays = [x if on_gpu(x) else gpu.upload(np.array(x, common)) for x in operands]
    except OverflowError:  # NumPy compares integers with numbers that their dtype cannot hold
        return _on_host(ufunc, operands)
    arrays = [x if x.dtype == common else convert(x, common) for x in arrays]
    if common != np.float32:
        return gpu.xp.asarray(getattr(gpu.xp, name)(*arrays))  # type: ignore[no-any-return]
    out: Block = gpu.xp.empty(np.broadcast_shapes(*(x.shape for x in arrays)), result)
    arguments: list[Any] = []
    for x in arrays:
        arguments += [
            x if x.size == 1 else contiguous(gpu.xp.broadcast_to(x, out.shape)),
            np.int32(x.size != 1),
        ]
    if out.size:
        kernel = specialise("pointwise.cu", "apply_ufunc", f"Ufunc::{name}", result)
        gpu.launch(kernel, blocks_for(out.size), (THREADS,), (*arguments, out, np.int64(out.size)))
    return out


def _on_host(ufunc: np.ufunc, operands: Sequence[Any]) -> Block:
    gpu = runtime()
    with np.errstate(all="ignore"):
        return gpu.upload(
            np.asarray(ufunc(*(gpu.download(x) if on_gpu(x) else x for x in operands)), order="C")
        )
