"""The extremum over a flat footprint, of values or of packed bits.

One sweep reads the block once and writes it once; in between, the tables of `factorise.py` live in
the cache, as `sweep.py` lays them out. Each table is a loop over whole vectors that keeps its
running extremum in registers. The cost is one cached read for each term of the program.
"""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block, Indices, host_block
from volmorph.kernels.core.border import Border
from volmorph.kernels.core.cpu.jit import Constant, inlined, kernel, read_only
from volmorph.kernels.core.cpu.simd import (
    VECTOR,
    WIDE,
    aligned,
    funnel,
    load,
    pick,
    pick_bits,
    prefetch,
    splat,
    store,
)
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.threads import run_all, split, threads_for
from volmorph.kernels.morphology.cpu import box, long_box
from volmorph.kernels.morphology.cpu.sweep import (
    DEPTH,
    FIRST_TERM,
    LAST_TERM,
    LEAD,
    OFFSET,
    PLANE,
    RING,
    START,
    STOP,
    TABLE,
    TRAIL,
    TileMaps,
    plan_sweep,
)
from volmorph.windows import ceil_div

Terms = tuple[Indices, Indices | None, int, int]
"""Where each term is read, its shift in bits, and the first and the end of those that a table uses."""

_LONG_ROW = 1024
"""Bytes from which one row is enough work for a step of the sweep."""


def flat_extremum(
    block: Block, footprint: Footprint, border: Border, maximum: bool, packed: bool = False
) -> Block:
    for special in () if packed else (box, long_box):
        if special.suits(block, footprint, border):
            result: Block = special.extremum(block, footprint, border, maximum)
            return result
    return _swept(block, footprint, border, maximum, packed)


