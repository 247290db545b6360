"""What a TIFF file says of its axes: in OME's XML, in ImageJ's description, or in its resolution tags."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree import ElementTree

from volmorph.calibration import CHANNEL, SAMPLE, TIME, Axis, Calibration
from volmorph.channels import agreed
from volmorph.storage.formats.tiff.channels import imagej_channels, ome_channels
from volmorph.storage.formats.tiff.notes import notes_in
from volmorph.units import ambiguity, exact, is_length, ratio, unit_named

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

_RESOLUTION_TAGS, _UNIT_TAG, _CENTIMETRE = {"x": 282, "y": 283}, 296, 3
_PRINTERS = (2.54, 72, 75, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 400, 600, 1200)
"""The dots per inch that programs write by default. The first is one dot per centimetre."""


class _Scale(NamedTuple):
    spacing: float | None = None
    unit: str | None = None
    origin: float | None = None


def series_calibration(
    tiff: TiffFile, page: TiffPage, axes: str, series: int
) -> tuple[Calibration | None, tuple[Axis, ...]]:
    """Return a file's calibration, and what it states of a depth and a time even without such axes.

    `axes` are tifffile's letters.
    """
    facts = tiff.imagej_metadata or {}
    pixels = _pixels(tiff, series) if tiff.is_ome else None
    if pixels is not None and (stated := _ome(pixels)):
        scales = {name: scale for name, scale in stated.items() if name.upper() in axes}
    elif facts.keys() & {"unit", "spacing"}:
        scales = _imagej(facts, page)
        stated = dict(scales) if "spacing" in facts else {}
    else:
        scales, stated = _tags(page) or _bare_origin(facts), {}
    if facts and TIME not in scales:
        interval = _Scale(_number(facts.get("finterval")), _unescaped(facts.get("tunit", "sec")))
        scales[TIME] = stated[TIME] = interval
    known = {"T": TIME, "C": CHANNEL, "S": SAMPLE if "C" in axes else CHANNEL, "Z": "z", "Y": "y", "X": "x"}
    names = [known.get(letter, "") for letter in axes]
    # The pages of a plain stack are its depth.
    if "z" not in names and "y" in names and "" in (before := names[: names.index("y")]):
        names[len(before) - 1 - before[::-1].index("")] = "z"
    described = _stacked_pixels(tiff, page, axes) or ([] if pixels is None else [pixels])
    channels = agreed(list(map(ome_channels, described))) or imagej_channels(facts, page.dtype)
    # Without an axis C, several channels are the colours of RGB, or else lie in other files.
    is_described = "C" in axes or (len(channels) == 1 and "S" not in axes)
    found = _calibration(names, scales).with_channels(channels if is_described else ())
    spare = _calibration([name for name in (TIME, "z") if stated.get(name, _Scale()).spacing], stated)
    holds = notes_in(page)[1]
    # tifffile calls some axes Y and X whatever the file says.
    if not found.has_scale and not set(axes) & set("TCSZ"):
        if not found.channels and not holds:
            return None, spare.axes
        found = Calibration.plain(len(axes)).with_channels(found.channels)
    return found.holding(holds == "labels", holds == "grey"), spare.axes


def stacking_caveats(tiff: TiffFile, page: TiffPage, axes: str) -> tuple[str, ...]:
    """Return a caveat if OME images with different voxel sizes are stacked into one volume."""
    sizes = {
        tuple(_ome(pixels).get(name, _Scale())[:2] for name in "zyx")
        for pixels in _stacked_pixels(tiff, page, axes)
    }
    caveat = (
        "holds images with different voxel sizes, which are stacked with that of the first; choose one "
        "with series="
    )
    return (caveat,) if len(sizes) > 1 else ()


def _stacked_pixels(tiff: TiffFile, page: TiffPage, axes: str) -> list[ElementTree.Element]:
    """Return the `Pixels` elements of the OME images that are stacked along the first axis, if any are."""
    if not (tiff.is_ome and axes.startswith("I")):
        return []
    # An image with other pages, such as a thumbnail, is no part of the stack.
    size = str(page.shaped[2]), str(page.shaped[3])
    found = (pixels for image in _images(tiff) for pixels in image.iterfind("{*}Pixels"))
    return [pixels for pixels in found if (pixels.get("SizeY"), pixels.get("SizeX")) == size]


def _images(tiff: TiffFile) -> list[ElementTree.Element]:
    try:
        return ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image")
    except ElementTree.ParseError:
        return []


def _calibration(names: list[str], scales: dict[str, _Scale]) -> Calibration:
    found = [scales.get(name, _Scale()) for name in names]
    spacing, units, origin = zip(*found, strict=True) if names else ((), (), ())
    return Calibration.stated(names, spacing, units, origin)


def _pixels(tiff: TiffFile, series: int) -> ElementTree.Element | None:
    images = _images(tiff)
    if len(images) > 1 and len(images) != len(tiff.series):  # tifffile leaves out those without pages
        images, series = [image for image in images if image.get("Name") == tiff.series[series].name], 0
    return images[series].find("{*}Pixels") if series < len(images) else None


def _ome(pixels: ElementTree.Element) -> dict[str, _Scale]:
    planes = (plane for plane in pixels.iterfind("{*}Plane") if plane.get("TheZ", "0") == "0")
    first = next((plane.attrib for plane in planes), {})
    scales = {TIME: _Scale(_number(pixels.get("TimeIncrement")), pixels.get("TimeIncrementUnit", "s"))}
    for name in "XYZ":
        step = _number(pixels.get(f"PhysicalSize{name}"))
        unit = _unit(pixels.get(f"PhysicalSize{name}Unit", "um"))
        start, its_unit = _number(first.get(f"Position{name}")), unit_named(first.get(f"Position{name}Unit"))
        origin = None
        if step and start and unit and its_unit and is_length(unit) and is_length(its_unit):
            origin = float(exact(start) * ratio(its_unit, unit))
        elif first.get(f"Position{name}Unit") == "pixel" and not (step and unit):
            origin = start
        scales[name.lower()] = _Scale(step, unit, origin)
    return {name: scale for name, scale in scales.items() if scale.spacing or scale.origin}


def _imagej(facts: dict[str, Any], page: TiffPage) -> dict[str, _Scale]:
    unit, depth = _unescaped(facts.get("unit")), _number(facts.get("spacing"))
    # ImageJ leaves out a depth of 1.
    steps = {"z": abs(depth or 1), **_pixel(page)}
    # It also passes on the dots an inch of a file that it has opened.
    if depth is None and (unit == "inch" or (unit == "centimeter" and _is_for_printers(steps.get("x", 1)))):
        return {}
    scales = {}
    for name, step in steps.items():
        # Its origin is the pixel that lies at zero.
        product = -exact(_number(facts.get(f"{name}origin")) or 0) * exact(step)
        origin = float(f"{float(product):.14g}")
        scales[name] = _Scale(step, _unescaped(facts.get(f"{name}unit")) or unit, origin)
    return scales


def _bare_origin(facts: dict[str, Any]) -> dict[str, _Scale]:
    """Read ImageJ's origin, the pixel that lies at zero, from a file that states no spacing."""
    return {name: _Scale(origin=-zero) for name in "zyx" if (zero := _number(facts.get(f"{name}origin")))}


