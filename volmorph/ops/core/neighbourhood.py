"""SciPy's conventions for `size`, `footprint`, `structure`, `origin`, `mode` and `axes`, settled once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import DType
from volmorph.kernels.core.border import Mode
from volmorph.kernels.core.footprint import Footprint
from volmorph.ops.core.arguments import (
    check_axes,
    check_cval,
    check_mode,
    per_axis,
    small_array,
    whole_number,
)
from volmorph.ops.core.elements import Mask, check_element_shape, mask_from
from volmorph.ops.core.errors import ArgumentValueError
from volmorph.warning import warn
from volmorph.windows import Reach, Shape


@dataclass(frozen=True)
class Neighbourhood:
    """The voxels that a filter reads around each voxel, and what it takes to lie beyond the edges."""

    footprint: Footprint
    """The offsets that an erosion reads. Its heights are those of the structure."""
    modes: tuple[tuple[Mode, Shape], ...]
    """Each border mode with its axes. Only a box can have several."""
    cval: int | float

    @property
    def reach(self) -> Reach:
        # A reflected position lies on the other side of the voxel.
        folded = any(mode in (Mode.REFLECT, Mode.MIRROR) for mode, _ in self.modes)
        return self.footprint.reach.symmetric() if folded else self.footprint.reach

    @property
    def periodic(self) -> Shape:
        """The axes along which it wraps around."""
        return tuple(
            a for mode, axes in self.modes if mode == Mode.WRAP for a in axes if self.footprint.active[a]
        )


def neighbourhood(
    ndim: int,
    dtype: DType,
    size: Any,
    footprint: Any,
    structure: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> Neighbourhood:
    """Check an element and its border. Of `structure`, `footprint` and `size`, the first given counts."""
    axes = check_axes(axes, ndim)
    mask = footprint_mask(size, footprint, len(axes))
    if structure is not None:
        heights = _heights(structure, mask, len(axes))
        placed = placed_footprint(
            np.ones(heights.shape, bool) if mask is None else mask, origin, axes, ndim, heights
        )
    elif mask is not None and not mask.all():
        placed = placed_footprint(mask, origin, axes, ndim)
    elif mask is not None or size is not None:
        placed = _box(size if mask is None else mask.shape, origin, axes, ndim)
    else:
        raise ArgumentValueError("give one of size, footprint or structure, such as size=3")

    by_mode: dict[Mode, Shape] = {}
    for axis, each in zip(axes, per_axis(mode, len(axes), "mode"), strict=True):
        by_mode[check_mode(each)] = (*by_mode.get(check_mode(each), ()), axis)
    if len(by_mode) > 1 and not placed.is_box:
        raise ArgumentValueError(
            f"mode={mode!r} differs by axis, which only a full box without heights allows; give one mode"
        )
    modes = tuple(by_mode.items()) or ((Mode.IGNORE, ()),)
    return Neighbourhood(placed, modes, check_cval(cval, dtype, Mode.CONSTANT in by_mode))


def footprint_mask(size: Any, footprint: Any, ndim: int) -> Mask | None:
    """Return the footprint as a bool array, or None if none is given."""
    if footprint is None:
        return None
    if size is not None:
        warn("size is ignored because footprint is given")
    mask = mask_from(footprint, ndim, "footprint")
    if not mask.any():
        raise ArgumentValueError("footprint has no cell that is set; make at least one of them non-zero")
    return mask


def placed_footprint(
    mask: Mask, origin: Any, axes: Shape, ndim: int, heights: NDArray[Any] | None = None
) -> Footprint:
    """Return an element as a footprint of rank `ndim`, moved by its origin.

    The mask's axes stand for `axes` in sorted order. As in SciPy, the origin's follow the order given, unless
    `axes` names every axis.
    """
    lengths = iter(mask.shape)
    mask = mask.reshape([next(lengths) if axis in axes else 1 for axis in range(ndim)])
    corner = _corner(mask.shape, origin, axes if len(axes) < ndim else tuple(range(ndim)))
    return Footprint.of(mask, corner, None if heights is None else heights.reshape(mask.shape))


def _box(size: Any, origin: Any, axes: Shape, ndim: int) -> Footprint:
    lengths = dict(zip(axes, per_axis(size, len(axes), "size"), strict=True))
    shape = tuple(whole_number(lengths.get(axis, 1), "size", 1) for axis in range(ndim))
    return Footprint(shape, _corner(shape, origin, axes))


def _corner(shape: Shape, origin: Any, axes: Shape) -> Shape:
    """Return the offset of an element's first cell from the voxel that it is applied to."""
    corner = [-(n // 2) for n in shape]
    for axis, each in zip(axes, per_axis(origin, len(axes), "origin"), strict=True):
        shift, n = whole_number(each, "origin"), shape[axis]
        if not -(n // 2) <= shift <= (n - 1) // 2:
            raise ValueError(
                f"origin={origin!r} lies outside the element: along axis {axis}, of length {n}, "
                f"it must be from {-(n // 2)} to {(n - 1) // 2}"
            )
        corner[axis] -= shift
    return tuple(corner)


def _heights(structure: Any, mask: Mask | None, ndim: int) -> NDArray[Any]:
    if isinstance(structure, str):
        raise ArgumentValueError(
            f"in grey operators structure holds heights; for a shape, write footprint={structure}"
        )
    heights = small_array(structure, "structure")
    check_element_shape(heights.shape, ndim, "structure")
    if mask is not None and mask.shape != heights.shape:
        raise ValueError(
            f"structure has shape {heights.shape}, but footprint has shape {mask.shape}; give them one shape"
        )
    if np.isnan(heights if mask is None else heights[mask]).any():
        raise ValueError("structure holds NaN; leave such cells out with footprint")
    return heights.astype(np.uint8) if heights.dtype == bool else heights
