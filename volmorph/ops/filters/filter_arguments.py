"""The parameters that SciPy's linear filters and rank filters share, and their checks."""

import functools
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Annotated, Any

import numpy as np

from volmorph.calibration import Calibration
from volmorph.kernels.core.blocks import DType
from volmorph.kernels.core.border import Border, Mode
from volmorph.kernels.filters.padding import padded_shape
from volmorph.ops.core import roles
from volmorph.ops.core.arguments import check_mode, per_axis, real_number, whole_number
from volmorph.ops.core.errors import ArgumentValueError
from volmorph.ops.core.physical_units import lengths_in_voxels, odd_side, one_value
from volmorph.warning import warn
from volmorph.windows import Reach, Shape

MOST_RADIUS = 2**16


def length_along_axis(name: str, rounding: Callable[[Fraction], Any]) -> roles.Converted:
    """Return the role of a length along a filter's one axis, which is the last unless `axis` is given."""
    return roles.Converted(functools.partial(_in_voxels, name, rounding))


def _in_voxels(
    name: str, rounding: Callable[[Fraction], Any], given: Mapping[str, Any], along: Shape, known: Calibration
) -> Any:
    value = one_value(name, given[name])
    return rounding(lengths_in_voxels(name, value, value, [known.axes[one_axis(along[-1:], sys.maxsize)]])[0])


OneAxis = Annotated[
    int | str,
    roles.Axes(least=sys.maxsize),
    """int or str
    The axis to work along. A `Volume`'s may be named, as in ``"z"``.""",
]
OneSize = Annotated[
    int | str,
    length_along_axis("size", odd_side),
    """int or str
    The length of the neighbourhood, in voxels or as in ``"5um"``.""",
]
OneOrigin = Annotated[
    int,
    """int
    Moves the neighbourhood: for a length n, from ``-(n // 2)`` to ``(n - 1) // 2``.""",
]
OneMode = Annotated[
    str,
    """str
    What lies beyond the edge: "reflect", "constant", "nearest", "mirror" or "wrap".""",
]
Modes = Annotated[
    str | Sequence[str],
    roles.PerAxis(),
    """str or sequence of str
    What lies beyond the edge, for all axes or each: "reflect", "constant", "nearest", "mirror" or "wrap".""",
]


def one_axis(axis: Any, ndim: int) -> int:
    """Return the axis as a number from 0. The wrapper passes a `Volume`'s axis as a list of one."""
    number = whole_number(axis[0] if isinstance(axis, list | tuple) and len(axis) == 1 else axis, "axis")
    if not -ndim <= number < ndim:
        raise np.exceptions.AxisError(f"axis={number} is out of range for an input with {ndim} axes")
    return number % ndim


def with_each_axis(along: Shape, **given: Any) -> Iterator[tuple[Any, ...]]:
    """Yield each axis with its value of each argument. An argument has one for all axes, or one for each."""
    return zip(along, *(per_axis(value, len(along), name) for name, value in given.items()), strict=True)


def filter_mode(mode: Any) -> Mode:
    """Return the border mode of a filter that needs a value for every neighbour, so has no "ignore"."""
    checked = check_mode(mode)
    if checked == Mode.IGNORE:
        raise ArgumentValueError(
            "mode='ignore' is for minima and maxima only; 'reflect' and 'nearest' come closest"
        )
    return checked


def linear_border(mode: Any, cval: Any) -> Border:
    """Return the border of a linear filter. As in SciPy, `cval` stays a double whatever the dtype."""
    return Border(filter_mode(mode), real_number(cval, "cval"))


def check_padding(shape: Shape, reach: Reach, name: str) -> None:
    """Refuse a neighbourhood so large that the padding, which the kernels write out, dwarfs the input."""
    padded = padded_shape(shape, reach)
    if math.prod(shape) and math.prod(padded) > 64 * math.prod(shape) + 2**28:
        raise ValueError(
            f"{name} would pad an input of shape {tuple(shape)} to {padded}, over the limit of 64 times its "
            "voxels; give a window that is not far longer than the input"
        )


def warn_if_unsigned(dtype: DType, fate: str) -> None:
    """Warn of a result that must have negative values. `fate` says what becomes of them."""
    if dtype.kind in "ub":
        warn(f"{fate} in {dtype}; pass output='float32'", RuntimeWarning)
