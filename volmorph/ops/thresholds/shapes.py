"""Thresholds that follow from the shape of a histogram: the triangle, Yen's and ISODATA.

scikit-image searches the last two in single precision. Its choice is kept while double precision agrees
that it is nearly as good. With billions of voxels it no longer is: single precision loses rare values.
"""

import functools
import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.passes.work import Passes
from volmorph.ops.core import gives, roles
from volmorph.ops.core.arguments import flag
from volmorph.ops.core.declaration import operator
from volmorph.ops.thresholds.entries import PooledAxes
from volmorph.ops.thresholds.grey_levels import chosen_centre
from volmorph.ops.thresholds.parameters import BinCount, Image, Inside, ReadyHistogram

_YEN_SLACK = 0.01
"""How far the criterion, which is a logarithm, may lie below its maximum."""
_ISODATA_SLACK = 1e-3
"""The share of the range by which a threshold may miss the middle between its two means."""


@operator(gives.NUMBER, {}, {"image": lambda x: (x >> 8).astype(np.uint8), "mask": ..., "axes": (1, 2)})
def threshold_triangle(
    image: Image = None,
    nbins: BinCount = 256,
    mask: Inside = None,
    *,
    hist: ReadyHistogram = None,
    axes: PooledAxes = None,
) -> Passes[Any]:
    """Find the triangle threshold, at the foot of the histogram's peak.

    It is the bin that lies farthest below the line from the peak to the end of the longer tail. That suits a
    few bright objects on a large background. It is computed at the call, and the foreground is
    ``image > threshold``.

    {parameters}

    Returns
    -------
    NumPy scalar, or with `axes` an array
        The centre of a bin, as in scikit-image; for constant data, its value.

    See Also
    --------
    binarize : Finds the threshold and applies it, with ``threshold="triangle"``.
    threshold_otsu : For two classes of similar size and spread.
    threshold_yen : Another method for a small foreground.

    References
    ----------
    Zack, Rogers and Latt, "Automatic measurement of sister chromatid exchange frequency", 1977.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.uint8([1, 2, 2, 2, 2, 2, 2, 3, 3, 4, 6, 9]))
    >>> print(volmorph.threshold_triangle(scan))
    5
    """
    return (yield from chosen_centre(_foot_of_peak, image, nbins, mask, hist, axes))


@operator(gives.NUMBER, {}, {"image": lambda x: x.astype(np.float32), "axes": (1, 2)})
def threshold_yen(
    image: Image = None,
    nbins: BinCount = 256,
    mask: Inside = None,
    *,
    hist: ReadyHistogram = None,
    axes: PooledAxes = None,
) -> Passes[Any]:
    """Find Yen's threshold, which maximises the entropic correlation of the two classes.

    It is computed at the call, and the foreground is ``image > threshold``. It is scikit-image's value,
    unless the single precision of that search misses the maximum by more than 1%, as with billions of voxels.
    Then it is the maximum.

    {parameters}

    Returns
    -------
    NumPy scalar, or with `axes` an array
        The centre of the last bin of the background; for constant data, its value.

    See Also
    --------
    binarize : Finds the threshold and applies it, with ``threshold="yen"``.
    threshold_otsu : For two classes of similar size and spread.
    threshold_triangle : For a few bright objects on a large background.

    References
    ----------
    Yen, Chang and Chang, "A new criterion for automatic multilevel thresholding", 1995.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.uint8([1, 2, 3, 7, 8, 9]))
    >>> print(volmorph.threshold_yen(scan))
    3
    """
    return (yield from chosen_centre(_most_correlated, image, nbins, mask, hist, axes))


