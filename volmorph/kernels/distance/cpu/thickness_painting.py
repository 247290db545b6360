"""Local thickness by painting balls, the largest first, which is quicker than the tree while they are small.

A ball that lies, as a set of voxels, inside a neighbour's is dropped (Remy and Thiel, "Exact medial axis with
Euclidean distance", 2005). Each tile then sorts the balls that reach it, and paints them a disc at a time. A
disc is skipped if it lies inside an earlier one on the same or an adjacent centre. A row of a tile is one
word with a bit for each voxel that is still unpainted, so each voxel is written once. A ball costs at most
its number of rows, and nothing in the planes and rows that are finished.

Arrays here have four axes: the entries of a batch, and then planes, rows and columns.
"""

import functools
import itertools
import math
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, kernel
from volmorph.kernels.core.cpu.simd import trailing_zeros
from volmorph.kernels.core.threads import over_range
from volmorph.windows import Shape, ceil_div

_PLANES, _ROWS, _COLUMNS = 32, 128, 64
"""The sides of a tile."""
_CELL = 16
"""The planes and the rows of a cell in which large balls are looked for. It has 64 columns."""
_TABLE_BITS = 12
"""So many leading bits of a ball find its row in the table of `_containing`."""
_DIGIT_BITS = 11
"""The bits that one pass of the radix sort takes."""
_BIAS = 512
"""Makes a centre's place in a tile positive, so that it fits 10 bits an axis."""
_VOXELS_A_PAINTED = 64
"""If the tree is needed anyway, painting pays only where it takes one in so many voxels off it."""
_ONE, _ALL = np.uint64(1), np.uint64(2**64 - 1)


def paint(
    wanted: Block, balls: Block, offset: Shape, weights: Shape, largest: int
) -> tuple[Block, bool] | None:
    """The largest ball that covers each `wanted` voxel, as int32. The arrays are contiguous bool and int32.

    A tile that a ball over `largest` may reach is filled with -1 instead, and the flag says that none was.
    The result is None if that leaves too little to paint. `offset` is where `wanted` starts among the balls,
    and an axis of weight 0 has length 1.
    """
    entries, depth, height, width = balls.shape
    sides, reach = tuple(map(min, (_PLANES, _ROWS, _COLUMNS), wanted.shape[1:])), _reach(weights, largest)
    geometry = np.array([sides, offset, reach, [max(w, 1) for w in weights]], np.int64)
    large = _large_cells(balls, largest)
    wanted_counts = np.empty(entries * math.prod(map(ceil_div, wanted.shape[1:], sides)), np.int64)

    def count_wanted(first: int, last: int) -> None:
        tile = np.empty((2, 3), np.int64)
        _count_wanted(wanted.view(np.uint8), large, geometry, wanted_counts, tile, first, last)

    over_range(count_wanted, len(wanted_counts), wanted.nbytes)
    is_whole = bool(wanted_counts.min() >= 0)
    if not is_whole and wanted_counts.clip(0).sum() * _VOXELS_A_PAINTED < balls.size:
        return None

    bits = largest.bit_length()
    shift = max(bits - _TABLE_BITS, 0)
    spheres, discs = (_containing(w, bits, shift) for w in (weights, (0, *weights[1:])))
    centres = np.zeros((entries, depth, height, ceil_div(width, 64)), np.uint64)

    def prune(first: int, last: int) -> int:
        rows = np.zeros((4, width + 2), np.int32)
        return int(_find_centres(balls, spheres, shift, largest, centres, rows, first, last))

    count = sum(over_range(prune, entries * depth * height, 4 * balls.nbytes))
    grown = [min(side + 2 * r, n) for side, r, n in zip(sides, reach, balls.shape[1:], strict=True)]
    canvas = np.zeros(wanted.shape, np.int32)

    def tiles(first: int, last: int) -> None:
        lists = np.empty((2, min(count, math.prod(grown)) + 1), np.int64)
        counts, tile = np.empty(2**_DIGIT_BITS, np.int64), np.empty((4, 3), np.int64)
        covered = np.empty((grown[1] + 2, grown[2] + 2, sides[0]), np.int32)
        unpainted, spans = np.empty(sides[:2], np.uint64), np.empty((sides[0], 2), np.int64)
        given = canvas, wanted.view(np.uint8), balls, centres, wanted_counts, geometry, discs, shift, bits
        _paint_tiles(*given, lists, counts, covered, unpainted, spans, tile, first, last)

    over_range(tiles, len(wanted_counts), 8 * canvas.nbytes)
    return canvas, is_whole


