"""Writing the entry "omero" of an OME-Zarr image, which needs a colour and a window for every channel."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import CHANNEL, Calibration
from volmorph.channels import Channels
from volmorph.storage.base.source import Source
from volmorph.storage.files.places import Place
from volmorph.storage.formats.zarr.nodes import open_node
from volmorph.storage.formats.zarr.ome_geometry import Metadata
from volmorph.storage.formats.zarr.omero import FILLED_IN
from volmorph.storage.formats.zarr.reader import ZarrSource

_WHITE = "#FFFFFF"
_SAMPLE_SIDE = 128


def stored_channels(calibration: Calibration) -> Channels:
    """Return the records to store. Viewers colour labels by id, so a single channel of labels gets none."""
    return () if calibration.is_labels and len(calibration.channels) == 1 else calibration.channels


def omero_of(calibration: Calibration, version: str, coarsest: Place) -> Metadata:
    """Return the entry, or nothing. A window that is not known spans a sample of the coarsest level."""
    if not (channels := stored_channels(calibration)):
        return {}
    source, entries = ZarrSource(open_node(coarsest), coarsest, calibration), []
    for number, channel in enumerate(channels):
        low, high = channel.window or _range_of(_sample(source, calibration, number))
        least, most = _limits(source.dtype) if source.dtype.kind in "iu" else (low, high)
        entry: Metadata = {"label": channel.name} if channel.name else {}
        entry["color"] = (channel.color or _WHITE)[1:]
        entry["window"] = {"min": min(least, low), "max": max(most, high), "start": low, "end": high}
        made_up = {key: entry[key] for key in ("color", "window") if getattr(channel, key) is None}
        entries.append(entry | {"active": True} | ({FILLED_IN: made_up} if made_up else {}))
    return {"omero": {"channels": entries, **({"version": version} if version == "0.4" else {})}}


def _sample(source: Source, calibration: Calibration, channel: int) -> NDArray[Any]:
    """Read the middle of a channel at its first time."""

    def span(axis: int, length: int) -> slice:
        if calibration.names[axis] == CHANNEL:
            return slice(channel, channel + 1)
        if axis not in calibration.spatial[-3:]:
            return slice(0, 1)
        start = max(length - _SAMPLE_SIDE, 0) // 2
        return slice(start, min(start + _SAMPLE_SIDE, length))

    window = tuple(span(axis, length) for axis, length in enumerate(source.shape))
    source.read(window, voxels := np.empty([each.stop - each.start for each in window], source.dtype))
    return voxels


def _range_of(voxels: NDArray[Any]) -> tuple[float, float]:
    finite = voxels[np.isfinite(voxels)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return low, high if high > low else low + max(1.0, math.ulp(low))


def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
