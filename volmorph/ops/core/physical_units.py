"""Turns an operator's arguments into voxels and axis numbers, by what a volume says of its axes."""

import math
from collections.abc import Callable, Collection, Mapping, Sized
from fractions import Fraction
from typing import Any

import numpy as np

from volmorph.calibration import Axis, Calibration
from volmorph.ops.core.arguments import check_axes, cylinder_axes, per_axis, real_number
from volmorph.ops.core.elements import NAMED
from volmorph.units import Quantity, exact, is_length, quantity, symbol
from volmorph.windows import Shape

ELEMENTS = {"footprint", "structure", "structure1", "structure2"}
_PER_AXIS = {
    "size",
    "sigma",
    "order",
    "radius",
    "origin",
    "origin1",
    "origin2",
    "mode",
    "sampling",
    "spacing",
}
_DISTANCES = ("distance", "max_distance")
_MAY_HAVE_UNITS = {*ELEMENTS, *_DISTANCES, "size", "sigma", "radius", "margins", "min_size"}

_GIVE_SPACING = (
    'give it when you open the volume, as in volmorph.open(path, spacing=(4, 0.8, 0.8), units="um"), with '
    "--spacing 4,0.8,0.8um in a command, or as {path: ..., spacing: [4, 0.8, 0.8], units: um} in a recipe"
)


def has_units(arguments: Mapping[str, Any]) -> bool:
    return any(_is_physical(name, value) for name, value in arguments.items() if name in _MAY_HAVE_UNITS)


def in_voxels(
    operator: str,
    parameters: Collection[str],
    given: Mapping[str, Any],
    calibration: Calibration,
    shape: Shape,
) -> dict[str, Any]:
    """The arguments as the operator takes them for a plain array."""
    arguments = dict(given)
    if "axes" in parameters:
        arguments["axes"] = _axes(operator, arguments, calibration)
    along = check_axes(arguments.get("axes"), len(shape))
    axes = [calibration.axes[k] for k in along]
    physical = [name for name, value in given.items() if name in parameters and has_units({name: value})]
    if physical and along != tuple(sorted(along)):
        raise ValueError(
            f"with a unit in {physical[0]}, axes={given['axes']!r} must be in the volume's order"
        )
    for name in physical:
        if operator == "cylinder_mask":
            axis, across = cylinder_axes(given.get("axis", -3), along, len(shape))
            arguments[name] = _in_cylinder(name, given[name], *(calibration.axes[k] for k in (axis, *across)))
        else:
            arguments[name] = _converted(name, given[name], axes)

    # Bare, `distance` means a ball of voxels, as the radius of an element does.
    name = "sampling" if "sampling" in parameters else "spacing"
    takes_spacing = name in parameters and ("distance" not in parameters or "distance" in physical)
    if given.get(name) is not None and (limit := next((key for key in _DISTANCES if key in physical), None)):
        raise ValueError(
            f"{limit}={given[limit]!r} has a unit, but {name}={given[name]!r} has none; leave {name} out to "
            f"use the volume's spacing, or give {limit} as a number in the steps of {name}"
        )
    if takes_spacing and given.get(name) is None and calibration.has_scale:
        arguments[name] = spacing = _spacing(name, axes, [shape[k] for k in along])
        if given.get("max_distance") is not None and "max_distance" not in physical:
            arguments["max_distance"] = real_number(given["max_distance"], "max_distance") * min(spacing)
    return arguments


def _is_physical(name: str, value: Any) -> bool:
    if isinstance(value, str):
        parts = value.partition(":")[2].split(",") if name in ELEMENTS else [value]
        return any(quantity(part, name) for part in parts)
    return name not in ELEMENTS and isinstance(value, tuple | list) and any(quantity(v, name) for v in value)


def _axes(operator: str, arguments: Mapping[str, Any], calibration: Calibration) -> Any:
    names, spatial, axes = calibration.names, calibration.spatial, arguments.get("axes")
    if axes is None:
        least = 3 if operator == "cylinder_mask" else 1
        has_batch = least <= len(spatial) < len(names)
        return spatial if has_batch and not _spans(arguments, len(names)) else None
    entries = [axes] if not np.iterable(axes) or (isinstance(axes, str) and axes in names) else list(axes)
    for entry in entries:
        if isinstance(entry, str) and entry not in names:
            raise ValueError(f"axes={axes!r} names no axis of this volume, which has {', '.join(names)}")
    return [names.index(entry) if isinstance(entry, str) else entry for entry in entries]


