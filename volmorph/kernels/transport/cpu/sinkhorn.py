"""The Gibbs kernel applied to a batch, as sums of products or as logarithms of sums of exponentials.

A *row* is one line of one pair's scalings. Four rows meet a panel of the matrix at a time, with their sums in
registers, and a stretch of the panel stays in the level-1 cache for a whole group of rows. Lanes run along
the panel, so each sum is taken in the same order wherever its row lies. The cost is rows x depth x width.

The log domain first finds each sum's greatest term, and then skips the vectors that are too small to count.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import has_avx512, inlined, kernel
from volmorph.kernels.core.cpu.simd import (
    VECTOR,
    aligned,
    any_less,
    load,
    multiply_add,
    plus,
    splat,
    store,
    where_less,
)
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.transport.gibbs import Marginal, Matrix, Progress
from volmorph.windows import ceil_div

PANEL = 2 * VECTOR if has_avx512() else VECTOR
"""Bytes across a panel. Four rows of sums must leave registers for the operands."""
_GROUP = 32
_STRETCH = 128
"""Summing by stretches also keeps float32's rounding from piling up."""
_NEGLIGIBLE = -46.0
"""16,384 terms this far below the greatest come to one rounding."""
_LOWEST = float(np.finfo(np.float64).min)


def contract(matrix: Matrix, x: Block, out: Block, running: Block) -> None:
    pairs, lines = np.flatnonzero(running), x.shape[1] // matrix.depth
    log_space, dtype, rows = matrix.form.log_space, x.dtype, len(pairs) * lines
    function, tiny = _log_sums if log_space else _sums, np.finfo(dtype).tiny

    def some(start: int, stop: int) -> None:
        scratch, places = aligned(_GROUP * PANEL // dtype.itemsize, dtype), np.empty((2, _GROUP), np.int64)
        function(matrix.panels, matrix.width, x, out, pairs, lines, start, stop, scratch, places, tiny)

    # Threads start anew at each call, which a millisecond of work for each repays.
    work = rows * matrix.panels.nbytes // (16 if log_space else 128)
    over_range(some, ceil_div(rows, _GROUP) * len(matrix.panels), work)


def update(matrix: Matrix, x: Block, side: Marginal, gaps: Block | None, progress: Progress) -> None:
    contract(matrix, x, side.sums, progress.running)
    rescale = _rescale_logs if matrix.form.log_space else _rescale
    limits = np.array([side.floor, np.finfo(x.dtype).tiny], x.dtype)
    measured = side.sums[:0] if gaps is None else gaps
    rescale(side.weights, side.sums, side.scalings, measured, progress.running, progress.stuck, limits)


def recorded(calls: Callable[[], None]) -> Callable[[], None]:
    return calls


@inlined
def _locate(places: Any, group: int, pairs: Any, lines: int, depth: int, width: int) -> int:
    """Find where a group's rows start in the input and output, padded to four rows. Returns their count."""
    count = min(_GROUP, len(pairs) * lines - group * _GROUP)
    turn, line = divmod(group * _GROUP, lines)
    for row in range((count + 3) // 4 * 4):
        places[0, row] = pairs[turn] * depth * lines + line
        places[1, row] = (pairs[turn] * lines + line) * width
        if row + 1 < count:
            turn, line = (turn, line + 1) if line + 1 < lines else (turn + 1, 0)
    return count


@inlined
def _spread(x: Any, index: int, like: Any) -> Any:
    return splat(x.flat[np.uint64(index)], like)


@inlined
def _add_to(scratch: Any, index: int, vector: Any) -> None:
    store(scratch, index, plus(load(scratch, index, PANEL), vector, False))


@kernel
def _sums(
    panels: Any,
    width: int,
    x: Any,
    out: Any,
    pairs: Any,
    lines: int,
    start: int,
    stop: int,
    scratch: Any,
    places: Any,
    tiny: float,
) -> None:
    count, depth, lanes = panels.shape
    # A sum that starts at the least normal number is never subnormal, which would be slow.
    least, rows = splat(tiny, load(panels, 0, PANEL)), 0
    for task in range(start, stop):
        group, panel = divmod(task, count)
        if task == start or panel == 0:
            rows = _locate(places, group, pairs, lines, depth, width)
        for row in range((rows + 3) // 4 * 4):
            store(scratch, row * lanes, least)
        for first in range(0, depth, _STRETCH):
            for row in range(0, rows, 4):
                p, q, r, s = places[0, row], places[0, row + 1], places[0, row + 2], places[0, row + 3]
                a = b = c = d = least
                for k in range(first, min(first + _STRETCH, depth)):
                    entries = load(panels, (panel * depth + k) * lanes, PANEL)
                    a = multiply_add(entries, _spread(x, p + k * lines, a), a)
                    b = multiply_add(entries, _spread(x, q + k * lines, a), b)
                    c = multiply_add(entries, _spread(x, r + k * lines, a), c)
                    d = multiply_add(entries, _spread(x, s + k * lines, a), d)
                _add_to(scratch, row * lanes, a)
                _add_to(scratch, (row + 1) * lanes, b)
                _add_to(scratch, (row + 2) * lanes, c)
                _add_to(scratch, (row + 3) * lanes, d)
        columns = min(lanes, width - panel * lanes)
        for row in range(rows):
            at = places[1, row] + panel * lanes
            if columns == lanes:
                store(out, at, load(scratch, row * lanes, PANEL))
            else:
                for column in range(columns):
                    out.flat[at + column] = scratch[row * lanes + column]


@intrinsic
def _power_of_two(_: Any, biased: Any) -> Any:
    """Return 2 ** k for float64 lanes whose lowest bits hold k plus the exponent's bias."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        words = ir.VectorType(ir.IntType(64), biased.lanes)
        return builder.bitcast(builder.shl(builder.bitcast(args[0], words), words(52)), args[0].type)

    return biased(biased), generate


@intrinsic
def _series(_: Any, x: Any) -> Any:
    """Return exp(x) within log(2) / 2 of 0, to float64's accuracy, by Taylor's series in Estrin's scheme."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        power, fused = args[0], ["contract"]
        terms = [power.type(1 / math.factorial(k)) for k in range(13)]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            joined = [builder.fadd(a, builder.fmul(b, power, flags=fused), flags=fused) for a, b in pairs]
            terms, power = joined + terms[2 * len(joined) :], builder.fmul(power, power)
        return terms[0]

    return x(x), generate


@inlined
def _add_exponential(total: Any, x: Any) -> Any:
    """`total + exp(x)` for `x` from `_NEGLIGIBLE` to 0: a power of two, times the series of the rest."""
    rounder = splat(2.0**52 + 1023, x)
    biased = multiply_add(x, splat(1 / math.log(2), x), rounder)
    rest = multiply_add(plus(biased, rounder, True), splat(-math.log(2), x), x)
    return multiply_add(_series(rest), _power_of_two(biased), total)


@inlined
def _greater(top: Any, entries: Any, x: Any, index: int) -> Any:
    terms = plus(entries, _spread(x, index, top), False)
    return where_less(terms, top, top, terms)


@kernel
def _log_sums(
    panels: Any,
    width: int,
    x: Any,
    out: Any,
    pairs: Any,
    lines: int,
    start: int,
    stop: int,
    scratch: Any,
    places: Any,
    _: float,
) -> None:
    count, depth, lanes = panels.shape
    # Finite, so that a sum of nothing but -inf never takes one infinity from another.
    lowest, rows = splat(_LOWEST, load(panels, 0, PANEL)), 0
    negligible = splat(_NEGLIGIBLE, lowest)
    for task in range(start, stop):
        group, panel = divmod(task, count)
        if task == start or panel == 0:
            rows = _locate(places, group, pairs, lines, depth, width)
        for first in range(0, rows, 4):
            p, q, r, s = places[0, first], places[0, first + 1], places[0, first + 2], places[0, first + 3]
            a = b = c = d = lowest
            for k in range(depth):
                entries = load(panels, (panel * depth + k) * lanes, PANEL)
                a, b = _greater(a, entries, x, p + k * lines), _greater(b, entries, x, q + k * lines)
                c, d = _greater(c, entries, x, r + k * lines), _greater(d, entries, x, s + k * lines)
            store(scratch, 0, a)
            store(scratch, lanes, b)
            store(scratch, 2 * lanes, c)
            store(scratch, 3 * lanes, d)
            for row in range(min(4, rows - first)):
                top, total, p = load(scratch, row * lanes, PANEL), splat(0, lowest), places[0, first + row]
                for k in range(depth):
                    entries = load(panels, (panel * depth + k) * lanes, PANEL)
                    terms = plus(plus(entries, _spread(x, p + k * lines, top), False), top, True)
                    if any_less(negligible, terms):
                        total = _add_exponential(total, where_less(terms, negligible, negligible, terms))
                store(scratch, 4 * lanes, total)
                at = places[1, first + row] + panel * lanes
                for column in range(min(lanes, width - panel * lanes)):
                    greatest = scratch[row * lanes + column]
                    out.flat[at + column] = (
                        greatest + math.log(scratch[4 * lanes + column]) if greatest > _LOWEST else -math.inf
                    )


@kernel
def _rescale(
    weights: Any, sums: Any, scalings: Any, gaps: Any, running: Any, stuck: Any, limits: Any
) -> None:
    floor, tiny = limits[0], limits[1]
    for pair in range(len(weights)):
        if not running[pair]:
            continue
        weight, total, scaling, low = weights[pair], sums[pair], scalings[pair], 0
        for at in range(len(weight) if len(gaps) else 0):
            gaps[pair, at] = abs(np.float64(scaling[at]) * total[at] - weight[at])
        for at in range(len(weight)):
            low |= (weight[at] > 0) & (total[at] <= floor)
            ratio = weight[at] / max(total[at], floor)
            scaling[at] = ratio if ratio >= tiny else 0.0
        stuck[pair] |= low


@kernel
def _rescale_logs(
    weights: Any, sums: Any, scalings: Any, gaps: Any, running: Any, stuck: Any, _: Any
) -> None:
    for pair in range(len(weights)):
        if not running[pair]:
            continue
        weight, total, scaling, low = weights[pair], sums[pair], scalings[pair], 0
        for at in range(len(weight) if len(gaps) else 0):
            gaps[pair, at] = abs(math.exp(scaling[at] + total[at]) - math.exp(weight[at]))
        for at in range(len(weight)):
            low |= (weight[at] > -math.inf) & (total[at] == -math.inf)
            scaling[at] = weight[at] - total[at] if total[at] > -math.inf else -math.inf
        stuck[pair] |= low
