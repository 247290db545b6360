"""The later passes of a distance field, along the middle one of three axes.

A pass copies a *strip* at a time: a vector's worth of lines side by side, or one line if rows are shorter
than that. It tries `search.py`, which is quicker while distances are short, and else takes the strip's lines
through `envelope.py`. So its time is linear in the voxels, however long the distances.
"""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, kernel
from volmorph.kernels.core.cpu.simd import VECTOR, aligned, load, store
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.distance.cpu.arithmetic import as_bytes, numbers_of
from volmorph.kernels.distance.cpu.ending import finish
from volmorph.kernels.distance.cpu.envelope import (
    build_envelope,
    lower_to_changes,
    move_by_envelope,
    write_envelope,
)
from volmorph.kernels.distance.cpu.search import (
    STEPS,
    Strip,
    cut_at_changes,
    key_layout,
    move_by_keys,
    search,
    search_keys,
)
from volmorph.kernels.distance.metric import Ending, Metric
from volmorph.windows import ceil_div

_STEPS_A_LANE = 8
"""A search that takes more steps than this for each lane of a vector is slower than the envelope."""


def next_pass(
    field: Block, metric: Metric, axis: int, ending: Ending | None = None, *, joined: Block | None = None
) -> Block:
    _each_strip(field, joined, None, metric, axis, 0)
    return field if ending is None else finish(field, metric, ending, field.itemsize == ending.dtype.itemsize)


def feature_pass(field: Block, load: Block, metric: Metric, axis: int, missing: Any) -> None:
    """Do `next_pass` in place, and give each voxel the unsigned `load` of its nearest site, or `missing`."""
    _each_strip(field, None, load, metric, axis, missing)


def _each_strip(
    field: Block, joined: Block | None, load: Block | None, metric: Metric, axis: int, missing: Any
) -> None:
    """Run a pass in place, with the strips shared among threads."""
    outer, length, inner = field.shape
    lanes = VECTOR // field.itemsize
    pitch = lanes if inner >= lanes else 1
    radius = min(_STEPS_A_LANE * lanes, length)
    margin = (radius + STEPS) * pitch + lanes
    shape, size = (length, inner, pitch, margin, radius), length * pitch + 2 * margin
    bits, cap = key_layout(metric, axis, length)

    def strip_of(value: float) -> Block:
        strip = aligned(size, field.dtype)
        strip.fill(value)
        return strip

    def part(first: int, last: int) -> None:
        values, results = strip_of(metric.far), aligned(size, field.dtype)
        stack = np.empty((2, length), np.int64)
        cuts = keys = loads = None
        if joined is not None:
            cuts = as_bytes(joined), strip_of(metric.far), strip_of(metric.far)
        if load is not None:
            loads = load.reshape(-1), np.empty(length * pitch if cap else length, load.dtype), missing
            places = np.arange(length + lanes if cap else 0, dtype=field.dtype).repeat(pitch)
            keys = strip_of(cap << bits) if cap else places, places, bits, cap
        strips = values, results, stack, shape
        _spread(field.reshape(-1), cuts, loads, keys, *strips, *numbers_of(metric, axis), first, last)

    over_range(part, outer * ceil_div(inner, pitch), field.nbytes)


@kernel
def _spread(
    field: Block,
    cuts: tuple[Block, Block, Block] | None,
    loads: tuple[Block, Block, Any] | None,
    keys: tuple[Block, Block, int, int] | None,
    values: Block,
    results: Block,
    stack: Block,
    shape: Strip,
    kind: int,
    weight: Any,
    far: Any,
    first: int,
    last: int,
) -> None:
    """Extend the field on the strips from `first` to before `last`.

    Between ids, `cuts` holds `joined` and the two strips that `cut_at_changes` fills. In a feature transform,
    `loads` holds the load, a strip for it and `missing`, and `keys` holds a strip for the keys, the index of
    each place in its line, and the `key_layout`.
    """
    length, inner, pitch, margin, _ = shape
    strips = -(-inner // pitch)
    for strip in range(first, last):
        column = strip % strips * pitch
        start, width = strip // strips * length * inner + column, min(pitch, inner - column)
        if width < pitch:
            values[margin : margin + length * pitch] = 0  # idle lanes end their search at once
        _copy(field, start, inner, values, margin, pitch, length, width)
        if loads is not None and keys is not None:
            is_found = search_keys(values, keys, results, shape, weight, far)
            if is_found:
                _copy(loads[0], start, inner, loads[1], 0, pitch, length, width)
                move_by_keys(loads[0][start:], loads[1], loads[2], results, keys[2], shape, width, far)
        elif cuts is not None:
            cut_at_changes(values, cuts, start, width, shape)
            is_found = search(values, cuts[1], cuts[2], results, shape, kind, weight)
        else:
            is_found = search(values, values, values, results, shape, kind, weight)
        for lane in range(0 if is_found else width):
            own, out = values[margin + lane :], results[lane:]
            top = build_envelope(own, pitch, length, stack, kind, weight, far)
            write_envelope(own, out, pitch, length, stack, top, kind, weight, far)
            if cuts is not None:
                lower_to_changes(cuts[0][start + lane :], out, shape, kind, weight)
            if loads is not None:
                line, scratch = loads[0][start + lane :], loads[1][:length]
                move_by_envelope(line, inner, scratch, out, pitch, stack, top, far, loads[2])
        _copy(results, 0, pitch, field, start, inner, length, width)


@inlined
def _copy(
    source: Block, at: int, step: int, target: Block, to: int, stride: int, length: int, width: int
) -> None:
    if width * source.itemsize == VECTOR:
        for i in range(length):
            store(target, to + i * stride, load(source, at + i * step, VECTOR))
    elif step == 1 and stride == 1:
        taken, given = source[at : at + length], target[to : to + length]
        for i in range(length):
            given[i] = taken[i]
    else:
        for i in range(length):
            for lane in range(width):
                target[np.uint64(to + i * stride + lane)] = source[np.uint64(at + i * step + lane)]
