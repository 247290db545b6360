"""Launches `transpose.cu`."""

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cuda.launch import THREADS, WARP
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.windows import ceil_div

SIDE = 64
"""A row of a tile fills a cache line even with voxels of two bytes."""


def transpose(block: Block, rows: int, out: Block) -> None:
    """Write the transpose of a contiguous block, taken as a matrix of so many rows, to another as large."""
    columns = block.size // rows
    across = ceil_div(columns, SIDE)
    kernel = specialise("transpose.cu", "transpose", np.dtype(f"u{block.itemsize}"), SIDE)
    arguments = block, out, np.int64(rows), np.int64(columns), np.uint32(across)
    runtime().launch(kernel, ceil_div(rows, SIDE) * across, (WARP, THREADS // WARP), arguments)
