"""The step `calculate`: what an expression means on volumes.

Integers never wrap around. Each value carries the range that it can have, by interval arithmetic from the
dtypes and the constants, and each operation is done in a dtype that holds its operands and its result. So the
difference of two uint16 volumes is int32, and ``max(a - b, 0)`` is uint16 again. Floats follow NumPy.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from volmorph.jobs.volume_steps import Subject, step
from volmorph.kernels.core.blocks import BOOL, DType
from volmorph.ops.core import gives, roles
from volmorph.ops.core.expressions import Expression, parse
from volmorph.ops.core.several import Several
from volmorph.volume import Volume, calibration_of, marked, node_of, shared_calibration

SUBJECT = "input"
"""The name by which an expression refers to the step's input."""

_INTEGERS = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "uint64")
_CASTS = ("bool", *_INTEGERS, "float16", "float32", "float64")
_FLOAT64 = np.dtype(np.float64)
_TESTS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "isnan": np.isnan,
    "isfinite": np.isfinite,
}
_OF_FLOATS = {name: getattr(np, name) for name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos")}
_ROUNDINGS = {"round": np.rint, "floor": np.floor, "ceil": np.ceil}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.remainder,
    "**": np.power,
    "negative": np.negative,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    **_OF_FLOATS,
    **_ROUNDINGS,
}
_MONOTONIC: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "negative": operator.neg,
    "min": min,
    "max": max,
}
"""Operations whose extremes lie at the ends of their operands' ranges."""
FUNCTIONS = {
    "where": 3,
    "clip": 3,
    "min": 2,
    "max": 2,
    "item": 2,
    **dict.fromkeys(("abs", *_OF_FLOATS, *_ROUNDINGS, "isnan", "isfinite", *_CASTS), 1),
}

Range = tuple[int, int]


class Formula(roles.Text):
    """An expression. Whoever calls the step looks up its names, and passes them as the `Named` parameter."""


class Named(Several, roles.InMemory):
    """The volumes and found numbers that an expression names."""


class Unknown(list[int]):
    """A stand-in for a list of numbers that is yet to be found, and so has any length."""


class _Value(NamedTuple):
    """A value in an expression, with the range of integers that it can have."""

    data: Any
    """A `Volume`, one of Python's numbers, or a list that a step has found."""
    range: Range | None
    """The range is None for floats. It never depends on what a step has found, so neither does a dtype."""


def formula(text: Any) -> Expression:
    return parse(str(text) if isinstance(text, int | float) else text, "expression", FUNCTIONS)


