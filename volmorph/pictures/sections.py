"""The planes that a picture shows of a volume, and reading those and nothing else."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import CHANNEL, SAMPLE, Calibration
from volmorph.graph.nodes.nodes import Node
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.summaries import Gather
from volmorph.graph.passes.work import Passes, together
from volmorph.kernels.core.devices import to_host
from volmorph.ops.core.arguments import whole_number
from volmorph.ops.core.dispatch import load
from volmorph.ops.morphology.grey import maximum_filter, minimum_filter
from volmorph.ops.resampling.reductions import project
from volmorph.pictures.drawing import Need
from volmorph.pictures.levels import Level, coarser_levels
from volmorph.units import is_length
from volmorph.volume import Volume, calibration_of, node_of
from volmorph.volume.channel_choice import channel_index
from volmorph.warning import warn
from volmorph.windows import Shape, ceil_div

MOST_PIXELS = 2048
"""The most pixels along a side of a slice. A longer one is read at a stride."""
PROJECTIONS = ("max", "min", "mean")


class Plane(NamedTuple):
    """The numbers of a panel's axes."""

    down: int
    across: int
    depth: int | None
    """The spatial axis that points out of it, if there is one."""


class Section(NamedTuple):
    """What one array holds in one plane."""

    images: list[NDArray[Any]]
    """One for each channel of a composite, and else just one."""
    box: tuple[float, float, float, float]
    """Its left, right, bottom and top edges, in voxels of the volume."""
    level: int | None


@dataclass(frozen=True)
class View:
    """Where a picture cuts a volume."""

    shape: Shape
    calibration: Calibration
    point: tuple[int, ...]
    planes: tuple[Plane, ...]
    projection: str | None
    merged: Shape = ()
    """The axis of the channels, if the picture is a composite of them."""

    @classmethod
    def of(cls, shape: Shape, calibration: Calibration, at: Any, planes: Any, projection: Any) -> "View":
        """Check the options of `show` that say where."""
        spatial = calibration.spatial if len(calibration.spatial) > 1 else tuple(range(len(shape)))
        shown = ([k for k in spatial[:-2] if shape[k] > 1] + list(spatial[-2:]))[-3:]
        pairs = list(itertools.combinations(shown, 2))[::-1]
        pairs = pairs if planes is None else _chosen(planes, pairs, calibration.names)
        if projection is not None and (not isinstance(projection, str) or projection not in PROJECTIONS):
            raise ValueError(f"project={projection!r} must be one of {', '.join(map(repr, PROJECTIONS))}")
        found = (Plane(*pair, next((k for k in shown if k not in pair), None)) for pair in pairs)
        point = _point(at, calibration, shape, shown)
        return cls(shape, calibration, point, tuple(found), projection if len(shown) > 2 else None)

    def step(self, k: int) -> float:
        """Return a voxel's side as it is drawn. Among axes with a unit, one without has that of a cube."""
        axes = self.calibration.axes
        known = next((axis.spacing for axis in reversed(axes) if is_length(axis.unit)), None)
        return known if known and not is_length(axes[k].unit) else axes[k].spacing

    def size(self, plane: Plane) -> tuple[float, float]:
        """Return a plane's width and height, in the unit of the spacing."""
        width, height = (self.shape[k] * self.step(k) for k in (plane.across, plane.down))
        return width, height

    def need(self, x: Any, pixel: float | None, method: str | None, channels: Sequence[int] = ()) -> Need:
        """Ask for a `Section` in each plane of an array, which has this shape or length 1 along an axis.

        With the side of a `pixel`, it comes from the coarsest level whose voxels are no larger.
        """
        level = Level.of(x)
        seen = {k for plane in self.planes for k in plane[:2]}
        for each in coarser_levels(x) if pixel else ():
            if pixel and all(each.cells[k].size <= max(pixel / self.step(k), 1.001) for k in seen):
                level = each
        axis = channel_axis(self.calibration)
        points = [tuple(c if k == axis else i for k, i in enumerate(self.point)) for c in channels]
        cuts = [[_cut(level, plane, p, method) for p in points or [self.point]] for plane in self.planes]
        boxes = [_box(level, plane, own[0].shape) for plane, own in zip(self.planes, cuts, strict=True)]
        nodes = tuple(node_of(cut) for own in cuts for cut in own if isinstance(cut, Volume))
        return Need(nodes, functools.partial(_sections, cuts, boxes, level.number))


def channel_axis(calibration: Calibration) -> int | None:
    return next((calibration.names.index(n) for n in (CHANNEL, SAMPLE) if n in calibration.names), None)


def channel_number(which: Any, calibration: Calibration, shape: Shape) -> int:
    """Return the index, from 0, of a channel that is given by its name or its number."""
    return (
        whole_number(channel_index(which, calibration, shape)[-1], "a channel")
        % shape[channel_axis(calibration) or 0]
    )


