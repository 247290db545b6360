"""Turns an operator's arguments into voxels and axis numbers, using a volume's calibration."""

import itertools
import math
from collections.abc import Mapping, Sized
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from volmorph.calibration import Axis, Calibration
from volmorph.ops.core import roles
from volmorph.ops.core.arguments import check_axes, per_axis, real_number
from volmorph.ops.core.elements import NAMED
from volmorph.units import Quantity, exact, is_length, quantity, symbol
from volmorph.warning import printable
from volmorph.windows import Shape

if TYPE_CHECKING:
    from volmorph.ops.core.declaration import Operator

_GIVE_SPACING = (
    'give it when you open the volume, as in volmorph.open(path, spacing=(4, 0.8, 0.8), units="um"), with '
    "--spacing 4,0.8,0.8um in a command, or as {path: ..., spacing: [4, 0.8, 0.8], units: um} in a recipe"
)


def with_units(physical: Mapping[str, roles.Physical], arguments: Mapping[str, Any]) -> list[str]:
    """Return the names of the arguments that are given with a unit, among the `physical` ones."""
    return [k for k, value in arguments.items() if k in physical and _has_unit(k, physical[k], value)]


def in_voxels(
    operator: "Operator", given: Mapping[str, Any], calibration: Calibration, shape: Shape
) -> dict[str, Any]:
    """Return the arguments of a call with axes as numbers and sizes in voxels, as for a plain array."""
    arguments, along = dict(given), tuple(range(len(shape)))
    physical = with_units(operator.having(roles.Physical), given)
    for name, choice in operator.having(roles.Axes).items():
        if given.get(name) is not None:
            arguments[name] = axis_numbers(given[name], calibration.names)
        elif (
            choice.least <= len(calibration.spatial) < len(shape)
            and choice.is_spatial_by_default(given)
            and not _has_value_for_every_axis(operator, given, len(shape))
        ):
            arguments[name] = calibration.spatial
        along = check_axes(arguments.get(name), len(shape))
        if physical and along != tuple(sorted(along)):
            raise ValueError(
                f"with a unit in {physical[0]}, {name}={given[name]!r} must be in the volume's order"
            )
    namings = {name: role for name, role in operator.having(roles.NamesAxes).items() if name in given}
    numbered = {name: role.numbered(name, given[name], calibration.names) for name, role in namings.items()}
    arguments |= numbered
    calibration = with_spacing(operator, given, calibration, along)
    axes = [calibration.axes[k] for k in along]
    for name in physical:
        if isinstance(role := operator.roles[name], roles.Spacing):
            continue
        if isinstance(role, roles.Converted):
            arguments[name] = role.convert({**given, **numbered}, along, calibration)
        else:
            arguments[name] = _converted(name, role, given[name], axes)

    distances = operator.having(roles.Distance)
    bare = {name: role for name, role in distances.items() if name not in physical}
    for name in operator.having(roles.Spacing):
        if given.get(name) is None or name in physical:
            is_isotropic = any(role.bare_is_isotropic for role in bare.values())
            if name in physical or (calibration.has_scale and not is_isotropic):
                arguments[name] = spacing = _spacing(name, axes, [shape[k] for k in along])
                limits = {key: _default(operator, key) for key in bare if bare[key].bare_is_isotropic}
                limits |= {key: given[key] for key in bare if given.get(key) is not None}
                arguments |= {key: _in_steps(key, bare[key], n, min(spacing)) for key, n in limits.items()}
        elif limit := next((key for key in distances if key in physical), None):
            raise ValueError(
                f"{limit}={given[limit]!r} has a unit, but {name}={given[name]!r} has none; leave {name} out "
                f"to use the volume's spacing, give it a unit too, or give {limit} as a number in the "
                f"steps of {name}"
            )
    return arguments


def _default(operator: "Operator", name: str) -> Any:
    return operator.signature.parameters[name].default


def _in_steps(name: str, role: roles.Distance, value: Any, step: float) -> Any:
    """Convert a distance in voxels, or a list of them, to the unit of the spacing."""
    if role.several and np.iterable(value):
        # The operator refuses a list that is far shorter than this cut, which stops an endless iterable.
        return [real_number(each, name) * step for each in itertools.islice(value, 2**16)]
    return real_number(value, name) * step


