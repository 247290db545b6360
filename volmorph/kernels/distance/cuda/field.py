"""Launches `field.cu`."""

import math
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cuda.launch import THREADS, blocks_for, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.distance.cuda.lines import cut, kernel_of, offset_type, or_unused, weight_and_far
from volmorph.kernels.distance.cuda.scan import lowered_to_changes
from volmorph.kernels.distance.cuda.transpose import transpose
from volmorph.kernels.distance.metric import NARROW, Ending, Kind, Metric
from volmorph.windows import ceil_div

ROWS_FIRST = True
"""Rows are scanned as bits, and then no other pass needs a transpose."""

ROWS = 8
"""Voxels of a line that a thread searches from at once."""
_SEGMENT = 128
"""The most voxels of a line that one thread of the search takes."""
_RADIUS = 48
"""The steps after which a search gives up, and leaves its line to the envelope."""
_OVERSHOOT = ROWS + 4
"""How far past its radius a search may read."""
_PLACE_BITS = 7
"""The bits of a search's key that hold a place: up to the radius and the overshoot, on either side."""
_SECTOR = 8
"""So many lines side by side fill the least that the GPU reads from its memory."""
_BUSY = 1024
"""About so many threads of these kernels run on a multiprocessor at a time."""
_FEWEST_BANDS = 4
"""Bands add a visit to each site, which fewer of them would not make up for."""
_UNENDED = "Unended"

_ENDING = np.dtype([("scale", "f8"), ("saturated", "f8"), ("root", "i4"), ("plain", "i4")])


def next_pass(
    field: Block,
    metric: Metric,
    axis: int,
    ending: Ending | None = None,
    offsets: Block | None = None,
    *,
    joined: Block | None = None,
) -> Block:
    """Extend a field along an axis.

    `offsets` gets the steps from each voxel to the one whose value it takes.
    """
    out: Block
    if joined is not None:
        out = lowered_to_changes(next_pass(field, metric, axis), joined, metric, axis)
        return finish(out, metric, ending) if ending else out
    if _is_coalesced(field):
        out = runtime().xp.empty(field.shape, ending.dtype if ending else field.dtype)
        _along_columns(field, out, offsets, metric, axis, ending)
    elif ending and ending.dtype.itemsize > field.itemsize:
        out = finish(next_pass(field, metric, axis, None, offsets), metric, ending)
    else:
        results = _transposed_pass(field, offsets, metric, axis, ending)
        out = runtime().xp.empty(field.shape, results.dtype)
        transpose(results, field.size // len(field), out)
    return out


def offsets_pass(field: Block, metric: Metric, axis: int, offsets: Block) -> None:
    """Do `next_pass` for its offsets alone."""
    if _is_coalesced(field):
        next_pass(field, metric, axis, None, offsets)
    else:
        _transposed_pass(field, offsets, metric, axis, None)


def finish(field: Block, metric: Metric, ending: Ending) -> Block:
    gpu = runtime()
    out: Block = gpu.xp.empty(field.shape, ending.dtype)
    arguments = field, out, np.int64(out.size), field.dtype.type(metric.far), _ending(metric, ending)
    kernel = specialise("field.cu", "finish", field.dtype, out.dtype)
    gpu.launch(kernel, blocks_for(out.size), (THREADS,), arguments)
    return out


def _is_coalesced(field: Block) -> bool:
    """Whether enough lines lie side by side, or they are too few or too short for a transpose to help."""
    outer, length, inner = field.shape
    return bool(inner >= _SECTOR or outer < _SECTOR or length * inner < 4 * _SECTOR)


def _transposed_pass(
    field: Block, offsets: Block | None, metric: Metric, axis: int, ending: Ending | None
) -> Block:
    """Put the first axis last for a pass. Returns the results in that order, in the field's own memory."""
    xp, (outer, length, inner) = runtime().xp, field.shape
    turned = xp.empty((1, length, inner * outer), field.dtype)
    transpose(field, outer, turned)
    results = field.reshape(-1).view(ending.dtype if ending else field.dtype)[: field.size]
    if offsets is None:
        _along_columns(turned, results, None, metric, axis, ending)
    else:
        turned_offsets = xp.empty(field.size, offsets.dtype)
        _along_columns(turned, results, turned_offsets, metric, axis, ending)
        transpose(turned_offsets, length * inner, offsets)
    return results


def _along_columns(
    field: Block, out: Block, offsets: Block | None, metric: Metric, axis: int, ending: Ending | None
) -> None:
    gpu, (outer, length, inner) = runtime(), field.shape
    types = ending.dtype if ending else _UNENDED, offset_type(offsets)
    numbers, how = weight_and_far(metric, axis), _ending(metric, ending)
    busy, radius, flags = _BUSY * gpu.multiprocessors, _radius(metric, axis, offsets is not None), None
    if radius > 0:
        flags = gpu.xp.zeros(outer * inner, np.uint8)
        lines, items = cut(field.shape, min(ROWS * ceil_div(field.size, ROWS * busy), _SEGMENT))
        arguments: tuple[Any, ...] = field, out, or_unused(offsets), flags, lines, np.int32(radius)
        kernel = kernel_of("field.cu", "search", metric, *types, ROWS)
        gpu.launch(kernel, blocks_for(items), (THREADS,), (*arguments, *numbers, how))
        # A search also gives up on a value that does not fit its key.
        if radius >= length and (offsets is None or metric.far < NARROW >> _PLACE_BITS):
            return
    chosen = or_unused(flags), np.int32(flags is None)
    # Each thread bisects the envelope of every band, so with more bands that would outweigh its own voxels.
    count = min(busy // (outer * inner), math.isqrt(length) // 4)
    is_banded = count >= _FEWEST_BANDS
    lines, items = cut(field.shape, ceil_div(length, count) if is_banded else length)
    bands = [gpu.xp.empty(size, np.int32) if is_banded else or_unused(None) for size in (field.size, items)]
    if is_banded:
        kernel = kernel_of("field.cu", "band_envelopes", metric)
        gpu.launch(kernel, blocks_for(items), (THREADS,), (field, *chosen, *bands, lines, *numbers))
    arguments = field, out, or_unused(offsets), *chosen, *bands, lines, *numbers, how
    gpu.launch(
        kernel_of("field.cu", "envelope", metric, *types, is_banded), blocks_for(items), (THREADS,), arguments
    )


def _radius(metric: Metric, axis: int, notes_offsets: bool) -> int:
    """Return how far a search may go without overflowing its integers, or 0 if it cannot tell ties."""
    if metric.dtype.kind == "f" or metric.kind != Kind.EUCLIDEAN:
        return 0 if notes_offsets else _RADIUS
    weight = int(metric.weight(axis)) << (_PLACE_BITS if notes_offsets else 0)
    return min(_RADIUS, math.isqrt(NARROW // weight) - _OVERSHOOT)


def _ending(metric: Metric, ending: Ending | None) -> Any:
    if ending is None:
        return struct(_ENDING, 1, 0, 0, 0)
    plain = ending.root and ending.scale == 1 and metric.far <= 2**24
    return struct(_ENDING, ending.scale, ending.saturated, ending.root, plain)
