"""Launches `scan.cu`."""

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cuda.bits import pack
from volmorph.kernels.core.cuda.launch import THREADS, blocks_for, power_of_two
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.distance.cuda.lines import cut, kernel_of, offset_type, or_unused, weight_and_far
from volmorph.kernels.distance.metric import Metric
from volmorph.windows import Shape, ceil_div

_WORD = 32
_NARROWEST_ROW = 16
"""`pack` pads a row to 16 bytes. Narrower ones are taken as columns, whose words are not padded."""


def first_pass(
    x: Block, metric: Metric, axis: int, offsets: Block | None = None, *, joined: Block | None = None
) -> Block:
    """Return the field along an axis. `offsets`, aligned to a vector, gets the steps to each voxel's zero."""
    xp, number = runtime().xp, metric.dtype.type
    if joined is not None:
        return lowered_to_changes(xp.where(x, number(metric.far), number(0)), joined, metric, axis)
    return _scan(x, xp.empty(x.shape, metric.dtype), metric, axis, offsets)


def lowered_to_changes(field: Block, joined: Block, metric: Metric, axis: int) -> Block:
    """Lower a field, in place, to the way along each line to its nearest change of id."""
    return _scan(joined, field, metric, axis, None, True)


def _scan(x: Block, field: Block, metric: Metric, axis: int, offsets: Block | None, *variant: bool) -> Block:
    gpu, (outer, length, inner) = runtime(), x.shape
    reach = metric.reach((length - 1,) * len(metric.weights)).before[axis]
    results, numbers = (field, or_unused(offsets)), (np.int32(reach), *weight_and_far(metric, axis))
    if inner == 1 and length >= _NARROWEST_ROW:
        words = pack(x.view(np.uint8).reshape(outer, length), 0xFF).view(np.uint32)
        upper, height = _upper_levels(words, words.shape[1], x.shape)
        across = min(power_of_two(ceil_div(length, 4)), THREADS)
        stretches = ceil_div(length, 4 * across)
        blocks = stretches * max(blocks_for(outer * across * stretches) // stretches, 1)
        sizes = np.int64(outer), *map(np.int32, (length, words.shape[1], height, stretches))
        kernel = kernel_of("scan.cu", "scan_rows", metric, offset_type(offsets), *variant)
        gpu.launch(kernel, blocks, (across, THREADS // across), (words, upper, *results, *sizes, *numbers))
    else:
        lines, items = cut(x.shape, _WORD)
        words, pitch = gpu.xp.empty(items, np.uint32), ceil_div(length, _WORD)
        _pack_lines(x.view(np.uint8), x.shape, length, words, pitch)
        upper, height = _upper_levels(words, pitch, x.shape)
        kernel = kernel_of("scan.cu", "scan_columns", metric, offset_type(offsets), *variant)
        gpu.launch(
            kernel, blocks_for(items), (THREADS,), (words, upper, *results, lines, np.int32(height), *numbers)
        )
    return field


def _upper_levels(words: Block, pitch: int, shape: Shape) -> tuple[Block, int]:
    """Return the trees above the packed lines of a mask of `shape`, and how many words each has."""
    outer, length, inner = shape
    counts = [ceil_div(length, _WORD)]
    while counts[-1] > 1:
        counts.append(ceil_div(counts[-1], _WORD))
    height = sum(counts[1:])
    upper: Block = runtime().xp.empty(outer * height * inner, np.uint32)
    for level, count in enumerate(counts[:-1]):
        above = upper[sum(counts[1 : level + 1]) * inner :]
        _pack_lines(words, (outer, count, inner), pitch, above, height)
        words, pitch = above, height
    return upper, height


def _pack_lines(block: Block, shape: Shape, pitch: int, out: Block, out_pitch: int) -> None:
    lines, items = cut(shape, _WORD)
    arguments = block, out, lines, np.int32(pitch), np.int32(out_pitch)
    runtime().launch(
        specialise("scan.cu", "pack_lines", block.dtype), blocks_for(items), (THREADS,), arguments
    )
