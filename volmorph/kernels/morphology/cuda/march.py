"""The launch geometry for `march.cuh`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.cuda.launch import THREADS, power_of_two, struct
from volmorph.kernels.core.footprint import Footprint
from volmorph.windows import Shape, ceil_div

_MARCH = np.dtype([("strides", "i8", 3), ("counts", "i4", 10)])

LANES = 4
"""The least width of a tile in vectors. Narrow tiles are tall, so fewer of their rows are halo."""
BLOCKS_PER_MULTIPROCESSOR = 8
"""The planes are cut into stretches until each multiprocessor has about so many thread blocks."""


class Space(NamedTuple):
    """Images of planes of rows of vectors. Strides count vectors; the order in memory is free."""

    shape: Shape
    strides: Shape


class March(NamedTuple):
    blocks: int
    threads: Shape
    argument: NDArray[Any]


def arrange(shape: Shape, footprint: Footprint) -> tuple[Space, Footprint]:
    """Choose the axis to march along, for `(images, planes, rows, vectors)` in C order.

    Marching costs no halo threads and no shared memory, so a 2-D footprint marches along its rows.
    """
    images, planes, rows, columns = shape
    if footprint.active[1]:
        return Space(shape, (planes * rows * columns, rows * columns, columns)), footprint
    space = Space((1, rows, images * planes, columns), (0, columns, rows * columns))
    return space, footprint.rearranged((0, 2, 1, 3))


def tile_for(space: Space, height: int) -> Shape:
    """The threads of a block, as columns and rows, for a footprint that spans `height` rows."""
    _, _, rows, columns = space.shape
    if height > 1:
        lanes = min(power_of_two(columns), LANES)
        tiles = ceil_div(rows, THREADS // lanes - height + 1)
        return lanes, ceil_div(rows, tiles) + height - 1
    lanes = min(power_of_two(columns), 64 if rows > 1 else 128)
    return lanes, min(rows, THREADS // lanes)


def plan_march(space: Space, corner: Shape, extent: Shape, multiprocessors: int) -> March:
    """Plan the grid for a footprint with this least offset and this extent along planes and rows."""
    images, planes, rows, columns = space.shape
    depth, height = extent
    threads = tile_for(space, height)
    column_tiles, row_tiles = ceil_div(columns, threads[0]), ceil_div(rows, threads[1] - height + 1)
    tiles = images * row_tiles * column_tiles
    # More stretches fill the GPU, but each reads `depth - 1` planes again.
    wanted = ceil_div(BLOCKS_PER_MULTIPROCESSOR * multiprocessors * THREADS, tiles * threads[0] * threads[1])
    stretch = ceil_div(planes, max(1, min(wanted, planes // (4 * depth))))
    stretches = ceil_div(planes, stretch)
    counts = (planes, rows, columns, stretch, stretches, row_tiles, column_tiles, *corner, height)
    return March(tiles * stretches, threads, struct(_MARCH, space.strides, counts))
