"""Imaris images: an HDF5 file with one dataset for each level, time and channel.

Each dataset is padded to whole chunks, and all metadata is text. This follows Bitplane's ImarisWriter.
"""

import contextlib
import itertools
import re
from collections.abc import Mapping
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.calibration import TIME, Axis, Calibration
from volmorph.channels import Channel, described, stated_channel
from volmorph.storage.base.opening import numbered, only, parsing
from volmorph.storage.base.source import Choice, Source
from volmorph.storage.formats.datasets.hdf5 import Hdf5Source
from volmorph.storage.formats.datasets.hdf5_file import found, member, text_of
from volmorph.storage.formats.datasets.stack import NUMBERS, StackSource, pinned
from volmorph.units import exact
from volmorph.warning import warn
from volmorph.windows import Shape

_KIND = "an Imaris image"
_PATH = re.compile(
    r"DataSet(?P<series>[0-9]*)(?:/ResolutionLevel (?P<level>[0-9]+)"
    r"(?:/TimePoint (?P<time>[0-9]+)(?:/Channel (?P<channel>[0-9]+)(?:/Data)?)?)?)?"
)
_JITTER = 0.1
"""The fraction by which the intervals between times may differ from their mean and count as even."""


def open_imaris(path: Path, file: Any, choice: Choice) -> Source | None:
    """Open the image or the part of it that is chosen, or return None if the choice is no such thing."""
    match = NUMBERS.fullmatch(choice.array or "") or _PATH.fullmatch(choice.array)
    if not match or found(file, "DataSet/ResolutionLevel 0") is None:
        return None
    numbers = pinned(match, choice, path, _KIND)
    # A second image lies in DataSet1 and DataSetInfo1.
    suffixes = ["", *itertools.takewhile(lambda n: f"DataSet{n}" in file, map(str, itertools.count(1)))]
    if "series" not in numbers:
        only([str(number) for number in range(len(suffixes))], path, "an Imaris file", "series")
    suffix = numbered(suffixes, numbers.get("series", 0), "series", path)
    levels = _numbered_groups(path, file, f"DataSet{suffix}/ResolutionLevel")
    level = numbered(levels, numbers.get("level", 0), "level", path)
    times = _numbered_groups(path, file, f"{level}/TimePoint", numbers.get("time"))
    channels = _numbered_groups(path, file, f"{times[0]}/Channel", numbers.get("channel"))
    channels = [name.rpartition("/")[2] for name in channels]
    names = [[f"{time}/{channel}/Data" for channel in channels] for time in times]
    rows = [{name: Hdf5Source(path, name, file) for name in row} for row in names]

    info, stored = f"DataSetInfo{suffix}", rows[0][names[0][0]].shape
    image = _attributes(file, f"{info}/Image")
    finest = _size(_attributes(file, f"{levels[0]}/TimePoint 0/Channel 0"), "ImageSize") or _size(image, "")
    shape = _size(_attributes(file, f"{times[0]}/{channels[0]}"), "ImageSize")
    shape = shape or (finest if level == levels[0] else None)
    if shape is None:
        warn(f"{path / level} does not give its true size, so it may show padding and has no spacing")
    elif len(stored) != len(shape) or any(n > held for n, held in zip(shape, stored, strict=True)):
        raise ValueError(f"{path / level} is damaged: it claims the shape {shape}, and holds {stored}")
    space = _space(image, finest, shape) if finest and shape else Calibration.plain(len(stored))
    space = space.with_channels(_channel(_attributes(file, f"{info}/{name}")) for name in channels)
    facts = {"format": "Imaris", "levels": str(len(levels)), "channels": described(space.channels)}
    time = _time(_attributes(file, f"{info}/TimeInfo"), len(times))
    return StackSource(path, rows, space, facts, shape, time)


def _numbered_groups(path: Path, file: Any, stem: str, chosen: int | None = None) -> list[str]:
    """List "stem 0", "stem 1" and on to the last that exists, or only the chosen one."""
    parent, _, word = stem.rpartition("/")
    with parsing(path, _KIND):
        matches = [re.fullmatch(f"{word} ([0-9]{{1,6}})", name) for name in member(file, parent) or ()]
    count = max((int(match[1]) for match in matches if match), default=0) + 1
    return [f"{stem} {number}" for number in (range(count) if chosen is None else [chosen])]


def _attributes(file: Any, name: str) -> Mapping[str, Any]:
    return getattr(found(file, name), "attrs", {})


def _channel(info: Mapping[str, Any]) -> Channel:
    """Read a channel's record. Its colour is three fractions, and is ignored if it has a colour table."""
    name, color = text_of(info.get("Name")).replace("(name not specified)", ""), None
    if text_of(info.get("ColorMode")) != "TableColor":
        with contextlib.suppress(ValueError, OverflowError):
            color = bytes(round(255 * float(part)) for part in text_of(info.get("Color")).split()).hex()
    return stated_channel(name, color, text_of(info.get("ColorRange")).split())


def _size(attributes: Mapping[str, Any], prefix: str) -> Shape | None:
    with contextlib.suppress(ValueError):
        shape = tuple(int(text_of(attributes.get(prefix + axis))) for axis in "ZYX")
        return shape if min(shape) > 0 else None
    return None


def _space(image: Mapping[str, Any], finest: Shape, shape: Shape) -> Calibration:
    """Return a level's calibration from the extents, which are the outer faces of the finest voxels."""
    steps, units, origin = [], [], []
    for number, full, length in zip("210", finest, shape, strict=True):
        # A level averages pairs of voxels and drops an odd last one, so it need not reach the far face.
        halved = 2 ** (max(full // length, 1).bit_length() - 1)
        factor = Fraction(halved) if full // halved == length else Fraction(full, length)
        try:
            low, high = (exact(float(text_of(image.get(f"Ext{end}{number}")))) for end in ("Min", "Max"))
            unit = text_of(image.get("Unit"))
        except (ValueError, OverflowError):
            low, high, unit = Fraction(-1, 2), full - Fraction(1, 2), ""
        step = (high - low) / full * factor
        steps.append(float(step))
        origin.append(float(low + step / 2))
        units.append(unit)
    directions = np.sign(steps).tolist() if min(steps) < 0 else None
    return Calibration.stated("zyx", list(map(abs, steps)), units, origin, directions=directions)


def _time(info: Mapping[str, Any], count: int) -> Axis | None:
    """Return the time axis, if the times are evenly spaced."""
    with contextlib.suppress(ValueError, TypeError, ZeroDivisionError):
        stamps = [datetime.fromisoformat(text_of(info.get(f"TimePoint{k + 1}"))) for k in range(count)]
        seconds = [(stamp - stamps[0]).total_seconds() for stamp in stamps]
        step = float(exact(seconds[-1]) / (count - 1))
        if step > 0 and np.allclose(np.diff(seconds), step, rtol=_JITTER):
            return Axis(TIME, step, "second")
    return None
