"""A parameter that names one axis of a volume, apart from the axes that its operator works along."""

import re
from collections.abc import Sequence
from typing import Any

from volmorph.ops.core import roles
from volmorph.ops.core.arguments import whole_number
from volmorph.warning import printable


class NamedAxis(roles.NamesAxes):
    """The name or the number of an axis."""

    def numbered(self, name: str, value: Any, axes: tuple[str, ...]) -> Any:
        return find_axis(value, axes, f"{name}={value!r}")


def find_axis(value: Any, axes: Sequence[str], shown: str) -> int:
    """Return the number of the axis that `value` names among `axes`. An error calls the value `shown`."""
    if isinstance(value, str) and value in axes:
        return axes.index(value)
    if isinstance(value, str) and not re.fullmatch(r"-?[0-9]{1,9}", value):
        raise ValueError(f"{shown} names no axis of this volume, which has {printable(', '.join(axes))}")
    number = int(value) if isinstance(value, str) else whole_number(value, "axis")
    if not -len(axes) <= number < len(axes):
        raise ValueError(
            f"{shown} is out of range for an input with {len(axes)} axes; give 0 to {len(axes) - 1}"
        )
    return number % len(axes)
