"""Numbers the distinct values of an image, so that a flood can keep one queue for each.

Values of one byte are their own numbers, and so are those of two in a large image. Others go through a hash
table, which takes one pass if they are as few as a distance map's. If they are many, the image is sorted.
"""

import numpy as np

from volmorph.kernels.core.blocks import Block, host_block, index_dtype
from volmorph.kernels.core.cpu.jit import kernel, read_only
from volmorph.kernels.core.sort_keys import signed
from volmorph.kernels.watershed.costs import levels_of

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LEAST_FOR_ALL = 2**20
"""From so many voxels on, it pays to have a queue for every value of two bytes."""
_MOST_BITS = 21
"""A larger table misses the caches so often that sorting is as fast."""


def numbered(image: Block) -> tuple[Block, Block]:
    """Return an unsigned number for each voxel, flat, and the level that each number stands for."""
    if image.itemsize == 1 or (image.itemsize == 2 and image.size >= _LEAST_FOR_ALL):
        unsigned = np.dtype(f"u{image.itemsize}")
        every = np.arange(2 ** (8 * image.itemsize)).astype(unsigned)
        return read_only(image.view(unsigned)), levels_of(every.view(image.dtype))
    bits, index = read_only(signed(image)), index_dtype(image.size)
    numbers = host_block((image.size,), np.dtype(f"u{index.itemsize}"))
    size = min(max(image.size.bit_length() - 3, 8), _MOST_BITS)
    values = np.empty(2 ** (size - 1), bits.dtype)
    if (count := _hash(bits, np.full(2**size, -1, np.int32), 64 - size, values, numbers)) >= 0:
        return read_only(numbers), levels_of(values[:count].view(image.dtype))
    levels, places = _sorted(levels_of(image.reshape(-1)))
    count = _number_sorted(levels, places, numbers)
    return read_only(numbers), levels[:count].copy()


def _sorted(levels: Block) -> tuple[Block, Block]:
    """The levels in increasing order, and where each was."""
    if levels.itemsize == 8 or levels.size >= 2**31 or not np.little_endian:
        places = levels.argsort()
        return levels[places], places
    pairs = np.empty((levels.size, 2), np.int32)  # as one word, they sort several times faster
    pairs[:, 0], pairs[:, 1] = np.arange(levels.size, dtype=np.int32), levels
    pairs.view(np.int64).reshape(-1).sort()
    return pairs[:, 1], pairs[:, 0]


@kernel
def _hash(bits: Block, table: Block, shift: int, values: Block, numbers: Block) -> int:
    """Number the values by a hash table. Returns how many there are, or -1 if they are too many."""
    count, wrap = 0, np.uint64(len(table) - 1)
    for voxel in range(len(bits)):
        value = bits[voxel]
        slot = np.uint64(value) * _GOLDEN >> np.uint64(shift)
        number = table[slot]
        while number >= 0 and values[np.uint64(number)] != value:
            slot = slot + np.uint64(1) & wrap
            number = table[slot]
        if number < 0:
            if count == len(values):
                return -1
            table[slot] = number = count
            values[count] = value
            count += 1
        numbers[voxel] = number
    return count


@kernel
def _number_sorted(levels: Block, places: Block, numbers: Block) -> int:
    """Moves the distinct levels to the front, and returns how many they are."""
    last = 0
    for k in range(len(levels)):
        level = levels[k]
        last += level != levels[np.uint64(last)]
        levels[np.uint64(last)] = level
        numbers[np.uint64(places[k])] = last
    return last + 1
