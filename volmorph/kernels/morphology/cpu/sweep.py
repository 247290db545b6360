"""Lays a `Program` out for the cache: which tiles to sweep, and where each table's planes are kept.

A block is `(batch, planes, *plane)`. One tile of the plane is swept along the planes at a time. The tile
is stored flat with its halo, so that a shift along any of its axes is one offset, and each table keeps
only the few planes that are still to be read, in a ring.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from volmorph.kernels.core.blocks import Indices
from volmorph.kernels.core.border import Mode, source_indices
from volmorph.kernels.core.cpu.simd import VECTOR
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.morphology.cpu.factorise import Program, factorise
from volmorph.windows import Reach, Shape, Window, ceil_div, tiles

CACHE_BYTES = 768 * 1024
"""What the rings should fit in: most of a level-2 cache."""

# The columns of `Sweep.tables`, and of `Sweep.terms`.
RING, DEPTH, LEAD, TRAIL, START, STOP, FIRST_TERM, LAST_TERM = range(8)
TABLE, PLANE, OFFSET = range(3)


class TileMaps(NamedTuple):
    """Where a tile's elements come from and go to. Places are flat indices into one plane."""

    rows: Indices
    """For each padded row that the block supplies: its place in the tile, and in the block."""
    edges: Indices
    """For each halo column that a border mode supplies: its column in the tile, and in the block."""
    span: Indices
    """The columns that are copied as they are: the first in the tile, in the block, and their number."""
    results: Indices
    """For each row of the result: its place in the tile, and in the block."""
    width: int


@dataclass(frozen=True)
class Sweep:
    tables: Indices
    """Table `t` is computed for plane `z + LEAD` while the result is for `z`, once that is at or after
    the first result plane plus `TRAIL`. `RING` is the first of its `DEPTH` slots."""
    terms: Indices
    shifts: Indices | None
    """For packed bits, each term's remaining shift within a word."""
    slot: int
    """Elements in a slot, which holds one plane of one table."""
    slots: int
    planes: Indices
    """The source plane, or -1, for each position from `tables[0, TRAIL]` on."""
    maps: tuple[TileMaps, ...]


