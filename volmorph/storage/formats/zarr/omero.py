"""The entry "omero" of an OME-Zarr image, which gives each channel a name, a colour and a display window."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import CHANNEL, Calibration
from volmorph.channels import Channel, Channels, known, stated_channel
from volmorph.storage.base.source import Source
from volmorph.storage.formats.zarr.ome_geometry import Metadata
from volmorph.warning import warn
from volmorph.windows import Window

_FILLED_IN = "volmorph_filled_in"
"""The specification wants a colour and a window for every channel. This repeats those that were made up."""
_WHITE = "#FFFFFF"
_SAMPLE_SIDE = 128


def omero_channels(metadata: Metadata, image: Metadata, count: int, name: object) -> Channels:
    """Read the records of an image's `count` channels, from its group or else its entry of "multiscales"."""
    homes = (home for home in (metadata, image, image.get("metadata")) if isinstance(home, dict))
    entries = _mapping(next((home["omero"] for home in homes if home.get("omero")), None)).get("channels")
    if not isinstance(entries, list) or not (channels := known(_read(_mapping(each)) for each in entries)):
        return ()
    if len(channels) != count:
        warn(
            f"{name} has {count} channel{'s' * (count != 1)}, but its omero metadata describes "
            f"{len(channels)}, so their names, colours and windows are not read; name them with channels="
        )
        return ()
    return channels


def omero_of(calibration: Calibration, version: str, coarsest: Callable[[], Source]) -> Metadata:
    """Return the entry for an image, or nothing. A window that is not known spans a sample of the voxels."""
    # Viewers colour a label image by its ids, so its records are worth keeping only to tell several apart.
    if len(calibration.channels) < 1 + calibration.is_labels:
        return {}
    source, entries = coarsest(), []
    for number, channel in enumerate(calibration.channels):
        low, high = channel.window or _range_of(_sample(source, calibration, number))
        least, most = _limits(source.dtype) if source.dtype.kind in "iu" else (low, high)
        entry: Metadata = {"label": channel.name} if channel.name else {}
        entry["color"] = (channel.color or _WHITE)[1:]
        entry["window"] = {"min": min(least, low), "max": max(most, high), "start": low, "end": high}
        made_up = {key: entry[key] for key in ("color", "window") if getattr(channel, key) is None}
        entries.append(entry | {"active": True} | ({_FILLED_IN: made_up} if made_up else {}))
    return {"omero": {"channels": entries, **({"version": version} if version == "0.4" else {})}}


def _read(entry: Metadata) -> Channel:
    made_up = _mapping(entry.get(_FILLED_IN))
    own = {key: value for key, value in entry.items() if made_up.get(key) != value}
    window = _mapping(own.get("window"))
    name = own.get("label") if own.get("label") not in (None, "") else own.get("name")
    return stated_channel(name, own.get("color"), (window.get("start"), window.get("end")))


def _sample(source: Source, calibration: Calibration, channel: int) -> NDArray[Any]:
    """Read the middle of a channel at its first time."""

    def span(axis: int, length: int) -> slice:
        if calibration.names[axis] == CHANNEL:
            return slice(channel, channel + 1)
        if axis not in calibration.spatial[-3:]:
            return slice(0, 1)
        start = max(length - _SAMPLE_SIDE, 0) // 2
        return slice(start, min(start + _SAMPLE_SIDE, length))

    window: Window = tuple(span(axis, length) for axis, length in enumerate(source.shape))
    source.read(window, voxels := np.empty([each.stop - each.start for each in window], source.dtype))
    return voxels


def _range_of(voxels: NDArray[Any]) -> tuple[float, float]:
    finite = voxels[np.isfinite(voxels)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return low, high if high > low else low + max(1.0, math.ulp(low))


def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)


def _mapping(value: Any) -> Metadata:
    return value if isinstance(value, dict) else {}
