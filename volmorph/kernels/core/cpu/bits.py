"""Packs a mask into words of 64 voxels and back. Each word costs one vector comparison or expansion."""

import numpy as np

from volmorph.kernels.core.blocks import BOOL, Block, host_block
from volmorph.kernels.core.cpu.jit import kernel, read_only
from volmorph.kernels.core.cpu.simd import gather_64, spread_64, store
from volmorph.kernels.core.threads import over_range
from volmorph.windows import ceil_div


def pack(block: Block, magnitude: int) -> Block:
    width = block.shape[-1]
    words = np.empty((*block.shape[:-1], ceil_div(width, 64)), np.uint64)
    voxels = read_only(block)
    rows, mask = words.reshape(-1, words.shape[-1]), block.dtype.type(magnitude)
    over_range(lambda first, last: _pack(voxels, rows, width, mask, first, last), len(rows), block.nbytes)
    return words


def unpack(words: Block, width: int) -> Block:
    block = host_block((*words.shape[:-1], width), BOOL)
    voxels, rows = block.reshape(-1).view(np.uint8), words.reshape(-1, words.shape[-1])
    over_range(lambda first, last: _unpack(rows, voxels, width, first, last), len(rows), block.nbytes)
    return block


@kernel
def _pack(voxels: Block, rows: Block, width: int, magnitude: int, first: int, last: int) -> None:
    for row in range(first, last):
        for column in range(rows.shape[1]):
            at = row * width + 64 * column
            # Running into the next row is harmless: the bits after a row's end mean nothing.
            if at + 64 <= len(voxels):
                rows[row, column] = gather_64(voxels, at, magnitude)
            else:
                word = np.uint64(0)
                for bit in range(len(voxels) - at):
                    word |= np.uint64(voxels[at + bit] & magnitude != 0) << np.uint64(bit)
                rows[row, column] = word


@kernel
def _unpack(rows: Block, voxels: Block, width: int, first: int, last: int) -> None:
    for row in range(first, last):
        for column in range(rows.shape[1]):
            at, word = row * width + 64 * column, rows[row, column]
            # What spills into the next row is overwritten, provided that this thread writes that row.
            if at + 64 <= last * width:
                store(voxels, at, spread_64(word))
            else:
                for bit in range(min(width - 64 * column, 64)):
                    voxels[at + bit] = word >> np.uint64(bit) & np.uint64(1)
