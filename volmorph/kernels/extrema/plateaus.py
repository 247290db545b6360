"""What each voxel can tell, from the voxels near it, of whether its plateau is a regional maximum.

A *candidate* has no higher neighbour, so candidates that touch are equal. A connected set of them is a whole
plateau, and thus a maximum, unless one of them *leaks*: it has an equal neighbour that is no candidate. That
leaves only the connected components of a mask to find. For minima, higher and lower change places.
"""

import functools
from typing import NamedTuple

import numpy as np

from volmorph.kernels.core.backend import kernels_for as bits_for
from volmorph.kernels.core.blocks import Block, Indices, contiguous, empty_like, strides_of
from volmorph.kernels.core.connectivity import Connectivity, row_length
from volmorph.kernels.core.nan import refuse_nan
from volmorph.kernels.core.pointwise import cast, kernel_dtype
from volmorph.kernels.extrema.backend import kernels_for
from volmorph.windows import Shape

CODE = np.dtype(np.uint8)
CANDIDATE, STANDS_OUT, LEAKS, BEATEN = 1, 2, 4, 8
"""The bits of a code. A candidate *stands out* if it has a lower neighbour, and a voxel is *beaten* if it has
a higher one. Outside the mask the code is 0."""


class Neighbours(NamedTuple):
    """Where the neighbours of a voxel lie in a flat block."""

    axes: Indices
    """The stride and the length of each axis along which there are any."""
    steps: Indices
    """For each, the nearest first: its offset, and the sides of the block on which a voxel lacks it. Bits 2k
    and 2k + 1 stand for the ends of `axes[k]`."""


def plateau_codes(
    connectivity: Connectivity, minima: bool, image: Block, mask: Block | None = None, *, corner: Shape = ()
) -> Block:
    """The code of each voxel, which depends on those up to two steps away. The `mask` is bool.

    The error for a NaN gives its place in a volume in which the block starts at `corner`.
    """
    codes = empty_like(image, CODE)
    if not image.size:
        return codes
    values = contiguous(cast(image, kernel_dtype(image.dtype))).reshape(-1)
    inside = None if mask is None else contiguous(mask).reshape(-1).view(np.uint8)
    neighbours = _neighbours(connectivity, image.shape)
    if kernels_for(image).classify(values, inside, neighbours, minima, codes.reshape(-1)):
        refuse_nan(values.reshape(image.shape), mask, corner or (0,) * image.ndim)
    return codes


def having(codes: Block, bit: int) -> Block:
    """The voxels whose code has this bit, as the packed rows that `Components` takes."""
    return bits_for(codes).pack(contiguous(codes).reshape(-1, row_length(codes.shape)), bit)


@functools.lru_cache(maxsize=64)
def _neighbours(connectivity: Connectivity, shape: Shape) -> Neighbours:
    axes, strides = [axis for axis in connectivity.active if shape[axis] > 1], strides_of(shape)
    steps = []
    for offset in sorted(connectivity.offsets, key=lambda offset: (np.count_nonzero(offset), offset)):
        if all(n > 1 or not step for n, step in zip(shape, offset, strict=True)):
            sides = sum(1 << 2 * k + (offset[axis] > 0) for k, axis in enumerate(axes) if offset[axis])
            steps.append((int(strides @ offset), sides))
    lines = [(strides[axis], shape[axis]) for axis in axes]
    return Neighbours(np.array(lines, np.int64).reshape(-1, 2), np.array(steps, np.int64).reshape(-1, 2))
