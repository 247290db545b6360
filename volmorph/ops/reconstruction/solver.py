"""Finds the level at every gate, by nested dissection of the grid of blocks.

A *gate* is a local maximum of the mask on a face that two blocks share; a level can cross between them only
there. When regions are merged, the gates that then lie inside are cut off the forest and put aside, so that a
region is no more than its surface. After the last merge, the levels go back down the same tree.
"""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.passes.stitches.dissection import Dissection, Rank, Tier
from volmorph.graph.resume.parcels import Parcel
from volmorph.kernels.core.blocks import backend_named, index_dtype, strides_of
from volmorph.kernels.reconstruction.seed_and_mask import Edges
from volmorph.windows import Shape, Window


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
    fingerprint: Shape
    """The checksum of the block's input, and the number of its gates."""
    entries: Shape
    """Where the block starts along the batch axes."""
    extremes: NDArray[Any]


class Answer(NamedTuple):
    levels: NDArray[Any]
    """The final level at each gate."""
    fingerprint: Shape
    extremes: NDArray[Any]
    """The least and greatest value of the whole mask, or of each entry that the block has a part of."""


class Memo(NamedTuple):
    """What a merge has put aside."""

    kept: NDArray[np.uint8]
    """A bit for each gate of the parts: whether it is on the surface."""
    inner: NDArray[Any]
    """The levels so far of the gates that are not."""
    forest: tuple[NDArray[Any], ...]
    """The edges by which those can still rise."""
    members: list[NDArray[Any]]
    """The gates of each part."""


Extremes = list[tuple[Shape, NDArray[Any]]]
"""The least and greatest values of some blocks, each with where those start along the batch axes."""


@dataclass(frozen=True)
class GateSolver:
    shape: Shape
    reach: Shape

    def solve(
        self, on: Dissection, bricks: Tier, summaries: list[list[Parcel]], rank: Rank, others: Extremes
    ) -> tuple[list[list[Parcel]], dict[Shape, NDArray[Any]]]:
        """Return the answers of the blocks, and the extremes of the mask in each entry.

        `others` are the extremes of the blocks that have no summary.
        """
        if not summaries:
            return [], _widest(others)
        jobs = [(box.window, parcels) for box, parcels in zip(bricks.boxes, summaries, strict=True)]
        regions, memos, notes, found = zip(*on.each(self._brick, jobs), strict=True)
        extremes = _widest(itertools.chain(others, *map(on.depot.unpack, found)))
        tree = on.up(self._merge, bricks, regions, rank)
        [[top]] = on.each(_levels_of, [(tree.root,)])
        last = list(zip(memos, on.down(_split, tree, top), notes, strict=True))
        return on.each(functools.partial(_answers, extremes), last, are_answers=True), extremes

    def _brick(self, window: Window, summaries: list[Summary]) -> tuple[Region, Memo, list[Any], Extremes]:
        region, memo = self._merge(window, [summary.region for summary in summaries])
        extremes = _widest((summary.entries, summary.extremes) for summary in summaries)
        return region, memo, [(each.fingerprint, each.entries) for each in summaries], list(extremes.items())

    def _merge(self, window: Window, parts: list[Region]) -> tuple[Region, Memo]:
        gates, levels, edges, members = _united(parts)
        parts.clear()
        kept, keys = self._on_surface(gates, window), edges.weights.dtype
        forest = _forest_type().spanning(kept, edges)
        del edges
        forest.pass_up(levels)
        # Both ends of the other edges are as high already as the edge could make them.
        forest = forest.only(forest.weights > levels[forest.children])
        outer = kept[forest.children]
        memo = Memo(np.packbits(kept), levels[~kept].astype(keys), tuple(forest.only(~outer)), members)
        numbers = np.cumsum(kept, dtype=index_dtype(len(kept))) - 1
        children, parents, weights = forest.only(outer)
        edges = Edges(numbers[children], numbers[parents], weights)
        return Region(gates[kept], levels[kept].astype(keys), edges), memo

    def _on_surface(self, gates: NDArray[np.int64], window: Window) -> NDArray[np.bool_]:
        """Whether the window of a block outside the region holds each gate."""
        shared = np.zeros(len(gates), bool)
        for span, halo, total, stride in zip(
            window, self.reach, self.shape, strides_of(self.shape), strict=True
        ):
            if halo and span.stop - span.start < total:
                at = gates // stride % total
                shared |= (at >= span.stop) | (at < (span.start + halo if span.start else 0))
        return shared


def _levels_of(root: Region) -> list[NDArray[Any]]:
    """Find the final levels at the root, whose gates face constant blocks and may still raise each other."""
    levels = root.levels.astype(np.int64)
    forest = _forest_type().spanning(np.zeros(len(levels), bool), Edges.joined(root.edges))
    forest.pass_up(levels)
    forest.pass_down(levels)
    return [levels.astype(root.levels.dtype)]


def _split(memo: Memo, outer: NDArray[Any]) -> list[NDArray[Any]]:
    """Turn the final levels on a region's surface into those on the surfaces of its parts."""
    kept = np.unpackbits(memo.kept, count=len(memo.inner) + len(outer)).view(bool)
    levels = np.empty(len(kept), np.int64)
    levels[kept], levels[~kept] = outer, memo.inner
    _forest_type()(*memo.forest).pass_down(levels)
    return [levels[member].astype(memo.inner.dtype) for member in memo.members]


def _answers(
    extremes: dict[Shape, NDArray[Any]], memo: Memo, outer: NDArray[Any], notes: Sequence[tuple[Shape, Shape]]
) -> list[Answer]:
    blocks = zip(_split(memo, outer), notes, strict=True)
    return [Answer(levels, fingerprint, extremes[entries]) for levels, (fingerprint, entries) in blocks]


def _widest(found: Iterable[tuple[Shape, NDArray[Any]]]) -> dict[Shape, NDArray[Any]]:
    extremes: dict[Shape, NDArray[Any]] = {}
    for entries, own in found:
        ends = np.concatenate([extremes.get(entries, own), own])
        extremes[entries] = np.array([ends.min(axis=0), ends.max(axis=0)])
    return extremes


def _united(
    parts: list[Region],
) -> tuple[NDArray[np.int64], NDArray[np.int64], Edges, list[NDArray[Any]]]:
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
        members.append(own)
    return gates, levels, Edges.joined(*edges), members


def _forest_type() -> Any:
    """Importing numba takes long, so it waits until here."""
    return backend_named("reconstruction.cpu.spanning_forest").Forest
