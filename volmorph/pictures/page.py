"""Lays out panels in true proportions, with their titles, a scale bar or ticks, a colour bar and a legend."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from volmorph.calibration import Axis
from volmorph.pictures.layers import Canvas, Legend, LegendEntry
from volmorph.pictures.sections import View
from volmorph.pictures.wording import FONT_SIZE, inches_of, literal, with_unit
from volmorph.units import is_length, ratio, symbol

if TYPE_CHECKING:
    from volmorph.pictures.figures import Picture

# In inches.
_WIDTH, _HEIGHT, _MOST_HEIGHT, _MARGIN, _GAP, _LINE, _LEAST_WIDTH = 10.0, 5.0, 12.0, 0.1, 0.15, 0.3, 1.3
_COLOUR_BAR, _TICKS, _SWATCH, _LEGEND_ROW = 0.85, 0.55, 0.45, 0.2


@dataclass(frozen=True)
class Page:
    """The layout of a figure of `show`."""

    view: View
    captions: Sequence[str]
    """The text above each panel, which says where it lies."""
    title: str | None
    has_ticks: bool
    bar: str | None
    """The label of the colour bar, if there is one."""
    names: Sequence[str]
    """The names that the legend may hold."""
    width: float | None

    @cached_property
    def inches(self) -> float:
        """The length on paper of a unit of the spacing."""
        widths, heights = zip(*map(self.view.size, self.view.planes), strict=True)
        if self.width is None:
            return float(min(_WIDTH / sum(widths), _HEIGHT / max(heights)))
        low, high = 0.3 / max(*widths, *heights), _MOST_HEIGHT / max(heights)
        for _ in range(40):  # A narrow panel takes the room of its caption, so no formula gives it.
            middle = (low + high) / 2
            low, high = (middle, high) if self._whole_width(middle) < self.width else (low, middle)
        return float(low)

    def start(self, with_pyplot: bool) -> tuple["Picture", list[Canvas]]:
        """Make the figure, with a blank panel for each plane."""
        from volmorph.pictures.figures import new_picture

        rows = math.ceil(len(self.names) / self._legend_columns)
        picture = new_picture(
            (self._width, self._legend_top + rows * _LEGEND_ROW + 1.5 * _MARGIN), with_pyplot
        )
        canvases, left = [], _MARGIN
        for plane, place in zip(self.view.planes, self._places(self.inches), strict=True):
            width, height = (side * self.inches for side in self.view.size(plane))
            panel = self._add(picture, left + _TICKS * self.has_ticks, width, height)
            canvases.append(
                Canvas(panel, (self.view.step(plane.across), self.view.step(plane.down)), self.inches)
            )
            left += place
        return picture, canvases

    def finish(
        self,
        picture: "Picture",
        canvases: Sequence[Canvas],
        bar: Legend,
        entries: Sequence[LegendEntry],
        note: str,
    ) -> None:
        """Add all that explains the painted panels."""
        from volmorph.pictures.figures import add_legend

        view, axes, inches = self.view, self.view.calibration.axes, picture.dpi_scale_trans
        width, height = picture.get_size_inches()
        for (panel, *_), plane, caption in zip(canvases, view.planes, self.captions, strict=True):
            across, down = view.size(plane)
            panel.set(xticks=[], yticks=[], facecolor="black", xlim=(0, across), ylim=(down, 0))
            panel.set_title(literal(caption), loc="left", fontsize=FONT_SIZE)
            for ruler, k in (
                ((panel.xaxis, plane.across), (panel.yaxis, plane.down)) if self.has_ticks else ()
            ):
                _draw_ticks(ruler, axes[k], view.shape[k], view.step(k), self.inches)
        if not self.has_ticks:
            _draw_scale(
                canvases[0].panel, axes[view.planes[0].across], view.size(view.planes[0])[0], self.inches
            )
        left = _MARGIN + sum(self._places(self.inches))
        if self.bar is not None:
            made = picture.colorbar(
                bar.image, cax=self._add(picture, left, 0.15, self._tallest), extend=bar.beyond
            )
            made.set_label(literal(self.bar), fontsize=FONT_SIZE)
            made.formatter.set_powerlimits((-2, 5))  # type: ignore[attr-defined]
            made.ax.yaxis.offsetText.set(size=FONT_SIZE - 1, ha="left")
            made.ax.tick_params(labelsize=FONT_SIZE - 1)
        if entries:
            corner = (_MARGIN / width, 1 - self._legend_top / height)
            spacing = {"borderaxespad": 0, "borderpad": 0, "handlelength": 1.2, "handletextpad": 0.5}
            spacing |= {"columnspacing": 1.5, "ncols": self._legend_columns}
            add_legend(picture, entries, loc="upper left", bbox_to_anchor=corner, **spacing)
        if self.title:
            picture.text(
                _MARGIN, height - _MARGIN, literal(self.title), va="top", size=FONT_SIZE + 2, transform=inches
            )
        if note:
            picture.text(
                width - _MARGIN, 0.04, note, ha="right", size=FONT_SIZE - 2, color="0.4", transform=inches
            )

    @property
    def _top(self) -> float:
        return _LINE * (2 if self.title else 1)

    @property
    def _tallest(self) -> float:
        panels = (self.view.size(plane)[1] * self.inches for plane in self.view.planes)
        bar = 0 if self.bar is None else max(1, inches_of(self.bar))
        return max(*panels, bar)

    @cached_property
    def _least_widths(self) -> list[float]:
        return [max(inches_of(caption), _LEAST_WIDTH * (self.width is None)) for caption in self.captions]

    def _places(self, inches: float) -> list[float]:
        """Return the width in inches that each panel takes, with its ticks and the gap after it."""
        return [
            max(self.view.size(plane)[0] * inches, least) + _GAP + _TICKS * self.has_ticks
            for plane, least in zip(self.view.planes, self._least_widths, strict=True)
        ]

    @cached_property
    def _width(self) -> float:
        texts = [1.25 * inches_of(self.title or ""), *(_SWATCH + inches_of(name) for name in self.names)]
        return max(self._whole_width(self.inches), max(texts) + 2 * _MARGIN)

    @property
    def _legend_top(self) -> float:
        return self._top + self._tallest + (_TICKS - 0.05 if self.has_ticks else _LINE)

    @cached_property
    def _legend_columns(self) -> int:
        """The number of the legend's columns: one row if that fits, and else as wide as the longest name."""
        widths, room = [_SWATCH + inches_of(name) for name in self.names], self._width - _MARGIN
        return max(1, len(widths) if sum(widths) <= room else int(room / max(widths)))

    def _whole_width(self, inches: float) -> float:
        after = _COLOUR_BAR if self.bar is not None else 0 if self.has_ticks else -_GAP
        return sum(self._places(inches)) + 2 * _MARGIN + after

    def _add(self, picture: "Picture", left: float, width: float, height: float) -> Any:
        across, down = picture.get_size_inches()
        return picture.add_axes(
            (left / across, 1 - (self._top + height) / down, width / across, height / down)
        )


