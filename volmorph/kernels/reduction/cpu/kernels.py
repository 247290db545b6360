"""Sums along lines by binned summation (Demmel and Nguyen, 2015), in plain loops that LLVM vectorises.

Lines that lie side by side are summed a tile at a time, with a lane for each. A line that lies in one piece
is summed in stretches. Floats are read twice: for their level, and then for their digits.
"""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.digits import scale_at
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.digit_sums import DIGIT, ROUNDERS
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.reduction.tallies import BELOW, BEYOND, LEVEL, MARKS, word_count

BATCH = 2**15

_TILE, _DEPTH = 1024, 64
"""So many lines side by side, and so many voxels of each, stay in the cache between two readings."""
_STRETCH = 4096
_MASK = 2**DIGIT - 1
_BASE = 2.0**DIGIT
_NOT_FINITE = 0x7FF00000
"""The upper half of the bits of infinity."""
_FIRST, _SECOND, _THIRD = ROUNDERS


def tally(lines: Block, centres: Block | None, first: int, count: int) -> Block:
    source, is_float = read_only(lines).reshape(lines.shape), lines.dtype.kind == "f" or centres is not None
    out = np.zeros((word_count(np.dtype(float) if is_float else lines.dtype), count), np.int64)
    middles = None if centres is None else read_only(centres)
    if not is_float:
        _integer_sums(source, source.reshape(len(lines), -1), lines.itemsize == 8, first, out)
    elif lines.shape[2] == 1:
        _float_sums_along(source.reshape(lines.shape[:2]), middles, first, out)
    else:
        scratch = np.empty(_TILE, np.int32), np.empty(_TILE), np.zeros(3 * _TILE, np.int64)
        _float_sums_across(source, middles, first, *scratch, out)
    return out


def quotients(tally: Block, is_float: bool, divisor: float, root: bool, out: Block) -> None:
    _quotients(read_only(tally).reshape(tally.shape), is_float, divisor, root, out)


def extremes(lines: Block, maximum: bool) -> Block:
    """Take the extrema with NumPy, whose own loops are vectorised and bound by memory."""
    reduce, out = (np.maximum if maximum else np.minimum).reduce, np.empty(lines.shape[::2], lines.dtype)
    if len(lines) > 1:
        over_range(lambda a, b: reduce(lines[a:b], 1, out=out[a:b]), len(lines), lines.nbytes)
    else:
        reduce(over_range(lambda a, b: reduce(lines[:, a:b], 1), lines.shape[1], lines.nbytes), 0, out=out)
    if out.dtype.kind == "f":
        out[out != out] = np.nan
        out += 0
    return out.reshape(-1)


@inlined
def _tile_at(lines: Block, line: int, stop: int) -> tuple[int, int, int]:
    """Where the tile that starts with this line lies along the first axis and the last, and its width."""
    outer, column = divmod(line, lines.shape[2])
    return outer, column, min(_TILE, lines.shape[2] - column, stop - line)


@kernel
def _integer_sums(lines: Block, flat: Block, is_long: bool, first: int, out: Block) -> None:
    half, done = lines.dtype.type(DIGIT), 0
    while done < out.shape[1]:
        outer, column, width = _tile_at(lines, first + done, first + out.shape[1])
        highs, lows = out[0, done : done + width], out[len(out) - 1, done : done + width]
        if lines.shape[2] == 1:
            line, high, low = flat[outer], np.int64(0), np.int64(0)
            if is_long:
                for k in range(len(line)):
                    high, low = high + np.int64(line[k] >> half), low + (np.int64(line[k]) & _MASK)
            else:
                for k in range(len(line)):
                    low += np.int64(line[k])
            highs[0] = high
            lows[0] = low
        else:
            for k in range(lines.shape[1]):
                row = lines[outer, k, column : column + width]
                if is_long:
                    for x in range(width):
                        highs[x] += np.int64(row[x] >> half)
                        lows[x] += np.int64(row[x]) & _MASK
                else:
                    for x in range(width):
                        lows[x] += np.int64(row[x])
        done += width


@inlined
def _term(value: Any, centres: Block | None, line: int) -> Any:
    if centres is None:
        return np.float64(value)
    distance = np.float64(value) - centres[np.uint64(line)]
    return distance * distance


@inlined
def _bits(value: float) -> Any:
    return np.float64(value).view(np.int64)


@inlined
def _magnitude(value: float) -> Any:
    """The upper half of the bits without the sign, which holds the exponent."""
    return np.int32(_bits(value) >> 32 & 0x7FFFFFFF)


@inlined
def _digits(scaled: float) -> tuple[int, int, int]:
    first = scaled + _FIRST
    rest = scaled - (first - _FIRST)
    second = rest + _SECOND
    third = rest - (second - _SECOND) + _THIRD
    return _bits(first) - _bits(_FIRST), _bits(second) - _bits(_SECOND), _bits(third) - _bits(_THIRD)


@inlined
def _mark(out: Block, number: int, term: float) -> None:
    if not term < np.inf:
        out[LEVEL, number] = BEYOND
    if not term > -np.inf:
        out[BELOW, number] = 1


