"""Selections that compare objects with each other, or that go by id and not by connectivity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from volmorph.graph.nodes.grid import block_number
from volmorph.graph.passes.stitch import require_unchanged
from volmorph.kernels.core.batch import Batch, places_of
from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.labels.components import Components, Objects, packed
from volmorph.ops.labels.merge_faces import (
    EXTRA_BYTES_FOR_IDS,
    AcrossFaces,
    Array,
    Merged,
    Rim,
    in_volume,
    narrow,
)
from volmorph.ops.labels.select_by_weight import Filter, Note, kept_labels, total_weights
from volmorph.windows import Shape, Window, tiles

_NOWHERE = np.iinfo(np.int64).max


class Candidates(NamedTuple):
    """Objects by their size and by the flat index of their first voxel. Each entry is ranked by itself."""

    entries: Array
    sizes: Array
    firsts: Array

    def only(self, which: Array | slice) -> "Candidates":
        return Candidates(*(column[which] for column in self))

    def best(self, n: int, *others: "Candidates") -> "Candidates":
        """The top `n` of each entry, in order: the larger first, and of equal ones the earlier."""
        pool = Candidates(*map(np.concatenate, zip(self, *others, strict=True)))
        if n < len(pool.sizes) and not np.ptp(pool.entries):
            pool = pool.only(pool.sizes >= np.partition(pool.sizes, -n)[-n])
        pool = pool.only(np.lexsort((pool.firsts, -pool.sizes, pool.entries)))
        return pool.only(np.arange(len(pool.sizes)) - pool.entries.searchsorted(pool.entries) < n)

    def last(self) -> "Candidates":
        """Of what `best` gave, the last of each entry."""
        return self.only(np.diff(self.entries, append=-1) != 0)

    def up_to(self, last: "Candidates") -> Array:
        """Whether each ranks no lower than the `last` of its entry."""
        _, sizes, firsts = last.only(last.entries.searchsorted(self.entries))
        kept: Array = (self.sizes > sizes) | ((self.sizes == sizes) & (self.firsts <= firsts))
        return kept

    def among_best(self, n: int) -> Array:
        return self.up_to(self.best(n).last())


Verdict = tuple[Note, Candidates]
"""The fate of a block's open components, and the last object that is kept in each of its entries."""


@dataclass(frozen=True)
class Largest(Filter, AcrossFaces[Any]):
    """Keeps the `n` largest objects of each entry: a top-k over the closed components and the merged ones."""

    connectivity: Connectivity
    batch: Batch
    n: int

    def summarise(self, window: Window, *blocks: Block) -> tuple[Rim, tuple[Note, Array], Candidates]:
        """The note has the open components' sizes and first voxels; the total has the best closed ones."""
        components, candidates = self._candidates(window, *blocks)
        rim = Rim.of(components, window, self.shape, self.connectivity)
        closed = np.ones(components.count, bool)
        closed[rim.open - 1] = False
        _, sizes, firsts = candidates.only(~closed)
        note = Note(components.fingerprint(), rim.open, narrow(sizes))
        return rim, (note, firsts), candidates.only(closed).best(self.n)

    def combine(self, parts: Sequence[Candidates]) -> Candidates:
        return parts[0].best(self.n, *parts[1:])

    def answers(self, merged: Merged) -> Sequence[Verdict]:
        firsts = np.full(merged.count + 1, _NOWHERE)
        for number, found in enumerate(merged.objects):
            np.minimum.at(firsts, found, merged.notes[number][1])
        notes = {number: note for number, (note, _) in merged.notes.items()}
        joined = Candidates(self.batch.of(firsts), total_weights(notes, merged), firsts).only(slice(1, None))
        last = joined.best(self.n, merged.total).last()
        kept, answers = joined.up_to(last), []
        for number, window in enumerate(tiles(self.shape, merged.block)):
            own = last.entries.searchsorted(self.batch.within(window).reshape(-1))
            note = notes[number]._replace(entries=kept[merged.objects[number] - 1])
            answers.append((note, last.only(own[own < len(last.entries)])))
        return answers

    def finish(self, window: Window, answer: Verdict | None, *blocks: Block) -> Block:
        components, candidates = self._candidates(window, *blocks)
        if answer is None:
            kept = candidates.among_best(self.n)
        else:
            note, last = answer
            require_unchanged(components.fingerprint(), note.fingerprint, self.name, window)
            kept = candidates.up_to(last)
            kept[note.open - 1] = note.entries
        return components.select(components.beside(np.append(False, kept)))

    def _candidates(self, window: Window, x: Block) -> tuple[Components, Candidates]:
        components = Components.of(packed(x), x.shape, self.connectivity)
        firsts = in_volume(components.firsts()[1:], window, self.shape)
        return components, Candidates(
            self.batch.of(firsts), np.array(to_host(components.sizes())[1:]), firsts
        )


class Count(NamedTuple):
    """The ids in a block, and how many voxels have each."""

    fingerprint: Shape
    objects: Objects
    sizes: Array


@dataclass(frozen=True)
class ById(Filter):
    """For labels: an object is the voxels of an entry with one id. Any may occur again, so each is open."""

    extra_bytes = EXTRA_BYTES_FOR_IDS
    batch: Batch
    least: int = 0
    n: int | None = None
    """If it is given, only this many are kept: the largest, and of equal ones the lowest ids."""

    def joins(self, axis: int) -> bool:
        return axis not in self.batch.axes

    def keeps(self, entries: Array, sizes: Array) -> Array:
        """Whether each object is kept. They come in order of entry and then of id."""
        if self.n is None:
            return sizes >= self.least
        return Candidates(entries, sizes, np.arange(len(sizes))).among_best(self.n)

    def summarise(self, window: Window, *blocks: Block) -> Count:
        components, (entries, ids) = Components.of_ids(blocks[0], self.batch.within(window))
        sizes = narrow(to_host(components.sizes())[1:])
        return Count(components.fingerprint(), Objects(narrow(entries), ids), sizes)

    def solver(self, block: Shape) -> "_IdCounts":
        return _IdCounts(self, block)

    def finish(self, window: Window, answer: tuple[Shape, Array] | None, *blocks: Block) -> Block:
        components, objects = Components.of_ids(blocks[0], self.batch.within(window))
        if answer is None:
            kept = self.keeps(objects.entries, to_host(components.sizes())[1:])
        else:
            fingerprint, kept = answer
            require_unchanged(components.fingerprint(), fingerprint, self.name, window)
        return kept_labels(components, components.beside(np.append(False, kept)), blocks[0])


class _IdCounts:
    def __init__(self, stitch: ById, block: Shape) -> None:
        self._stitch, self._block = stitch, block
        self._counts: dict[int, Count] = {}

    def add(self, window: Window, summary: Count) -> None:
        self._counts[block_number(window, self._stitch.shape, self._block)] = summary

    def answers(self) -> Sequence[tuple[Shape, Array]]:
        counts = [self._counts[number] for number in range(len(self._counts))]
        total, places = places_of(*zip(*(count.objects for count in counts), strict=True))
        entries, sizes = np.zeros((2, total), np.int64)
        for count, at in zip(counts, places, strict=True):
            entries[at] = count.objects.entries
            sizes[at] += count.sizes.astype(np.int64)
        kept = self._stitch.keeps(entries, sizes)
        return [(count.fingerprint, kept[at]) for count, at in zip(counts, places, strict=True)]
