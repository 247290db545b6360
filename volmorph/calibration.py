"""What the axes of a volume mean: their names, and the size and place of the voxels along each."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from volmorph.channels import Channel, Channels, channels_from_json, channels_to_json, known, without_windows
from volmorph.units import (
    ambiguity,
    check_unit,
    exact,
    is_length,
    is_time,
    quantity,
    ratio,
    symbol,
    unit_named,
)
from volmorph.warning import warn
from volmorph.windows import Shape

TIME, CHANNEL, SAMPLE = "t", "c", "s"
"""The batch axes. Samples are the colours of an RGB image that has channels too."""
_BATCH = (TIME, CHANNEL, SAMPLE)
_OPPOSITES = dict(zip("LRAPIS", "RLPASI", strict=True))
_SPELLINGS = {"time": TIME, "channel": CHANNEL} | {name.upper(): name for name in "tcszyx"}

Holds = Literal["grey", "labels"] | None
"""What the values of a volume are known to be."""


class Axis(NamedTuple):
    """One axis of a volume: its name, and the size and place of the voxels along it."""

    name: str
    spacing: float = 1.0
    unit: str | None = None
    origin: float = 0.0
    """The position of the centre of the first voxel."""
    direction: int = 1
    """1 if positions rise with the index, and -1 if they fall, which makes it a reversed axis."""

    @property
    def is_batch(self) -> bool:
        return self.name in _BATCH

    @property
    def has_scale(self) -> bool:
        return self != Axis(self.name)

    def position(self, index: Any) -> float:
        """Return the position at an index, which may be a fraction."""
        return float(exact(self.origin) + exact(self.spacing) * self.direction * index)


@dataclass(frozen=True)
class Calibration:
    """The axes of a volume, and what is known of its values and its channels.

    The axes' names differ, their spacings are positive, and all lengths have one unit.
    """

    axes: tuple[Axis, ...]
    is_labels: bool = False
    """Whether the values are known to be ids, which must never be averaged."""
    has_directions: bool = field(default=False, compare=False)
    """Whether the file said which way its axes point. Only then does a flip reverse an axis."""
    sides: Mapping[str, str] = field(default_factory=dict, compare=False)
    """By an axis's name, the side of the patient towards which positions rise, such as "L" for left."""
    channels: Channels = field(default=(), compare=False)
    """A record for each entry along the axis c. Without that axis, one record describes the whole volume."""
    is_grey: bool = field(default=False, compare=False)
    """Whether the values are known to be intensities or other quantities, which may be averaged."""

    @classmethod
    def plain(cls, ndim: int) -> "Calibration":
        """Return the calibration of an array that says nothing of itself. No axis is a batch."""
        return cls(tuple(Axis("xyz"[k] if k < 3 else f"dim_{ndim - 1 - k}") for k in reversed(range(ndim))))

    @classmethod
    def stated(
        cls,
        names: Sequence[Any],
        spacing: Sequence[Any] | None = None,
        units: Sequence[Any] | None = None,
        origin: Sequence[Any] | None = None,
        is_labels: bool = False,
        directions: Sequence[Any] | None = None,
        sides: Mapping[str, Any] | None = None,
    ) -> "Calibration":
        """Read what a file says of each axis. What is missing or makes no sense counts as unstated."""
        axes, blank = [], [None] * len(names)
        given = (blank if values is None else values for values in (spacing, units, origin, directions))
        for name, step, word, start, way in zip(_named(names), *given, strict=True):
            if not (_is_finite(step) and 1e-30 <= step <= 1e30):
                step, word = 1, None
            if doubt := ambiguity(word):
                warn(f"the axis {name} gets no unit, as {doubt}; give the right one with units=")
            unit = unit_named(word)
            axis = Axis(
                name, float(step), unit, float(start) if _is_finite(start) else 0.0, -1 if way == -1 else 1
            )
            axes.append(axis if _suits(axis) else axis._replace(unit=None))
        valid = {name: side for name, side in (sides or {}).items() if str(side) in _OPPOSITES}
        return cls(_in_one_unit(axes), is_labels, directions is not None, valid)

    @classmethod
    def from_json(cls, data: Any, ndim: int) -> "Calibration | None":
        """Read what `to_stored_json` gives for this rank. Anything else gives None."""
        keys = ("axes", "spacing", "units", "origin")
        if isinstance(data, dict) and all(
            isinstance(data.get(k), list) and len(data[k]) == ndim for k in keys
        ):
            names, spacing, units, origin = (data[key] for key in keys)
            ways = data.get("directions")
            ways = ways if isinstance(ways, list) and len(ways) == ndim else None
            sides = data["sides"] if isinstance(data.get("sides"), dict) else None
            found = cls.stated(names, spacing, units, origin, data.get("labels") is True, ways, sides)
            found = found.holding(found.is_labels, data.get("grey") is True)
            return found.with_channels(channels_from_json(data.get("channels")))
        return None

    def to_json(self) -> dict[str, Any]:
        """Return all that can decide a result, as keys hold it. Channels and `is_grey` are left out."""
        columns: dict[str, Iterable[Any]]
        columns = {"axes": self.names, "spacing": self.spacing, "units": self.units, "origin": self.origin}
        if self.reversed_names:
            columns["directions"] = [axis.direction for axis in self.axes]
        data = {**{key: list(column) for key, column in columns.items()}, "labels": self.is_labels}
        return data | {"sides": dict(self.sides)} if self.reversed_names and self.sides else data

    def to_stored_json(self) -> dict[str, Any]:
        """Return all that a file stores: what `to_json` gives, the channels, and whether it is grey."""
        more = {"channels": channels_to_json(self.channels), "grey": self.is_grey}
        return self.to_json() | {key: value for key, value in more.items() if value}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(axis.spacing for axis in self.axes)

    @property
    def units(self) -> tuple[str | None, ...]:
        return tuple(axis.unit for axis in self.axes)

    @property
    def origin(self) -> tuple[float, ...]:
        return tuple(axis.origin for axis in self.axes)

    @property
    def reversed_names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes if axis.direction < 0)

    @property
    def spatial(self) -> Shape:
        """The numbers of the axes that are no batch."""
        return tuple(k for k, axis in enumerate(self.axes) if not axis.is_batch)

    @property
    def is_plain(self) -> bool:
        return self == Calibration.plain(len(self.axes))

    @property
    def has_scale(self) -> bool:
        return any(axis.has_scale for axis in self.axes)

    def describe_spacing(self) -> str:
        return ", ".join(
            f"{axis.name} {axis.spacing:.6g}" + (f" {symbol(axis.unit)}" if axis.unit else "")
            for axis in self.axes
            if axis.unit or axis.spacing != 1 or not axis.is_batch
        )

    def is_spaced_like(self, other: "Calibration", shape: Shape) -> bool:
        """Whether the spacings agree along the axes that have several voxels, and a length in both.

        Files round their spacings, so a thousandth is no difference.
        """
        return all(
            math.isclose(a.spacing * ratio(a.unit, b.unit), b.spacing, rel_tol=1e-3)
            for a, b, n in zip(self.axes[::-1], other.axes[::-1], shape[::-1], strict=False)
            if n > 1 and a.unit and b.unit and is_length(a.unit) and is_length(b.unit)
        )

    def opposed(self, other: "Calibration", shape: Shape) -> list[str]:
        """Name the axes of several voxels that both say run different ways.

        NIfTI's positions rise to the right and DICOM's to the left, so sides count where both have them.
        """

        def heading(axis: Axis, side: str) -> str:
            return side if axis.direction > 0 else _OPPOSITES[side]

        names = []
        for a, b, n in zip(self.axes[::-1], other.axes[::-1], shape[::-1], strict=False):
            own, its = self.sides.get(a.name), other.sides.get(b.name)
            differ = heading(a, own) != heading(b, its) if own and its else a.direction != b.direction
            if differ and n > 1 and self.has_directions and other.has_directions:
                names.append(a.name)
        return names[::-1]

    @property
    def holds(self) -> Holds:
        return "labels" if self.is_labels else "grey" if self.is_grey else None

    def holding(self, is_labels: bool, is_grey: bool = False) -> "Calibration":
        """Return the calibration for labels, for grey values, or for values of unknown kind."""
        return replace(self, is_labels=is_labels, is_grey=is_grey and not is_labels)

    def may_hold_ids(self, dtype: Any) -> bool:
        """Whether the values are known labels, or else of unknown kind and in integers as wide as ids are."""
        return self.is_labels or (not self.is_grey and dtype.kind in "iu" and dtype.itemsize >= 4)

    def with_channels(self, channels: Iterable[Channel]) -> "Calibration":
        return replace(self, channels=known(channels))

    def without_windows(self) -> "Calibration":
        """Return the calibration for values that mean something else, which no display window suits."""
        return replace(self, channels=without_windows(self.channels)) if self.channels else self

    def channel_count(self, shape: Shape) -> int:
        return dict(zip(self.names, shape, strict=False)).get(CHANNEL, 1)

    def fitted(self, shape: Shape) -> "Calibration":
        """Drop the channels' records, unless there is one for each channel of this shape."""
        return self if len(self.channels) in (0, self.channel_count(shape)) else self.with_channels(())

    def sliced(self, index: Sequence[int | range | None]) -> "Calibration":
        """Return the calibration of a slice, in which each voxel keeps its position.

        Without directions, a flip is a mirror image in the same place. Without a scale, a slice has none
        either, and so measures as the same slice of a NumPy array does.
        """
        axes, old, channels = [], iter(self.axes), self.channels
        for entry in index:
            axis = Axis("") if entry is None else next(old)
            if axis.name == CHANNEL and channels and entry is not None:
                channels = known(channels[k] for k in ([entry] if isinstance(entry, int) else entry))
            if isinstance(entry, range) and self.has_scale:
                kept = entry if self.has_directions or entry.step > 0 else entry[::-1]
                axis = axis._replace(
                    spacing=float(exact(axis.spacing) * abs(kept.step)),
                    origin=axis.position(kept[0] if kept else 0),
                    direction=axis.direction if kept.step > 0 else -axis.direction,
                )
            if not isinstance(entry, int):
                axes.append(axis)
        sides = {axis.name: self.sides[axis.name] for axis in axes if axis.name in self.sides}
        names = _named([axis.name for axis in axes])
        return replace(self, axes=_renamed(axes, names), sides=sides, channels=channels)

    def padded(self, before: Sequence[int]) -> "Calibration":
        """Return the calibration with more voxels `before` the start of each axis. The others stay put."""
        axes = (axis._replace(origin=axis.position(-n)) for axis, n in zip(self.axes, before, strict=True))
        return replace(self, axes=tuple(axes)) if self.has_scale else self

    def mirrored(self, shape: Shape) -> "Calibration":
        """Return the calibration of the same box without a reversed axis, for a format that has none."""
        axes = (
            axis._replace(origin=axis.position(n - 1), direction=1) if axis.direction < 0 else axis
            for axis, n in zip(self.axes, shape, strict=True)
        )
        return replace(self, axes=tuple(axes), has_directions=False, sides={})

    def widened(self, ndim: int) -> "Calibration":
        """Return the calibration with new axes in front, as broadcasting adds them."""
        index = [None] * (ndim - len(self.axes)) + [range(1)] * len(self.axes)
        return self.sliced(index).with_channels(self.channels)

    def overridden(
        self, axes: Any, spacing: Any, units: Any, origin: Any, spare: Sequence[Axis] = ()
    ) -> "Calibration":
        """Check a user's values, and return the calibration with them in place of its own. None keeps one.

        An axis that stops being a batch, or becomes one, takes the scale of the `spare` axis of its new name.
        """
        new = list(self.axes if axes is None else _renamed(self.axes, _check_names(axes, len(self.axes))))
        # A time between frames says nothing of a depth, nor the other way round.
        new = [axis if _suits(axis) else Axis(axis.name) for axis in new]
        for k, (old, axis) in enumerate(zip(self.axes, new, strict=True)):
            if old.name != axis.name and (old.is_batch or axis.is_batch):
                new[k] = next((other for other in spare if other.name == axis.name), axis)
        new = list(_in_one_unit(new))
        usual = next((axis.unit for axis in new if is_length(axis.unit)), None)
        for k, word in _spread(units, new, "units"):
            new[k] = new[k]._replace(unit=None if word is None else check_unit(word, f"units={units!r}"))
        for k, (step, unit) in _measures(spacing, new, "spacing"):
            if not 1e-30 <= step <= 1e30:
                raise ValueError(f"spacing={spacing!r} must be positive, from 1e-30 to 1e30")
            if unit and units is not None and unit != new[k].unit:
                raise ValueError(f"spacing={spacing!r} and units={units!r} disagree; leave units out")
            unit = unit or new[k].unit or (usual if units is None and not new[k].is_batch else None)
            # The file's origin keeps its place in the grid.
            new[k] = new[k]._replace(spacing=step, unit=unit, origin=new[k].origin / new[k].spacing * step)
        for axis in new:
            if not _suits(axis):
                raise ValueError(f"the axis {axis.name} cannot be measured in {axis.unit}s")
        for k, (start, unit) in _measures(origin, new, "origin"):
            own = new[k].unit
            if unit and (not own or is_length(unit) != is_length(own)):
                raise ValueError(f"origin={origin!r} needs a spacing in such a unit along {new[k].name}")
            new[k] = new[k]._replace(origin=float(exact(start) * ratio(unit, own)) if unit and own else start)
        sides = {b.name: self.sides[a] for a, b in zip(self.names, new, strict=True) if a in self.sides}
        is_kept = len(self.channels) == 1 or (CHANNEL, CHANNEL) in zip(
            self.names, (a.name for a in new), strict=True
        )
        return replace(self, axes=_in_one_unit(new), sides=sides, channels=self.channels if is_kept else ())


