"""Derivatives by differences of neighbours, with the signatures and results of `scipy.ndimage`."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.border import limits
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.filters.separable import Taps
from volmorph.ops.core import gives, takes
from volmorph.ops.core.arguments import check_axes, check_input, check_output, per_axis, real_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.errors import ArgumentValueError
from volmorph.ops.filters import stencils
from volmorph.ops.filters.filter_arguments import Modes, OneAxis, linear_border, one_axis, warn_if_unsigned
from volmorph.windows import Shape


@operator(gives.GREY, {"axis": 1, "output": "float32"})
def sobel(
    input: takes.Grey,
    axis: OneAxis = -1,
    output: takes.Output = None,
    mode: Modes = "reflect",
    cval: takes.Cval = 0.0,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Find edges along one axis with the Sobel filter.

    It takes the difference ``input[i + 1] - input[i - 1]`` along `axis`, and sums that with the weights 1, 2,
    1 along the others. The result is not normalised. Integers wrap around, and an unsigned result gives a
    warning; pass a signed or float `output`. `scipy.ndimage.sobel` gives the same, but has no `axes` and sums
    along every other axis.

    {parameters}

    See Also
    --------
    prewitt : The same with equal weights.
    gaussian_gradient_magnitude : The strength of edges in any direction, with less noise.
    laplace : The second differences.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> step = volmorph.asvolume(np.float32([[0, 0, 1, 1], [0, 0, 1, 1]]), axes="yx")
    >>> print(np.asarray(volmorph.sobel(step, "x")))
    [[0. 4. 4. 0.]
     [0. 4. 4. 0.]]
    """
    return _edges("sobel", 2.0, input, axis, output, mode, cval, axes)


@operator(gives.GREY, {"axis": 0, "output": "float32"})
def prewitt(
    input: takes.Grey,
    axis: OneAxis = -1,
    output: takes.Output = None,
    mode: Modes = "reflect",
    cval: takes.Cval = 0.0,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Find edges along one axis with the Prewitt filter.

    It takes the difference ``input[i + 1] - input[i - 1]`` along `axis`, and sums that with the weights 1, 1,
    1 along the others. The result is not normalised. Integers wrap around, and an unsigned result gives a
    warning; pass a signed or float `output`. `scipy.ndimage.prewitt` gives the same, but has no `axes` and
    sums along every other axis.

    {parameters}

    See Also
    --------
    sobel : The same with more weight at the centre.
    gaussian_gradient_magnitude : The strength of edges in any direction, with less noise.

    References
    ----------
    Prewitt, "Object enhancement and extraction", 1970.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> step = volmorph.asvolume(np.float32([[0, 0, 1, 1], [0, 0, 1, 1]]), axes="yx")
    >>> print(np.asarray(volmorph.prewitt(step, "x")))
    [[0. 3. 3. 0.]
     [0. 3. 3. 0.]]
    """
    return _edges("prewitt", 1.0, input, axis, output, mode, cval, axes)


@operator(gives.GREY, {"output": "int32"})
def laplace(
    input: takes.Grey,
    output: takes.Output = None,
    mode: Modes = "reflect",
    cval: takes.Cval = 0.0,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Take the Laplacian from the differences between neighbouring voxels.

    It is the sum of ``input[i - 1] - 2 * input[i] + input[i + 1]`` over the axes, whatever their spacing, as
    in `scipy.ndimage.laplace`. Integers wrap around, and an unsigned result gives a warning; pass a signed or
    float `output`.

    {parameters}

    See Also
    --------
    gaussian_laplace : The Laplacian of the smoothed input, which suits noisy data.
    morphological_laplace : A Laplacian from the least and the greatest neighbour.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> step = volmorph.asvolume(np.float32([1, 1, 1, 5, 5, 5]))
    >>> print(np.asarray(volmorph.laplace(step)))
    [ 0.  0.  4. -4.  0.  0.]
    """
    x, source = check_input(input)
    dtype, out = check_output(output, source, x.shape)
    terms = [
        [Taps(axis, (-2.0, 1.0), False, linear_border(each, cval))]
        for axis, each in _modes(mode, check_axes(axes, x.ndim)).items()
    ]
    working = _exact_dtype(source, dtype, 4 * len(terms), cval)
    return run(_wrapped(stencils.combined("laplace", terms, x.ndim, source, working), dtype), [x], out)


def _edges(
    name: str, centre: float, input: Any, axis: Any, output: Any, mode: Any, cval: Any, axes: Any
) -> Any:
    """Apply Sobel's or Prewitt's filter, which differ only in the weight at the `centre`."""
    x, source = check_input(input)
    across, along = one_axis(axis, x.ndim), check_axes(axes, x.ndim)
    if across not in along:
        raise ArgumentValueError(
            f"axis={across} is not among the axes {along} that {name} works along; choose one of them, or "
            "name it in axes="
        )
    dtype, out = check_output(output, source, x.shape)
    borders = {k: linear_border(each, cval) for k, each in _modes(mode, along).items()}
    steps = [Taps(across, (0.0, -1.0), True, borders[across])]
    steps += [Taps(k, (centre, 1.0), False, borders[k]) for k in sorted(along) if k != across]
    working = _exact_dtype(source, dtype, 2 * (centre + 2) ** (len(along) - 1), cval)
    return run(_wrapped(stencils.in_turn(name, steps, x.ndim, source, working), dtype), [x], out)


def _modes(mode: Any, along: Shape) -> dict[int, Any]:
    return dict(zip(along, per_axis(mode, len(along), "mode"), strict=True))


def _exact_dtype(source: DType, dtype: DType, gain: float, cval: Any) -> DType:
    """Return the dtype to compute in.

    Kernels saturate where SciPy wraps around, so integers take a dtype that holds `gain` times any input.
    """
    if "f" in (source.kind, dtype.kind):
        warn_if_unsigned(dtype, "the derivative's negative values are lost")
        return dtype
    warn_if_unsigned(dtype, "the derivative's negative values wrap around")
    most = gain * max(*map(abs, limits(source)), abs(real_number(cval, "cval")))
    signed = [np.dtype(f"i{size}") for size in (2, 4, 8) if size >= dtype.itemsize]
    return next((each for each in signed if most <= limits(each)[1]), signed[-1])


def _wrapped(stencil: Stencil, dtype: DType) -> Stencil:
    """Return the stencil with its result cast to `dtype`, in which integers wrap around as in SciPy."""
    if stencil.dtype == dtype:
        return stencil
    function = functools.partial(_then_cast, stencil.function, dtype)
    return replace(
        stencil, function=function, dtype=dtype, extra_bytes=stencil.extra_bytes + stencil.dtype.itemsize
    )


def _then_cast(function: Callable[[Block], Block], dtype: DType, block: Block) -> Block:
    return cast(function(block), dtype)
