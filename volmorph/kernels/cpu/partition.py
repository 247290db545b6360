"""The partition of a histogram into classes with the least within-class variance.

This is weighted k-means in one dimension. Dynamic programming adds one class at a time, and the best
start of the last class never moves back as its end moves on, so halving the stride finds all of them in
O(B log B) (Wu, "Optimal quantization by matrix searching", 1991). In all: O(k B log B) time, and 4 k B bytes.
"""

import numpy as np

from volmorph.kernels.blocks import Block
from volmorph.kernels.cpu.jit import inlined, kernel


def partition(counts: Block, positions: Block, classes: int) -> list[int]:
    """The first bin of each class but the lowest. Counts are positive, positions increasing; both int64."""
    size = len(counts)
    # Running sums of count * position ** (0, 1, 2): rounded, and exact but for multiples of 2⁶⁴.
    rounded, wrapped = np.zeros((size + 1, 3)), np.zeros((size + 1, 3), np.uint64)
    for table in (rounded, wrapped):
        term = counts.astype(table.dtype)
        for power in range(3):
            np.cumsum(term, out=table[1:, power])
            term *= positions.astype(table.dtype)
    starts = np.zeros((classes, size + 1), np.int32)
    _best_starts(rounded, wrapped, np.empty((2, size + 1)), starts)
    cuts = [size]
    for row in starts[:0:-1]:
        cuts.append(int(row[cuts[-1]]))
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
def _best_starts(rounded: Block, wrapped: Block, costs: Block, starts: Block) -> None:
    """`starts[k, end]` is where class `k` starts in the best split of the bins before `end`."""
    size = len(rounded) - 1
    for end in range(1, size + 1):
        costs[0, end] = _scatter(rounded, wrapped, 0, end)
    for k in range(1, len(starts)):
        before, now = costs[(k - 1) % 2], costs[k % 2]
        stride = 1
        while 2 * stride <= size - k:
            stride *= 2
        while stride:
            for end in range(k + stride, size + 1, 2 * stride):
                first = starts[k, end - stride] if end - stride > k else k
                last = min(starts[k, end + stride] if end + stride <= size else size, end - 1)
                now[end] = np.inf
                for start in range(first, last + 1):
                    cost = before[start] + _scatter(rounded, wrapped, start, end)
                    if cost < now[end]:
                        now[end], starts[k, end] = cost, start
            stride //= 2


@inlined
def _scatter(rounded: Block, wrapped: Block, start: int, end: int) -> float:
    """The sum of squared deviations in a run of bins, to a rounding error of its own size.

    Differences of rounded sums would drown a few voxels that lie beside 10¹² others. But about a position
    near the mean the moments are small, and then the wrapped sums give them exactly.
    """
    count = wrapped[end, 0] - wrapped[start, 0]
    moment = rounded[end, 1] - rounded[start, 1]
    estimate: float = rounded[end, 2] - rounded[start, 2] - moment * moment / count
    if estimate > 4e18:
        return estimate
    first, second = wrapped[end, 1] - wrapped[start, 1], wrapped[end, 2] - wrapped[start, 2]
    centre = np.uint64(max(moment / count, 0.0) + 0.5)
    centre += np.uint64(np.int64(np.rint(np.int64(first - centre * count) / count)))
    offset = first - centre * count
    return float(np.int64(second - centre * (first + offset))) - float(np.int64(offset)) ** 2 / float(count)
