"""Turns the corners and sides of boxes into voxels, where they are given with units."""

import math
from typing import Any

import numpy as np

from volmorph.ops.core.physical_units import lengths_in_voxels
from volmorph.ops.erase.arguments import box_axes
from volmorph.units import quantity
from volmorph.volume import as_array, calibration_of


def has_unit(value: Any, name: str, depth: int = 2) -> bool:
    if isinstance(value, list | tuple):
        return depth > 0 and any(has_unit(each, name, depth - 1) for each in value)
    return quantity(value, name) is not None


def boxes_in_voxels(x: Any, channel_axis: Any, **given: Any) -> list[Any]:
    """Return the arguments, with each length rounded up to voxels.

    Each has a column for each axis of the boxes; if all are single values, the boxes lie along the last axis.
    A corner is measured from the first voxel.
    """
    tables = {name: np.array(value, object) for name, value in given.items()}
    count = max(table.shape[-1] if table.ndim else 1 for table in tables.values())
    calibration = calibration_of(as_array(x, "x"))
    along, _ = box_axes(len(calibration.axes), count, channel_axis, next(iter(given)))
    axes, converted = [calibration.axes[k] for k in along], dict(given)
    for name, table in tables.items():
        if has_unit(given[name], name):
            rows = table.reshape(-1, table.shape[-1] if table.ndim else 1).tolist()
            lengths = [lengths_in_voxels(name, row, row if row[1:] else row[0], axes) for row in rows]
            voxels = [list(map(math.ceil, row)) for row in lengths]
            converted[name] = voxels if table.ndim > 1 else voxels[0]
    return list(converted.values())
