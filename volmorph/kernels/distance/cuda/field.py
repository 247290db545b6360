"""Launches `field.cu`."""

import math
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cuda.bits import pack
from volmorph.kernels.core.cuda.launch import THREADS, blocks_for, power_of_two, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import Kernel, specialise
from volmorph.kernels.distance.metric import NARROW, Ending, Kind, Metric
from volmorph.windows import ceil_div

ROWS_FIRST = True
"""Rows are scanned as bits, and then every other pass is coalesced."""

ROWS = 8
"""Voxels of a line that a thread searches from at once."""
_SEGMENT = 128
_RADIUS = 48
_OVERSHOOT = ROWS + 4
"""How far past its radius a search may read."""
_WIDEST_SCAN = 8192
"""Each thread scans its row's words by itself, which on wider rows without a zero would not be linear."""
_UNENDED = "Unended"

_LINES = np.dtype([("count", "i8"), ("inner", "i8"), ("length", "i4"), ("segment", "i4")])
_ENDING = np.dtype([("scale", "f8"), ("saturated", "f8"), ("root", "i4"), ("plain", "i4")])


def first_pass(x: Block, metric: Metric, axis: int) -> Block:
    gpu, (rows, length, inner) = runtime(), x.shape
    field: Block = gpu.xp.empty(x.shape, metric.dtype)
    if inner == 1 and length <= _WIDEST_SCAN:
        words = pack(x.view(np.uint8).reshape(rows, length), 0xFF)
        across = min(power_of_two(ceil_div(length, 4)), THREADS)
        sizes = np.int64(rows), np.int32(length), np.int32(2 * words.shape[-1])
        arguments: tuple[Any, ...] = (words, field, *sizes, *_numbers(metric, axis))
        gpu.launch(
            _kernel("scan_rows", metric), blocks_for(rows * across), (across, THREADS // across), arguments
        )
    else:
        arguments = x, field, _lines(x), *_numbers(metric, axis)
        gpu.launch(_kernel("scan_columns", metric), blocks_for(rows * inner), (THREADS,), arguments)
    return field


def next_pass(field: Block, metric: Metric, axis: int, ending: Ending | None = None) -> Block:
    gpu, (outer, length, inner) = runtime(), field.shape
    out: Block = gpu.xp.empty(field.shape, ending.dtype if ending else field.dtype)
    flags, radius = None, _radius(metric, axis)
    if radius > 0:
        flags = gpu.xp.zeros(outer * inner, np.uint8)
        kernel = _kernel("search", metric, ending.dtype if ending else _UNENDED, ROWS)
        arguments = field, out, flags, _lines(field), np.int32(radius), *_numbers(metric, axis)
        blocks = blocks_for(outer * inner * ceil_div(length, _SEGMENT))
        gpu.launch(kernel, blocks, (THREADS,), (*arguments, _ending(metric, ending)))
    if radius < length:
        _envelope(field, out, flags, None, 0, metric, axis, ending)
    return out


def feature_pass(field: Block, load: Block, metric: Metric, axis: int, missing: Any) -> tuple[Block, Block]:
    out, moved = (runtime().xp.empty(x.shape, x.dtype) for x in (field, load))
    _envelope(field, out, None, (load, moved), missing, metric, axis, None)
    return out, moved


def finish(field: Block, metric: Metric, ending: Ending) -> Block:
    gpu = runtime()
    out: Block = gpu.xp.empty(field.shape, ending.dtype)
    arguments = field, out, np.int64(out.size), field.dtype.type(metric.far), _ending(metric, ending)
    kernel = specialise("field.cu", "end_all", field.dtype, out.dtype)
    gpu.launch(kernel, blocks_for(out.size), (THREADS,), arguments)
    return out


def _envelope(
    field: Block,
    out: Block,
    flags: Block | None,
    loads: tuple[Block, Block] | None,
    missing: Any,
    metric: Metric,
    axis: int,
    ending: Ending | None,
) -> None:
    gpu = runtime()
    stacks = gpu.xp.empty(field.size, np.int64)
    kernel = _kernel(
        "envelope", metric, out.dtype if ending else _UNENDED, loads[0].dtype if loads else _UNENDED
    )
    # What a kernel does not read is stood in for by the stacks.
    chosen = stacks if flags is None else flags, np.int32(flags is None)
    arguments = field, out, *chosen, stacks, *(loads or (stacks, stacks)), np.uint64(missing), _lines(field)
    blocks = blocks_for(field.size // field.shape[1])
    gpu.launch(kernel, blocks, (THREADS,), (*arguments, *_numbers(metric, axis), _ending(metric, ending)))


def _radius(metric: Metric, axis: int) -> int:
    """Return how far a search may go without overflowing its integers."""
    if metric.dtype.kind == "f" or metric.kind != Kind.EUCLIDEAN:
        return _RADIUS
    return min(_RADIUS, math.isqrt(NARROW // int(metric.weight(axis))) - _OVERSHOOT)


def _kernel(name: str, metric: Metric, *arguments: Any) -> Kernel:
    return specialise("field.cu", name, f"Kind::{metric.kind.name}", metric.dtype, *arguments)


def _lines(block: Block) -> Any:
    outer, length, inner = block.shape
    return struct(_LINES, outer * inner, inner, length, _SEGMENT)


def _numbers(metric: Metric, axis: int) -> tuple[Any, Any]:
    return metric.dtype.type(metric.weight(axis)), metric.dtype.type(metric.far)


def _ending(metric: Metric, ending: Ending | None) -> Any:
    if ending is None:
        return struct(_ENDING, 1, 0, 0, 0)
    plain = ending.root and ending.scale == 1 and metric.far <= 2**24
    return struct(_ENDING, ending.scale, ending.saturated, ending.root, plain)
