"""Launches `bits.cu`. Packed rows are padded to whole vectors."""

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cuda.launch import THREADS, VECTOR, blocks_for, is_aligned
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.windows import ceil_div

_GROUPS_IN_WORD = 4


def pack(block: Block, magnitude: int) -> Block:
    gpu, width = runtime(), block.shape[-1]
    words: Block = gpu.xp.empty((*block.shape[:-1], 2 * ceil_div(width, 128)), np.uint64)
    size, groups = _GROUPS_IN_WORD * words.size, _GROUPS_IN_WORD * words.shape[-1]
    aligned = is_aligned(block) and width * block.itemsize % VECTOR == 0
    sizes = np.int64(size), np.int64(width), np.int64(groups)
    arguments = block, words, *sizes, np.int32(aligned), block.dtype.type(magnitude)
    gpu.launch(specialise("bits.cu", "pack", block.dtype), blocks_for(size), (THREADS,), arguments)
    return words


def unpack(words: Block, width: int) -> Block:
    gpu = runtime()
    block: Block = gpu.xp.empty((*words.shape[:-1], width), bool)
    sizes = np.int64(block.size), np.int64(width), np.int64(_GROUPS_IN_WORD * words.shape[-1])
    kernel = specialise("bits.cu", "unpack", width % 16 == 0)
    gpu.launch(kernel, blocks_for(ceil_div(block.size, 16)), (THREADS,), (words, block, *sizes))
    return block
