"""Launches `heights.cu`."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, DType, strides_of
from volmorph.kernels.core.border import Border, limits
from volmorph.kernels.core.cuda.launch import MOST_AXES, THREADS, VECTOR, blocks_for, column_grid, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import extremum_type, specialise
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.morphology.heights import height_table
from volmorph.windows import ceil_div

ROWS, SPAN = 8, 3
LEAST_ROWS = 4
"""With fewer, most of the work on a strip would be for rows that are not there."""
_LONGEST = 2**29
"""Strips fold positions along an axis in 32 bits."""
_AXES = MOST_AXES + 1
"""With the batch axis."""
_GEOMETRY = np.dtype(
    [("size", "i8"), ("counts", "i4", 2), ("length", "i8", _AXES), ("reach", "i4", (2, _AXES))]
)


def nonflat_extremum(block: Block, footprint: Footprint, border: Border, maximum: bool) -> Block:
    gpu, dtype, operation = runtime(), block.dtype, extremum_type(block.dtype, maximum)
    out: Block = gpu.xp.empty(block.shape, dtype)
    if _suits_strips(block, footprint):
        strips = _strips(footprint, dtype)
        kernel = specialise("heights.cu", "by_strips", operation, ROWS, SPAN)
        blocks, threads = column_grid(block.shape, ROWS)
        lengths = map(np.int32, (1, *block.shape)[-3:])
        arguments: tuple[Any, ...] = (*lengths, gpu.upload_table(strips), np.int32(len(strips)))
    else:
        kernel, blocks, threads = (
            specialise("heights.cu", "by_cells", operation),
            blocks_for(block.size),
            (THREADS,),
        )
        arguments = _cells(block, footprint)
    fills = dtype.type(limits(dtype)[not maximum]), dtype.type(border.fill(dtype, maximum))
    gpu.launch(kernel, blocks, threads, (block, out, *arguments, np.int32(border.mode), *fills))
    return out


def _suits_strips(block: Block, footprint: Footprint) -> bool:
    if footprint.heights is None or block.ndim > 4 or block.shape[-2] < LEAST_ROWS:
        return False
    axes = zip(footprint.reach.before, footprint.reach.after, block.shape, strict=True)
    return all(max(before, after) < length <= _LONGEST for before, after, length in axes)


@functools.lru_cache(maxsize=64)
def _strips(footprint: Footprint, dtype: DType) -> NDArray[np.uint8]:
    """The bytes of a `Strip` in each row. The batch axis stands in for missing planes or rows."""
    offsets = np.pad(footprint.offsets, ((0, 0), (1, 0)))[:, -3:]
    order = np.lexsort(offsets.T[[1, 2, 0]])
    offsets, cells = offsets[order], np.arange(len(order))
    follows = np.r_[False, (np.diff(offsets, axis=0) == (0, 1, 0)).all(axis=1)]
    places = (cells - np.maximum.accumulate(np.where(follows, 0, cells))) % SPAN
    owners = np.cumsum(places == 0) - 1
    size = ceil_div(16 + 3 * SPAN * dtype.itemsize, VECTOR) * VECTOR
    formats: list[Any] = ["3i4", "i4", np.dtype((dtype, (SPAN, 3)))]
    layout = np.dtype({"names": ["offset", "cells", "height"], "formats": formats, "itemsize": size})
    strips = np.zeros(int(owners[-1]) + 1, layout)
    strips["offset"], strips["cells"] = offsets[places == 0], np.bincount(owners)
    strips["height"][owners, places] = height_table(footprint.heights, dtype)[order]
    return strips.view(np.uint8).reshape(len(strips), size)


def _cells(block: Block, footprint: Footprint) -> tuple[Any, ...]:
    gpu, offsets, unused = runtime(), footprint.offsets, (0,) * (_AXES - block.ndim)
    reach = footprint.reach.before + unused, footprint.reach.after + unused
    return (
        struct(_GEOMETRY, block.size, (block.ndim, len(offsets)), block.shape + unused, reach),
        gpu.upload_table(offsets @ strides_of(block.shape)),
        gpu.upload_table(offsets.astype(np.int32)),
        gpu.upload_table(height_table(footprint.heights or (0,), block.dtype)),
        np.int32(footprint.heights is not None),
    )
