"""`plot_profile`: one column of a table along another, for one or many samples."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from volmorph.pictures import colours
from volmorph.pictures.drawing import Need, drawn
from volmorph.pictures.series import Column, name_series, series_of
from volmorph.pictures.tables import named_tables
from volmorph.pictures.wording import check_limits, check_text, check_width

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from volmorph.pictures.figures import Picture

_FEW = 30
"""In a curve of up to so many rows, each row gets a marker."""


def plot_profile(
    table: Any,
    column: str = "fraction",
    *,
    along: str | None = None,
    by: str | Sequence[str] | None = None,
    limits: Sequence[float] | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    title: str | None = None,
    width: float | None = None,
) -> "Figure":
    """Draw a column of a table along another, such as the porosity along the depth, for each sample.

    Rows that are not in order along it, such as objects, are drawn as dots. Of a file, only the columns
    that are drawn are held in memory.

    Parameters
    ----------
    table : table or mapping
        A DataFrame such as that of `profile`, a mapping of columns, or the path of a CSV or Parquet file. A
        mapping from names to tables draws them together.
    column : str
        The column to draw, such as ``"fraction"`` or ``"mean"``. The unit that `named_columns` adds to a name
        may be left out.
    along : str, optional
        The column of the horizontal axis. By default ``position``, or else ``slice``.
    by : str or sequence of str, optional
        The columns whose values tell the curves apart. By default ``sample``, and the indices of any times
        and channels.
    limits : (low, high), optional
        The range of the vertical axis.
    xlabel, ylabel, title : str, optional
        The texts of the figure. By default the axes are labelled with their columns and units.
    width : float, optional
        The width of the figure, in inches.

    Returns
    -------
    matplotlib.figure.Figure
        A notebook draws it. In a script, call its ``savefig``.

    See Also
    --------
    profile, plot_distribution

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> pores = volmorph.asvolume(np.arange(64).reshape(4, 4, 4) % 5 == 0, spacing="2um")
    >>> volmorph.plot_profile(volmorph.profile(pores, "z")).axes[0].get_xlabel()
    'position (µm)'
    """
    return drawn(Profile(**locals()), with_pyplot=True)


class Profile:
    """The `Drawing` of `plot_profile`, which takes all of its arguments."""

    def __init__(self, **arguments: Any) -> None:
        given = SimpleNamespace(**arguments)
        tables, along = named_tables(given.table), check_text(given.along, "along")
        x = Column("along", [along] if along else ["position", "slice"])
        y = Column("column", [check_text(given.column, "column") or "fraction"])
        self._series = series_of(tables, [x, y], given.by, splits_batches=True)
        self._labels = (
            check_text(given.xlabel, "xlabel") or x.label(tables),
            check_text(given.ylabel, "ylabel") or y.label(tables),
        )
        self._limits = None if given.limits is None else check_limits(given.limits)
        self._title, self._width = check_text(given.title, "title"), check_width(given.width)

    def needs(self) -> dict[str, Need]:
        return {}

    def draw(self, found: Mapping[str, Any], with_pyplot: bool) -> "Picture":
        from matplotlib.ticker import MaxNLocator

        from volmorph.pictures.figures import new_chart

        picture, panel = new_chart(self._width, self._title, *self._labels, with_pyplot)
        entries = []
        for (name, (x, y)), colour in zip(
            self._series.items(), colours.distinct(len(self._series)), strict=True
        ):
            is_curve = bool((np.diff(x) > 0).all() or (np.diff(x) < 0).all())
            style = "-" * is_curve + "o" * (len(x) <= _FEW or not is_curve)
            entries.append((panel.plot(x, y, style, color=colour, lw=1.5, ms=3)[0], name))
        if all((x == np.round(x)).all() for x, _ in self._series.values()):
            panel.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        panel.set(ylim=self._limits)
        panel.grid(color="0.9")
        if any(self._series):
            name_series(picture, entries)
        return picture
