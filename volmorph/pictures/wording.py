"""The text in pictures, and the checks of options that all pictures have."""

import math
import numbers
from typing import Any

from volmorph.ops.core.arguments import per_axis, real_number
from volmorph.units import symbol, unit_named
from volmorph.warning import printable

FONT_SIZE = 9
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def literal(text: str) -> str:
    """Return text that matplotlib draws as it is, and not as mathematics."""
    return printable(text).replace("$", r"\$")


def inches_of(text: str) -> float:
    """Return how wide a line of text is drawn."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size=FONT_SIZE)
    return 1.06 * float(text_to_path.get_text_width_height_descent(printable(text), font, False)[0]) / 72


def unit_text(unit: str | None) -> str:
    """Write a unit such as "micrometer^3" for a reader. That of a bare spacing has no name."""
    base, _, power = (unit or "").partition("^")
    if base in ("", "length"):
        return ""
    name = "px" if base == "pixel" else symbol(base) if unit_named(base) == base else base
    return name + power.translate(_RAISED)


def with_unit(label: str, unit: str | None) -> str:
    return f"{label} ({written})".strip() if (written := unit_text(unit)) else label


def check_text(text: Any, name: str) -> str | None:
    if text is not None and (isinstance(text, bool) or not isinstance(text, str | numbers.Real)):
        raise TypeError(f"{name} must be text, not {text!r}")
    return None if text is None else str(text)


def check_limits(limits: Any, name: str = "limits") -> tuple[float, float]:
    low, high = (float(real_number(limit, name)) for limit in per_axis(limits, 2, name))
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"{name}={limits!r} must be two finite numbers, the lower first")
    return low, high


def check_width(width: Any) -> float | None:
    if width is not None and not 2 <= real_number(width, "width") <= 30:
        raise ValueError(f"width={width!r} must be from 2 to 30; it is in inches")
    return None if width is None else float(width)
