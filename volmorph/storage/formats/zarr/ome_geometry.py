"""The axes, spacing and origin of a level of an OME-Zarr image, from its coordinate transformations."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from volmorph.calibration import CHANNEL, SAMPLE, TIME, Calibration
from volmorph.units import exact

HOLDS = "volmorph_holds"
"""The entry in the "metadata" of an image by which volmorph notes that its values are grey."""

Metadata = dict[str, Any]
Line = tuple[list[Fraction] | None, list[Fraction]]
"""A scale, if one is stated, and then a translation."""


def geometry(image: Metadata, level: Metadata, ndim: int, is_labels: bool) -> tuple[Calibration, list[str]]:
    """Return a level's calibration, and the transformations that are left out of it.

    The level's own transformations are followed by those of the whole image. From version 0.6 on, those lead
    to other coordinate systems, and one is followed only if it is the only one.
    """
    own, further = (mappings(owner.get("coordinateTransformations")) for owner in (level, image))
    systems = {
        str(system.get("name")): system.get("axes") for system in mappings(image.get("coordinateSystems"))
    }
    line, left_out = _followed((None, [Fraction(0)] * ndim), own)
    if systems:
        intrinsic = (own and _system(own[-1].get("output"))) or [*systems][-1]
        axes = systems.get(intrinsic) or [*systems.values()][-1]
        # The others tie another image, such as its labels, to this one.
        further = [step for step in further if all(_system(step.get(end)) for end in ("input", "output"))]
        onward, unfit = _followed(line, further)
        if len(further) == 1 and _system(further[0]["input"]) == intrinsic and not unfit and not left_out:
            line, axes = onward, systems.get(str(_system(further[0]["output"]))) or axes
        else:
            left_out += [f"{step.get('type')} to {_system(step['output'])!r}" for step in further]
    else:
        # Before version 0.3 there were always five axes, and before 0.4 they had only names.
        axes = image.get("axes") or (list("tczyx") if ndim == 5 else None)
        line, unfit = _followed(line, further)
        left_out += unfit
    axes = axes if isinstance(axes, list) and len(axes) == ndim else [{}] * ndim
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in axes]
    scale, shift = line
    spacing = None if scale is None else [float(abs(step)) for step in scale]
    directions = [-1 if step < 0 else 1 for step in scale] if scale and min(scale) < 0 else None
    units, origin = [axis.get("unit") for axis in axes], list(map(float, shift))
    is_grey = isinstance(notes := image.get("metadata"), dict) and notes.get(HOLDS) == "grey"
    found = Calibration.stated(_names(axes), spacing, units, origin, directions=directions)
    return found.holding(is_labels, is_grey), left_out


def _followed(line: Line, steps: list[Metadata]) -> tuple[Line, list[str]]:
    """Apply steps up to the first that is no scale or translation, and name that one and those after it."""
    steps = list(_flattened(steps))
    for number, step in enumerate(steps):
        try:
            line = _applied(line, step)
        except (KeyError, TypeError, ValueError, OverflowError, IndexError):
            kind = str(step.get("type"))
            first = f"{kind} without one number for each axis" if kind in ("scale", "translation") else kind
            return line, [first, *(str(later.get("type")) for later in steps[number + 1 :])]
    return line, []


def _applied(line: Line, step: Metadata) -> Line:
    scale, shift = line
    ndim, kind = len(shift), step["type"]
    factors, offsets = None, [0] * ndim
    if kind == "scale":
        factors = list(step["scale"])
    elif kind == "translation":
        offsets = step["translation"]
    elif kind in ("affine", "rotation"):
        rows = step[kind]
        if any(row[j] for i, row in enumerate(rows) for j in range(ndim) if i != j):
            raise ValueError("it mixes axes")
        factors = [row[i] for i, row in enumerate(rows)]
        offsets = [row[ndim] for row in rows] if kind == "affine" else offsets
    elif kind != "identity":
        raise ValueError("it is no scale or translation")
    if factors is not None:
        factors = list(map(exact, factors))
        scale = [a * b for a, b in zip(scale or [Fraction(1)] * ndim, factors, strict=True)]
        shift = [a * b for a, b in zip(shift, factors, strict=True)]
    shift = [a + exact(b) for a, b in zip(shift, offsets, strict=True)]
    if any(abs(number) > 1e300 for number in (*(scale or ()), *shift)):
        raise OverflowError("no float holds it")
    return scale, shift


def _flattened(steps: list[Metadata]) -> Iterator[Metadata]:
    for step in steps:
        if step.get("type") == "sequence" and (inner := mappings(step.get("transformations"))):
            yield from _flattened(inner)
        else:
            yield step


def mappings(entries: Any) -> list[Metadata]:
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _system(end: Any) -> str | None:
    """Return the name of the image's own coordinate system at one end of a transformation, or None.

    Drafts of version 0.6 give just the name.
    """
    if isinstance(end, dict):
        end = None if end.get("path") else end.get("name")
    return end if isinstance(end, str) else None


def _names(axes: list[Metadata]) -> list[Any]:
    """Name the axes, taking time and channels from their type, whatever they are called."""
    names: list[Any] = []
    for axis in axes:
        name, kind = axis.get("name"), axis.get("type")
        if kind == "time":
            name = TIME
        elif kind == "channel":
            name = SAMPLE if name == SAMPLE or CHANNEL in names else CHANNEL
        elif kind == "space" and not Calibration.stated([name]).spatial:
            name = None
        names.append(name)
    return names
