"""Launches `classes.cu`."""

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cuda.launch import THREADS, VECTOR, blocks_for
from volmorph.kernels.core.cuda.reduce import on_vector, tile_arguments, tile_blocks
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.core.digit_sums import FLOAT_DIGITS
from volmorph.windows import ceil_div

GROUP = 4


def classify(values: Block, starts: Block, out: Block) -> None:
    gpu = runtime()
    arguments = on_vector(values), gpu.upload_table(starts), np.int32(len(starts)), np.int64(values.size), out
    blocks = blocks_for(ceil_div(values.nbytes, VECTOR))
    gpu.launch(specialise("classes.cu", "classify", values.dtype), blocks, (THREADS,), arguments)


def class_sums(values: Block, valid: Block | None, starts: Block) -> Block:
    gpu, blocks = runtime(), tile_blocks(values)
    kernel = specialise("classes.cu", "class_sums", values.dtype, GROUP)
    arguments = *tile_arguments(values, valid), gpu.upload_table(starts), np.int32(len(starts))
    found = gpu.xp.empty((blocks, GROUP, 2 + FLOAT_DIGITS), np.int64)
    groups = []
    for first in range(0, len(starts) + 1, GROUP):
        gpu.launch(kernel, blocks, (THREADS,), (*arguments, np.int32(first), found))
        groups.append(np.array(gpu.download(found)))
    return np.concatenate(groups, axis=1)[:, : len(starts) + 1]
