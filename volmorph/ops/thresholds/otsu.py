"""Otsu's thresholds ("A threshold selection method from gray-level histograms", 1979)."""

from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.passes.work import Passes
from volmorph.ops.core import gives
from volmorph.ops.core.arguments import whole_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.thresholds.entries import PooledAxes, for_each_entry
from volmorph.ops.thresholds.grey_levels import chosen_centre, is_histogram_given, read_histogram
from volmorph.ops.thresholds.histogram import check_bins, in_equal_bins
from volmorph.ops.thresholds.parameters import BinCount, Image, Inside, ReadyHistogram
from volmorph.ops.thresholds.value_counts import ValueCounts

MOST_CLASSES = 256
_FINE_GRID = 2**24


@overload
def multi_threshold_otsu(
    image: Image = None,
    classes: int = 2,
    num_bins: int = 1024,
    valid_mask: Inside = None,
    *,
    hist: ReadyHistogram = None,
    axes: None = None,
) -> list[float]: ...
@overload
def multi_threshold_otsu(
    image: Image = None,
    classes: int = 2,
    num_bins: int = 1024,
    valid_mask: Inside = None,
    *,
    hist: ReadyHistogram = None,
    axes: PooledAxes,
) -> Any: ...
@operator(gives.NUMBERS, {"classes": 3, "num_bins": 32})
def multi_threshold_otsu(
    image: Image = None,
    classes: int = 2,
    num_bins: int = 1024,
    valid_mask: Inside = None,
    *,
    hist: ReadyHistogram = None,
    axes: PooledAxes = None,
) -> Passes[Any]:
    """Find the thresholds that divide the voxels into several classes, by Otsu's method.

    They give the least variance within the classes, exactly, on a histogram of the finite voxels inside a
    mask. They are computed at the call.

    {parameters}
    classes : int
        The number of classes, from 2 to 256.
    num_bins : int
        The number of bins in the histogram, which spans the finite values inside the mask.

    Returns
    -------
    list of float
        ``classes - 1`` increasing bin edges. A value that equals a threshold is in the class above it, as
        in `classify`. Where empty bins lie between two classes, the threshold is the lowest edge that parts
        them. With `axes` the result is an array, with the thresholds along its first axis.

    See Also
    --------
    classify : Applies the thresholds.
    class_statistics : The size and the mean of each class.
    threshold_otsu : One threshold, with scikit-image's value.

    References
    ----------
    Otsu, "A threshold selection method from gray-level histograms", 1979.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.uint8([0, 1, 10, 11, 19, 20]))
    >>> volmorph.multi_threshold_otsu(scan, classes=3, num_bins=10)
    [2.0, 12.0]
    """
    classes = whole_number(classes, "classes", 2)
    if classes > MOST_CLASSES:
        raise ValueError(f"classes={classes} is over the limit of {MOST_CLASSES}; 2 to 5 is usual")
    if is_histogram_given(image, valid_mask, hist, axes):
        return _best_edges(*read_histogram(hist), classes)
    if (bins := check_bins(num_bins, "num_bins")) < classes:
        raise ValueError(f"num_bins={num_bins} is fewer than classes={classes}; give at least a bin for each")

    def find(valid: ValueCounts) -> Passes[list[float]]:
        low, high = yield from valid.extremes(bins)
        if low == high:
            raise ValueError(f"only one bin is occupied, too few for {classes} classes: all values are {low}")
        counts, edges = yield from in_equal_bins(valid, bins)
        return _best_edges(counts, edges, np.arange(len(counts)), classes)

    return (
        yield from for_each_entry(find, ValueCounts(image, valid_mask, ("image", "valid_mask")), axes, bins)
    )


