"""A histogram with its thresholds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.ops.core.arguments import check_input, flag, real_number
from volmorph.ops.thresholds.histogram import check_bins, histogram
from volmorph.windows import ceil_div


def plot_histogram(
    x: Any,
    thresholds: float | Sequence[float] | None = None,
    *,
    bins: int = 256,
    mask: Any = None,
    log: bool = True,
) -> Any:
    """Draw the histogram of a whole volume, which is computed at the call, and mark thresholds on it.

    Parameters
    ----------
    x : array
        Of any kind.
    thresholds : number or sequence of numbers, optional
        Such as those of `threshold_otsu` or `multi_threshold_otsu`.
    bins : int
        At most so many. For integers of up to 16 bits, each holds equally many values.
    mask : array, optional
        Only voxels where it is not zero count.
    log : bool
        Whether the counts are on a logarithmic scale.

    Returns
    -------
    matplotlib.figure.Figure
        As for `show`.
    """
    from volmorph.pictures.figures import new_picture

    given = [] if thresholds is None else thresholds if np.iterable(thresholds) else [thresholds]
    if isinstance(thresholds, str):
        raise TypeError(f"thresholds must be numbers, not {thresholds!r}; pass those of threshold_otsu(x)")
    marks = [real_number(mark, "thresholds") for mark in given]
    is_log = flag(log, "log")
    counts, edges = _counted(check_input(x, "x")[0], check_bins(bins, "bins"), mask)

    picture = new_picture((7, 3.2), with_pyplot=True, layout="constrained")
    panel = picture.add_subplot(xlabel="value", ylabel="voxels")
    panel.stairs(counts, edges.astype(np.float64), fill=True, color="0.55")
    if is_log and counts.any():
        panel.set_yscale("log")
    for mark in marks:
        panel.axvline(mark, color="tab:red")
        place: Any = {
            "xycoords": panel.get_xaxis_transform(),
            "xytext": (0, 3),
            "textcoords": "offset points",
        }
        panel.annotate(f"{mark:.6g}", (mark, 1), ha="center", color="tab:red", **place)
    panel.spines[["top", "right"]].set_visible(False)
    return picture


def _counted(x: Any, bins: int, mask: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    if x.dtype.kind == "f" or x.dtype.itemsize > 2:
        return histogram(x, bins, mask=mask)
    # Bins that hold unequally many integers would draw a comb.
    low, high = (0, 1) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    counts, _ = histogram(x, high - low + 1, (low - 0.5, high + 0.5), mask)
    used = np.flatnonzero(counts) if counts.any() else np.array([-low])
    width = ceil_div(int(used[-1] + 1 - used[0]), bins)
    starts = np.arange(used[0], used[-1] + 1, width)
    return np.add.reduceat(counts, starts), np.append(starts, starts[-1] + width) + low - 0.5
