"""Launches `convert.cu`."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, DType, index_dtype
from volmorph.kernels.core.cuda.launch import MOST_AXES, THREADS, blocks_for, resident_blocks, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.reconstruction.seed_and_mask import Frame, Summary
from volmorph.windows import Shape

_FRAME = np.dtype([("sizes", "i8", 3), ("lengths", "i8", (2, MOST_AXES))])
_RANGE_RUN = 16
"""The fewest keys that are worth a thread of `key_ranges`."""


def wide_dtype(key: DType) -> DType:
    """Return the narrowest dtype that holds a key and has atomic operations."""
    return np.promote_types(key, np.int32)


def to_keys(seed: Block, mask: Block, frame: Frame, flip: int, bias: int) -> tuple[Block, Block, Summary]:
    gpu, key, wide = runtime(), mask.dtype, wide_dtype(mask.dtype)
    level, ceiling = (gpu.xp.empty(frame.size, key) for _ in range(2))
    lowest = np.iinfo(key).min
    seen = gpu.xp.full(5, lowest, wide)
    blocks = resident_blocks(frame.size)
    arguments = seed, mask, level, ceiling, _struct(frame), key.type(flip), key.type(bias), seen
    kernel = specialise("convert.cu", "to_keys", key, wide, index_dtype(frame.size))
    gpu.launch(kernel, blocks, (THREADS,), arguments)
    low, high, least, most, total = gpu.download(seen).tolist()
    return level, ceiling, Summary(np.array([~low, high, ~least, most], key), (total - lowest) % 2**32)


def from_keys(level: Block, frame: Frame, flip: int, bias: int) -> Block:
    gpu, key = runtime(), level.dtype
    bits: Block = gpu.xp.empty(frame.shape, key)
    kernel = specialise("convert.cu", "from_keys", key, index_dtype(frame.size))
    arguments = level, bits, _struct(frame), key.type(flip), key.type(bias)
    gpu.launch(kernel, blocks_for(frame.size), (THREADS,), arguments)
    return bits


def key_ranges(ceiling: Block, frame: Frame, batch: Shape) -> NDArray[Any]:
    gpu, key, wide = runtime(), ceiling.dtype, wide_dtype(ceiling.dtype)
    seen = gpu.xp.full((math.prod(frame.shape[axis] for axis in batch), 2), np.iinfo(key).min, wide)
    kernel = specialise("convert.cu", "key_ranges", key, wide, index_dtype(frame.size))
    arguments = ceiling, _struct(frame), np.uint64(sum(1 << axis for axis in batch)), seen
    gpu.launch(kernel, resident_blocks(frame.size // _RANGE_RUN), (THREADS,), arguments)
    inverted, greatest = gpu.download(seen).T
    return np.array([~inverted, greatest], key)


def _struct(frame: Frame) -> NDArray[Any]:
    unused = (1,) * (MOST_AXES - len(frame.shape))
    sizes = frame.size, frame.margin, len(frame.shape)
    return struct(_FRAME, sizes, (frame.shape + unused, frame.padded + unused))
