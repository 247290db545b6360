"""Sums by rings about an axis, and the removal of a profile. Each reads a voxel once.

A line along the axis lies in one ring. So a row of lines is summed side by side, into the digits of
`digit_sums.py`, and only each line's total goes to its ring. Likewise its correction is looked up once.
"""

import math
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.digits import level_of, scale_at
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.digit_sums import ROUNDERS
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.filters.feature_backend import RINGS, Rings

Sides = tuple[int, int, int, int]
Place = tuple[float, float, float, float, float, float]

_LINES = 1024
"""Lines that are taken together, which are neighbours in a slice's memory."""


def find_levels(block: Block, mask: Block | None, levels: Block) -> None:
    _find_levels(read_only(block), _flags(mask), levels)


def sum_rings(block: Block, mask: Block | None, levels: Block, rings: Rings, sums: Block) -> None:
    common = read_only(block), _flags(mask), block.shape, tuple(map(float, rings)), levels

    def run(first: int, last: int) -> Block:
        own = np.zeros_like(sums) if first else sums
        _sum_rings(*common, own, np.empty(_LINES), *np.empty((4, _LINES), np.int64), first, last)
        return own

    for own in over_range(run, math.prod(block.shape[2:]), block.nbytes)[1:]:
        sums += own


def correct_rings(
    block: Block,
    mask: Block | None,
    out: Block,
    rings: Rings,
    profiles: Block,
    multiplies: bool,
    bounds: tuple[float, float] | None,
) -> None:
    common = read_only(block), _flags(mask), block.shape, tuple(map(float, rings)), read_only(profiles)
    options = multiplies, bounds is not None, bounds or (0.0, 0.0)

    def run(first: int, last: int) -> None:
        _correct_rings(*common, *options, out.reshape(-1), np.empty(_LINES), first, last)

    over_range(run, math.prod(block.shape[2:]), block.nbytes)


def _flags(mask: Block | None) -> Block:
    """Return a flat mask, or an empty one for None, so that one compiled kernel serves both."""
    return read_only(np.empty(0, np.uint8) if mask is None else mask)


@kernel
def _find_levels(values: Block, mask: Block, levels: Block) -> None:
    size = np.uint64(len(values) // len(levels))
    for entry in range(len(levels)):
        level, start = 0, np.uint64(entry) * size
        for at in range(start, start + size):
            value = np.float64(values[at])
            level = max(
                level, level_of(np.float64(value).view(np.int64)) if _is_counted(value, mask, at) else 0
            )
        levels[entry] = max(levels[entry], level)


@kernel
def _sum_rings(
    values: Block,
    mask: Block,
    sides: Sides,
    place: Place,
    levels: Block,
    sums: Block,
    rest: Block,
    upper: Block,
    middle: Block,
    lower: Block,
    counts: Block,
    first: int,
    last: int,
) -> None:
    for entry in range(sides[0]):
        scale = scale_at(np.int64(levels[entry]))
        for line in range(first, last, _LINES):
            count = np.uint64(min(_LINES, last - line))
            for k in range(count):
                upper[k] = middle[k] = lower[k] = counts[k] = 0
            for along in range(sides[1]):
                at = np.uint64((entry * sides[1] + along) * sides[2] * sides[3] + line)
                for k in range(count):
                    value = np.float64(values[at + k])
                    is_counted = _is_counted(value, mask, at + k)
                    rest[k] = value * scale if is_counted else 0.0
                    counts[k] += is_counted
                for k in range(count):
                    left = _cut(rest[k], ROUNDERS[0], upper, k)
                    _cut(_cut(left, ROUNDERS[1], middle, k), ROUNDERS[2], lower, k)
            for k in range(min(_LINES, last - line)):
                ring = min(int(_radius(line + k, sides[3], place)), RINGS - 1)
                sums[entry, ring, 0] += upper[k]
                sums[entry, ring, 1] += middle[k]
                sums[entry, ring, 2] += lower[k]
                sums[entry, ring, 3] += counts[k]


@kernel
def _correct_rings(
    values: Block,
    mask: Block,
    sides: Sides,
    place: Place,
    profiles: Block,
    multiplies: bool,
    rounds: bool,
    bounds: tuple[float, float],
    out: Block,
    changes: Block,
    first: int,
    last: int,
) -> None:
    low, high = bounds
    for entry in range(sides[0]):
        for line in range(first, last, _LINES):
            for k in range(min(_LINES, last - line)):
                radius = _radius(line + k, sides[3], place)
                ring = min(int(radius), RINGS - 1)
                inner, outer = profiles[entry * (RINGS + 1) + ring], profiles[entry * (RINGS + 1) + ring + 1]
                changes[k] = inner + (outer - inner) * (radius - ring)
            for along in range(sides[1]):
                at = np.uint64((entry * sides[1] + along) * sides[2] * sides[3] + line)
                for k in range(np.uint64(min(_LINES, last - line))):
                    value: Any = np.float64(values[at + k])
                    changed = value * changes[k] if multiplies else value + changes[k]
                    value = changed if len(mask) == 0 or mask[at + k] != 0 else value
                    if rounds:
                        value = np.rint(value) if value == value else 0.0
                        value = low if value < low else high if value > high else value
                    out[at + k] = value


@inlined
def _is_counted(value: float, mask: Block, at: Any) -> Any:
    return (len(mask) == 0 or mask[at] != 0) & (abs(value) < np.inf)


@inlined
def _cut(value: float, rounder: float, digits: Block, k: Any) -> float:
    """Add a value's digit to its sum, and return what is left of the value."""
    rounded = value + rounder
    digits[k] += np.float64(rounded).view(np.int64) - np.float64(rounder).view(np.int64)
    return value - (rounded - rounder)


@inlined
def _radius(line: int, width: int, place: Place) -> float:
    down = (place[0] + line // width - place[2]) * place[4]
    across = (place[1] + line % width - place[3]) * place[5]
    return math.sqrt(down * down + across * across)
