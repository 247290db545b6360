"""`plot_distribution`: the sizes of objects, or any other column of their table, for one or many samples."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from volmorph.ops.core.arguments import flag, whole_number
from volmorph.pictures import colours
from volmorph.pictures.drawing import Need, drawn
from volmorph.pictures.layers import LegendEntry
from volmorph.pictures.series import Column, name_series, series_of
from volmorph.pictures.tables import named_tables, stem
from volmorph.pictures.wording import check_limits, check_text, check_width, unit_text, with_unit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from volmorph.pictures.figures import Picture

Numbers = NDArray[np.float64]
_BINNED = ("start", "stop", "voxels")
"""The columns of `size_distribution`, and of a recipe's step `histogram`."""
_MOST_BINS = 1000


def plot_distribution(
    table: Any,
    column: str | None = None,
    *,
    weight: str = "number",
    by: str | Sequence[str] | None = None,
    bins: int | None = None,
    limits: Sequence[float] | None = None,
    cumulative: bool = False,
    log_x: bool = False,
    xlabel: str | None = None,
    ylabel: str | None = None,
    title: str | None = None,
    width: float | None = None,
) -> "Figure":
    """Draw the size distribution of a table's objects, or that of any column, for one or several samples.

    Each curve is in percent of its own sample, and the legend gives its number of rows and its median. Rows
    whose value is not finite are left out. Of a file, only the columns that are drawn are held in memory.

    Parameters
    ----------
    table : table or mapping
        A DataFrame such as that of `measure`, a mapping of columns, or the path of a CSV or Parquet file. A
        mapping from names to tables draws them together. The table of `size_distribution`, or of a recipe's
        step ``histogram``, is drawn in its own bins.
    column : str, optional
        The column to draw, by default ``equivalent_diameter``. The unit that `named_columns` adds to a name
        may be left out.
    weight : str
        ``"number"`` counts each row once, and ``"volume"`` by its volume, as a sieve does. Any other column
        serves too, such as the ``"length"`` of branches.
    by : str or sequence of str, optional
        The columns whose values tell the curves apart. By default ``sample``, if there is one. An empty list
        pools all rows.
    bins : int, optional
        The number of bins, which by default grows with the rows. Whole numbers get bins of a whole width.
    limits : (low, high), optional
        The range that is drawn. Rows outside it still count toward the percentages and the median.
    cumulative : bool
        Whether to draw the share up to each value, which needs no bins.
    log_x : bool
        Whether the values are on a logarithmic scale, which shows only the positive ones.
    xlabel, ylabel, title : str, optional
        The texts of the figure. By default the axes are labelled with the column and its unit.
    width : float, optional
        The width of the figure, in inches.

    Returns
    -------
    matplotlib.figure.Figure
        A notebook draws it. In a script, call its ``savefig``.

    See Also
    --------
    measure, size_distribution, plot_profile, plot_histogram

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> labels = volmorph.asvolume(np.array([[[1, 0, 2, 2, 0, 3]]]), spacing="2um")
    >>> figure = volmorph.plot_distribution(volmorph.measure(labels), weight="volume")
    >>> figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()
    ('equivalent diameter (µm)', 'share by volume (%)')
    """
    return drawn(Distribution(**locals()), with_pyplot=True)


