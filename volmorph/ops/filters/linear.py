"""Correlation, convolution and the mean over a box, with the signatures and results of `scipy.ndimage`."""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volmorph.kernels.core.blocks import DType
from volmorph.kernels.core.border import Border
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.filters.linear import LongMean, OffCentre, Step, Weighted
from volmorph.kernels.filters.separable import Taps
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import (
    check_axes,
    check_input,
    check_output,
    small_array,
    whole_number,
)
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.elements import check_element_shape
from volmorph.ops.core.errors import ArgumentTypeError
from volmorph.ops.core.neighbourhood import placed_footprint
from volmorph.ops.filters import stencils
from volmorph.ops.filters.filter_arguments import (
    MOST_RADIUS,
    Modes,
    OneAxis,
    OneMode,
    OneOrigin,
    OneSize,
    check_padding,
    linear_border,
    one_axis,
    warn_if_unsigned,
    with_each_axis,
)

MOST_WEIGHTS = 2**22
MOST_SIZE = 2 * MOST_RADIUS + 1
_LONGEST_SUM = 255
"""A longer box is summed from partial sums of doubling length, which is quicker than voxel by voxel."""

_Weights = Annotated[
    ArrayLike,
    roles.Cells(),
    """array
    The weights, with an axis for each of the sorted `axes`. Of n along an axis, the centre is ``n // 2``.""",
]


