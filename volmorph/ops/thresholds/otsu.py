"""Otsu's thresholds ("A threshold selection method from gray-level histograms", 1979)."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.passes.work import Passes
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import small_array, whole_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.thresholds.histogram import check_bins, in_equal_bins
from volmorph.ops.thresholds.value_counts import ValueCounts

MOST_CLASSES = 256
_MOST_INTEGERS = 2**22
"""Integer data gets a bin for each value while its range is no longer than this."""
_FINE_GRID = 2**24

ReadyHistogram = Annotated[Any, roles.InMemory()]


@operator(gives.NUMBERS, {"classes": 3, "num_bins": 32})
def multi_threshold_otsu(
    image: takes.Grey = None,
    classes: int = 2,
    num_bins: int = 1024,
    valid_mask: takes.Mask = None,
    *,
    hist: ReadyHistogram = None,
) -> Passes[list[float]]:
    """The thresholds that give the least within-class variance, computed at the call.

    Parameters
    ----------
    image : array
        NumPy, CuPy, dask, zarr or `Volume`. NaN and infinities are left out.
    classes : int
        From 2 to 256.
    num_bins : int
        Bins of the histogram, which spans the valid values.
    valid_mask : array, optional
        Of any kind, dtype and shape that broadcasts to `image`. Only voxels where it is not zero count.
    hist : (counts, edges), (counts, centres) or counts, optional
        A ready histogram, instead of `image`. Counts alone are those of the values 0, 1, 2, ...

    Returns
    -------
    list of float
        ``classes - 1`` increasing bin edges. A value below one is in the classes below it, as `classify`
        has it. Where empty bins lie between two classes, it is the lowest edge that parts them.

    Examples
    --------
    >>> multi_threshold_otsu([0, 1, 10, 11, 19, 20], classes=3, num_bins=10)
    [2.0, 12.0]
    """
    classes = whole_number(classes, "classes", 2)
    if classes > MOST_CLASSES:
        raise ValueError(f"classes={classes} is over the limit of {MOST_CLASSES}")
    if _is_ready(image, valid_mask, hist):
        counts, edges, centres = _read_histogram(hist)
    else:
        if check_bins(num_bins, "num_bins") < classes:
            raise ValueError(f"num_bins={num_bins} is fewer than classes={classes}")
        valid = ValueCounts(image, valid_mask, ("image", "valid_mask"))
        low, high = yield from valid.extremes(int(num_bins))
        if low == high:
            raise ValueError(f"only one bin is occupied, too few for {classes} classes: all values are {low}")
        counts, edges = yield from in_equal_bins(valid, int(num_bins))
        centres = np.arange(len(counts))
    occupied = np.flatnonzero(counts)
    if len(occupied) < classes:
        raise ValueError(
            f"only {len(occupied)} of the {len(counts)} bins are occupied, too few for {classes} classes"
        )
    positions = _grid_positions(centres)[occupied]
    if (np.diff(positions) == 0).any():
        raise ValueError("the bins of hist are too uneven: some lie within 2⁻²⁴ of its range of each other")
    from volmorph.kernels.histogram.cpu.otsu import (
        partition,  # numba is slow to import, and a plan needs none
    )

    cuts = partition(_whole_counts(counts[occupied]), positions, classes)
    return [float(edges[occupied[cut - 1] + 1]) for cut in cuts]


@operator(gives.NUMBER)
def threshold_otsu(
    image: takes.Grey = None, nbins: int = 256, mask: takes.Mask = None, *, hist: ReadyHistogram = None
) -> Passes[Any]:
    """scikit-image's threshold, of the finite voxels inside a mask, computed at the call.

    The foreground is ``image > threshold``. To give scikit-image's very value, the search runs in its
    single precision; `multi_threshold_otsu` finds the exact optimum.

    Parameters
    ----------
    image : array
        NumPy, CuPy, dask, zarr or `Volume`.
    nbins : int
        Bins for floats. Integers get one for each value, unless they span more than 2²² values.
    mask : array, optional
        Of any kind, dtype and shape that broadcasts to `image`. Only voxels where it is not zero count.
    hist : (counts, edges), (counts, centres) or counts, optional
        A ready histogram, instead of `image`.

    Returns
    -------
    NumPy scalar
        The centre of the last bin of the background; for constant data, its value.

    Examples
    --------
    >>> int(threshold_otsu([1, 2, 2, 8, 9]))
    2
    """
    if _is_ready(image, mask, hist):
        counts, _, centres = _read_histogram(hist)
        return _best_centre(counts, centres)
    bins, valid = max(check_bins(nbins, "nbins"), 2), ValueCounts(image, mask, ("image", "mask"))
    low, high = yield from valid.extremes(bins if valid.dtype.kind == "f" else 0)
    if low == high:
        return low
    if valid.dtype.kind in "iu" and valid.dtype.itemsize <= 2:
        values, counts = yield from valid.values()
        return _best_centre(counts, values.astype(np.int64))
    if valid.dtype.kind in "iu" and int(high) - int(low) < _MOST_INTEGERS:
        steps = np.arange(int(high) - int(low) + 1)
        centres = np.add(low, steps, dtype=f"{valid.dtype.kind}8", casting="unsafe")
        if max(-int(low), int(high)) >= 2**53:  # floats could not tell these apart
            return centres[_best_centre((yield from valid.counts(np.r_[centres, centres[-1:]])), steps)]
        return _best_centre(
            (yield from valid.counts(np.r_[centres, centres[-1:] + 1])), centres.astype(np.int64)
        )
    counts, edges = yield from in_equal_bins(valid, bins)
    return _best_centre(counts, _midpoints(edges))


def _best_centre(counts: NDArray[Any], centres: NDArray[Any]) -> Any:
    """The bin centre that maximises the between-class variance. Empty bins cannot win, and are dropped."""
    from volmorph.kernels.histogram.cpu.otsu import between_classes

    if not (occupied := counts > 0).all():
        counts, centres = counts[occupied], centres[occupied]
    if len(counts) == 1:
        return centres[0]
    with np.errstate(all="ignore"):
        variance = between_classes(counts.astype(np.float32), centres)
    if not np.finfo(variance.dtype).tiny < variance.max() < np.inf:  # beyond the range of single precision
        variance = between_classes(
            counts / np.float64(counts.max()), centres / np.float64(np.abs(centres).max())
        )
    return centres[variance.argmax()]


def _is_ready(image: Any, mask: Any, hist: Any) -> bool:
    if image is None and hist is None:
        raise ValueError("give an image, or a ready histogram as hist=")
    if hist is not None and (image is not None or mask is not None):
        raise ValueError("hist= takes the place of the image and its mask; give one or the other")
    return hist is not None


def _read_histogram(hist: Any) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The counts, edges and centres of a ready histogram, in any of the forms that `hist` takes."""
    paired = isinstance(hist, tuple | list) and len(hist) == 2 and np.ndim(hist[0]) > 0
    counts = small_array(hist[0] if paired else hist, "hist")
    if counts.ndim != 1 or not ((counts >= 0) & np.isfinite(counts)).all():
        raise ValueError("the counts in hist must be a list of finite numbers that are not negative")
    if not counts.any():
        raise ValueError("hist is empty: all its counts are zero")
    if not paired:
        return counts, np.arange(len(counts) + 1), np.arange(len(counts))
    given = small_array(hist[1], "hist")
    if given.shape not in ((len(counts),), (len(counts) + 1,)) or not np.isfinite(given).all():
        raise ValueError(
            f"hist has {len(counts)} counts, so it needs as many finite centres, or one edge more"
        )
    if not (given[:-1] < given[1:]).all():
        raise ValueError("the edges or centres in hist must increase")
    if len(given) > len(counts):
        return counts, given, _midpoints(given)
    return counts, np.r_[given[0], _midpoints(given), given[-1]], given


