"""Finds the level at every gate, by nested dissection of the grid of blocks.

Two regions are merged as soon as both are there, in any order. The gates that then lie inside are cut off
the forest and put aside, so that a region is no more than its surface. When the last merge leaves none, the
levels go back down the same tree. Only one merge is in memory at a time; the rest is in a `Spill`.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.nodes.grid import block_index, blocks_per_axis
from volmorph.graph.resume.spill import Spill
from volmorph.kernels.core.blocks import backend_named, index_dtype, strides_of
from volmorph.kernels.reconstruction.seed_and_mask import Edges
from volmorph.windows import Shape, Window, ceil_div, with_entry


class Region(NamedTuple):
    """Some blocks, as their neighbours see them."""

    gates: NDArray[np.int64]
    """Flat indices into the volume, in increasing order."""
    levels: NDArray[Any]
    edges: Edges

    @classmethod
    def reduced(cls, gates: NDArray[np.int64], levels: NDArray[Any], count: int, edges: Edges) -> "Region":
        """Reduce a graph of `count` stable nodes to a forest on its first: the gates."""
        forest = _forest_type().spanning(np.arange(count) < len(gates), edges)
        return cls(gates, levels, forest.only(forest.children < len(gates)).edges())


class Summary(NamedTuple):
    region: Region
    digest: int
    """The checksum of the block's input."""
    extremes: NDArray[Any]


class Answer(NamedTuple):
    levels: NDArray[Any]
    """The final one at each gate."""
    digest: int
    extremes: NDArray[Any]
    """The least and greatest value of the whole mask, or of each entry that the block has a part of."""


class Answers(Sequence[Answer]):
    """The answers of all blocks. Each is read from the spill by the task that needs it."""

    def __init__(
        self, spill: Spill, digests: NDArray[np.int64], batch: Shape, extremes: dict[Shape, NDArray[Any]]
    ) -> None:
        self.spill, self.digests, self.batch, self.extremes = spill, digests, batch, extremes
        self.tagged_by = digests

    def __len__(self) -> int:
        return self.digests.size

    def __getitem__(self, number: Any) -> Any:
        digest, index = int(self.digests.flat[number]), np.unravel_index(number, self.digests.shape)
        extremes = self.extremes[tuple(int(index[axis]) for axis in self.batch)]
        return Answer(self.spill.get(number)[0], digest, extremes)