def aligned(overlay: Any, x: Any) -> Any:
    """Return an overlay with the axes of `x`, of which it may lack any that are no space."""
    names, spatial = calibration_of(x).names, calibration_of(x).spatial
    own = calibration_of(overlay).names
    if overlay.ndim < x.ndim and set(own) <= set(names) and len(own) > len(calibration_of(overlay).spatial):
        choices = [tuple(sorted(map(names.index, own)))]
    else:
        batch = [k for k in range(x.ndim) if k not in spatial]
        extra = (
            itertools.combinations(batch, overlay.ndim - len(spatial)) if overlay.ndim >= len(spatial) else ()
        )
        choices = [tuple(sorted((*spatial, *some))) for some in extra][::-1]
        choices = choices or [tuple(range(max(x.ndim - overlay.ndim, 0), x.ndim))]

    def fits(kept: Shape) -> bool:
        return len(kept) == overlay.ndim and all(
            n == x.shape[k] or (n == 1 and k not in spatial) for k, n in zip(kept, overlay.shape, strict=True)
        )

    if not (found := list(filter(fits, choices))):
        raise ValueError(f"overlay has shape {overlay.shape}, but the volume has shape {x.shape}")
    if len({tuple(k for k, n in zip(kept, overlay.shape, strict=True) if n > 1) for kept in found}) > 1:
        warn(
            f"overlay's axes have no names, and are taken for {', '.join(names[k] for k in found[0])}; name "
            "them with volmorph.asvolume(overlay, axes=...)"
        )
    if overlay.ndim == x.ndim:
        return overlay
    return overlay[tuple(slice(None) if k in found[0] else None for k in range(x.ndim))]


def _chosen(planes: Any, pairs: list[tuple[int, int]], names: tuple[str, ...]) -> list[tuple[int, int]]:
    usual = {names[a] + names[b]: (a, b) for a, b in pairs}
    known = {names[b] + names[a]: (a, b) for a, b in pairs} | usual
    given = [each.strip() for each in planes.split(",")] if isinstance(planes, str) else planes
    if not isinstance(given, list | tuple) or not given or any(str(each) not in known for each in given):
        raise ValueError(f"planes={planes!r} must be one or more of {', '.join(map(repr, usual))}")
    return list(dict.fromkeys(known[each] for each in given))


def _point(at: Any, calibration: Calibration, shape: Shape, shown: list[int]) -> Shape:
    names, point = calibration.names, [n // 2 if k in shown else 0 for k, n in enumerate(shape)]
    if at is not None and not isinstance(at, Mapping):
        raise TypeError(f"at must map names of axes to indices, as in at={{{names[0]!r}: 0}}, not {at!r}")
    for name, given in (at or {}).items():
        if name not in names:
            raise ValueError(f"at names the axis {name!r}, but the volume has {', '.join(names)}")
        length = shape[k := names.index(name)]
        if k == channel_axis(calibration):
            given = channel_number(given, calibration, shape)
        index = whole_number(given, f"at[{name!r}]")
        if not -length <= index < length:
            raise ValueError(f"at has {name} = {index}, but that axis has length {length}")
        point[k] = index % length
    return tuple(point)


def _strides(level: Level, plane: Plane) -> tuple[int, int]:
    down, across = (ceil_div(level.array.shape[k], MOST_PIXELS) for k in plane[:2])
    return down, across


def _cut(level: Level, plane: Plane, point: Shape, method: str | None) -> Any:
    """Return one plane or projection, which is lazy if the array is."""
    x, strides = level.array, _strides(level, plane)
    kept = [k for k in plane[: 3 if method else 2] if k is not None]
    at = (level.cells[k].holding(point[k], n) for k, n in enumerate(x.shape))
    whole = [slice(None) if k in kept else i for k, i in enumerate(at)]
    steps = dict(zip(plane[:2], (slice(n // 2, None, n) for n in strides), strict=True))
    if method is None:
        return x[tuple(steps.get(k, entry) for k, entry in enumerate(whole))]
    flat = project(x[tuple(whole)], method, sorted(kept).index(kept[-1]))
    if method != "mean" and strides != (1, 1):  # A stride alone would skip small spots.
        flat = (maximum_filter if method == "max" else minimum_filter)(flat, strides, axes=(0, 1))
    return flat[tuple(steps.values())]


def _box(level: Level, plane: Plane, shape: Shape) -> tuple[float, float, float, float]:
    (top, bottom), (left, right) = (
        (level.cells[k].start, level.cells[k].start + level.cells[k].size * stride * count)
        for k, stride, count in zip(plane[:2], _strides(level, plane), shape, strict=True)
    )
    return left, right, bottom, top


def _sections(
    cuts: list[list[Any]], boxes: list[Any], level: int | None, run: Run, *nodes: Node
) -> Passes[list[Section]]:
    gathered = iter((yield from together(*(Gather("reading slices", (node,)) for node in nodes))))

    def image(cut: Any) -> NDArray[Any]:
        return next(gathered) if isinstance(cut, Volume) else np.array(to_host(load(cut)))

    return [Section(list(map(image, own)), box, level) for own, box in zip(cuts, boxes, strict=True)]
