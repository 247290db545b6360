"""Units by their names in OME-Zarr, and quantities as text, such as ``"20um"`` or ``"1e5um3"``."""

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

# For each unit: its symbol, its size in metres or seconds, and other spellings.
_LENGTHS = {
    "picometer": ("pm", "1e-12"),
    "angstrom": ("Å", "1e-10", "A", "ångström"),
    "nanometer": ("nm", "1e-9"),
    "micrometer": ("µm", "1e-6", "um", "micron"),
    "millimeter": ("mm", "1e-3"),
    "centimeter": ("cm", "1e-2"),
    "inch": ("in", "0.0254", "inches"),
    "meter": ("m", "1"),
    "kilometer": ("km", "1e3"),
}
_TIMES = {
    "nanosecond": ("ns", "1e-9"),
    "microsecond": ("µs", "1e-6", "us", "usec", "µsec"),
    "millisecond": ("ms", "1e-3", "msec"),
    "second": ("s", "1", "sec"),
    "minute": ("min", "60"),
    "hour": ("h", "3600", "hr"),
    "day": ("d", "86400"),
}
_UNITS = _LENGTHS | _TIMES
_NAMES = {
    word.casefold(): name for name, (symbol, _, *others) in _UNITS.items() for word in (name, symbol, *others)
}
_LOOK_ALIKES = {"Mm": "megameter", "Ms": "megasecond", "Pm": "petameter"}
"""Symbols of the SI that only case tells from one of ours."""

# The exponent is short, because a fraction holds all of its digits.
_QUANTITY = re.compile(
    r"\s*([-+]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?+)"
    r"\s*([^\W\d²³]+\.?)(?:\^?([1-8])|([²³]))?\s*"
)


class Quantity(NamedTuple):
    """A number with a unit."""

    value: Fraction
    unit: str
    power: int
    """2 for an area, 3 for a volume."""

    def in_unit(self, unit: str) -> Fraction:
        return self.value * ratio(self.unit, unit) ** self.power


def unit_named(word: object) -> str | None:
    """Return a unit's name from its symbol or another spelling, in any case; None for such as "pixel"."""
    if not isinstance(word, str) or _plain(word) in _LOOK_ALIKES:
        return None
    spelt = _plain(word).casefold().replace("metre", "meter")
    return _NAMES.get(spelt) or (_NAMES.get(spelt.removesuffix("s")) if spelt[3:] else None)


def ambiguity(word: object) -> str | None:
    """Explain why `unit_named` refuses a symbol such as "Mm". Return None for any other word."""
    if not isinstance(word, str) or (given := _plain(word)) not in _LOOK_ALIKES:
        return None
    usual, meant = given.lower(), _LOOK_ALIKES[given]
    return f"the unit {given!r} is ambiguous: it means {meant}s; write {usual} for {_NAMES[usual]}s"


def check_unit(word: object, name: str) -> str:
    if doubt := ambiguity(word):
        raise ValueError(f"in {name}, {doubt}")
    if (unit := unit_named(word)) is None:
        raise ValueError(
            f"{name} has the unknown unit {word!r}; use nm, um, mm, cm, m, angstrom, ms, s or min"
        )
    return unit


def _plain(word: str) -> str:
    """Normalise a symbol. Unicode has two micro and two angstrom signs, and a symbol may end in a point."""
    return unicodedata.normalize("NFKC", word).strip().removesuffix(".")


def is_length(unit: str | None) -> bool:
    return unit in _LENGTHS


def is_time(unit: str | None) -> bool:
    return unit in _TIMES


def symbol(unit: str) -> str:
    return _UNITS[unit][0]


def ratio(unit: str, other: str) -> Fraction:
    """Return how many of `other` make one `unit`."""
    return Fraction(_UNITS[unit][1]) / Fraction(_UNITS[other][1])


def exact(number: float) -> Fraction:
    """Return the decimal that a float was written as, so that 0.3 over 0.1 is 3."""
    return Fraction(repr(float(number)))


def quantity(text: object, name: str) -> Quantity | None:
    """Read a number with a unit after it. Anything else gives None."""
    if not isinstance(text, str) or not (match := _QUANTITY.fullmatch(text)):
        return None
    number, word, digit, raised = match.groups()
    power = int(digit or {"²": 2, "³": 3}.get(raised, 1))
    return Quantity(Fraction(number), check_unit(word, f"{name}={text!r}"), power)


def in_bytes(count: float) -> str:
    """Write a size such as "1.5 GiB". It is rounded up, so that a budget of this text is enough."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024 or unit == "TiB":
            break
        count /= 1024
    return (
        f"{-(-count // 1):.0f} {unit}"
        if count >= 100 or unit == "B"
        else f"{-(-count * 10 // 1) / 10:.1f} {unit}"
    )
