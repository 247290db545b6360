"""What the stored numbers of a TIFF file stand for: ImageJ's calibration, GDAL's and MD Gel's scale."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from volmorph.storage.base.rescale import Rescale

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

Line = tuple[float, float]
"""A slope and an offset."""

_GDAL_TAG, _MIN_IS_WHITE = 42112, 0
_GEL_SQUARE_ROOT, _GEL_LINEAR = 2, 128
_IMAGEJ_LINE, _IMAGEJ_NONE = 0, 20
_IMAGEJ_CURVES = {
    1: "2nd degree polynomial",
    2: "3rd degree polynomial",
    3: "4th degree polynomial",
    4: "exponential",
    5: "power",
    6: "log",
    7: "Rodbard",
    8: "gamma variate",
    9: "y = a+b*ln(x-c)",
    10: "Rodbard (NIH Image)",
    11: "exponential with offset",
    12: "Gaussian",
    13: "exponential recovery",
    21: "uncalibrated OD",
    22: "custom",
}


def declared_values(tiff: TiffFile, page: TiffPage) -> tuple[Rescale | None, tuple[str, ...]]:
    """Return the straight line to apply, if there is one, and a caveat for each thing that is not applied."""
    assert page.dtype is not None
    caveats: list[str] = []
    line = _imagej(tiff.imagej_metadata or {}, page, caveats) or _gdal(page, caveats) or _gel(tiff, caveats)
    # ImageJ means only an inverted display by it, and tifffile marks every mask of bits so.
    is_habit = tiff.is_imagej or (page.bitspersample == 1 and page.software.startswith("tifffile"))
    if page.tags.valueof("PhotometricInterpretation") == _MIN_IS_WHITE and not is_habit:
        caveats.append(
            "shows its least value as white (MinIsWhite); the stored numbers are read, so what looks bright "
            "is low"
        )
    return Rescale.exact(page.dtype, *line) if line else None, tuple(caveats)


def _imagej(facts: dict[str, Any], page: TiffPage, caveats: list[str]) -> Line | None:
    assert page.dtype is not None
    function = facts.get("cf", _IMAGEJ_NONE)
    # ImageJ calibrates only grey values of up to 16 bits.
    is_calibrated = page.dtype.kind in "iu" and page.dtype.itemsize <= 2 and page.samplesperpixel == 1
    if function == _IMAGEJ_NONE or not is_calibrated:
        return None
    if function != _IMAGEJ_LINE or not {"c0", "c1"} <= facts.keys():
        name = _IMAGEJ_CURVES.get(function, f"cf={function}")
        caveats.append(
            f"has ImageJ's calibration function '{name}', which is not applied, so the stored numbers are "
            "read; to apply it, convert the image to 32-bit in ImageJ"
        )
        return None
    if facts.get("zeroclip"):
        caveats.append(
            "has ImageJ's zeroclip, which is not applied; numpy.maximum(volume, 0) clips negative values"
        )
    slope, offset = float(facts["c1"]), float(facts["c0"])
    # ImageJ shifts signed numbers to unsigned ones as it reads them, and calibrates those.
    return slope, offset + 32768 * slope * (page.dtype.name == "int16")


def _gdal(page: TiffPage, caveats: list[str]) -> Line | None:
    try:
        items = ElementTree.fromstring(page.tags.valueof(_GDAL_TAG) or "<none/>").findall("Item")
    except ElementTree.ParseError:
        caveats.append("has GDAL metadata that is no XML, so any scale or offset in it is not applied")
        return None
    stated = {(item.get("role"), item.get("sample")): item.text or "" for item in items}
    lines = {
        (float(stated.get(("scale", band), 1)), float(stated.get(("offset", band), 0)))
        for band in map(str, range(page.samplesperpixel))
    }
    if len(lines) > 1:
        caveats.append(
            "has another GDAL scale or offset for each band, which are not applied, so the stored numbers "
            "are read; `gdal_translate -unscale -ot Float32` applies them"
        )
        return None
    return None if lines == {(1, 0)} else lines.pop()


def _gel(tiff: TiffFile, caveats: list[str]) -> Line | None:
    facts = tiff.mdgel_metadata or {}
    if facts.get("FileTag") not in (_GEL_SQUARE_ROOT, _GEL_LINEAR) or "ScalePixel" not in facts:
        return None
    scale = facts["ScalePixel"][0] / facts["ScalePixel"][1]
    if facts["FileTag"] == _GEL_LINEAR:
        return scale, 0
    caveats.append(
        "stores square roots (MD Gel), which are read as they are; the values are "
        f'volume.astype("float64") ** 2 * {scale:.9g}'
    )
    return None
