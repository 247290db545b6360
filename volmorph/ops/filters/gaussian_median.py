"""Gaussian and median filters, with the signatures and results of `scipy.ndimage`."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.polynomial import polynomial

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.border import Border, Mode
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.filters import separable as filters
from volmorph.kernels.filters.median import median, table_bytes, voxel_bytes
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import (
    border_in,
    check_axes,
    check_cval,
    check_input,
    check_mode,
    check_output,
    per_axis,
    real_number,
    whole_number,
)
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.elements import box
from volmorph.ops.core.errors import ArgumentValueError
from volmorph.ops.core.neighbourhood import Neighbourhood, footprint_mask, placed_footprint
from volmorph.warning import warn
from volmorph.windows import Reach, Shape

MOST_RADIUS = 2**16


@operator(gives.GREY, {"sigma": 1.5})
def gaussian_filter(
    input: takes.Grey,
    sigma: Annotated[float | Sequence[float | str], roles.Length()],
    order: Annotated[int | Sequence[int], roles.PerAxis()] = 0,
    output: takes.Output = None,
    mode: takes.Mode = "reflect",
    cval: takes.Cval = 0.0,
    truncate: float = 4.0,
    *,
    radius: Annotated[int | Sequence[int | str | None] | None, roles.Length(int)] = None,
    axes: takes.Axes = None,
) -> Any:
    """Smooth with a Gaussian, or take its derivatives.

    As in SciPy, an integer result is cut toward zero after each axis; ``output="float32"`` avoids that.

    {parameters}
    sigma : number or sequence of numbers
        The standard deviation, in voxels or as in ``"1.5um"``, in the order of `axes`. 0 skips an axis.
    order : int or sequence of int
        Which derivative of the Gaussian to use along each axis.
    mode : str or sequence of str
        What lies beyond the edge, for all axes or each: "reflect", "constant", "nearest", "mirror" or "wrap".
    truncate : number
        The weights end at this many standard deviations.
    radius : int or sequence of int, optional
        Where the weights end, in voxels. Outranks `truncate`.

    Examples
    --------
    >>> gaussian_filter([0, 0, 100, 0, 0], 1).tolist()
    [5, 24, 39, 24, 5]
    """
    x, source = check_input(input)
    along = check_axes(axes, x.ndim)
    dtype, out = check_output(output, source, x.shape)
    given = {"sigma": sigma, "order": order, "mode": mode, "radius": radius}
    passes, reach = [], [0] * x.ndim
    for axis, *each in zip(
        along, *(per_axis(value, len(along), name) for name, value in given.items()), strict=True
    ):
        border = Border(_check_mode(each[2]), real_number(cval, "cval"))
        if weights := _gaussian_weights(each[0], each[1], truncate, each[3]):
            passes.append(filters.Taps(axis, weights, bool(each[1] % 2), border))
            reach[axis] = len(weights) - 1
    if dtype.kind in "ub" and np.any(order):
        message = f"the derivative's negative values are lost in {dtype}; pass output='float32'"
        warn(message, RuntimeWarning)
    periodic = tuple(taps.axis for taps in passes if taps.border.mode == Mode.WRAP)
    function = functools.partial(filters.correlate, passes=tuple(passes), dtype=dtype)
    extra_bytes = source.itemsize + dtype.itemsize + 12 * (np.float16 in (source, dtype))
    halo, ring = Reach(tuple(reach), tuple(reach)), functools.partial(_ring_bytes, max(reach, default=0))
    return run(Stencil("gaussian", function, dtype, halo, periodic, extra_bytes, table_bytes=ring), [x], out)


@operator(gives.GREY, {"size": 3}, {"size": (1, 7, 5)})
def median_filter(
    input: takes.Grey,
    size: takes.Size = None,
    footprint: takes.Footprint = None,
    output: takes.Output = None,
    mode: Annotated[str, roles.PerAxis()] = "reflect",
    cval: takes.Cval = 0.0,
    origin: takes.Origin = 0,
    *,
    axes: takes.Axes = None,
) -> Any:
    """The median of ``input[i + d]`` over the offsets `d` of a footprint: removes noise and keeps edges.

    Of an even number of cells it is the upper of the middle two. It is NaN if any of them is.

    {parameters}
    size : int or sequence of int, optional
        The sides of a full box, along the sorted `axes`.
    mode : str
        What lies beyond the edge: "reflect", "constant", "nearest", "mirror" or "wrap".

    Examples
    --------
    >>> median_filter([1, 9, 1, 5, 5], size=3).tolist()
    [1, 1, 5, 5, 5]
    """
    x, source = check_input(input)
    along = check_axes(axes, x.ndim)
    around = _median_neighbourhood(x.ndim, source, size, footprint, mode, cval, origin, along)
    dtype, out = check_output(output, source, x.shape)
    function = functools.partial(
        _median, around.footprint, border_in(source, around.modes[0][0], around.cval), dtype
    )
    each = voxel_bytes(around.footprint, source)
    tables = functools.partial(table_bytes, around.footprint, around.modes[0][0], source, each)
    stencil = Stencil("median", function, dtype, around.reach, around.periodic, each, table_bytes=tables)
    return run(stencil, [x], out)


def _median_neighbourhood(
    ndim: int,
    dtype: DType,
    size: Any,
    footprint: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: tuple[int, ...],
) -> Neighbourhood:
    if size is None and footprint is None:
        raise ArgumentValueError("give size or footprint")
    mask = footprint_mask(size, footprint, len(axes))
    placed = placed_footprint(
        box(per_axis(size, len(axes), "size")) if mask is None else mask, origin, axes, ndim
    )
    checked = _check_mode(mode)
    return Neighbourhood(placed, ((checked, axes),), check_cval(cval, dtype, checked == Mode.CONSTANT))


def _median(footprint: Footprint, border: Border, dtype: DType, x: Block) -> Block:
    return cast(median(x, footprint, border), dtype)


def _ring_bytes(radius: int, _: Shape) -> int:
    """For each weight, the kernel keeps a strip of 128 doubles, and a few indices."""
    return (2 * radius + 1) * 1200


def _check_mode(mode: Any) -> Mode:
    checked = check_mode(mode)
    if checked == Mode.IGNORE:
        raise ArgumentValueError(
            "mode='ignore' is for minima and maxima only; 'reflect' and 'nearest' come closest"
        )
    return checked


def _gaussian_weights(sigma: Any, order: Any, truncate: Any, radius: Any) -> tuple[float, ...]:
    """One half of the weights, from the centre outward. It is empty if the axis is not filtered."""
    deviation, derivative = float(real_number(sigma, "sigma")), whole_number(order, "order", 0)
    if not 0 <= deviation < math.inf:
        raise ValueError(f"sigma={sigma} must be finite and not negative")
    if not 0 <= real_number(truncate, "truncate") < math.inf:
        raise ValueError(f"truncate={truncate} must be finite and not negative")
    if derivative > 100:
        raise ValueError(f"order={order} is over the limit of 100")
    if deviation <= 1e-15:
        return ()
    reach = (
        int(min(truncate * deviation + 0.5, 2**62)) if radius is None else whole_number(radius, "radius", 0)
    )
    if reach > MOST_RADIUS:
        raise ValueError(f"sigma={sigma} gives a radius of {reach}, over the limit of {MOST_RADIUS:,}")
    variance, offsets = deviation * deviation, np.arange(-reach, reach + 1)
    bell = np.exp(-0.5 / variance * offsets**2)
    # A derivative of factor * bell is (factor' - factor * offset / variance) * bell.
    factor = np.ones(1)
    for _ in range(derivative):
        factor = polynomial.polyadd(polynomial.polyder(factor), polynomial.polymulx(factor) * (-1 / variance))
    weights = polynomial.polyval(offsets, factor) * (bell / bell.sum())
    return tuple(weights[reach:].tolist())
