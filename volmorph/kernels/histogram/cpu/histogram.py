"""Counting voxels and finding their range, each in one pass over a flat tile.

Among equal bins, a voxel's bin is computed from its value, and checked against an edge only where rounding
could matter. Uneven bins take a binary search.
"""

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.sort_keys import Keying
from volmorph.kernels.histogram.bins import Bins

_BATCH = 512


def add_value_counts(values: Block, valid: Block | None, counts: Block) -> None:
    _count_values(read_only(values), optional(valid), counts)


def key_range(bits: Block, valid: Block | None, keying: Keying) -> tuple[int, int]:
    info = np.iinfo(bits.dtype)
    found = np.array([info.max, info.min], bits.dtype)
    _key_range(read_only(bits), optional(valid), *map(bits.dtype.type, keying), found)
    return int(found[0]), int(found[1])


def add_bin_counts(values: Block, valid: Block | None, bins: Bins, counts: Block) -> None:
    compared, guesses = np.empty(_BATCH, bins.starts.dtype), np.empty(_BATCH, np.int32)
    _count_bins(read_only(values), optional(valid), *bins, compared, guesses, counts)


def optional(valid: Block | None) -> Block | None:
    """Return a mask as kernels take it: read-only, or None if every voxel counts."""
    return None if valid is None else read_only(valid)


@kernel
def _count_values(values: Block, valid: Block | None, counts: Block) -> None:
    for at in range(len(values)):
        counts[values[at]] += 1 if valid is None else valid[at] != 0


@kernel
def _key_range(bits: Block, valid: Block | None, flip: int, bias: int, exponent: int, found: Block) -> None:
    narrow = bits.dtype.type  # numba widens integers, which would halve the lanes of the vectorised loop
    low, high = most, least = found[0], found[1]
    for at in range(len(bits)):
        value = bits[at]
        key = narrow(value ^ bias ^ (flip if value < 0 else narrow(0)))
        counted = (exponent == 0) | (narrow(value & exponent) != exponent)
        if valid is not None:
            counted &= valid[at] != 0
        low, high = min(low, key if counted else most), max(high, key if counted else least)
    found[0], found[1] = low, high


@kernel
def _count_bins(
    values: Block,
    valid: Block | None,
    starts: Block,
    top: float,
    scale: float,
    margin: float,
    compared: Block,
    guesses: Block,
    counts: Block,
) -> None:
    """The arithmetic of a batch is vectorised; only the increments, and rare searches, are not."""
    real, bottom = starts.dtype.type, starts[0]
    for first in range(0, len(values), _BATCH):
        batch = values[first : first + _BATCH]
        for at in range(len(batch)):
            value = compared[at] = real(batch[at])
            position = (value - bottom) * scale
            fraction = position - np.floor(position)
            certain = (value >= bottom) & (value <= top) & (fraction > margin) & (fraction < real(1) - margin)
            guesses[at] = np.int32(position if certain else real(-1))
        for at in range(len(batch)):
            if valid is not None and not valid[np.uint64(first + at)]:
                continue
            if guesses[at] >= 0:
                counts[np.uint32(guesses[at])] += 1
            elif scale and bottom <= compared[at] <= top:
                nearest = min(int((compared[at] - bottom) * scale + 0.5), len(starts) - 1)
                counts[nearest - (compared[at] < starts[nearest])] += 1
            elif bottom <= compared[at] <= top:
                counts[reached(starts, compared[at]) - 1] += 1


@inlined
def reached(starts: Block, value: float) -> int:
    """How many of the increasing `starts` are at most `value`."""
    low, high = 0, len(starts)
    while low < high:
        middle = (low + high) >> 1
        if starts[middle] <= value:
            low = middle + 1
        else:
            high = middle
    return low