def _draw_ticks(ruler: Any, axis: Axis, length: int, step: float, inches: float) -> None:
    """Mark positions along a panel's edge. They include the origin, in a unit that keeps them short."""
    from matplotlib.ticker import MaxNLocator

    ends = sorted(axis.origin + axis.direction * axis.spacing * index for index in (-0.5, length - 0.5))
    unit = _handy(max(map(abs, ends)) / 5, axis.unit) if axis.unit and is_length(axis.unit) else axis.unit
    factor = float(ratio(axis.unit, unit)) if axis.unit and unit else 1.0
    count = max(1, min(int(length * step * inches / 0.4), 7))
    locator = MaxNLocator(count, steps=[1, 2, 5, 10], integer=not axis.has_scale, min_n_ticks=1)
    marks = [
        m for m in locator.tick_values(ends[0] * factor, ends[1] * factor) if ends[0] <= m / factor <= ends[1]
    ]
    places = [((mark / factor - axis.origin) * axis.direction / axis.spacing + 0.5) * step for mark in marks]
    ruler.set_ticks(places, [f"{mark + 0:.8g}" for mark in marks], fontsize=FONT_SIZE - 1)
    label = with_unit(axis.name, unit or (None if axis.has_scale else "voxels"))
    ruler.set_label_text(literal(label), fontsize=FONT_SIZE)


def _draw_scale(panel: Any, axis: Axis, width: float, inches: float) -> None:
    """Draw the scale bar below the first panel, where it hides nothing. All panels have its scale."""
    from matplotlib.lines import Line2D
    from matplotlib.transforms import ScaledTranslation

    most = max(width / 4, 0.5 / inches)
    power = 10.0 ** math.floor(math.log10(most))
    length = next((step * power for step in (5, 2) if step * power <= most), power)
    below = panel.get_xaxis_transform() + ScaledTranslation(0, -_LINE / 2, panel.figure.dpi_scale_trans)
    panel.add_artist(
        Line2D(
            [0, length], [0, 0], lw=3, color="black", solid_capstyle="butt", transform=below, clip_on=False
        )
    )
    panel.text(
        length + 0.08 / inches,
        0,
        _length_text(length, axis),
        va="center",
        fontsize=FONT_SIZE,
        transform=below,
    )


def _length_text(length: float, axis: Axis) -> str:
    if axis.unit is None or not is_length(axis.unit):
        return f"{length:g} voxel{'s' * (length != 1)}" if axis.spacing == 1 else f"{length:g}"
    unit = _handy(length, axis.unit)
    return f"{length * ratio(axis.unit, unit):g} {symbol(unit)}"


def _handy(length: float, unit: str) -> str:
    """Return the unit in which a length is from 1 to 1,000."""
    if 1 <= length < 1000 or unit == "inch":
        return unit
    usual = ("meter", "millimeter", "micrometer", "nanometer")
    return next((other for other in usual if length * ratio(unit, other) >= 0.999), unit)