def _large_cells(balls: Block, largest: int) -> Block:
    """The entry, the corner and the peak of each cell whose peak is over `largest`."""
    sides = 1, _CELL, _CELL, 64
    peaks = np.zeros(tuple(map(ceil_div, balls.shape, sides)), np.int32)

    def part(first: int, last: int) -> None:
        _find_peaks(balls, peaks, np.empty(balls.shape[3], np.int32), first, last)

    over_range(part, math.prod(peaks.shape[:3]), balls.nbytes)
    return np.column_stack([np.argwhere(peaks > largest) * sides, peaks[peaks > largest]]).copy("C")


def _reach(weights: Shape, largest: int) -> Shape:
    return tuple(math.isqrt((largest - 1) // weight) if weight else 0 for weight in weights)


@functools.lru_cache(maxsize=16)
def _containing(weights: Shape, bits: int, shift: int) -> Block:
    """At `[ball >> shift, step]`, what a neighbour's ball must exceed to contain this one.

    The three bits of `step` say along which axes the neighbour differs, the lowest for the last axis.
    """
    table = np.zeros((2 ** (bits - shift), 8), np.int64)
    voxels = np.ix_(*(np.arange(r + 1) for r in _reach(weights, 2**bits)))
    own: Any = sum(w * v**2 for w, v in zip(weights, voxels, strict=True))
    inside = own + 1 < 2**bits
    least_balls = (own[inside] + 1) >> shift
    for column, step in enumerate(itertools.product((0, 1), repeat=3)):
        way: Any = sum(w * (v + s) ** 2 for w, v, s in zip(weights, voxels, step, strict=True))
        np.maximum.at(table[:, column], least_balls, way[inside])
        if any(s and not w for s, w in zip(step, weights, strict=True)):
            table[:, column] = 2**31
    return np.maximum.accumulate(table).clip(max=2**31 - 1).astype(np.int32)


@kernel
def _find_peaks(balls: Block, peaks: Block, columns: Block, first: int, last: int) -> None:
    _, deep, down, _ = peaks.shape
    for row in range(first, last):
        entry, k, j = row // (deep * down), row // down % deep, row % down
        columns[:] = 0
        for z in range(k * _CELL, min((k + 1) * _CELL, balls.shape[1])):
            for y in range(j * _CELL, min((j + 1) * _CELL, balls.shape[2])):
                line = balls[entry, z, y]
                for x in range(len(line)):
                    columns[x] = max(columns[x], line[x])
        for x in range(len(columns)):
            peaks[entry, k, j, x >> 6] = max(peaks[entry, k, j, x >> 6], columns[x])


@kernel
def _count_wanted(
    wanted: Block, large: Block, geometry: Block, wanted_counts: Block, tile: Block, first: int, last: int
) -> None:
    """Count the wanted voxels of each tile. One that is left to the tree gets -1."""
    for number in range(first, last):
        entry, count = _locate(number, wanted, geometry[0], tile), 0
        if _is_reached(large, entry, tile, geometry[1], geometry[3]):
            wanted_counts[number] = -1
            continue
        for z in range(tile[0, 0], tile[0, 0] + tile[1, 0]):
            for y in range(tile[0, 1], tile[0, 1] + tile[1, 1]):
                line = wanted[entry, z, y, tile[0, 2] : tile[0, 2] + tile[1, 2]]
                for x in range(len(line)):
                    count += line[x]
        wanted_counts[number] = count


@inlined
def _locate(number: int, wanted: Block, sides: Block, tile: Block) -> int:
    """Write a tile's corner and its sides to the first rows of `tile`, and return its entry."""
    entry = number
    for axis in range(2, -1, -1):
        along = -(-wanted.shape[1 + axis] // sides[axis])
        corner, entry = entry % along * sides[axis], entry // along
        tile[0, axis], tile[1, axis] = corner, min(sides[axis], wanted.shape[1 + axis] - corner)
    return entry


@kernel
def _find_centres(
    balls: Block,
    table: Block,
    shift: int,
    largest: int,
    centres: Block,
    rows: Block,
    first: int,
    last: int,
) -> int:
    """Set a bit for each ball that no neighbour's contains, and count them. Those over `largest` get none.

    `rows` holds a row, and the maxima of its neighbours along y, along z and along both, each between zeros.
    A row on a side stands in for the one beyond, which is harmless: it is nearer than the table assumes.
    """
    _, depth, height, width = balls.shape
    count = 0
    for row in range(first, last):
        entry, z, y = row // (depth * height), row // height % depth, row % height
        above, below = max(z - 1, 0), min(z + 1, depth - 1)
        north, south = max(y - 1, 0), min(y + 1, height - 1)
        own, a, b = balls[entry, z, y], balls[entry, z, north], balls[entry, z, south]
        for x in range(width):
            rows[0, x + 1], rows[1, x + 1] = own[x], max(a[x], b[x])
        a, b = balls[entry, above, y], balls[entry, below, y]
        for x in range(width):
            rows[2, x + 1] = max(a[x], b[x])
        a, b = balls[entry, above, north], balls[entry, above, south]
        c, d = balls[entry, below, north], balls[entry, below, south]
        for x in range(width):
            rows[3, x + 1] = max(max(a[x], b[x]), max(c[x], d[x]))
        for word in range(centres.shape[3]):
            bits = np.uint64(0)
            for bit in range(min(64, width - 64 * word)):
                left = np.uint64(64 * word + bit)
                middle, right = left + _ONE, left + _ONE + _ONE
                ball = rows[0, middle]
                if 0 < ball <= largest:
                    k = np.uint64(ball >> shift)
                    stays = max(rows[0, left], rows[0, right]) <= table[k, 1]
                    for side in range(1, 4):
                        stays &= rows[side, middle] <= table[k, 2 * side]
                        stays &= max(rows[side, left], rows[side, right]) <= table[k, 2 * side + 1]
                    bits |= np.uint64(stays) << np.uint64(bit)
                    count += stays
            centres[entry, z, y, word] = bits
    return count


@kernel
def _paint_tiles(
    canvas: Block,
    wanted: Block,
    balls: Block,
    centres: Block,
    wanted_counts: Block,
    geometry: Block,
    discs: Block,
    shift: int,
    bits: int,
    lists: Block,
    counts: Block,
    covered: Block,
    unpainted: Block,
    spans: Block,
    tile: Block,
    first: int,
    last: int,
) -> None:
    """The rows of `tile` are its corner, its sides, and the start and the stop of the balls near it."""
    sides, offset, reach, weights = geometry[0], geometry[1], geometry[2], geometry[3]
    for number in range(first, last):
        entry, left = _locate(number, wanted, sides, tile), wanted_counts[number]
        z, y, x = tile[0, 0], tile[0, 1], tile[0, 2]
        if left < 0:
            canvas[entry, z : z + tile[1, 0], y : y + tile[1, 1], x : x + tile[1, 2]] = -1
        if left <= 0:
            continue
        for axis in range(3):
            start = tile[0, axis] + offset[axis]
            tile[2, axis] = max(start - reach[axis], 0)
            tile[3, axis] = min(start + tile[1, axis] + reach[axis], balls.shape[1 + axis])
        count = _gather(balls[entry], centres[entry], tile, offset, weights, lists[0])
        if not count:
            continue
        source = 0
        for digit in range(0, bits, _DIGIT_BITS):
            _sort_by_digit(lists[source], lists[1 - source], count, 32 + digit, counts)
            source = 1 - source
        covered[:] = 0
        for plane in range(tile[1, 0]):
            for row in range(tile[1, 1]):
                line, word = wanted[entry, z + plane, y + row, x : x + tile[1, 2]], np.uint64(0)
                for bit in range(len(line)):
                    word |= np.uint64(line[bit]) << np.uint64(bit)
                unpainted[plane, row] = word
            spans[plane, 0], spans[plane, 1] = 0, tile[1, 1]
        scratch = covered, unpainted, spans
        while count and left:
            count -= 1
            left -= _paint_ball(canvas[entry], lists[source, count], tile, geometry, discs, shift, scratch)


@inlined
def _is_reached(large: Block, entry: int, tile: Block, offset: Block, weights: Block) -> bool:
    for k in range(len(large)):
        if large[k, 0] == entry:
            way = 0.0
            for axis in range(3):
                side, start = 64 if axis == 2 else _CELL, tile[0, axis] + offset[axis]
                gap = _gap(large[k, 1 + axis] + side - 1 - start, tile[1, axis] + side - 1)
                way += float(weights[axis]) * gap * gap
            if way < large[k, 4]:
                return True
    return False


@inlined
def _gather(balls: Block, centres: Block, tile: Block, offset: Block, weights: Block, found: Block) -> int:
    """List the balls that reach the tile, each as its size and then its place in one word."""
    count, top, front, left = 0, tile[0, 0] + offset[0], tile[0, 1] + offset[1], tile[0, 2] + offset[2]
    for z in range(tile[2, 0], tile[3, 0]):
        for y in range(tile[2, 1], tile[3, 1]):
            way = weights[0] * _gap(z - top, tile[1, 0]) ** 2 + weights[1] * _gap(y - front, tile[1, 1]) ** 2
            place = (z - top + _BIAS << 20) + (y - front + _BIAS << 10) + _BIAS - left
            for word in range(tile[2, 2] >> 6, tile[3, 2] + 63 >> 6):
                bits = centres[z, y, word] & _between(tile[2, 2] - 64 * word, tile[3, 2] - 1 - 64 * word)
                while bits:
                    x = 64 * word + np.int64(trailing_zeros(bits))
                    bits &= bits - _ONE
                    ball = np.int64(balls[z, y, x])
                    found[count] = (ball << 32) + place + x
                    count += way + weights[2] * _gap(x - left, tile[1, 2]) ** 2 < ball
    return count


@inlined
def _gap(index: int, length: int) -> int:
    return max(max(-index, index - length + 1), 0)


@inlined
def _between(low: int, high: int) -> Any:
    """The bits of a word from `low` to `high`, both included."""
    bits = _ALL << np.uint64(max(low, 0) & 63) & _ALL >> np.uint64(63 - min(high, 63) & 63)
    return bits if (low < 64) & (high >= 0) else np.uint64(0)


@inlined
def _sort_by_digit(source: Block, target: Block, count: int, shift: int, counts: Block) -> None:
    counts[:] = 0
    for k in range(count):
        counts[source[k] >> shift & len(counts) - 1] += 1
    total = 0
    for digit in range(len(counts)):
        counts[digit], total = total, total + counts[digit]
    for k in range(count):
        digit = source[k] >> shift & len(counts) - 1
        target[counts[digit]] = source[k]
        counts[digit] += 1


@inlined
def _steps(room: int, inverse: float) -> Any:
    """The most steps whose weighted square is below `room`. The half keeps the root off whole numbers."""
    return np.int64(math.sqrt((room - 0.5) * inverse))


@inlined
def _paint_ball(
    canvas: Block, listed: int, tile: Block, geometry: Block, discs: Block, shift: int, scratch: Any
) -> int:
    """Paint a ball on the unpainted voxels of a tile, and return how many those were.

    `covered` has the largest disc around each centre in each plane that needs no more paint, and `spans` the
    start and the stop of the rows of each plane that do.
    """
    covered, unpainted, spans = scratch
    offset, weights, painted = geometry[1], geometry[3], 0
    ball = listed >> 32
    z, y, x = (listed >> 20 & 1023) - _BIAS, (listed >> 10 & 1023) - _BIAS, (listed & 1023) - _BIAS
    j = np.uint64(y + tile[0, 1] + offset[1] - tile[2, 1] + 1)
    i = np.uint64(x + tile[0, 2] + offset[2] - tile[2, 2] + 1)
    north, south, west, east = j - _ONE, j + _ONE, i - _ONE, i + _ONE
    per_row, per_column, aside = 1 / weights[1], 1 / weights[2], weights[2] * _gap(x, tile[1, 2]) ** 2
    planes = _steps(ball - aside - weights[1] * _gap(y, tile[1, 1]) ** 2, 1 / weights[0])
    for signed_plane in range(max(z - planes, 0), min(z + planes + 1, tile[1, 0])):
        plane, disc = np.uint64(signed_plane), ball - weights[0] * (signed_plane - z) ** 2
        start, stop = spans[plane, 0], spans[plane, 1]
        if start == stop:
            continue
        known, k = covered[j, i, plane], np.uint64(disc >> shift)
        covered[j, i, plane] = max(known, disc)
        corners = max(
            max(covered[north, west, plane], covered[north, east, plane]),
            max(covered[south, west, plane], covered[south, east, plane]),
        )
        if (
            (known >= disc)
            | (max(covered[j, west, plane], covered[j, east, plane]) > discs[k, 1])
            | (max(covered[north, i, plane], covered[south, i, plane]) > discs[k, 2])
            | (corners > discs[k, 3])
        ):
            continue
        rows = _steps(disc - aside, per_row)
        for row in range(max(y - rows, start), min(y + rows + 1, stop)):
            columns = _steps(disc - weights[1] * (row - y) ** 2, per_column)
            bits = unpainted[plane, np.uint64(row)] & _between(x - columns, x + columns)
            if bits:
                unpainted[plane, np.uint64(row)] ^= bits
                line = canvas[tile[0, 0] + signed_plane, tile[0, 1] + row]
                while bits:
                    line[np.uint64(tile[0, 2]) + trailing_zeros(bits)] = ball
                    bits &= bits - _ONE
                    painted += 1
        while start < stop and not unpainted[plane, np.uint64(start)]:
            start += 1
        while start < stop and not unpainted[plane, np.uint64(stop - 1)]:
            stop -= 1
        spans[plane, 0], spans[plane, 1] = start, stop
    return painted
