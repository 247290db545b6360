"""Keeps the largest objects, by a top-k that is merged up the tree of the stitch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from volmorph.graph.passes.stitches.dissection import Dissection, Tier
from volmorph.graph.passes.stitches.stitch import require_unchanged
from volmorph.graph.passes.stitches.tree_stitch import Constants, Solved
from volmorph.graph.resume.parcels import Parcel
from volmorph.kernels.core.batch import Batch
from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.labels.components import Components, packed
from volmorph.ops.labels.faces import Array, in_volume, narrow, surface_of
from volmorph.ops.labels.merge_faces import AcrossFaces, Memo, Part, Summary, handed_down
from volmorph.ops.labels.select_by_weight import Filter, Note
from volmorph.windows import Shape, Window


class Candidates(NamedTuple):
    """Objects by their size, and by their id or the flat index of their first voxel.

    Each entry of a batch has its own ranking.
    """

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
        """Return the last object of each entry. It is for the result of `best`."""
        return self.only(np.diff(self.entries, append=-1) != 0)

    def up_to(self, last: "Candidates") -> Array:
        """Whether each ranks no lower than the `last` of its entry."""
        _, sizes, firsts = last.only(last.entries.searchsorted(self.entries))
        kept: Array = (self.sizes > sizes) | ((self.sizes == sizes) & (self.firsts <= firsts))
        return kept

    def among_best(self, n: int) -> Array:
        return self.up_to(self.best(n).last())


class _BlockNote(NamedTuple):
    fingerprint: Shape
    open: Array
    window: Window


_Answer = tuple[Note, Candidates]
"""Whether a block's open components are kept, and the last object that is kept in each of its entries."""


@dataclass(frozen=True)
class Largest(Filter, AcrossFaces):
    """Keeps the `n` largest objects of each entry: a top-k over the closed components and the merged ones."""

    connectivity: Connectivity
    batch: Batch
    n: int
    reducers = np.add, np.minimum
    extra_bytes = 60  # ranking takes over 100 bytes a component, and every other voxel may be one

    def is_blank(self, window: Window, *blocks: Block) -> bool:
        return not Components.of(packed(blocks[0]), blocks[0].shape, self.connectivity).count

    def summarise(self, window: Window, *blocks: Block) -> Summary | None:
        """The traits are the size and the first voxel. The total has the best closed components."""
        components, candidates = self._candidates(window, *blocks)
        if not components.count:
            return None
        surface, numbers = surface_of(components, window, self.shape, self.connectivity)
        closed = np.ones(components.count, bool)
        closed[numbers - 1] = False
        traits = narrow(np.stack(candidates.only(~closed)[1:]))
        part = Part(surface, traits, candidates.only(closed).best(self.n))
        return Summary(part, _BlockNote(components.fingerprint(), numbers, window))

    def fold(self, totals: Sequence[Candidates], traits: Array) -> Candidates:
        return self._with(traits).best(self.n, *totals)

    def solve(
        self, on: Dissection, bricks: Tier, summaries: list[list[Parcel]], constants: Constants
    ) -> Solved:
        if not summaries:
            return Solved([])
        merged = self.merged(on, bricks, summaries)
        [[last]] = on.each(last_of, [(merged.total,)])
        jobs = [(*job, last) for job in zip(merged.memos, merged.traits, merged.notes, strict=True)]
        return Solved(on.each(self._answers, jobs, are_answers=True))

    def _answers(self, memo: Memo, traits: Array, notes: list[_BlockNote], last: Candidates) -> list[_Answer]:
        answers = []
        for (fingerprint, numbers, window), found in zip(notes, handed_down(memo, traits), strict=True):
            own = last.entries.searchsorted(self.batch.within(window).reshape(-1))
            note = Note(fingerprint, numbers, self._with(found).up_to(last))
            answers.append((note, last.only(own[own < len(last.entries)])))
        return answers

    def _with(self, traits: Array) -> Candidates:
        sizes, firsts = traits.astype(np.int64)
        return Candidates(self.batch.of(firsts), sizes, firsts)

    def finish(self, window: Window, answer: _Answer | None, *blocks: Block) -> Block:
        components, candidates = self._candidates(window, *blocks)
        if answer is None:
            kept = candidates.among_best(self.n)
        else:
            note, last = answer
            require_unchanged(components.fingerprint(), note.fingerprint, self.name, window)
            kept = candidates.up_to(last)
            kept[note.open - 1] = note.kept
        return components.select(components.beside(np.append(False, kept)))

    def _candidates(self, window: Window, x: Block) -> tuple[Components, Candidates]:
        components = Components.of(packed(x), x.shape, self.connectivity)
        firsts = in_volume(components.firsts()[1:], window, self.shape)
        return components, Candidates(
            self.batch.of(firsts), np.array(to_host(components.sizes())[1:]), firsts
        )


def last_of(best: Candidates) -> list[Candidates]:
    """Return the last object that is kept in each entry, in a list, as `Dissection.each` needs it."""
    return [best.last()]
