"""The table of the objects in a block, merged from the records that a back end makes of each tile."""

import math

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.arrangement import SHORT_ROW
from volmorph.kernels.core.batch import Batch
from volmorph.kernels.core.blocks import Block, DType, contiguous, crop, on_gpu
from volmorph.kernels.core.devices import to_device, to_host
from volmorph.kernels.core.sort_keys import swap_keys
from volmorph.kernels.core.threads import run_all, threads_for
from volmorph.kernels.labels.components import Components
from volmorph.kernels.measure.backend import kernels_for
from volmorph.kernels.measure.tables import (
    LIMB,
    Intensities,
    Table,
    carry,
    combine,
    merge,
    no_objects,
    widened,
)
from volmorph.windows import Shape, Window, ceil_div, stretch, tiles

MOST_VOXELS = 2**27
"""The most voxels in a tile, so that a count times a coordinate, a limb or a digit is within 64 bits."""


def object_table(
    labels: Block, intensity: Block | None = None, *, origin: Shape | None = None, batch: Batch | None = None
) -> Table:
    """Measure a block that starts at `origin` in its volume. `intensity` may lie on another device."""
    values = None if intensity is None else intensity.dtype
    if labels.size == 0:
        return no_objects(labels.ndim, labels.dtype, values)
    axes = _long_rows(labels.shape)
    corner = [0 if origin is None else origin[axis] for axis in axes]
    blocks = [x.transpose(axes) for x in (labels, intensity) if x is not None]
    kernels, apart = kernels_for(labels), batch.axes if batch else ()

    def of_tile(window: Window) -> Table:
        tile = [crop(x, window) for x in blocks]
        start = tuple(at + span.start for at, span in zip(corner, window, strict=True))
        lengths = [n if axis in apart else 1 for axis, n in zip(axes, tile[0].shape, strict=True)]
        entries = np.arange(math.prod(lengths)).reshape(lengths)
        records = _records_apart(entries, *tile) if entries.size > 1 else kernels.records(*tile)
        table = _table(records, labels.dtype, values, start, axes)
        # Any byte but zero is True, so a mask may have given several records.
        return merge([table], batch) if entries.size > 1 or labels.dtype.kind == "b" else table

    threads = 1 if on_gpu(labels) else threads_for(labels.nbytes)
    tile = stretch(blocks[0].shape, min(ceil_div(labels.size, threads), MOST_VOXELS))
    return combine(run_all(of_tile, list(tiles(blocks[0].shape, tile)), threads), batch)


def _long_rows(shape: Shape) -> list[int]:
    """Return an order of the axes: their own, unless rows or planes would then be too short to pay."""
    axes = list(range(len(shape)))
    return sorted(axes, key=shape.__getitem__) if shape[-1] < SHORT_ROW or 1 in shape[-2:] else axes


def _records_apart(entries: NDArray[np.int64], labels: Block, *intensity: Block) -> Block:
    """Return a record for each id in each entry of a batch, by numbering those pairs for the kernel."""
    bits = to_device(labels, on_gpu(labels)).view(f"u{labels.itemsize}")
    components, objects = Components.of_ids(bits, entries)
    records = kernels_for(labels).records(components.labels(np.dtype(np.int32)), *intensity)
    if len(records):
        records[:, 0] = components.beside(objects.ids.astype(np.int64))[records[:, 0] - 1]
    return records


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
        extremes, moments = np.split(columns[2 + 3 * rank :], [2])
        extremes[...] = swap_keys(extremes, wide)
        intensities = Intensities(extremes[0].view(wide), extremes[1].view(wide), moments[None])
    return Table(columns[0].view(widened(labels)), voxels, starts, stops, carries, sums, intensities)
