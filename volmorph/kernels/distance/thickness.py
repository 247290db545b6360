"""The largest inscribed ball that covers each voxel, on either back end.

Every voxel of a Euclidean field is the centre of a ball. A binary tree over them holds the largest in each
cell. Voxels walk it, larger child first, and leave out each cell whose largest ball could not reach them or
would not beat what they have. The cost a voxel grows about in line with the radius.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, array_module
from volmorph.kernels.distance.backend import kernels_for
from volmorph.kernels.distance.field import halved
from volmorph.kernels.distance.metric import Metric
from volmorph.windows import Shape, Window, hull, shape_of


class Tree(NamedTuple):
    peaks: Block
    """The levels one after another, from the field itself to its maximum."""
    levels: NDArray[np.int64]
    """A row for each level: where it starts, the axis that it halved, and for each axis its length and then
    the power of two of its cells' sides."""


def covered(metric: Metric, best: Block, window: Window, balls: Block, source: Window) -> Block:
    """Return `best`, at `window`, raised by the balls of the field at `source` that cover it. Zeros stay."""
    xp = array_module(best)
    balls = finite(metric, balls)
    # A step to another entry of a batch is made as long as the largest radius, so no ball gets there.
    apart = max(balls.max().item(), 1) if len(metric.axes) < best.ndim else 0
    steps = [metric.weight(axis) or apart for axis in range(best.ndim)]
    # Gaps are squared before they are compared, so the whole span must fit.
    span = sum(step * n**2 for step, n in zip(steps, shape_of(hull(window, source)), strict=True))
    dtype = best.dtype if span < 2**31 else np.dtype(np.float64)
    weights = np.array(steps, dtype)
    offset = np.array([w.start - s.start for w, s in zip(window, source, strict=True)], np.int64)
    raised: Block = xp.empty(best.shape, dtype)
    raised[...] = best
    kernels_for(best).cover(raised, offset, _tree(balls, weights), weights)
    return raised if dtype == best.dtype else raised.astype(best.dtype)


def finite(metric: Metric, field: Block) -> Block:
    """Return the field with 0 for `far`, which only entries without background hold. They have no balls."""
    if field.max() < metric.far:
        return field
    kept: Block = array_module(field).where(field < metric.far, field, field.dtype.type(0))
    return kept


def packet_sides(shape: Shape, weights: NDArray[np.generic], lanes: int) -> Shape:
    """A box of `lanes` voxels, a power of two, that is as compact as the spacing allows."""
    sides = [1] * len(shape)
    while math.prod(sides) < lanes:
        costs = [(side >= n, w * side**2) for side, n, w in zip(sides, shape, weights.tolist(), strict=True)]
        sides[min(reversed(range(len(shape))), key=costs.__getitem__)] *= 2
    return tuple(sides)


def _tree(balls: Block, weights: NDArray[np.generic]) -> Tree:
    shapes: list[Shape] = [balls.shape]
    rows, powers = [[0, 0, *balls.shape, *[0] * balls.ndim]], [0] * balls.ndim
    while long := [axis for axis, n in enumerate(shapes[-1]) if n > 1]:
        axis = min(long, key=lambda a: weights[a].item() * 4 ** powers[a])
        powers[axis] += 1
        start = rows[-1][0] + math.prod(shapes[-1])
        shapes.append(tuple((n + 1) // 2 if a == axis else n for a, n in enumerate(shapes[-1])))
        rows.append([start, axis, *shapes[-1], *powers])
    xp = array_module(balls)
    peaks = xp.empty(rows[-1][0] + 1, weights.dtype)
    views = [
        peaks[row[0] : row[0] + math.prod(shape)].reshape(shape)
        for row, shape in zip(rows, shapes, strict=True)
    ]
    views[0][...] = balls
    for finer, coarser, row in zip(views, views[1:], rows[1:], strict=False):
        halved(finer, row[1], xp.maximum, coarser)
    return Tree(peaks, np.array(rows, np.int64))
