"""Steps that only recipes and commands have, because Python says the same with indices, operators or NumPy.

They are declared like operators, but take and give a `Volume` with its calibration, and nothing else.
"""

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any, TypeVar

from volmorph.graph.passes.work import Passes
from volmorph.ops.core import gives, roles
from volmorph.ops.core.declaration import Operator, declaration_of
from volmorph.ops.core.physical_units import axis_numbers
from volmorph.ops.core.several import gathered
from volmorph.volume import Volume

F = TypeVar("F", bound=Callable[..., Any])

Subject = Annotated[Volume, roles.Input(gives.GREY), "volume"]

DECLARED: dict[str, Operator] = {}
"""The steps of the modules that have been imported, by name. `jobs.steps` imports them all."""


class _VolumeStep(Operator):
    @functools.cached_property
    def call(self) -> Callable[..., Any]:
        """The step's function. A volume's own methods note their lineage, so none is added."""
        return lambda **arguments: self.function(**gathered(arguments))

    @functools.cached_property
    def passes(self) -> Callable[..., Passes[Any]]:
        return self.call

    def __reduce__(self) -> Any:
        return _declared, (self.name, self.function)


def step(name: str, result: gives.Result = gives.GREY) -> Callable[[F], F]:
    """Declare a function as the step of this name."""

    def declare(function: F) -> F:
        declared = declaration_of(function, result, (), name=name)
        DECLARED[name] = _VolumeStep(*(getattr(declared, field.name) for field in fields(declared)))
        return function

    return declare


def axes_of(x: Volume, axes: Any, name: str = "axes") -> tuple[int, ...]:
    """Return the numbers of some axes that are given by number or by name, in the order given."""
    try:
        numbers = axis_numbers(axes, x.axes)
    except ValueError:
        numbers = [None]
    if not all(type(k) is int and -x.ndim <= k < x.ndim for k in numbers):
        raise ValueError(f"{name}={axes!r} is not among the axes ({', '.join(x.axes)}), by name or by number")
    if len(found := tuple(k % x.ndim for k in numbers)) != len(set(found)):
        raise ValueError(f"{name}={axes!r} has an axis twice")
    return found


def axis_of(x: Volume, axis: Any, name: str = "axis") -> int:
    if len(found := axes_of(x, axis, name)) != 1:
        raise ValueError(f"{name}={axis!r} must be one of the axes ({', '.join(x.axes)})")
    return found[0]


def _declared(name: str, _: Callable[..., Any]) -> Operator:
    """Find a step again when it is unpickled. Unpickling its function has imported its module."""
    return DECLARED[name]
