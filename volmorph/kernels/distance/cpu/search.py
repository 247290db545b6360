"""Extends a field on a strip of lines by searching outward from each voxel, a vector at a time.

A search ends when the way alone is longer than the best so far, so a voxel costs its distance over the number
of lanes. Beyond a radius it gives up, and leaves the strip to `envelope.py`.

A search that must tell which site is the nearest works on *keys*: a value above the index of its voxel in the
line. The least key is then the first of the nearest sites. Between ids, it sees zeros across each change.
"""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined
from volmorph.kernels.core.cpu.simd import VECTOR, any_less, load, multiply_add, splat, store, where_less
from volmorph.kernels.distance.cpu.arithmetic import CHESSBOARD, EUCLIDEAN, extended, is_whole
from volmorph.kernels.distance.cpu.lanes import zeroed_unless
from volmorph.kernels.distance.metric import EXACT, NARROW, Kind, Metric

STEPS = 4
"""Steps between two checks of whether a search has ended."""
_LONGEST_KEYED = 2**14
"""Longer lines would leave a key few bits for its value, and their strips would rival the block in size."""

Strip = tuple[int, int, int, int, int]
"""A line's length and stride, the lines in a strip, the strip's margins, and the search's radius."""


def key_layout(metric: Metric, axis: int, length: int) -> tuple[int, int]:
    """The bits of a key that hold the index, and the value at which keys saturate: 0 if they are no use."""
    if metric.kind != Kind.EUCLIDEAN or not metric.is_exact or length > _LONGEST_KEYED:
        return 0, 0
    bits = (length - 1).bit_length()
    cap = int(min(metric.far, ((NARROW if metric.dtype.kind == "i" else EXACT) >> bits) - 1))
    return bits, cap if cap >= min(metric.far, metric.weight(axis) * STEPS**2) else 0


@inlined
def search(
    values: Block, befores: Block, afters: Block, results: Block, shape: Strip, kind: int, weight: Any
) -> bool:
    """Find each voxel's minimum by searching outward. Returns False if that would go beyond the radius."""
    length, _, pitch, margin, radius = shape
    zero = type(weight)(0)
    for at in range(0, length * pitch, VECTOR // values.itemsize):
        centre = margin + at
        best, steps = load(values, centre, VECTOR), 1
        while steps < length and any_less(splat(extended(zero, steps, kind, weight), best), best):
            if steps > radius:
                return False
            for more in range(STEPS):
                k = steps + more
                before = load(befores, centre - k * pitch, VECTOR)
                after = load(afters, centre + k * pitch, VECTOR)
                found = where_less(before, after, before, after)
                way = splat(extended(zero, k, kind, weight), best)
                if not is_whole(weight) and kind == EUCLIDEAN:
                    found = multiply_add(splat(weight, best), splat(k * k, best), found)
                elif kind != CHESSBOARD:
                    found = multiply_add(splat(1, best), way, found)
                else:
                    found = where_less(found, way, way, found)
                best = where_less(found, best, found, best)
            steps += STEPS
        store(results, at, best)
    return True


@inlined
def search_keys(
    values: Block, layout: tuple[Block, Block, int, int], results: Block, shape: Strip, weight: Any, far: Any
) -> bool:
    """Find each voxel's least key. Returns False if the search gives up, or a value does not fit a key."""
    (keys, places, bits, cap), (length, _, pitch, margin, _) = layout, shape
    if not cap:
        return False
    same, lanes = type(weight), VECTOR // values.itemsize
    for at in range(0, length * pitch, lanes):
        found = load(values, margin + at, VECTOR)
        capped = where_less(found, splat(cap, found), found, splat(cap, found))
        store(keys, margin + at, multiply_add(capped, splat(1 << bits, found), load(places, at, VECTOR)))
    step = same(min(np.int64(weight) << bits, NARROW if is_whole(weight) else EXACT))
    if not search(keys, keys, keys, results, shape, EUCLIDEAN, step):
        return False
    for at in range(0, length * pitch if cap < far else 0, lanes):
        found = load(results, at, VECTOR)
        if any_less(splat((cap << bits) - 1, found), found):
            return False
    return True


@inlined
def move_by_keys(
    loads: Block, strip: Block, missing: Any, keys: Block, bits: int, shape: Strip, width: int, far: Any
) -> None:
    """Give each voxel the load that `strip` has at its key's site, and replace the key by its value."""
    length, inner, pitch, _, _ = shape
    index, most = (1 << bits) - 1, np.int64(far)
    if pitch == 1:
        for i in range(length):
            key = np.int64(keys[i])
            loads[np.uint64(i * inner)] = strip[np.uint64(key & index)] if key >> bits < most else missing
    else:
        for i in range(length):
            for lane in range(width):
                key = np.int64(keys[np.uint64(i * pitch + lane)])
                site = np.uint64((key & index) * pitch + lane)
                loads[np.uint64(i * inner + lane)] = strip[site] if key >> bits < most else missing
    for at in range(length * pitch):
        keys[at] = np.int64(keys[at]) >> bits


@inlined
def cut_at_changes(
    values: Block, cuts: tuple[Block, Block, Block], start: int, width: int, shape: Strip
) -> None:
    """Copy a strip twice: with zeros just before each change of id, and with zeros just after it."""
    (joined, before, after), (length, inner, pitch, margin, _) = cuts, shape
    lanes, zero = VECTOR // values.itemsize, type(values[0])(0)
    rows = 1 if pitch > 1 else lanes  # in a vector
    whole = (length - 1) // rows * rows if width == lanes or inner == 1 else 0
    for i in range(0, whole, rows):
        at, vector = margin + i * pitch, load(values, margin + i * pitch, VECTOR)
        store(before, at, zeroed_unless(vector, joined, start + (i + 1) * inner))
        store(after, at, zeroed_unless(vector, joined, start + i * inner))
    for i in range(whole, length):
        for lane in range(width):
            at, voxel = margin + i * pitch + lane, start + i * inner + lane
            before[at] = values[at] if i == length - 1 or joined[voxel + inner] else zero
            after[at] = values[at] if joined[voxel] else zero