class GateSolver:
    """A region is known by its tier, which is 0 for a block, and its index in that tier's grid."""

    def __init__(self, shape: Shape, block: Shape, reach: Shape, batch: Shape, spill: Spill) -> None:
        self.shape, self.reach, self.batch, self.spill = shape, reach, batch, spill
        self.cells, self.axes = [block], []
        """The shape of each tier's regions, and the axis along which they pair up."""
        while cut := [axis for axis, n in enumerate(shape) if self.cells[-1][axis] < n]:
            # Cubes have the least surface. Along a batch axis nothing is shared, so nothing would go.
            cell = self.cells[-1]
            axis = min(reversed(cut), key=lambda axis: (not reach[axis], cell[axis]))
            self.axes.append(axis)
            self.cells.append(with_entry(cell, axis, 2 * cell[axis]))
        self.digests = np.zeros(blocks_per_axis(shape, block), np.int64)
        self.extremes: dict[Shape, NDArray[Any]] = {}
        """The extremes so far, by the index of the blocks along the `batch` axes."""

    def add(self, window: Window, summary: Summary) -> None:
        index = block_index(window, self.cells[0])
        self.digests[index] = summary.digest
        entries = tuple(index[axis] for axis in self.batch)
        ends = np.concatenate([self.extremes.get(entries, summary.extremes), summary.extremes])
        self.extremes[entries] = np.array([ends.min(axis=0), ends.max(axis=0)])
        self._put_region(0, index, summary.region)
        for tier, axis in enumerate(self.axes, 1):
            index = with_entry(index, axis, index[axis] // 2)
            if not all(("region", tier - 1, part) in self.spill for part in self._parts(tier, index)):
                return
            self._put_region(tier, index, self._merge(tier, index))

    def answers(self) -> Answers:
        top, origin = len(self.axes), (0,) * len(self.shape)
        waiting = [(top, origin, self._take_region(top, origin).levels)]
        while waiting:
            tier, index, levels = waiting.pop()
            if tier:
                parts = zip(self._parts(tier, index), self._split(tier, index, levels), strict=True)
                waiting += [(tier - 1, *part) for part in parts]
            else:
                self.spill.put(int(strides_of(self.digests.shape) @ np.array(index, int)), [levels])
        return Answers(self.spill, self.digests, self.batch, self.extremes)

    def _merge(self, tier: int, index: Shape) -> Region:
        gates, levels, edges, members = _united(
            [self._take_region(tier - 1, part) for part in self._parts(tier, index)]
        )
        kept, keys = self._on_surface(gates, tier, index), edges.weights.dtype
        forest = _forest_type().spanning(kept, edges)
        del edges
        forest.pass_up(levels)
        # Both ends of the other edges are as high already as the edge could make them.
        forest = forest.only(forest.weights > levels[forest.children])
        outer = kept[forest.children]
        flags = np.packbits([kept, *members], axis=1)
        self.spill.put(("merge", tier, index), [flags, levels[~kept].astype(keys), *forest.only(~outer)])
        numbers = np.cumsum(kept, dtype=index_dtype(len(kept))) - 1
        children, parents, weights = forest.only(outer)
        return Region(
            gates[kept], levels[kept].astype(keys), Edges(numbers[children], numbers[parents], weights)
        )

    def _split(self, tier: int, index: Shape, outer: NDArray[Any]) -> list[NDArray[Any]]:
        """From the final levels on a region's surface to those on the surfaces of its parts."""
        flags, inner, *forest = self.spill.take(("merge", tier, index))
        kept, *members = np.unpackbits(flags, axis=1, count=len(inner) + len(outer)).view(bool)
        levels = np.empty(len(kept), np.int64)
        levels[kept], levels[~kept] = outer, inner
        _forest_type()(*forest).pass_down(levels)
        return [levels[member].astype(inner.dtype) for member in members]

    def _parts(self, tier: int, index: Shape) -> list[Shape]:
        axis = self.axes[tier - 1]
        count = ceil_div(self.shape[axis], self.cells[tier - 1][axis])
        return [with_entry(index, axis, k) for k in range(2 * index[axis], min(2 * index[axis] + 2, count))]

    def _on_surface(self, gates: NDArray[np.int64], tier: int, index: Shape) -> NDArray[np.bool_]:
        """Whether the window of a block outside the region holds each gate."""
        shared = np.zeros(len(gates), bool)
        spans = zip(index, self.cells[tier], self.reach, self.shape, strides_of(self.shape), strict=True)
        for i, length, halo, total, stride in spans:
            if halo and length < total:
                at = gates // stride % total
                shared |= (at >= (i + 1) * length) | (at < (i * length + halo if i else 0))
        return shared

    def _put_region(self, tier: int, index: Shape, region: Region) -> None:
        self.spill.put(("region", tier, index), [region.gates, region.levels, *region.edges])

    def _take_region(self, tier: int, index: Shape) -> Region:
        gates, levels, *edges = self.spill.take(("region", tier, index))
        return Region(gates, levels, Edges(*edges))


def _united(
    parts: list[Region],
) -> tuple[NDArray[np.int64], NDArray[np.int64], Edges, list[NDArray[np.bool_]]]:
    """The gates of all parts, each once, with their levels and edges, and which of them each part has."""
    gates = np.concatenate([part.gates for part in parts])
    order = np.argsort(gates, kind="stable")  # which merges the sorted runs
    gates = gates[order]
    new = np.ones(len(gates), bool)
    new[1:] = gates[1:] != gates[:-1]
    numbers = np.empty(len(gates), index_dtype(len(gates)))
    numbers[order] = np.cumsum(new, dtype=numbers.dtype) - 1
    del order
    gates = gates[new]
    levels, edges, members = np.full(len(gates), np.iinfo(np.int64).min), [], []
    ends = itertools.accumulate(len(part.gates) for part in parts)
    for part, own in zip(parts, np.split(numbers, list(ends)), strict=False):
        levels[own] = np.maximum(levels[own], part.levels)
        edges.append(Edges(own[part.edges.first], own[part.edges.second], part.edges.weights))
        members.append(np.zeros(len(gates), bool))
        members[-1][own] = True
    return gates, levels, Edges.joined(*edges), members


def _forest_type() -> Any:
    """Importing numba takes long, so it waits until here."""
    return backend_named("reconstruction.cpu.spanning_forest").Forest
