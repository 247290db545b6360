"""Chooses the dtype of `relabel`'s result, and converts values to it without changing any."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import DType
from volmorph.kernels.core.border import limits
from volmorph.ops.label_volumes.exact_numbers import Array, whole_numbers


def dtype_for_values(
    first: Sequence[DType], values: Array, other: str | float, source: DType, as_labels: bool
) -> DType:
    """Return the first dtype that holds the values, and `other`, which is what becomes of the other ids.

    Unless some dtypes are to be tried `first`, it follows from the values' dtype alone, so a recipe knows it
    before the table is computed.
    """
    if values.dtype.kind == "f" or (isinstance(other, float) and not as_labels):
        return values.dtype if values.dtype.kind == "f" else np.dtype(np.float64)
    for dtype in (*first, values.dtype, np.dtype(np.int64), np.dtype(np.uint64)):
        holds_other = holds_all(dtype, source) if other == "keep" else other == "error" or _fits(other, dtype)
        if holds_other and (dtype not in first or _fits(values, dtype).all()):
            return dtype
    return values.dtype


def holds_all(dtype: DType, source: DType) -> bool:
    return dtype.kind in "iu" and bool(np.can_cast(source, dtype))


def _fits(values: Any, dtype: DType) -> Any:
    low, high = limits(dtype)
    return (values >= low) & (values <= high)


def converted(values: Array, dtype: DType, name: str) -> Array:
    """Convert the values, or raise if one would change. Only a float may be rounded, to a narrower float."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        found = values.astype(dtype)
        if values.dtype == bool:
            return found
        if dtype.kind != "f":
            is_right = _fits(whole_numbers(values, f"for a result of {dtype}, the values of {name}"), dtype)
        elif values.dtype.kind == "f":
            is_right = np.isfinite(found) | ~np.isfinite(values)
        else:
            is_right = np.isfinite(found) & (found.astype(values.dtype) == values)
    if not is_right.all():
        raise ValueError(
            f"{name} holds {values[~is_right][0]}, which does not fit {dtype}; choose another dtype"
        )
    return found
