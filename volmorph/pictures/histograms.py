"""A histogram with its thresholds."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.nodes.nodes import Node
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.work import Passes
from volmorph.ops.core.arguments import check_input, flag, real_number
from volmorph.ops.core.declaration import operator_of
from volmorph.ops.thresholds.histogram import check_bins, histogram
from volmorph.pictures.drawing import Need, drawn
from volmorph.pictures.styles import quantity_of
from volmorph.pictures.wording import FONT_SIZE, check_text, check_width, with_unit
from volmorph.volume import Volume, calibration_of, node_of
from volmorph.windows import ceil_div

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from volmorph.pictures.figures import Picture


def plot_histogram(
    x: Any,
    thresholds: float | Sequence[float] | None = None,
    *,
    bins: int = 256,
    mask: Any = None,
    log: bool = True,
    xlabel: str | None = None,
    title: str | None = None,
    width: float | None = None,
) -> "Figure":
    """Draw the histogram of a whole volume, which is computed at the call, and mark thresholds on it.

    Parameters
    ----------
    x : array
        A `Volume`, or any other kind of array.
    thresholds : number or sequence of numbers, optional
        The values to mark, such as those of `threshold_otsu` or `multi_threshold_otsu`.
    bins : int
        The largest number of bins. For integers of up to 16 bits, each holds equally many values.
    mask : array, optional
        Only voxels where it is not zero count.
    log : bool
        Whether the counts are on a logarithmic scale.
    xlabel, title : str, optional
        The texts below and above the panel. A distance that an operator gave is labelled with its unit.
    width : float, optional
        The width of the figure, in inches.

    Returns
    -------
    matplotlib.figure.Figure
        A notebook draws it. In a script, call its ``savefig``.

    See Also
    --------
    histogram : The counts themselves.
    plot_distribution : The same for a column of a table.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.arange(512).reshape(8, 8, 8) % 7)
    >>> figure = volmorph.plot_histogram(scan, volmorph.threshold_otsu(scan))
    >>> len(figure.axes[0].lines)
    1
    """
    return drawn(Histogram(**locals()), with_pyplot=True)


class Histogram:
    """The `Drawing` of `plot_histogram`, which takes all of its arguments."""

    def __init__(
        self, x: Any, thresholds: Any, bins: Any, mask: Any, log: Any, xlabel: Any, title: Any, width: Any
    ) -> None:
        if isinstance(thresholds, str):
            raise TypeError(
                f"thresholds must be numbers, not {thresholds!r}; pass those of threshold_otsu(x)"
            )
        given = [] if thresholds is None else thresholds if np.iterable(thresholds) else [thresholds]
        self._marks = [real_number(mark, "thresholds") for mark in given]
        self._is_log, self._bins = flag(log, "log"), check_bins(bins, "bins")
        self._arrays = [check_input(x, "x")[0], mask]
        name, unit = quantity_of(self._arrays[0])
        self._xlabel = check_text(xlabel, "xlabel") or with_unit(name or "value", unit)
        self._title, self._width = check_text(title, "title"), check_width(width)

    def needs(self) -> dict[str, Need]:
        return {"x": Need(tuple(node_of(x) for x in self._arrays if isinstance(x, Volume)), self._counted)}

    def draw(self, found: Mapping[str, Any], with_pyplot: bool) -> "Picture":
        from volmorph.pictures.figures import new_chart

        counts, edges = found["x"]
        picture, panel = new_chart(self._width, self._title, self._xlabel, "voxels", with_pyplot)
        panel.stairs(counts, edges.astype(np.float64), fill=True, color="0.55")
        if self._is_log and counts.any():
            panel.set_yscale("log")
        place = {"xycoords": panel.get_xaxis_transform(), "xytext": (0, 3), "textcoords": "offset points"}
        for mark in self._marks:
            panel.axvline(mark, color="tab:red")
            panel.annotate(f"{mark:.6g}", (mark, 1), ha="center", color="tab:red", size=FONT_SIZE, **place)
        return picture

    def _counted(self, run: Run, *nodes: Node) -> Passes[tuple[NDArray[Any], NDArray[Any]]]:
        ready, count = iter(nodes), operator_of(histogram).passes
        x, mask = (
            Volume(next(ready), calibration_of(a)) if isinstance(a, Volume) else a for a in self._arrays
        )
        if x.dtype.kind == "f" or x.dtype.itemsize > 2:
            return (yield from count(x=x, bins=self._bins, mask=mask))  # type: ignore[no-any-return]
        # Bins that hold unequally many integers would draw a comb.
        low, high = (0, 1) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        counts, _ = yield from count(x=x, bins=high - low + 1, range=(low - 0.5, high + 0.5), mask=mask)
        used = np.flatnonzero(counts) if counts.any() else np.array([-low])
        width = ceil_div(int(used[-1] + 1 - used[0]), self._bins)
        starts = np.arange(used[0], used[-1] + 1, width)
        return np.add.reduceat(counts, starts), np.append(starts, starts[-1] + width) + low - 0.5
