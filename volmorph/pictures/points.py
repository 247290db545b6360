"""Points from a table of peaks, objects or junctions, marked on the panels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import Axis
from volmorph.ops.core.arguments import real_number
from volmorph.ops.core.physical_units import lengths_in_voxels
from volmorph.pictures.colours import Colour
from volmorph.pictures.layers import Canvas, LegendEntry
from volmorph.pictures.sections import Plane, View
from volmorph.pictures.tables import TableView, stem
from volmorph.storage.formats.tables import SAMPLE_COLUMN
from volmorph.units import is_length, quantity, ratio, symbol
from volmorph.warning import warn

_KINDS = ("index", "position", "centroid")
"""The columns that say where a row lies, the most exact first."""
_USUAL_DEPTH = 2
_MANY = 1500
"""With at least so many points on a panel, they are drawn as dots and not as rings."""


@dataclass(frozen=True)
class Points:
    """The points of a picture, in voxels of its volume."""

    view: View
    indices: Mapping[int, NDArray[np.float64]]
    """For each axis of the volume that the table has, where the points lie in voxels."""
    depths: Sequence[float]
    """For each plane, how many voxels from it a point may lie."""
    name: str
    colour: Colour

    @classmethod
    def of(cls, given: Any, depth: Any, view: View, colour: Colour) -> "Points":
        indices = _indices(given, view)
        _warn_if_outside(indices, view)
        depth = _USUAL_DEPTH if depth is None else depth
        length = quantity(depth, "point_depth")
        if not length and not real_number(depth, "point_depth") >= 0:
            raise ValueError(f"point_depth={depth!r} must be a number of voxels from 0 on, or have a unit")
        axes = [None if plane.depth is None else view.calibration.axes[plane.depth] for plane in view.planes]
        depths = [
            float(lengths_in_voxels("point_depth", depth, depth, [axis])[0] if length else depth)
            if axis
            else 0
            for axis in axes
        ]
        written = (
            f"{float(length.value):g} {symbol(length.unit)}"
            if length
            else f"{depth:g} voxel{'s' * (depth != 1)}"
        )
        name = "points" if view.projection or not any(axes) else f"points within {written}"
        return cls(view, indices, depths, name, colour)

    def paint(self, canvases: Sequence[Canvas]) -> LegendEntry:
        from matplotlib.lines import Line2D
        from matplotlib.patheffects import withStroke

        halo = [withStroke(linewidth=1.8, foreground="black")]
        for canvas, plane, depth in zip(canvases, self.view.planes, self.depths, strict=True):
            near = self._near(plane, depth)
            axes = zip((plane.across, plane.down), canvas.steps, strict=True)
            x, y = ((self.indices[k][near] + 0.5) * step for k, step in axes)
            if len(x) < _MANY:
                canvas.panel.scatter(x, y, 22, "none", edgecolors=[self.colour], lw=0.8, path_effects=halo)
            else:
                canvas.panel.scatter(x, y, 2, [self.colour], lw=0, rasterized=True)
        ring: Any = {
            "marker": "o",
            "ms": 5,
            "mfc": "none",
            "mec": self.colour,
            "mew": 0.8,
            "path_effects": halo,
        }
        return Line2D([], [], ls="", **ring), self.name

    def _near(self, plane: Plane, depth: float) -> NDArray[np.bool_]:
        near = np.isfinite(self.indices[plane.down] + self.indices[plane.across])
        for k, values in self.indices.items():
            if k == plane.depth and not self.view.projection:
                near &= np.abs(values - self.view.point[k]) <= max(depth, 0.5)
            elif k not in plane and k not in self.view.merged:
                near &= np.abs(values - self.view.point[k]) <= 0.5
        return near


def _indices(given: Any, view: View) -> dict[int, NDArray[np.float64]]:
    axes = view.calibration.axes
    if isinstance(given, np.ndarray | list):
        rows = np.asarray(given, np.float64)
        if rows.ndim != 2:
            raise ValueError(f"points has shape {rows.shape}, but needs a row of indices for each point")
        return dict(zip(_axes_among(rows.shape[1], view), rows.T, strict=True))
    table = TableView(given, "points")
    if SAMPLE_COLUMN in table.columns and len(samples := np.unique(table.texts(SAMPLE_COLUMN))) > 1:
        raise ValueError(f"points has the rows of {len(samples)} samples; pass only those of this volume")
    columns: dict[str, str] = {}
    for kind in _KINDS:
        for column in table.columns:
            match = re.fullmatch(f"{kind}_(.+)", stem(column))
            if match:
                columns.setdefault(match[1], column)
    names = view.calibration.names
    if columns and all(key.isdecimal() for key in columns):
        places = dict(zip(sorted(columns, key=int), _axes_among(len(columns), view), strict=True))
    else:
        places = {key: names.index(key) for key in columns if key in names}
        if extra := [
            key for key in columns if key not in names and len(np.unique(table.numbers(columns[key]))) > 1
        ]:
            raise ValueError(
                f"points differ along {extra[0]}, which the volume lacks; pass only the rows of this volume"
            )
    if missing := [
        names[k] for plane in view.planes for k in plane if k is not None and k not in places.values()
    ]:
        raise ValueError(
            f"points does not say where its rows lie along {missing[0]}; it needs columns such as those of "
            f"find_peaks (index_...) or measure (centroid_...), but has {', '.join(table.columns)}"
        )
    return {k: _in_voxels(table, columns[key], axes[k]) for key, k in places.items()}


def _warn_if_outside(indices: Mapping[int, NDArray[np.float64]], view: View) -> None:
    """Points beyond the volume are the one sign that a table belongs to another grid."""
    for k in indices.keys() & view.calibration.spatial:
        if count := np.count_nonzero((indices[k] < -1) | (indices[k] > view.shape[k])):
            warn(
                f"{count:,} of the points lie outside the volume along {view.calibration.names[k]}, so the "
                "others may be misplaced; draw them over the volume that they were found in, and not over a "
                "crop or a coarser level"
            )
            return


def _axes_among(count: int, view: View) -> list[int]:
    """Return the volume's axes that `count` coordinates stand for: space, then time, then channels."""
    spatial = list(view.calibration.spatial)
    batch = sorted(set(range(len(view.shape))) - set(spatial), key=lambda k: view.calibration.names[k] != "t")
    if not len(spatial) <= count <= len(view.shape):
        raise ValueError(
            f"points has {count} coordinates, but the volume has the axes {', '.join(view.calibration.names)}"
        )
    return sorted(spatial + batch[: count - len(spatial)])


def _in_voxels(table: TableView, column: str, axis: Axis) -> NDArray[np.float64]:
    """Return a column in voxels. A table's positions are indices times the spacing, whatever the origin."""
    values, unit = table.numbers(column), table.unit(column)
    if column.startswith("index_") or unit == "pixel" or axis.is_batch:
        return values
    if unit and is_length(unit):
        if not axis.unit:
            raise ValueError(
                f"points has {column} in {unit}s, but the volume has no unit along {axis.name}; "
                "give it its spacing"
            )
        values = values * float(ratio(unit, axis.unit))
    return values / axis.spacing
