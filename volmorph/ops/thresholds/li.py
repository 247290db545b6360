"""Li's threshold, by the iteration of Li and Tam on a histogram."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import DType
from volmorph.kernels.histogram.key_bins import KeyBins, keys_of, values_at
from volmorph.ops.core import gives
from volmorph.ops.core.arguments import real_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.thresholds.entries import PooledAxes, for_each_entry
from volmorph.ops.thresholds.grey_levels import (
    MOST_INTEGERS,
    USUAL_INTEGERS,
    GreyLevels,
    given_levels,
    is_histogram_given,
    levels_of,
)
from volmorph.ops.thresholds.parameters import Image, Inside, ReadyHistogram
from volmorph.ops.thresholds.value_counts import ValueCounts

_OCTAVE_BITS, _FRACTION_BITS = 5, 11
"""Floats are counted by their height above the least, in 32 octaves of 2,048 bins."""


@operator(gives.NUMBER, {}, {"image": lambda x: (x >> 8).astype(np.uint8), "mask": ..., "axes": (1, 2)})
def threshold_li(
    image: Image = None,
    mask: Inside = None,
    *,
    tolerance: float | None = None,
    initial_guess: float | None = None,
    hist: ReadyHistogram = None,
    axes: PooledAxes = None,
) -> Passes[Any]:
    """Find Li's threshold, which minimises the cross-entropy between the image and its two class means.

    It is computed at the call, and the foreground is ``image > threshold``. For integers it is scikit-image's
    value. For floats scikit-image iterates over the voxels, and this over a histogram whose bins are at most
    0.05% as wide as their distance from the least value. So it takes two passes, and typically agrees to 0.1%
    of the threshold's distance from the least value.

    {parameters}
    tolerance : number, optional
        The iteration ends with a step no longer than this. By default it is 0.5 for integers, and half
        the least gap between two values for floats.
    initial_guess : number, optional
        Where the iteration starts, between the least and the greatest value. By default the mean.

    Returns
    -------
    NumPy scalar, or with `axes` an array
        A float; for constant data, its value.

    See Also
    --------
    binarize : Finds the threshold and applies it, with ``threshold="li"``.
    threshold_otsu : For two classes of similar size and spread.
    threshold_triangle : For a few bright objects on a large background.

    References
    ----------
    Li and Tam, "An iterative algorithm for minimum cross entropy thresholding", 1998.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.uint8([1, 2, 3, 7, 8, 9]))
    >>> print(volmorph.threshold_li(scan).round(3))
    4.083
    """
    if tolerance is not None and not 0 <= real_number(tolerance, "tolerance") < math.inf:
        raise ValueError(f"tolerance={tolerance} must be finite and not negative")
    guess = None if initial_guess is None else real_number(initial_guess, "initial_guess")

    def iterated(low: Any, counts: NDArray[Any], heights: NDArray[np.float64], step: float) -> np.float64:
        if guess is not None and not 0 < guess - low.item() < heights[-1]:
            raise ValueError(
                f"initial_guess={guess} must lie between the least and the greatest value, {low} and "
                f"{low.item() + heights[-1]:.7g}"
            )
        start = None if guess is None else guess - low.item()
        return np.float64(_iterate(counts, heights, start, float(tolerance or step)) + float(low))

    def of_levels(levels: GreyLevels) -> Any:
        if len(levels.counts) == 1:
            return levels.centres[0]
        occupied = np.flatnonzero(levels.counts)
        heights = levels.positions[occupied].astype(np.float64) - float(levels.positions[0])
        step = 0.5 if levels.centres.dtype.kind in "iub" else np.diff(heights).min() / 2
        return iterated(levels.centres[0], levels.counts[occupied], heights, step)

    def find(valid: ValueCounts) -> Passes[Any]:
        low, high = yield from valid.extremes()
        is_float = valid.dtype.kind == "f"
        if valid.is_narrow:
            values, counts = yield from valid.values()
            return of_levels(GreyLevels(counts, values, values))
        if low == high or (not is_float and int(high) - int(low) < MOST_INTEGERS):
            return of_levels((yield from levels_of(valid, 0)))
        counts, heights, gap = yield from _count_heights(valid, low, high)
        found = iterated(low, counts, heights, gap / 2 if is_float else 0.5)
        return valid.dtype.type(found) if is_float else found

    if is_histogram_given(image, mask, hist, axes):
        return of_levels(given_levels(hist))
    return (
        yield from for_each_entry(find, ValueCounts(image, mask, ("image", "mask")), axes, USUAL_INTEGERS)
    )


def _count_heights(
    valid: ValueCounts, low: Any, high: Any
) -> Passes[tuple[NDArray[Any], NDArray[np.float64], float]]:
    """Return the counts and the heights above `low` of the occupied bins, and the least gap between two.

    The criterion takes logarithms of heights, so bins are as fine near the least value as floats are.
    """
    fits_single = valid.dtype == np.float32 and float(high) - float(low) < float(np.finfo(np.float32).max)
    real: DType = np.dtype(np.float32 if fits_single else np.float64)
    if not 0 < float(high) - float(low) < math.inf:
        raise ValueError(
            f"the range from {low} to {high} cannot be cut into bins in double precision; "
            "clip or rescale the image"
        )
    least = real.type(low)
    zero, top = keys_of(np.array([0, real.type(high) - least], real))
    shift, width = int(np.finfo(real).nmant) - _FRACTION_BITS, _OCTAVE_BITS + _FRACTION_BITS
    start = max(((int(top) >> shift) + 1 - 2**width) << shift, int(zero))
    # The key before that of zero is that of -0.0.
    bins = KeyBins(np.array([start], zero.dtype), shift, width, int(zero) - 1, int(top), True)
    counts = yield from valid.key_counts(bins, least)
    occupied = np.flatnonzero(counts)
    firsts = bins.starts + (occupied.astype(zero.dtype) << shift)
    heights = values_at(np.minimum(firsts + 2 ** (shift - 1), top), real).astype(np.float64)
    edges = values_at(firsts, real).astype(np.float64)
    heights[0] = edges[0] = 0
    return counts[occupied], heights, float(np.diff(edges).min(initial=heights[-1]))


def _iterate(
    counts: NDArray[Any], heights: NDArray[np.float64], start: float | None, tolerance: float
) -> float:
    """Move a threshold to the logarithmic mean of its two classes' means, until it rests."""
    # A power of two keeps the sums of large values within range.
    unit = 2.0 ** max(math.frexp(heights[-1])[1] - 900, 0)
    weights = counts.astype(np.float64)
    masses = weights * (heights / unit)
    below = masses.cumsum() / weights.cumsum() * unit
    above = (masses[::-1].cumsum() / weights[::-1].cumsum() * unit)[::-1]
    threshold, before = below[-1] if start is None else start, -2 * tolerance
    # It moves one way only, and rests once its classes stay the same.
    for _ in range(len(counts) + 1):
        first = min(int(heights.searchsorted(threshold, "right")), len(counts) - 1)
        background, foreground = below[first - 1], above[first]
        if abs(threshold - before) <= tolerance or background == 0:
            break
        before, threshold = threshold, (background - foreground) / (np.log(background) - np.log(foreground))
    return float(threshold)
