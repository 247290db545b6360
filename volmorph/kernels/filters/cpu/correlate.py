"""Correlation along one axis with symmetric or antisymmetric weights, to SciPy's very bits.

Sums are in double precision and in SciPy's order: the centre, then pairs of taps from the outside in.
Voxels are converted once, into a line or a ring of rows that stays in the level-1 cache. The cost of a voxel
is one cached read and one sum for each weight, and one product for each pair.
"""

import functools

import numpy as np

from volmorph.kernels.core.blocks import Block, Indices, empty_like
from volmorph.kernels.core.border import Border, source_indices
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.cpu.simd import (
    SCALAR,
    WIDE,
    aligned,
    divided,
    load,
    load_doubles,
    plus,
    prefetch,
    scaled,
    store,
    store_doubles,
)
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.filters.backend import Bounds, Merge
from volmorph.windows import Shape, ceil_div

Finish = tuple[float, float, float]
"""The bounds of integer results, and the divisor."""

_LANES = WIDE // 8
_FETCHED = 4 * _LANES
"""Bytes that are fetched ahead for each vector of results."""
_RING = 3328
"""Doubles in a ring, which is most of the level-1 cache. Wide strips of columns read memory fastest."""
_LEAST_STRIP = 128
_AHEAD = 512
"""How far ahead voxels are fetched along lines."""
_SEGMENT = 2048
"""Voxels of a line that are done together."""
_FLOAT64 = np.dtype(np.float64)
_sources = functools.lru_cache(maxsize=4)(source_indices)
"""The indices are cached, because every slab of a block needs the same ones."""


