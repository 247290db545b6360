"""A structuring element with every convention settled: the offsets that a voxel reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import crop
from volmorph.windows import Reach, Shape, Window


@dataclass(frozen=True)
class Footprint:
    """The cells of a structuring element. Voxel `i` reads `i + corner + k` for each set cell `k`.

    It has the rank of the block, and is hashable so that plans made for it can be cached.
    """

    shape: Shape
    corner: Shape
    cells: bytes | None = None
    """The mask in C order. `None` is a full box that contains its own origin, and so is separable."""
    heights: tuple[int | float, ...] | None = None
    """What is added to each value read, for the set cells in C order."""

    @classmethod
    def box(cls, reach: Reach) -> "Footprint":
        shape = tuple(b + 1 + a for b, a in zip(reach.before, reach.after, strict=True))
        return cls(shape, tuple(-b for b in reach.before))

    @classmethod
    def of(
        cls, mask: NDArray[np.bool_], corner: Sequence[int], heights: NDArray[Any] | None = None
    ) -> "Footprint":
        """The footprint of a mask, less its empty margins."""
        if heights is None:
            return _flat(mask.shape, mask.tobytes(), tuple(corner))
        return _trimmed(mask, corner, heights)

    @property
    def is_box(self) -> bool:
        return self.cells is None

    @property
    def is_empty(self) -> bool:
        return self.cells is not None and 1 not in self.cells

    @property
    def mask(self) -> NDArray[np.bool_]:
        if self.cells is None:
            return np.broadcast_to(True, self.shape)
        return np.frombuffer(self.cells, bool).reshape(self.shape)

    @property
    def offsets(self) -> NDArray[np.int64]:
        """The offset that each set cell reads, one row each, in C order."""
        return np.argwhere(self.mask) + np.array(self.corner, np.int64)

    @cached_property
    def reach(self) -> Reach:
        return Reach(
            tuple(max(-c, 0) for c in self.corner),
            tuple(max(c + n - 1, 0) for c, n in zip(self.corner, self.shape, strict=True)),
        )

    @cached_property
    def active(self) -> tuple[bool, ...]:
        """For each axis, whether a voxel looks along it."""
        return tuple(n > 1 or c != 0 for c, n in zip(self.corner, self.shape, strict=True))

    @cached_property
    def mirrored(self) -> "Footprint":
        """The footprint with every offset negated."""
        return Footprint(
            self.shape,
            tuple(1 - c - n for c, n in zip(self.corner, self.shape, strict=True)),
            self.cells and self.cells[::-1],
            self.heights and self.heights[::-1],
        )

    def negated(self) -> "Footprint":
        """Return the footprint with every height negated."""
        return replace(self, heights=tuple(-h for h in self.heights)) if self.heights else self

    def along(self, axes: Sequence[int]) -> "Footprint":
        """The factor of a box that lies along `axes`."""
        return Footprint(
            tuple(n if axis in axes else 1 for axis, n in enumerate(self.shape)),
            tuple(c if axis in axes else 0 for axis, c in enumerate(self.corner)),
        )

    def rearranged(self, axes: Sequence[int | None]) -> "Footprint":
        """Reorder the axes. `None` adds an inactive axis, and only inactive ones may be left out."""
        shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        corner = tuple(0 if axis is None else self.corner[axis] for axis in axes)
        if self.cells is None:
            return Footprint(shape, corner)
        kept = [axis for axis in axes if axis is not None]
        order = kept + [axis for axis in range(len(self.shape)) if axis not in kept]
        mask = self.mask.transpose(order)
        heights = self.heights
        if heights is not None:
            position = (np.cumsum(self.mask) - 1).reshape(self.shape).transpose(order)[mask]
            heights = tuple(heights[k] for k in position)
        return Footprint(shape, corner, mask.tobytes(), heights)

    def clamped(self, shape: Shape) -> "Footprint":
        """Shorten a box to twice a block's `shape`, which is the longest period of any border mode."""
        if not self.is_box:
            return self
        most = [2 * n for n in shape]
        return Footprint.box(
            Reach(tuple(map(min, self.reach.before, most)), tuple(map(min, self.reach.after, most)))
        )


@lru_cache(maxsize=32)
def _flat(shape: Shape, cells: bytes, corner: Shape) -> Footprint:
    """Trim a flat mask. It is cached because trimming takes longer than a GPU's kernel does."""
    return _trimmed(np.frombuffer(cells, bool).reshape(shape), corner, None)


def _trimmed(mask: NDArray[np.bool_], corner: Sequence[int], heights: NDArray[Any] | None) -> Footprint:
    if not mask.any():
        return Footprint((1,) * mask.ndim, (0,) * mask.ndim, b"\0")
    bounds = bounding_box(mask)
    corner = tuple(c + s.start for c, s in zip(corner, bounds, strict=True))
    lifts = tuple(heights[mask].tolist()) if heights is not None and heights[mask].any() else None
    mask = crop(mask, bounds)
    centred = all(c <= 0 < c + n for c, n in zip(corner, mask.shape, strict=True))
    if lifts is None and centred and mask.all():
        return Footprint(mask.shape, corner)
    return Footprint(mask.shape, corner, mask.tobytes(), lifts)


def bounding_box(mask: NDArray[np.bool_]) -> Window:
    """The least window that holds every set cell; there must be one."""
    bounds = []
    for axis, length in enumerate(mask.shape):
        if length == 1:
            bounds.append(slice(0, 1))
            continue
        used = np.flatnonzero(mask.any(axis=tuple(a for a in range(mask.ndim) if a != axis)))
        bounds.append(slice(int(used[0]), int(used[-1]) + 1))
    return tuple(bounds)


def runs(line: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """The start and stop of each stretch of set cells."""
    edges = np.flatnonzero(np.diff(line, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
