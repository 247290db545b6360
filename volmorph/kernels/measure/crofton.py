"""The directions and weights of Crofton's formula, which measures a surface by the lines that cross it.

The lines run through the voxels' centres, along the 13 steps to a voxel's neighbours, or 4 in 2-D. A
*transition* is a pair of voxels, one step apart, on different sides of the surface. Each step is weighted by
the share of all directions that lie nearer to it than to any other step, which is its cell in a Voronoi
diagram on the sphere. Kernels count transitions as integers, and the weights are applied once, at the end.

Lehmann and Legland, "Efficient N-dimensional surface estimation using Crofton formula and run-length
encoding", The Insight Journal (2012).
"""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Step = tuple[int, ...]
_Vector = NDArray[np.float64]

_SURFACE_PER_CROSSING = {1: 1.0, 2: math.pi / 2, 3: 2.0}
"""By the number of axes, the ratio of a surface's area to its mean crossings by lines of unit density."""


@functools.cache
def steps(ndim: int) -> tuple[Step, ...]:
    """One of each pair of opposite steps to a voxel's neighbours: 13 in 3-D, 4 in 2-D and 1 in 1-D.

    The first entry that is not zero is 1. The steps along the axes come first, in the order of the axes, then
    the diagonals of faces, and then those of the cube.
    """
    forward = [step for step in itertools.product((1, 0, -1), repeat=ndim) if step > (0,) * ndim]
    return tuple(sorted(forward, key=np.count_nonzero))


def direction_weights(spacing: Sequence[float]) -> NDArray[np.float64]:
    """The share of all directions that each of `steps` stands for, with its opposite. They sum to 1."""
    sides = [float(side) for side in spacing]
    if len(sides) not in _SURFACE_PER_CROSSING or not all(0 < side < math.inf for side in sides):
        raise ValueError(f"spacing must be one to three positive numbers for a surface, got {tuple(sides)}")
    shares = []
    for step in steps(len(sides)):
        # Steps that a mirror or an exchange of axes makes alike get the very same bits.
        ordered_sides, ordered_step = zip(*sorted(zip(sides, map(abs, step), strict=True)), strict=True)
        shares.append(_share(ordered_sides, ordered_step))
    return np.array(shares)


def transition_areas(spacing: Sequence[float]) -> NDArray[np.float64]:
    """The area that one transition along each of `steps` stands for; in 2-D, the length."""
    weights = direction_weights(spacing)
    sides = [float(side) for side in spacing]
    lengths = [math.hypot(*np.multiply(step, sides)) for step in steps(len(sides))]
    return np.asarray(_SURFACE_PER_CROSSING[len(sides)] * math.prod(sides) * weights / np.array(lengths))


def surface_area(transitions: NDArray[np.integer], spacing: Sequence[float]) -> NDArray[np.float64]:
    """The areas of surfaces, from their numbers of transitions along `steps`, which are the last axis.

    The terms are added in a fixed order, so a row's bits do not depend on the other rows.
    """
    total = np.zeros(transitions.shape[:-1])
    for number, area in enumerate(transition_areas(spacing)):
        total += transitions[..., number] * area
    return total


@functools.lru_cache(maxsize=256)
def _share(sides: tuple[float, ...], step: Step) -> float:
    if len(sides) == 1:
        return 1.0
    own = _unit(np.multiply(step, sides))
    neighbours = [s for s in itertools.product((1, 0, -1), repeat=len(sides)) if any(s) and s != step]
    others = [_unit(np.multiply(other, sides)) for other in neighbours]
    return _share_of_circle(own, others) if len(sides) == 2 else _share_of_sphere(own, others)


def _share_of_circle(own: _Vector, others: list[_Vector]) -> float:
    turns = [math.atan2(own[0] * other[1] - own[1] * other[0], _dot(own, other)) for other in others]
    return (min(turn for turn in turns if turn > 0) - max(turn for turn in turns if turn < 0)) / math.tau


def _share_of_sphere(own: _Vector, others: list[_Vector]) -> float:
    """Cut a square that touches the sphere at `own` by the plane halfway to each other direction."""
    across = _unit(np.cross(own, np.eye(3)[np.argmin(own)]))
    along = np.cross(own, across)
    # No direction is more than 55 degrees from an axis, so the square holds the whole cell.
    corners = [own + 2 * (a * across + b * along) for a, b in ((1, 1), (-1, 1), (-1, -1), (1, -1))]
    for other in others:
        corners = _cut(corners, own - other)
    corners = [_unit(corner) for corner in corners]
    return (
        math.fsum(_solid_angle(own, a, b) for a, b in itertools.pairwise([*corners, corners[0]])) / math.tau
    )


def _cut(corners: list[_Vector], normal: _Vector) -> list[_Vector]:
    """The part of a convex polygon on the side of a plane through the origin to which `normal` points."""
    kept = []
    for a, b in itertools.pairwise([*corners, corners[0]]):
        height_a, height_b = _dot(a, normal), _dot(b, normal)
        if height_a >= 0:
            kept.append(a)
        if (height_a >= 0) != (height_b >= 0):
            kept.append(a + (b - a) * (height_a / (height_a - height_b)))
    return kept


def _solid_angle(a: _Vector, b: _Vector, c: _Vector) -> float:
    """The area of a triangle on the unit sphere, by the formula of Van Oosterom and Strackee."""
    return 2 * math.atan2(_dot(a, np.cross(b, c)), 1 + _dot(a, b) + _dot(b, c) + _dot(c, a))


def _dot(a: _Vector, b: _Vector) -> float:
    """A dot product whose bits do not depend on the BLAS."""
    return math.fsum(a * b)


def _unit(vector: _Vector) -> _Vector:
    return vector / math.hypot(*vector)
