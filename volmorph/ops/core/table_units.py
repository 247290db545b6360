"""The units of a table's columns, and columns that are named by axis and unit.

An operator sees no calibration, so it states its units in terms of its spacing. It sets ``attrs["units"]`` of
a DataFrame, or the `units` of an `InParts`, to a dict such as ``{"centroid_0": LENGTH, "area": length(2)}``.
Columns without a unit, such as counts, indices and ratios, are left out. The wrapper then puts the volume's
own unit in the place of `LENGTH`. An operator that has a parameter ``named_columns: NamedColumns = False``
gets its columns renamed too, and need not look at that argument.
"""

import dataclasses
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from volmorph.calibration import Calibration
from volmorph.ops.core.roles import Role
from volmorph.storage.formats.tables import InParts
from volmorph.units import symbol, unit_named

LENGTH = "length"
"""The unit of the spacing. It stays in a table whose spacing was bare numbers."""
PIXEL = "pixel"
"""The unit of length where there is no spacing."""

_ASCII = {PIXEL: "px", "micrometer": "um", "microsecond": "us", "angstrom": "angstrom"}


def length(power: int) -> str:
    """Return a power of the spacing's unit, such as 2 for an area and -3 for a number per volume."""
    return LENGTH if power == 1 else f"{LENGTH}^{power}"


@dataclass(frozen=True)
class ColumnNames(Role):
    """A flag that names columns by axis and unit. A number at the end of a column's name is an axis."""

    ranked: tuple[str, ...] = ()
    """The stems whose last number is not an axis, such as "axis_length" for ``axis_length_0``."""


NamedColumns = Annotated[
    bool,
    ColumnNames(),
    """bool
    Whether columns are named by axis and unit, as ``centroid_z_um`` in the place of ``centroid_0``. Either
    way, ``attrs["units"]`` has the unit of each column that has one.""",
]


@dataclass(frozen=True)
class Labelling:
    """How one call's tables get their units and names."""

    unit: str
    """What stands for `LENGTH`."""
    axes: Sequence[str]
    naming: ColumnNames | None
    """None if the columns keep their names."""

    def apply(self, result: Any) -> Any:
        """Give units and names to each table in a result, which may be a tuple, a dict or a dataclass."""
        if isinstance(result, InParts):
            return result.relabelled(self._namer(result.units), self._units(result.units))
        if _is_frame(result):
            given = result.attrs.get("units", {})
            if self.naming is not None:
                result = result.rename(columns=self._namer(given))
            result.attrs["units"] = self._units(given)
            return result
        if isinstance(result, tuple):
            return getattr(result, "_make", tuple)(map(self.apply, result))
        if isinstance(result, dict):
            return {name: self.apply(part) for name, part in result.items()}
        if dataclasses.is_dataclass(result) and not isinstance(result, type):
            fields = (field.name for field in dataclasses.fields(result) if field.init)
            return dataclasses.replace(result, **{name: self.apply(getattr(result, name)) for name in fields})
        return result

    def _units(self, given: Mapping[str, str]) -> dict[str, str]:
        name_of = self._namer(given)
        return {name_of(column): _in_unit(unit, self.unit) for column, unit in given.items()}

    def _namer(self, given: Mapping[str, str]) -> "_Namer":
        return _Namer(self, given)


@dataclass(frozen=True)
class _Namer:
    """Gives the new name of a column."""

    labelling: Labelling
    units: Mapping[str, str]

    def __call__(self, column: str) -> str:
        axes, naming = self.labelling.axes, self.labelling.naming
        if naming is None:
            return column
        name, match = column, re.fullmatch(r"(.+)_([0-9]+)", column)
        if match and match[1] not in naming.ranked and int(match[2]) < len(axes):
            name = f"{match[1]}_{axes[int(match[2])]}"
        return name + _suffix(_in_unit(self.units.get(column, ""), self.labelling.unit))


def unit_of_spacing(calibration: Calibration, along: Sequence[int], is_given: bool) -> str:
    """Return the unit of lengths along these axes. `is_given` says that the call gave a bare spacing."""
    axes = [calibration.axes[k] for k in along]
    units = {axis.unit for axis in axes if axis.unit is not None}
    if not is_given and len(units) == 1:
        return units.pop()
    return LENGTH if is_given or units or any(axis.spacing != 1 for axis in axes) else PIXEL


def _is_frame(x: object) -> bool:
    # pandas is slow to import, and until it is imported there can be no DataFrame.
    return isinstance(x, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def _in_unit(stated: str, unit: str) -> str:
    base, caret, power = stated.partition("^")
    return f"{unit}{caret}{power}" if base == LENGTH else stated


def _suffix(unit: str) -> str:
    """Return the end of a column's name, such as "_um2" or "_per_um3". A unit with no symbol has none."""
    base, _, power = unit.partition("^")
    if base != PIXEL and unit_named(base) != base:
        return ""
    digits = power.removeprefix("-")
    per = "per_" if digits != power else ""
    return f"_{per}{_ASCII.get(base) or symbol(base)}{'' if digits == '1' else digits}"
