"""Binning: each cell of voxels becomes its mean or its mode. The last cell along an axis may be short.

A mean reads each voxel once. Integers are summed exactly. Floats are summed in float64, along the last axis
first, so equal values in cells of two add up without rounding, and both back ends give the same bits.

A mode needs no table. It takes a cell's values from the largest down, and each sweep over the cell counts one
and finds the next. That stops once no value that is left can win, so inside an object one sweep is enough.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, array_module, contiguous
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.core.sort_keys import signed, swap_keys
from volmorph.kernels.resample.backend import kernels_for
from volmorph.kernels.resample.layout import MOST_AXES, Along, in_three_axes
from volmorph.windows import Shape, ceil_div

MOST_IN_MEAN = 2**20
"""Up to so many voxels, float64 holds a cell's sum of 32-bit integers, and rounds its mean rightly."""
MOST_IN_MODE = 2**15
"""A cell in which all values differ takes as many sweeps as it has voxels."""

_FLOAT64 = np.dtype(np.float64)


def mean_of_cells(block: Block, factors: Shape) -> Block:
    """Return each cell's mean. Integers round half to even; NaN is left out unless the cell is all NaN."""
    source = cast(block, _FLOAT64) if block.dtype == np.float16 else block
    return cast(_binned(kernels_for(block).cell_means, source, factors), block.dtype)


def mode_of_cells(block: Block, factors: Shape) -> Block:
    """Return each cell's most frequent value. The largest wins a tie, so objects win over background."""
    modes = kernels_for(block).cell_modes
    if block.dtype == bool:
        return _binned(modes, cast(block.view(np.uint8), block.dtype).view(np.uint8), factors).view(bool)
    if block.dtype.kind != "f":
        return _binned(modes, block, factors)
    keys = swap_keys(signed(block), block.dtype)
    return swap_keys(_binned(modes, keys, factors), block.dtype).view(block.dtype)


def extra_bytes(dtype: DType, factors: Shape) -> int:
    """Return the bytes for each cell: its voxels made contiguous or converted, and a copy of the result."""
    copies = {"f": 16 if dtype.itemsize == 2 else 3 * dtype.itemsize, "b": 2}.get(dtype.kind, dtype.itemsize)
    return copies * (math.prod(factors) + 1)


def _binned(kernel: Callable[[Block, Shape, Block], None], block: Block, factors: Shape) -> Block:
    factors = tuple(map(min, factors, block.shape))
    if not (axes := [axis for axis, factor in enumerate(factors) if factor > 1]):
        return block.copy()
    if len(axes) > MOST_AXES:
        return _by_slabs(functools.partial(_binned, kernel), block, factors, *axes[:2])

    def work(source: Block, along: Along, out: Block) -> None:
        kernel(source, tuple(1 if axis is None else factors[axis] for axis in along), out)

    lengths = {axis: ceil_div(block.shape[axis], factors[axis]) for axis in axes}
    return in_three_axes(work, block, lengths, block.dtype)


def _by_slabs(
    binned: Callable[[Block, Shape], Block], block: Block, factors: Shape, first: int, second: int
) -> Block:
    """Take one cell's thickness along the `first` axis at a time, and fold that into the `second`."""
    xp, slabs = array_module(block), []
    for start in range(0, block.shape[first], factors[first]):
        slab = block[(slice(None),) * first + (slice(start, start + factors[first]),)]
        shape, folded = list(slab.shape), list(factors)
        shape[second], folded[second] = shape[second] * shape[first], folded[second] * shape[first]
        shape[first] = folded[first] = 1
        slabs.append(binned(contiguous(xp.moveaxis(slab, first, second)).reshape(shape), tuple(folded)))
    result: Block = xp.concatenate(slabs, axis=first)
    return result
