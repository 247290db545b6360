"""Changes of shape. Each says what it does to a shape, to a window and to a calibration."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Protocol

from volmorph.calibration import Calibration
from volmorph.units import exact
from volmorph.windows import Shape, Window, ceil_div


class Reshape(Protocol):
    """A change of shape, which a `Reshaped` node applies."""

    def shape(self, source: Shape) -> Shape:
        """The result's shape. From the source's chunks it gives the result's."""

    def source_window(self, window: Window, source: Shape) -> Window:
        """The part of the source that a window of the result is made from."""

    def calibration(self, source: Calibration) -> Calibration:
        """The result's axes, such that each voxel keeps its place in the world."""


@dataclass(frozen=True)
class Transposition:
    """The same voxels with their axes in another order."""

    order: Shape
    """For each axis of the result, the source's."""

    def shape(self, source: Shape) -> Shape:
        return tuple(source[k] for k in self.order)

    def source_window(self, window: Window, source: Shape) -> Window:
        return tuple(window[self.order.index(k)] for k in range(len(window)))

    def calibration(self, source: Calibration) -> Calibration:
        return replace(source, axes=tuple(source.axes[k] for k in self.order))


@dataclass(frozen=True)
class Binning:
    """A change of shape in which each cell of `factors` voxels becomes one. A last cell may be short."""

    factors: Shape

    @property
    def axes(self) -> Shape:
        return tuple(k for k, factor in enumerate(self.factors) if factor > 1)

    def shape(self, source: Shape) -> Shape:
        return tuple(map(ceil_div, source, self.factors))

    def source_window(self, window: Window, source: Shape) -> Window:
        spans = zip(window, self.factors, source, strict=True)
        return tuple(slice(span.start * factor, min(span.stop * factor, n)) for span, factor, n in spans)

    def calibration(self, source: Calibration) -> Calibration:
        """Return the result's axes, along which a voxel's centre is that of its cell."""
        axes = []
        for axis, factor in zip(source.axes, self.factors, strict=True):
            origin = axis.position(Fraction(factor - 1, 2))
            axes.append(axis._replace(spacing=float(exact(axis.spacing) * factor), origin=origin))
        return replace(source, axes=tuple(axes))

    def then(self, other: "Binning") -> "Binning":
        return Binning(tuple(a * b for a, b in zip(self.factors, other.factors, strict=True)))


@dataclass(frozen=True)
class Stacking:
    """A change of shape in which each voxel becomes `length` values along a new first axis."""

    length: int

    def shape(self, source: Shape) -> Shape:
        return (self.length, *source)

    def source_window(self, window: Window, source: Shape) -> Window:
        return window[1:]

    def calibration(self, source: Calibration) -> Calibration:
        return source.widened(len(source.axes) + 1)
