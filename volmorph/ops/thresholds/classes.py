"""Applies thresholds, to give classes and masks."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import BOOL, Block, DType
from volmorph.kernels.core.border import limits
from volmorph.kernels.core.pointwise import apply_ufunc, cast, kernel_dtype
from volmorph.kernels.histogram import counting
from volmorph.kernels.histogram.bins import class_starts
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_axes, check_input, is_lazy, real_number, small_array, with_mask
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.pointwise import is_nonzero
from volmorph.ops.thresholds.entries import MOST_ENTRIES
from volmorph.ops.thresholds.li import threshold_li
from volmorph.ops.thresholds.otsu import MOST_CLASSES, threshold_otsu
from volmorph.ops.thresholds.sauvola import threshold_sauvola
from volmorph.ops.thresholds.shapes import threshold_isodata, threshold_triangle, threshold_yen
from volmorph.ops.thresholds.value_counts import ValueCounts
from volmorph.windows import Shape

_UINT8 = np.dtype(np.uint8)
_METHODS: dict[str, Any] = {
    "otsu": threshold_otsu,
    "isodata": threshold_isodata,
    "li": threshold_li,
    "triangle": threshold_triangle,
    "yen": threshold_yen,
    "sauvola": threshold_sauvola,
}


@dataclass(frozen=True)
class _AxesOfMethod(roles.Axes):
    """The role of `axes` in `binarize`. By default Sauvola's box is spatial, but a histogram takes all."""

    def is_spatial_by_default(self, arguments: Mapping[str, Any]) -> bool:
        return isinstance(method := arguments.get("threshold"), str) and method == "sauvola"


class ClassStatistics(NamedTuple):
    """The number of voxels in each class, and their mean value."""

    counts: NDArray[np.int64]
    means: NDArray[np.float64]


def _class_columns(result: ClassStatistics) -> dict[str, Any]:
    return {"class": range(len(result.counts)), "voxels": result.counts, "mean": result.means}


@operator(gives.LABELS, {"thresholds": [25000, 40000]}, {"thresholds": [25000, 40000], "mask": ...})
def classify(x: takes.Grey, thresholds: takes.Thresholds, mask: takes.Mask = None) -> Any:
    """Sort the voxels into classes by their values, such as pores, matrix and grains.

    A voxel's class is the number of thresholds that it reaches, as a uint8. Values and thresholds are
    compared exactly, as in `numpy.digitize`, but NaN is in class 0.

    {parameters}
    thresholds : number or sequence of numbers
        Up to 255 increasing values, such as those of `multi_threshold_otsu`. With `axes`, that function gives
        an array with one axis more than `x`, which has the thresholds of each batch entry along its first.
    mask : array, optional
        A mask of any kind and dtype that broadcasts to `x`. Where it is zero, the class is 0. To tell the
        outside from the lowest class, put ``-inf`` before the thresholds.

    See Also
    --------
    multi_threshold_otsu : Finds such thresholds.
    class_statistics : The size and the mean of each class.
    binarize : A mask from one threshold.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.uint8([1, 2, 3, 9]))
    >>> print(np.asarray(volmorph.classify(scan, [2, 5])))
    [0 1 1 2]
    >>> print(np.asarray(volmorph.classify(scan, [-np.inf, 2, 5], mask=scan != 3)))
    [1 2 0 3]
    """
    x, dtype = check_input(x, "x")
    inputs = with_mask(x, mask)
    if (table := _batch_thresholds(thresholds, "thresholds", 1, x.shape)) is not None:
        rows = table.reshape(len(table), -1).T.tolist()
        checked = [() if all(t != t for t in row) else _check_thresholds(row) for row in rows]
        return _by_entry("classify", _UINT8, inputs, dtype, checked, table.shape[1:])
    function = functools.partial(_classes_in_mask, _check_thresholds(thresholds))
    extra_bytes = 0 if mask is None else 3
    return run(Stencil.pointwise("classify", function, _UINT8, x.ndim, extra_bytes), inputs)