def with_spacing(
    operator: "Operator", given: Mapping[str, Any], calibration: Calibration, along: Shape
) -> Calibration:
    """Return the calibration, with its spacing replaced by any that the call gives with a unit.

    The spacing is converted to the volume's of length, so that a distance map is in the unit it states.
    Without one, it is converted to the last unit given, which may stand for all, as in ``"4,0.8,0.8um"``.
    """
    for name in with_units(operator.having(roles.Spacing), given):
        value = given[name]
        steps = per_axis(_split_at_commas(value), len(along), name)
        bare = [each for each in steps if quantity(each, name) is None]
        if bare and (len(bare) < len(steps) - 1 or quantity(steps[-1], name) is None):
            raise ValueError(f"{name}={value!r} mixes numbers and units; give each value its unit")
        last = _quantity_of_power(name, steps[-1], 1).unit
        lengths = [Quantity(_bare_step(name, value, each), last, 1) for each in bare]
        lengths += [_quantity_of_power(name, each, 1) for each in steps[len(bare) :]]
        if not all(is_length(length.unit) and length.value for length in lengths):
            raise ValueError(f"{name}={value!r} must be lengths greater than zero, such as '0.8um'")
        axes = list(calibration.axes)
        unit = next((axis.unit for axis in axes if axis.unit and is_length(axis.unit)), last)
        for k, length in zip(along, lengths, strict=True):
            axes[k] = axes[k]._replace(spacing=float(length.in_unit(unit)), unit=unit)
        calibration = replace(calibration, axes=tuple(axes))
    return calibration


def _split_at_commas(spacing: Any) -> Any:
    """Split a spacing such as ``"4,0.8,0.8um"`` into its values. Any other is returned as it is."""
    return spacing.split(",") if isinstance(spacing, str) and "," in spacing else spacing


def _bare_step(name: str, shown: Any, step: Any) -> Fraction:
    try:
        return max(exact(step), Fraction(0))
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name}={shown!r} holds {step!r}, which is no finite number") from None


def _has_unit(name: str, role: roles.Physical, value: Any) -> bool:
    value = _split_at_commas(value) if isinstance(role, roles.Spacing) else value
    if isinstance(value, str):
        parts = value.partition(":")[2].split(",") if isinstance(role, roles.Element) else [value]
        return any(quantity(part, name) for part in parts)
    is_list = isinstance(value, tuple | list) and not isinstance(role, roles.Element)
    return is_list and any(quantity(each, name) for each in value)


def axis_numbers(axes: Any, names: tuple[str, ...]) -> list[Any]:
    """Return the axes as a list in which each name is replaced by its number. Numbers are not checked."""
    entries = [axes] if not np.iterable(axes) or (isinstance(axes, str) and axes in names) else list(axes)
    for entry in entries:
        if isinstance(entry, str) and entry not in names:
            known = printable(", ".join(names))
            raise ValueError(f"axes={axes!r} names no axis of this volume, which has {known}")
    return [names.index(entry) if isinstance(entry, str) else entry for entry in entries]


def _has_value_for_every_axis(operator: "Operator", arguments: Mapping[str, Any], ndim: int) -> bool:
    """Whether an argument is written for every axis, and so asks to work along time and channels too."""
    return any(_rank(role, arguments.get(name)) == ndim for name, role in operator.roles.items())


def _rank(role: roles.Role, value: Any) -> int:
    """Return the number of axes that an argument is written for, or 0 if it suits any number."""
    value = _split_at_commas(value) if isinstance(role, roles.Spacing) else value
    if isinstance(value, str):
        return value.count(",") + 1 if isinstance(role, roles.Element) else 0
    if isinstance(role, roles.PerAxis):
        return len(value) if isinstance(value, Sized) and getattr(value, "ndim", None) != 0 else 0
    if not isinstance(role, roles.Cells):
        return 0
    if isinstance(value, list | tuple):
        return 1 + (_rank(role, value[0]) if value else 0)
    return int(getattr(value, "ndim", 0))


