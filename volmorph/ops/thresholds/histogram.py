"""Histograms, with NumPy's edges and counts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volmorph.graph.passes.work import Passes
from volmorph.ops.core import gives, takes
from volmorph.ops.core.arguments import real_number, small_array, whole_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.thresholds.value_counts import Counts, ValueCounts

MOST_BINS = 2**24


def _bin_columns(result: tuple[Counts, NDArray[Any]]) -> dict[str, Any]:
    counts, edges = result
    return {"start": edges[:-1], "stop": edges[1:], "voxels": counts}


@operator(gives.table(_bin_columns), {"mask": ...}, {"x": lambda x: x.astype(np.float32), "bins": 50})
def histogram(
    x: takes.Grey, bins: int | ArrayLike = 256, range: Sequence[float] | None = None, mask: takes.Mask = None
) -> Passes[tuple[Counts, NDArray[Any]]]:
    """Count the voxels in bins of their values.

    It gives the counts and edges of `numpy.histogram`, for the finite voxels inside a mask. Unlike
    `scipy.ndimage.histogram`, it takes no labels. It is computed at the call, in one pass, or in two for data
    of more than 16 bits if the range has to be found first.

    Parameters
    ----------
    x : array
        NumPy, CuPy, dask, zarr or `Volume`.
    bins : int or sequence of numbers
        The number of equal bins, or the increasing edges of the bins.
    range : (low, high), optional
        The values that equal bins span; by default from the least to the greatest. Others are not counted.
    mask : array, optional
        A mask of any kind and dtype that broadcasts to `x`. Only voxels where it is not zero count.

    Returns
    -------
    counts, edges : NumPy arrays
        The counts are int64. A bin holds its left edge, and the last one its right edge too.

    See Also
    --------
    plot_histogram : Draws it.
    percentile : The value below which a given share of the voxels lies.
    threshold_otsu : Takes the result as `hist`, and then reads no voxels.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.uint8([0, 1, 1, 4, 9]))
    >>> counts, edges = volmorph.histogram(scan, bins=2, mask=scan < 9)
    >>> print(counts, edges)
    [3 1] [0. 2. 4.]
    """
    valid = ValueCounts(x, mask)
    if np.iterable(bins) and not isinstance(bins, str):
        edges = _check_edges(bins, "bins")
        return (yield from valid.counts(edges)), edges
    count, span = check_bins(bins, "bins"), None if range is None else _check_range(range)
    return (yield from in_equal_bins(valid, count, span))


def check_bins(bins: Any, name: str) -> int:
    count = whole_number(bins, name, 1)
    if count > MOST_BINS:
        raise ValueError(f"{name}={count} is over the limit of {MOST_BINS:,}; use fewer bins")
    return count


def _check_edges(edges: Any, name: str) -> NDArray[Any]:
    array = small_array(edges, name)
    if array.ndim != 1 or len(array) < 2 or not (array[:-1] <= array[1:]).all():
        raise ValueError(f"{name} must be a list of at least two increasing edges")
    return array


def in_equal_bins(
    valid: ValueCounts, bins: int, span: tuple[Any, Any] | None = None
) -> Passes[tuple[Counts, NDArray[Any]]]:
    """Return the counts and the edges of equal bins, which by default span the valid values."""
    valid.require_memory_for(bins)
    if span is None:
        yield from valid.extremes(bins)
        if bins in valid.histograms:
            return valid.histograms[bins]
    edges = yield from _equal_edges(valid, bins, span)
    return (yield from valid.counts(edges)), edges


def _equal_edges(valid: ValueCounts, bins: int, span: tuple[Any, Any] | None) -> Passes[NDArray[Any]]:
    """Return NumPy's edges of equal bins. They are float64 if the data's dtype is too coarse."""
    sample = (yield from valid.extremes()) if span is None else np.empty(0, valid.dtype)
    for dtype in (np.uint8 if valid.dtype == bool else valid.dtype, np.float64):
        try:
            with np.errstate(all="ignore"):
                edges = np.histogram_bin_edges(sample.astype(dtype), bins, span)
        except ValueError:
            continue
        if (edges[:-1] < edges[1:]).all():
            return edges
    low, high = span or sample
    raise ValueError(
        f"the range from {low} to {high} cannot be cut into {bins} bins in double precision; "
        "give fewer bins, or another range"
    )


def _check_range(span: Any) -> tuple[Any, Any]:
    if not np.iterable(span) or len(pair := tuple(span)) != 2:
        raise ValueError(f"range={span!r} must be a pair (low, high)")
    if not -math.inf < real_number(pair[0], "range") <= real_number(pair[1], "range") < math.inf:
        raise ValueError(f"range={span!r} must be finite and increasing")
    return pair[0], pair[1]
