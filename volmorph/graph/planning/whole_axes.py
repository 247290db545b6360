"""Blocks for work that needs whole lines: slabs and pencils, each spanning as many axes as memory allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from volmorph.windows import Shape

_THINNEST = 8
"""Thinner slabs would cut the next pass's input into very many chunks."""
_LEAST_VOXELS = 2**21
"""Blocks are not made smaller than this just to occupy every thread, and chunks are no larger."""


@dataclass(frozen=True)
class Sweep:
    axes: Shape
    block: Shape
    """It spans `axes`."""
    chunks: Shape
    """The chunks of its result. They tile its own blocks and the next sweep's, so each is decoded once."""


def sweeps(shape: Shape, order: Sequence[int], voxel_bytes: int, budget: int, threads: int) -> list[Sweep]:
    """Passes that take the axes in `order` between them. A block is at least one whole line."""
    voxels = math.prod(shape)
    share = voxels if threads == 1 else max(voxels // (2 * threads), _LEAST_VOXELS)
    room = min(budget // voxel_bytes, share)
    groups: list[Shape] = []
    for axis in order:
        spanned = math.prod(shape[a] for a in (*groups[-1], axis)) if groups else 0
        if groups and min(spanned * _THINNEST, voxels) <= room:
            groups[-1] += (axis,)
        else:
            groups.append((axis,))
    blocks = [_grown(shape, [n if a in axes else 1 for a, n in enumerate(shape)], room) for axes in groups]
    limits = [tuple(map(min, *pair)) for pair in zip(blocks, [*blocks[1:], shape], strict=True)]
    chunks = [_grown(limit, [1] * len(shape), _LEAST_VOXELS // 2) for limit in limits]
    return [Sweep(*entry) for entry in zip(groups, blocks, chunks, strict=True)]


def _grown(limit: Shape, block: list[int], room: int) -> Shape:
    """The block, with its shortest side doubled for as long as it fits in `room` voxels."""
    while short := [axis for axis in reversed(range(len(block))) if block[axis] < limit[axis]]:
        axis = min(short, key=block.__getitem__)
        longer = min(2 * block[axis], limit[axis])
        if math.prod(block) // block[axis] * longer > room:
            break
        block[axis] = longer
    return tuple(block)
