"""From the values of slices to their colours."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Colour = tuple[float, float, float]
Pixels = NDArray[np.float32]

MASK: Colour = (1.0, 0.25, 0.2)
DISTINCT = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442")
"""The palette of Okabe and Ito, whose colours most readers who are colour-blind can tell apart."""
_OF_CHANNELS = {1: ("white",), 2: ("magenta", "lime")}
_OF_MANY_CHANNELS = ("red", "lime", "blue", "cyan", "magenta", "yellow", "orange", "white")


def check_colour(colour: Any, name: str) -> Colour:
    from matplotlib.colors import is_color_like, to_rgb

    if not is_color_like(colour):
        raise ValueError(
            f'{name} is {colour!r}, which is no colour; write a name such as "cyan", or "#00FFFF"'
        )
    return to_rgb(colour)


def distinct(count: int) -> list[Any]:
    """Return `count` colours that are easy to tell apart, for classes or samples."""
    from matplotlib import colormaps

    if count <= len(DISTINCT):
        return list(DISTINCT[:count])
    return [tuple(colour[:3]) for colour in colormaps["turbo"](np.linspace(0.05, 0.95, count))]


def of_channels(stated: Sequence[str | None]) -> list[str]:
    """Return the colours that a file states, unless it gives all the same one, and else the usual ones."""
    if all(stated) and (len(set(stated)) > 1 or len(stated) == 1):
        return [str(colour) for colour in stated]
    usual = _OF_CHANNELS.get(len(stated), _OF_MANY_CHANNELS)
    return [usual[k % len(usual)] for k in range(len(stated))]


def contrast(slices: Sequence[NDArray[Any]], percent: float) -> tuple[float, float]:
    """Return the range of values without the darkest and the brightest `percent`, unless none is left."""
    values = np.concatenate([part[np.isfinite(part)].astype(np.float64) for part in slices])
    for cut in (percent, 0) if values.size else ():
        low, high = np.percentile(values, (cut, 100 - cut), method="nearest")
        if low < high:
            return float(low), float(high)
    only = float(values[0]) if values.size else 0.0
    return min(only, 0.0), max(only, 0.0) if only else 1.0


def of_ids(ids: NDArray[Any], opacity: float) -> Pixels:
    """Return RGBA pixels, clear at zero. An id has the same colour in every picture, and near ids differ."""
    from matplotlib.colors import hsv_to_rgb

    mixed = ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
    hue, shade = (mixed >> np.uint64(40)) / 2**24, (mixed >> np.uint64(24) & np.uint64(255)) / 255
    colours = np.empty((*ids.shape, 4), np.float32)
    colours[..., :3] = hsv_to_rgb(np.stack([hue, 0.6 + 0.4 * shade, np.ones_like(hue)], axis=-1))
    colours[..., 3] = (ids != 0) * opacity
    return colours


def of_classes(ids: NDArray[Any], known: Mapping[int, Colour], other: Colour, opacity: float) -> Pixels:
    """Return RGBA pixels, in the `other` colour for ids that are not `known`. Zero is clear unless known."""
    colours = np.zeros((*ids.shape, 4), np.float32)
    colours[ids != 0] = (*other, opacity)
    for number, colour in known.items():
        colours[ids == number] = (*colour, opacity)
    return colours


def composite(
    images: Sequence[NDArray[Any]], windows: Sequence[tuple[float, float]], colours: Sequence[Colour]
) -> Pixels:
    """Return RGB pixels, in which the channels add up as light does."""
    total = np.zeros((*images[0].shape, 3), np.float32)
    for image, (low, high), colour in zip(images, windows, colours, strict=True):
        share = (np.clip(image.astype(np.float64), low, high) - low) / (high - low)
        total += np.nan_to_num(share)[..., None] * colour
    return np.minimum(total, 1)


def rims(ids: NDArray[Any], width: int) -> NDArray[np.bool_]:
    """Mark the pixels within `width` of another id. The edge of the picture is no boundary."""
    near = np.zeros(ids.shape, bool)
    for shift in range(1, width + 1):
        for values, marks in ((ids, near), (ids.T, near.T)):
            differs = values[shift:] != values[:-shift]
            marks[shift:] |= differs
            marks[:-shift] |= differs
    return near
