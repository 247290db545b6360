"""The launch arguments for `reduce.cuh`."""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cuda.launch import THREADS, VECTOR, is_aligned, resident_blocks
from volmorph.windows import ceil_div


def tile_arguments(values: Block, valid: Block | None) -> tuple[Any, ...]:
    """Return the first four arguments of `for_each_voxel`. Without a mask, the values stand in for it."""
    values = on_vector(values)
    return (
        values,
        values if valid is None else on_vector(valid),
        np.int32(valid is not None),
        np.int32(values.size),
    )


def on_vector(block: Block) -> Block:
    """Return the block, or a copy if it does not start on a vector."""
    return block if is_aligned(block) else block.copy()


def tile_blocks(values: Block, threads: int = THREADS) -> int:
    """Return the thread blocks for a reduction, in which a thread takes at least four vectors."""
    return resident_blocks(ceil_div(values.nbytes, 4 * VECTOR), threads)
