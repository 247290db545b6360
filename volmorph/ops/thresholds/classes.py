"""From thresholds to classes and masks."""

import functools
import itertools
import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.pointwise import apply_ufunc, cast
from volmorph.kernels.histogram import counting
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_input, real_number, with_mask
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run
from volmorph.ops.thresholds.otsu import MOST_CLASSES, threshold_otsu
from volmorph.ops.thresholds.value_counts import ValueCounts


class ClassStatistics(NamedTuple):
    """The number of voxels in each class, and their mean value."""

    counts: NDArray[np.int64]
    means: NDArray[np.float64]


def _class_columns(result: ClassStatistics) -> dict[str, Any]:
    return {"class": range(len(result.counts)), "voxels": result.counts, "mean": result.means}


@operator(gives.LABELS, {"thresholds": [25000, 40000]})
def classify(x: takes.Grey, thresholds: takes.Thresholds) -> Any:
    """The class of each voxel, as uint8: how many thresholds it reaches. NaN is in class 0.

    Values and thresholds are compared exactly, as in `numpy.digitize`.

    {parameters}
    thresholds : number or sequence of numbers
        Up to 255, increasing, such as those of `multi_threshold_otsu`.

    Examples
    --------
    >>> classify([1, 2, 3, 9], [2, 5]).tolist()
    [0, 1, 1, 2]
    """
    x, _ = check_input(x, "x")
    function = functools.partial(counting.classify, thresholds=_check_thresholds(thresholds))
    return run(Stencil.pointwise("classify", function, np.dtype(np.uint8), x.ndim), [x])


@operator(gives.MASK, {"mask": ...})
def binarize(
    x: takes.Grey,
    threshold: Annotated[float | str, roles.Threshold(methods={"otsu": threshold_otsu})] = "otsu",
    mask: takes.Mask = None,
) -> Any:
    """The mask ``x > threshold``, for a number or for Otsu's threshold.

    {parameters}
    threshold : number or "otsu"
        With "otsu", `threshold_otsu` is computed at the call, inside the mask; the rest stays lazy.
    mask : array, optional
        Of any kind, dtype and shape that broadcasts to `x`. Where it is zero, the result is False.

    Examples
    --------
    >>> binarize([1, 2, 8, 9, 99], mask=[1, 1, 1, 1, 0]).tolist()
    [False, False, True, True, False]
    """
    x, dtype = check_input(x, "x")
    inputs = with_mask(x, mask)
    if isinstance(threshold, str):
        if threshold != "otsu":
            raise ValueError(f"threshold={threshold!r} must be a number or 'otsu'")
        return binarize(x, threshold_otsu(x, mask=mask), mask)
    function = functools.partial(above_in_mask, least_above(threshold, dtype))
    return run(Stencil.pointwise("binarize", function, np.dtype(bool), x.ndim, extra_bytes=2), inputs)


@operator(gives.table(_class_columns), {"x": lambda x: x.astype(np.int32), "thresholds": [25000, 40000]})
def class_statistics(
    x: takes.Grey, thresholds: takes.Thresholds, mask: takes.Mask = None
) -> Passes[ClassStatistics]:
    """The number of voxels and their mean in each class of `classify`, computed at the call in one pass.

    Parameters
    ----------
    x : array
        NumPy, CuPy, dask, zarr or `Volume`. NaN and infinities are left out.
    thresholds : number or sequence of numbers
        As for `classify`.
    mask : array, optional
        Of any kind, dtype and shape that broadcasts to `x`. Only voxels where it is not zero count.

    Returns
    -------
    counts, means : NumPy arrays
        A named tuple. The mean of an empty class is NaN.

    Examples
    --------
    >>> counts, means = class_statistics([1, 2, 3, 9], [5])
    >>> counts.tolist(), means.tolist()
    ([3, 1], [2.0, 9.0])
    """
    counts, means = yield from ValueCounts(x, mask).class_means(_check_thresholds(thresholds))
    return ClassStatistics(counts, means)


def above_in_mask(least: int | float | None, x: Block, mask: Block | None = None) -> Block:
    above = counting.classify(x, [] if least is None else [least]).view(bool)
    return above if mask is None else apply_ufunc(np.logical_and, above, cast(mask, above.dtype))


def least_above(threshold: Any, dtype: DType) -> int | float | None:
    """The least value that NumPy finds greater than the threshold in this dtype, or None if none is."""
    value = real_number(threshold, "threshold")
    if value != value:
        raise ValueError("threshold is NaN")
    if dtype.kind == "f" and type(threshold) in (int, float):
        with np.errstate(over="ignore"):
            value = float(dtype.type(value))
    if math.isinf(value) and (value > 0 or dtype.kind != "f"):
        return None if value > 0 else value
    return math.nextafter(value, math.inf) if dtype.kind == "f" else math.floor(value) + 1


def _check_thresholds(thresholds: Any) -> tuple[int | float, ...]:
    given = thresholds.tolist() if hasattr(thresholds, "tolist") else thresholds
    several = np.iterable(given) and not isinstance(given, str)
    values = tuple(real_number(value, "a threshold") for value in (given if several else [given]))
    if len(values) >= MOST_CLASSES:
        raise ValueError(f"{len(values)} thresholds are over the limit of {MOST_CLASSES - 1}")
    if any(value != value for value in values) or any(a > b for a, b in itertools.pairwise(values)):
        raise ValueError(f"thresholds={thresholds!r} must be increasing, and not NaN")
    return values
