"""The partition of a histogram into classes with the least within-class variance.

This is weighted k-means in one dimension. Dynamic programming adds one class at a time, and the best
start of the last class never moves back as its end moves on, so halving the stride finds all of them in
O(B log B) (Wu, "Optimal quantization by matrix searching", 1991). In all: O(k B log B) time, and 8 k B bytes.

That search rounds. It leaves a span of bins for each cut, mostly of one, and the same search in Python's
integers then settles those exactly.
"""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, kernel

_ROUNDING = 1e-13
"""More than the relative error that each class adds to a cost."""
_WRAP = 2.0**64


def partition(counts: Block, positions: Block, classes: int) -> list[int]:
    """The first bin of each class but the lowest. Counts are positive, positions increasing; both int64."""
    size = len(counts)
    # Running sums of count * position ** (0, 1, 2): rounded, and exact but for multiples of 2⁶⁴.
    rounded, wrapped = np.zeros((size + 1, 3)), np.zeros((size + 1, 3), np.uint64)
    _running_sums(counts, positions, rounded, wrapped)
    costs = np.empty((classes - 1, size + 1))
    _least_costs(rounded, wrapped, costs, np.empty(size + 1, np.int32))
    spans = [range(size, size + 1)]
    for k in range(classes - 1, 0, -1):
        first, last = (
            _close_starts(rounded, wrapped, costs[k - 1], k, spans[0][end], 1 + classes * _ROUNDING)[end]
            for end in (0, -1)
        )
        spans.insert(0, range(first, last + 1))
    return _exact_cuts(rounded, wrapped, spans)


def _exact_cuts(rounded: Block, wrapped: Block, spans: list[range]) -> list[int]:
    """Choose each cut in its span exactly. The least scatter is the greatest sum of `moment ** 2 / count`."""

    def sums(at: int) -> tuple[int, int]:
        count, moment, _ = wrapped[at].tolist()
        return count, moment + (round((float(rounded[at, 1]) - moment) / _WRAP) << 64)

    # Sums that differ do so by at least one over the product of their counts. With so many bits after the
    # point, that is far more than the rounding, which is under one unit for each class.
    margin = len(spans)
    bits = 2 * margin * int(wrapped[-1, 0]).bit_length() + margin + 2
    best = {0: (0, 0, 0)}
    came_from: list[dict[int, int]] = []
    for span in spans:
        before, best, starts = best, {}, {}
        waiting = [(span, min(before), max(before))]
        while waiting:
            ends, first, last = waiting.pop()
            end = ends[len(ends) // 2]
            (count, moment), most = sums(end), -2 * margin
            for start in range(first, min(last + 1, end)):
                gain, count_before, moment_before = before[start]
                gain += ((moment - moment_before) ** 2 << bits) // (count - count_before)
                if gain - margin > most:
                    most, starts[end], best[end] = gain, start, (gain, count, moment)
            halves = (
                (range(ends.start, end), first, starts[end]),
                (range(end + 1, ends.stop), starts[end], last),
            )
            waiting += [half for half in halves if half[0]]
        came_from.append(starts)
    cuts = [spans[-1].start]
    for starts in came_from[:0:-1]:
        cuts.append(starts[cuts[-1]])
    return cuts[:0:-1]


def between_classes(counts: Block, centres: Block) -> Block:
    """For two classes, the variance between them if they part after each bin, in the operands' precision."""
    moments = counts * centres
    variance = np.empty_like(moments[1:])
    _between_classes(counts, moments, np.empty_like(counts), variance)
    return variance


@kernel
def _between_classes(counts: Block, moments: Block, above: Block, variance: Block) -> None:
    count, moment = counts[-1], moments[-1]
    for cut in range(len(variance) - 1, -1, -1):
        above[cut], variance[cut] = count, moment / count
        count, moment = count + counts[cut], moment + moments[cut]
    count, moment = counts[0], moments[0]
    for cut in range(len(variance)):
        gap = moment / count - variance[cut]
        variance[cut] = count * above[cut] * (gap * gap)
        count, moment = count + counts[cut + 1], moment + moments[cut + 1]


@kernel
def _running_sums(counts: Block, positions: Block, rounded: Block, wrapped: Block) -> None:
    for at in range(len(counts)):
        term, bits = float(counts[at]), np.uint64(counts[at])
        for power in range(3):
            wrapped[at + 1, power] = wrapped[at, power] + bits
            rounded[at + 1, power] = _unwrapped(wrapped[at + 1, power], rounded[at, power] + term)
            term, bits = term * positions[at], bits * np.uint64(positions[at])


@kernel
def _least_costs(rounded: Block, wrapped: Block, costs: Block, starts: Block) -> None:
    """`costs[k, end]` is the scatter of the best split of the bins before `end` into `k + 1` classes."""
    size = len(rounded) - 1
    for end in range(1, size + 1):
        costs[0, end] = _scatter(rounded, wrapped, 0, end)
    for k in range(1, len(costs)):
        before, now = costs[k - 1], costs[k]
        stride = 1
        while 2 * stride <= size - k:
            stride *= 2
        while stride:
            for end in range(k + stride, size + 1, 2 * stride):
                lower, upper = end - stride, end + stride
                first, last = starts[lower] if lower > k else k, end - 1
                # Where the cost is far greater, its rounding may hide what matters here.
                if lower > k and upper <= size and now[upper] <= 4 * now[lower]:
                    last = min(max(starts[upper], first), last)
                now[end] = np.inf
                for start in range(first, last + 1):
                    cost = before[start] + _scatter(rounded, wrapped, start, end)
                    if cost < now[end]:
                        now[end], starts[end] = cost, start
            stride //= 2


@kernel
def _close_starts(
    rounded: Block, wrapped: Block, before: Block, k: int, end: int, factor: float
) -> tuple[int, int]:
    """The first and the last start of class `k` whose cost is within a factor of the least."""
    least, first, last = np.inf, end, k
    for start in range(k, end):
        least = min(least, before[start] + _scatter(rounded, wrapped, start, end))
    for start in range(k, end):
        if before[start] + _scatter(rounded, wrapped, start, end) <= least * factor:
            first, last = min(first, start), start
    return first, last


@inlined
def _unwrapped(bits: Any, estimate: float) -> Any:
    """The integer that has these low 64 bits and lies nearest to the estimate, rounded."""
    low = float(np.int64(bits))
    return low + _WRAP * np.rint((estimate - low) / _WRAP)


@inlined
def _scatter(rounded: Block, wrapped: Block, start: int, end: int) -> Any:
    """The sum of squared deviations in a run of bins, to a rounding error of its own size.

    Differences of rounded sums would drown a few voxels that lie beside 10¹² others. But about a position
    near the mean the moments are small, and then the wrapped sums give what the rounded ones lack.
    """
    count = wrapped[end, 0] - wrapped[start, 0]
    first, second = wrapped[end, 1] - wrapped[start, 1], wrapped[end, 2] - wrapped[start, 2]
    moment, share = _unwrapped(first, rounded[end, 1] - rounded[start, 1]), 1 / np.int64(count)
    centre = np.uint64(np.int64(moment * share + 0.5))
    offset = first - centre * count
    excess = float(np.int64(offset)) ** 2 * share
    estimate = rounded[end, 2] - rounded[start, 2] - moment * moment * share + excess
    return _unwrapped(second - centre * (first + offset), estimate) - excess
