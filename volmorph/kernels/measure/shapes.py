"""The integers from which the shapes of a tile's objects follow, once its table says which objects there are.

Each voxel is compared with the 13 neighbours that come before it in C order; what lies outside the volume is
background. An object's pairs of neighbours along each step give its transitions for Crofton's formula. The
same comparisons tell which vertices, edges and faces of a voxel's cube no earlier voxel of its object has.
Their alternating sum is the Euler number of the union of closed cubes, in which corners connect; all but the
cells of the cube's first face cancel. Sums of products of coordinates give the moments, and extreme
projections the Feret widths. A plane is taken as a volume with one layer.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from volmorph.kernels.core.blocks import Block, crop, on_gpu
from volmorph.kernels.core.devices import to_device
from volmorph.kernels.core.digit_sums import Integers
from volmorph.kernels.measure import feret
from volmorph.kernels.measure.backend import DIRECTIONS, FREE, PRODUCTS, Search, shape_kernels_for
from volmorph.kernels.measure.crofton import steps
from volmorph.kernels.measure.tables import Shapes, Table
from volmorph.kernels.measure.wide import add_product, wide
from volmorph.windows import Reach, Shape, Window, grow, shape_of, within


def axis_pairs(rank: int) -> list[tuple[int, int]]:
    """The two axes of each row of `Shapes.products`."""
    return list(itertools.combinations_with_replacement(range(rank), 2))


def measured_axes(spacing: Sequence[float]) -> list[int]:
    """A spacing of 0 marks a batch axis."""
    return [axis for axis, length in enumerate(spacing) if length]


def halo_of(spacing: Sequence[float]) -> Reach:
    """How far the neighbours that come before a voxel lie from it."""
    along = measured_axes(spacing)
    before, after = (tuple(int(k in axes) for k in range(len(spacing))) for axes in (along, along[1:]))
    return Reach(before, after)


def no_shapes(rank: int) -> Shapes:
    pairs, extremes = (np.empty((len(rows), 0), np.int64) for rows in (steps(rank), feret.directions(rank)))
    products = np.empty((3, len(axis_pairs(rank)), 0), np.int64)
    return Shapes(pairs, np.empty(0, np.int64), products, extremes, extremes)


def shapes_of(labels: Block, tile: Window, start: Shape, table: Table, spacing: Sequence[float]) -> Shapes:
    """Measure a tile of a block. `table` has its objects, and it lies at `start` in the volume.

    The block has the tile's halo, unless the volume ends there.
    """
    along = measured_axes(spacing)
    rank, apart = len(along), [axis for axis in range(labels.ndim) if axis not in along]
    if not len(table.ids):
        return no_shapes(rank)
    window = grow(tile, halo_of(spacing), labels.shape)
    block = to_device(crop(labels, window), on_gpu(labels))
    if block.dtype.kind == "b":
        block = block.view(np.uint8) != 0  # any byte but zero is True
    block = block.transpose(*apart, *along).reshape(-1, *[1] * (3 - rank), *(block.shape[k] for k in along))
    inner = (slice(0, 1),) * (3 - rank) + tuple(within(window, tile)[axis] for axis in along)
    weights = feret.weights(tuple(spacing[axis] for axis in along))
    padded = np.zeros((3, DIRECTIONS), np.int32)
    padded[3 - rank :, : weights.shape[1]] = weights
    search = _search(table, block.dtype, {axis: (start[axis], shape_of(tile)[axis]) for axis in apart})
    sums, extremes = shape_kernels_for(block).shape_sums(
        block.view(f"u{block.itemsize}"), inner, search, padded
    )

    corner = np.array([start[axis] for axis in along], np.int64)[:, None]
    lows, highs = (
        np.add(extremes[:, side, : weights.shape[1]].T, weights.T @ corner, order="C") for side in range(2)
    )
    flat = 3 - rank
    pairs = sums.T[[steps(3).index((0,) * flat + step) for step in steps(rank)]]
    local = sums.T[[PRODUCTS + axis_pairs(3).index((a + flat, b + flat)) for a, b in axis_pairs(rank)]]
    products, totals = wide(local), wide(table.sums[along], table.carries[along])
    _move(products, _moved_totals(totals, table.voxels, -corner), totals, corner)
    euler = sums[:, FREE] - sums[:, FREE + 1 : PRODUCTS].sum(axis=1)
    return Shapes(pairs, euler, products, lows, highs)


def from_own_corner(table: Table, along: list[int]) -> tuple[Integers, Integers]:
    """The wide sums of coordinates and of their products, counted from the start of each bounding box."""
    assert table.shapes is not None
    products, totals = table.shapes.products.copy(), wide(table.sums[along], table.carries[along])
    moved = _moved_totals(totals, table.voxels, -table.starts[along])
    _move(products, totals, moved, -table.starts[along])
    return moved, products


def _moved_totals(totals: Integers, voxels: Integers, offsets: Integers) -> Integers:
    moved = totals.copy()
    add_product(moved, wide(voxels[None]), offsets)
    return moved


def _move(products: Integers, before: Integers, after: Integers, offsets: Integers) -> None:
    """Add offsets to the coordinates in sums of products: (x + a)(y + b) = xy + a(y + b) + bx.

    `before` and `after` are the sums of the coordinates without and with the offsets.
    """
    first, second = map(list, zip(*axis_pairs(len(offsets)), strict=True))
    add_product(products, after[:, second], offsets[first])
    add_product(products, before[:, first], offsets[second])


def _search(table: Table, dtype: np.dtype[np.generic], apart: dict[int, tuple[int, int]]) -> Search:
    """`apart` has the tile's start and length along each batch axis."""
    entries = np.zeros(len(table.ids), np.int64)
    for axis, (start, length) in apart.items():
        entries = entries * length + (table.starts[axis] - start)
    firsts = entries.searchsorted(np.arange(math.prod(length for _, length in apart.values()) + 1))
    sign = np.uint64(dtype.kind == "i") << np.uint64(8 * dtype.itemsize - 1)
    return Search(table.ids.astype(f"u{dtype.itemsize}").astype(np.uint64) ^ sign, sign, firsts)
