"""The Gaussian and its derivatives, with the signatures and results of `scipy.ndimage`."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.polynomial import polynomial

from volmorph.kernels.filters.separable import Taps
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import (
    check_axes,
    check_input,
    check_output,
    per_axis,
    real_number,
    whole_number,
)
from volmorph.ops.core.declaration import Arguments, operator
from volmorph.ops.core.dispatch import run
from volmorph.ops.filters import stencils
from volmorph.ops.filters.filter_arguments import (
    MOST_RADIUS,
    Modes,
    OneAxis,
    OneMode,
    length_along_axis,
    linear_border,
    one_axis,
    warn_if_unsigned,
    with_each_axis,
)
from volmorph.warning import warn
from volmorph.windows import Shape

_Sigma = Annotated[
    float | str | Sequence[float | str],
    roles.Length(),
    """number or sequence of numbers
    The standard deviation, in voxels or as in ``"1.5um"``, in the order of `axes`. 0 skips an axis.""",
]
_Truncate = Annotated[
    float,
    """number
    The weights end at this many standard deviations.""",
]
_Radius = Annotated[
    int | str | Sequence[int | str | None] | None,
    roles.Length(int),
    """int or sequence of int, optional
    Where the weights end, in voxels or as a length. If it is given, `truncate` is ignored.""",
]


def _only_smooths(arguments: Arguments) -> bool:
    return not np.any(arguments.get("order", 0))


@operator(gives.GREY, {"sigma": 1.5}, keeps_windows=_only_smooths)
def gaussian_filter(
    input: takes.Grey,
    sigma: _Sigma,
    order: Annotated[int | Sequence[int], roles.PerAxis()] = 0,
    output: takes.Output = None,
    mode: Modes = "reflect",
    cval: takes.Cval = 0.0,
    truncate: _Truncate = 4.0,
    *,
    radius: _Radius = None,
    axes: takes.Axes = None,
) -> Any:
    """Smooth with a Gaussian, or take a derivative of the smoothed input.

    It takes the arguments of `scipy.ndimage.gaussian_filter`. As there, an integer result is cut toward zero
    after each axis; ``output="float32"`` avoids that. Derivatives are per voxel, whatever the spacing.

    {parameters}
    order : int or sequence of int
        Which derivative of the Gaussian to use along each axis.

    See Also
    --------
    gaussian_filter1d : The same along one axis.
    median_filter : Removes noise and keeps edges.
    uniform_filter : The mean over a box.
    gaussian_laplace : The sum of the second derivatives.
    gaussian_gradient_magnitude : The length of the gradient.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> spot = volmorph.asvolume(np.uint8([0, 0, 100, 0, 0]), spacing="0.5um")
    >>> print(np.asarray(volmorph.gaussian_filter(spot, sigma="0.5um")))
    [ 5 24 39 24  5]
    """
    x, source = check_input(input)
    along = check_axes(axes, x.ndim)
    dtype, out = check_output(output, source, x.shape)
    steps = _steps(along, sigma, order, mode, cval, truncate, radius)
    if np.any(order):
        warn_if_unsigned(dtype, "the derivative's negative values are lost")
    return run(stencils.in_turn("gaussian", steps, x.ndim, source, dtype), [x], out)


@operator(gives.GREY, {"sigma": 1.5, "axis": 1}, keeps_windows=_only_smooths)
def gaussian_filter1d(
    input: takes.Grey,
    sigma: Annotated[float | str, length_along_axis("sigma", float)],
    axis: OneAxis = -1,
    order: int = 0,
    output: takes.Output = None,
    mode: OneMode = "reflect",
    cval: takes.Cval = 0.0,
    truncate: _Truncate = 4.0,
    *,
    radius: Annotated[int | str | None, length_along_axis("radius", int)] = None,
) -> Any:
    """Smooth with a Gaussian along one axis, or take a derivative along it.

    It takes the arguments of `scipy.ndimage.gaussian_filter1d`. As there, an integer result is cut toward
    zero.

    {parameters}
    sigma : number or str
        The standard deviation, in voxels or as in ``"1.5um"``.
    order : int
        Which derivative of the Gaussian to use.
    radius : int or str, optional
        Where the weights end, in voxels or as a length. If it is given, `truncate` is ignored.

    See Also
    --------
    gaussian_filter : The same along several axes.
    correlate1d : Any weights along one axis.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> spot = volmorph.asvolume(np.uint8([[0, 0, 100, 0, 0], [0, 0, 0, 0, 0]]), spacing="0.5um")
    >>> print(np.asarray(volmorph.gaussian_filter1d(spot, sigma="0.5um", axis="x")))
    [[ 5 24 39 24  5]
     [ 0  0  0  0  0]]
    """
    x, _ = check_input(input)
    along = (one_axis(axis, x.ndim),)
    return gaussian_filter(x, sigma, order, output, mode, cval, truncate, radius=radius, axes=along)


@operator(gives.GREY, {"sigma": 1.5, "output": "float32"})
def gaussian_laplace(
    input: takes.Grey,
    sigma: _Sigma,
    output: takes.Output = None,
    mode: Modes = "reflect",
    cval: takes.Cval = 0.0,
    *,
    axes: takes.Axes = None,
    truncate: _Truncate = 4.0,
    radius: _Radius = None,
) -> Any:
    """Take the Laplacian of Gaussian, which is most negative in bright blobs of about its size.

    It is the sum of the second derivatives of the smoothed input, as in `scipy.ndimage.gaussian_laplace`.
    Derivatives are per voxel, whatever the spacing. An unsigned result loses the negative values, which gives
    a warning; pass ``output="float32"``.

    {parameters}
    sigma : number or sequence of numbers
        The standard deviation, in voxels or as in ``"1.5um"``. Leave an axis out with `axes`, not with 0.
    mode : str or sequence of str
        What lies beyond the edge, for all derivatives or each: "reflect", "constant", "nearest", "mirror" or,
        for all only, "wrap".

    See Also
    --------
    laplace : The same without smoothing.
    hessian_eigenvalues : Second derivatives that follow the spacing, and tell blobs from tubes.
    find_peaks : Lists the centres of the blobs in the negated result.

    References
    ----------
    Marr and Hildreth, "Theory of edge detection", 1980.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> spot = volmorph.asvolume(np.float32([0, 0, 0, 100, 0, 0, 0]), spacing="0.5um")
    >>> print(np.asarray(volmorph.gaussian_laplace(spot, sigma="0.5um"), int))
    [  3  16   0 -39   0  16   3]
    """
    x, source = check_input(input)
    dtype, out = check_output(output, source, x.shape)
    terms = _derivatives(2, check_axes(axes, x.ndim), x.ndim, sigma, mode, cval, truncate, radius)
    warn_if_unsigned(dtype, "the Laplacian's negative values are lost")
    return run(stencils.combined("gaussian laplace", terms, x.ndim, source, dtype), [x], out)


@operator(gives.GREY, {"sigma": 1.5, "output": "float32"}, {"sigma": 1})
def gaussian_gradient_magnitude(
    input: takes.Grey,
    sigma: _Sigma,
    output: takes.Output = None,
    mode: Modes = "reflect",
    cval: takes.Cval = 0.0,
    *,
    axes: takes.Axes = None,
    truncate: _Truncate = 4.0,
    radius: _Radius = None,
) -> Any:
    """Measure the strength of edges, as the length of the gradient of the smoothed input.

    It takes the arguments of `scipy.ndimage.gaussian_gradient_magnitude`. Derivatives are per voxel, whatever
    the spacing. For an integer result they are cut toward zero after each axis, as in SciPy; but they keep
    their sign and their squares do not overflow, where SciPy's wrap around.

    {parameters}
    sigma : number or sequence of numbers
        The standard deviation, in voxels or as in ``"1.5um"``. Leave an axis out with `axes`, not with 0.
    mode : str or sequence of str
        What lies beyond the edge, for all derivatives or each: "reflect", "constant", "nearest", "mirror" or,
        for all only, "wrap".

    See Also
    --------
    sobel : The derivative along one axis, with its sign.
    morphological_gradient : The range of the values around each voxel.
    watershed : Divides a volume along the ridges of such a gradient.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> step = volmorph.asvolume(np.uint8([200, 200, 200, 0, 0, 0]), spacing="0.5um")
    >>> print(np.asarray(volmorph.gaussian_gradient_magnitude(step, sigma="0.5um")))
    [ 2 24 72 72 24  2]
    """
    x, source = check_input(input)
    dtype, out = check_output(output, source, x.shape)
    terms = _derivatives(1, check_axes(axes, x.ndim), x.ndim, sigma, mode, cval, truncate, radius)
    return run(stencils.combined("gradient magnitude", terms, x.ndim, source, dtype, norm=True), [x], out)


def _steps(
    along: Shape, sigma: Any, order: Any, mode: Any, cval: Any, truncate: Any, radius: Any
) -> list[Taps]:
    """Return the 1-D filter for each of the axes that is not skipped."""
    steps = []
    for axis, deviation, derivative, own_mode, reach in with_each_axis(
        along, sigma=sigma, order=order, mode=mode, radius=radius
    ):
        border = linear_border(own_mode, cval)
        if weights := gaussian_weights(deviation, derivative, truncate, reach):
            steps.append(Taps(axis, weights, bool(derivative % 2), border))
    return steps


def _derivatives(
    order: int, along: Shape, ndim: int, sigma: Any, mode: Any, cval: Any, truncate: Any, radius: Any
) -> list[list[Taps]]:
    """Return, for each axis, the 1-D filters that give the derivative along it, by SciPy's rules.

    The filters follow the sorted axes, and so do `sigma` and `radius` if every axis is named.
    """
    axes = along if len(along) < ndim else tuple(range(ndim))
    terms = []
    for axis, each in zip(along, per_axis(mode, len(along), "mode"), strict=True):
        steps = _steps(axes, sigma, [order * (k == axis) for k in axes], each, cval, truncate, radius)
        terms.append(sorted(steps, key=lambda taps: taps.axis))
    if terms and len(terms[0]) < len(along):
        warn(
            f"sigma={sigma!r} is 0 along an axis, whose term is then the smoothed input and no derivative, "
            "as in SciPy; to leave the axis out, name the others with axes="
        )
    return [term or [Taps(0, (1.0,), False, linear_border("nearest", 0))] for term in terms]


def gaussian_weights(sigma: Any, order: Any, truncate: Any, radius: Any) -> tuple[float, ...]:
    """Return one half of the weights, from the centre outward. It is empty if the axis is not filtered."""
    deviation, derivative = float(real_number(sigma, "sigma")), whole_number(order, "order", 0)
    if not 0 <= deviation < math.inf:
        raise ValueError(f"sigma={sigma} must be finite and not negative")
    if not 0 <= real_number(truncate, "truncate") < math.inf:
        raise ValueError(f"truncate={truncate} must be finite and not negative")
    if derivative > 100:
        raise ValueError(
            f"order={order} is over the limit of 100; it counts derivatives, and 0 to 2 is usual"
        )
    if deviation <= 1e-15:
        return ()
    reach = (
        int(min(truncate * deviation + 0.5, 2**62)) if radius is None else whole_number(radius, "radius", 0)
    )
    if reach > MOST_RADIUS:
        raise ValueError(
            f"sigma={sigma} gives a radius of {reach}, over the limit of {MOST_RADIUS:,}; "
            "check its unit, or downscale the volume first"
        )
    variance, offsets = deviation * deviation, np.arange(-reach, reach + 1)
    bell = np.exp(-0.5 / variance * offsets**2)
    # A derivative of factor * bell is (factor' - factor * offset / variance) * bell.
    factor = np.ones(1)
    for _ in range(derivative):
        factor = polynomial.polyadd(polynomial.polyder(factor), polynomial.polymulx(factor) * (-1 / variance))
    weights = polynomial.polyval(offsets, factor) * (bell / bell.sum())
    return tuple(weights[reach:].tolist())
