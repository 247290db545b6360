"""Selections that compare objects with each other, or that go by id and not by connectivity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from volmorph.kernels.blocks import Block
from volmorph.kernels.components import Components, packed
from volmorph.kernels.connectivity import Connectivity
from volmorph.kernels.devices import to_host
from volmorph.ops.seams import (
    SCRATCH_FOR_IDS,
    Array,
    Rim,
    Seams,
    block_number,
    in_volume,
    narrow,
    require_unchanged,
)
from volmorph.ops.selection import Filter, Note, kept_labels, total_weights
from volmorph.windows import Shape, Window

_NOWHERE = np.iinfo(np.int64).max


class Entrants(NamedTuple):
    """Objects by their size and by the flat index of their first voxel in the volume."""

    sizes: Array
    firsts: Array

    def best(self, n: int, *others: "Entrants") -> "Entrants":
        """In order: the larger first, and of equal ones the earlier."""
        sizes, firsts = map(np.concatenate, zip(self, *others, strict=True))
        if n < len(sizes):
            close = sizes >= np.partition(sizes, -n)[-n]
            sizes, firsts = sizes[close], firsts[close]
        order = np.lexsort((firsts, -sizes))[:n]
        return Entrants(sizes[order], firsts[order])

    def last(self) -> tuple[int, int]:
        return (int(self.sizes[-1]), int(self.firsts[-1])) if len(self.sizes) else (_NOWHERE, 0)

    def up_to(self, last: tuple[int, int]) -> Array:
        kept: Array = (self.sizes > last[0]) | ((self.sizes == last[0]) & (self.firsts <= last[1]))
        return kept


Heat = tuple[Rim, Note, Array, Entrants]
"""A block's rim, the sizes and the first voxels of its open components, and the best of its closed ones."""
Placing = tuple[Note, tuple[int, int]]
"""The fate of a block's open components, and the last object that is kept."""


@dataclass(frozen=True)
class Largest(Filter):
    connectivity: Connectivity
    n: int

    def summarise(self, window: Window, *blocks: Block) -> Heat:
        components, entrants = self._entrants(window, *blocks)
        rim = Rim.of(components, window, self.shape, self.connectivity)
        closed = np.ones(components.count + 1, bool)
        closed[0] = closed[rim.open] = False
        note = Note(components.fingerprint(), rim.open, narrow(entrants.sizes[rim.open]))
        best = Entrants(entrants.sizes[closed], entrants.firsts[closed]).best(self.n)
        return rim, note, entrants.firsts[rim.open], best

    def solver(self, block: Shape) -> "_Podium":
        return _Podium(Seams(self.shape, block, self.connectivity), self.n)

    def finish(self, window: Window, answer: Placing | None, *blocks: Block) -> Block:
        components, entrants = self._entrants(window, *blocks)
        if answer is None:
            kept = entrants.up_to(entrants.best(self.n).last())
        else:
            note, last = answer
            require_unchanged(components.fingerprint(), note.fingerprint, self.name, window)
            kept = entrants.up_to(last)
            kept[note.open] = note.entries
        return components.select(components.beside(kept))

    def _entrants(self, window: Window, x: Block) -> tuple[Components, Entrants]:
        """The background is among them, with size 0."""
        components = Components.of(packed(x), x.shape, self.connectivity)
        sizes = np.array(to_host(components.sizes()))
        return components, Entrants(sizes, in_volume(components.firsts(), window, self.shape))


class _Podium:
    def __init__(self, seams: Seams, n: int) -> None:
        self._seams, self._n = seams, n
        self._notes: dict[int, Note] = {}
        self._firsts: dict[int, Array] = {}
        self._closed: list[Entrants] = []
        self._held = 0

    def add(self, window: Window, summary: Heat) -> None:
        number = self._seams.add(window, summary[0])
        _, self._notes[number], self._firsts[number], best = summary
        self._closed.append(best)
        self._held += len(best.sizes)
        if self._held > 2 * self._n + 64:
            self._closed, self._held = [best.best(self._n, *self._closed[:-1])], self._n

    def answers(self) -> Sequence[Placing]:
        objects, count = self._seams.joined()
        joined = Entrants(total_weights(self._notes, objects, count), np.full(count + 1, _NOWHERE))
        for number, found in enumerate(objects):
            np.minimum.at(joined.firsts, found, self._firsts.pop(number))
        last = joined.best(self._n, *self._closed).last()
        kept = joined.up_to(last)
        return [(self._notes.pop(k)._replace(entries=kept[found]), last) for k, found in enumerate(objects)]


@dataclass(frozen=True)
class ById(Filter):
    """For labels: an object is all the voxels with one id. Any id may occur again, so each is open."""

    scratch = SCRATCH_FOR_IDS
    least: int = 0
    n: int | None = None
    """If it is given, only this many are kept: the largest, and of equal ones the lowest ids."""

    def keeps(self, sizes: Array) -> Array:
        """For the ids in increasing order."""
        if self.n is None:
            return sizes >= self.least
        entrants = Entrants(sizes, np.arange(len(sizes)))
        return entrants.up_to(entrants.best(self.n).last())

    def summarise(self, window: Window, *blocks: Block) -> Note:
        components, ids = Components.of_ids(*blocks)
        return Note(components.fingerprint(), ids, narrow(to_host(components.sizes())[1:]))

    def solver(self, block: Shape) -> "_Ledger":
        return _Ledger(self, block)

    def finish(self, window: Window, answer: tuple[Shape, Array] | None, *blocks: Block) -> Block:
        components, _ = Components.of_ids(*blocks)
        if answer is None:
            kept = self.keeps(to_host(components.sizes())[1:])
        else:
            fingerprint, kept = answer
            require_unchanged(components.fingerprint(), fingerprint, self.name, window)
        return kept_labels(components, components.beside(np.append(False, kept)), blocks[0])


class _Ledger:
    def __init__(self, stitch: ById, block: Shape) -> None:
        self._stitch, self._block = stitch, block
        self._notes: dict[int, Note] = {}

    def add(self, window: Window, summary: Note) -> None:
        self._notes[block_number(window, self._stitch.shape, self._block)] = summary

    def answers(self) -> Sequence[tuple[Shape, Array]]:
        notes = [self._notes[number] for number in range(len(self._notes))]
        ids = np.concatenate([note.open for note in notes])
        ids.sort()
        ids = np.concatenate([ids[:1], ids[1:][ids[1:] != ids[:-1]]])
        sizes = np.zeros(len(ids), np.int64)
        for note in notes:
            sizes[np.searchsorted(ids, note.open)] += note.entries.astype(np.int64)
        kept = self._stitch.keeps(sizes)
        return [(note.fingerprint, kept[np.searchsorted(ids, note.open)]) for note in notes]
