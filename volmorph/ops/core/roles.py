"""The roles that a parameter can have, as in ``markers: Annotated[Any, roles.Input(gives.LABELS)]``.

A role tells the wrapper, recipes and the command line how to treat an argument. `takes` has the usual
combinations of a type, a role and a description.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from volmorph.calibration import Calibration
from volmorph.ops.core.gives import Result, Voxels
from volmorph.windows import Shape


class Role:
    """A plain value, which is passed on as it is. A parameter has this role unless it declares another."""


@dataclass(frozen=True)
class Input(Role):
    """A volume: a path in a command, and a name in a recipe. The first is the operator's subject."""

    holds: Voxels

    def is_volume(self, value: Any) -> bool:
        """Whether a value is a volume, its path or its name. A subclass may take plain values too."""
        return True


class Like(Input):
    """A volume that lends only its shape, chunks and calibration. Its voxels are never read."""


class InMemory(Role):
    """An object that only Python can pass, such as a function. Recipes and commands do not offer it."""


class Output(Role):
    """The result's dtype, or an array that is filled at the call."""


class Buffer(Output, InMemory):
    """An array that is filled at the call."""


@dataclass(frozen=True)
class Axes(Role):
    """The axes to work along. A `Volume`'s may be named, and the default is its spatial ones."""

    least: int = 1
    """With fewer spatial axes than this, the default is all the axes."""

    def is_spatial_by_default(self, arguments: Mapping[str, Any]) -> bool:
        """Whether a call that gives no axes leaves time and channels out. Otherwise it takes all."""
        return True


class NamesAxes(Role):
    """A value that may refer to axes by their names, as the side ``"z-"`` does."""

    def numbered(self, name: str, value: Any, axes: tuple[str, ...]) -> Any:
        """The value of the parameter `name`, with numbers in place of the names of these `axes`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Threshold(Role):
    """A number, or a list of them if `several`. In a recipe it may name the step that finds it."""

    several: bool = False
    methods: Mapping[str, Callable[..., Any]] = field(default_factory=dict, hash=False)
    """Words such as "otsu" that may be given in its place, each with the operator that finds the threshold.

    That gets the volumes and axes that both operators take. A method that gives a threshold for each voxel
    is left to the declaring operator itself."""


@dataclass(frozen=True)
class Switch(Role):
    """A flag that changes the kind of result when it is True."""

    gives: Result

    def is_on(self, value: Any) -> bool:
        return value is True


@dataclass(frozen=True)
class Table(Role):
    """A table, or plain data in its place. Outside Python it may be a CSV or Parquet file, and in a recipe
    the name of a step that gives a table, which the operator then gets as `InParts`.

    The operator notes what it took from it with `Node.made_by`; its result has no key otherwise.
    """

    decides: Callable[[Mapping[str, Any]], Voxels] | None = None
    """Gives the kind of result from the arguments as they were given, if that depends on the table."""


class Text(Role):
    """Text that stays as it was written, even if it looks like a number or a list."""


class PerAxis(Role):
    """One value, or one for each axis. A value for every axis of a `Volume` includes time and channels."""


class Cells(Role):
    """A small array with an axis for each that the operator works along. Outside Python, a ``.npy`` file."""


class Physical(Role):
    """A value that may have a unit, as in ``"1.5um"``. The operator gets it without one."""


class Spacing(PerAxis, Physical):
    """The size of a voxel along each axis. It takes the place of a `Volume`'s own, which is the default."""


class Element(Cells, Physical):
    """A structuring element: its cells, or a name such as ``"ball:5um"``."""


@dataclass(frozen=True)
class Length(PerAxis, Physical):
    """A length along each axis. With a unit, it becomes a number of voxels for each, by `rounding`."""

    rounding: Callable[[Fraction], Any] = float


class Size(Physical):
    """A volume, or in 2-D an area. With a unit, it becomes the least number of voxels that fill it."""


@dataclass(frozen=True)
class Distance(Physical):
    """One length in any direction, which the operator gets in the units of its `Spacing`.

    A bare number counts voxels: the finest side of a `Volume`'s, or any side if `bare_is_isotropic`.
    """

    bare_is_isotropic: bool = False
    several: bool = False
    """Whether it may be a list of such lengths, as the scales of a ridge filter are."""


@dataclass(frozen=True)
class Converted(Physical):
    """A value whose unit the operator converts in its own way."""

    convert: Callable[[Mapping[str, Any], Shape, Calibration], Any]
    """Converts it, from the arguments as they were given, the axes to work along, and the calibration."""