def correlate(
    block: Block,
    out: Block,
    weights: Block,
    odd: bool,
    border: Border,
    bounds: Bounds,
    divisor: int = 1,
    merge: Merge = Merge.NONE,
) -> None:
    if merge:
        term = empty_like(out, out.dtype) if Merge.ADD in merge else out
        correlate(block, term, weights, odd, border, bounds, divisor)
        _merge(out, term, merge)
        return
    outer, length, inner = block.shape
    if length * inner < _LANES <= outer:
        # Such short lines would not fill a vector, so they are transposed to lie side by side.
        turned = np.empty((1, length * inner, outer), out.dtype)
        across = np.ascontiguousarray(block.reshape(outer, -1).T).reshape(1, length, -1)
        correlate(across, turned.reshape(across.shape), weights, odd, border, bounds, divisor)
        out.reshape(outer, -1)[...] = turned[0].T
        return
    radius = len(weights) - 1
    sources = _sources(-radius, length + radius, length, border.mode)
    span = 2 * radius + 1
    if inner < _LANES:
        strip = _SEGMENT // inner
        sweep, parts, scratch_size = _along_lines, ceil_div(length, strip), (strip + 2 * radius) * inner
        taps = np.arange(span) * inner
    else:
        strip = max(min(_RING // span, inner + _LANES - 1) // _LANES * _LANES, _LEAST_STRIP)
        sweep, parts, scratch_size = _across_rows, ceil_div(inner, strip), span * strip
        # Twice round the ring, so that the rows lie in order from wherever the oldest is.
        taps = np.arange(2 * span) % span * strip
    common = (
        read_only(block),
        out.reshape(-1),
        length,
        inner,
        parts,
        strip,
        sources,
        float(border.value),
        weights,
        odd,
    )

    def run(first: int, last: int) -> None:
        scratch = aligned(scratch_size + _LANES, _FLOAT64), np.empty(_LANES)
        scratch[0].fill(0)  # lanes beyond the end are computed too, and stray subnormals would slow them
        sweep(*common, (*bounds, float(divisor)), *scratch, taps, first, last)

    over_range(run, outer * parts, block.nbytes * 4)


def _merge(out: Block, term: Block, merge: Merge) -> None:
    with np.errstate(all="ignore"):
        if Merge.CUT in merge:
            np.trunc(term, term)
        if Merge.SQUARE in merge:
            np.multiply(term, term, term)
        if Merge.ADD in merge:
            np.add(out, term, out)
        if Merge.ROOT in merge:
            np.sqrt(out, out)


@kernel
def _along_lines(
    source: Block,
    out: Block,
    length: int,
    inner: int,
    parts: int,
    strip: int,
    sources: Indices,
    outside: float,
    weights: Block,
    odd: bool,
    finish: Finish,
    doubles: Block,
    spare: Block,
    taps: Indices,
    first: int,
    last: int,
) -> None:
    """Correlate lines whose taps lie close in memory, a segment with its halo at a time."""
    radius = len(weights) - 1
    for job in range(first, last):
        line, start = job // parts * length * inner, job % parts * strip
        stop = min(start + strip, length)
        low, high = max(start - radius, 0), min(stop + radius, length)
        _widen(doubles, (low - start + radius) * inner, source, line + low * inner, (high - low) * inner)
        before = low - (start - radius)
        for edge in range(before + stop + radius - high):
            place = edge if edge < before else edge + high - low
            origin = sources[start + place]
            for k in range(inner):
                doubles[place * inner + k] = outside if origin < 0 else source[line + origin * inner + k]
        places = line + start * inner, (stop - start) * inner, 0, line + start * inner + _AHEAD, _AHEAD
        _weigh(out, source, places, doubles, taps, weights, odd, finish, spare)


@kernel
def _across_rows(
    source: Block,
    out: Block,
    length: int,
    inner: int,
    parts: int,
    strip: int,
    sources: Indices,
    outside: float,
    weights: Block,
    odd: bool,
    finish: Finish,
    doubles: Block,
    spare: Block,
    taps: Indices,
    first: int,
    last: int,
) -> None:
    """Correlate a strip of columns at a time, through a ring buffer with a row for each weight."""
    span = len(taps) // 2
    for job in range(first, last):
        column = job % parts * strip
        corner, width = job // parts * length * inner + column, min(strip, inner - column)
        oldest = 0
        for place in range(len(sources)):
            # The oldest row of the ring becomes the newest.
            slot, row = taps[np.uint64(oldest)], corner + sources[place] * inner
            oldest = oldest + 1 if oldest + 1 < span else 0
            if sources[place] < 0:
                for k in range(width):
                    doubles[slot + k] = outside
            else:
                _widen(doubles, slot, source, row, width)
            if place >= span - 1:
                # Rows may lie pages apart, where the processor does not fetch ahead by itself.
                places = corner + (place - span + 1) * inner, width, oldest, row + 3 * inner, 3 * inner
                _weigh(out, source, places, doubles, taps, weights, odd, finish, spare)


@inlined
def _widen(doubles: Block, to: int, source: Block, at: int, count: int) -> None:
    if count < _LANES:
        for k in range(count):
            store(doubles, to + k, load_doubles(source, at + k, SCALAR))
    else:
        for start in range(0, count, _LANES):
            k = min(start, count - _LANES)
            store(doubles, to + k, load_doubles(source, at + k, WIDE))


@inlined
def _weigh(
    out: Block,
    source: Block,
    places: Shape,
    doubles: Block,
    taps: Indices,
    weights: Block,
    odd: bool,
    finish: Finish,
    spare: Block,
) -> None:
    """Make `count` results from `out[to]` on, while fetching `source[soon]` and `out[to + ahead]` on."""
    (to, count, oldest, soon, ahead), (low, high, divisor) = places, finish
    for start in range(0, count, _LANES):
        # The last vector overlaps the one before it.
        at = max(min(start, count - _LANES), 0)
        prefetch(source, soon + at, _FETCHED)
        prefetch(out, to + ahead + at, _FETCHED)
        # Each call has a constant sign, so that its loop holds no choice.
        if odd:
            total = _weighed(doubles, at, taps, oldest, weights, True)
        else:
            total = _weighed(doubles, at, taps, oldest, weights, False)
        if divisor != 1:
            total = divided(total, divisor)
        if count >= _LANES:
            store_doubles(out, to + at, total, low, high)
        else:
            store(spare, 0, total)
            for k in range(count):
                store_doubles(out, to + k, load(spare, k, SCALAR), low, high)


@inlined
def _weighed(doubles: Block, at: int, taps: Indices, oldest: int, weights: Block, odd: bool) -> Block:
    radius = len(weights) - 1
    total: Block = scaled(load(doubles, at + taps[np.uint64(oldest + radius)], WIDE), weights[0])
    for tap in range(radius):
        before, after = taps[np.uint64(oldest + tap)], taps[np.uint64(oldest + 2 * radius - tap)]
        pair = plus(load(doubles, at + before, WIDE), load(doubles, at + after, WIDE), odd)
        total = plus(total, scaled(pair, weights[np.uint64(radius - tap)]), False)
    return total
