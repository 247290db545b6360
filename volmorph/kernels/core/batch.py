"""Batch axes are those that an operator does not work along. An *entry* is one index along each of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.windows import Shape, Window


@dataclass(frozen=True)
class Batch:
    """The batch axes of a volume. Entries are numbered in C order; without batch axes there is only 0."""

    shape: Shape
    """The shape of the volume."""
    axes: Shape
    """The batch axes, in increasing order."""

    @classmethod
    def beside(cls, shape: Shape, along: Shape) -> "Batch":
        """Return the batch of an operator that works `along` these axes."""
        return cls(shape, tuple(axis for axis in range(len(shape)) if axis not in along))

    def at(self, indices: Sequence[Any] | NDArray[Any]) -> Any:
        """The entries of voxels, from their indices along each axis of the volume."""
        entries = 0
        for axis in self.axes:
            entries = entries * self.shape[axis] + indices[axis]
        return entries

    def of(self, flat: NDArray[np.int64]) -> NDArray[np.int64]:
        """The entries of voxels, from their flat indices into the volume."""
        entries = np.zeros(len(flat), np.int64)
        for axis in self.axes:
            entries *= self.shape[axis]
            entries += flat // math.prod(self.shape[axis + 1 :]) % self.shape[axis]
        return entries

    def within(self, window: Window) -> NDArray[np.int64]:
        """The entries of a window's voxels, with length 1 along the axes that are not the batch's."""
        spans = [np.arange(s.start, s.stop if k in self.axes else s.start + 1) for k, s in enumerate(window)]
        return np.array(self.at(np.ix_(*spans)), np.int64, ndmin=len(window))


def distinct(parts: Sequence[NDArray[Any]], are_sorted: bool = True) -> NDArray[Any]:
    """Return the distinct values of all parts, sorted. `are_sorted` only chooses the faster sort."""
    values = np.concatenate(parts)
    values.sort(kind="stable" if are_sorted else None)  # a stable sort merges what is sorted already
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


def places_of(entries: Sequence[Any], ids: Sequence[NDArray[Any]]) -> tuple[int, list[NDArray[np.intp]]]:
    """Number the objects of several parts by entry, then by id. Returns the count and each part's numbers."""
    known = distinct(ids)
    keys = [known.searchsorted(part) for part in ids]
    if any(map(np.any, entries)):
        keys = [
            np.asarray(entry, np.int64) * len(known) + key for entry, key in zip(entries, keys, strict=True)
        ]
        known = distinct(keys)
        keys = [known.searchsorted(key) for key in keys]
    return len(known), keys