@operator(
    gives.MASK, {"mask": ...}, {"x": lambda x: (x >> 8).astype(np.uint8), "threshold": "yen", "axes": (1, 2)}
)
def binarize(
    x: takes.Grey,
    threshold: Annotated[float | str, roles.Threshold(methods=_METHODS)] = "otsu",
    mask: takes.Mask = None,
    *,
    axes: Annotated[takes.Axes, _AxesOfMethod()] = None,
) -> Any:
    """Make the mask ``x > threshold``, for a number or for the threshold that a method finds.

    {parameters}
    threshold : number, str or array
        "otsu", "isodata", "li", "triangle" and "yen" stand for `threshold_otsu` and the others, which are
        computed at the call, inside the mask; the rest stays lazy. "sauvola" is `threshold_sauvola` with its
        defaults, which is lazy too. An array has a number for each entry of a batch, as those functions
        give with `axes`; nothing is above a NaN in it.
    mask : array, optional
        A mask of any kind and dtype that broadcasts to `x`. Where it is zero, the result is False.
    axes : sequence of int, optional
        The axes whose voxels share a method's threshold; by default all. With ``"zyx"``, each time and
        channel of a `Volume` gets its own. For "sauvola" they are its box's, by default the spatial ones.

    See Also
    --------
    threshold_otsu : The default method, which gives the threshold itself.
    classify : Several classes from several thresholds.
    hysteresis_threshold : Keeps faint voxels only where they join bright ones.
    percentile : A threshold that leaves a given share of the voxels below it.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> fading = volmorph.asvolume(np.uint8([[10, 20, 80, 90], [1, 2, 8, 9]]), axes="tx")
    >>> print(np.asarray(volmorph.binarize(fading), int))
    [[0 0 1 1]
     [0 0 0 0]]
    >>> print(np.asarray(volmorph.binarize(fading, "li", axes="x"), int))  # a threshold for each time
    [[0 0 1 1]
     [0 0 1 1]]
    """
    x, dtype = check_input(x, "x")
    inputs = with_mask(x, mask)
    check_axes(axes, x.ndim)
    if isinstance(threshold, str):
        if threshold not in _METHODS:
            raise ValueError(f"threshold={threshold!r} must be a number or {', '.join(map(repr, _METHODS))}")
        if threshold != "sauvola":
            return binarize(x, _METHODS[threshold](x, mask=mask, axes=axes), mask)
        stencil = Stencil.pointwise("binarize", _above_local, BOOL, x.ndim, extra_bytes=10)
        return run(stencil, [x, threshold_sauvola(x, axes=axes), *inputs[1:]])
    if (table := _batch_thresholds(threshold, "threshold", 0, x.shape)) is not None:
        leasts = [least_above(value, dtype) if value == value else None for value in table.flat]
        return _by_entry(
            "binarize", BOOL, inputs, dtype, [[] if t is None else [t] for t in leasts], table.shape
        )
    function = functools.partial(above_in_mask, least_above(threshold, dtype))
    return run(Stencil.pointwise("binarize", function, np.dtype(bool), x.ndim, extra_bytes=2), inputs)


@operator(gives.table(_class_columns), {"x": lambda x: x.astype(np.int32), "thresholds": [25000, 40000]})
def class_statistics(
    x: takes.Grey, thresholds: takes.Thresholds, mask: takes.Mask = None
) -> Passes[ClassStatistics]:
    """Count the voxels in each class of `classify`, and take their mean value.

    It is computed at the call, in one pass.

    Parameters
    ----------
    x : array
        NumPy, CuPy, dask, zarr or `Volume`. NaN and infinities are left out.
    thresholds : number or sequence of numbers
        As for `classify`.
    mask : array, optional
        A mask of any kind and dtype that broadcasts to `x`. Only voxels where it is not zero count.

    Returns
    -------
    counts, means : NumPy arrays
        A named tuple. The mean of an empty class is NaN.

    See Also
    --------
    classify : The class of each voxel.
    multi_threshold_otsu : Finds the thresholds.
    histogram : The counts in many equal bins.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.uint8([1, 2, 3, 9]))
    >>> counts, means = volmorph.class_statistics(scan, [5])
    >>> print(counts, means)
    [3 1] [2. 9.]
    """
    counts, means = yield from ValueCounts(x, mask).class_means(_check_thresholds(thresholds))
    return ClassStatistics(counts, means)


