"""The axes that OME-Zarr and TIFF have room for, and the order that each wants them in."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from volmorph.calibration import CHANNEL, SAMPLE, TIME, Calibration
from volmorph.reshapes import Transposition
from volmorph.storage.publish.destination import Format
from volmorph.warning import warn
from volmorph.windows import Shape


def ome_axes(calibration: Calibration, shape: Shape) -> tuple[Shape, Calibration]:
    """Return the axis order for OME-Zarr (time, channel, space), and the calibration in that order.

    A fourth axis that is no batch takes the place of the channel, with no stated meaning.
    """
    calibration = _samples_as_channels(calibration, shape, Format.OME_ZARR)
    space = _space(calibration, shape, 3 if CHANNEL in calibration.names else 4, Format.OME_ZARR)
    return _arranged(_unreversed(calibration, shape, Format.OME_ZARR), [TIME, CHANNEL, *space])


def tiff_axes(calibration: Calibration, shape: Shape, dtype: np.dtype[Any]) -> tuple[Shape, Calibration]:
    """Return what `ome_axes` does, in ImageJ's order: time, depth, channel, plane, samples of 8-bit RGB."""
    if dtype != np.uint8 or dict(zip(calibration.names, shape, strict=True)).get(SAMPLE) != 3:
        calibration = _samples_as_channels(calibration, shape, Format.TIFF)
    *depth, rows, columns = _space(calibration, shape, 3, Format.TIFF)
    calibration = _unreversed(calibration, shape, Format.TIFF)
    return _arranged(calibration, [TIME, *depth, CHANNEL, rows, columns, SAMPLE])


def _unreversed(calibration: Calibration, shape: Shape, kind: Format) -> Calibration:
    """Return the calibration with every axis rising, and warn if that mirrors the volume."""
    flipped = [axis.direction < 0 and n > 1 for axis, n in zip(calibration.axes, shape, strict=True)]
    if any(flipped):
        names = ", ".join(itertools.compress(calibration.names, flipped))
        index = ", ".join("::-1" if each else ":" for each in flipped)
        warn(
            f"positions fall along {names}, which {kind.value} cannot say, so the result is a mirror image "
            f"in the same place; to keep every position, save volume[{index}], or save to a plain .zarr"
        )
    return calibration.mirrored(shape)


def _samples_as_channels(calibration: Calibration, shape: Shape, kind: Format) -> Calibration:
    if {CHANNEL, SAMPLE} <= set(calibration.names):
        raise _no_room(
            calibration, shape, kind, "it cannot have both channels and such samples; pick a channel"
        )
    axes = (axis._replace(name=CHANNEL) if axis.name == SAMPLE else axis for axis in calibration.axes)
    return replace(calibration, axes=tuple(axes)).fitted(shape)


def _space(calibration: Calibration, shape: Shape, most: int, kind: Format) -> list[str]:
    names = [calibration.names[k] for k in calibration.spatial]
    if 0 in shape:
        raise _no_room(calibration, shape, kind, "it cannot be empty; check the slicing")
    if len(names) < 2:
        raise _no_room(calibration, shape, kind, "it needs two spatial axes; add one, as x[None] does")
    if len(names) > most:
        raise _no_room(
            calibration,
            shape,
            kind,
            "it has up to three spatial axes; name the others, as in volmorph.open(path, axes='tczyx')",
        )
    known = [name for name in "zyx" if name in names]
    if len(known) in (3, len(names)):
        return [name for name in names if name not in known] + known
    return names


def _arranged(calibration: Calibration, names: list[str]) -> tuple[Shape, Calibration]:
    order = tuple(calibration.names.index(name) for name in names if name in calibration.names)
    return order, Transposition(order).calibration(calibration)


def _no_room(calibration: Calibration, shape: Shape, kind: Format, why: str) -> ValueError:
    return ValueError(
        f"a volume of shape {shape} with the axes ({', '.join(calibration.names)}) does not fit "
        f"{kind.value}: {why}, or save to a plain .zarr"
    )
