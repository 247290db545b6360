"""Turns ids and values into arrays, and refuses whatever may have been rounded on the way."""

import numbers
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.border import limits
from volmorph.ops.core.arguments import small_array
from volmorph.storage.formats.table_reader import EXACT

Array = NDArray[Any]


def whole_numbers(array: Array, name: str) -> Array:
    """Convert to integers. Floats are taken only where no other integer could have been rounded to them."""
    if array.dtype == bool and array.size:
        raise TypeError(f"{name} are true and false; pass the ids themselves, as in table.label[condition]")
    if array.dtype.kind == "f":
        bits = min(np.finfo(array.dtype).nmant + 1, 53)
        if (broken := array[array != np.floor(array)]).size:
            raise ValueError(f"{name} must be whole numbers, not {broken[0]}")
        if (large := array[np.abs(array) >= 2**bits]).size:
            raise ValueError(
                f"{name} are {array.dtype}, which rounds integers from 2**{bits} on, so {large[0]} may not "
                "be the id that was meant; keep them as integers from the start"
            )
    return array if array.dtype.kind in "iu" else array.astype(np.int64)


def as_numbers(given: Any, name: str) -> Array:
    """Convert to an array of numbers. NumPy by itself would turn some lists of large integers into floats."""
    kind = getattr(getattr(given, "dtype", None), "kind", "f")
    has_gaps = kind != "f" and getattr(given, "hasnans", False)  # pandas' integers that may be absent
    if not hasattr(given, "shape") or kind not in "biuf" or has_gaps:
        return _from_objects(given, name)
    array = small_array(given, name)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _from_objects(given: Iterable[Any], name: str) -> Array:
    absent = getattr(sys.modules.get("pandas"), "NA", np.nan)
    items = [np.nan if item is absent else item for item in given]
    kinds = set(map(type, items))
    if odd := {kind for kind in kinds if not issubclass(kind, numbers.Real | np.bool_)}:
        raise TypeError(f"{name} must be numbers, not {next(item for item in items if type(item) in odd)!r}")
    if len(kinds) == 1 and not kinds <= {int} and (array := np.array(items)).dtype.kind in "biuf":
        return array
    whole = {kind for kind in kinds if issubclass(kind, numbers.Integral | np.bool_)}
    integers = items if kinds == {int} else [int(item) for item in items if type(item) in whole]
    low, high = min(integers, default=0), max(integers, default=0)
    if len(integers) == len(items):
        for dtype in map(np.dtype, (np.int64, np.uint64)):
            if limits(dtype)[0] <= low and high <= limits(dtype)[1]:
                return np.array(integers, dtype)
        raise ValueError(
            f"{name} go from {low} to {high}, which neither int64 nor uint64 holds; use smaller numbers"
        )
    if max(-low, high) >= EXACT:
        raise ValueError(
            f"{name} mix floats with integers of 2**53 or more, which a float would round; use integers only"
        )
    return np.array(items, np.float64)
