"""Masks that follow from geometry."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from volmorph.graph.nodes.nodes import InMemory
from volmorph.kernels.core.blocks import on_gpu
from volmorph.kernels.core.devices import to_device
from volmorph.ops.core.arguments import (
    check_axes,
    check_input,
    cylinder_axes,
    per_axis,
    real_number,
    whole_number,
)
from volmorph.ops.core.registry import SHARED, operator
from volmorph.volume import Volume, is_dask_array, node_of

PARAMETERS = SHARED | {
    "like": """array
    Gives the shape, the chunks and the kind; it is not read. The cylinder lies in the last three `axes`.""",
    "radius": """number, optional
    In voxels, or with a unit, from the middle of a slice. By default half its shorter side.""",
    "axis": """int
    The axis of rotation, one of those three; by default the first of them.""",
    "margins": """int or (int, int)
    Slices that are left out at the start and at the end of the axis.""",
}


@operator(**PARAMETERS)
def cylinder_mask(
    like: Any,
    radius: float | str | None = None,
    axis: int = -3,
    margins: int | str | Sequence[int | str] = 0,
    *,
    axes: Sequence[int] | None = None,
) -> Any:
    """The field of view of a CT scan: True where a voxel's centre lies within a cylinder.

    {parameters}

    Examples
    --------
    >>> cylinder_mask(np.empty((3, 4, 4)), margins=(1, 0)).sum(axis=(1, 2)).tolist()
    [0, 12, 12]
    """
    like, _ = check_input(like, "like")
    shape, ndim = like.shape, like.ndim
    along, across = cylinder_axes(axis, check_axes(axes, ndim), ndim)
    limit = min(shape[other] for other in across) / 2 if radius is None else real_number(radius, "radius")
    if not 0 <= limit < math.inf:
        raise ValueError(f"radius={radius} must be finite and not negative")
    start, end = (whole_number(n, "margins", 0) for n in per_axis(margins, 2, "margins"))

    index = np.indices(shape, sparse=True)
    rows, columns = (_of_kind((index[other] - (shape[other] - 1) / 2) ** 2, like) for other in across)
    kept = (index[along] >= start) & (index[along] < shape[along] - end)
    kept = np.broadcast_to(kept, [1 if other in across else n for other, n in enumerate(shape)])
    mask = (rows + columns <= float(min(limit, sum(shape))) ** 2) & _of_kind(kept, like)
    return Volume(replace(node_of(mask), chunks=node_of(like).chunks)) if isinstance(like, Volume) else mask


def _of_kind(array: Any, like: Any) -> Any:
    """A small array that broadcasts to `like`, as the same kind."""
    if isinstance(like, Volume):
        return Volume(InMemory.of(array))
    if is_dask_array(like):
        import dask.array as da

        chunks = tuple(
            c if n == length else (1,)
            for c, n, length in zip(like.chunks, array.shape, like.shape, strict=True)
        )
        return da.from_array(to_device(array, on_gpu(like._meta)), chunks, asarray=False)
    return to_device(array, on_gpu(like))
