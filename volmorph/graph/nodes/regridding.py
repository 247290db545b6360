"""The geometry of a grid with another spacing."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from volmorph.calibration import Calibration
from volmorph.kernels.resample.backend import Samples
from volmorph.reshapes import Binning
from volmorph.windows import Shape, Window


@dataclass(frozen=True)
class Regridding:
    """A `Reshape` to voxels of another size. Both grids start at the same outer face of their first voxel."""

    steps: tuple[Fraction, ...]
    """The side of a new voxel along each axis, in old voxels."""
    is_linear: bool

    @property
    def axes(self) -> Shape:
        return tuple(axis for axis, step in enumerate(self.steps) if step != 1)

    def shape(self, source: Shape) -> Shape:
        """The new voxels are those whose centres lie in the volume, and at least one."""
        spans = zip(source, self.steps, strict=True)
        return tuple(max(int(n / step + Fraction(1, 2)), min(n, 1)) for n, step in spans)

    def source_window(self, window: Window, source: Shape) -> Window:
        spans = list(window)
        for axis in self.axes:
            ends = np.array([window[axis].start, window[axis].stop - 1])
            (first, last), weights = self._samples(axis, ends, source[axis])
            spans[axis] = slice(int(first), int(last) + 1 + bool(weights[1]))
        return tuple(spans)

    def calibration(self, source: Calibration) -> Calibration:
        """Its voxels lie where cells of that size would."""
        factors: Any = self.steps
        return Binning(factors).calibration(source)

    def samples(self, window: Window, source: Shape) -> dict[int, Samples]:
        """For each axis that changes, where a window's voxels lie in its `source_window`."""
        found = {}
        for axis in self.axes:
            lower, weights = self._samples(
                axis, np.arange(window[axis].start, window[axis].stop), source[axis]
            )
            found[axis] = Samples(lower - lower[0], weights)
        return found

    def _samples(self, axis: int, indices: Any, length: int) -> Samples:
        # One division of whole numbers, so that a centre which lies on an old centre or face does so exactly.
        step = self.steps[axis]
        from_face = (2 * indices + 1) * float(step.numerator) / float(2 * step.denominator)
        positions = np.clip(from_face - 0.5 * self.is_linear, 0, length - 1)
        lower = np.floor(positions)
        return Samples(lower.astype(np.int64), (positions - lower) * self.is_linear)
