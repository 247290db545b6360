"""Geometry: windows, which are boxes of voxels, and the reach that grows them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]

Window = tuple[slice, ...]
"""One slice an axis, each with an explicit start and stop and no step."""


@dataclass(frozen=True)
class Reach:
    """How far an operator reads before and after a voxel, along each axis."""

    before: Shape
    after: Shape

    @classmethod
    def none(cls, ndim: int) -> "Reach":
        return cls((0,) * ndim, (0,) * ndim)

    def __add__(self, other: "Reach") -> "Reach":
        """The reach of one operator applied to the result of the other."""
        return Reach(
            tuple(a + b for a, b in zip(self.before, other.before, strict=True)),
            tuple(a + b for a, b in zip(self.after, other.after, strict=True)),
        )

    def __mul__(self, times: int) -> "Reach":
        return Reach(tuple(n * times for n in self.before), tuple(n * times for n in self.after))

    def __or__(self, other: "Reach") -> "Reach":
        """The reach of two operators applied to the same input."""
        return Reach(tuple(map(max, self.before, other.before)), tuple(map(max, self.after, other.after)))

    def mirrored(self) -> "Reach":
        return Reach(self.after, self.before)

    def symmetric(self) -> "Reach":
        return self | self.mirrored()


def whole(shape: Sequence[int]) -> Window:
    return tuple(slice(0, n) for n in shape)


def shape_of(window: Window) -> Shape:
    return tuple(s.stop - s.start for s in window)


def corner_of(window: Window) -> Shape:
    return tuple(s.start for s in window)


def size_of(window: Window) -> int:
    return math.prod(shape_of(window))


def grow(window: Window, reach: Reach, shape: Shape) -> Window:
    """Return `window` with its halo, cut off at the edges of the volume."""
    return tuple(
        slice(max(s.start - before, 0), min(s.stop + after, n))
        for s, before, after, n in zip(window, reach.before, reach.after, shape, strict=True)
    )


def hull(a: Window, b: Window) -> Window:
    """Return the smallest window that holds both."""
    return tuple(slice(min(s.start, t.start), max(s.stop, t.stop)) for s, t in zip(a, b, strict=True))


def overlap(a: Window, b: Window) -> Window:
    """Return the window that both hold, which is empty if they do not meet."""
    starts = [max(s.start, t.start) for s, t in zip(a, b, strict=True)]
    return tuple(slice(at, max(min(s.stop, t.stop), at)) for at, s, t in zip(starts, a, b, strict=True))


def contains(outer: Window, inner: Window) -> bool:
    return all(s.start <= t.start and t.stop <= s.stop for s, t in zip(outer, inner, strict=True))


def within(outer: Window, inner: Window) -> Window:
    """Return the index of `inner` in an array that holds `outer`."""
    return tuple(slice(t.start - s.start, t.stop - s.start) for s, t in zip(outer, inner, strict=True))


def tiles(shape: Sequence[int], tile: Sequence[int]) -> Iterator[Window]:
    """Yield the windows of a regular grid, in C order. The last along an axis may be short."""
    return itertools.product(
        *([slice(i, min(i + t, n)) for i in range(0, n, t)] for n, t in zip(shape, tile, strict=True))
    )


def stretch(shape: Shape, voxels: int) -> Shape:
    """Return the largest tile of up to so many voxels that is contiguous in C order."""
    tile: Shape = ()
    for length in reversed(shape):
        tile = (max(min(length, voxels), 1), *tile)
        voxels //= max(length, 1)
    return tile


def coarser(window: Window, factors: Shape) -> Window:
    """Return the window of the cells of `factors` voxels that a window meets."""
    return tuple(slice(s.start // f, ceil_div(s.stop, f)) for s, f in zip(window, factors, strict=True))


def with_entry(shape: Shape, axis: int, value: int) -> Shape:
    return (*shape[:axis], value, *shape[axis + 1 :])


def with_span(window: Window, axis: int, start: int, stop: int) -> Window:
    return (*window[:axis], slice(start, stop), *window[axis + 1 :])


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def largest_divisor(n: int, most: int) -> int:
    return next(d for d in range(min(most, n), 0, -1) if n % d == 0)


def broadcast_window(window: Window, shape: Shape) -> Window:
    """Return the part of an array of `shape` that broadcasts to `window`."""
    spans = window[len(window) - len(shape) :]
    return tuple(slice(0, 1) if n == 1 else span for span, n in zip(spans, shape, strict=True))


def boxes(mask: NDArray[np.bool_]) -> Iterator[Window]:
    """Cut what is true in a mask into boxes."""
    if mask.all():
        yield tuple(slice(0, n) for n in mask.shape)
    elif mask.any():
        changes = np.flatnonzero((mask[1:] != mask[:-1]).any(axis=tuple(range(1, mask.ndim)))) + 1
        for start, stop in itertools.pairwise([0, *changes.tolist(), len(mask)]):
            for box in boxes(np.asarray(mask[start])):
                yield (slice(start, stop), *box)
