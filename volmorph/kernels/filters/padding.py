"""A block with its border written out, so that a kernel finds each neighbour at a fixed offset."""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block, Indices, contiguous, crop, empty_like, on_gpu, strides_of
from volmorph.kernels.core.border import Border, Mode, source_indices
from volmorph.kernels.core.devices import to_device
from volmorph.kernels.core.footprint import Footprint
from volmorph.windows import Reach, Shape, whole


def padded_shape(shape: Shape, reach: Reach) -> Shape:
    return tuple(b + n + a for b, n, a in zip(reach.before, shape, reach.after, strict=True))


def padding_voxels(shape: Shape, reach: Reach) -> int:
    return math.prod(padded_shape(shape, reach)) - math.prod(shape)


def pad(block: Block, reach: Reach, border: Border) -> Block:
    """Return a contiguous copy with `reach` more voxels on each side."""
    shape = padded_shape(block.shape, reach)
    if on_gpu(block) and block.ndim <= 3:
        return _reframed(block, tuple(-b for b in reach.before), shape, border)
    padded = empty_like(block, block.dtype, shape)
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


def flat_offsets(footprint: Footprint, strides: Indices) -> Indices:
    """Where each cell lies in the padded block, from the voxel's own place in its corner."""
    offsets = np.zeros((), np.int64)
    for n, corner, before, stride in zip(
        footprint.shape, footprint.corner, footprint.reach.before, strides, strict=True
    ):
        offsets = np.add.outer(offsets, (np.arange(n) + corner + before) * stride)
    return offsets.reshape(-1) if footprint.is_box else offsets[footprint.mask]


def flat_span(shape: Shape, padded: Shape) -> int:
    """How far a block of `shape` would stretch if it lay in the corner of the flat, padded one."""
    return int(np.dot(np.subtract(shape, 1), strides_of(padded))) + 1


def cropped(padded: Block, shape: Shape) -> Block:
    """Return a contiguous block of the first voxels along each axis."""
    if on_gpu(padded) and padded.ndim <= 3:
        return _reframed(padded, (0,) * padded.ndim, shape, Border(Mode.IGNORE))
    return contiguous(crop(padded, whole(shape)))


def _reframed(block: Block, corner: Shape, shape: Shape, border: Border) -> Block:
    from volmorph.kernels.core.cuda.reframe import reframe

    ones = (1,) * (4 - block.ndim)
    source, start = contiguous(block).reshape(ones + block.shape), (0,) * (3 - block.ndim) + corner
    return reframe(source, start, ones + shape, border.mode, border.value).reshape(shape)