def _is_finite(value: Any) -> bool:
    return bool(issubclass(type(value), numbers.Real) and abs(value) < 1e300)


def _suits(axis: Axis) -> bool:
    """Tell whether an axis has no unit or a fitting one: a time for t, and a length for space."""
    return axis.unit is None or (
        is_time(axis.unit) if axis.name == TIME else is_length(axis.unit) and not axis.is_batch
    )


def _renamed(axes: Iterable[Axis], names: Iterable[str]) -> tuple[Axis, ...]:
    return tuple(axis._replace(name=name) for axis, name in zip(axes, names, strict=True))


def _named(given: Sequence[Any]) -> list[str]:
    """Return distinct names. An axis without one of its own gets that of its place, or else a number."""
    names: list[str] = []
    for name in given:
        name = _SPELLINGS.get(name, name) if isinstance(name, str) else ""
        names.append("" if name in names else name)
    for k, usual in enumerate(Calibration.plain(len(names)).names):
        spare = (usual, *(f"dim_{n}" for n in range(len(names))))
        names[k] = names[k] or next(name for name in spare if name not in names)
    return names


def _check_names(axes: Any, ndim: int) -> list[str]:
    if isinstance(axes, str):
        given = [name.strip() for name in axes.split(",")] if "," in axes else list(axes)
    else:
        given = list(axes) if isinstance(axes, Iterable) else [axes]
    names = [_SPELLINGS.get(name, str(name)) for name in given if isinstance(name, str) and name]
    if not len(given) == len(set(names)) == ndim:
        raise ValueError(f"axes={axes!r} must be {ndim} different names, such as {'tczyx'[-ndim:]!r}")
    return names


