"""The ways in which sections are painted on panels: as values, as objects, or as a composite of channels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from volmorph.pictures import colours
from volmorph.pictures.colours import Colour
from volmorph.pictures.sections import Section

if TYPE_CHECKING:
    from matplotlib.artist import Artist

Span = tuple[float, float]
LegendEntry = tuple["Artist", str]
"""An artist for a legend, and its name."""

PIXELS_PER_INCH = 200
"""The detail that a picture is made for, whatever it is then saved at."""
_OUTLINE = 3
"""The width of an outline in such pixels."""
_OTHER: Colour = (0.75, 0.75, 0.75)
_SHARP = {"aspect": "auto", "interpolation": "nearest"}
_SMOOTH = {"aspect": "auto", "interpolation": "antialiased"}


class Canvas(NamedTuple):
    """A panel of a figure, with the scale at which voxels are drawn on it."""

    panel: Any
    steps: tuple[float, float]
    """The width and the height of a voxel, in the panel's coordinates."""
    inches: float
    """The length on paper of one such unit."""

    def extent(self, section: Section) -> tuple[float, ...]:
        return tuple(edge * self.steps[k // 2] for k, edge in enumerate(section.box))


class Legend(NamedTuple):
    """What explains a painted layer: the entries of a legend, or the image for a colour bar."""

    entries: Sequence[LegendEntry] = ()
    image: Any = None
    """The drawn image whose colours a bar would show."""
    beyond: str = "neither"
    """The ends of the bar that values exceed, in matplotlib's words."""


class Layer(Protocol):
    """A way of painting sections. A picture has one for its volume and one for any overlay."""

    def names(self) -> list[str]:
        """Return the names that it may put in a legend."""

    def paint(self, canvases: Sequence[Canvas], sections: Sequence[Section]) -> Legend: ...


@dataclass(frozen=True)
class Values:
    """A layer that paints numbers through a colour map."""

    cmap: str | None
    limits: Span | None
    clipped: float = 0
    """The percentage of the voxels that may lie beyond each end, where there are no limits."""
    opacity: float | None = None
    """Only an overlay has an opacity. It is clear at zero."""

    def names(self) -> list[str]:
        return []

    def paint(self, canvases: Sequence[Canvas], sections: Sequence[Section]) -> Legend:
        images = [section.images[0].astype(np.float64) for section in sections]
        seen = np.concatenate([image[np.isfinite(image)] for image in images])
        cmap = self.cmap or ("gray" if self.opacity is None else "plasma")
        if self.opacity is None:
            low, high = self.limits or colours.contrast(images, self.clipped)
        else:
            seen = seen[seen != 0]
            low, high = self.limits or (float(seen.min(initial=0)), float(seen.max(initial=0)))
            high = high if low < high else 1.0
            if low < 0 < high and not self.cmap and not self.limits:  # The sign matters most.
                cmap, low, high = "coolwarm", -max(-low, high), max(-low, high)
        for canvas, section, image in zip(canvases, sections, images, strict=True):
            values, style = np.clip(image, low, high), dict[str, Any](_SMOOTH)
            if self.opacity is not None:
                values, style = np.ma.masked_where(image == 0, values), _SHARP | {"alpha": self.opacity}
            drawn = canvas.panel.imshow(
                values, cmap=cmap, vmin=low, vmax=high, extent=canvas.extent(section), **style
            )
        beyond = ("neither", "min", "max", "both")[int((seen < low).any()) + 2 * int((seen > high).any())]
        return Legend(image=drawn, beyond=beyond)


@dataclass(frozen=True)
class Objects:
    """A layer that paints a mask, labels or classes, filled or in outline."""

    opacity: float
    is_outline: bool
    colour: Colour | None
    """The colour of all objects, if they do not each have their own."""
    classes: Mapping[int, tuple[str, Colour | None]] = field(default_factory=dict)
    """The name and the colour of each class. One without a colour is clear."""

    def names(self) -> list[str]:
        return [name for name, _ in self.classes.values()] + ["other"] * bool(self.classes)

    def paint(self, canvases: Sequence[Canvas], sections: Sequence[Section]) -> Legend:
        from matplotlib.patches import Patch

        has_other = False
        for canvas, section in zip(canvases, sections, strict=True):
            ids, extent = section.images[0], canvas.extent(section)
            ids = np.nan_to_num(ids, posinf=0, neginf=0).astype(np.int64) if ids.dtype.kind == "f" else ids
            has_other |= bool(self.classes) and any(int(i) not in (0, *self.classes) for i in np.unique(ids))
            if self.is_outline:
                canvas.panel.imshow(self._outlines(ids, extent, canvas.inches), extent=extent, **_SMOOTH)
            else:
                # Where voxels are smaller than pixels, taking the nearest would break up thin objects.
                is_dense = ids.shape[1] > (extent[1] - extent[0]) * canvas.inches * canvas.panel.figure.dpi
                canvas.panel.imshow(self._coloured(ids), extent=extent, **(_SMOOTH if is_dense else _SHARP))
        named = [*self.classes.values(), *[("other", _OTHER)] * has_other]
        return Legend(
            [(Patch(facecolor=colour or "none", edgecolor="0.3", lw=0.5), n) for n, colour in named]
        )

    def _coloured(self, ids: NDArray[Any]) -> colours.Pixels:
        if self.classes:
            known = {number: colour for number, (_, colour) in self.classes.items() if colour}
            return colours.of_classes(ids, known, _OTHER, self.opacity)
        if self.colour:
            return colours.of_classes(ids, {}, self.colour, self.opacity)
        return colours.of_ids(ids, self.opacity)

    def _outlines(self, ids: NDArray[Any], extent: Sequence[float], inches: float) -> colours.Pixels:
        """Trace outlines on the paper's pixels, so that they are equally thin however large the voxels are.

        Each lies inside its object, so two objects that touch show both their colours.
        """
        sides = (extent[2] - extent[3], extent[1] - extent[0])
        counts = (max(round(side * inches * PIXELS_PER_INCH), 1) for side in sides)
        nearest = (((np.arange(m) + 0.5) * n / m).astype(int) for m, n in zip(counts, ids.shape, strict=True))
        fine = ids[np.ix_(*nearest)]
        marked, pixels = colours.rims(fine, _OUTLINE), np.zeros((*fine.shape, 4), np.float32)
        pixels[marked] = self._coloured(fine[marked])
        return pixels


class ChannelStyle(NamedTuple):
    """How one channel of a composite is named and coloured."""

    number: int
    name: str
    colour: Colour
    window: Span | None


@dataclass(frozen=True)
class Composite:
    """A layer that adds up several channels, each in its colour."""

    channels: Sequence[ChannelStyle]
    clipped: float
    """The percentage of the voxels that may lie beyond each end of a channel that has no window."""

    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    def paint(self, canvases: Sequence[Canvas], sections: Sequence[Section]) -> Legend:
        from matplotlib.patches import Patch

        windows = [
            channel.window or colours.contrast([section.images[k] for section in sections], self.clipped)
            for k, channel in enumerate(self.channels)
        ]
        for canvas, section in zip(canvases, sections, strict=True):
            pixels = colours.composite(section.images, windows, [channel.colour for channel in self.channels])
            canvas.panel.imshow(pixels, extent=canvas.extent(section), **_SMOOTH)
        return Legend(
            [(Patch(facecolor=each.colour, edgecolor="0.3", lw=0.5), each.name) for each in self.channels]
        )
