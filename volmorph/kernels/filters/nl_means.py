"""Non-local means on one block, for every dtype, from the kernels of either back end."""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, array_module, empty_like
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.filters.batch_first import batch_first, restored
from volmorph.kernels.filters.feature_backend import Search, kernels_for
from volmorph.windows import Shape

TILE = (8, 16, 64)
"""The most voxels that either back end takes together along each axis."""


def nl_means(axes: Shape, search: Search, working: DType, dtype: DType, block: Block) -> Block:
    """Denoise along up to three sorted `axes`, which are the last ones of `search`. Integers are rounded."""
    if not block.size:
        return empty_like(block, dtype)
    values = cast(batch_first(block, axes), working).reshape(_arranged(block.shape, axes))
    out = empty_like(values, working)
    kernels_for(block).nl_means(values, out, search)
    del values
    if dtype.kind == "f":
        return restored(cast(out, dtype), block.shape, axes)
    array_module(out).rint(out, out=out)
    # A mean lies among its terms, so it needs no saturating where those all fit, and are exact as floats.
    fits = np.can_cast(block.dtype, dtype) and block.itemsize < working.itemsize
    return restored(out.astype(dtype) if fits else cast(out, dtype), block.shape, axes)


def padding_bytes(axes: Shape, search: Search, working: DType, shape: Shape) -> int:
    """Return the bytes of a block's padding on a GPU, or of a tile's scratch on the CPU, if that is more."""
    entries, *lengths = _arranged(shape, axes)
    halos = [2 * distance + cells - 1 for distance, cells in zip(search.distances, search.cells, strict=True)]
    padded = entries * math.prod(n + halo for n, halo in zip(lengths, halos, strict=True))
    tile = [n + halo for n, halo in zip(TILE, halos, strict=True)]
    scratch = tile[0] * tile[1] * (tile[2] + 32) + 2**17
    return max(padded - math.prod(shape), scratch) * working.itemsize


def _arranged(shape: Shape, axes: Shape) -> Shape:
    """Return four axes. A batch of images is one volume, with a search of one plane."""
    entries = math.prod(n for axis, n in enumerate(shape) if axis not in axes)
    return (1, 1, entries, *(shape[axis] for axis in axes))[-4:]
