"""The directions along which Feret widths are taken, and the integer weights that project voxels onto them.

The directions are fixed in physical space. Each becomes a whole number for each axis, so a voxel's projection
is an integer, and an object's least and greatest projections are the same however it is cut up.
"""

import functools
import itertools
import math

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.digit_sums import Integers
from volmorph.kernels.measure.crofton import steps

LARGEST_WEIGHT = 3 * 2**14
LONGEST_SIDE = 2**13
"""The longest side that a tile may have, so that projections within it fit an int32."""


def directions(rank: int) -> list[tuple[float, ...]]:
    """In 2-D, every 7.5 degrees. In 3-D, the 13 steps to a voxel's neighbours and the 12 like (1, 1, 3)."""
    if rank == 2:
        return [(math.cos(math.pi * k / 24), math.sin(math.pi * k / 24)) for k in range(24)]
    steep = [(3, *signs) for signs in itertools.product((1, -1), repeat=2)]
    return [*steps(3), *(vector[turn:] + vector[:turn] for turn in range(3) for vector in steep)]


@functools.lru_cache(maxsize=32)
def weights(spacing: tuple[float, ...]) -> Integers:
    """A row for each axis, and a column for each direction. Those of the last axis are not negative."""
    exact = np.array(directions(len(spacing))).round(12).T * np.array(spacing)[:, None]
    found: Integers = np.rint(exact / abs(exact).max(0) * LARGEST_WEIGHT).astype(np.int64)
    found[:, found[-1] < 0] *= -1
    found.flags.writeable = False
    return found


def least_and_greatest(
    lows: Integers, highs: Integers, spacing: tuple[float, ...]
) -> list[NDArray[np.float64]]:
    """The widths of objects from the extremes of their projections, which have a row for each direction.

    An object reaches to the centres of its voxels' faces, which adds the largest weight to each extent.
    """
    least, greatest = np.full(lows.shape[1], np.inf), np.zeros(lows.shape[1])
    for low, high, weight in zip(lows, highs, weights(spacing).T, strict=True):
        width = (high - low + LARGEST_WEIGHT) / math.hypot(*(weight / spacing))
        np.minimum(least, width, out=least)
        np.maximum(greatest, width, out=greatest)
    return [least, greatest]
