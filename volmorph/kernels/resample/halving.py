"""Halving a block along some axes, for pyramids, and the counts that tell grey values from labels.

A cell is two voxels long on each halved axis. Its corners are taken as up to eight contiguous arrays, so that
all else is elementwise, and bound by memory even in NumPy. At an odd edge the last voxel is repeated, which
changes neither a mean nor a mode.
"""

import itertools
from collections.abc import Iterable

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.windows import Shape


def mean_of_cells(block: Block, axes: Shape) -> Block:
    """Return each cell's mean. Integers round half to even; NaN is left out unless the cell is all NaN."""
    corners = _corners(block, axes)
    if block.dtype.kind == "f":
        return _float_mean(corners).astype(block.dtype)
    # Quotients and remainders are summed apart, so that neither overflows the dtype.
    shift, low = len(axes), len(corners) - 1
    rest = _sum(corner & low for corner in corners)
    floor = _sum(corner >> shift for corner in corners) + (rest >> shift)
    mean: Block = floor + ((rest & low) + (floor & 1) > len(corners) // 2)
    return mean


def mode_of_cells(block: Block, axes: Shape) -> Block:
    """Return each cell's most frequent value. The largest wins a tie, so objects win over background."""
    *others, best = _corners(block, axes)
    later, most = [best], np.zeros(best.shape, np.uint8)
    for corner in reversed(others):
        # A value's first corner counts all its repeats.
        repeats = _sum((corner == other).view(np.uint8) for other in later)
        best = np.where((repeats > most) | ((repeats == most) & (corner > best)), corner, best)
        most = np.maximum(most, repeats)
        later.append(corner)
    return best


def count_changes(voxels: Block, *neighbours: Block) -> Block:
    """Count the non-zero voxels, and for each neighbour those where it holds another non-zero value."""
    filled = voxels != 0
    changes = (np.count_nonzero(filled & (other != 0) & (other != voxels)) for other in neighbours)
    return np.array([np.count_nonzero(filled), *changes], np.int64)


def _corners(block: Block, axes: Shape) -> list[Block]:
    if any(block.shape[k] % 2 for k in axes):
        block = np.pad(block, [(0, n % 2 if k in axes else 0) for k, n in enumerate(block.shape)], "edge")
    halves = (slice(0, None, 2), slice(1, None, 2))
    indices = itertools.product(*(halves if k in axes else [slice(None)] for k in range(block.ndim)))
    return [block[index].copy() for index in indices]


def _sum(parts: Iterable[Block]) -> Block:
    """Sum the parts into the first of them."""
    total = next(parts := iter(parts))
    for part in parts:
        total += part
    return total


def _float_mean(corners: list[Block]) -> Block:
    count = _sum((corner == corner).view(np.uint8) for corner in corners)
    if count.min() < len(corners):
        for corner in corners:
            corner[corner != corner] = 0
    with np.errstate(all="ignore"):
        mean: Block = _pairwise(corners, 1) / count
        if corners[0].itemsize == 8 and not (finite := np.isfinite(mean)).all():
            # The sum may have overflowed.
            mean = np.where(finite, mean, _pairwise(corners, 1 / 8) / count * 8)
    return mean


def _pairwise(corners: list[Block], factor: float) -> Block:
    """Sum the scaled corners pairwise in float64, so that equal values add up without rounding."""
    if len(corners) == 1:
        scaled: Block = np.multiply(corners[0], factor, dtype=np.float64)
        return scaled
    half = len(corners) // 2
    return _sum(_pairwise(part, factor) for part in (corners[:half], corners[half:]))
