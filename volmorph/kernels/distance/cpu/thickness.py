"""Walks the tree of `distance/thickness.py` with a small box of voxels at a time, one in each lane.

The box enters a cell if any of its voxels would, as a packet of rays does in ray tracing. Neighbours take
nearly the same way, so a box costs little more than one voxel.
"""

import math
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, kernel
from volmorph.kernels.core.cpu.simd import (
    WIDE,
    any_less,
    load,
    multiply_add,
    splat,
    squared_gap,
    store,
    where_less,
)
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.distance.thickness import Tree, packet_sides
from volmorph.windows import ceil_div

_PACKET = WIDE // 2
"""Bytes in the vector of voxels that walk the tree together."""


def cover(best: Block, offset: Block, tree: Tree, weights: Block) -> None:
    lanes = _PACKET // best.itemsize
    sides = packet_sides(best.shape, weights, lanes)
    steps = np.indices(sides).reshape(best.ndim, -1)
    geometry = np.array([best.shape, sides, offset], np.int64)
    unbeatable = best.dtype.type(np.inf if best.dtype.kind == "f" else np.iinfo(best.dtype).max)

    def part(first: int, last: int) -> None:
        held = np.empty((best.ndim + 1) * lanes, best.dtype)
        places, cell = np.empty(lanes, np.int64), np.empty(best.ndim, np.int64)
        _cover(best.reshape(-1), geometry, steps, *tree, weights, unbeatable, held, places, cell, first, last)

    over_range(part, math.prod(map(ceil_div, best.shape, sides)), 16 * best.nbytes)


@kernel
def _cover(
    best: Block,
    geometry: Block,
    steps: Block,
    peaks: Block,
    levels: Block,
    weights: Block,
    unbeatable: Any,
    held: Block,
    places: Block,
    cell: Block,
    first: int,
    last: int,
) -> None:
    """`held` is each lane's coordinate for each axis in turn, and then its best."""
    ndim, lanes = len(cell), len(places)
    shape, sides, offset = geometry[0], geometry[1], geometry[2]
    for packet in range(first, last):
        places[:] = 0
        rest, stride = packet, 1
        for axis in range(ndim - 1, -1, -1):
            count = -(-shape[axis] // sides[axis])
            corner, rest = rest % count * sides[axis], rest // count
            for lane in range(lanes):
                # Lanes beyond the edge repeat the voxel on it.
                at = min(corner + steps[axis, lane], shape[axis] - 1)
                held[axis * lanes + lane] = at + offset[axis]
                places[lane] += at * stride
            stride *= shape[axis]
        for lane in range(lanes):
            held[ndim * lanes + lane] = best[places[lane]] or unbeatable
        _walk(held, lanes, peaks, levels, weights, cell)
        for lane in range(lanes):
            if best[places[lane]]:
                best[places[lane]] = held[ndim * lanes + lane]


@inlined
def _walk(held: Block, lanes: int, peaks: Block, levels: Block, weights: Block, cell: Block) -> None:
    """Bit `k` of `waiting` says that the sibling of the cell on level `k` is still to come."""
    ndim, level, waiting = len(cell), len(levels) - 1, 0
    best = load(held, ndim * lanes, _PACKET)
    cell[:] = 0
    peak = peaks[levels[level, 0]]
    while True:
        radius, hit = splat(peak, best), False
        if any_less(best, radius):
            way = splat(0, best)
            for axis in range(ndim):
                power = levels[level, 2 + ndim + axis]
                low = cell[axis] << power
                gap = squared_gap(load(held, axis * lanes, _PACKET), low, low + (1 << power) - 1)
                way = multiply_add(splat(weights[axis], best), gap, way)
            raised = where_less(way, radius, radius, best)
            hit = any_less(best, raised)
            if level == 0:
                best = where_less(best, raised, raised, best)
        if hit and level:
            axis = levels[level, 1]
            level -= 1
            cell[axis] *= 2
            at, stride = _place(levels, level, cell, axis)
            peak = peaks[at]
            if cell[axis] + 1 < levels[level, 2 + axis]:
                waiting |= 1 << level
                other = peaks[at + stride]
                cell[axis] += other > peak
                peak = max(peak, other)
        elif waiting:
            while not waiting >> level & 1:
                level += 1
                cell[levels[level, 1]] >>= 1
            waiting ^= 1 << level
            cell[levels[level + 1, 1]] ^= 1
            peak = peaks[_place(levels, level, cell, 0)[0]]
        else:
            break
    store(held, ndim * lanes, best)


@inlined
def _place(levels: Block, level: int, cell: Block, along: int) -> tuple[int, int]:
    """Where a cell's peak is, and how far from it that of the next along an axis."""
    at, stride = 0, 1
    for axis in range(len(cell)):
        at = at * levels[level, 2 + axis] + cell[axis]
        stride *= levels[level, 2 + axis] if axis > along else 1
    return levels[level, 0] + at, stride