def _batch_thresholds(thresholds: Any, name: str, own: int, shape: Shape) -> NDArray[Any] | None:
    """Return the thresholds as an array if they differ between the entries of a batch, and else None.

    `own` is the number of axes that the thresholds of one entry have: 0 for one, and 1 for a list.
    """
    too_many = f"{name} may differ between {MOST_ENTRIES:,} entries of a batch at most, and must be in memory"
    if is_lazy(thresholds) or getattr(thresholds, "size", 0) > MOST_ENTRIES * (MOST_CLASSES if own else 1):
        raise TypeError(f"{too_many}; to compare two volumes, write x > {name}")
    rank, inner = 0, thresholds
    while isinstance(inner, list | tuple) and inner:
        rank, inner = rank + 1, inner[0]
    if rank + getattr(inner, "ndim", 0) <= own:
        return None
    table = small_array(thresholds, name)
    batch = table.shape[own:]
    if (
        len(batch) != len(shape)
        or not table.size
        or any(m not in (1, n) for m, n in zip(batch, shape, strict=True))
    ):
        raise TypeError(
            f"{name} must be a number{' or a list' * own}, or an array of {len(shape) + own} axes that "
            f"broadcasts to x{' after its first' * own}; it has shape {table.shape}, and x has {shape}"
        )
    if math.prod(batch) > MOST_ENTRIES:
        raise TypeError(too_many)
    return table


def _by_entry(
    name: str,
    result: DType,
    inputs: list[Any],
    dtype: DType,
    thresholds: Sequence[Sequence[Any]],
    batch: Shape,
) -> Any:
    """Classify by each entry's own thresholds. They become inputs that broadcast, as a mask does."""
    compared = kernel_dtype(dtype)
    each = [class_starts(own, compared) for own in thresholds]
    highest = np.array([len(starts) for starts in each], _UINT8)
    table = np.full((max(highest.max(), 1), len(each)), limits(compared)[1], compared)
    for entry, starts in enumerate(each):
        table[: len(starts), entry] = starts
    function = functools.partial(_classes_by_entry, result, len(table))
    stencil = Stencil.pointwise(name, function, result, len(batch), extra_bytes=4 + 2 * compared.itemsize)
    return run(stencil, [inputs[0], highest.reshape(batch), *table.reshape(-1, *batch), *inputs[1:]])


def _classes_by_entry(result: DType, count: int, x: Block, highest: Block, *rest: Block) -> Block:
    """Classify a block by thresholds that broadcast to it.

    `rest` is the least value of each of `count` classes, and then any mask. `highest` is the last class of
    each entry, which may have fewer than `count`.
    """
    x = cast(x, rest[0].dtype)
    reached = (apply_ufunc(np.greater_equal, x, start).view(_UINT8) for start in rest[:count])
    classes = apply_ufunc(
        np.minimum, functools.reduce(functools.partial(apply_ufunc, np.add), reached), highest
    )
    return _in_mask(classes, *rest[count:]).view(result)


def _classes_in_mask(thresholds: Sequence[int | float], x: Block, mask: Block | None = None) -> Block:
    return _in_mask(counting.classify(x, thresholds), mask)


def _above_local(x: Block, threshold: Block, mask: Block | None = None) -> Block:
    above = apply_ufunc(np.greater, cast(x, threshold.dtype), threshold)
    return _in_mask(above.view(_UINT8), mask).view(BOOL)


def _in_mask(classes: Block, mask: Block | None = None) -> Block:
    return classes if mask is None else apply_ufunc(np.multiply, classes, is_nonzero(mask).view(_UINT8))


def above_in_mask(least: int | float | None, x: Block, mask: Block | None = None) -> Block:
    """Return the mask of the voxels inside `mask` that reach `least`, which `least_above` gives."""
    above = counting.classify(x, [] if least is None else [least]).view(bool)
    return above if mask is None else apply_ufunc(np.logical_and, above, cast(mask, above.dtype))


def least_above(threshold: Any, dtype: DType) -> int | float | None:
    """Return the least value of a dtype that NumPy finds greater than the threshold, or None if none is."""
    value = real_number(threshold, "threshold")
    if value != value:
        raise ValueError("threshold is NaN; give a number")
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
        raise ValueError(f"{len(values)} thresholds are over the limit of {MOST_CLASSES - 1}; give fewer")
    if any(value != value for value in values) or any(a > b for a, b in itertools.pairwise(values)):
        raise ValueError(f"thresholds={thresholds!r} must be increasing, and not NaN")
    return values
