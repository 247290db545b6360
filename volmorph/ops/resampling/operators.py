"""`downscale` and `resample`, which give a volume voxels of another size in the same place."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Annotated, Any

import numpy as np

from volmorph.calibration import Calibration
from volmorph.graph.dask_arrays.map_reshaped import map_reshaped
from volmorph.graph.memory.available import memory_limit
from volmorph.graph.nodes.regridded import Regridded
from volmorph.graph.nodes.regridding import Regridding
from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, DType, array_module, crop, on_gpu
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.resample import cells, sampling
from volmorph.kernels.resample.layout import MOST_AXES
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import is_lazy, per_axis, real_number, whole_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import in_memory, is_whole
from volmorph.ops.core.physical_units import lengths_in_voxels
from volmorph.ops.core.pointwise import is_nonzero
from volmorph.ops.resampling.arguments import axes_for, check_method, on_array
from volmorph.reshapes import Binning, Reshape
from volmorph.units import exact, in_bytes, quantity
from volmorph.volume import Volume, calibration_of, is_dask_array, marked, node_of
from volmorph.warning import warn
from volmorph.windows import Reach, Shape, Window, whole

_FLOAT32 = np.dtype(np.float32)
_LARGEST_FACTOR = 2**31
_MOST_VOXELS, _MOST_GROWTH = 2**40, 1000
"""A result beyond both limits is refused, as its spacing or the unit of that is probably a mistake."""


@operator(
    gives.GREY,
    {"factors": 2},
    {"x": lambda x: x >> 13, "factors": [1, 3, 2], "method": "mode"},
    adapts_itself=True,
)
def downscale(
    x: takes.Grey,
    factors: Annotated[int | Sequence[int], roles.PerAxis()],
    method: str | None = None,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Make a volume smaller by binning: each cell of voxels becomes their mean, or for labels their mode.

    Where a factor does not divide its axis, the last cell is short, and stands for the voxels that it has.

    {parameters}
    factors : int or sequence of int
        The sides of a cell in voxels, one for all `axes` or one for each. A cell may have 2**20 voxels for a
        mean, and 2**15 for a mode.
    method : {"mean", "mode"}, optional
        By default the mode for a mask and for a `Volume` that is known to hold labels, and else the mean.
        A mean keeps the dtype: integers round half to even, and NaN is left out. The mean of a mask is its
        fraction in float32, and that of known labels is refused. In a mode the largest value wins a tie.

    Returns
    -------
    array
        Of the input's kind, and lazy for a dask or zarr array or a `Volume`. A `Volume`'s spacing is
        multiplied by the factors, and its origin moves to the centre of the first cell.

    See Also
    --------
    resample : Gives any other spacing, by interpolation.
    project : Reduces whole axes.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.float32([1, 2, 3, 5, 9]), spacing="2um")
    >>> binned = volmorph.downscale(row, 2)
    >>> print(np.asarray(binned), binned.spacing)
    [1.5 4.  9. ] (4.0,)
    """
    return on_array(functools.partial(_downscaled, factors, method, axes), x)


