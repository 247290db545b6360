"""Bin edges and thresholds, restated exactly in the dtype in which a kernel compares."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import DType
from volmorph.kernels.core.border import limits


class Bins(NamedTuple):
    """Histogram bins: a value from `starts[0]` to `top` is in the last bin whose start it reaches.

    `(value - starts[0]) * scale` puts every start within `margin` of its bin's number, and never
    decreases. So a value that it puts farther than that from a whole number is in the bin that it names,
    and any other is on one side of that number's start. Uneven bins have `scale` 0, and need a search.
    """

    starts: NDArray[Any]
    top: Any
    scale: Any
    margin: Any

    @classmethod
    def of(cls, edges: NDArray[Any], dtype: DType) -> "Bins":
        """Restate edges for `dtype`. As in NumPy, integers compare as float64 with float edges."""
        if dtype.kind in "iu" and edges.dtype.kind in "iu" and max(-int(edges[0]), int(edges[-1])) >= 2**53:
            wide = np.dtype(f"{dtype.kind}8")
            low, high = limits(wide)
            if int(edges[-1]) >= low and int(edges[0]) <= high:
                top = wide.type(min(int(edges[-1]), high))
                return cls(class_starts(edges[:-1].tolist(), wide), top, wide.type(0), wide.type(1))
        compared = dtype if dtype == np.float32 else np.dtype(np.float64)
        ends = _restated(edges, compared)
        with np.errstate(all="ignore"):
            scale = compared.type((len(ends) - 1) / (ends[-1] - ends[0]))
            positions = (ends - ends[0]) * scale
            margin = np.abs(positions - np.arange(len(ends))).max() + np.finfo(compared).eps
        if not margin < 0.5:
            scale, margin = compared.type(0), 1
        return cls(ends[:-1], ends[-1], scale, compared.type(margin))


class EqualBins(NamedTuple):
    """The range of a block and its histogram in equal bins, which a GPU finds with a single wait."""

    extremes: NDArray[Any]
    """The least and the greatest value; or nothing, if no voxel is valid."""
    histogram: tuple[NDArray[np.int64], NDArray[Any]] | None
    """The counts and NumPy's edges, unless these do not increase."""


def class_starts(thresholds: Sequence[int | float], dtype: DType) -> NDArray[Any]:
    """The least value of `dtype` that reaches each threshold, for those that any value reaches."""
    if dtype.kind == "f":
        doubles = [math.nextafter(t, math.inf) if float(t) < t else float(t) for t in thresholds]
        return _rounded_up(np.array(doubles), dtype)
    low, high = limits(dtype)
    return np.array([math.ceil(max(t, low)) for t in thresholds if t <= high], dtype)


def _restated(edges: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """The least value in each bin, and then the greatest in the last, in a new array."""
    if edges.dtype == dtype and math.isfinite(edges[0]) and math.isfinite(edges[-1]):
        return edges.copy()
    most = np.finfo(dtype).max  # infinities are left out, even of a bin without an end
    starts = np.maximum(_rounded_up(edges[:-1], dtype), -most)
    top = np.minimum(-_rounded_up(-edges[-1:].astype(np.float64), dtype), most)
    return np.concatenate([starts, top])


def _rounded_up(values: NDArray[Any], dtype: DType) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        nearest = values.astype(dtype)
        return np.where(nearest < values, np.nextafter(nearest, dtype.type(np.inf)), nearest)