@operator(gives.NUMBER)
def threshold_otsu(
    image: Image = None,
    nbins: BinCount = 256,
    mask: Inside = None,
    *,
    hist: ReadyHistogram = None,
    axes: PooledAxes = None,
) -> Passes[Any]:
    """Find Otsu's threshold, which gives the least variance within the foreground and the background.

    It is computed at the call, from the finite voxels inside a mask, and the foreground is
    ``image > threshold``. To give exactly scikit-image's value, the search runs in single precision, as it
    does there; `multi_threshold_otsu` finds the exact optimum.

    {parameters}

    Returns
    -------
    NumPy scalar, or with `axes` an array
        The centre of the last bin of the background; for constant data, its value.

    See Also
    --------
    binarize : Finds the threshold and applies it.
    multi_threshold_otsu : The thresholds between more than two classes.
    threshold_li : A threshold of least cross-entropy, which is often lower.
    threshold_triangle : For a few bright objects on a large background.
    threshold_sauvola : A threshold for each voxel, for an uneven background.

    References
    ----------
    Otsu, "A threshold selection method from gray-level histograms", 1979.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> fading = volmorph.asvolume(np.uint8([[10, 20, 80, 90], [1, 2, 8, 9]]), axes="tx")
    >>> print(volmorph.threshold_otsu(fading))
    20
    >>> volmorph.threshold_otsu(fading, axes="x").tolist()  # one for each time
    [[20], [2]]
    """
    return (yield from chosen_centre(_best_bin, image, nbins, mask, hist, axes))


def _best_edges(
    counts: NDArray[Any], edges: NDArray[Any], centres: NDArray[Any], classes: int
) -> list[float]:
    occupied = np.flatnonzero(counts)
    if len(occupied) < classes:
        raise ValueError(
            f"only {len(occupied)} of the {len(counts)} bins are occupied, too few for {classes} classes; "
            "ask for fewer classes, or use more bins"
        )
    positions = _grid_positions(centres)[occupied]
    if (np.diff(positions) == 0).any():
        raise ValueError("the bins of hist are too uneven: some lie within 2⁻²⁴ of its range of each other")
    # numba is slow to import, and a plan does not need it.
    from volmorph.kernels.histogram.cpu.otsu import partition

    cuts = partition(_whole_counts(counts[occupied]), positions, classes)
    return [float(edges[occupied[cut - 1] + 1]) for cut in cuts]


def _best_bin(counts: NDArray[Any], centres: NDArray[Any]) -> Any:
    """Return the bin of greatest between-class variance. Empty bins cannot win, and are dropped."""
    from volmorph.kernels.histogram.cpu.otsu import between_classes

    occupied = np.flatnonzero(counts)
    counts, centres = counts[occupied], centres[occupied]
    with np.errstate(all="ignore"):
        variance = between_classes(counts.astype(np.float32), centres)
    if not np.finfo(variance.dtype).tiny < variance.max() < np.inf:  # beyond the range of single precision
        variance = between_classes(
            counts / np.float64(counts.max()), centres / np.float64(np.abs(centres).max())
        )
    return occupied[variance.argmax()]


def _whole_counts(counts: NDArray[Any]) -> NDArray[np.int64]:
    """Return whole counts as they are, and scale fractional ones to whole numbers."""
    if counts.dtype.kind == "f" and (counts != np.floor(counts)).any():
        counts = np.ceil(counts.astype(np.float64) / counts.sum(dtype=np.float64) * 2**50)
    if counts.sum(dtype=np.float64) >= 2**62:
        raise ValueError("the counts in hist add up to more than 2⁶²; scale them down")
    return counts.astype(np.int64)


def _grid_positions(centres: NDArray[Any]) -> NDArray[np.int64]:
    """Return integer positions in proportion to the centres. Evenly spaced centres give their indices."""
    offsets = centres.astype(np.float64) - float(centres[0])
    rounding = 4 * float(np.spacing(np.abs(centres).max())) if centres.dtype.kind == "f" else 0
    if np.abs(offsets - np.linspace(0, offsets[-1], len(offsets))).max() <= rounding:
        return np.arange(len(centres))
    if offsets[-1] > _FINE_GRID or (offsets % 1).any():
        offsets = np.rint(offsets / offsets[-1] * _FINE_GRID)
    return offsets.astype(np.int64)
