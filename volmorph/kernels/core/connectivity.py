"""Which voxels are neighbours, and which rows of a block those neighbours join."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.footprint import Footprint
from volmorph.windows import Shape, with_entry


@dataclass(frozen=True)
class Connectivity:
    ndim: int
    offsets: frozenset[Shape]
    """The steps to a neighbour, of -1, 0 and 1. Each comes with its opposite, and the centre is left out."""

    @classmethod
    def of(cls, footprint: Footprint) -> "Connectivity | None":
        """Return a footprint's connectivity, or None unless it is centrosymmetric and reaches at most 1."""
        return _of(footprint)

    @functools.cached_property
    def active(self) -> Shape:
        """The axes along which voxels are joined."""
        return tuple(axis for axis in range(self.ndim) if any(offset[axis] for offset in self.offsets))


class Links(NamedTuple):
    """How the rows of a block are joined. Axes of length 1 do not count."""

    lengths: NDArray[np.int64]
    """The lengths of the axes that number the rows, the fastest first."""
    along: bool
    """Whether neighbours in a row are joined."""
    table: NDArray[np.int64]
    """Six numbers for each offset that leads to an earlier row:

    how many rows back it leads;
    the edges at which a row has no such neighbour, with bits 2k and 2k + 1 for the ends of `lengths[k]`;
    its step along the row;
    whether a contact may be skipped if a parallel one is next to it: straight across for a diagonal, and in
    the row before for any other;
    two *detours*, or 0 for none: how many rows back a voxel of the same column lies that is a neighbour of
    both ends of the link. Where it is joined to one end, a contact may be skipped too.

    A skipped contact follows from shorter or earlier ones, so some always remain.
    """


def row_length(shape: Shape) -> int:
    return next((n for n in reversed(shape) if n != 1), 1)


@functools.lru_cache(maxsize=256)
def links_for(connectivity: Connectivity, shape: Shape) -> Links:
    """Return how a connectivity joins the rows of a block of this shape."""
    axes = [axis for axis in reversed(range(len(shape))) if shape[axis] != 1]
    inside = {
        tuple(offset[axis] for axis in axes)
        for offset in connectivity.offsets
        if all(n != 1 or not step for n, step in zip(shape, offset, strict=True))
    }
    lengths = [shape[axis] for axis in axes[1:]]
    along, stacked = (tuple(int(k == axis) for k in range(len(axes))) in inside for axis in (0, 1))
    strides, table = [math.prod(lengths[:k]) for k in range(len(lengths))], []
    for step, *across in inside:
        if next((s for s in reversed(across) if s), 0) < 0:
            back = -sum(s * stride for s, stride in zip(across, strides, strict=True))
            edges = sum(1 << 2 * k + (s > 0) for k, s in enumerate(across) if s)
            implied = along and (0, *across) in inside if step else stacked and not across[0]
            detours = [
                -s * strides[k]
                for k, s in enumerate(across)
                if any(rest := with_entry(tuple(across), k, 0))
                and {(step, *rest), with_entry((0,) * len(axes), k + 1, s)} <= inside
            ]
            table.append((back, edges, step, implied, *[*detours, 0, 0][:2]))
    return Links(np.array(lengths, np.int64), along, np.array(sorted(table), np.int64).reshape(-1, 6))


@functools.lru_cache(maxsize=32)
def _of(footprint: Footprint) -> Connectivity | None:
    if max(footprint.reach.before + footprint.reach.after, default=0) > 1:
        return None
    offsets = frozenset(tuple(offset) for offset in footprint.offsets.tolist() if any(offset))
    if any(tuple(-step for step in offset) not in offsets for offset in offsets):
        return None
    return Connectivity(len(footprint.shape), offsets)
