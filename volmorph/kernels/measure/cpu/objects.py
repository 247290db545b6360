"""The records of a tile's objects, run by run.

Comparing 64 voxels at a time with their predecessors finds the runs of equal labels. A hash table with
linear probing leads from a run's id to its record, and the run's share of the box and of the coordinate
sums follows from its ends. Its intensities are summed as differences from the first of them, and pooled
with the record's as in `measure/tables.py`. The cost is one comparison a voxel and one look-up a run, and
with intensity a few operations for each voxel of an object.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from volmorph.kernels.core.blocks import Block, contiguous, crop
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.cpu.simd import trailing_zeros
from volmorph.kernels.core.devices import to_device
from volmorph.kernels.core.sort_keys import Keying
from volmorph.kernels.measure.tables import LEAST, MOST, widened
from volmorph.windows import stretch, tiles

BATCH = 2**18
"""Voxels whose runs are held at a time."""
_LONGEST = 1024
"""Runs are cut to this length, which bounds the cancellation if the first intensity is an outlier."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def records(labels: Block, intensity: Block | None = None) -> Block:
    room, rank = min(labels.size, BATCH), labels.ndim
    edges, ids = np.empty(room + 1, np.int32), np.empty(room, np.int64)
    values = np.empty(0) if intensity is None else np.empty(room, widened(intensity.dtype))
    flip, bias, _ = Keying.of(values.dtype)
    found = np.empty((0, 2 + 3 * rank + 4 * (intensity is not None)), np.int64)
    used = 0
    for window in tiles(labels.shape, stretch(labels.shape, BATCH)):
        batch = contiguous(to_device(crop(labels, window), False))
        runs = _find_runs(read_only(batch).view(f"u{batch.itemsize}"), edges, ids)
        if runs == 1 and not ids[0]:
            continue
        if used + runs > len(found):
            found, before = np.empty((1 << (used + runs).bit_length(), found.shape[1]), np.int64), found
            found[:used] = before[:used]
            slots = np.zeros(2 * len(found), np.int32)
            _index(found, used, slots)
        if intensity is not None:
            with np.errstate(invalid="ignore"):  # a signalling NaN
                values[: batch.size].reshape(batch.shape)[...] = to_device(crop(intensity, window), False)
        place = np.array([(span.start, span.stop, span.start) for span in window], np.int64)
        used = _add_runs(edges, ids[:runs], place, values.view(np.int64), flip, bias, slots, found, used)
    return found[:used]


@intrinsic
def _changes(_: Any, array: Any, index: Any) -> Any:
    """A word whose bit `k` tells whether `array[index + k]` differs from the element before it."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        vector = ir.VectorType(context.get_value_type(array.dtype), 64)
        starts = [builder.gep(data, [builder.sub(args[1], args[1].type(back))]) for back in (0, 1)]
        pair = [builder.load(builder.bitcast(at, vector.as_pointer()), align=1, typ=vector) for at in starts]
        return builder.bitcast(builder.icmp_unsigned("!=", *pair), ir.IntType(64))

    return types.uint64(array, types.intp), generate


@kernel
def _find_runs(labels: Block, edges: Block, ids: Block) -> int:
    """Run `k` has `ids[k]` from `edges[k]` to `edges[k + 1]`. It may go on into the next row."""
    edges[0], ids[0] = 0, labels[0]
    runs, whole = 1, len(labels) - (len(labels) - 1) % 64
    for first in range(1, whole, 64):
        changes = _changes(labels, first)
        while changes:
            at = np.uint64(first) + trailing_zeros(changes)
            edges[np.uint64(runs)], ids[np.uint64(runs)] = at, labels[at]
            runs += 1
            changes &= changes - np.uint64(1)
    for last in range(whole, len(labels)):
        if labels[last] != labels[last - 1]:
            edges[runs], ids[runs] = last, labels[last]
            runs += 1
    edges[runs] = len(labels)
    return runs


@inlined
def _slot(label: int, slots: Block, found: Block) -> Any:
    """The slot that holds one more than the number of the label's record, or the empty one that will."""
    mixed, last = np.uint64(label) * _MIXER, np.uint64(len(slots) - 1)
    slot = ((mixed ^ (mixed >> np.uint64(32))) * _MIXER >> np.uint64(32)) & last
    while slots[slot] and found[np.uint64(slots[slot] - 1), 0] != label:
        slot = (slot + np.uint64(1)) & last
    return slot


