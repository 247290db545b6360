"""Thins runs of equal peaks: in C order, a voxel is kept unless it lies within `gaps` of one that was.

Space is cut into cells of `gaps + 1` a side, each of which can hold one kept voxel, and a hash table finds
those in the cells around. A run is crossed in jumps, so the cost follows the peaks and not the voxels.
"""

import itertools
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, Indices, strides_of
from volmorph.kernels.core.cpu.jit import inlined, kernel
from volmorph.windows import Shape

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def thinned(
    starts: Indices, lengths: Indices, is_tied: Block, shape: Shape, gaps: Shape
) -> tuple[Indices, Indices]:
    """The run and the flat index of each voxel that is kept. A run competes only with those it is tied to.

    `is_tied` says whether a run ties with the one before, and has a last entry of False.
    """
    most = int(((lengths + gaps[-1]) // (gaps[-1] + 1)).sum())
    cells = strides_of(tuple(n // (gap + 1) + 1 for n, gap in zip(shape, gaps, strict=True)))
    shifts = np.array(list(itertools.product(*((0, -1, 1) if gap else (0,) for gap in gaps)))) @ cells
    axes = np.array([strides_of(shape), shape, gaps, cells]).T.copy()
    kept, slots = np.empty((most + 1, 3 + len(shape)), np.int64), np.full(4 << most.bit_length(), -1)
    count = _thin(starts, lengths, is_tied, axes, shifts, kept, slots)
    return kept[:count, 0], kept[:count, 1]


@inlined
def _slot(cell: int, kept: Block, slots: Block, oldest: int) -> Any:
    """Where the cell's voxel is, or else a free slot. Those of voxels before the `oldest` are free."""
    slot = np.int64(np.uint64(cell) * _GOLDEN >> np.uint64(24)) & len(slots) - 1
    while slots[slot] >= oldest and kept[slots[slot], 2] != cell:
        slot = slot + 1 & len(slots) - 1
    return slot


@kernel
def _thin(
    starts: Block, lengths: Block, is_tied: Block, axes: Block, shifts: Block, kept: Block, slots: Block
) -> int:
    """A row of `kept` has a run, a flat index, a cell and an index along each axis.

    The row after those that are kept holds the voxel that is being tried. Returns how many are kept.
    """
    count = oldest = 0
    last = len(axes) - 1
    for run in range(len(starts)):
        if not is_tied[run]:
            oldest = count
        at, stop = starts[run], starts[run] + lengths[run]
        while at < stop:
            kept[count, 0], kept[count, 1] = run, at
            if len(shifts) == 1 or not (is_tied[run] or is_tied[run + 1]):
                count, at = count + 1, at + axes[last, 2] + 1
                continue
            cell, rival = 0, -1
            for k in range(len(axes)):
                kept[count, 3 + k] = at // axes[k, 0] % axes[k, 1]
                cell += kept[count, 3 + k] // (axes[k, 2] + 1) * axes[k, 3]
            for shift in shifts:
                other = slots[_slot(cell + shift, kept, slots, oldest)]
                is_near = other >= oldest
                for k in range(len(axes)):
                    is_near = is_near and abs(kept[other, 3 + k] - kept[count, 3 + k]) <= axes[k, 2]
                if is_near:
                    rival = other
                    break
            if rival < 0:
                kept[count, 2], slots[_slot(cell, kept, slots, oldest)] = cell, count
                count, at = count + 1, at + axes[last, 2] + 1
            else:
                at += kept[rival, 3 + last] - kept[count, 3 + last] + axes[last, 2] + 1
    return count