@operator(gives.GREY, {"weights": np.arange(18).reshape(2, 3, 3) / 153})
def correlate(
    input: takes.Grey,
    weights: _Weights,
    output: takes.Output = None,
    mode: OneMode = "reflect",
    cval: takes.Cval = 0.0,
    origin: takes.Origin = 0,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Replace each voxel by a weighted sum of its neighbours.

    It is the sum of ``input[i + d] * weights[d]`` over the offsets `d` from the centre of the weights, as in
    `scipy.ndimage.correlate`. An integer result is cut toward zero, and saturates where SciPy's wraps around.

    {parameters}

    See Also
    --------
    convolve : The same with mirrored weights.
    correlate1d : The same along one axis, which is much quicker for weights that separate.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> spot = volmorph.asvolume(np.uint8([[0, 0, 0], [0, 1, 0], [0, 0, 0]]))
    >>> print(np.asarray(volmorph.correlate(spot, [[1, 2, 3], [4, 5, 6], [7, 8, 9]])))
    [[9 8 7]
     [6 5 4]
     [3 2 1]]
    """
    return _weighted("correlate", False, input, weights, output, mode, cval, origin, axes)


@operator(gives.GREY, {"weights": np.arange(18).reshape(2, 3, 3) / 153})
def convolve(
    input: takes.Grey,
    weights: _Weights,
    output: takes.Output = None,
    mode: OneMode = "reflect",
    cval: takes.Cval = 0.0,
    origin: takes.Origin = 0,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Convolve with an array of weights, such as a point spread function.

    It is the sum of ``input[i - d] * weights[d]`` over the offsets `d` from the centre of the weights, as in
    `scipy.ndimage.convolve`. An integer result is cut toward zero, and saturates where SciPy's wraps around.

    {parameters}

    See Also
    --------
    correlate : The same without mirroring the weights.
    convolve1d : The same along one axis, which is much quicker for weights that separate.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> spot = volmorph.asvolume(np.uint8([[0, 0, 0], [0, 1, 0], [0, 0, 0]]))
    >>> print(np.asarray(volmorph.convolve(spot, [[1, 2, 3], [4, 5, 6], [7, 8, 9]])))
    [[1 2 3]
     [4 5 6]
     [7 8 9]]
    """
    return _weighted("convolve", True, input, weights, output, mode, cval, origin, axes)


@operator(gives.GREY, {"weights": [0.5, 0.3, 0.2], "axis": 0})
def correlate1d(
    input: takes.Grey,
    weights: _Weights,
    axis: OneAxis = -1,
    output: takes.Output = None,
    mode: OneMode = "reflect",
    cval: takes.Cval = 0.0,
    origin: OneOrigin = 0,
) -> Any:
    """Replace each voxel by a weighted sum of its neighbours along one axis.

    It is the sum of ``input[i + d] * weights[d]`` over the offsets `d` from the centre of the weights, as in
    `scipy.ndimage.correlate1d`. An integer result is cut toward zero, and saturates where SciPy's wraps
    around.

    {parameters}
    weights : sequence of numbers
        The weights, whose centre is the one at ``len(weights) // 2``.

    See Also
    --------
    correlate : The same along several axes.
    convolve1d : The same with mirrored weights.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> spot = volmorph.asvolume(np.uint8([0, 0, 1, 0, 0]))
    >>> print(np.asarray(volmorph.correlate1d(spot, [1, 2, 3], axis="x")))
    [0 3 2 1 0]
    """
    return _weighted_1d("correlate", False, input, weights, axis, output, mode, cval, origin)


@operator(gives.GREY, {"weights": [0.25, 0.5, 0.25]})
def convolve1d(
    input: takes.Grey,
    weights: _Weights,
    axis: OneAxis = -1,
    output: takes.Output = None,
    mode: OneMode = "reflect",
    cval: takes.Cval = 0.0,
    origin: OneOrigin = 0,
) -> Any:
    """Convolve with a list of weights along one axis.

    It is the sum of ``input[i - d] * weights[d]`` over the offsets `d` from the centre of the weights, as in
    `scipy.ndimage.convolve1d`. An integer result is cut toward zero, and saturates where SciPy's wraps
    around.

    {parameters}
    weights : sequence of numbers
        The weights, whose centre is the one at ``len(weights) // 2``.

    See Also
    --------
    convolve : The same along several axes.
    correlate1d : The same without mirroring the weights.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> spot = volmorph.asvolume(np.uint8([0, 0, 1, 0, 0]))
    >>> print(np.asarray(volmorph.convolve1d(spot, [1, 2, 3], axis="x")))
    [0 1 2 3 0]
    """
    return _weighted_1d("convolve", True, input, weights, axis, output, mode, cval, origin)


@operator(gives.GREY, {}, {"size": (1, 4, 5)}, keeps_windows=True)
def uniform_filter(
    input: takes.Grey,
    size: takes.Size = 3,
    output: takes.Output = None,
    mode: Modes = "reflect",
    cval: takes.Cval = 0.0,
    origin: takes.Origin = 0,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Replace each voxel by the mean of a box around it.

    As in `scipy.ndimage.uniform_filter`, an integer result is cut toward zero after each axis;
    ``output="float32"`` avoids that. SciPy keeps a running sum. Here each box is summed by itself, so a NaN
    or a huge value affects only the boxes that hold it.

    {parameters}
    size : int or sequence of int
        The sides of the box, in voxels or as in ``"5um"``, in the order of `axes`. 0 or 1 skips an axis.

    See Also
    --------
    uniform_filter1d : The same along one axis.
    gaussian_filter : Smooths alike in every direction.
    downscale : Keeps one mean for each box, in a smaller volume.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> spot = volmorph.asvolume(np.uint8([0, 0, 90, 0, 0]), spacing="0.5um")
    >>> print(np.asarray(volmorph.uniform_filter(spot, size="1.5um")))
    [ 0 30 30 30  0]
    """
    x, source = check_input(input)
    along = check_axes(axes, x.ndim)
    dtype, out = check_output(output, source, x.shape)
    steps = []
    for axis, side, own_mode, shift in with_each_axis(along, size=size, mode=mode, origin=origin):
        length, border = whole_number(side, "size", 0), linear_border(own_mode, cval)
        if length > MOST_SIZE:
            raise ValueError(
                f"size={length} is over the limit of {MOST_SIZE:,}; check its unit, or downscale first"
            )
        if length > 1:
            box = placed_footprint(np.ones(length, bool), shift, (axis,), x.ndim)
            check_padding(x.shape, box.reach, f"size={length}")
            steps.append(
                LongMean(box, border)
                if length > _LONGEST_SUM
                else _step(box, axis, np.ones(length), border, length)
            )
    return run(stencils.in_turn("uniform", steps, x.ndim, source, dtype), [x], out)


@operator(gives.GREY, {"size": 5, "axis": 1}, keeps_windows=True)
def uniform_filter1d(
    input: takes.Grey,
    size: OneSize,
    axis: OneAxis = -1,
    output: takes.Output = None,
    mode: OneMode = "reflect",
    cval: takes.Cval = 0.0,
    origin: OneOrigin = 0,
) -> Any:
    """Replace each voxel by the mean of its neighbours along one axis.

    As in `scipy.ndimage.uniform_filter1d`, an integer result is cut toward zero. SciPy keeps a running sum.
    Here each mean is summed by itself, so a NaN does not spoil the rest of its line.

    {parameters}

    See Also
    --------
    uniform_filter : The same along several axes.
    gaussian_filter1d : A mean that gives nearer voxels more weight.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> rows = volmorph.asvolume(np.uint8([[0, 90, 0, 0], [3, 3, 3, 3]]), spacing="0.5um")
    >>> print(np.asarray(volmorph.uniform_filter1d(rows, size="1.5um", axis="x")))
    [[30 30 30  0]
     [ 3  3  3  3]]
    """
    x, _ = check_input(input)
    along = (one_axis(axis, x.ndim),)
    return uniform_filter(x, whole_number(size, "size", 1), output, mode, cval, origin, axes=along)


def _weighted(
    name: str,
    mirrored: bool,
    input: Any,
    weights: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> Any:
    x, source = check_input(input)
    along = check_axes(axes, x.ndim)
    dtype, out = check_output(output, source, x.shape)
    values = _check_weights(weights, len(along), MOST_WEIGHTS, dtype)
    mask = np.asarray(np.abs(values) > _negligible(values))
    footprint, values = placed_footprint(mask, origin, along, x.ndim), values[mask]
    if mirrored:
        footprint, values = footprint.mirrored, values[::-1]
    check_padding(x.shape, footprint.reach, "weights")
    step = Weighted(footprint, values.tobytes(), linear_border(mode, cval))
    return run(stencils.in_turn(name, [step], x.ndim, source, dtype), [x], out)


def _weighted_1d(
    name: str,
    mirrored: bool,
    input: Any,
    weights: Any,
    axis: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
) -> Any:
    x, source = check_input(input)
    along = one_axis(axis, x.ndim)
    dtype, out = check_output(output, source, x.shape)
    values = _check_weights(weights, 1, MOST_SIZE, dtype)
    box = placed_footprint(np.ones(len(values), bool), origin, (along,), x.ndim)
    if mirrored:
        box, values = box.mirrored, values[::-1]
    check_padding(x.shape, box.reach, "weights")
    step = _step(box, along, values, linear_border(mode, cval))
    return run(stencils.in_turn(name, [step], x.ndim, source, dtype), [x], out)


def _step(box: Footprint, axis: int, weights: NDArray[Any], border: Border, divisor: int = 1) -> Step:
    """Return a correlation along one axis. Like SciPy, it adds voxels in pairs if the weights allow."""
    radius, slack = len(weights) // 2, _negligible(weights)
    before, after = weights[:radius][::-1], weights[radius + 1 :]
    for odd in (False, True) if len(weights) % 2 else ():
        if (np.abs(after / 2 + before / 2 if odd else after / 2 - before / 2) <= slack / 2).all():
            taps = Taps(axis, tuple(weights[radius::-1].tolist()), odd, border, divisor)
            return taps if box.corner[axis] == -radius else OffCentre(box, taps)
    return Weighted(box, weights.tobytes(), border, divisor, last_first=True)


def _negligible(weights: NDArray[Any]) -> float:
    """Return the size up to which a weight, or a difference of two, counts as zero.

    That is 2⁻⁵² in SciPy. If all the weights are tiny, it would drop real ones, so then none is negligible.
    """
    return 2.0**-52 if np.abs(weights).max() >= 2.0**-20 else 0.0


def _check_weights(weights: Any, ndim: int, most: int, dtype: DType) -> NDArray[np.float64]:
    if isinstance(weights, str):
        raise ArgumentTypeError(f"weights={weights!r} is text; give an array of numbers")
    # By its shape, before a lazy or broadcast array takes any memory.
    given = weights if hasattr(weights, "shape") else small_array(weights, "weights")
    if math.prod(given.shape) > most:
        raise ValueError(
            f"weights of shape {tuple(given.shape)} are over the limit of {most:,}; "
            "crop them to where they are not negligible"
        )
    check_element_shape(tuple(given.shape), ndim, "weights")
    values = small_array(given, "weights").astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError("weights holds NaN or an infinity; a cell that takes no part has the weight 0")
    # The weights of a derivative sum to zero, up to the rounding of a float32.
    shares = values / (np.abs(values).max() or 1)
    if shares.min() < 0 and shares.sum() <= 1e-6 * np.abs(shares).sum():
        warn_if_unsigned(dtype, "the weights sum to zero or less, and the negative results are lost")
    return values
