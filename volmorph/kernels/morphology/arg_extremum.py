"""An extremum over a footprint, together with where it came from, which is all that its gradient needs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, array_module, contiguous, index_dtype
from volmorph.kernels.core.border import Border
from volmorph.kernels.morphology.backend import kernels_for


class Winners(NamedTuple):
    """Each window's extremum and where it came from. Every array has the shape of the images."""

    values: Block
    voxels: Block
    """The winner's flat index; the number of voxels if it is the border's constant, or there is none."""
    cells: Block | None
    """Its row in the offsets, as int32; the number of rows if there is none."""


def winners(
    images: Block,
    offsets: NDArray[np.int64],
    heights: NDArray[Any],
    border: Border,
    maximum: bool,
    cells: bool,
) -> Winners:
    """Find the extremum of `images[image, i + offset] + height`, for float images of up to three axes.

    NaN wins, and among equals the first offset does.
    """
    xp, missing = array_module(images), 4 - images.ndim
    found = Winners(
        xp.empty(images.shape, images.dtype),
        xp.empty(images.shape, index_dtype(images.size)),
        xp.empty(images.shape, np.int32) if cells else None,
    )
    if images.size:
        kernels_for(images).arg_extremum(
            contiguous(images).reshape(len(images), *(1,) * missing, *images.shape[1:]),
            np.hstack([np.zeros((len(offsets), missing), np.int64), offsets]),
            np.ascontiguousarray(heights, images.dtype),
            border,
            maximum,
            found,
        )
    return found