def _tags(page: TiffPage) -> dict[str, _Scale]:
    """Read the spacing from resolution tags in pixels a centimetre, which is TIFF's smallest unit."""
    steps = _pixel(page)
    if page.tags.valueof(_UNIT_TAG) != _CENTIMETRE or any(map(_is_for_printers, steps.values())):
        return {}
    return {name: _Scale(float(exact(step) * 10_000), "micrometer") for name, step in steps.items()}


def _pixel(page: TiffPage) -> dict[str, float]:
    """Return the pixel's size in x and y, to the nine digits that the tags' 32-bit fractions can hold."""
    fractions = {name: page.tags.valueof(tag) for name, tag in _RESOLUTION_TAGS.items()}
    return {
        name: float(f"{pair[1] / pair[0]:.9g}")
        for name, pair in fractions.items()
        if isinstance(pair, tuple) and len(pair) == 2 and min(pair) > 0
    }


def _is_for_printers(centimetres: float) -> bool:
    return any(math.isclose(2.54 / centimetres, dots, rel_tol=5e-4) for dots in _PRINTERS)


def _number(text: Any) -> float | None:
    try:
        number = float(text)
    except (TypeError, ValueError):
        return None
    return float(f"{number:.15g}") if abs(number) < 1e30 else None


def _unescaped(word: Any) -> str | None:
    return _unit(re.sub(r"\\u([0-9A-Fa-f]{4})", lambda code: chr(int(code[1], 16)), str(word)))


def _unit(word: str) -> str | None:
    """Return a unit's name. An ambiguous word is passed on, so that the calibration warns of it."""
    return word if ambiguity(word) else unit_named(word)
