"""Masks as bits, 64 voxels of a row to a word."""

from volmorph.kernels.core.blocks import Block, backend


def pack_rows(rows: Block) -> Block:
    """The words of a contiguous block's non-zero voxels."""
    # Every dtype is zero exactly when its bits are, but for the sign bit of a float.
    magnitude = 2 ** (8 * rows.itemsize - (rows.dtype.kind == "f")) - 1
    words: Block = backend(rows, "core", "bits").pack(rows.view(f"u{rows.itemsize}"), magnitude)
    return words