@inlined
def _scale_for(out: Block, number: int, magnitude: int) -> Any:
    """Raise a sum to the level of this magnitude, if it is below that, and give the scale of its terms."""
    level = magnitude >> 25
    for _ in range(min(level - out[LEVEL, number], 3)):
        out[MARKS + 2, number], out[MARKS + 1, number] = out[MARKS + 1, number], out[MARKS, number]
        out[MARKS, number] = 0
    out[LEVEL, number] = max(out[LEVEL, number], level)
    return scale_at(min(out[LEVEL, number], BEYOND - 1))


@kernel
def _float_sums_along(lines: Block, centres: Block | None, first: int, out: Block) -> None:
    """Sum lines that each lie in one piece. After a term that is not finite, the digits mean nothing."""
    for number in range(out.shape[1]):
        line = first + number
        for start in range(0, lines.shape[1], _STRETCH):
            values, largest = lines[line, start : start + _STRETCH], np.int32(0)
            for k in range(len(values)):
                largest = max(largest, _magnitude(_term(values[k], centres, line)))
            for k in range(len(values) if largest >= _NOT_FINITE else 0):
                _mark(out, number, _term(values[k], centres, line))
            scale, upper, middle, lower = _scale_for(out, number, largest), 0, 0, 0
            for k in range(len(values)):
                a, b, c = _digits(_term(values[k], centres, line) * scale)
                upper, middle, lower = upper + a, middle + b, lower + c
            out[MARKS, number] += upper
            out[MARKS + 1, number] += middle
            out[MARKS + 2, number] += lower


@inlined
def _add_rows(
    rows: Block,
    first: int,
    count: int,
    column: int,
    centres: Block | None,
    line: int,
    scales: Block,
    sums: Block,
) -> None:
    """Add `count` rows to the sums. Where that is a constant, the rows are added in registers."""
    for x in range(len(scales)):
        upper, middle, lower = 0, 0, 0
        for k in range(count):
            value = rows[np.uint64(first + k), np.uint64(column + x)]
            a, b, c = _digits(_term(value, centres, line + x) * scales[x])
            upper, middle, lower = upper + a, middle + b, lower + c
        sums[x] += upper
        sums[_TILE + x] += middle
        sums[2 * _TILE + x] += lower


@kernel
def _float_sums_across(
    lines: Block, centres: Block | None, first: int, largest: Block, scales: Block, sums: Block, out: Block
) -> None:
    done = 0
    while done < out.shape[1]:
        line, end = first + done, first + out.shape[1]
        outer, column, width = _tile_at(lines, line, end)
        for start in range(0, lines.shape[1], _DEPTH):
            stop = min(start + _DEPTH, lines.shape[1])
            for x in range(width):
                largest[x] = 0
            for k in range(start, stop):
                row = lines[outer, k, column : column + width]
                for x in range(width):
                    largest[x] = max(largest[x], _magnitude(_term(row[x], centres, line + x)))
            for x in range(width):
                for k in range(start, stop if largest[x] >= _NOT_FINITE else 0):
                    _mark(out, done + x, _term(lines[outer, k, column + x], centres, line + x))
                scales[x] = _scale_for(out, done + x, largest[x])
            fours, tile = stop - (stop - start) % 4, lines[outer]
            for k in range(start, fours, 4):
                _add_rows(tile, k, 4, column, centres, line, scales[:width], sums)
            for k in range(fours, stop):
                _add_rows(tile, k, 1, column, centres, line, scales[:width], sums)
            for digit in range(3):
                for x in range(width):
                    out[MARKS + digit, done + x] += sums[digit * _TILE + x]
                    sums[digit * _TILE + x] = 0
        done += width


@inlined
def _carried(a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    c += d >> DIGIT
    b += c >> DIGIT
    return a + (b >> DIGIT), b & _MASK, c & _MASK, d & _MASK


@kernel
def _quotients(tally: Block, is_float: bool, divisor: float, root: bool, out: Block) -> None:
    """Divide the sums. Carrying first makes their digits unique, so equal sums round alike."""
    last, count = len(tally) - 1, len(tally) - MARKS * is_float
    for number in range(len(out)):
        a = tally[last - 3, number] if count > 3 else 0
        b = tally[last - 2, number] if count > 2 else 0
        c = tally[last - 1, number] if count > 1 else 0
        a, b, c, d = _carried(a, b, c, tally[last, number])
        sign = -1 if a < 0 else 1
        a, b, c, d = _carried(sign * a, sign * b, sign * c, sign * d)
        value = sign * (((a * _BASE + b) * _BASE + c) * _BASE + d) / divisor
        if is_float:
            level = tally[LEVEL, number]
            if level == BEYOND:
                value = np.nan if tally[BELOW, number] else np.inf
            elif tally[BELOW, number]:
                value = -np.inf
            else:
                value = value * 2.0 ** (-2 * DIGIT) * np.int64(DIGIT * level + 1 << 52).view(np.float64)
        value = np.sqrt(value) if root else value
        out[number] = value if value == value else np.nan
