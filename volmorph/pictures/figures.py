"""Figures that pyplot knows, and that a notebook draws once wherever in a cell they are made."""

import io
from collections.abc import Sequence
from typing import Any, cast

from matplotlib.figure import Figure

from volmorph.pictures.wording import FONT_SIZE, literal


class Picture(Figure):
    """A matplotlib figure that a notebook shows exactly once."""

    def png(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=self.dpi)
        return buffer.getvalue()

    def _ipython_display_(self) -> None:
        """Show it as a cell's value. Closing it keeps the notebook from drawing it a second time."""
        from IPython.display import display
        from matplotlib import pyplot

        pyplot.close(self)
        display({"image/png": self.png(), "text/plain": repr(self)}, raw=True)


def new_picture(size: tuple[float, float], with_pyplot: bool, **options: Any) -> Picture:
    """Make a figure. Without pyplot, no window system is touched."""
    options |= {"figsize": size, "dpi": 100}
    if not with_pyplot:
        return Picture(**options)
    from matplotlib import pyplot

    return cast(Picture, pyplot.figure(FigureClass=Picture, **options))


def new_chart(
    width: float | None, title: str | None, xlabel: str, ylabel: str, with_pyplot: bool
) -> tuple[Picture, Any]:
    """Make a figure with one panel, for a histogram or for curves."""
    width = width or 7
    picture = new_picture((width, max(2.4, width * 3.2 / 7)), with_pyplot, layout="constrained")
    panel = picture.add_subplot(xlabel=literal(xlabel), ylabel=literal(ylabel))
    panel.spines[["top", "right"]].set_visible(False)
    panel.tick_params(labelsize=FONT_SIZE)
    if title:
        picture.suptitle(literal(title), fontsize=FONT_SIZE + 2)
    return picture, panel


def add_legend(owner: Any, entries: Sequence[tuple[Any, str]], **options: Any) -> None:
    """Name each artist. The names are set last, since matplotlib hides one that starts with an underscore."""
    handles = [handle for handle, _ in entries]
    legend = owner.legend(handles, ["-"] * len(entries), frameon=False, fontsize=FONT_SIZE, **options)
    for text, (_, name) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(literal(name))
