"""The records of a tile's objects, run by run.

Comparing 64 voxels at a time with their predecessors finds the runs of equal labels. A hash table with
linear probing leads from a run's id to its record, and the run's share of the box and of the coordinate
sums follows from its ends. Its intensities and their squares are summed digit by digit, as in
`core/digit_sums.py`. The cost is one comparison a voxel and one look-up a run, and with intensity a few
operations for each voxel of an object.
"""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, contiguous, crop
from volmorph.kernels.core.cpu.digits import level_of, product_digits, raise_sum, scale_at
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.cpu.simd import trailing_zeros
from volmorph.kernels.core.devices import to_device
from volmorph.kernels.core.digit_sums import DIGIT, FLOAT_DIGITS, digit_count
from volmorph.kernels.core.sort_keys import Keying
from volmorph.kernels.labels.cpu.equal import compare_64
from volmorph.kernels.measure.cpu.float_sums import LANES, add_floats
from volmorph.kernels.measure.cpu.weighted_sums import add_weighted
from volmorph.kernels.measure.tables import LEAST, MOST, widened
from volmorph.windows import ceil_div, stretch, tiles

BATCH = 2**18
"""Voxels whose runs are held at a time."""
_MASK = 2**DIGIT - 1
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def records(
    labels: Block, intensity: Block | None = None, *, most: int, weighted: bool = False
) -> Block | None:
    room, rank = min(labels.size, BATCH), labels.ndim
    edges, ids = np.empty(room + 1, np.int32), np.empty(room, np.int64)
    values = np.empty(0) if intensity is None else np.empty(room + LANES, widened(intensity.dtype))
    flip, bias, _ = Keying.of(values.dtype)
    digits = 0 if intensity is None else digit_count(intensity.dtype)
    words = digits and 2 + (3 + 2 * rank * weighted) * digits
    found = np.empty((0, 2 + 3 * rank + words), np.int64)
    used, step = 0, ceil_div(most, 2)
    for window in tiles(labels.shape, stretch(labels.shape, BATCH)):
        batch = contiguous(to_device(crop(labels, window), False))
        runs = _find_runs(read_only(batch).view(f"u{batch.itemsize}"), edges, ids)
        if runs == 1 and not ids[0]:
            continue
        if intensity is not None:
            with np.errstate(invalid="ignore"):  # a signalling NaN
                values[: batch.size].reshape(batch.shape)[...] = to_device(crop(intensity, window), False)
        for first in range(0, runs, step):
            some = ids[first : min(first + step, runs)]
            if used > most:
                return None
            if used + len(some) > len(found):
                before = found
                found = np.empty((1 << (used + len(some)).bit_length(), found.shape[1]), np.int64)
                found[:used] = before[:used]
                slots = np.zeros(2 * len(found), np.int32)
                _index(found, used, slots)
                del before
            place = np.array([(span.start, span.stop, span.start) for span in window], np.int64)
            used = _add_runs(
                edges[first:], some, place, values.view(np.int64), flip, bias, digits, slots, found, used
            )
    return found[:used]


@kernel
def _find_runs(labels: Block, edges: Block, ids: Block) -> int:
    """Run `k` has `ids[k]` from `edges[k]` to `edges[k + 1]`. It may go on into the next row."""
    edges[0], ids[0] = 0, labels[0]
    runs, whole = 1, len(labels) - (len(labels) - 1) % 64
    for first in range(1, whole, 64):
        changes = ~compare_64(labels, first, first - 1)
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
    digits: int,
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
            length = min(end - start, row + width - start)
            column = left + start - row
            if digits:
                words, run_bits = record[2 + 3 * rank :], bits[start : start + length]
                _add_intensities(words, record[1] == 0, run_bits, flip, bias, digits)
                if len(words) > 2 + 3 * digits:
                    scale = scale_at(_level(words[0], words[1], flip))
                    add_weighted(words[2 + 3 * digits :], run_bits, digits, scale, not bias, place, column)
            record[1] += length
            for axis in range(rank - 1):
                _add_span(record, axis, rank, place[axis, 2], 1, place[axis, 2] * length)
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
def _add_intensities(words: Block, is_new: bool, bits: Block, flip: int, bias: int, digits: int) -> None:
    """Add a run to the words of a record that are about intensity."""
    low, high = (MOST, LEAST) if is_new else (words[0], words[1])
    for at in range(len(bits)):
        key = _swap(bits[at], flip, bias)
        low, high = min(low, key), max(high, key)
    if flip:
        level = _level(low, high, flip)
        steps = 0 if is_new else level - _level(words[0], words[1], flip)
        if steps:
            raise_sum(words, 2, FLOAT_DIGITS, steps)
            raise_sum(words, 2 + FLOAT_DIGITS, 2 * FLOAT_DIGITS, 2 * steps)
            for first in range(2 + 3 * FLOAT_DIGITS, len(words), FLOAT_DIGITS):
                raise_sum(words, first, FLOAT_DIGITS, steps)
        add_floats(words, 2, bits, scale_at(level))
    elif digits == 1:
        _add_narrow_integers(words, bits)
    else:
        _add_wide_integers(words, bits, not bias)
    words[0], words[1] = low, high


@inlined
def _add_narrow_integers(words: Block, values: Block) -> None:
    total = uppers = lowers = 0
    for at in range(len(values)):
        upper, lower = product_digits(values[at], values[at])
        total, uppers, lowers = total + values[at], uppers + upper, lowers + lower
    words[2], words[3], words[4] = words[2] + total, words[3] + uppers, words[4] + lowers


@inlined
def _add_wide_integers(words: Block, bits: Block, is_signed: bool) -> None:
    for at in range(len(bits)):
        upper, lower = bits[at] >> DIGIT, bits[at] & _MASK
        if not is_signed:
            upper &= _MASK
        words[2], words[3] = words[2] + upper, words[3] + lower
        first, middle, last = (
            product_digits(upper, upper),
            product_digits(abs(upper), lower),
            product_digits(lower, lower),
        )
        twice = -2 if upper < 0 else 2
        words[4] += first[0]
        words[5] += first[1] + twice * middle[0]
        words[6] += twice * middle[1] + last[0]
        words[7] += last[1]


@inlined
def _swap(bits: int, flip: int, bias: int) -> int:
    """Convert bits to a sort key or back, as `swap_keys` does."""
    return bits ^ bias ^ ((bits >> 63) & flip)


@inlined
def _level(low: int, high: int, flip: int) -> Any:
    """The level of the floats between two keys."""
    return max(level_of(_swap(low, flip, 0)), level_of(_swap(high, flip, 0)))