@kernel
def _index(found: Block, used: int, slots: Block) -> None:
    for number in range(used):
        slots[_slot(found[number, 0], slots, found)] = number + 1


@kernel
def _add_runs(
    edges: Block,
    ids: Block,
    place: Block,
    bits: Block,
    flip: int,
    bias: int,
    slots: Block,
    found: Block,
    used: int,
) -> int:
    """Add runs to their records. `place` has each axis's start, stop and current row. Returns the count."""
    rank = len(place)
    left, width = place[rank - 1, 0], place[rank - 1, 1] - place[rank - 1, 0]
    row = 0
    for run in range(len(ids)):
        label = ids[run]
        if not label:
            continue
        slot = _slot(label, slots, found)
        if not slots[slot]:
            _begin(found[used], label, rank)
            used += 1
            slots[slot] = used
        record = found[np.uint64(slots[slot] - 1)]
        start, end = np.int64(edges[run]), np.int64(edges[run + 1])
        while start < end:
            while start >= row + width:
                row += width
                _next_row(place)
            length = min(end - start, row + width - start, _LONGEST)
            if len(bits):
                _add_intensities(record, bits, start, length, flip, bias)
            record[1] += length
            for axis in range(rank - 1):
                _add_span(record, axis, rank, place[axis, 2], 1, place[axis, 2] * length)
            column = left + start - row
            _add_span(record, rank - 1, rank, column, length, (2 * column + length - 1) * length >> 1)
            start += length
    return used


@inlined
def _begin(record: Block, label: int, rank: int) -> None:
    record[0] = label
    for word in range(1, len(record)):
        record[word] = MOST if 2 <= word < 2 + rank else 0


@inlined
def _next_row(place: Block) -> None:
    for axis in range(len(place) - 2, -1, -1):
        place[axis, 2] += 1
        if place[axis, 2] < place[axis, 1]:
            return
        place[axis, 2] = place[axis, 0]


@inlined
def _add_span(record: Block, axis: int, rank: int, start: int, length: int, total: int) -> None:
    first, second = np.uint64(2 + axis), np.uint64(2 + rank + axis)
    record[first], record[second] = min(record[first], start), max(record[second], start + length)
    record[np.uint64(2 + 2 * rank + axis)] += total


@inlined
def _add_intensities(record: Block, bits: Block, start: int, length: int, flip: int, bias: int) -> None:
    """Pool a run's intensities into a record, whose count must not include the run yet."""
    low, high, total, squares = MOST, LEAST, 0.0, 0.0
    first = _swap(bits[np.uint64(start)], flip, bias)
    for at in range(start, start + length):
        key = _swap(bits[np.uint64(at)], flip, bias)
        low, high = min(low, key), max(high, key)
        difference = _minus(key, first, flip)
        total += difference
        squares += difference * difference
    mean = total / length
    excess, squares = mean - _minus(low, first, flip), squares - total * mean
    words, before = record[len(record) - 4 :], record[1]
    if before:
        least = min(low, words[0])
        earlier = _real(words[2]) + _minus(words[0], least, flip)
        step = excess + _minus(low, least, flip) - earlier
        share = length / (before + length)
        excess, squares = earlier + step * share, _real(words[3]) + squares + step * step * share * before
        low, high = least, max(high, words[1])
    words[0], words[1] = low, high
    words[2], words[3] = np.float64(excess).view(np.int64), np.float64(squares).view(np.int64)


@inlined
def _swap(bits: int, flip: int, bias: int) -> int:
    """Convert bits to a sort key or back, as `swap_keys` does."""
    return bits ^ bias ^ ((bits >> 63) & flip)


@inlined
def _real(bits: int) -> Any:
    return np.int64(bits).view(np.float64)


@inlined
def _minus(key: int, other: int, flip: int) -> Any:
    """The difference of the values behind two keys, rounded at most once."""
    if flip:
        return _real(_swap(key, flip, 0)) - _real(_swap(other, flip, 0))
    # Halves are exact as floats, and their differences cannot overflow.
    return float((key >> 32) - (other >> 32)) * 2.0**32 + float((key & 0xFFFFFFFF) - (other & 0xFFFFFFFF))
