"""What a condition means on the columns of a table.

Integers are compared exactly, and arithmetic is in float64. Where that would round an id, it is an error.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.ops.core.expressions import Expression, parse
from volmorph.storage.formats.table_reader import EXACT
from volmorph.storage.formats.tables import Columns

_FUNCTIONS = {"abs": 1, "sqrt": 1, "log": 1, "isnan": 1, "min": 2, "max": 2}
_LOGIC = {"and": np.logical_and, "or": np.logical_or, "not": np.logical_not}
_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_ARITHMETIC = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.remainder,
    "**": np.power,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "log": np.log,
    "isnan": np.isnan,
    "min": np.minimum,
    "max": np.maximum,
}


def condition(text: Any) -> Expression:
    return parse(text, "where", _FUNCTIONS)


def holds(where: Expression, columns: Columns, rows: int) -> NDArray[np.bool_]:
    """Return whether each of so many rows meets the condition."""
    with np.errstate(all="ignore"):
        found = np.asarray(where.evaluate(columns.__getitem__, functools.partial(_applied, where.text)))
    if found.dtype != bool:
        raise ValueError(f"where={where.text!r} gives a number; compare it, as in 'voxels >= 100'")
    return np.broadcast_to(found, rows)


def _applied(text: str, symbol: str, *operands: Any) -> Any:
    if symbol in ("+", "-") and len(operands) == 1:
        if type(operands[0]) is int:
            return -operands[0] if symbol == "-" else operands[0]
        operands = (0, *operands)
    arrays = [np.asarray(operand) for operand in operands]
    if any(array.dtype.hasobject for array in arrays):
        raise ValueError(f"where={text!r} has an integer of over 64 bits; write it as a float, such as 1e30")
    if symbol in _LOGIC:
        if any(array.dtype != bool for array in arrays):
            raise ValueError(f"where={text!r} applies {symbol!r} to a number; compare it, as in 'voxels > 0'")
        return _LOGIC[symbol](*arrays)
    if symbol in _ARITHMETIC:
        return _ARITHMETIC[symbol](*(_as_floats(text, array) for array in arrays))
    # Rounding keeps the order of an integer and a float, unless both are large.
    if any(array.dtype.kind == "f" and _is_large(array[np.isfinite(array)]) for array in arrays):
        operands = tuple(_as_floats(text, array) for array in arrays)
    return _COMPARISONS[symbol](*operands)


def _as_floats(text: str, array: NDArray[Any]) -> NDArray[np.float64]:
    floats = array.astype(np.float64)
    if array.dtype.kind in "iu" and _is_large(floats):
        raise ValueError(
            f"where={text!r} would round integers of 2**53 or more; compare such ids with integers only"
        )
    return floats


def _is_large(floats: NDArray[Any]) -> bool:
    return bool((np.abs(floats) >= np.float64(EXACT)).any())