@operator(
    gives.GREY,
    {"spacing": [0.75, 1, 1.5]},
    {"spacing": 1.3, "method": "nearest", "axes": [1, 2]},
    adapts_itself=True,
)
def resample(
    x: takes.Grey,
    spacing: Annotated[float | str | Sequence[float | str] | None, roles.Length()] = None,
    method: str | None = None,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Interpolate a volume at another spacing, by default the one that makes its voxels cubes.

    The new grid starts at the same outer face as the old, and has the voxels whose centres lie in the volume.
    Beyond the outermost old centres, their values go on. Where the new voxels fill the volume exactly, that
    is `scipy.ndimage.zoom` with ``grid_mode=True`` and ``mode="nearest"``. Nothing is smoothed first, so
    `downscale` is better for making noisy data much coarser.

    {parameters}
    spacing : number, text or sequence, optional
        The new spacing, one for all `axes` or one for each; up to three may change. It may have a unit, as in
        ``"2um"``. A bare number is in a `Volume`'s own units, or for any other array in its voxels. By
        default it is the finest spacing among `axes`.
    method : {"linear", "nearest"}, optional
        By default the nearest for a mask and for a `Volume` that is known to hold labels, and else linear.
        Linear values are computed in float64 and keep the dtype; integers round half to even. A mask gives
        float32, and known labels are refused.

    Returns
    -------
    array
        Of the input's kind, and lazy for a dask or zarr array or a `Volume`. A `Volume` has the new spacing,
        and the origin that keeps everything in its place.

    See Also
    --------
    downscale : Bins by whole factors, which also averages noise.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.float32([0, 4, 8]), spacing="2um")
    >>> print(np.asarray(volmorph.resample(row, "1um")))
    [0. 1. 3. 5. 7. 8.]
    >>> print(np.asarray(volmorph.resample(row, "1um", "nearest")))
    [0. 0. 4. 4. 8. 8.]
    """
    return on_array(functools.partial(_resampled, spacing, method, axes), x)


def _downscaled(factors: Any, method: Any, axes: Any, x: Any) -> Any:
    along = axes_for(x, axes, factors, calibration_of(x))
    given = dict(zip(along, per_axis(factors, len(along), "factors"), strict=True))
    binning = Binning(tuple(whole_number(given.get(axis, 1), "factors", 1) for axis in range(x.ndim)))
    method, dtype = _method_for(x, method, "mean", "mode")
    sides = tuple(min(factor, max(n, 1)) for factor, n in zip(binning.factors, x.shape, strict=True))
    most = cells.MOST_IN_MEAN if method == "mean" else cells.MOST_IN_MODE
    if math.prod(sides) > most or max(binning.factors, default=1) > _LARGEST_FACTOR:
        raise ValueError(
            f"factors={factors!r} makes cells of more than the {most:,} voxels that a {method} can take; "
            "bin in two steps, or reduce whole axes with volmorph.project"
        )
    function = functools.partial(
        cells.mean_of_cells if method == "mean" else cells.mode_of_cells, factors=sides
    )
    extra_bytes = cells.extra_bytes(dtype, sides)
    stencil = Stencil(
        "downscale", functools.partial(_binned, function, dtype), dtype, Reach.none(x.ndim), (), extra_bytes
    )
    return _regridded(x, binning, stencil, factors=binning.factors, method=method)


def _resampled(spacing: Any, method: Any, axes: Any, x: Any) -> Any:
    calibration, spacing = calibration_of(x), _parsed_spacing(spacing)
    along = axes_for(x, axes, spacing, calibration)
    given = dict(zip(along, _steps(spacing, calibration, along), strict=True))
    method, dtype = _method_for(x, method, "linear", "nearest")
    grid = Regridding(tuple(given.get(axis, Fraction(1)) for axis in range(x.ndim)), method == "linear")
    if len(grid.axes) > MOST_AXES:
        raise ValueError(
            f"spacing={spacing!r} changes {len(grid.axes)} axes, but one call may change {MOST_AXES}; "
            "choose some with axes=, and resample the result along the others"
        )
    _check_result_size(x, spacing, grid, dtype)
    # The source made contiguous or converted, a copy of the result, and the tables along one long axis.
    size = 8 if dtype == np.float16 else dtype.itemsize
    tables = 80 // max(min(x.size // max(*x.shape, 1, 1), 80), 1)
    extra_bytes = math.ceil(2 * size * math.prod(grid.steps)) + 2 * size + tables
    function = functools.partial(_interpolated, grid, x.shape, dtype)
    stencil = Stencil("resample", function, dtype, Reach.none(x.ndim), (), extra_bytes, located=True)
    return _regridded(x, grid, stencil, steps=tuple(map(str, grid.steps)), method=method)


def _parsed_spacing(spacing: Any) -> Any:
    """Split text such as ``"4,0.8,0.8um"`` into numbers and lengths. Any other spacing stays as it is."""
    if not isinstance(spacing, str) or "," not in spacing:
        return spacing
    try:
        return [part if quantity(part, "spacing") else float(part) for part in spacing.split(",")]
    except ValueError as error:
        raise ValueError(f"spacing={spacing!r} must be numbers or lengths, as in '4,0.8,0.8um'") from error


def _method_for(x: Any, method: Any, blending: str, choosing: str) -> tuple[str, DType]:
    """Return the method, either the one that blends values or the one that picks them, and the dtype."""
    is_labels, dtype = calibration_of(x).is_labels, x.dtype.newbyteorder("=")
    default = choosing if is_labels or dtype.kind == "b" else blending
    if method is None and default == blending and calibration_of(x).may_hold_ids(dtype):
        warn(
            f"x holds {dtype}, as labels often do, but is not marked as labels, so its values are blended; "
            f"pass method={choosing!r} for ids, or method={blending!r} for grey values"
        )
    method = default if method is None else check_method(method, (blending, choosing))
    if method == blending and is_labels:
        raise ValueError(
            f"method={method!r} would blend the ids in x, which holds labels; use {choosing!r}, or if they "
            "are grey values, say so with volmorph.asvolume(x, holds='grey') "
            "or convert them with x.astype('float32')"
        )
    return method, _FLOAT32 if method == blending and dtype.kind == "b" else dtype


def _steps(spacing: Any, calibration: Calibration, along: Shape) -> list[Fraction]:
    """Return the new spacing along each of these axes, in old voxels."""
    axes = [calibration.axes[axis] for axis in along]
    if spacing is None:
        if not calibration.has_scale or len({axis.unit for axis in axes}) > 1:
            raise ValueError(
                "to make cubes, resample needs the size of a voxel along each axis, in one unit; give x its "
                "spacing with volmorph.open(path, spacing=...) or volmorph.asvolume(x, spacing=...), or give "
                "the new spacing in voxels"
            )
        spacing = min((axis.spacing for axis in axes), default=1)
    values = per_axis(spacing.tolist() if hasattr(spacing, "tolist") else spacing, len(axes), "spacing")
    if any(quantity(value, "spacing") for value in values):
        # As in "4,0.8,0.8um", a unit on the last value serves the bare numbers.
        last = quantity(values[-1], "spacing")
        values = [f"{v}{last.unit}" if last and isinstance(v, int | float) else v for v in values]
        steps = lengths_in_voxels("spacing", spacing, values, axes)
    elif all(0 < real_number(value, "spacing") < math.inf for value in values):
        steps = [exact(value) / exact(axis.spacing) for value, axis in zip(values, axes, strict=True)]
    else:
        steps = [Fraction(0)]
    if not all(
        step and 1e-30 <= step * exact(axis.spacing) <= 1e30 for step, axis in zip(steps, axes, strict=False)
    ):
        raise ValueError(f"spacing={spacing!r} must be positive, from 1e-30 to 1e30")
    return steps


def _check_result_size(x: Any, spacing: Any, grid: Regridding, dtype: DType) -> None:
    shape = grid.shape(x.shape)
    voxels = math.prod(max(n, 1) for n in shape)
    fault = f"spacing={spacing!r} would make a shape of {x.shape} into {shape}"
    advice = "check the spacing and its unit"
    if voxels > max(_MOST_VOXELS, _MOST_GROWTH * x.size):
        raise ValueError(f"{fault}; {advice}, or crop first")
    if not is_lazy(x) and not on_gpu(x) and (size := math.prod(shape) * dtype.itemsize) > memory_limit():
        raise MemoryError(
            f"{fault}, whose {in_bytes(size)} do not fit in memory; {advice}, or resample "
            "volmorph.asvolume(x), which is lazy, and save that"
        )


def _regridded(x: Any, reshape: Reshape, stencil: Stencil, **arguments: Any) -> Any:
    """Apply a stencil that changes the grid, and return an array of the input's kind."""
    shape = reshape.shape(x.shape)
    if not x.size and not isinstance(x, Volume):
        xp = np if is_dask_array(x) else array_module(x)
        return xp.empty_like(x, dtype=stencil.dtype, shape=shape)
    if is_whole(x):
        window = whole(shape)
        needed = crop(x, reshape.source_window(window, x.shape))
        return in_memory(stencil.on, [needed], window, window)
    node = Regridded.of(reshape, stencil, source := node_of(x))
    if is_dask_array(x):
        return map_reshaped(node, x)
    result = Volume(node.made_by(stencil.name, x=source, **arguments), reshape.calibration(calibration_of(x)))
    result = marked(result, "grey") if arguments["method"] in ("mean", "linear") else result
    return result if isinstance(x, Volume) else np.asarray(result)


def _in_dtype(block: Block, dtype: DType) -> Block:
    return block if block.dtype == dtype else cast(is_nonzero(block), dtype)


def _binned(function: Callable[[Block], Block], dtype: DType, block: Block) -> Block:
    return function(_in_dtype(block, dtype))


def _interpolated(
    grid: Regridding, source: Shape, dtype: DType, window: Window, _: Window, block: Block
) -> Block:
    function = sampling.linear if grid.is_linear else sampling.nearest
    return function(_in_dtype(block, dtype), grid.samples(window, source))
