"""From the values of slices to their colours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MASK = (1.0, 0.25, 0.2)


def contrast(slices: Sequence[NDArray[Any]]) -> tuple[float, float]:
    """All but the darkest and the brightest half percent, unless that leaves no range."""
    values = np.concatenate([part[np.isfinite(part)].astype(np.float64) for part in slices])
    for cut in (0.5, 0) if values.size else ():
        low, high = np.percentile(values, (cut, 100 - cut), method="nearest")
        if low < high:
            return float(low), float(high)
    only = float(values[0]) if values.size else 0.0
    return min(only, 0.0), max(only, 0.0) if only else 1.0


def of_ids(ids: NDArray[Any], opacity: float) -> NDArray[np.float32]:
    """RGBA, clear at zero. An id has the same colour in every picture, and neighbouring ids differ."""
    from matplotlib.colors import hsv_to_rgb

    mixed = ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
    hue, shade = (mixed >> np.uint64(40)) / 2**24, (mixed >> np.uint64(24) & np.uint64(255)) / 255
    colours = np.empty((*ids.shape, 4), np.float32)
    colours[..., :3] = (
        _MASK if ids.dtype == bool else hsv_to_rgb(np.dstack([hue, 0.6 + 0.4 * shade, np.ones_like(hue)]))
    )
    colours[..., 3] = (ids != 0) * opacity
    return colours
