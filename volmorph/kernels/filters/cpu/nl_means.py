"""Non-local means (Buades, Coll and Morel, 2005), one offset of the search at a time (Darbon et al., 2008).

A tile is copied with its halo, so that all offsets find it in the cache. For each offset, the squared
differences are summed over a patch along one axis after the other, always from the first cell to the last.
Running sums would be cheaper for large patches, but their rounding would depend on where a block starts.
The cost of a voxel is the offsets times the sum of the patch's sides.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from volmorph.kernels.core.blocks import Block, Indices
from volmorph.kernels.core.border import Mode, source_indices
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.cpu.simd import VECTOR, aligned, load, plus, splat, splat_llvm, store, where_less
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.filters.feature_backend import EXP_OFFSET, FARTHEST, Search
from volmorph.kernels.filters.nl_means import TILE
from volmorph.windows import ceil_div

Triple = tuple[int, int, int]

_PAIR = 2 * VECTOR


def nl_means(block: Block, out: Block, search: Search) -> None:
    (entries, *lengths), real, lanes = block.shape, block.dtype.type, VECTOR // block.itemsize
    cells, distances = search.cells, search.distances
    counts = tuple(map(ceil_div, lengths, TILE))
    tile = [ceil_div(n, count) for n, count in zip(lengths, counts, strict=True)]
    tile[2] += -tile[2] % (2 * lanes)
    pitch = tile[2] + ceil_div(cells[2] - 1, lanes) * lanes
    plane = (tile[1] + cells[1] - 1) * pitch + 4 * lanes
    window = [n + c - 1 + 2 * d for n, c, d in zip(tile, cells, distances, strict=True)]
    window[2] = pitch + ceil_div(2 * distances[2], lanes) * lanes
    sources = [
        source_indices(-d - (c - 1) // 2, count * side + span, n, Mode.MIRROR)
        for n, c, d, count, side, span in zip(lengths, cells, distances, counts, tile, window, strict=True)
    ]
    sizes = math.prod(window), cells[0] * plane, plane, plane, 2 * math.prod(tile)
    geometry = tuple(lengths), counts, tuple(tile), tuple(window), cells, distances, pitch, plane
    constants = np.array([search.bias, search.slope, FARTHEST], real)

    def run(first: int, last: int) -> None:
        scratch = [aligned(size, block.dtype) for size in sizes]
        for each in scratch:
            each.fill(0)  # lanes beyond the end are computed too, and stray subnormals would slow them
        _tiles(read_only(block), out.reshape(-1), *sources, *geometry, constants, *scratch, first, last)

    over_range(run, entries * math.prod(counts), block.nbytes * math.prod(2 * d + 1 for d in distances))


@kernel
def _tiles(
    source: Block,
    out: Block,
    planes: Indices,
    rows: Indices,
    columns: Indices,
    lengths: Triple,
    counts: Triple,
    tile: Triple,
    window: Triple,
    cells: Triple,
    distances: Triple,
    pitch: int,
    plane: int,
    constants: Block,
    voxels: Block,
    ring: Block,
    over_planes: Block,
    over_rows: Block,
    sums: Block,
    first: int,
    last: int,
) -> None:
    row_stride, plane_stride = window[2], window[1] * window[2]
    own = distances[0] * plane_stride + distances[1] * row_stride + distances[2]
    centre = (cells[0] - 1) // 2 * plane_stride + (cells[1] - 1) // 2 * row_stride + (cells[2] - 1) // 2
    for job in range(first, last):
        x0, y0 = job % counts[2] * tile[2], job // counts[2] % counts[1] * tile[1]
        layer = job // (counts[2] * counts[1])
        z0, entry = layer % counts[0] * tile[0], layer // counts[0] * lengths[0]
        depth, height = min(tile[0], lengths[0] - z0), min(tile[1], lengths[1] - y0)
        for z in range(window[0]):
            for y in range(window[1]):
                row = ((entry + planes[z0 + z]) * lengths[1] + rows[y0 + y]) * lengths[2]
                for x in range(window[2]):
                    voxels[z * plane_stride + y * row_stride + x] = source[row + columns[x0 + x]]
        for k in range(len(sums)):
            sums[k] = 0
        for dz in range(2 * distances[0] + 1):
            for dy in range(2 * distances[1] + 1):
                for dx in range(2 * distances[2] + 1):
                    shift = dz * plane_stride + dy * row_stride + dx - own
                    for z in range(depth + cells[0] - 1):
                        slot = z % cells[0] * plane
                        _square(
                            voxels,
                            own + z * plane_stride,
                            shift,
                            row_stride,
                            height + cells[1] - 1,
                            pitch,
                            ring,
                            slot,
                        )
                        done = z - cells[0] + 1
                        if done >= 0:
                            _sum_ring(ring, done % cells[0] * plane, plane, cells[0], over_planes)
                            _sum_rows(over_planes, pitch, cells[1], height * pitch, over_rows)
                            at, to = own + centre + done * plane_stride, 2 * done * tile[1] * tile[2]
                            _weigh(
                                over_rows,
                                pitch,
                                cells[2],
                                constants,
                                voxels,
                                at,
                                shift,
                                row_stride,
                                height,
                                tile[2],
                                sums,
                                to,
                            )
        for z in range(depth):
            for y in range(height):
                row = ((entry + z0 + z) * lengths[1] + y0 + y) * lengths[2] + x0
                at, to = own + centre + z * plane_stride + y * row_stride, 2 * (z * tile[1] + y) * tile[2]
                for x in range(min(tile[2], lengths[2] - x0)):
                    change, weight = sums[to + x], sums[to + tile[2] + x]
                    out[row + x] = voxels[at + x] + change / weight if weight > 0 else voxels[at + x]


@inlined
def _square(
    voxels: Block, at: int, shift: int, row_stride: int, height: int, pitch: int, out: Block, to: int
) -> None:
    for y in range(height):
        for x in range(0, pitch, VECTOR // voxels.itemsize):
            here = at + y * row_stride + x
            difference = plus(load(voxels, here + shift, VECTOR), load(voxels, here, VECTOR), True)
            store(out, to + y * pitch + x, _times(difference, difference))


@inlined
def _sum_ring(ring: Block, oldest: int, plane: int, count: int, out: Block) -> None:
    lanes = _PAIR // ring.itemsize
    for k in range(0, plane - lanes, lanes):
        slot, total = oldest, load(ring, oldest + k, _PAIR)
        for _ in range(count - 1):
            slot = slot + plane if slot + plane < count * plane else 0
            total = plus(total, load(ring, slot + k, _PAIR), False)
        store(out, k, total)


@inlined
def _sum_rows(values: Block, pitch: int, count: int, size: int, out: Block) -> None:
    for k in range(0, size, _PAIR // values.itemsize):
        store(out, k, _summed(values, k, pitch, count))


@inlined
def _summed(values: Block, at: int, step: int, count: int) -> Any:
    total = load(values, at, _PAIR)
    for cell in range(1, count):
        total = plus(total, load(values, at + cell * step, _PAIR), False)
    return total


@inlined
def _weigh(
    over_rows: Block,
    pitch: int,
    count: int,
    constants: Block,
    voxels: Block,
    at: int,
    shift: int,
    row_stride: int,
    height: int,
    width: int,
    sums: Block,
    to: int,
) -> None:
    """Add one offset's terms to `sums`, whose rows hold the weighted differences and then the weights."""
    like = load(over_rows, 0, _PAIR)
    bias, slope, farthest = splat(constants[0], like), splat(constants[1], like), splat(constants[2], like)
    zero = splat(0, like)
    for y in range(height):
        for x in range(0, width, _PAIR // voxels.itemsize):
            here, place = at + y * row_stride + x, to + 2 * y * width + x
            distance = _times(plus(_summed(over_rows, y * pitch + x, 1, count), bias, True), slope)
            weight = _decay(where_less(distance, zero, zero, distance))
            change = _times(weight, plus(load(voxels, here + shift, _PAIR), load(voxels, here, _PAIR), True))
            change, weight = (
                where_less(distance, farthest, change, zero),
                where_less(distance, farthest, weight, zero),
            )
            store(sums, place, plus(load(sums, place, _PAIR), change, False))
            store(sums, place + width, plus(load(sums, place + width, _PAIR), weight, False))


@intrinsic
def _times(_: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda context, builder, _, args: builder.fmul(*args)


@intrinsic
def _decay(_: Any, distance: Any) -> Any:
    """Schraudolph's exponential (1999), as scikit-image has it: the distance becomes a float's bits."""
    bits, lanes = distance.dtype.bitwidth, distance.lanes
    one, shift = (127, 3) if bits == 32 else (1023, 32)

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        word, wide = ir.IntType(32), ir.VectorType(ir.IntType(bits), lanes)
        steps = builder.fptosi(args[0], ir.VectorType(word, lanes))
        upper = builder.sub(splat_llvm(builder, word((one << 20) + EXP_OFFSET), lanes), steps)
        return builder.bitcast(builder.shl(builder.zext(upper, wide), wide([shift] * lanes)), args[0].type)

    return distance(distance), generate
