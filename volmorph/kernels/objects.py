"""The table of the objects in a block.

A back end turns a tile into records, one for each id, in no order. A record is a row of 64-bit words:

    the id's bits, voxels, a start for each axis, a stop for each, a sum of coordinates for each,
    and with intensity: the keys of `low` and `high`, and `excess` and `squares` as floats

Its coordinates are the tile's own.
"""

import numpy as np

from volmorph.kernels.blocks import Block, DType, backend, contiguous, crop, on_gpu
from volmorph.kernels.devices import to_host
from volmorph.kernels.keys import swap_keys
from volmorph.kernels.layout import SHORT_ROW
from volmorph.kernels.tables import LIMB, Intensities, Table, carry, combine, merge, no_objects, widened
from volmorph.kernels.threads import run_all, threads_for
from volmorph.windows import Shape, Window, ceil_div, tiles

MOST_VOXELS = 2**27
"""In a tile, so that a count times a coordinate or a limb is far within 64 bits."""


def object_table(labels: Block, intensity: Block | None = None, *, origin: Shape | None = None) -> Table:
    """`origin` is where the block starts in its volume. `intensity` may lie on another device."""
    values = None if intensity is None else intensity.dtype
    if labels.size == 0:
        return no_objects(labels.ndim, labels.dtype, values)
    axes = _long_rows(labels.shape)
    corner = [0 if origin is None else origin[axis] for axis in axes]
    blocks = [x.transpose(axes) for x in (labels, intensity) if x is not None]

    def of_tile(window: Window) -> Table:
        records = backend(labels, "objects").records(*(crop(x, window) for x in blocks))
        start = tuple(at + span.start for at, span in zip(corner, window, strict=True))
        return _table(records, labels.dtype, values, start, axes)

    threads = 1 if on_gpu(labels) else threads_for(labels.nbytes)
    windows = consecutive(blocks[0].shape, min(ceil_div(labels.size, threads), MOST_VOXELS))
    return combine(run_all(of_tile, windows, threads))


def consecutive(shape: Shape, room: int) -> list[Window]:
    """Windows of at most `room` voxels, each of which is one stretch of an array in C order."""
    tile: list[int] = []
    for length in reversed(shape):
        tile.insert(0, max(min(length, room), 1))
        room //= length
    return list(tiles(shape, tile))


def _long_rows(shape: Shape) -> list[int]:
    """An order of the axes. It is theirs, unless that leaves runs or planes hardly anything to span."""
    axes = list(range(len(shape)))
    return sorted(axes, key=shape.__getitem__) if shape[-1] < SHORT_ROW or 1 in shape[-2:] else axes


def _table(records: Block, labels: DType, intensity: DType | None, start: Shape, axes: list[int]) -> Table:
    rank = len(axes)
    if not len(records):
        return no_objects(rank, labels, intensity)
    bits = records[:, 0].astype(f"u{labels.itemsize}")
    ids = bits != 0 if labels.kind == "b" else bits.view(labels.newbyteorder("="))
    records[:, 0] = ids.astype(widened(labels)).view(np.int64)
    columns = to_host(contiguous(records.take(ids.argsort(), axis=0).T))
    if on_gpu(records):
        columns = columns.copy()
    coordinates = columns[2 : 2 + 3 * rank].reshape(3, rank, -1)
    if axes != sorted(axes):
        coordinates[:, axes] = coordinates.copy()
    voxels, (starts, stops, sums) = columns[1], coordinates
    offset = np.array(start, np.int64)[np.argsort(axes), None]
    starts += offset
    stops += offset
    sums += voxels * (offset & (2**LIMB - 1))
    carries = voxels * (offset >> LIMB)
    carry(carries, sums)
    intensities = None
    if intensity is not None:
        wide = widened(intensity)
        columns[-4:-2] = swap_keys(columns[-4:-2], wide)
        intensities = Intensities(*columns[-4:-2].view(wide), *columns[-2:].view(np.float64))
    table = Table(columns[0].view(widened(labels)), voxels, starts, stops, carries, sums, intensities)
    # Any byte but zero is True, so a mask may have given several records.
    return merge([table]) if labels.kind == "b" else table