def _spans(arguments: Mapping[str, Any], ndim: int) -> bool:
    """Whether an argument has a value for every axis, and so asks for them all."""

    def rank(name: str, value: Any) -> int:
        if isinstance(value, str):
            return value.count(",") + 1 if name in ELEMENTS else 0
        if name in _PER_AXIS:
            return len(value) if isinstance(value, Sized) and getattr(value, "ndim", None) != 0 else 0
        if isinstance(value, list | tuple):
            return 1 + (rank(name, value[0]) if value else 0)
        return int(getattr(value, "ndim", 0))

    ranked = _PER_AXIS | ELEMENTS | {"metric"}
    return any(rank(name, value) == ndim for name, value in arguments.items() if name in ranked)


def _converted(name: str, value: Any, axes: list[Axis]) -> Any:
    if name in ELEMENTS:
        kind, _, numbers = value.partition(":")
        if kind.strip() not in NAMED:
            return value  # the operator names the fault
        values = numbers.split(",")
        lengths = _lengths(name, value, values if values[1:] else numbers, axes)
        rounded = _side if kind.strip() == "box" else float
        return f"{kind}:{','.join(repr(rounded(length)) for length in lengths)}"
    if name == "min_size":
        size = _one(name, value, len(axes))
        voxel = math.prod((exact(_measured(name, value, size, axis)[1]) for axis in axes), start=Fraction(1))
        return math.ceil(size.in_unit(_measured(name, value, size, axes[-1])[0]) / voxel)
    if name in _DISTANCES:
        length = _one(name, value, 1)
        return float(length.in_unit([_measured(name, value, length, axis) for axis in axes][-1][0]))
    rounding: Callable[[Fraction], Any] = _side if name == "size" else int if name == "radius" else float
    return [rounding(length) for length in _lengths(name, value, value, axes)]


def _in_cylinder(name: str, value: Any, along: Axis, *across: Axis) -> Any:
    if name == "margins":
        return [math.ceil(length) for length in _lengths(name, value, value, [along, along])]
    radii = _lengths(name, value, _text(name, value), list(across))
    if not math.isclose(*radii, rel_tol=1e-6):
        raise ValueError(f"radius={value!r} needs square voxels across the cylinder; give it in voxels")
    return float(radii[0])


def _lengths(name: str, shown: Any, values: Any, axes: list[Axis]) -> list[Fraction]:
    """In voxels along each axis."""
    lengths = []
    for each, axis in zip(per_axis(values, len(axes), name), axes, strict=True):
        if not isinstance(each, list | tuple) and each in (0, "0"):
            lengths.append(Fraction(0))
        elif quantity(each, name) is None:
            raise ValueError(f"{name}={shown!r} mixes voxels and units; give each value its unit")
        else:
            length = _one(name, each, 1)
            unit, spacing = _measured(name, shown, length, axis)
            lengths.append(length.in_unit(unit) / exact(spacing))
    return lengths


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be one value, not {value!r}")
    return value


def _one(name: str, text: Any, power: int) -> Quantity:
    found = quantity(_text(name, text), name)
    assert found is not None
    if found.power != power:
        wanted = f"um{power if power > 1 else ''}"
        raise ValueError(
            f"{name}={text!r} has a unit to the power {found.power}; here it needs one like {wanted}"
        )
    if found.value < 0:
        raise ValueError(f"{name}={text!r} must not be negative")
    return found


def _measured(name: str, shown: Any, size: Quantity, axis: Axis) -> tuple[str, float]:
    """The axis's unit and spacing, which `size` can be converted to."""
    if axis.unit is None and not axis.is_batch:
        raise ValueError(
            f"{name}={shown!r} is a physical size, but the size of a voxel along {axis.name} is not known; "
            f"{_GIVE_SPACING}"
        )
    if axis.unit is None or is_length(axis.unit) != is_length(size.unit):
        raise ValueError(
            f"{name}={shown!r} does not suit the axis {axis.name}, which is not measured in {size.unit}s; "
            "give a value for each axis, or choose the axes with axes="
        )
    return axis.unit, axis.spacing


def _side(length: Fraction) -> int:
    """As for a ball: the voxels whose centres lie within, around a voxel in the middle."""
    return 2 * int(length / 2) + 1


def _spacing(name: str, axes: list[Axis], lengths: list[int]) -> list[float]:
    if len({axis.unit for axis, n in zip(axes, lengths, strict=True) if n > 1}) > 1:
        units = ", ".join(f"{axis.name} in {symbol(axis.unit) if axis.unit else 'voxels'}" for axis in axes)
        raise ValueError(
            f"the axes are not measured alike ({units}); pass {name}=1 for voxels, or if the spacing is "
            f"known, {_GIVE_SPACING}"
        )
    return [axis.spacing for axis in axes]
