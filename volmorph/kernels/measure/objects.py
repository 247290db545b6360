"""The table of the objects in a block, merged from the records that a back end makes of each tile."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.arrangement import SHORT_ROW
from volmorph.kernels.core.batch import Batch
from volmorph.kernels.core.blocks import Block, DType, contiguous, crop, on_gpu
from volmorph.kernels.core.devices import to_device, to_host
from volmorph.kernels.core.digit_sums import digit_count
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
from volmorph.windows import Shape, Window, ceil_div, shape_of, size_of, stretch, tiles, whole

MOST_VOXELS = 2**27
"""The most voxels in a tile, so that a count times a coordinate, a limb or a digit is within 64 bits."""


def object_table(
    labels: Block, intensity: Block | None = None, *, origin: Shape | None = None, batch: Batch | None = None
) -> Table:
    """Measure a block that starts at `origin` in its volume. `intensity` may lie on another device."""
    if labels.size == 0:
        return no_objects(labels.ndim, labels.dtype, None if intensity is None else intensity.dtype)
    tiled = _Tiled(labels, intensity, origin, batch)
    threads = 1 if on_gpu(labels) else threads_for(labels.nbytes)
    windows = list(tiled.cut(whole(tiled.shape), threads))
    found = run_all(lambda window: list(tiled.tables(window, MOST_VOXELS)), windows, threads)
    return combine([table for tables in found for table in tables], batch)


def object_tables(
    labels: Block, intensity: Block | None = None, *, origin: Shape, batch: Batch, most_bytes: int
) -> Iterator[Table]:
    """Measure a block in tiles, which are made smaller where a table would have over about `most_bytes`."""
    words = 2 + 4 * labels.ndim + (0 if intensity is None else 2 + 3 * digit_count(intensity.dtype))
    tiled = _Tiled(labels, intensity, origin, batch)
    for window in tiled.cut(whole(tiled.shape), 1):
        yield from tiled.tables(window, ceil_div(most_bytes, 8 * words))


def constant_table(region: Window, label: np.generic, intensity: DType | None = None) -> Table:
    """Measure a box of one label, in closed form.

    Unless that label is 0, there must be no `intensity`, and the box must lie in one entry of a batch.
    """
    if not label:
        return no_objects(len(region), label.dtype, intensity)
    count = size_of(region)
    spans = [(s.start, s.stop, *divmod(count * (s.start + s.stop - 1) // 2, 2**LIMB)) for s in region]
    starts, stops, carries, sums = np.array(spans, np.int64).T[..., None].copy()
    ids, voxels = np.array([label], widened(label.dtype)), np.array([count], np.int64)
    return Table(ids, voxels, starts, stops, carries, sums, None)


class _Tiled:
    """A block with its axes in the order that suits the kernels. Windows are in that order."""

    def __init__(
        self, labels: Block, intensity: Block | None, origin: Shape | None, batch: Batch | None
    ) -> None:
        self._axes, self._batch = _long_rows(labels.shape), batch
        self._corner = [0 if origin is None else origin[axis] for axis in self._axes]
        self._blocks = [x.transpose(self._axes) for x in (labels, intensity) if x is not None]
        self._dtypes = labels.dtype, None if intensity is None else intensity.dtype
        self.shape = self._blocks[0].shape

    @staticmethod
    def cut(window: Window, parts: int) -> Iterator[Window]:
        tile = stretch(shape_of(window), min(ceil_div(size_of(window), parts), MOST_VOXELS))
        for part in tiles(shape_of(window), tile):
            yield tuple(slice(w.start + p.start, w.start + p.stop) for w, p in zip(window, part, strict=True))

    def tables(self, window: Window, most: int) -> Iterator[Table]:
        """Yield the table of a window, or those of its parts if it has too many objects."""
        if (table := self._table(window, most)) is not None:
            yield table
        else:
            for part in self.cut(window, 4):
                yield from self.tables(part, most)

    def _table(self, window: Window, most: int) -> Table | None:
        tile, apart = [crop(x, window) for x in self._blocks], self._batch.axes if self._batch else ()
        start = tuple(at + span.start for at, span in zip(self._corner, window, strict=True))
        lengths = [n if axis in apart else 1 for axis, n in zip(self._axes, tile[0].shape, strict=True)]
        entries = np.arange(math.prod(lengths)).reshape(lengths)
        if entries.size > 1:
            records = _records_apart(entries, most, *tile)
        else:
            records = kernels_for(tile[0]).records(*tile, most=most)
        if records is None:
            return None
        table = _table(records, *self._dtypes, start, self._axes)
        # Any byte but zero is True, so a mask may have given several records.
        return merge([table], self._batch) if entries.size > 1 or tile[0].dtype.kind == "b" else table


def _long_rows(shape: Shape) -> list[int]:
    """Return an order of the axes: their own, unless rows or planes would then be too short to pay."""
    axes = list(range(len(shape)))
    return sorted(axes, key=shape.__getitem__) if shape[-1] < SHORT_ROW or 1 in shape[-2:] else axes


def _records_apart(entries: NDArray[np.int64], most: int, labels: Block, *intensity: Block) -> Block | None:
    """Return a record for each id in each entry of a batch, by numbering those pairs for the kernel."""
    bits = to_device(labels, on_gpu(labels)).view(f"u{labels.itemsize}")
    components, objects = Components.of_ids(bits, entries)
    if len(objects.ids) > most:
        return None
    records = kernels_for(labels).records(components.labels(np.dtype(np.int32)), *intensity, most=most)
    if records is not None and len(records):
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
