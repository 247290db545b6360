"""`numpy.where`, `clip` and `round` for a `Volume`. NumPy itself settles each dtype."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from volmorph.graph.nodes.pointwise import pointwise
from volmorph.kernels.core import elementwise
from volmorph.kernels.core.blocks import Block, DType
from volmorph.volume import Volume, as_array, calibration_of, node_of, shared_calibration
from volmorph.volume.numpy_functions import refuse_options
from volmorph.volume.pairing import shared_channels


def where(condition: Any, x: Any = None, y: Any = None, /) -> Volume:
    """Take `x` where the condition is not zero, and `y` elsewhere. A choice among labels is labels."""
    if x is None or y is None:
        raise TypeError(
            "numpy.where of a Volume needs both choices, as in where(mask, x, 0); for the positions of "
            "objects use volmorph.measure, and for those of all voxels numpy.nonzero(volume.data)"
        )
    condition, x, y = map(_operand, (condition, x, y))
    dtype = np.where(np.empty(0, bool), _sample(x), _sample(y)).dtype
    operands = (
        bool(condition) if np.isscalar(condition) else condition,
        _number_in(dtype, x),
        _number_in(dtype, y),
    )
    choices = [each for each in (x, y) if not np.isscalar(each)]
    is_labels = dtype.kind in "iu" and bool(choices) and all(calibration_of(c).is_labels for c in choices)
    function = functools.partial(elementwise.where, dtype=dtype)
    return _step("where", function, dtype, operands, choices, 1 + 2 * dtype.itemsize, is_labels)


def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: None = None,
    *,
    min: Any = None,
    max: Any = None,
    **options: Any,
) -> Volume:
    """Limit the values. Each bound is a number, an array or None."""
    refuse_options("clip", out=out, **options)
    if not (a_min is None and a_max is None) and not (min is None and max is None):
        raise ValueError("give the bounds of clip as a_min and a_max, or as min and max, but not both")
    a, low, high = map(_operand, (a, min if a_min is None else a_min, max if a_max is None else a_max))
    with np.errstate(over="ignore"):
        dtype = np.clip(_sample(a), _sample(low), _sample(high)).dtype
    if not np.isscalar(a) and a.dtype.kind in "iu":  # A bound beyond the dtype's range limits nothing.
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    function = functools.partial(elementwise.clip, dtype=dtype)
    return _step(
        "clip", function, dtype, [_number_in(dtype, x) for x in (a, low, high)], [a], 3 * dtype.itemsize
    )


def round(a: Volume, decimals: int = 0, out: None = None) -> Volume:
    """Round to so many decimals, with halves going to the even neighbour."""
    refuse_options("round", out=out)
    if not hasattr(decimals, "__index__"):
        raise TypeError(f"decimals must be a whole number, not {decimals!r}")
    decimals = operator.index(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    with np.errstate(over="ignore"):
        dtype = np.round(_sample(a), decimals).dtype
    function = functools.partial(elementwise.rounded, decimals=decimals, dtype=dtype)
    extra_bytes = 2 * dtype.itemsize if dtype.kind == "f" else 40
    return _step("round", function, dtype, [a], [a], extra_bytes, decimals=decimals)


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """Load both and compare them. NumPy's own would answer False if either could not be loaded."""
    return np.shape(a1) == np.shape(a2) and np.array_equal(np.asarray(a1), np.asarray(a2), equal_nan)


def _operand(x: Any) -> Any:
    return x if x is None or np.isscalar(x) else as_array(x, "an operand")


def _sample(x: Any) -> Any:
    """Return an operand without its voxels, from which NumPy can settle the result's dtype."""
    return x if x is None or np.isscalar(x) else np.empty(0, x.dtype)


def _number_in(dtype: DType, x: Any) -> Any:
    """Convert a number to the result's dtype. As in arithmetic, an integer that does not fit is an error."""
    with np.errstate(over="ignore"):
        return np.array(x, dtype)[()] if np.isscalar(x) else x


def _step(
    name: str,
    function: Callable[..., Block],
    dtype: DType,
    operands: Sequence[Any],
    sources: Sequence[Any],
    extra_bytes: int,
    is_labels: bool = False,
    **arguments: Any,
) -> Volume:
    """The result has the values of the `sources` among the operands, and so their channels' records."""
    scalars = {k: x for k, x in enumerate(operands) if x is None or np.isscalar(x)}
    nodes = [node_of(x) for k, x in enumerate(operands) if k not in scalars]
    node = pointwise(name, function, dtype, nodes, scalars, extra_bytes)
    node = node.made_by(f"numpy.{name}", scalars=scalars, arrays=nodes, **arguments)
    if (calibration := shared_calibration(operands, node.shape, is_strict=True)) is None:
        return Volume(node)
    channels = shared_channels([calibration_of(x) for x in sources if isinstance(x, Volume)], calibration)
    return Volume(node, calibration.holding(is_labels).with_channels(channels))
