"""Selections that compare objects with each other, or that go by id and not by connectivity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from volmorph.graph.nodes.grid import block_number
from volmorph.graph.passes.stitch import require_unchanged
from volmorph.kernels.core.batch import Batch, places_of
from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.labels.components import Components, Objects, packed
from volmorph.ops.labels.merge_faces import SCRATCH_FOR_IDS, Array, Rim, Seams, in_volume, narrow
from volmorph.ops.labels.select_by_weight import Filter, Note, kept_labels, total_weights
from volmorph.windows import Shape, Window, tiles

_NOWHERE = np.iinfo(np.int64).max


class Entrants(NamedTuple):
    """Objects by their size and by the flat index of their first voxel. Each entry is ranked by itself."""

    entries: Array
    sizes: Array
    firsts: Array

    def only(self, which: Array | slice) -> "Entrants":
        return Entrants(*(column[which] for column in self))

    def best(self, n: int, *others: "Entrants") -> "Entrants":
        """`n` of each entry, in order: the larger first, and of equal ones the earlier."""
        field = Entrants(*map(np.concatenate, zip(self, *others, strict=True)))
        if n < len(field.sizes) and not np.ptp(field.entries):
            field = field.only(field.sizes >= np.partition(field.sizes, -n)[-n])
        field = field.only(np.lexsort((field.firsts, -field.sizes, field.entries)))
        return field.only(np.arange(len(field.sizes)) - field.entries.searchsorted(field.entries) < n)

    def last(self) -> "Entrants":
        """Of each entry, from the `best`."""
        return self.only(np.diff(self.entries, append=-1) != 0)

    def up_to(self, last: "Entrants") -> Array:
        _, sizes, firsts = last.only(last.entries.searchsorted(self.entries))
        kept: Array = (self.sizes > sizes) | ((self.sizes == sizes) & (self.firsts <= firsts))
        return kept

    def among_best(self, n: int) -> Array:
        return self.up_to(self.best(n).last())


Heat = tuple[Rim, Note, Array, Entrants]
"""A block's rim, the sizes and the first voxels of its open components, and the best of its closed ones."""
Placing = tuple[Note, Entrants]
"""The fate of a block's open components, and the last object that is kept in each of its entries."""


@dataclass(frozen=True)
class Largest(Filter):
    connectivity: Connectivity
    batch: Batch
    n: int

    def joins(self, axis: int) -> bool:
        return axis in self.connectivity.active

    def summarise(self, window: Window, *blocks: Block) -> Heat:
        components, entrants = self._entrants(window, *blocks)
        rim = Rim.of(components, window, self.shape, self.connectivity)
        closed = np.ones(components.count, bool)
        closed[rim.open - 1] = False
        _, sizes, firsts = entrants.only(~closed)
        note = Note(components.fingerprint(), rim.open, narrow(sizes))
        return rim, note, firsts, entrants.only(closed).best(self.n)

    def solver(self, block: Shape) -> "_Podium":
        return _Podium(self, block)

    def finish(self, window: Window, answer: Placing | None, *blocks: Block) -> Block:
        components, entrants = self._entrants(window, *blocks)
        if answer is None:
            kept = entrants.among_best(self.n)
        else:
            note, last = answer
            require_unchanged(components.fingerprint(), note.fingerprint, self.name, window)
            kept = entrants.up_to(last)
            kept[note.open - 1] = note.entries
        return components.select(components.beside(np.append(False, kept)))

    def _entrants(self, window: Window, x: Block) -> tuple[Components, Entrants]:
        components = Components.of(packed(x), x.shape, self.connectivity)
        firsts = in_volume(components.firsts()[1:], window, self.shape)
        return components, Entrants(self.batch.of(firsts), np.array(to_host(components.sizes())[1:]), firsts)


class _Podium:
    def __init__(self, stitch: Largest, block: Shape) -> None:
        self._seams = Seams(stitch.shape, block, stitch.connectivity)
        self._batch, self._n, self._block = stitch.batch, stitch.n, block
        self._notes: dict[int, Note] = {}
        self._firsts: dict[int, Array] = {}
        self._closed: list[Entrants] = []
        self._held = 0

    def add(self, window: Window, summary: Heat) -> None:
        number = self._seams.add(window, summary[0])
        _, self._notes[number], self._firsts[number], best = summary
        self._closed.append(best)
        self._held += len(best.sizes)
        if self._held > 2 * len(self._closed[0].sizes) + 64:
            self._closed = [best.best(self._n, *self._closed[:-1])]
            self._held = len(self._closed[0].sizes)

    def answers(self) -> Sequence[Placing]:
        objects, count = self._seams.joined()
        firsts = np.full(count + 1, _NOWHERE)
        for number, found in enumerate(objects):
            np.minimum.at(firsts, found, self._firsts.pop(number))
        sizes = total_weights(self._notes, objects, count)
        joined = Entrants(self._batch.of(firsts), sizes, firsts).only(slice(1, None))
        last = joined.best(self._n, *self._closed).last()
        kept, answers = joined.up_to(last), []
        for number, window in enumerate(tiles(self._batch.shape, self._block)):
            own = last.entries.searchsorted(self._batch.within(window).reshape(-1))
            note = self._notes.pop(number)._replace(entries=kept[objects[number] - 1])
            answers.append((note, last.only(own[own < len(last.entries)])))
        return answers


class Count(NamedTuple):
    """The ids in a block, and how many voxels have each."""

    fingerprint: Shape
    objects: Objects
    sizes: Array


@dataclass(frozen=True)
class ById(Filter):
    """For labels: an object is the voxels of an entry with one id. Any may occur again, so each is open."""

    scratch = SCRATCH_FOR_IDS
    batch: Batch
    least: int = 0
    n: int | None = None
    """If it is given, only this many are kept: the largest, and of equal ones the lowest ids."""

    def joins(self, axis: int) -> bool:
        return axis not in self.batch.axes

    def keeps(self, entries: Array, sizes: Array) -> Array:
        """For objects in order of entry and then of id."""
        if self.n is None:
            return sizes >= self.least
        return Entrants(entries, sizes, np.arange(len(sizes))).among_best(self.n)

    def summarise(self, window: Window, *blocks: Block) -> Count:
        components, (entries, ids) = Components.of_ids(blocks[0], self.batch.within(window))
        sizes = narrow(to_host(components.sizes())[1:])
        return Count(components.fingerprint(), Objects(narrow(entries), ids), sizes)

    def solver(self, block: Shape) -> "_Ledger":
        return _Ledger(self, block)

    def finish(self, window: Window, answer: tuple[Shape, Array] | None, *blocks: Block) -> Block:
        components, objects = Components.of_ids(blocks[0], self.batch.within(window))
        if answer is None:
            kept = self.keeps(objects.entries, to_host(components.sizes())[1:])
        else:
            fingerprint, kept = answer
            require_unchanged(components.fingerprint(), fingerprint, self.name, window)
        return kept_labels(components, components.beside(np.append(False, kept)), blocks[0])


class _Ledger:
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
