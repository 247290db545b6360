"""Figures that pyplot knows, and that a notebook draws once wherever in a cell they are made."""

import io
from typing import Any, cast

from matplotlib.figure import Figure


class Picture(Figure):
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
