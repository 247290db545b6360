"""The histograms of grey levels on which thresholds are sought, counted from voxels or given as `hist`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.passes.work import Passes
from volmorph.ops.core.arguments import small_array
from volmorph.ops.thresholds.entries import for_each_entry
from volmorph.ops.thresholds.histogram import check_bins, in_equal_bins
from volmorph.ops.thresholds.value_counts import ValueCounts

MOST_INTEGERS = 2**22
"""Integer data gets a bin for each value while its range is no longer than this."""
USUAL_INTEGERS = 2**17
"""The range that wide integers are expected to have, when it is decided how many entries share a pass."""


class GreyLevels(NamedTuple):
    """A histogram whose first and last bins are occupied."""

    counts: NDArray[Any]
    centres: NDArray[Any]
    positions: NDArray[Any]
    """What a search computes with: the centres, or their indices if floats could not tell them apart."""


Choose = Callable[[NDArray[Any], NDArray[Any]], Any]
"""A method: it takes the counts and positions of two or more bins, and gives the background's last bin."""


def chosen_centre(choose: Choose, image: Any, nbins: Any, mask: Any, hist: Any, axes: Any) -> Passes[Any]:
    """Return the centre of the bin that a method chooses, given the arguments that the methods share."""

    def centre(levels: GreyLevels) -> Any:
        return levels.centres[choose(levels.counts, levels.positions) if len(levels.counts) > 1 else 0]

    def find(entry: ValueCounts) -> Passes[Any]:
        return centre((yield from levels_of(entry, bins)))

    if is_histogram_given(image, mask, hist, axes):
        return centre(given_levels(hist))
    bins, valid = max(check_bins(nbins, "nbins"), 2), ValueCounts(image, mask, ("image", "mask"))
    expected = bins if valid.dtype.kind == "f" else max(bins, USUAL_INTEGERS)
    return (yield from for_each_entry(find, valid, axes, expected))


def levels_of(valid: ValueCounts, bins: int) -> Passes[GreyLevels]:
    """Count the voxels in a bin for each integer, or else in so many equal bins. Constant data has one."""
    low, high = extremes = yield from valid.extremes(bins if valid.dtype.kind == "f" else 0)
    if low == high:
        return GreyLevels(np.ones(1, np.int64), extremes[:1], extremes[:1])
    if valid.dtype.kind not in "iu" or int(high) - int(low) >= MOST_INTEGERS:
        counts, edges = yield from in_equal_bins(valid, bins)
        return GreyLevels(counts, centres := midpoints(edges), centres)
    steps = np.arange(int(high) - int(low) + 1)
    if valid.is_narrow:
        values, occurring = yield from valid.values()
        counts = np.zeros_like(steps)
        counts[values.astype(np.int64) - int(low)] = occurring
        return GreyLevels(counts, centres := steps + int(low), centres)
    if valid.entries_in_pass > 1:
        valid.require_memory_for(len(steps))
    centres = np.add(low, steps, dtype=f"{valid.dtype.kind}8", casting="unsafe")
    if max(-int(low), int(high)) >= 2**53:
        return GreyLevels((yield from valid.counts(np.r_[centres, centres[-1:]])), centres, steps)
    counts = yield from valid.counts(np.r_[centres, centres[-1:] + 1])
    return GreyLevels(counts, centres := centres.astype(np.int64), centres)


def given_levels(hist: Any) -> GreyLevels:
    """Return the histogram `hist` without the empty bins at its ends."""
    counts, _, centres = read_histogram(hist)
    first, last = np.flatnonzero(counts)[[0, -1]]
    return GreyLevels(counts[first : last + 1], centres := centres[first : last + 1], centres)


def is_histogram_given(image: Any, mask: Any, hist: Any, axes: Any) -> bool:
    """Whether the call gives a histogram in the place of an image."""
    if image is None and hist is None:
        raise ValueError("give an image, or a ready histogram as hist=")
    if hist is not None and (image is not None or mask is not None):
        raise ValueError("hist= takes the place of the image and its mask; give one or the other")
    if hist is not None and axes is not None:
        raise ValueError(f"axes={axes!r} needs an image; hist= is one histogram, and gives one result")
    return hist is not None


def read_histogram(hist: Any) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the counts, edges and centres of a histogram, in any of the forms that `hist` takes."""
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
        return counts, given, midpoints(given)
    return counts, np.r_[given[0], midpoints(given), given[-1]], given


def midpoints(edges: NDArray[Any]) -> NDArray[Any]:
    found: NDArray[Any] = edges[:-1] / 2 + edges[1:] / 2
    return found