@step("calculate")
def calculate(
    input: Subject,
    expression: Annotated[str, Formula()],
    dtype: Annotated[str | None, roles.Output()] = None,
    named: Annotated[Mapping[str, Any] | None, Named(gives.GREY)] = None,
) -> Volume:
    """Work out an expression for each voxel, such as "where(solid, scan - dark, 0)".

    Integers never wrap around: each result gets the smallest dtype that holds all it could be.

    {parameters}
    expression : str
        It names inputs, steps and found numbers, and `input` is the step's input. In a command, further
        volumes are given as NAME=PATH.
    dtype : str, optional
        Of the result. Values beyond its range become the nearest that it holds.
    named : mapping, optional
        What the names stand for.
    """
    parsed, known = formula(expression), {SUBJECT: input, **(named or {})}
    volumes = {name: known[name] for name in parsed.names if isinstance(known[name], Volume)}
    try:
        shape = np.broadcast_shapes(*(volume.shape for volume in volumes.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {volume.shape}" for name, volume in volumes.items())
        raise ValueError(f"the shapes in the expression do not fit together: {shapes}") from None
    shared_calibration(list(volumes.values()), shape, is_strict=True)
    with np.errstate(all="ignore"):
        result = _value(parsed.evaluate(lambda name: _named(known[name]), _applied))
        if not isinstance(result.data, Volume):
            raise ValueError(f"expression={parsed.text!r} names no volume; the step's own is `{SUBJECT}`")
        if dtype is not None and dtype not in _CASTS:
            raise ValueError(f"dtype={dtype!r} must be one of {', '.join(_CASTS)}")
        volume: Volume = (result if dtype is None else _cast(result, np.dtype(dtype))).data
    return volume


def _named(x: Any) -> _Value:
    if isinstance(x, Volume):
        return _Value(x, _limits(x.dtype))
    return _Value(x if isinstance(x, list | tuple | np.ndarray) else float(x), None)


def _value(x: Any) -> _Value:
    if isinstance(x, _Value):
        return x
    if isinstance(x, int):
        _holding("a number", (x, x))
    return _Value(x, (int(x), int(x)) if isinstance(x, int) else None)


def _applied(symbol: str, *operands: Any) -> _Value:
    values = [_value(operand) for operand in operands]
    if symbol == "item":
        return _item(*values)
    if not all(isinstance(value.data, Volume | int | float) for value in values):
        raise ValueError("the expression uses a list of numbers; choose one of them, as in item(NAME, 0)")
    if symbol in _TESTS:
        return _result(_TESTS[symbol](*(value.data for value in values)), (0, 1))
    if symbol in _CASTS:
        return _cast(values[0], np.dtype(symbol))
    if symbol == "where":
        return _where(*values)
    if symbol == "*":
        for mask, labels in (values, values[::-1]):
            if _is_labels(labels.data) and getattr(mask.data, "dtype", None) == BOOL:
                return _where(mask, labels, _value(0))
    if symbol == "clip":
        return _applied("min", _applied("max", *values[:2]), values[2])
    if len(values) == 1 and (symbol == "+" or (symbol in _ROUNDINGS and values[0].range)):
        return values[0]
    symbol = "negative" if (symbol, len(values)) == ("-", 1) else symbol
    ranges = [value.range for value in values if value.range]
    if len(ranges) < len(values) or (span := _range_of(symbol, *ranges)) is None:
        dtype = _float_for(values)
        return _result(_ARITHMETIC[symbol](*(_in(dtype, value.data) for value in values)), None)
    if not any(isinstance(value.data, Volume) for value in values) and symbol in _MONOTONIC:
        _holding(repr(symbol), span)
        return _Value(int(_MONOTONIC[symbol](*(value.data for value in values))), span)
    wide = _holding(repr(symbol), span, *ranges)
    result = _ARITHMETIC[symbol](*(_in(wide, value.data) for value in values))
    return _result(_in(_holding(repr(symbol), span), result), span)


def _range_of(symbol: str, *ranges: Range) -> Range | None:
    """Return the range of an operation's results on integers in these ranges, or None if they are floats."""
    (low, high), (least, most) = ranges[0], ranges[-1]
    if symbol in _MONOTONIC:
        ends = list(itertools.starmap(_MONOTONIC[symbol], itertools.product(*ranges)))
    elif symbol == "abs":
        ends = [abs(low), abs(high), abs(min(max(0, low), high))]
    elif symbol == "//":  # As in NumPy, a division by zero gives zero.
        divisors = [d for d in (least, most, -1, 0, 1) if least <= d <= most]
        ends = [n // d if d else 0 for n in (low, high) for d in divisors]
    elif symbol == "%":
        is_constant = low == high and least == most != 0
        ends = [low % least] if is_constant else [min(least + 1, 0), max(most - 1, 0)]
    elif symbol == "**" and 0 <= least == most <= 64:
        ends = [n**least for n in (low, high, min(max(0, low), high))]
    else:
        return None
    return min(ends), max(ends)


def _where(condition: _Value, *choices: _Value) -> _Value:
    ranges = [choice.range for choice in choices if choice.range]
    if len(ranges) < len(choices):
        span, dtype = None, _float_for(choices)
    else:
        span = min(low for low, _ in ranges), max(high for _, high in ranges)
        are_masks = all(getattr(choice.data, "dtype", type(choice.data)) == BOOL for choice in choices)
        dtype = BOOL if are_masks else _holding("where", span)
    return _result(np.where(condition.data, *(_in(dtype, choice.data) for choice in choices)), span)


def _cast(value: _Value, dtype: DType) -> _Value:
    """Convert a value. Those beyond an integer's range saturate, and floats lose their fractions."""
    data, span = value.data, _limits(dtype)
    if not isinstance(data, Volume):
        if dtype.kind in "iu" and span:
            data = 0 if math.isnan(data) else min(max(data, span[0]), span[1])
        data = dtype.type(data).item()
        is_constant = span and value.range and value.range[0] == value.range[1]
        return _Value(data, (int(data), int(data)) if is_constant else span)
    if dtype.kind in "iu" and span and value.range:
        low, high = (min(max(end, span[0]), span[1]) for end in value.range)
        if (low, high) != value.range:
            data = np.clip(data, *span)
            data = marked(Volume(node_of(data), calibration_of(data)), value.data.holds)
        span = low, high
    return _Value(_in(dtype, data), span)


def _item(found: _Value, index: _Value) -> _Value:
    if isinstance(found.data, Volume | int | float) or not index.range or len(set(index.range)) > 1:
        raise ValueError("item takes a list that a step finds and a whole number, as in item(levels, 0)")
    if isinstance(found.data, Unknown):
        return _Value(0.0, None)
    if not -len(found.data) <= index.data < len(found.data):
        raise ValueError(
            f"item {index.data} is beyond the {len(found.data)} numbers found; they count from 0"
        )
    return _Value(float(found.data[index.data]), None)


def _is_labels(x: Any) -> bool:
    return isinstance(x, Volume) and calibration_of(x).is_labels


def _result(data: Any, span: Range | None) -> _Value:
    return _Value(data if isinstance(data, Volume) else data.item(), span)


def _in(dtype: DType, x: Any) -> Any:
    if not isinstance(x, Volume):
        return dtype.type(x)
    return x if x.dtype == dtype else x.astype(dtype)


def _float_for(values: Sequence[_Value]) -> DType:
    """Choose the dtype of a float result: NumPy's, from float32 up, if a volume has floats; else float64."""
    dtypes = [value.data.dtype for value in values if isinstance(value.data, Volume)]
    return np.result_type(np.float32, *dtypes) if any(each.kind == "f" for each in dtypes) else _FLOAT64


def _holding(what: str, *ranges: Range) -> DType:
    """Return the smallest integer dtype that holds all these ranges."""
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    for dtype in map(np.dtype, _INTEGERS):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return dtype
    raise ValueError(
        f"{what} in the expression could go beyond 64-bit integers; make an operand a float, as in "
        "float64(x) or 1e30, or bound it, as in clip(x, 0, 2**40)"
    )


@functools.cache
def _limits(dtype: DType) -> Range | None:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (0, 1) if dtype == BOOL else None