def _converted(name: str, role: roles.Role, value: Any, axes: list[Axis]) -> Any:
    """Return one argument that has a unit without it, in the way that its role asks for."""
    if isinstance(role, roles.Element):
        kind, _, numbers = value.partition(":")
        if kind.strip() not in NAMED:
            return value  # the operator names the fault
        values = numbers.split(",")
        lengths = lengths_in_voxels(name, value, values if values[1:] else numbers, axes)
        rounded = odd_side if kind.strip() == "box" else float
        return f"{kind}:{','.join(repr(rounded(length)) for length in lengths)}"
    if isinstance(role, roles.Size):
        size = _quantity_of_power(name, value, len(axes))
        voxel = math.prod(
            (exact(_unit_and_spacing(name, value, size, axis)[1]) for axis in axes), start=Fraction(1)
        )
        return math.ceil(size.in_unit(_unit_and_spacing(name, value, size, axes[-1])[0]) / voxel)
    if isinstance(role, roles.Distance):
        if role.several and isinstance(value, list | tuple):
            if not all(quantity(each, name) for each in value):
                raise ValueError(f"{name}={value!r} mixes voxels and units; give each value its unit")
            return [_converted(name, role, each, axes) for each in value]
        length = _quantity_of_power(name, value, 1)
        return float(length.in_unit([_unit_and_spacing(name, value, length, axis) for axis in axes][-1][0]))
    assert isinstance(role, roles.Length)
    return [role.rounding(length) for length in lengths_in_voxels(name, value, value, axes)]


def lengths_in_voxels(name: str, shown: Any, values: Any, axes: list[Axis]) -> list[Fraction]:
    """Return lengths with units as exact numbers of voxels, one for each axis. Errors quote `shown`."""
    lengths = []
    for each, axis in zip(per_axis(values, len(axes), name), axes, strict=True):
        if not isinstance(each, list | tuple) and each in (0, "0"):
            lengths.append(Fraction(0))
        elif quantity(each, name) is None:
            raise ValueError(f"{name}={shown!r} mixes voxels and units; give each value its unit")
        else:
            length = _quantity_of_power(name, each, 1)
            unit, spacing = _unit_and_spacing(name, shown, length, axis)
            lengths.append(length.in_unit(unit) / exact(spacing))
    return lengths


def one_value(name: str, value: Any) -> str:
    """Return the text of a value with a unit, and refuse a list of them."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be one value, not {value!r}")
    return value


def _quantity_of_power(name: str, text: Any, power: int) -> Quantity:
    """Parse a size whose unit must have this power: 1 for a length, 2 for an area and 3 for a volume."""
    found = quantity(one_value(name, text), name)
    assert found is not None
    if found.power != power:
        wanted = f"um{power if power > 1 else ''}"
        raise ValueError(
            f"{name}={text!r} has a unit to the power {found.power}; here it needs one like {wanted}"
        )
    if found.value < 0:
        raise ValueError(f"{name}={text!r} must not be negative")
    return found


def _unit_and_spacing(name: str, shown: Any, size: Quantity, axis: Axis) -> tuple[str, float]:
    """Return the unit and the spacing of an axis, and refuse a `size` that cannot be put in that unit."""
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


def odd_side(length: Fraction) -> int:
    """Return a box's side in voxels: those whose centres are within half its length of the middle one."""
    return 2 * int(length / 2) + 1


def _spacing(name: str, axes: list[Axis], lengths: list[int]) -> list[float]:
    """Return the spacing of the axes. Those that are longer than one voxel must share a unit."""
    if len({axis.unit for axis, n in zip(axes, lengths, strict=True) if n > 1}) > 1:
        units = ", ".join(f"{axis.name} in {symbol(axis.unit) if axis.unit else 'voxels'}" for axis in axes)
        raise ValueError(
            f"the axes are not measured alike ({units}); pass {name}=1 for voxels, or if the spacing is "
            f"known, {_GIVE_SPACING}"
        )
    return [axis.spacing for axis in axes]
