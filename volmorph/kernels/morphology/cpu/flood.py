"""Flood fill from a front by any element, with a stack. Each voxel is visited once: O(voxels x cells)."""

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import kernel


def flood(free: Block, front: Block, offsets: Block) -> None:
    """Clear the voxels of `free` that read, at one of the `offsets`, the front or a voxel so cleared."""
    starts = np.flatnonzero(front)
    stack = np.empty(len(starts) + np.count_nonzero(free), np.int64)
    stack[: len(starts)] = starts
    _flood(free.reshape(-1), np.array(free.shape), offsets, stack, len(starts), np.empty(free.ndim, np.int64))


@kernel
def _flood(free: Block, shape: Block, offsets: Block, stack: Block, count: int, own: Block) -> None:
    while count:
        count -= 1
        rest = stack[count]
        for axis in range(len(shape) - 1, -1, -1):
            own[axis], rest = rest % shape[axis], rest // shape[axis]
        for cell in range(len(offsets)):
            reader, inside = 0, True
            for axis in range(len(shape)):
                at = own[axis] - offsets[cell, axis]
                reader, inside = reader * shape[axis] + at, inside and 0 <= at < shape[axis]
            if inside and free[reader]:
                free[reader], stack[count] = False, reader
                count += 1
