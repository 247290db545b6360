"""Masks that follow from geometry."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from volmorph.calibration import Calibration
from volmorph.graph.nodes.nodes import InMemory
from volmorph.kernels.core.blocks import on_gpu
from volmorph.kernels.core.devices import to_device
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_axes, check_input, per_axis, real_number, whole_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.one_axis import NamedAxis
from volmorph.ops.core.physical_units import lengths_in_voxels, one_value
from volmorph.volume import Volume, is_dask_array, node_of
from volmorph.windows import Shape

_FIRST_OF_THREE = -3
_FARTHEST = 10**12


class _Named(NamedAxis):
    def numbered(self, name: str, value: Any, axes: tuple[str, ...]) -> Any:
        # A negative number counts from the end of `axes`, so it stays as it is.
        return super().numbered(name, value, axes) if isinstance(value, str) else value


AxisOfRotation = Annotated[int | str, _Named()]


def axis_of_rotation(axis: Any, ndim: int) -> int:
    """Return the axis as a number. The last axes of a plain array are named z, y and x."""
    return whole_number(_Named().numbered("axis", axis, Calibration.plain(ndim).names), "axis")


def _radius_in_voxels(given: Mapping[str, Any], axes: Shape, calibration: Calibration) -> float:
    _, across = _cylinder_axes(given.get("axis", _FIRST_OF_THREE), axes, len(calibration.axes))
    radius = one_value("radius", given["radius"])
    radii = lengths_in_voxels("radius", radius, radius, [calibration.axes[k] for k in across])
    if not math.isclose(*radii, rel_tol=1e-6):
        raise ValueError(f"radius={radius!r} needs square voxels across the cylinder; give it in voxels")
    return float(radii[0])


def _margins_in_voxels(given: Mapping[str, Any], axes: Shape, calibration: Calibration) -> list[int]:
    along, _ = _cylinder_axes(given.get("axis", _FIRST_OF_THREE), axes, len(calibration.axes))
    margins = given["margins"]
    return list(map(math.ceil, lengths_in_voxels("margins", margins, margins, [calibration.axes[along]] * 2)))


def _centre_in_voxels(given: Mapping[str, Any], axes: Shape, calibration: Calibration) -> list[float]:
    _, across = _cylinder_axes(given.get("axis", _FIRST_OF_THREE), axes, len(calibration.axes))
    centre = given["centre"]
    return list(
        map(float, lengths_in_voxels("centre", centre, centre, [calibration.axes[k] for k in across]))
    )


@operator(gives.MASK, {"margins": 1}, {"radius": 4, "centre": (4, 8.5)})
def cylinder_mask(
    like: Annotated[Any, roles.Like(gives.GREY)],
    radius: Annotated[float | str | None, roles.Converted(_radius_in_voxels)] = None,
    axis: AxisOfRotation = _FIRST_OF_THREE,
    margins: Annotated[int | str | Sequence[int | str], roles.Converted(_margins_in_voxels)] = 0,
    *,
    centre: Annotated[Sequence[float | str] | None, roles.Converted(_centre_in_voxels)] = None,
    axes: Annotated[takes.Axes, roles.Axes(least=3)] = None,
) -> Any:
    """Make a mask of a cylinder, such as the field of view of a CT scan.

    It is True where a voxel's centre lies within the cylinder.

    {parameters}
    like : array
        The volume whose shape, chunks and kind of array the mask gets. Its voxels are not read. The cylinder
        lies in the last three `axes`.
    radius : number, optional
        The radius, in voxels or as in ``"5mm"``. By default the greatest that lies within a slice.
    axis : int or str
        The axis of rotation, by its number or its name. It is one of those three, by default the first.
    margins : int or (int, int)
        The slices to leave out at the start and at the end of the axis, as a count or a length.
    centre : (number, number), optional
        Where the axis crosses a slice, along the two other axes in their order: as indices, which may be
        fractions, or as lengths from the first voxel, as `measure` gives centroids. By default the middle.

    See Also
    --------
    flatten_radial : Corrects beam hardening around the same axis.
    binarize : Takes it as the mask within which to find a threshold.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.zeros((3, 3, 5), np.uint8), spacing="2um")
    >>> inside = volmorph.cylinder_mask(scan, radius="2um", margins=(1, 0))
    >>> print(np.asarray(inside[1], int))
    [[0 0 1 0 0]
     [0 1 1 1 0]
     [0 0 1 0 0]]
    """
    like, _ = check_input(like, "like")
    shape, ndim = like.shape, like.ndim
    along, across = _cylinder_axes(axis, check_axes(axes, ndim), ndim)
    sides = [shape[other] for other in across]
    middle = _check_centre(centre, sides)
    inscribed = min(min(at + 0.5, n - 0.5 - at) for at, n in zip(middle, sides, strict=True))
    if radius is None and inscribed < 0:
        raise ValueError(f"centre={centre!r} lies outside a slice of shape {tuple(sides)}, so give a radius")
    limit = inscribed if radius is None else real_number(radius, "radius")
    if not 0 <= limit < math.inf:
        raise ValueError(f"radius={radius} must be finite and not negative")
    start, end = (whole_number(n, "margins", 0) for n in per_axis(margins, 2, "margins"))

    index = np.indices(shape, sparse=True)
    rows, columns = (_as_kind_of((index[k] - at) ** 2, like) for k, at in zip(across, middle, strict=True))
    kept = (index[along] >= start) & (index[along] < shape[along] - end)
    kept = np.broadcast_to(kept, [1 if other in across else n for other, n in enumerate(shape)])
    farthest = sum(shape) + sum(abs(at - (n - 1) / 2) for at, n in zip(middle, sides, strict=True))
    mask = (rows + columns <= float(min(limit, farthest)) ** 2) & _as_kind_of(kept, like)
    return Volume(replace(node_of(mask), chunks=node_of(like).chunks)) if isinstance(like, Volume) else mask


def _check_centre(centre: Any, sides: list[int]) -> list[float]:
    if centre is None:
        return [(n - 1) / 2 for n in sides]
    given = per_axis(centre.tolist() if hasattr(centre, "tolist") else centre, 2, "centre")
    middle = [float(real_number(at, "centre")) for at in given]
    if not all(abs(at) <= _FARTHEST for at in middle):
        raise ValueError(f"centre={centre!r} must be finite, and within {_FARTHEST:,} voxels of the first")
    return middle


def _cylinder_axes(axis: Any, axes: Shape, ndim: int) -> tuple[int, list[int]]:
    """Of the last three `axes`, return the one along a cylinder and the two across it. -3 is the first."""
    three, given = sorted(axes)[-3:], axis_of_rotation(axis, ndim)
    if len(three) < 3:
        raise ValueError(f"a cylinder needs three axes, but like has {len(three)} to work along")
    if given not in (-3, -2, -1, *three):
        raise ValueError(f"axis={axis} must be one of the last three of {ndim} axes")
    along = three[given] if given < 0 else given
    return along, [other for other in three if other != along]


def _as_kind_of(array: Any, like: Any) -> Any:
    """Convert a small NumPy array that broadcasts to `like` to the same kind of array."""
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
