"""The largest inscribed ball that covers each voxel, on either back end.

Every voxel of a Euclidean field is the centre of a ball. A binary tree over them holds the largest in each
cell. Voxels walk it, larger child first, and leave out each cell whose largest ball could not reach them or
would not beat what they have. The cost for each voxel grows about in line with the radius.

On the CPU, the tiles that only small balls reach are painted instead (`cpu/thickness_painting.py`).

Local thickness is defined by Hildebrand and Rüegsegger, "A new method for the model-independent assessment of
thickness in three-dimensional images", Journal of Microscopy 185 (1997).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, Indices, array_module, backend_named, on_gpu
from volmorph.kernels.distance.backend import kernels_for
from volmorph.kernels.distance.field import halved
from volmorph.kernels.distance.metric import NARROW, Metric
from volmorph.windows import Shape, Window

PAINTED_RADIUS = 60
"""The largest radius that is painted, in voxels. A ball costs its rows, so beyond it the tree is quicker."""


class Tree(NamedTuple):
    peaks: Block
    """The levels one after another, from the field itself to its maximum."""
    levels: NDArray[np.int64]
    """A row for each level: where it starts, the axis that it halved, and for each axis its length and then
    the power of two of its cells' sides."""


def covered(metric: Metric, best: Block, window: Window, balls: Block, source: Window) -> Block:
    """Return `best`, at `window`, raised by the balls of the field at `source` that cover it. Zeros stay.

    The two windows hold the same entries of a batch.
    """
    if (largest := balls.max().item()) >= metric.far:
        balls = finite(metric, balls)
        largest = balls.max().item()
    offset = np.array([w.start - s.start for w, s in zip(window, source, strict=True)], np.int64)
    can_paint = not on_gpu(best) and metric.is_exact and len(metric.axes) in (2, 3) and 0 < largest < NARROW
    if not (can_paint and (painted := _painted(metric, best, offset, balls, int(largest)))):
        return _walked(metric, best, offset, balls, largest)
    canvas, is_whole = painted
    if not is_whole:
        # The walk passes over zeros.
        walked = _walked(metric, best * (canvas < 0), offset, balls, largest)
        best = np.maximum(walked, best, out=walked)
    is_direct = canvas.dtype == best.dtype and canvas.flags.c_contiguous
    raised: Block = np.maximum(canvas, best, out=canvas if is_direct else None, order="C")
    return raised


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


def _walked(metric: Metric, best: Block, offset: Indices, balls: Block, largest: float) -> Block:
    # A step to another entry of a batch is made as long as the largest radius, so no ball gets there.
    steps = [metric.weight(axis) or max(largest, 1) for axis in range(best.ndim)]
    # Gaps are squared before they are compared, so the whole span must fit.
    lengths = np.maximum(offset + best.shape, balls.shape) - np.minimum(offset, 0)
    span = sum(step * n**2 for step, n in zip(steps, lengths.tolist(), strict=True))
    dtype = best.dtype if span < 2**31 else np.dtype(np.float64)
    weights = np.array(steps, dtype)
    raised: Block = array_module(best).empty(best.shape, dtype)
    raised[...] = best
    kernels_for(best).cover(raised, offset, _tree(balls, weights), weights)
    return raised if dtype == best.dtype else raised.astype(best.dtype)


def _painted(
    metric: Metric, best: Block, offset: Indices, balls: Block, largest: int
) -> tuple[Block, bool] | None:
    """The largest ball at each voxel as int32, or -1 where that is left to the tree; and whether none is.

    It is None where the tree is quicker.
    """
    axes, missing = list(metric.axes), (0,) * (3 - len(metric.axes))
    order = [axis for axis in range(best.ndim) if axis not in axes] + axes
    wanted = np.not_equal(best.transpose(order), 0, order="C")
    arrays = wanted, np.ascontiguousarray(balls.transpose(order), np.int32)
    weights = [int(min(metric.weights[axis], NARROW)) for axis in axes]
    painted = backend_named("distance.cpu.thickness_painting").paint(
        *(x.reshape(-1, *[1] * len(missing), *x.shape[-len(axes) :]) for x in arrays),
        (*missing, *offset[axes]),
        (*missing, *weights),
        min(min(weights) * PAINTED_RADIUS**2, largest),
    )
    return painted and (painted[0].reshape(wanted.shape).transpose(np.argsort(order)), painted[1])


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
