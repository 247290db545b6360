"""NumPy's functions that reorder, reverse, add and drop the axes of a `Volume`. An axis may be named."""

import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from volmorph.calibration import CHANNEL, SAMPLE
from volmorph.graph.outputs.specs import transposed
from volmorph.reshapes import Transposition
from volmorph.volume import Volume, calibration_of, node_of
from volmorph.windows import Shape


def transpose(a: Volume, axes: Any = None) -> Volume:
    """Reorder the axes. Each keeps its name and scale, unless the volume has none and `axes` names none."""
    order = tuple(reversed(range(a.ndim))) if axes is None else axis_numbers(axes, a.axes, "axes")
    if len(order) != a.ndim:
        raise ValueError(f"axes={axes!r} must list each of the axes ({', '.join(a.axes)}) once")
    return _reordered(a, order, axes)


def moveaxis(a: Volume, source: Any, destination: Any) -> Volume:
    moved, places = axis_numbers(source, a.axes, "source"), axis_numbers(destination, a.axes, "destination")
    if len(moved) != len(places):
        raise ValueError(f"source={source!r} and destination={destination!r} must have equally many axes")
    order = [axis for axis in range(a.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return _reordered(a, tuple(order), source, destination)


def swapaxes(a: Volume, axis1: int | str, axis2: int | str) -> Volume:
    one, other = axis_number(axis1, a.axes, "axis1"), axis_number(axis2, a.axes, "axis2")
    return _reordered(a, tuple({one: other, other: one}.get(k, k) for k in range(a.ndim)), axis1, axis2)


def flip(m: Volume, axis: Any = None) -> Volume:
    """Reverse axes. In a volume with a scale each voxel keeps its position, so they run the other way.

    Channels and colours have no positions, and only change their order.
    """
    flipped = range(m.ndim) if axis is None else axis_numbers(axis, m.axes, "axis")
    index = tuple(slice(None, None, -1 if k in flipped else 1) for k in range(m.ndim))
    result = m[index]
    placed = [k for k in flipped if m.axes[k] not in (CHANNEL, SAMPLE)]
    if not placed or not (calibration := calibration_of(m)).has_scale:
        return Volume(node_of(result), m._calibration and m._calibration.with_channels(result.channels))
    spans = [range(n)[:: -1 if k in placed else 1] for k, n in enumerate(m.shape)]
    calibration = replace(calibration, has_directions=True).sliced(spans)
    return Volume(node_of(result), calibration.with_channels(result.channels))


def squeeze(a: Volume, axis: Any = None) -> Volume:
    ones = [k for k, length in enumerate(a.shape) if length == 1]
    dropped = ones if axis is None else axis_numbers(axis, a.axes, "axis")
    if not set(dropped) <= set(ones):
        raise ValueError(f"axis={axis!r} must have length 1 to be squeezed out, but the shape is {a.shape}")
    return a[tuple(0 if k in dropped else slice(None) for k in range(a.ndim))]


def expand_dims(a: Volume, axis: Any) -> Volume:
    ndim = a.ndim + len(_listed(axis))
    added = axis_numbers(axis, ("",) * ndim, "axis")
    return a[tuple(None if k in added else slice(None) for k in range(ndim))]


def axis_number(axis: Any, names: tuple[str, ...], argument: str) -> int:
    """Return the number from 0 of an axis that is given by its name or number in `argument`."""
    if isinstance(axis, str):
        if not axis or axis not in names:
            known = f"one of {', '.join(names)}, or " * any(names)
            raise ValueError(f"{argument}={axis!r} is no axis of the volume; give {known}a number")
        return names.index(axis)
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypeError(f"{argument} takes the numbers or names of axes, not {axis!r}")
    return normalize_axis_index(operator.index(axis), len(names), argument)


def axis_numbers(axes: Any, names: tuple[str, ...], argument: str) -> Shape:
    """Do as `axis_number` does for several axes, whose names may be written as one word such as "zyx"."""
    is_word = isinstance(axes, str) and axes not in names and set(axes) <= set(names)
    numbers = tuple(axis_number(axis, names, argument) for axis in (axes if is_word else _listed(axes)))
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"{argument}={axes!r} has an axis twice; give each once")
    return numbers


def _listed(axes: Any) -> list[Any]:
    is_several = isinstance(axes, Iterable) and not isinstance(axes, str) and getattr(axes, "ndim", 1) > 0
    return list(axes) if is_several else [axes]


def _reordered(volume: Volume, order: Shape, *given: Any) -> Volume:
    calibration = volume._calibration
    is_named = any(isinstance(axis, str) for axes in given for axis in _listed(axes))
    if is_named or not calibration_of(volume).holding(False).is_plain:
        calibration = Transposition(order).calibration(calibration_of(volume))
    return Volume(transposed(node_of(volume), order), calibration)
