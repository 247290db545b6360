"""Launches `general.cu`."""

import numpy as np

from volmorph.kernels.blocks import Block, strides_of
from volmorph.kernels.border import Border, limits
from volmorph.kernels.cuda.launch import THREADS, blocks_for, struct
from volmorph.kernels.cuda.seam import runtime
from volmorph.kernels.cuda.source import extremum_type, specialise
from volmorph.kernels.footprint import Footprint
from volmorph.kernels.heights import height_table

_MOST_AXES = 65
"""NumPy's limit, and the batch axis."""
_GEOMETRY = np.dtype(
    [("size", "i8"), ("counts", "i4", 2), ("length", "i8", _MOST_AXES), ("reach", "i4", (2, _MOST_AXES))]
)


def general(block: Block, footprint: Footprint, border: Border, maximum: bool) -> Block:
    gpu, dtype = runtime(), block.dtype
    out: Block = gpu.xp.empty(block.shape, dtype)
    offsets = footprint.offsets
    strides = strides_of(block.shape)
    unused = (0,) * (_MOST_AXES - block.ndim)
    reach = footprint.reach.before + unused, footprint.reach.after + unused
    gpu.launch(
        specialise("general.cu", "general", extremum_type(dtype, maximum)),
        blocks_for(block.size),
        (THREADS,),
        (
            block,
            out,
            struct(_GEOMETRY, block.size, (block.ndim, len(offsets)), block.shape + unused, reach),
            gpu.upload(offsets @ strides),
            gpu.upload(np.ascontiguousarray(offsets, np.int32)),
            gpu.upload(height_table(footprint.heights or (0,), dtype)),
            np.int32(footprint.heights is not None),
            np.int32(border.mode),
            dtype.type(limits(dtype)[not maximum]),
            dtype.type(border.fill(dtype, maximum)),
        ),
    )
    return out
