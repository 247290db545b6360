"""The median over a footprint, for every dtype, from the kernels of either back end."""

import math

import numpy as np

from volmorph.kernels.core.blocks import (
    Block,
    DType,
    Indices,
    array_module,
    contiguous,
    crop,
    on_gpu,
    strides_of,
)
from volmorph.kernels.core.border import Border, Mode, source_indices
from volmorph.kernels.core.devices import to_device
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import cast, kernel_dtype
from volmorph.kernels.core.sort_keys import signed, swap_keys
from volmorph.kernels.filters.backend import kernels_for
from volmorph.kernels.morphology import tables
from volmorph.kernels.morphology.grey import extremum
from volmorph.windows import Reach, Shape, whole

ALWAYS_IN_NETWORK = 32
"""So many cells go through a selection network on either back end."""
_FOR_A_CELL = 20
"""The offsets of all cells and of those that are set, and copies of the mask."""


def median(block: Block, footprint: Footprint, border: Border) -> Block:
    """Return the median filter: of an even number of cells the upper middle one, and NaN if any is NaN."""
    if not block.size or not any(footprint.active):
        return block.copy()
    if (working := kernel_dtype(block.dtype)) != block.dtype:
        return cast(median(cast(block, working), footprint, border), block.dtype)
    reach = footprint.reach
    padded = _padded(block, reach, border)
    strides = strides_of(padded.shape)
    offsets = _flat_offsets(footprint, strides)
    # Taken flat, the results lie where the block would if it were moved into the padded one's corner.
    count = int(np.dot(np.subtract(block.shape, 1), strides)) + 1
    steps = tuple(int(stride) for stride, n in zip(strides, block.shape, strict=True) if n > 1)
    if steps and len(offsets) <= kernels_for(block).most_in_network(block.dtype):
        out = array_module(block).empty(padded.shape, block.dtype)
        kernels_for(block).median_by_network(padded.reshape(-1), offsets, out.reshape(-1)[:count], steps)
        return _corner(out, block.shape)
    result = _corner(_median_of_keys(padded, offsets, count), block.shape)
    if block.dtype.kind == "f":
        xp = array_module(block)
        spoilt = extremum(xp.isnan(block), footprint, Border(border.mode, math.isnan(border.value)), True)
        result = xp.where(spoilt, block.dtype.type(np.nan), result)
    return result


def voxel_bytes(footprint: Footprint, dtype: DType) -> int:
    """The bytes that `median` needs for each voxel of the padded block."""
    cells = np.count_nonzero(footprint.mask)
    if cells <= ALWAYS_IN_NETWORK and dtype != np.float16:
        return 3 * dtype.itemsize
    return max(8 * dtype.itemsize, 4 * dtype.itemsize + 2 * np.min_scalar_type(cells).itemsize)


def table_bytes(footprint: Footprint, mode: Mode, dtype: DType, each: int, shape: Shape) -> int:
    """The bytes for the padding of a block at `each` a voxel, for the offsets, and for spreading NaN."""
    reach = footprint.reach
    padding = math.prod(map(sum, zip(reach.before, shape, reach.after, strict=True))) - math.prod(shape)
    for_nan = tables.table_bytes(footprint, mode, 1, shape) if dtype.kind == "f" else 0
    return each * padding + _FOR_A_CELL * math.prod(footprint.shape) + for_nan


def _flat_offsets(footprint: Footprint, strides: Indices) -> Indices:
    """Where each cell lies in the padded block, from the voxel's own place in its corner."""
    offsets = np.zeros((), np.int64)
    for n, corner, before, stride in zip(
        footprint.shape, footprint.corner, footprint.reach.before, strides, strict=True
    ):
        offsets = np.add.outer(offsets, (np.arange(n) + corner + before) * stride)
    return offsets.reshape(-1) if footprint.is_box else offsets[footprint.mask]


def _median_of_keys(padded: Block, offsets: Block, count: int) -> Block:
    dtype, unsigned = padded.dtype, np.dtype(f"u{padded.itemsize}")
    keys = (
        padded if dtype == unsigned else swap_keys(swap_keys(signed(padded), dtype), unsigned).view(unsigned)
    )
    keys = cast(keys, np.promote_types(unsigned, np.min_scalar_type(len(offsets))))
    out = array_module(padded).empty(padded.shape, keys.dtype)
    kernels_for(padded).median_by_bits(keys.reshape(-1), offsets, out.reshape(-1)[:count])
    out = cast(out, unsigned)
    return out if dtype == unsigned else swap_keys(swap_keys(signed(out), unsigned), dtype).view(dtype)


def _padded(block: Block, reach: Reach, border: Border) -> Block:
    shape = tuple(b + n + a for b, n, a in zip(reach.before, block.shape, reach.after, strict=True))
    if on_gpu(block) and block.ndim <= 3:
        return _reframed(block, tuple(-b for b in reach.before), shape, border)
    padded: Block = array_module(block).empty(shape, block.dtype)
    padded[tuple(slice(b, b + n) for b, n in zip(reach.before, block.shape, strict=True))] = block
    for axis, (before, length) in enumerate(zip(reach.before, block.shape, strict=True)):
        lines = padded.swapaxes(0, axis)
        for start, stop in ((0, before), (before + length, shape[axis])):
            if border.mode == Mode.CONSTANT:
                lines[start:stop] = block.dtype.type(border.value)
            elif start < stop:
                sources = before + source_indices(start - before, stop - before, length, border.mode)
                lines[start:stop] = lines[to_device(sources, on_gpu(block))]
    return padded


def _corner(padded: Block, shape: Shape) -> Block:
    if on_gpu(padded) and padded.ndim <= 3:
        return _reframed(padded, (0,) * padded.ndim, shape, Border(Mode.IGNORE))
    return contiguous(crop(padded, whole(shape)))


def _reframed(block: Block, corner: Shape, shape: Shape, border: Border) -> Block:
    from volmorph.kernels.core.cuda.reframe import reframe

    ones = (1,) * (4 - block.ndim)
    source, start = contiguous(block).reshape(ones + block.shape), (0,) * (3 - block.ndim) + corner
    return reframe(source, start, ones + shape, border.mode, border.value).reshape(shape)