@functools.lru_cache(maxsize=32)
def plan_sweep(shape: Shape, itemsize: int, footprint: Footprint, mode: Mode, packed: bool) -> Sweep:
    """Plan the sweep of a block whose shape, without its batch axis, is `shape`."""
    program = factorise(footprint)
    depth, lead, trail = _schedule(program)
    per_element, lanes = 64 if packed else 1, VECTOR // itemsize
    before, after = list(footprint.reach.before[1:]), list(footprint.reach.after[1:])
    before[-1], after[-1] = ceil_div(before[-1], per_element), ceil_div(after[-1], per_element)
    tile = _tile(shape[1:], Reach(tuple(before), tuple(after)), itemsize, sum(depth))
    padded = [b + n + a for b, n, a in zip(before, tile, after, strict=True)]
    if tile[-1] >= 4 * lanes:
        padded[-1] = ceil_div(padded[-1], lanes) * lanes
    strides = [math.prod(padded[axis + 1 :]) for axis in range(len(padded))]

    def place(at: Shape) -> int:
        return int(np.dot(at[1:-1], strides[:-1])) + at[-1] // per_element

    # A margin at both ends of a slot lets vectors run over, and aligns the first result of each row.
    origin = 2 * lanes + -before[-1] % lanes
    first = origin + int(np.dot(before, strides))
    start, stop = [math.inf] * len(program), [-math.inf] * len(program)
    start[-1], stop[-1] = first, first + int(np.dot(np.subtract(tile, 1), strides)) + 1
    for table in reversed(range(len(program))):
        for source, at in program[table]:
            start[source] = min(start[source], start[table] + place(at))
            stop[source] = max(stop[source], stop[table] + place(at) + bool(at[-1] % per_element))
    margin = max(0, ceil_div(2 * lanes - int(min(start)), lanes) * lanes)
    slot = ceil_div(margin + max(int(max(stop)), origin + math.prod(padded)) + 2 * lanes, lanes) * lanes
    starts = (np.array(start, np.int64) + margin) // lanes * lanes
    stops = -(-(np.array(stop, np.int64) + margin) // lanes) * lanes

    ends = np.cumsum([len(terms) for terms in program])
    rings = np.cumsum(depth) - depth
    tables = np.column_stack([rings, depth, lead, trail, starts, stops, np.r_[0, ends[:-1]], ends])
    terms = [term for table in program for term in table]
    halo = Reach(tuple(before), tuple(after))
    return Sweep(
        tables,
        np.array([(source, at[0], place(at)) for source, at in terms], np.int64),
        np.array([at[-1] % 64 for _, at in terms], np.int64) if packed else None,
        slot,
        sum(depth),
        source_indices(trail[0], shape[0] + lead[0], shape[0], mode),
        tuple(_maps(w, shape[1:], halo, strides, origin + margin, mode) for w in tiles(shape[1:], tile)),
    )


def _schedule(program: Program) -> tuple[list[int], list[int], list[int]]:
    """Compute each table as soon as its terms exist, and keep it until its last reader is done."""
    lead = [0] * len(program)
    for table, terms in enumerate(program[1:], 1):
        lead[table] = min(lead[source] - at[0] for source, at in terms)
    lead = [ahead - lead[-1] for ahead in lead]
    depth = [1] * len(program)
    trails: list[list[int]] = [[] for _ in program[1:]] + [[0]]
    for table in reversed(range(len(program))):
        for source, at in program[table]:
            depth[source] = max(depth[source], lead[source] - lead[table] - at[0] + 1)
            trails[source].append(min(trails[table]) + at[0])
    return depth, lead, [min(needed) for needed in trails]


def _tile(plane: Shape, halo: Reach, itemsize: int, slots: int) -> Shape:
    """Halve the plane until the rings fit the cache, or until halos would cost more than misses."""
    extra = [b + a for b, a in zip(halo.before, halo.after, strict=True)]
    least = [max(3 * n, 1) for n in extra]
    least[-1] = max(least[-1], 2048 // itemsize)
    tile = list(plane)
    while math.prod(n + e for n, e in zip(tile, extra, strict=True)) * itemsize * slots > CACHE_BYTES:
        axis = max(range(len(tile)), key=lambda axis: tile[axis] / least[axis])
        if tile[axis] < 2 * least[axis]:
            break
        tile[axis] = ceil_div(tile[axis], 2)
    return tuple(tile)


def _maps(window: Window, plane: Shape, halo: Reach, strides: list[int], origin: int, mode: Mode) -> TileMaps:
    place, source = np.array([origin]), np.array([0])
    result_place, target = np.array([origin + halo.before[-1]]), np.array([window[-1].start])
    for axis, (s, before, after) in enumerate(zip(window[:-1], halo.before, halo.after, strict=False)):
        stride = math.prod(plane[axis + 1 :])
        index = source_indices(s.start - before, s.stop + after, plane[axis], mode)
        place = np.add.outer(place, np.arange(index.size) * strides[axis]).ravel()
        inside = np.logical_and.outer(source >= 0, index >= 0)
        source = np.where(inside, np.add.outer(source, index * stride), -1).ravel()
        core = np.arange(s.stop - s.start)
        result_place = np.add.outer(result_place, (before + core) * strides[axis]).ravel()
        target = np.add.outer(target, (s.start + core) * stride).ravel()
    start, stop = window[-1].start - halo.before[-1], window[-1].stop + halo.after[-1]
    low, high = max(start, 0), min(stop, plane[-1])
    columns = np.r_[: low - start, high - start : stop - start] if mode.reads_block else np.r_[:0]
    return TileMaps(
        np.column_stack([place, source])[source >= 0],
        np.column_stack([columns, source_indices(start, stop, plane[-1], mode)[columns]]),
        np.array([low - start, low, high - low]),
        np.column_stack([result_place, target]),
        window[-1].stop - window[-1].start,
    )
