"""Casts and ufuncs that give the same bits on both back ends."""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import BOOL, Block, DType, array_module, on_gpu
from volmorph.kernels.core.border import limits

_STAND_INS: dict[DType, DType] = {BOOL: np.dtype(np.uint8), np.dtype(np.float16): np.dtype(np.float32)}


def kernel_dtype(dtype: DType) -> DType:
    """Return the dtype in which kernels compute on `dtype`, since they lack bool and float16."""
    return _STAND_INS.get(dtype, dtype)


def cast(block: Block, dtype: DType) -> Block:
    """Convert like `astype`, but without a copy where the dtype already fits.

    Floats out of an integer's range saturate and NaN becomes 0. C leaves both undefined, and
    processors disagree about them.
    """
    if block.dtype == dtype:
        return block
    if block.dtype.kind == "f" and dtype.kind in "iu":
        return _truncate(block, dtype)
    if on_gpu(block):
        from volmorph.kernels.core.cuda import pointwise

        return pointwise.convert(block, dtype)
    with np.errstate(over="ignore"):
        return block.astype(dtype)


def saturate(block: Block, dtype: DType) -> Block:
    """Convert like `cast`, but integers saturate too instead of wrapping."""
    if block.dtype.kind in "iu" and dtype.kind in "iub" and not np.can_cast(block.dtype, dtype):
        (low, high), (least, most) = limits(dtype), limits(block.dtype)
        block = block.clip(block.dtype.type(max(low, least)), block.dtype.type(min(high, most)))
    return cast(block, dtype)


def apply_ufunc(ufunc: np.ufunc, *operands: Any) -> Block:
    """Apply a ufunc to scalars and to blocks of one device, which broadcast against each other."""
    for operand in operands:
        if on_gpu(operand):
            from volmorph.kernels.core.cuda import pointwise

            return pointwise.apply_ufunc(ufunc, operands)
    with np.errstate(all="ignore"):
        return np.asarray(ufunc(*operands))


def add(a: Block, b: Block) -> Block:
    """Add two blocks, wrapping around in their dtype. For bool that is arithmetic modulo 2."""
    return apply_ufunc(np.logical_xor if a.dtype == bool else np.add, a, b)


def subtract(a: Block, b: Block) -> Block:
    """Subtract two blocks, wrapping around like `add`."""
    return apply_ufunc(np.logical_xor if a.dtype == bool else np.subtract, a, b)


def _truncate(block: Block, dtype: DType) -> Block:
    xp = array_module(block)
    low, high = limits(dtype)
    values = cast(block, np.promote_types(block.dtype, np.float32))
    # The top of the range may not be a float, but the power of two just above it is.
    over = values >= float(high + 1)
    inside = xp.where(over | xp.isnan(values), values.dtype.type(0), xp.maximum(values, float(low)))
    result: Block = xp.where(over, dtype.type(high), inside.astype(dtype))
    return result
