"""The voxels of a block that are still below their ceiling, as a small graph.

Each climbs to its highest neighbour, and those that come to the same peak are one node: whatever reaches a
voxel reaches its peak too. Two nodes are joined by the highest pass between them. This takes two looks at
each voxel's neighbours, and sorts only the passes. Those are taken in bands from the top down, and nodes
that one band has joined count as one in the next, so that most low passes are never listed.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, index_dtype
from volmorph.kernels.core.cpu.jit import kernel
from volmorph.kernels.reconstruction.cpu.spanning_forest import Forest
from volmorph.kernels.reconstruction.seed_and_mask import Edges
from volmorph.windows import ceil_div

_BANDS = 8
"""The number of bands for a block in which every voxel could rise."""
_SAMPLE = 1021
_RECENT = 2**18
"""Entries in the table that finds a pass again. One that it forgets is merely listed twice."""


def basin_graph(
    level: Block, ceiling: Block, offsets: NDArray[np.int64], places: NDArray[np.int64]
) -> tuple[int, NDArray[Any], Edges]:
    index, lowest = index_dtype(len(level)), level.dtype.type(np.iinfo(level.dtype).min)
    heights, basins = np.where(level < ceiling, ceiling, lowest), np.empty(len(level), index)
    _climb(heights, lowest, np.insert(offsets, len(offsets) // 2, 0), basins)
    count = _number(basins)
    nodes, room = basins[places], len(level) // 8 + len(offsets)
    batch = Edges(np.empty(room, index), np.empty(room, index), np.empty(room, level.dtype))
    none = Edges(*(x[:0] for x in batch))
    forests, kept = [none], np.zeros(count, bool)
    for low, high in _bands(heights, lowest):
        edges, at = none, 0
        # Each batch is thinned to a forest, which bounds the memory.
        while at < len(level):
            recent = np.zeros(min(_RECENT, 16 << count.bit_length()), index)
            at, found = _passes(heights, basins, offsets, low, high, at, recent, *batch)
            forest = Forest.spanning(kept, Edges.joined(edges, Edges(*(x[:found] for x in batch))))
            edges = forest.edges()
        forests.append(edges)
        if low != lowest:
            _rename(basins, forest.roots(count))
    return count, nodes, Edges.joined(*forests)


def _bands(heights: Block, lowest: Any) -> list[tuple[int, int]]:
    """Split the heights into bands of about equal size, highest first, each as (exclusive low, high)."""
    sample = np.sort(heights[np.random.default_rng(0).integers(len(heights), size=_SAMPLE)])[::-1]
    step = ceil_div(_SAMPLE, _BANDS)
    cuts = sorted({np.iinfo(heights.dtype).max, int(lowest), *sample[step::step].tolist()}, reverse=True)
    return list(zip(cuts[1:], cuts, strict=False))


@kernel
def _rename(basins: Block, names: Block) -> None:
    for at in range(len(basins)):
        basins[at] = names[basins[at]] if basins[at] >= 0 else -1


@kernel
def _climb(heights: Block, lowest: int, offsets: Block, uphill: Block) -> None:
    """Point each voxel at its highest neighbour or itself. Ties go to the last, so there are no cycles."""
    for at in range(len(heights)):
        best, step = lowest, -1 - at
        if heights[at] != lowest:
            for offset in offsets:
                height = heights[np.uint64(at + offset)]
                step = offset if height >= best else step
                best = max(best, height)
        uphill[at] = at + step


@kernel
def _number(basins: Block) -> int:
    """Replace each step uphill by the number of its peak, and keep -1. Meanwhile `n` is held as `-2 - n`."""
    count = 0
    for start in range(len(basins)):
        at = start
        while basins[at] >= 0 and basins[at] != at:
            at = basins[at]
        if basins[at] == at:
            basins[at] = -2 - count
            count += 1
        number, at = basins[at], start
        while basins[at] >= 0:
            following = basins[at]
            basins[at] = number
            at = following
    for at in range(len(basins)):
        basins[at] = -2 - basins[at]
    return count


@kernel
def _passes(
    heights: Block,
    basins: Block,
    offsets: Block,
    below: int,
    top: int,
    start: int,
    recent: Block,
    first: Block,
    second: Block,
    weights: Block,
) -> tuple[int, int]:
    """List the passes between basins in a band. Returns where it stopped for lack of room, and the count."""
    found = 0
    for at in range(start, len(basins)):
        own, weight = basins[at], heights[at]
        if (weight <= below) | (weight > top):
            continue
        if found + len(offsets) > len(first):
            return at, found
        for offset in offsets:
            there = np.uint64(at + offset)
            other = basins[there]
            if (heights[there] < weight) | (other == own):
                continue
            low, high = min(own, other), max(own, other)
            # Nodes are numbered roughly in raster order, so the entries in use lie close together.
            slot = np.uint64((16 * low + (high * 0x9E3779B1 >> 28 & 15)) & (len(recent) - 1))
            known = np.uint64(recent[slot])
            if found and first[known] == low and second[known] == high:
                weights[known] = max(weights[known], weight)
            else:
                first[found], second[found], weights[found], recent[slot] = low, high, weight, found
                found += 1
    return len(basins), found
