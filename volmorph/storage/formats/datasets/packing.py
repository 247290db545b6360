"""The attributes by which a dataset says that its numbers stand for others, in netCDF and in NeXus."""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.storage.base.rescale import Rescale, RescaledSource, as_unsigned, rescaled
from volmorph.storage.base.source import Source
from volmorph.storage.formats.datasets.hdf5_file import found, text_of
from volmorph.warning import warn

_NOT_APPLIED = dict.fromkeys(("scaling_factor", "scaling", "conversion", "Slope", "RescaleSlope"), 1)
"""Attributes whose formula depends on who wrote them, with the value at which each changes nothing."""
_NOT_APPLIED |= {"Intercept": 0, "RescaleIntercept": 0}
_MARKS = ("_FillValue", "missing_value")
_NETCDF = ("_Unsigned", "add_offset", *_MARKS, "DIMENSION_LIST", "_ARRAY_DIMENSIONS")
"""Attributes that show that a dataset follows netCDF's conventions."""


def unpacked(source: Source, attributes: Mapping[str, Any], name: Path) -> Source:
    """Apply netCDF's `_Unsigned`, and then CF's `stored * scale_factor + add_offset`."""
    sign = text_of(attributes.get("_Unsigned")).lower()
    if sign == "true":
        source = as_unsigned(source)
    elif sign == "false" and source.dtype.kind == "u":
        source = RescaledSource(source, Rescale(np.dtype(f"i{source.dtype.itemsize}")))
    others = [key for key, same in _NOT_APPLIED.items() if _number(attributes.get(key, same)) != same]
    _warn_unapplied(name, others, "no convention that volmorph knows gives its formula")
    line = _line(attributes, "scale_factor", "add_offset", name)
    if line[0] > 1 and float(line[0]).is_integer() and not any(key in attributes for key in _NETCDF):
        why = "the level of a pyramid may mean its downsampling by it; if it is a slope, multiply the volume"
        _warn_unapplied(name, ["scale_factor"], why)
        return source
    marks = [key for key in _MARKS if key in attributes]
    if marks and line != (1, 0):
        warn(f"{name} marks missing voxels with {marks[0]}; they are scaled as if they were values")
    return rescaled(source, *line)


def unpacked_in(group: Any, field: str, source: Source, name: Path) -> Source:
    """Apply what an HDF5 dataset or its group declares. NeXus means `(stored + offset) * scaling_factor`."""
    attributes = found(group, field).attrs
    if field == "image" and found(group, "image-max") is not None:
        _warn_unapplied(name, ["image-min", "image-max"], "MINC's scaling is not read")
    if text_of(group.attrs.get("NX_class")) != "NXdata":
        return unpacked(source, attributes, name)
    # Older files have one pair for the group's signal, or have it as attributes.
    is_signal = text_of(group.attrs.get("signal")) in (field, "")
    declared = {}
    for key in ("scaling_factor", "offset"):
        choices = [found(group, f"{field}_{key}"), found(group, key) if is_signal else None]
        if field != key and (value := _first([*choices, attributes.get(key)])) is not None:
            declared[key] = value
    keys = (*_NOT_APPLIED, *_NETCDF, "scale_factor")
    rest = {key: attributes[key] for key in keys if key in attributes and key not in declared}
    if "scaling" in rest:  # NXtomoproc pairs it with `offset`, and gives no formula.
        declared.pop("offset", None)
    slope, offset = _line(declared, "scaling_factor", "offset", name)
    return rescaled(rescaled(unpacked(source, rest, name), offset=offset), slope=slope)


def _first(values: list[Any]) -> Any:
    return next((value for value in values if value is not None), None)


def _line(declared: Mapping[str, Any], slope_key: str, offset_key: str, name: Path) -> tuple[float, float]:
    """Return the slope and the offset. If either is of no use, neither is applied."""
    slope, offset = _number(declared.get(slope_key, 1)), _number(declared.get(offset_key, 0))
    if slope and offset is not None:
        return slope, offset
    keys = [key for key in (slope_key, offset_key) if key in declared]
    _warn_unapplied(name, keys, "a slope and an offset must each be one finite number, and the slope not 0")
    return 1, 0


def _number(value: Any) -> float | None:
    """Return a finite number that is stored alone, as its shortest decimal. Anything else gives None."""
    with contextlib.suppress(TypeError, ValueError):
        if np.size(value) == 1:
            item = np.ravel(value)[0]
            number = float(text_of(item) if isinstance(item, bytes) else str(item))
            return number if math.isfinite(number) else None
    return None


def _warn_unapplied(name: Path, keys: list[str], why: str) -> None:
    if keys:
        warn(f"{name} declares {' and '.join(keys)}, which volmorph does not apply: {why}")