@operator(gives.NUMBER, {}, {"image": lambda x: x.astype(np.float32), "nbins": 64})
def threshold_isodata(
    image: Image = None,
    nbins: BinCount = 256,
    return_all: Annotated[bool, roles.Switch(gives.NUMBERS)] = False,
    mask: Inside = None,
    *,
    hist: ReadyHistogram = None,
    axes: PooledAxes = None,
) -> Passes[Any]:
    """Find the ISODATA threshold, which is the least that lies midway between the means of its two classes.

    It is computed at the call, and the foreground is ``image > threshold``. It is scikit-image's value,
    unless the single precision of that search finds none, or misses the middle by more than 0.1% of the
    range. Then it is found in double precision.

    {parameters}
    return_all : bool
        Whether to give every such threshold, in an array. It does not go with `axes`.

    Returns
    -------
    NumPy scalar, or with `axes` an array
        The centre of the last bin of the background; for constant data, its value.

    See Also
    --------
    binarize : Finds the threshold and applies it, with ``threshold="isodata"``.
    threshold_otsu : The threshold of least variance, which is often close to this one.
    threshold_li : A similar iteration that takes logarithms.

    References
    ----------
    Ridler and Calvard, "Picture thresholding using an iterative selection method", 1978.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.uint8([1, 2, 3, 7, 8, 9]))
    >>> print(volmorph.threshold_isodata(scan))
    5
    """
    if (every := flag(return_all, "return_all")) and axes is not None:
        raise ValueError("return_all=True does not go with axes=, since entries differ in how many they have")
    found = yield from chosen_centre(functools.partial(_midway, every), image, nbins, mask, hist, axes)
    return np.atleast_1d(found) if every else found


def _foot_of_peak(counts: NDArray[Any], _: NDArray[Any]) -> int:
    last, peak = len(counts) - 1, int(counts.argmax())
    is_mirrored = peak < last - peak
    tail = counts[:peak:-1] if is_mirrored else counts[:peak]
    height = counts[peak].item()
    length = math.sqrt(height * height + len(tail) ** 2)
    below_line = height / length * np.arange(len(tail)) - len(tail) / length * tail
    return last - int(below_line.argmax()) if is_mirrored else int(below_line.argmax())


def _most_correlated(counts: NDArray[Any], _: NDArray[Any]) -> int:
    def correlation(shares: NDArray[Any], above: NDArray[Any]) -> NDArray[Any]:
        squares = (shares**2).cumsum()[:-1] * _sums_above(shares**2)
        found: NDArray[Any] = np.log(1 / squares * (shares.cumsum()[:-1] * above) ** 2)
        return found

    with np.errstate(all="ignore"):
        single = counts.astype(np.float32)
        single /= single.sum()
        chosen = int(correlation(single, 1 - single.cumsum()[:-1]).argmax())
        double = counts / counts.sum(dtype=np.float64)
        exact = correlation(double, _sums_above(double))
    best = int(np.nanargmax(exact))
    return chosen if exact[chosen] >= exact[best] - _YEN_SLACK else best


def _midway(every: bool, counts: NDArray[Any], centres: NDArray[Any]) -> Any:
    """Return the first bin, or `every` one, whose centre is the last not above the middle of its means."""
    scale = max(abs(float(centres[0])), abs(float(centres[-1])))
    # A power of two keeps sums within range, and changes no rounding.
    offsets = np.ldexp(centres.astype(np.float64), -math.frexp(scale)[1])
    offsets -= offsets[0]
    weights, widths = counts.astype(np.float64), np.diff(offsets)
    lower = (weights * offsets).cumsum()[:-1] / weights.cumsum()[:-1]
    exact = (lower + _sums_above(weights * offsets) / _sums_above(weights)) / 2 - offsets[:-1]

    with np.errstate(all="ignore"):
        single = counts.astype(np.float32)
        voxels, sums = single.cumsum(), (single * centres).cumsum()
        middles = (sums[:-1] / voxels[:-1] + (sums[-1] - sums[:-1]) / (voxels[-1] - voxels[:-1])) / 2
        gaps = middles - centres[:-1]
        found = np.flatnonzero((gaps >= 0) & (gaps < centres[1] - centres[0]))
    slack = _ISODATA_SLACK * offsets[-1]
    found = found[(exact[found] >= -slack) & (exact[found] < widths[found] + slack)]
    if not len(found):
        # The middle never falls, starts above the first centre and ends below the last. So it crosses them.
        is_below_next = np.r_[(exact < widths)[:-1], True]
        found = np.flatnonzero(is_below_next & np.r_[True, ((exact >= 0) | ~np.roll(is_below_next, 1))[1:]])
    return found if every else found[0]


def _sums_above(terms: NDArray[Any]) -> NDArray[Any]:
    """For each bin but the last, return the sum of those after it."""
    sums: NDArray[Any] = terms[:0:-1].cumsum()[::-1]
    return sums
