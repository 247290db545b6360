"""`numpy.pad` for a `Volume`. The origin moves, so that each voxel keeps its position."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from volmorph.graph.nodes.joined import Extended, Filled
from volmorph.graph.nodes.nodes import Node
from volmorph.ops.arrays.axes import axis_number
from volmorph.volume import Volume, node_of
from volmorph.windows import Shape

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
_MOST_BYTES = 2**62


def pad(array: Volume, pad_width: Any, mode: Any = "constant", **options: Any) -> Volume:
    """Pad a volume. `pad_width` is as in NumPy, or a dict of widths by the number or name of each axis."""
    if mode not in _MODES:
        raise ValueError(
            f"mode={mode!r} cannot pad a Volume; use one of {', '.join(_MODES)}, or volume.data with dask"
        )
    given = options.pop("constant_values", 0) if mode == "constant" else 0
    if mode in ("reflect", "symmetric") and options.get("reflect_type") == "even":
        del options["reflect_type"]
    for name, value in options.items():
        raise ValueError(f"{name}={value!r} does not go with mode={mode!r} for a Volume; leave it out")
    widths, source = _widths(pad_width, array), node_of(array)
    values = [[_value(each, array) for each in pair] for pair in _pairs(given, array.ndim, "constant_values")]
    if not any(map(any, widths)):
        return array
    if mode != "constant" and any(any(pair) and not n for pair, n in zip(widths, array.shape, strict=True)):
        raise ValueError(f"mode={mode!r} cannot extend an empty axis of the shape {array.shape}")
    node: Node = (
        Filled.of(source, widths, values) if mode == "constant" else Extended.of(source, widths, mode)
    )
    if math.prod(max(n, 1) for n in node.shape) * node.dtype.itemsize > _MOST_BYTES:
        raise ValueError(f"pad_width={pad_width!r} gives the shape {node.shape}, which no array can have")
    node = node.made_by("numpy.pad", x=source, widths=widths, mode=mode, values=values)
    return Volume(node, array._calibration and array._calibration.padded([before for before, _ in widths]))


def _widths(pad_width: Any, volume: Volume) -> list[Shape]:
    if isinstance(pad_width, Mapping):
        pairs = [[0, 0]] * volume.ndim
        for axis, width in pad_width.items():
            (pairs[axis_number(axis, volume.axes, "pad_width")],) = _pairs(width, 1, "pad_width")
    else:
        pairs = _pairs(pad_width, volume.ndim, "pad_width")
    if not all(type(width) is int for pair in pairs for width in pair):
        raise TypeError(f"pad_width={pad_width!r} must be whole numbers of voxels")
    if any(width < 0 for pair in pairs for width in pair):
        raise ValueError(f"pad_width={pad_width!r} must not be negative; to crop, slice the volume")
    return list(map(tuple, pairs))


def _pairs(given: Any, ndim: int, name: str) -> list[list[Any]]:
    """For each axis, return the value before the volume and that after it, as Python's numbers."""
    try:
        pairs = np.broadcast_to(np.array(given, object), (ndim, 2))
    except ValueError:
        raise ValueError(
            f"{name}={given!r} must be one value, one pair (before, after), or a pair for each of {ndim} axes"
        ) from None
    return [[x.item() if isinstance(x, np.generic) else x for x in pair] for pair in pairs]


def _value(number: Any, volume: Volume) -> np.generic:
    try:
        if isinstance(number, int | float):
            with np.errstate(over="ignore"):
                value: np.generic = np.array([number], volume.dtype)[0]
            return value
    except (OverflowError, ValueError):
        pass
    raise ValueError(f"constant_values has {number!r}, which {volume.dtype} cannot hold; use astype first")
