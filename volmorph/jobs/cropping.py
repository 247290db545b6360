"""Steps that take a part of a volume: `crop`, `channel` and `take`."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from volmorph.calibration import Axis
from volmorph.jobs.volume_steps import Subject, axes_of, axis_of, step
from volmorph.ops.core import gives, roles
from volmorph.ops.core.physical_units import lengths_in_voxels
from volmorph.ops.measure.table import measure
from volmorph.storage.files.paths import StrPath
from volmorph.storage.formats.table_reader import read_columns
from volmorph.units import exact, quantity
from volmorph.volume import Volume, calibration_of, shared_calibration

Box = Mapping[int, tuple[int, int]]
"""For each spatial axis of a mask, the start and the stop of its voxels. It is empty until it is known."""

Bound = Annotated[float | str | Sequence[float | str | None] | None, roles.Length()]
_START, _STOP = "bbox_start_", "bbox_stop_"


class BoxedMask(roles.Input):
    """A mask of which only the bounding box counts. A recipe finds that first, and passes it as `box`."""


@step("crop")
def crop(
    input: Subject,
    start: Bound = None,
    stop: Bound = None,
    mask: Annotated[Volume | None, BoxedMask(gives.MASK)] = None,
    margin: Bound = None,
    axes: Annotated[int | Sequence[int | str] | None, roles.Axes()] = None,
    box: Annotated[Box | None, roles.InMemory()] = None,
) -> Volume:
    """Keep a box of the volume, given in voxels, in units, or by a mask. Positions stay true.

    {parameters}
    start : number, text or sequence, optional
        The first voxel along each axis, counted from the end if it is negative; or a position with a unit,
        such as ``1.5mm``, which counts from the same zero as the volume's origin. None leaves that end.
    stop : number, text or sequence, optional
        Likewise, the first voxel or position that is left out.
    mask : volume, optional
        In place of `start` and `stop`: the box is the smallest that holds its voxels that are not zero.
    margin : number, text or sequence, optional
        How much to keep around the mask's box, in voxels or with a unit, as far as the volume goes.
    axes : sequence of int or str, optional
        The axes to crop along. By default the spatial ones, or all if there is a value for each.
    box : mapping, optional
        The mask's box, if it is known.
    """
    if (mask is None) == (start is None and stop is None) or (mask is None and margin is not None):
        raise ValueError("crop takes either start and stop, or a mask with an optional margin")
    calibration = calibration_of(input)
    is_for_all = any(isinstance(v, list | tuple) and len(v) == input.ndim for v in (start, stop, margin))
    usual = tuple(range(input.ndim)) if is_for_all else calibration.spatial
    along = usual if axes is None else axes_of(input, axes)
    names, index = [input.axes[k] for k in along], [slice(None)] * input.ndim
    if mask is None:
        for k, first, last in zip(
            along, _each(start, names, "start"), _each(stop, names, "stop"), strict=True
        ):
            index[k] = _span(first, last, calibration.axes[k], input.shape[k])
        return input[tuple(index)]
    shared_calibration([input, mask], input.shape, is_strict=True)
    offset = input.ndim - mask.ndim
    if offset < 0 or any(mask.shape[k] != input.shape[k + offset] for k in calibration_of(mask).spatial):
        raise ValueError(f"mask has the shape {mask.shape}, which is not that of the input, {input.shape}")
    margins = [
        _margin(each, calibration.axes[k])
        for k, each in zip(along, _each(margin, names, "margin"), strict=True)
    ]
    box = _box(measure(as_one_object(mask)), "the mask") if box is None else box
    for k, extra in zip(along, margins, strict=True):
        if span := box.get(k - offset):
            index[k] = slice(max(span[0] - extra, 0), span[1] + extra)
    return input[tuple(index)]


@step("channel")
def channel(
    input: Subject, index: int | str | None = None, name: Annotated[str | None, roles.Text()] = None
) -> Volume:
    """Choose one channel by its name or its number, or one colour of an RGB image.

    {parameters}
    index : int or str, optional
        Its number, from 0. A word here is its name.
    name : str, optional
        Its name, as `volmorph info` shows it, even if that looks like a number.
    """
    which = index if name is None else str(name)
    if which is None or None not in (index, name):
        raise ValueError("channel needs either name=... or index=..., such as name=DAPI or index=0")
    return input.channel(which)


@step("take")
def take(input: Subject, index: int, axis: Annotated[int | str, roles.Axes()]) -> Volume:
    """Choose one entry along an axis, such as a time or a slice. The result lacks that axis.

    {parameters}
    index : int
        Its number, from 0, or from the end if it is negative.
    axis : int or str
        By its number or its name.
    """
    length = input.shape[k := axis_of(input, axis)]
    if type(index) is not int or not -length <= index < length:
        raise ValueError(
            f"index={index!r} must be a whole number from 0 to {length - 1}, along {input.axes[k]}"
        )
    return input[(*[slice(None)] * k, index)]


def as_one_object(mask: Volume) -> Volume:
    """Return the mask as labels with one id, so that `measure` gives its bounding box."""
    result: Volume = mask if mask.dtype == bool else mask != 0
    return result.astype(np.uint8)


def read_box(path: StrPath, name: str) -> Box:
    """Read the box from the table that `measure` has written of `as_one_object`."""
    return _box(
        read_columns(path, lambda names: [n for n in names if n.startswith((_START, _STOP))], ""), name
    )


def _box(table: Any, name: str) -> Box:
    """Return the box around all rows of a table. A batch has a row for each of its entries."""
    axes = [int(column.removeprefix(_START)) for column in table if column.startswith(_START)]
    if not axes or not len(table[f"{_START}{axes[0]}"]):
        raise ValueError(
            f"{name} has no voxel that is set, so there is no box to crop to; check its threshold"
        )
    return {k: (int(table[f"{_START}{k}"].min()), int(table[f"{_STOP}{k}"].max())) for k in axes}


def _each(value: Any, axes: Sequence[str], name: str) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        return [value] * len(axes)
    if len(value) != len(axes):
        raise ValueError(
            f"{name}={value!r} must be one value, or one for each of the axes ({', '.join(axes)})"
        )
    with_unit = [isinstance(each, str) and each[-1:].isalpha() for each in value]
    if sum(with_unit) == 1 and with_unit[-1] and any(value[:-1]):
        raise ValueError(
            f"{name}={value!r} has a unit only on its last value, so the others could be voxels or lengths; "
            "give each a unit, or none"
        )
    return value


def _span(start: Any, stop: Any, axis: Axis, length: int) -> slice:
    bounds = {"start": start, "stop": stop}
    indices = [_index(name, value, axis) for name, value in bounds.items()]
    if axis.direction < 0 and any(isinstance(value, str) for value in bounds.values()):
        if any(type(value) is int for value in bounds.values()):
            raise ValueError(
                f"positions fall along {axis.name}, so give start and stop both in units or neither"
            )
        indices.reverse()
    if not range(length)[span := slice(*indices)]:
        last = f", from {axis.origin:g} to {axis.position(length - 1):g} {axis.unit}" if axis.unit else ""
        raise ValueError(
            f"start={start!r} and stop={stop!r} leave nothing along {axis.name}, "
            f"which has {length} voxels{last}"
        )
    return span


def _index(name: str, value: Any, axis: Axis) -> int | None:
    """Return the index at which a position cuts an axis. A centre on the cut goes with higher positions."""
    if value is None or type(value) is int:
        return value
    if quantity(value, name) is None:
        raise ValueError(f"{name}={value!r} must be a whole number of voxels, or have a unit, as 1.5mm does")
    size = value.strip().removeprefix("-")
    (voxels,) = lengths_in_voxels(name, value, size, [axis])
    at = (voxels if size == value.strip() else -voxels) - exact(axis.origin) / exact(axis.spacing)
    return max(math.ceil(at) if axis.direction > 0 else math.floor(-at) + 1, 0)


def _margin(value: Any, axis: Axis) -> int:
    if quantity(value, "margin"):
        return math.ceil(lengths_in_voxels("margin", value, value, [axis])[0])
    if value is not None and (type(value) is not int or value < 0):
        raise ValueError(f"margin={value!r} must be a whole number of voxels from 0 on, or have a unit")
    return value or 0
