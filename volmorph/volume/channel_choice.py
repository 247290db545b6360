"""A user's choice of one channel, and their names for all of them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from volmorph.calibration import CHANNEL, SAMPLE, Calibration
from volmorph.channels import Channel, Channels, known, stated_channel
from volmorph.windows import Shape


def channel_index(which: Any, calibration: Calibration, shape: Shape) -> tuple[int | slice, ...]:
    """Return the index that takes a channel by its name or number, or else a colour by its number."""
    if isinstance(which, bool) or not isinstance(which, str | int | np.integer):
        raise TypeError(f"a channel is chosen by its name or by a whole number, not by {which!r}")
    names, channels = calibration.names, calibration.channels
    if CHANNEL not in names and [which] == [each.name for each in channels]:
        return ()
    if (axis := next((names.index(name) for name in (CHANNEL, SAMPLE) if name in names), None)) is None:
        if channels and channels[0].name:
            raise ValueError(
                f"there is no channel {which!r}: the volume holds only {channels[0].name!r}; "
                "give that name, or use the volume as it is"
            )
        raise ValueError(
            f"the axes ({', '.join(names)}) have no channels, so there is no channel {which!r}; use the "
            "volume as it is, or where it is opened name its axis of channels c, as in axes: czyx"
        )
    return (*[slice(None)] * axis, _number(which, channels if CHANNEL in names else (), shape[axis]))


def _number(which: Any, channels: Channels, count: int) -> int:
    names = [each.name for each in channels]
    numbers = f"a number from 0 to {count - 1}"
    if not isinstance(which, str) and -count <= which < count:
        return int(which)
    # Recipes and commands read a name such as 488 as a number. With names such as 1 and 2 that is unsafe.
    may_be_name = isinstance(which, str) or set(names).isdisjoint(map(str, range(count)))
    found = [k for k, name in enumerate(names) if may_be_name and name == str(which)]
    if len(found) == 1:
        return found[0]
    if found:
        listed = ", ".join(map(str, found))
        raise ValueError(f"the channels {listed} are all named {str(which)!r}; choose one by its number")
    if any(names):
        listed = ", ".join(repr(name) for name in dict.fromkeys(names) if name)
        raise ValueError(f"there is no channel {which!r}; give one of the names {listed}, or {numbers}")
    if isinstance(which, str):
        raise ValueError(
            f"there is no channel {which!r}, as the channels have no names; give {numbers}, or name them "
            "with channels= where the volume is opened"
        )
    raise ValueError(f"there is no channel {which}; give {numbers}")


def given_channels(given: Any, calibration: Calibration, shape: Shape) -> Channels:
    """Check a user's names or records. A bare name keeps the colour and the window that are known."""
    entries = given.split(",") if isinstance(given, str) else given
    if isinstance(entries, Mapping | set | frozenset) or not isinstance(entries, Iterable):
        entries = [entries]
    entries, count = list(entries), calibration.channel_count(shape)
    if len(entries) != count:
        has = f"{count} channels" if CHANNEL in calibration.names else "no axis c, and so one channel"
        raise ValueError(
            f"channels={given!r} describes {len(entries)}, but the volume has {has}; give a name for each"
        )
    return known(map(_checked, entries, calibration.channels or [Channel()] * count))


def _checked(entry: Any, old: Channel) -> Channel:
    if isinstance(entry, Mapping) and entry.keys() <= vars(old).keys():
        entry = replace(old, **entry)
    record = entry if isinstance(entry, Channel) else replace(old, name=entry)
    found = stated_channel(record.name, record.color, record.window)
    pairs = zip(vars(found).values(), vars(record).values(), strict=True)
    if any(read is None and value is not None for read, value in pairs):
        raise ValueError(
            f"channels cannot take {entry!r}; a channel has a name, a color such as '#00FF00' or 'green', "
            "and a window of two numbers with the lower first"
        )
    return found
