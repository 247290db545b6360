"""What is known of a volume's channels: the name, the colour and the display window of each."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

_COLORS = {
    "red": "FF0000",
    "green": "00FF00",
    "blue": "0000FF",
    "cyan": "00FFFF",
    "magenta": "FF00FF",
    "yellow": "FFFF00",
    "white": "FFFFFF",
    "gray": "FFFFFF",
    "grey": "FFFFFF",
}
"""The words of microscopy's viewers, each for the colour of a channel's brightest voxels."""
_UNWRITABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]+")
"""Characters that XML or a terminal cannot take."""


@dataclass(frozen=True)
class Channel:
    """What is known of one channel of a `Volume`. Whatever is not known is None.

    Attributes
    ----------
    name : str or None
        Its name, such as ``"DAPI"``.
    color : str or None
        The colour of its brightest voxels, as ``"#RRGGBB"``.
    window : (float, float) or None
        The values that a viewer shows as black and in full colour.

    See Also
    --------
    Volume.channels : The records of a volume.
    Volume.channel : Choose a channel by its name.

    Examples
    --------
    >>> import volmorph
    >>> volmorph.Channel("DAPI", "#0000FF", (100, 4000)).color
    '#0000FF'
    """

    name: str | None = None
    color: str | None = None
    window: tuple[float, float] | None = None


Channels = tuple[Channel, ...]
"""A record for each channel, or none at all if nothing is known of any."""


def stated_channel(name: Any = None, color: Any = None, window: Any = None) -> Channel:
    """Read what a file says of a channel. What is missing or makes no sense counts as unstated."""
    return Channel(_name(name), _color(color), _window(window))


def known(channels: Iterable[Channel]) -> Channels:
    """Return the records, or none if they are all blank."""
    channels = tuple(channels)
    return channels if any(each != Channel() for each in channels) else ()


def without_windows(channels: Channels) -> Channels:
    return known(replace(each, window=None) for each in channels)


def in_dtype(channels: Channels, dtype: np.dtype[Any]) -> Channels:
    """Return the records for values that are cast. Windows last only if all lie in the dtype's range."""
    if dtype.kind not in "iuf":
        return without_windows(channels)
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    ends = (end for each in channels for end in each.window or ())
    fits = all(float(limits.min) <= end <= float(limits.max) for end in ends)
    return channels if fits else without_windows(channels)


def agreed(several: Sequence[Channels]) -> Channels:
    """Return what these descriptions of the same channels all say. Other names mean other channels."""
    if len(set(map(len, several))) != 1:
        return ()

    def common(values: set[Any]) -> Any:
        return values.pop() if len(values) == 1 else None

    return known(
        Channel(same[0].name, common({each.color for each in same}), common({each.window for each in same}))
        if len({each.name for each in same}) == 1
        else Channel()
        for same in zip(*several, strict=True)
    )


def described(channels: Channels) -> str:
    return ", ".join(each.name or "unnamed" for each in channels) * any(each.name for each in channels)


def channels_to_json(channels: Channels) -> list[dict[str, Any]]:
    return [{"name": c.name, "color": c.color, "window": c.window and list(c.window)} for c in channels]


def channels_from_json(data: Any) -> Channels:
    """Read what `channels_to_json` gives. Anything else gives no channels."""
    if not isinstance(data, list) or not all(isinstance(each, dict) for each in data):
        return ()
    return known(stated_channel(*map(each.get, ("name", "color", "window"))) for each in data)


def _name(value: Any) -> str | None:
    if isinstance(value, int | float | np.number) and not isinstance(value, bool) and value == value:
        value = str(value)  # a wavelength, such as 488
    return (_UNWRITABLE.sub(" ", value).strip() or None) if isinstance(value, str) else None


def _color(value: Any) -> str | None:
    text = value.strip().lower() if isinstance(value, str) else ""
    match = re.fullmatch("(?:#|0x)?([0-9a-fA-F]{6})", _COLORS.get(text, text))
    return f"#{match[1].upper()}" if match else None


def _window(value: Any) -> tuple[float, float] | None:
    try:
        low, high = (math.nan if isinstance(end, bool) else float(end) for end in value)
    except (TypeError, ValueError, OverflowError):
        return None
    return (low, high) if -math.inf < low < high < math.inf and not isinstance(value, str) else None