class Distribution:
    """The `Drawing` of `plot_distribution`, which takes all of its arguments."""

    def __init__(self, **arguments: Any) -> None:
        given = SimpleNamespace(**arguments)
        tables, name = named_tables(given.table), check_text(given.column, "column")
        first, weight = next(iter(tables.values())), check_text(given.weight, "weight") or "number"
        self._is_cumulative, self._is_log = flag(given.cumulative, "cumulative"), flag(given.log_x, "log_x")
        self._bins = None if given.bins is None else whole_number(given.bins, "bins")
        if self._bins is not None and not 1 <= self._bins <= _MOST_BINS:
            raise ValueError(f"bins={given.bins!r} must be from 1 to {_MOST_BINS:,}")
        self._limits = None if given.limits is None else check_limits(given.limits)
        if self._is_log and self._limits and self._limits[0] <= 0:
            raise ValueError(f"limits={given.limits!r} must be positive with log_x")
        self._is_binned = name is None and all(map(first.find, _BINNED))
        if self._is_binned:
            if self._bins is not None or weight not in ("number", "volume"):
                raise ValueError(
                    "the table is a histogram of voxels already, so it takes no bins and no weight"
                )
            columns, weight = [Column("table", [each]) for each in _BINNED], "volume"
            xlabel = with_unit("size" if first.find("volume") else "value", columns[0].unit(tables))
        else:
            columns = [Column("column", [name or "equivalent_diameter"])]
            if weight != "number":
                columns.append(
                    Column("weight", ["volume", "area", "voxels"] if weight == "volume" else [weight])
                )
            xlabel = columns[0].label(tables)
        self._series, self._unit = (
            series_of(tables, columns, given.by, self._is_binned),
            columns[0].unit(tables),
        )
        if weight != "number" and any((own[-1] < 0).any() for own in self._series.values()):
            raise ValueError(f"weight={weight!r} has negative values; choose a size such as 'volume'")
        ylabel = f"{'cumulative ' * self._is_cumulative}share by {stem(weight).replace('_', ' ')} (%)"
        self._labels = (
            check_text(given.xlabel, "xlabel") or xlabel,
            check_text(given.ylabel, "ylabel") or ylabel,
        )
        self._title, self._width = check_text(given.title, "title"), check_width(given.width)

    def needs(self) -> dict[str, Need]:
        return {}

    def draw(self, found: Mapping[str, Any], with_pyplot: bool) -> "Picture":
        from volmorph.pictures.figures import new_chart

        picture, panel = new_chart(self._width, self._title, *self._labels, with_pyplot)
        rows = {} if self._is_binned else {name: _sorted(*own) for name, own in self._series.items()}
        edges = self._edges([values for values, _ in rows.values()])
        entries = []
        for (name, own), colour in zip(
            self._series.items(), colours.distinct(len(self._series)), strict=True
        ):
            if self._is_binned:
                line, facts = self._draw_bins(panel, colour, *own)
            else:
                line, facts = self._draw_rows(panel, colour, *rows[name], edges)
            entries.append((line, ": ".join(filter(None, (name, facts)))))
        if self._is_log:
            _set_logarithmic(panel, self._limits)
        elif not self._is_binned and (edges % 1 == 0.5).all():
            panel.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        panel.set(xlim=self._limits, ylim=(0, 102 if self._is_cumulative else None))
        if self._is_cumulative:
            panel.grid(color="0.9")
        name_series(picture, entries)
        return picture

    def _draw_rows(
        self, panel: Any, colour: Any, values: Numbers, weights: Numbers, edges: Numbers
    ) -> LegendEntry:
        shares = 100 * weights / (weights.sum() or 1)
        total = np.cumsum(shares)
        facts = f"n = {len(values):,}"
        if weights.any():
            # As for equal weights, the median lies between two values that split the whole evenly.
            middle = values[np.searchsorted(total, [50 - 1e-9, 50 + 1e-9])].mean()
            facts += self._median(middle)
        if self._is_cumulative:
            x, y = np.r_[values[:1], values], np.r_[total[:1] * 0, total]
            return panel.plot(x, y, drawstyle="steps-post", color=colour, lw=1.5)[0], facts
        return self._stairs(panel, colour, np.histogram(values, edges, weights=shares)[0], edges), facts

    def _draw_bins(
        self, panel: Any, colour: Any, starts: Numbers, stops: Numbers, counts: Numbers
    ) -> LegendEntry:
        if (starts[1:] < starts[:-1]).any():
            raise ValueError("the table holds several histograms, which cannot be pooled; leave by out")
        shares, edges = (
            100 * counts / (counts.sum() or 1),
            np.r_[starts, stops[-1:]] if len(starts) else np.ones(1),
        )
        facts = f"{int(counts.sum()):,} voxels"
        if counts.any():  # The voxels are taken to be spread evenly over each bin.
            facts += self._median(np.interp(50, np.r_[0, np.cumsum(shares)], edges))
        if self._is_cumulative:
            return panel.plot(edges, np.r_[0, np.cumsum(shares)], color=colour, lw=1.5)[0], facts
        return self._stairs(panel, colour, shares, edges), facts

    def _median(self, value: float) -> str:
        number = f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"
        return f", median {number} {unit_text(self._unit)}".rstrip()

    def _stairs(self, panel: Any, colour: Any, shares: Numbers, edges: Numbers) -> Any:
        is_alone = len(self._series) == 1
        return panel.stairs(shares, edges, fill=is_alone, color=colour, lw=0 if is_alone else 1.5)

    def _edges(self, series: Sequence[Numbers]) -> Numbers:
        """Return the edges of the bins, which all samples share."""
        values = np.concatenate([np.empty(0), *series])
        values = values[values > 0] if self._is_log else values
        low, high = self._limits or ((values.min(), values.max()) if len(values) else (1.0, 1.0))
        count = self._bins or int(np.clip(2 * np.cbrt(len(values) / max(len(series), 1)) + 3, 5, 60))
        if self._is_log:
            return np.geomspace(*((low, high) if low < high else (low / 2, low * 2)), count + 1)
        if (values == np.round(values)).all() and max(-low, high) < 2**50:
            low, high = np.ceil(low), max(np.floor(high), np.ceil(low))
            step = np.ceil((high - low + 1) / (self._bins or max(count, 30 * (high - low < 30))))
            return np.asarray(np.arange(low, high + step + 1, step)[: int((high - low) // step) + 2] - 0.5)
        spare = 0 if high - low > 1e-9 * abs(high) else abs(high) / 20
        return np.linspace(low - spare, high + spare, count + 1)


def _sorted(values: Numbers, weights: Numbers | None = None) -> tuple[Numbers, Numbers]:
    weights = np.ones(len(values)) if weights is None else weights
    kept = np.flatnonzero(np.isfinite(values) & np.isfinite(weights))
    kept = kept[np.argsort(values[kept])]
    return values[kept], weights[kept]


def _set_logarithmic(panel: Any, limits: tuple[float, float] | None) -> None:
    """Make the horizontal axis logarithmic. Over a narrow range, its ticks are plain numbers."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    if limits is None and not panel.dataLim.x1 > 0:
        panel.set_xlim(1, 10)
    panel.set_xscale("log")
    low, high = limits or panel.get_xlim()
    if high / low < 1000:
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high / low > 6 else MaxNLocator(5))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter(NullFormatter())