def _midpoints(edges: NDArray[Any]) -> NDArray[Any]:
    midpoints: NDArray[Any] = edges[:-1] / 2 + edges[1:] / 2
    return midpoints


def _whole_counts(counts: NDArray[Any]) -> NDArray[np.int64]:
    """Counts as they are, or weights scaled to whole numbers."""
    if counts.dtype.kind == "f" and (counts != np.floor(counts)).any():
        counts = np.ceil(counts.astype(np.float64) / counts.sum(dtype=np.float64) * 2**50)
    if counts.sum(dtype=np.float64) >= 2**62:
        raise ValueError("the counts in hist add up to more than 2⁶²; scale them down")
    return counts.astype(np.int64)


def _grid_positions(centres: NDArray[Any]) -> NDArray[np.int64]:
    """Integer positions in proportion to the centres. Evenly spaced centres give their indices."""
    offsets = centres.astype(np.float64) - float(centres[0])
    rounding = 4 * float(np.spacing(np.abs(centres).max())) if centres.dtype.kind == "f" else 0
    if np.abs(offsets - np.linspace(0, offsets[-1], len(offsets))).max() <= rounding:
        return np.arange(len(centres))
    if offsets[-1] > _FINE_GRID or (offsets % 1).any():
        offsets = np.rint(offsets / offsets[-1] * _FINE_GRID)
    return offsets.astype(np.int64)