def _swept(block: Block, footprint: Footprint, border: Border, maximum: bool, packed: bool) -> Block:
    out, shape = host_block(block.shape, block.dtype), block.shape
    if block.ndim == 2:
        shape, footprint = (1, 1, *shape), footprint.rearranged((None, 0, 1))
    elif block.ndim == 3 and shape[-1] * block.itemsize < _LONG_ROW:
        shape = (1, *shape)
    else:
        footprint = footprint.rearranged(range(1, block.ndim))
    sweep = plan_sweep(shape[1:], block.itemsize, footprint, border.mode, packed)
    fill = block.dtype.type(border.fill(block.dtype, maximum))
    source, written = read_only(block), read_only(out)

    def run(job: tuple[TileMaps, tuple[int, int], tuple[int, int]]) -> None:
        maps, images, planes = job
        _sweep(
            *(source, written, out.reshape(-1), aligned(sweep.slots * sweep.slot, block.dtype), sweep.slot),
            *(sweep.tables, sweep.terms, sweep.shifts, np.empty(len(sweep.terms), np.int64)),
            *(sweep.planes, shape[1], math.prod(shape[2:]), *images, *planes, *maps, fill, maximum),
        )

    threads = threads_for(block.nbytes * (8 if packed else 1))
    parts = ceil_div(threads, math.gcd(threads, len(sweep.maps))) if len(sweep.maps) < 4 * threads else 1
    batches = split(shape[0], parts)
    slabs = split(shape[1], min(ceil_div(parts, len(batches)), shape[1] // footprint.shape[0]))
    run_all(run, [(maps, b, s) for maps in sweep.maps for b in batches for s in slabs], threads)
    return out


@kernel
def _sweep(
    source: Block,
    written: Block,
    out: Block,
    scratch: Block,
    slot: int,
    tables: Indices,
    terms: Indices,
    shifts: Indices | None,
    reads: Indices,
    planes: Indices,
    plane_count: int,
    plane_size: int,
    first_image: int,
    last_image: int,
    first_plane: int,
    last_plane: int,
    rows: Indices,
    edges: Indices,
    span: Indices,
    results: Indices,
    width: int,
    fill: float,
    maximum: bool,
) -> None:
    """`written` is `out` with the type of `source`, so that one `_fold` serves to fetch either."""
    result = len(tables) - 1
    lanes = VECTOR // source.itemsize
    upcoming = (tables[0, LEAD] + 1) * plane_size
    # Loading a plane never touches what lies outside the block, so that is filled only once.
    _fill(scratch, 0, tables[0, DEPTH] * slot, fill)
    for image in range(first_image, last_image):
        for now in range(first_plane + tables[0, TRAIL] - tables[0, LEAD], last_plane):
            for table in range(len(tables)):
                plane = now + tables[table, LEAD]
                if plane < first_plane + tables[table, TRAIL]:
                    continue
                here = (tables[table, RING] + plane % tables[table, DEPTH]) * slot
                if table == 0:
                    origin = planes[plane - tables[0, TRAIL]]
                    if origin < 0:
                        _fill(scratch, here, slot, fill)
                    else:
                        _load(
                            scratch,
                            here,
                            source,
                            (image * plane_count + origin) * plane_size,
                            rows,
                            edges,
                            span,
                        )
                    continue
                first, last = tables[table, FIRST_TERM], tables[table, LAST_TERM]
                for term in range(first, last):
                    read = terms[term, TABLE]
                    ring_slot = (plane + terms[term, PLANE]) % tables[read, DEPTH]
                    reads[term] = (tables[read, RING] + ring_slot) * slot + terms[term, OFFSET]
                target = (image * plane_count + plane) * plane_size
                fold = reads, shifts, first, last
                # Rows that fill a vector go straight to the result. One call serves both, to compile once.
                is_direct = table == result and width >= lanes
                into, soon = (out, source) if is_direct else (scratch, written)
                at, length = tables[table, START], tables[table, STOP] - tables[table, START]
                to, soon_at = here + at, (image * plane_count + now) * plane_size + results[0, 1]
                for row in range(len(results) if is_direct else 1):
                    if is_direct:
                        to, at, length = target + results[row, 1], results[row, 0], width
                        soon_at = to + upcoming
                    if maximum:
                        _fold(into, to, scratch, at, length, fold, True, soon, soon_at)
                    else:
                        _fold(into, to, scratch, at, length, fold, False, soon, soon_at)
                if table == result and not is_direct:
                    for row in range(len(results)):
                        _copy(out, target + results[row, 1], scratch, here + results[row, 0], width)


@inlined
def _fill(array: Block, start: int, length: int, value: float) -> None:
    vector = splat(value, load(array, start, VECTOR))
    for at in range(start, start + length, VECTOR // array.itemsize):
        store(array, at, vector)


@inlined
def _copy(target: Block, to: int, source: Block, at: int, length: int) -> None:
    lanes = VECTOR // source.itemsize
    if length < lanes:
        for i in range(length):
            target[to + i] = source[at + i]
        return
    for i in range(0, length - lanes, lanes):
        store(target, to + i, load(source, at + i, VECTOR))
    store(target, to + length - lanes, load(source, at + length - lanes, VECTOR))


@inlined
def _load(
    scratch: Block, here: int, source: Block, plane: int, rows: Indices, edges: Indices, span: Indices
) -> None:
    for row in range(len(rows)):
        to, at = here + rows[row, 0], plane + rows[row, 1]
        _copy(scratch, to + span[0], source, at + span[1], span[2])
        for edge in range(len(edges)):
            scratch[to + edges[edge, 0]] = source[at + edges[edge, 1]]


@inlined
def _fold(
    out: Block,
    to: int,
    scratch: Block,
    at: int,
    length: int,
    terms: Terms,
    maximum: bool,
    soon: Block,
    soon_at: int,
) -> None:
    """`out[to + i]` is the extremum of `scratch[at + i + reads[term]]`, for at least a vector of `i`.

    Main memory would be idle meanwhile, so `soon[soon_at + i]` is fetched into the cache. With a constant
    direction, the loops hold a single instruction.
    """
    reads, shifts, first, last = terms
    lanes, wide = VECTOR // out.itemsize, WIDE // out.itemsize
    done = length - length % wide
    for i in range(0, done, wide):
        prefetch(soon, soon_at + i, WIDE)
        store(out, to + i, _gather(scratch, at + i, reads, shifts, first, last, maximum, WIDE))
    for tail in range(done, length, lanes):
        i = min(tail, length - lanes)
        store(out, to + i, _gather(scratch, at + i, reads, shifts, first, last, maximum, VECTOR))


@inlined
def _gather(
    scratch: Block,
    at: int,
    reads: Indices,
    shifts: Indices | None,
    first: int,
    last: int,
    maximum: bool,
    size: Constant,
) -> Block:
    best: Block = _read(scratch, at, reads, shifts, first, size)
    for term in range(first + 1, last):
        if shifts is None:
            best = pick(best, _read(scratch, at, reads, shifts, term, size), maximum)
        else:
            best = pick_bits(best, _read(scratch, at, reads, shifts, term, size), maximum)
    return best


@inlined
def _read(
    scratch: Block, at: int, reads: Indices, shifts: Indices | None, term: int, size: Constant
) -> Block:
    at += reads[np.uint64(term)]
    value: Block = load(scratch, at, size)
    if shifts is not None and shifts[np.uint64(term)]:
        value = funnel(value, load(scratch, at + 1, size), shifts[np.uint64(term)])
    return value