def _spread(value: Any, axes: Sequence[Axis], name: str) -> list[tuple[int, Any]]:
    """Pair values with the numbers of axes. One serves all spatial axes; several serve those, or all."""
    if value is None:
        return []
    value = value.tolist() if hasattr(value, "tolist") else value
    value = value.split(",") if isinstance(value, str) and "," in value else value
    spatial = [k for k, axis in enumerate(axes) if not axis.is_batch]
    values = (
        list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value] * len(spatial)
    )
    if len(values) not in (len(spatial), len(axes)):
        raise ValueError(
            f"{name}={value!r} has {len(values)} values; give one, or one for each of the axes "
            f"{', '.join(axes[k].name for k in spatial)}"
        )
    return list(zip(spatial if len(values) == len(spatial) else range(len(axes)), values, strict=True))


def _measures(value: Any, axes: Sequence[Axis], name: str) -> list[tuple[int, tuple[float, str | None]]]:
    """Read a number and a unit for each axis. As in "4,0.8,0.8um", the last unit serves those without."""
    found = [(k, _measure(each, name)) for k, each in _spread(value, axes, name)]
    last = found[-1][1][1] if found and is_length(found[-1][1][1]) else None
    return [(k, (number, unit or (None if axes[k].is_batch else last))) for k, (number, unit) in found]


def _measure(value: Any, name: str) -> tuple[float, str | None]:
    if (found := quantity(value, name)) and found.power == 1:
        return float(found.value), found.unit
    try:
        if _is_finite(number := float(value)) and not isinstance(value, bool):
            return number, None
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{name} takes numbers, or lengths such as '1.3um', but not {value!r}")


def _in_one_unit(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """Convert all lengths to the unit of the last axis that has one."""
    common = next((axis.unit for axis in reversed(axes) if is_length(axis.unit)), None)

    def converted(axis: Axis) -> Axis:
        if not (axis.unit and common and is_length(axis.unit)):
            return axis
        factor = ratio(axis.unit, common)
        return axis._replace(
            spacing=float(exact(axis.spacing) * factor),
            unit=common,
            origin=float(exact(axis.origin) * factor),
        )

    return tuple(map(converted, axes))
