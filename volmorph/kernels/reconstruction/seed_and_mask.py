"""A seed and its mask in the one form that reconstruction kernels know, on either back end.

Values become signed keys, inverted for erosion, so that only their size matters. The arrays are flat, with
a gap after each row, plane and so on that nothing can cross, so that a neighbour is one offset in any rank.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import (
    Block,
    DType,
    contiguous,
    crop,
    index_dtype,
    on_gpu,
    strides_of,
)
from volmorph.kernels.core.devices import to_device, to_host
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.sort_keys import Keying, signed, swap_keys
from volmorph.kernels.reconstruction.backend import kernels_for
from volmorph.windows import Shape, ceil_div, whole

_LANES = 64
"""The most voxels in a vector."""


class Edges(NamedTuple):
    """The edges of a graph, on the host. A level passes along an edge, but no higher than its weight."""

    first: NDArray[Any]
    second: NDArray[Any]
    weights: NDArray[Any]

    @classmethod
    def joined(cls, *parts: "Edges") -> "Edges":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Summary(NamedTuple):
    """The range and the checksum of a seed and its mask. Both back ends give the same."""

    ends: NDArray[Any]
    """The least and the greatest key of the mask, and then of the seed."""
    checksum: int


@dataclass(frozen=True)
class Frame:
    """Where the voxels of a block lie in a flat array."""

    shape: Shape
    padded: Shape
    margin: int
    """Elements before the first voxel, and at least as many after the last."""
    offsets: NDArray[np.int64]
    """The offsets to the neighbours, in increasing order. The second half mirrors the first."""

    @property
    def size(self) -> int:
        """The length of the flat array, which is a whole number of vectors."""
        return ceil_div(math.prod(self.padded), _LANES) * _LANES + 2 * self.margin

    def voxels(self, flat: Block) -> Block:
        return crop(flat[self.margin :][: math.prod(self.padded)].reshape(self.padded), whole(self.shape))

    def places(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return where the voxels with these indices, one row each, lie in the flat array."""
        return indices @ strides_of(self.padded) + self.margin


def steps_within(footprint: Footprint, shape: Shape) -> NDArray[np.int64]:
    """The steps to a neighbour that fit into `shape`, one row each, in C order."""
    steps = footprint.offsets
    fitting: NDArray[np.int64] = steps[steps.any(axis=1) & (np.abs(steps) < shape).all(axis=1)]
    return fitting


@functools.lru_cache(maxsize=64)
def frame_for(shape: Shape, footprint: Footprint) -> Frame:
    steps = steps_within(footprint, shape)
    padded = tuple(n + int(gap) for n, gap in zip(shape, steps.max(axis=0, initial=0), strict=True))
    offsets = np.unique(steps @ strides_of(padded))
    return Frame(shape, padded, ceil_div(int(offsets.max(initial=0)), _LANES) * _LANES, offsets)


@dataclass(frozen=True)
class Relief:
    """A seed and its mask as padded sort keys, ready to be reconstructed."""

    frame: Frame
    level: Block
    """The keys of the result, which start as the seed's and rise."""
    ceiling: Block
    """The keys of the mask. Gaps have the lowest key."""
    dtype: DType
    erode: bool
    extremes: NDArray[Any]
    """The mask's least and greatest value."""
    checksum: int

    @classmethod
    def of(cls, seed: Block, mask: Block, footprint: Footprint, erode: bool) -> "Relief":
        """Convert non-empty blocks of one shape and dtype. The footprint must be centrosymmetric."""
        dtype, frame = mask.dtype, frame_for(mask.shape, footprint)
        bits = signed(contiguous(seed)), signed(contiguous(mask))
        level, ceiling, summary = kernels_for(mask).to_keys(*bits, frame, *_keying(dtype, erode))
        ends = _values(summary.ends, dtype, erode)
        # NaN has the keys beyond those of the infinities.
        if np.isnan(ends).any():
            raise ValueError(
                "the input holds NaN, which has no place in the order that reconstruction needs; "
                "replace it by a number or an infinity"
            )
        return cls(frame, level, ceiling, dtype, erode, np.sort(ends[:2]), summary.checksum)

    def extremes_by_entry(self, batch: Shape) -> NDArray[Any]:
        """`extremes` for each index along these axes. Both broadcast to the mask."""
        if not batch:
            return self.extremes
        ends = kernels_for(self.ceiling).key_ranges(self.ceiling, self.frame, batch)
        shape = [n if axis in batch else 1 for axis, n in enumerate(self.frame.shape)]
        return np.sort(_values(ends, self.dtype, self.erode), axis=0).reshape(2, *shape)

    def spread(self) -> None:
        """Raise the level until it is the reconstruction."""
        kernels_for(self.level).spread(self.level, self.ceiling, self.frame)

    def spread_and_link(self, places: NDArray[np.int64]) -> tuple[int, Edges]:
        """Find the level at these places, and a graph that carries any further rise as the block would.

        Returns the graph's number of nodes and its edges. The places are its first nodes.
        """
        if not len(places):
            return 0, Edges(*(np.empty(0, dtype) for dtype in (np.int32, np.int32, self.level.dtype)))
        kernels = kernels_for(self.level)
        count, nodes, edges = kernels.spread_and_link(self.level, self.ceiling, self.frame, places)
        count += len(places)
        index, linked = index_dtype(count), np.flatnonzero(nodes >= 0)
        first, second, ends = (x.astype(index) + len(places) for x in (*edges[:2], nodes[linked]))
        entries = Edges(linked.astype(index), ends, read(self.ceiling, places[linked]))
        return count, Edges.joined(Edges(first, second, edges.weights), entries)

    def result(self) -> Block:
        bits = kernels_for(self.level).from_keys(self.level, self.frame, *_keying(self.dtype, self.erode))
        return bits.view(self.dtype)


def _values(keys: NDArray[Any], dtype: DType, erode: bool) -> NDArray[Any]:
    return swap_keys(~keys if erode else keys, dtype).view(dtype)


def _keying(dtype: DType, erode: bool) -> tuple[int, int]:
    """The flip and the bias of `Keying`."""
    flip, bias, _ = Keying.of(dtype)
    return flip, ~bias if erode else bias


def read(flat: Block, places: NDArray[np.int64]) -> NDArray[Any]:
    """Return the elements at these places, on the host."""
    return np.array(to_host(flat[to_device(places, on_gpu(flat))]))
