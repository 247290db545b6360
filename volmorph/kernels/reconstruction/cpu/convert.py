"""Converts a block's values to the padded sort keys of `seed_and_mask.py` and back, in one pass each way."""

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.reconstruction.seed_and_mask import Frame, Summary
from volmorph.windows import Shape


def to_keys(seed: Block, mask: Block, frame: Frame, flip: int, bias: int) -> tuple[Block, Block, Summary]:
    key, info, geometry = mask.dtype.type, np.iinfo(mask.dtype), _geometry(frame)
    level, ceiling = (np.full(frame.size, info.min, key) for _ in range(2))
    arrays = read_only(seed), read_only(mask), level, ceiling

    def rows(first: int, last: int) -> Summary:
        ends = np.array([info.max, info.min] * 2, key)
        total = _to_keys(*arrays, geometry, frame.margin, key(flip), key(bias), ends, first, last)
        return Summary(ends, total)

    parts = over_range(rows, mask.size // geometry[0, -1], mask.nbytes)
    ends = np.array([part.ends for part in parts])
    ends = np.where([True, False] * 2, ends.min(axis=0), ends.max(axis=0))
    return level, ceiling, Summary(ends, sum(part.checksum for part in parts) % 2**32)


def from_keys(level: Block, frame: Frame, flip: int, bias: int) -> Block:
    bits, key, geometry = np.empty(frame.shape, level.dtype), level.dtype.type, _geometry(frame)
    arguments = level, bits.reshape(-1), geometry, frame.margin, key(flip), key(bias)
    over_range(
        lambda first, last: _from_keys(*arguments, first, last), bits.size // geometry[0, -1], bits.nbytes
    )
    return bits


def key_ranges(ceiling: Block, frame: Frame, batch: Shape) -> Block:
    keys = frame.voxels(ceiling)
    along = tuple(axis for axis in range(keys.ndim) if axis not in batch)
    return np.array([np.ravel(pick(axis=along)) for pick in (keys.min, keys.max)])


def _geometry(frame: Frame) -> Block:
    return np.array([frame.shape or (1,), frame.padded or (1,)], np.int64)


@inlined
def _row_start(geometry: Block, row: int) -> int:
    start, stride = 0, geometry[1, -1]
    for axis in range(geometry.shape[1] - 2, -1, -1):
        start += row % geometry[0, axis] * stride
        row //= geometry[0, axis]
        stride *= geometry[1, axis]
    return start


@kernel
def _to_keys(
    seed: Block,
    mask: Block,
    level: Block,
    ceiling: Block,
    geometry: Block,
    margin: int,
    flip: int,
    bias: int,
    ends: Block,
    first: int,
    last: int,
) -> int:
    narrow = mask.dtype.type  # numba widens integers, which would halve the lanes of the vectorised loop
    width, total = geometry[0, -1], np.int32(0)
    low, high, least, most = ends[0], ends[1], ends[2], ends[3]
    for row in range(first, last):
        source, target = np.uint64(row * width), np.uint64(margin + _row_start(geometry, row))
        for column in range(np.uint64(width)):
            start, limit = seed[source + column], mask[source + column]
            start = narrow(start ^ bias ^ (flip if start < 0 else narrow(0)))
            limit = narrow(limit ^ bias ^ (flip if limit < 0 else narrow(0)))
            level[target + column], ceiling[target + column] = min(start, limit), limit
            low, high, least, most = min(low, limit), max(high, limit), min(least, start), max(most, start)
            total = np.int32(total + _folded(start) + 3 * _folded(limit))
    ends[0], ends[1], ends[2], ends[3] = low, high, least, most
    return int(total)


@inlined
def _folded(key: int) -> int:
    return int(np.int32(key + (np.int64(key) >> 32)))


@kernel
def _from_keys(
    level: Block, bits: Block, geometry: Block, margin: int, flip: int, bias: int, first: int, last: int
) -> None:
    narrow, width = bits.dtype.type, geometry[0, -1]
    for row in range(first, last):
        source, target = np.uint64(margin + _row_start(geometry, row)), np.uint64(row * width)
        for column in range(np.uint64(width)):
            key = narrow(level[source + column] ^ bias)
            bits[target + column] = key ^ (flip if key < 0 else narrow(0))
