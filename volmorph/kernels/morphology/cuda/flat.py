"""The extremum over a flat footprint: chooses among the kernels, and frames the block for them.

The box and chord kernels know one border, a fill value, and need rows of whole aligned vectors. A block
that needs more is first copied into a padded frame.
"""

import functools
import math

from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.border import Border, Mode, limits
from volmorph.kernels.core.cuda.bits import pack, unpack
from volmorph.kernels.core.cuda.launch import VECTOR, Pass, filled_vector, is_aligned
from volmorph.kernels.core.cuda.reframe import reframe
from volmorph.kernels.core.cuda.runtime import Runtime, runtime
from volmorph.kernels.core.cuda.source import extremum_type
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.morphology.cuda.box import plan_box
from volmorph.kernels.morphology.cuda.chords import plan_chords
from volmorph.kernels.morphology.cuda.heights import nonflat_extremum
from volmorph.windows import Reach, Shape, ceil_div

_NO_HALO = Reach.none(4)


def flat_extremum(
    block: Block, footprint: Footprint, border: Border, maximum: bool, packed: bool = False
) -> Block:
    shape, ndim = block.shape, block.ndim
    if ndim <= 4:
        block = block.reshape(shape[0], *(1,) * (4 - ndim), *shape[1:])
        return _three_axes(block, _with_four_axes(footprint), border, maximum, packed).reshape(shape)
    if footprint.is_box:
        block = flat_extremum(
            block.reshape(-1, *shape[-3:]), footprint.rearranged((None, -3, -2, -1)), border, maximum, packed
        )
        for axis in range(1, ndim - 3):
            lines = block.reshape(math.prod(shape[:axis]), shape[axis], -1)
            block = flat_extremum(lines, footprint.rearranged((None, axis, None)), border, maximum, packed)
        return block.reshape(shape)
    if packed:
        voxels = unpack(block, 64 * shape[-1]).view("u1")
        return pack(
            nonflat_extremum(voxels, footprint, Border(border.mode, int(border.value) & 1), maximum), 1
        )
    return nonflat_extremum(block, footprint, border, maximum)


@functools.lru_cache(maxsize=256)
def _with_four_axes(footprint: Footprint) -> Footprint:
    ndim = len(footprint.shape)
    return footprint.rearranged((0, *(None,) * (4 - ndim), *range(1, ndim)))


def _three_axes(block: Block, footprint: Footprint, border: Border, maximum: bool, packed: bool) -> Block:
    gpu, shape, lanes = runtime(), block.shape, VECTOR // block.itemsize
    outside = border.fill(block.dtype, maximum)
    halo = footprint.reach if border.mode.reads_block else _NO_HALO
    framed = halo is not _NO_HALO or shape[-1] % lanes or not is_aligned(block)
    if framed:
        *grown, width = (b + n + a for b, n, a in zip(halo.before, shape, halo.after, strict=True))
        corner = tuple(-b for b in halo.before[1:])
        block = reframe(block, corner, (*grown, ceil_div(width, lanes) * lanes), border.mode, outside)
    out, fill = block, filled_vector(outside, block.dtype)
    for kernel, blocks, threads, arguments, shared in _plan(
        gpu, block.shape, block.dtype, footprint, maximum, packed
    ):
        if footprint.is_box or out is block:  # a box's passes feed each other; the parts of others merge
            block, out = out, gpu.xp.empty(block.shape, block.dtype)
        gpu.launch(kernel, blocks, threads, (block, out, *arguments, fill), shared)
    del block
    return reframe(out, halo.before[1:], shape, Mode.IGNORE, 0) if framed else out


@functools.lru_cache(maxsize=256)
def _plan(
    gpu: Runtime, shape: Shape, dtype: DType, footprint: Footprint, maximum: bool, packed: bool
) -> list[Pass]:
    lanes, operation = VECTOR // dtype.itemsize, extremum_type(dtype, maximum, packed)
    vectors = (*shape[:3], shape[3] // lanes)
    if footprint.is_box:
        return plan_box(vectors, footprint, operation, 8 * VECTOR if packed else lanes, gpu.multiprocessors)
    neutral = filled_vector(limits(dtype)[not maximum], dtype)
    return plan_chords(vectors, footprint, operation, neutral, gpu.multiprocessors, gpu.shared_limit)
