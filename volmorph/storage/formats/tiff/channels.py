"""Channels in a TIFF: OME's XML has names and colours, and ImageJ has labels, colour tables and ranges."""

import re
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from volmorph.channels import Channels, known, stated_channel

_POSITION = re.compile(r"[czt]:\d+/\d+")
"""How Bio-Formats labels the pages that it hands to ImageJ, as in "c:1/2 z:5/30 - title"."""
_RAMP = np.arange(256) / 255


def ome_channels(pixels: Element) -> Channels:
    """Read the names and colours of the channels in OME's `Pixels` element."""
    found = []
    for channel in pixels.iterfind("{*}Channel"):
        rgba = re.fullmatch("-?[0-9]{1,10}", channel.get("Color", ""))
        color = f"{(int(rgba[0]) >> 8) & 0xFFFFFF:06X}" if rgba else None
        found.append(stated_channel(channel.get("Name"), color))
    return known(found)


def ome_entries(channels: Channels) -> dict[str, Any]:
    """Return tifffile's metadata for an OME-TIFF. A colour is a signed integer of red, green, blue, alpha."""
    entries = [
        {"Name": c.name, "Color": c.color and int.from_bytes(bytes.fromhex(f"{c.color[1:]}FF"), signed=True)}
        for c in channels
    ]
    return {"Channel": entries} if entries else {}


def imagej_channels(facts: dict[str, Any], dtype: np.dtype[Any] | None) -> Channels:
    """Read tifffile's ImageJ metadata. A display range alone, which every such file has, makes no record."""
    count, pages = facts.get("channels", 1), facts.get("images", 1)
    if not (isinstance(count, int) and isinstance(pages, int) and 0 < count <= pages):
        return ()
    labels, tables, ranges = (_listed(facts.get(key)) for key in ("Labels", "LUTs", "Ranges"))
    if len(labels) not in (pages, count if count > 1 else pages) or facts.get("order", "czt") != "czt":
        labels = []
    names = [_shared_label(labels[number::count]) for number in range(count)]
    colors = list(map(_color_of, tables)) if len(tables) == count else [None] * count
    if count == 1:
        ranges = [facts.get("min"), facts.get("max")] if names[0] or colors[0] else []
    # ImageJ's ranges are of the stored numbers, which for int16 it shifts by 2**15 and other writers do not.
    if len(ranges) != 2 * count or "cf" in facts or dtype == np.int16:
        ranges = [None] * 2 * count
    return known(map(stated_channel, names, colors, zip(ranges[::2], ranges[1::2], strict=True)))


def imagej_entries(channels: Channels, pages: int, dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return tifffile's metadata for an ImageJ file. It has room for the colours of all channels or none."""
    found: dict[str, Any] = {}
    if any(each.name for each in channels):
        found["Labels"] = [each.name or "" for each in channels] * (pages // len(channels))
    if any(each.color for each in channels):
        brightest = (list(bytes.fromhex((each.color or "#FFFFFF")[1:])) for each in channels)
        found["LUTs"] = [np.outer(rgb, _RAMP).round().astype(np.uint8) for rgb in brightest]
        found |= {"mode": "composite"} if len(channels) > 1 else {}
    if any(each.window for each in channels) and dtype != np.int16:
        ranges = [end for each in channels for end in each.window or (0.0, 0.0)]
        found |= {"Ranges": ranges} if len(channels) > 1 else {"min": ranges[0], "max": ranges[1]}
    return found


def _listed(value: Any) -> list[Any]:
    """Return an entry as a list. tifffile gives a list of one as its item."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _shared_label(labels: list[Any]) -> str | None:
    """Return the first line of the labels of a channel's pages, if all agree and it is not a position."""
    lines = {label.partition("\n")[0] for label in labels if isinstance(label, str)}
    return line if len(lines) == 1 and not _POSITION.match(line := lines.pop()) else None


def _color_of(table: Any) -> str | None:
    """Return the colour of a table that rises evenly from black. Others, such as Fire, have no one colour."""
    if np.shape(table) != (3, 256) or abs(table - np.outer(table[:, -1], _RAMP)).max() > 2:
        return None
    return bytes(table[:, -1].tolist()).hex()
