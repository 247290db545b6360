"""The levels of the OME-Zarr pyramid that a volume was opened from, each in register with the volume."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from volmorph.calibration import Calibration
from volmorph.graph.nodes.nodes import Node, Sliced, Stored
from volmorph.storage import Source, open_source
from volmorph.storage.formats.zarr.ome_reader import groups_around, level_paths
from volmorph.storage.formats.zarr.reader import ZarrSource
from volmorph.units import ratio
from volmorph.volume import Volume, calibration_of, node_of


class Cells(NamedTuple):
    """Where a level's voxels lie along one axis, in voxels of the volume, whose first spans 0 to 1."""

    start: float = 0.0
    size: float = 1.0

    def holding(self, voxel: int, length: int) -> int:
        """Return the cell that holds the centre of a voxel of the volume."""
        return min(max(math.floor((voxel + 0.5 - self.start) / self.size), 0), length - 1)


class Level(NamedTuple):
    """A level of a pyramid, and where its voxels lie in the volume."""

    array: Any
    cells: tuple[Cells, ...]
    number: int | None = None
    """Its number in the pyramid, or None for the volume itself."""

    @classmethod
    def of(cls, x: Any) -> "Level":
        return cls(x, (Cells(),) * x.ndim)


def coarser_levels(x: Any) -> list[Level]:
    """List the coarser levels of a stored image, or of a box or a channel of one. A computed one has none."""
    return list(_levels(node_of(x))) if isinstance(x, Volume) else []


def _levels(node: Node) -> Iterator[Level]:
    if (
        node.lineage is not None
        and node.lineage.name == "holds"
        and node.lineage.arguments["holds"] == "labels"
    ):
        return  # The file does not know that it holds ids, so its coarser levels may be means.
    if isinstance(node, Sliced) and all(getattr(entry, "step", 1) == 1 for entry in node.index):
        yield from (_sliced(level, node.index) for level in _levels(node.inputs[0]))
    elif node.lineage is not None and node.lineage.name == "astype" and len(node.inputs) == 1:
        yield from (each._replace(array=each.array.astype(node.dtype)) for each in _levels(node.inputs[0]))
    elif isinstance(node, Stored) and isinstance(node.source, ZarrSource):
        for number, source in _later_sources(node.source):
            if source.dtype == node.dtype and (cells := _cells(node.source, source)):
                yield Level(Volume(Stored.of(source)), cells, number)


def _later_sources(source: ZarrSource) -> list[tuple[int, Source]]:
    """Open the levels after this one. One that fails ends the list, as the picture can do without it."""
    found: list[tuple[int, Source]] = []
    with (
        contextlib.suppress(OSError, KeyError, TypeError, ValueError),
        warnings.catch_warnings(action="ignore"),
    ):
        for group, path, metadata in groups_around(source.place) if source.place else ():
            for paths in map(level_paths, metadata.get("multiscales", ())):
                if path in paths:
                    for number in range(paths.index(path) + 1, len(paths)):
                        found.append((number, open_source(group / paths[number])))
                    return found
    return found


def _cells(fine: Source, coarse: Source) -> tuple[Cells, ...] | None:
    """Locate a coarse level's voxels by its metadata, or by the two shapes where that does not fit them."""
    if len(fine.shape) != len(coarse.shape) or 0 in coarse.shape:
        return None
    axes = ((each.calibration or Calibration.plain(len(each.shape))).axes for each in (fine, coarse))
    cells = []
    for own, other, length, count in zip(*axes, fine.shape, coarse.shape, strict=True):
        size = other.spacing / own.spacing
        start = (other.origin - own.origin) * own.direction / own.spacing + (1 - size) / 2
        if own.is_batch and length != count:
            return None
        fits = abs(count * size - length) <= size and abs(start) <= size
        cells.append(Cells(start, size) if fits else Cells(0, length / count))
    return tuple(cells)


def _sliced(level: Level, entries: tuple[int | range | None, ...]) -> Level:
    index: list[Any] = []
    kept, axes = [], iter(zip(level.cells, level.array.shape, strict=True))
    for entry in entries:
        cells, length = (Cells(), 1) if entry is None else next(axes)
        if isinstance(entry, range):
            first = cells.holding(entry.start, length)
            index.append(slice(first, cells.holding(entry.stop - 1, length) + 1))
            cells = Cells(cells.start + first * cells.size - entry.start, cells.size)
        else:
            index.append(None if entry is None else cells.holding(entry, length))
        kept += [] if isinstance(entry, int) else [cells]
    return Level(level.array[tuple(index)], tuple(kept), level.number)


def at_resolution_of(overlay: Any, x: Any) -> Any:
    """Return the level of an overlay that has the lengths in space of `x`, or else the overlay itself."""
    wanted, spatial = [x.shape[k] for k in calibration_of(x).spatial], calibration_of(overlay).spatial
    if [overlay.shape[k] for k in spatial] == wanted:
        return overlay
    for level in coarser_levels(overlay):
        calibration = _coarsened(calibration_of(overlay), level)
        if [level.array.shape[k] for k in spatial] == wanted and _same_voxels(calibration, calibration_of(x)):
            return Volume(node_of(level.array), calibration)
    return overlay


def _same_voxels(one: Calibration, other: Calibration) -> bool:
    """Tell whether their voxels are about equally large. A crop may have a level's shape, but not that."""
    for a, b in zip(*([each.axes[k] for k in each.spatial] for each in (one, other)), strict=True):
        factor = float(ratio(a.unit, b.unit)) if a.unit and b.unit else 1.0
        if not math.isclose(a.spacing * factor, b.spacing, rel_tol=0.1):  # Odd lengths are halved unevenly.
            return False
    return True


def _coarsened(calibration: Calibration, level: Level) -> Calibration:
    axes = (
        axis._replace(spacing=axis.spacing * cells.size)
        for axis, cells in zip(calibration.axes, level.cells, strict=True)
    )
    return dataclasses.replace(calibration, axes=tuple(axes))
