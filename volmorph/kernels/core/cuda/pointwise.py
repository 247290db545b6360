"""Ufuncs and casts on the GPU, with NumPy's types and NumPy's bits.

CuPy does what it does exactly, `pointwise.cu` does float32 and the extrema of floats, and the rest
(transcendental functions, integer division) goes through the host, because GPUs round those differently.
Scalars are passed by value, so nothing waits for them.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, contiguous, on_gpu
from volmorph.kernels.core.cuda.launch import THREADS, blocks_for
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.core.devices import host_solving

_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_EXTREMA = {"minimum", "maximum"}
_FOR_FLOAT32 = _COMPARISONS | _EXTREMA | {"add", "subtract", "multiply", "divide"}
_FOR_INTEGERS = _FOR_FLOAT32 | {"bitwise_and", "bitwise_or", "bitwise_xor", "invert", "absolute", "negative"}
_FOR_INTEGERS |= {"logical_and", "logical_or", "logical_xor", "logical_not"}
_OWN_CASTS = {("float32", "float64"), ("float64", "float32"), ("float32", "bool")}
_FLOAT32 = np.dtype(np.float32)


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
    if name not in (_FOR_FLOAT32 if common.kind == "f" else _FOR_INTEGERS) or len(set(inputs)) > 1:
        return _on_host(ufunc, operands)
    try:
        with np.errstate(over="ignore"):
            operands = [x if on_gpu(x) else _passed(np.array(x, common)) for x in operands]
    except OverflowError:  # NumPy compares integers with numbers that their dtype cannot hold
        return _on_host(ufunc, operands)
    operands = [_as(x, common) for x in operands]
    is_extremum = common.kind == "f" and name in _EXTREMA
    if common != np.float32 and not is_extremum:
        return gpu.xp.asarray(getattr(gpu.xp, name)(*operands))  # type: ignore[no-any-return]
    ties = _ties(ufunc, common) if is_extremum else 0
    if common == np.float16:
        return convert(_launched(name, [_as(x, _FLOAT32) for x in operands], ties, _FLOAT32), common)
    return _launched(name, operands, ties, result)


def _passed(host: Block) -> Any:
    """Return a host operand as a kernel takes it: an array on the device, or a scalar by value."""
    return runtime().upload_table(host) if host.ndim else host[()]


def _as(x: Any, dtype: DType) -> Any:
    return x if x.dtype == dtype else convert(x, dtype) if on_gpu(x) else x.astype(dtype)


@functools.cache
def _ties(ufunc: np.ufunc, dtype: DType) -> int:
    """Which of two zeros NumPy takes on this processor, as `extreme` in `pointwise.cu` reads it."""
    zeros = np.array([0.0, -0.0], dtype)
    takes_first = np.signbit(ufunc(zeros, -zeros)) == np.signbit(zeros)
    return int(takes_first @ [1, 2])


def _launched(name: str, operands: Sequence[Any], ties: int, result: DType) -> Block:
    gpu, dtype = runtime(), operands[0].dtype
    out: Block = gpu.xp.empty(np.broadcast_shapes(*(x.shape for x in operands)), result)
    arguments: list[Any] = []
    for x in operands:
        if on_gpu(x):
            array = x if x.size == 1 else contiguous(gpu.xp.broadcast_to(x, out.shape))
            arguments += [array, np.int32(x.size != 1), dtype.type(0)]
        else:
            arguments += [np.uintp(0), np.int32(0), x]
    if out.size:
        kernel = specialise("pointwise.cu", "apply_ufunc", f"Ufunc::{name}", result, dtype)
        gpu.launch(
            kernel, blocks_for(out.size), (THREADS,), (*arguments, np.int32(ties), out, np.int64(out.size))
        )
    return out


def _on_host(ufunc: np.ufunc, operands: Sequence[Any]) -> Block:
    gpu = runtime()
    operands = [gpu.download(x) if on_gpu(x) else x for x in operands]
    with host_solving(), np.errstate(all="ignore"):
        result = np.asarray(ufunc(*operands), order="C")
    return gpu.upload(result)
