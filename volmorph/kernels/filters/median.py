"""The median or another rank over a footprint, for every dtype, from the kernels of either back end."""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, array_module, strides_of
from volmorph.kernels.core.border import Border, Mode
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import cast, kernel_dtype
from volmorph.kernels.core.sort_keys import signed, swap_keys
from volmorph.kernels.filters.backend import kernels_for
from volmorph.kernels.filters.padding import cropped, flat_offsets, flat_span, pad, padding_voxels
from volmorph.kernels.morphology import tables
from volmorph.kernels.morphology.grey import extremum
from volmorph.windows import Shape

ALWAYS_IN_NETWORK = 32
"""So many cells go through a selection network on either back end."""
_CELL_BYTES = 20
"""The bytes for each cell in two tables of offsets, and in copies of the mask."""


def ranked(block: Block, footprint: Footprint, border: Border, rank: int) -> Block:
    """Return the value that `rank` others in the footprint lie below, or NaN if any of them is NaN."""
    if not block.size or not any(footprint.active):
        return block.copy()
    if _is_extremum(footprint, rank):
        return extremum(block, footprint, border, rank > 0)
    if (working := kernel_dtype(block.dtype)) != block.dtype:
        return cast(ranked(cast(block, working), footprint, border, rank), block.dtype)
    padded = pad(block, footprint.reach, border)
    strides = strides_of(padded.shape)
    offsets = flat_offsets(footprint, strides)
    # Taken flat, the results lie where the block would if it were moved into the padded one's corner.
    count = flat_span(block.shape, padded.shape)
    steps = tuple(int(stride) for stride, n in zip(strides, block.shape, strict=True) if n > 1)
    if steps and len(offsets) <= kernels_for(block).most_in_network(block.dtype):
        out = array_module(block).empty(padded.shape, block.dtype)
        kernels_for(block).rank_by_network(padded.reshape(-1), offsets, rank, out.reshape(-1)[:count], steps)
        return cropped(out, block.shape)
    result = cropped(_rank_of_keys(padded, offsets, rank, count), block.shape)
    if block.dtype.kind == "f":
        xp = array_module(block)
        has_nan = extremum(xp.isnan(block), footprint, Border(border.mode, math.isnan(border.value)), True)
        result = xp.where(has_nan, block.dtype.type(np.nan), result)
    return result


def voxel_bytes(footprint: Footprint, dtype: DType) -> int:
    """The bytes that `ranked` needs for each voxel of the padded block."""
    cells = cells_in(footprint)
    if cells <= ALWAYS_IN_NETWORK and dtype != np.float16:
        return 3 * dtype.itemsize
    return max(8 * dtype.itemsize, 4 * dtype.itemsize + 2 * np.min_scalar_type(cells).itemsize)


def table_bytes(footprint: Footprint, mode: Mode, dtype: DType, each: int, rank: int, shape: Shape) -> int:
    """The bytes for the padding of a block at `each` a voxel, for the offsets, and for spreading NaN."""
    if _is_extremum(footprint, rank):
        return tables.table_bytes(footprint, mode, kernel_dtype(dtype).itemsize, shape)
    for_nan = tables.table_bytes(footprint, mode, 1, shape) if dtype.kind == "f" else 0
    return each * padding_voxels(shape, footprint.reach) + _CELL_BYTES * math.prod(footprint.shape) + for_nan


def cells_in(footprint: Footprint) -> int:
    return math.prod(footprint.shape) if footprint.cells is None else footprint.cells.count(1)


def _is_extremum(footprint: Footprint, rank: int) -> bool:
    return (cells := cells_in(footprint)) > 2 and rank in (0, cells - 1)


def _rank_of_keys(padded: Block, offsets: Block, rank: int, count: int) -> Block:
    """Select by radix, on unsigned sort keys that are wide enough to count the cells."""
    dtype, unsigned = padded.dtype, np.dtype(f"u{padded.itemsize}")
    keys = (
        padded if dtype == unsigned else swap_keys(swap_keys(signed(padded), dtype), unsigned).view(unsigned)
    )
    keys = cast(keys, np.promote_types(unsigned, np.min_scalar_type(len(offsets))))
    out = array_module(padded).empty(padded.shape, keys.dtype)
    kernels_for(padded).rank_by_bits(keys.reshape(-1), offsets, rank, out.reshape(-1)[:count])
    out = cast(out, unsigned)
    return out if dtype == unsigned else swap_keys(swap_keys(signed(out), unsigned), dtype).view(dtype)
