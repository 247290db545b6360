"""The dimensions and coordinates of an xarray `DataArray` as a calibration, and the other way round."""

import re
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import CHANNEL, TIME, Axis, Calibration
from volmorph.channels import Channels, known, stated_channel
from volmorph.warning import warn

_CONTENT = "content"
_OF_CHANNELS = {"channel_name": "name", "channel_color": "color"}
"""The coordinates that hold the channels' records. Windows are left out, as xarray's arithmetic would keep
them."""
_UNEVEN = 0.01
"""How far from an even grid a coordinate may lie, in steps. Files round their positions."""


def is_data_array(x: object) -> bool:
    # Nobody can hold one before xarray is imported.
    return isinstance(x, getattr(sys.modules.get("xarray"), "DataArray", ()))


def is_chunked_data_array(x: Any) -> bool:
    return is_data_array(x) and x.chunks is not None


def calibration_from(array: Any) -> Calibration | None:
    """Read the calibration of a `DataArray`. Return None if it says nothing of its axes."""
    names = [None if re.fullmatch(r"dim_\d+", str(dim)) else dim for dim in array.dims]
    axes, sides = [], {}
    for dim, axis in zip(array.dims, Calibration.stated(names).axes, strict=True):
        has_positions = dim in array.coords and (axis.name == TIME or not axis.is_batch)
        axes.append(_measured(axis, array.coords[dim]) if has_positions else axis)
        sides[axis.name] = array.coords[dim].attrs.get("side") if has_positions else None
    content = str(array.attrs.get(_CONTENT))
    is_labels = array.dtype.kind in "iu" and content == "labels"
    own, spacing, units, origin, directions = ([axis[k] for axis in axes] for k in range(5))
    has_directions = -1 in directions or any(sides.values())
    found = Calibration.stated(
        own, spacing, units, origin, is_labels, directions if has_directions else None, sides
    ).holding(is_labels, content == "grey")
    found = found.with_channels(_channels(array, found.names))
    return None if found.is_plain and not found.is_grey and not found.channels else found


def _channels(array: Any, names: tuple[str, ...]) -> Channels:
    """Read the channels' records. Their names may also be the text of the dimension's own coordinate."""
    dims = tuple(dim for dim, name in zip(array.dims, names, strict=True) if name == CHANNEL)

    def column(*keys: Any) -> list[Any]:
        for key in keys:
            if (
                key in array.coords
                and (found := array.coords[key]).dims == dims
                and found.dtype.kind in "UOT"
            ):
                return list(np.ravel(found.values))
        return [None] * (array.sizes[dims[0]] if dims else 1)

    return known(map(stated_channel, column("channel_name", *dims), column("channel_color")))


def data_array(data: Any, calibration: Calibration) -> Any:
    """Return a `DataArray` of the data, with the calibration as its dimensions and coordinates."""
    try:
        import xarray
    except ImportError:
        raise ImportError("to_xarray needs xarray; install it with `pip install xarray`") from None

    coords: dict[str, Any] = {}
    for axis, length in zip(calibration.axes, data.shape, strict=True):
        if axis.has_scale or (calibration.has_scale and not axis.is_batch):
            facts = {"units": axis.unit, "spacing": axis.spacing, "side": calibration.sides.get(axis.name)}
            positions = axis.origin + axis.direction * axis.spacing * np.arange(length)
            coords[axis.name] = axis.name, positions, {k: v for k, v in facts.items() if v is not None}
    for key, field in _OF_CHANNELS.items():
        if any(values := [getattr(each, field) or "" for each in calibration.channels]):
            coords[key] = (CHANNEL, values) if CHANNEL in calibration.names else ((), values[0])
    attributes = {_CONTENT: calibration.holds} if calibration.holds else {}
    array = xarray.DataArray(data, coords, calibration.names, attrs=attributes)
    array.name = None  # xarray takes the name of the dask array
    return array


def _measured(axis: Axis, coordinate: Any) -> Axis:
    """Return the axis with the scale of a coordinate. Its unit is still the word that the array has."""
    positions, unit = (
        np.asarray(coordinate.values),
        coordinate.attrs.get("units", coordinate.attrs.get("unit")),
    )
    if not len(positions) or positions.dtype.kind not in "iufmM":
        return axis
    if positions.dtype.kind in "mM":
        positions = positions - positions[0] if positions.dtype.kind == "M" else positions
        positions, unit = positions / np.timedelta64(1, "s"), "second"
    if (step := _step(positions, coordinate.attrs.get("spacing"))) is None:
        warn(
            f"the coordinates of {coordinate.name} are not evenly spaced, so it is measured in voxels; "
            "interpolate to an even grid, or give volmorph.asvolume a spacing="
        )
        return axis
    return Axis(axis.name, abs(step), unit, float(str(positions[0])), -1 if step < 0 else 1)


def _step(positions: NDArray[Any], stated: Any) -> float | None:
    """Return the step with the fewest digits that gives these positions, or None if they are uneven.

    The `stated` one, which may be from before the array was sliced, counts only if it gives them too.
    """
    stated = float(stated) if isinstance(stated, float | np.floating) and stated > 0 else None
    if (count := len(positions) - 1) == 0:
        return stated or 1.0
    values = positions.astype(np.float64)
    step = float(values[-1] - values[0]) / count
    noise = 2 * float(
        np.finfo(positions.dtype if positions.dtype.kind == "f" else float).eps * abs(values).max()
    )
    if (
        not step
        or not abs(values - values[0] - step * np.arange(count + 1)).max() <= _UNEVEN * abs(step) + noise
    ):
        return None
    rounded = (float(f"{step:.{digits}e}") for digits in range(17))
    candidates = (*([np.copysign(stated, step)] if stated else []), *rounded)
    return next(float(each) for each in candidates if abs(each - step) * count <= noise)
