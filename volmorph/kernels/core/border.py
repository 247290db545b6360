"""What lies beyond the edge of a block."""

import enum
import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import DType
from volmorph.kernels.core.footprint import Footprint


class Mode(enum.IntEnum):
    """A border mode. The numbers are shared with `border.cuh`."""

    IGNORE = 0
    CONSTANT = 1
    NEAREST = 2
    REFLECT = 3
    MIRROR = 4
    WRAP = 5

    @property
    def reads_block(self) -> bool:
        return self >= Mode.NEAREST


@dataclass(frozen=True)
class Border:
    mode: Mode
    value: int | float = 0
    """The constant of `Mode.CONSTANT`. Linear filters take any float, and the others one of the dtype."""

    def fill(self, dtype: DType, maximum: bool) -> int | float:
        """Return the value beyond the edge: the constant, or else one that never wins the extremum."""
        return self.value if self.mode == Mode.CONSTANT else limits(dtype)[not maximum]


@functools.cache
def limits(dtype: DType) -> tuple[int, int] | tuple[float, float]:
    """Return the least and the greatest value of a dtype, which for floats are the infinities."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    if dtype.kind == "b":
        return 0, 1
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def float_limits(dtype: DType) -> tuple[float, float]:
    """Return the least and the greatest float64 that `dtype` can hold."""
    low, high = limits(dtype)
    return float(low), float(high) if float(high) == high else math.nextafter(float(high), 0)


def source_indices(start: int, stop: int, length: int, mode: Mode) -> NDArray[np.int64]:
    """Return the voxel of an axis that stands at each position in `range(start, stop)`, or -1 for none."""
    position = np.arange(start, stop, dtype=np.int64)
    if mode == Mode.NEAREST:
        return position.clip(0, length - 1)
    if mode == Mode.WRAP:
        return position % length
    if mode == Mode.REFLECT:
        position %= 2 * length
        return np.minimum(position, 2 * length - 1 - position)
    if mode == Mode.MIRROR:
        position %= max(2 * length - 2, 1)
        return np.minimum(position, 2 * length - 2 - position)
    return np.where((position >= 0) & (position < length), position, -1)


@functools.lru_cache(maxsize=256)
def cheapest_mode(footprint: Footprint, mode: Mode) -> Mode:
    """Return `IGNORE` where that gives the same extrema as `mode`, and otherwise `mode`.

    A position beyond the edge stands for a voxel nearer to the centre. Balls, boxes and crosses
    read that voxel anyway, so for them the border adds nothing.
    """
    if not mode.reads_block or mode == Mode.WRAP or footprint.heights is not None:
        return mode
    for axis in np.flatnonzero(footprint.active):
        first, length = footprint.corner[axis], footprint.shape[axis]
        if footprint.is_box:
            before, after = np.array([-first]), np.array([first + length - 1])
        else:
            lines = np.moveaxis(footprint.mask, axis, -1).reshape(-1, length)
            lines = lines[lines.any(axis=1)]
            before = -first - lines.argmax(axis=1)
            after = first + length - 1 - lines[:, ::-1].argmax(axis=1)
            if (lines.sum(axis=1) != before + 1 + after).any() or min(before.min(), after.min()) < 0:
                return mode
        if mode != Mode.NEAREST and np.abs(before - after).max() > (mode == Mode.REFLECT):
            return mode
    return Mode.IGNORE
