"""The sides of a volume, named like ``"z-"`` for the first plane along z and ``"z+"`` for the last."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from volmorph.calibration import Calibration
from volmorph.kernels.labels.components import Side
from volmorph.ops.core import roles
from volmorph.ops.core.one_axis import find_axis
from volmorph.windows import Shape

_FORM = 'a side is the name or the number of an axis, followed by - or +, such as "z-" or "0+"'


class Sides(roles.NamesAxes):
    """One side, or several in a list or with commas between them."""

    def numbered(self, name: str, value: Any, axes: tuple[str, ...]) -> Any:
        return tuple(f"{axis}{'-+'[is_far]}" for axis, is_far in _sides(value, axes, name))


@dataclass(frozen=True)
class InputOrSides(roles.Input, Sides):
    """A volume, or sides in its place. A path or a name that ends in - or + is taken for a side."""

    def is_volume(self, value: Any) -> bool:
        if isinstance(value, str):
            return not re.search(r"""[-+][]'")\s]*$""", value)
        return not is_text(value)

    def numbered(self, name: str, value: Any, axes: tuple[str, ...]) -> Any:
        return super().numbered(name, value, axes) if is_text(value) else value


def is_text(value: Any) -> bool:
    """Return whether a value is text, or a collection with text in it, and so no array."""
    is_list = isinstance(value, list | tuple | set | frozenset)
    return isinstance(value, str) or (is_list and any(isinstance(each, str) for each in value))


def check_sides(value: Any, name: str, ndim: int, along: Shape) -> tuple[Side, ...]:
    """Return the distinct sides, sorted. An array's last axes are named z, y and x."""
    sides = _sides(value, Calibration.plain(ndim).names, name)
    for axis, _ in sides:
        _require_along(axis, along, f"{name} has a side of")
    return sides


def check_axis(value: Any, name: str, ndim: int, along: Shape) -> int:
    axis = find_axis(value, Calibration.plain(ndim).names, f"{name}={value!r}")
    _require_along(axis, along, f"{name} is")
    return axis


def _sides(value: Any, axes: Sequence[str], name: str) -> tuple[Side, ...]:
    if not is_text(value):
        shown = repr(value) if isinstance(value, int | list | tuple) else f"a {type(value).__name__}"
        raise TypeError(f"{name} must name at least one side, but is {shown[:60]}; {_FORM}")
    found = set()
    for word in value.split(",") if isinstance(value, str) else value:
        if not isinstance(word, str) or not (match := re.fullmatch(r"\s*(.+)([-+])\s*", word)):
            raise ValueError(f"{name}={value!r} has {word!r}, which is no side; {_FORM}")
        found.add((find_axis(match[1], axes, f"{word!r} in {name}"), match[2] == "+"))
    return tuple(sorted(found))


def _require_along(axis: int, along: Shape, shown: str) -> None:
    if axis not in along:
        raise ValueError(
            f"{shown} axis {axis}, which is a batch, so no path runs along it; add it to axes, or choose "
            f"among the axes {', '.join(map(str, sorted(along)))}"
        )
