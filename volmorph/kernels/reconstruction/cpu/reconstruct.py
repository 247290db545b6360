"""Grey reconstruction: raster sweeps while they raise many voxels, then a priority queue.

The sweeps are Vincent's (IEEE Trans. Image Processing 2, 1993), a vector at a time. His queue is first in,
first out, and can raise a voxel once for every seed. This one gives the highest level first, so it raises a
voxel at most once: O(n log n) for any layout. Threads sweep stretches of their own. What they miss of each
other's work is left for the queue.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, kernel
from volmorph.kernels.core.cpu.simd import VECTOR, load, pick, store, trailing_zeros
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.reconstruction.cpu.basins import basin_graph
from volmorph.kernels.reconstruction.seed_and_mask import Edges, Frame

_MOST_SWEEPS = 32
_FEW = 128
"""A sweep takes about as long as the queue does to raise one voxel in this many."""


def spread(level: Block, ceiling: Block, frame: Frame) -> None:
    offsets, half = frame.offsets, len(frame.offsets) // 2
    raised = np.empty((frame.size - 2 * frame.margin) * level.itemsize // VECTOR, np.uint64)
    along_rows = 1 in offsets

    def sweep(chosen: NDArray[np.int64], backward: bool) -> int:
        arguments = level, ceiling, chosen, frame.margin, along_rows, backward, raised
        over_range(lambda first, last: _sweep(*arguments, first, last), len(raised), level.nbytes)
        return int(np.bitwise_count(raised).sum())

    for _ in range(_MOST_SWEEPS // 2):
        if sweep(offsets[:half], False) + sweep(offsets[half:], True) < 2 * len(level) // _FEW:
            break
    # After a sweep that looks all round, only what it raised has anything left to pass on.
    size = sweep(offsets, False)
    keys, places = np.empty(size, level.dtype), np.empty(size, np.int64)
    _enqueue(level, raised, frame.margin, keys, places)
    while size:
        keys, places = (np.concatenate([x, np.empty(size + len(offsets), x.dtype)]) for x in (keys, places))
        size = _drain(level, ceiling, offsets, keys, places, size)


def spread_and_link(
    level: Block, ceiling: Block, frame: Frame, places: NDArray[np.int64]
) -> tuple[int, NDArray[Any], Edges]:
    spread(level, ceiling, frame)
    return basin_graph(level, ceiling, frame.offsets, places)


@intrinsic
def _differing(_: Any, a: Any, b: Any) -> Any:
    """Return a word with a bit set for each lane in which two vectors differ."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.icmp_signed("!=", *args), ir.IntType(a.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(a, a), generate


@intrinsic(prefer_literal=True)
def _carried(_: Any, level: Any, ceiling: Any, direction: Any) -> Any:
    """Levels passed on from lane to lane in a constant direction, 1 or -1, over distances that double."""
    if not isinstance(direction, types.IntegerLiteral):
        return None
    lanes = level.lanes

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def best(order: str, a: Any, b: Any) -> Any:
            return builder.select(builder.icmp_signed(order, a, b), a, b)

        levels, limits = args[:2]
        for power in range(lanes.bit_length() - 1):
            sources = [lane - (direction.literal_value << power) for lane in range(lanes)]
            # A lane with no source reads itself, which changes nothing.
            own = [source if 0 <= source < lanes else lane for lane, source in enumerate(sources)]
            shift = ir.VectorType(ir.IntType(32), lanes)(own)
            levels = best(">", levels, best("<", limits, builder.shuffle_vector(levels, levels, shift)))
            limits = best("<", limits, builder.shuffle_vector(limits, limits, shift))
        return levels

    return level(level, level, direction), generate


@kernel
def _sweep(
    level: Block,
    ceiling: Block,
    offsets: Block,
    margin: int,
    along_rows: bool,
    backward: bool,
    raised: Block,
    first: int,
    last: int,
) -> None:
    for turn in range(last - first):
        vector = last - 1 - turn if backward else first + turn
        at = margin + vector * (VECTOR // level.itemsize)
        new = old = load(level, at, VECTOR)
        limit = load(ceiling, at, VECTOR)
        if _differing(old, limit):
            for offset in offsets:
                new = pick(new, load(level, at + offset, VECTOR), True)
            new = pick(new, limit, False)
            if _differing(old, new):
                if along_rows:
                    new = _carried(new, limit, -1) if backward else _carried(new, limit, 1)
                store(level, at, new)
        raised[vector] = _differing(old, new)


@inlined
def _push(keys: Block, places: Block, hole: int, key: int, place: int) -> None:
    while hole:
        above = (hole - 1) >> 1
        if keys[above] >= key:
            break
        keys[hole], places[hole] = keys[above], places[above]
        hole = above
    keys[hole], places[hole] = key, place


@kernel
def _enqueue(level: Block, raised: Block, margin: int, keys: Block, places: Block) -> None:
    size = 0
    for vector in range(len(raised)):
        bits = raised[vector]
        while bits:
            place = margin + vector * (VECTOR // level.itemsize) + np.int64(trailing_zeros(bits))
            _push(keys, places, size, level[place], place)
            size += 1
            bits &= bits - np.uint64(1)


@kernel
def _drain(level: Block, ceiling: Block, offsets: Block, keys: Block, places: Block, size: int) -> int:
    """Spread levels from a max-heap. Returns its size, which is 0 unless the heap needs more room."""
    while size and size + len(offsets) <= len(keys):
        key, place = keys[0], places[0]
        size -= 1
        hole, child = 0, 1
        while child < size:
            child += keys[child + 1] > keys[child]
            if keys[child] <= keys[size]:
                break
            keys[hole], places[hole] = keys[child], places[child]
            hole, child = child, 2 * child + 1
        keys[hole], places[hole] = keys[size], places[size]
        if level[place] != key:
            continue  # it has been raised since, and has had its turn
        for offset in offsets:
            other = np.uint64(place + offset)
            new = min(key, ceiling[other])
            if new > level[other]:
                level[other] = new
                _push(keys, places, size, new, place + offset)
                size += 1
    return size
