"""NumPy's `where`, `clip` and `round` on blocks, with the same bits on both back ends."""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import BOOL, Block, DType, array_module, on_gpu
from volmorph.kernels.core.pointwise import apply_ufunc, cast

_FLOAT64 = np.dtype(np.float64)


def where(condition: Any, x: Any, y: Any, *, dtype: DType) -> Block:
    """Choose `x` or `y` by the condition. Each is a block or a NumPy scalar, and at least one is a block."""
    xp = next(array_module(each) for each in (condition, x, y) if not np.isscalar(each))
    chosen: Block = xp.where(_as(condition, BOOL), _as(x, dtype), _as(y, dtype))
    return chosen


def clip(x: Any, low: Any, high: Any, *, dtype: DType) -> Block:
    """Keep `x` within two bounds, either of which may be None. The operands are as for `where`."""
    x, low, high = (each if each is None else _as(each, dtype) for each in (x, low, high))
    # Which of two zeros NumPy's own `clip` takes depends on the strides, so floats do without it.
    if dtype.kind in "iu" and not any(each is None or on_gpu(each) for each in (x, low, high)):
        return np.asarray(np.clip(x, low, high))
    raised: Block = x if low is None else apply_ufunc(np.maximum, x, low)
    return raised if high is None else apply_ufunc(np.minimum, raised, high)


def rounded(block: Block, *, decimals: int, dtype: DType) -> Block:
    """Round as NumPy does: scale by a power of ten, round halves to even, and scale back."""
    if dtype.kind == "f" and not on_gpu(block):  # NumPy's own makes no copies on the way.
        with np.errstate(all="ignore"):
            return np.asarray(np.round(block, decimals))
    xp, values = array_module(block), cast(block, dtype if dtype.kind == "f" else _FLOAT64)
    if decimals:
        scale, back = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
        power = _power_of_ten(abs(decimals))
        values = apply_ufunc(back, xp.asarray(xp.rint(apply_ufunc(scale, values, power))), power)
    else:
        values = xp.asarray(xp.rint(values))
    is_narrow = dtype.kind != "f" and dtype.itemsize < 8  # and so wraps around, as in NumPy
    return cast(cast(values, np.dtype(np.int64)) if is_narrow else values, dtype)


def _as(operand: Any, dtype: DType) -> Any:
    return cast(np.asarray(operand), dtype)[()] if np.isscalar(operand) else cast(operand, dtype)


def _power_of_ten(exponent: int) -> float:
    """Multiply tens as NumPy does, since `10.0 ** exponent` rounds differently and raises on overflow."""
    power = 1.0
    for _ in range(min(exponent, 400)):
        power *= 10
    return power
