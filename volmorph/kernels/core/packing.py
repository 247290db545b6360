"""Packs masks into bits, 64 voxels of a row to a word, and unpacks them."""

from volmorph.kernels.core.backend import kernels_for
from volmorph.kernels.core.blocks import Block


def pack_rows(rows: Block) -> Block:
    """Return the rows of a contiguous block as words, with a set bit for each non-zero voxel."""
    # Every dtype is zero exactly when its bits are, but for the sign bit of a float.
    magnitude = 2 ** (8 * rows.itemsize - (rows.dtype.kind == "f")) - 1
    return kernels_for(rows).pack(rows.view(f"u{rows.itemsize}"), magnitude)


def unpack_rows(words: Block, width: int) -> Block:
    """Return the mask, `width` voxels wide, that rows of words hold."""
    return kernels_for(words).unpack(words, width)
