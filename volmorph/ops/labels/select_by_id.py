"""Selections in which an object is all the voxels with one id, connected or not.

An id may occur anywhere, so no box closes it. The tables of sizes are shuffled instead: a task adds up as
many as it has room for, and splits the sum into partitions by a hash. That is repeated within each
partition until one task can take all of it. The decisions go back the same way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from volmorph.graph.passes.stitches.dissection import Dissection, Tier
from volmorph.graph.passes.stitches.stitch import require_unchanged
from volmorph.graph.passes.stitches.tree_stitch import Constants, Solved
from volmorph.graph.resume.parcels import Parcel
from volmorph.kernels.core.batch import Batch, places_of
from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.labels.components import Components, Objects
from volmorph.ops.labels.faces import Array, narrow
from volmorph.ops.labels.merge_faces import EXTRA_BYTES_FOR_IDS
from volmorph.ops.labels.select_by_rank import Candidates, last_of
from volmorph.ops.labels.select_by_weight import Filter, kept_labels
from volmorph.windows import Shape, Window

_FAN_OUT = 16
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class IdSizes(NamedTuple):
    """Some ids, and how many voxels have each. Only a block's has a fingerprint."""

    fingerprint: Shape
    objects: Objects
    sizes: Array

    def candidates(self) -> Candidates:
        return Candidates(
            self.objects.entries.astype(np.int64), self.sizes.astype(np.int64), self.objects.ids
        )


_Memo = list[tuple[Shape, Array]]
"""For each table of a sum, its fingerprint, and where its ids lie in the pieces of the sum, end to end."""
_Key = tuple[int, int, int]
"""A piece: its stage, the task that made it, and its place among those of that task."""


@dataclass(frozen=True)
class ById(Filter):
    """Keeps the ids that have at least `least` voxels, or the `n` that have the most."""

    extra_bytes = EXTRA_BYTES_FOR_IDS
    batch: Batch
    least: int = 0
    n: int | None = None
    """If it is given, only this many are kept: the largest, and of equal ones the lowest ids."""

    def joins(self, axis: int) -> bool:
        return axis not in self.batch.axes

    def is_blank(self, window: Window, *blocks: Block) -> bool:
        return not (blocks[0] != 0).any()

    def summarise(self, window: Window, *blocks: Block) -> IdSizes | None:
        components, (entries, ids) = Components.of_ids(blocks[0], self.batch.within(window))
        if not len(ids):
            return None
        sizes = narrow(to_host(components.sizes())[1:])
        return IdSizes(components.fingerprint(), Objects(narrow(entries), ids), sizes)

    def solve(
        self, on: Dissection, bricks: Tier, summaries: list[list[Parcel]], constants: Constants
    ) -> Solved:
        if not summaries:
            return Solved([])
        stages, pieces, totals = _shuffled(on, summaries)
        last = None if self.n is None else self._last_kept(on, [pieces[key] for key in totals])
        decisions = on.each(self._kept, [(pieces[key], last) for key in totals])
        kept = {key: decision for key, [decision] in zip(totals, decisions, strict=True)}
        for stage, tasks in reversed(list(enumerate(stages))):
            jobs = [
                (task.memo, [kept.pop((stage, k, p)) for p in range(task.fan_out)])
                for k, task in enumerate(tasks)
            ]
            found = on.each(_kept_in_tables if stage else _answers, jobs, are_answers=not stage)
            for task, parcels in zip(tasks, found, strict=True) if stage else ():
                kept.update(zip(task.sources, parcels, strict=True))
        return Solved(found)

    def finish(self, window: Window, answer: tuple[Shape, Array] | None, *blocks: Block) -> Block:
        components, objects = Components.of_ids(blocks[0], self.batch.within(window))
        if answer is None:
            sizes = to_host(components.sizes())[1:]
            kept = (
                sizes >= self.least
                if self.n is None
                else Candidates(objects.entries, sizes, objects.ids).among_best(self.n)
            )
        else:
            fingerprint, kept = answer
            require_unchanged(components.fingerprint(), fingerprint, self.name, window)
        return kept_labels(components, components.beside(np.append(False, kept)), blocks[0])

    def _last_kept(self, on: Dissection, totals: list[Parcel]) -> Parcel:
        best = [parcel for [parcel] in on.each(self._best_of_table, [(total,) for total in totals])]
        while len(best) > 1:
            groups = [(best[k : k + _FAN_OUT],) for k in range(0, len(best), _FAN_OUT)]
            best = [parcel for [parcel] in on.each(self._best_of_all, groups)]
        return on.each(last_of, [(best[0],)])[0][0]

    def _best_of_table(self, table: IdSizes) -> list[Candidates]:
        return self._best_of_all([table.candidates()])

    def _best_of_all(self, parts: Sequence[Candidates]) -> list[Candidates]:
        assert self.n is not None
        return [parts[0].best(self.n, *parts[1:])]

    def _kept(self, table: IdSizes, last: Candidates | None) -> list[Array]:
        candidates = table.candidates()
        return [candidates.sizes >= self.least if last is None else candidates.up_to(last)]


class _Task(NamedTuple):
    sources: list[_Key]
    """The pieces that it added up. Those of the first stage took the summaries of a brick."""
    fan_out: int
    memo: Parcel


def _shuffled(
    on: Dissection, summaries: list[list[Parcel]]
) -> tuple[list[list[_Task]], dict[_Key, Parcel], list[_Key]]:
    """The tasks of each stage, the pieces that they made, and those which hold the totals of their ids."""
    stages: list[list[_Task]] = []
    pieces: dict[_Key, Parcel] = {}
    totals: list[_Key] = []
    partitions: list[list[tuple[list[_Key], list[Parcel]]]] = [[([], parcels) for parcels in summaries]]
    while partitions:
        fan_outs = [min(2 * len(groups) - 1, _FAN_OUT) for groups in partitions]
        jobs = [
            (parcels, fan_out, len(stages))
            for groups, fan_out in zip(partitions, fan_outs, strict=True)
            for _, parcels in groups
        ]
        made, tasks, following = iter(on.each(_partitioned, jobs)), list[_Task](), []
        for groups, fan_out in zip(partitions, fan_outs, strict=True):
            first = len(tasks)
            for sources, _ in groups:
                memo, *own = next(made)
                pieces.update(((len(stages), len(tasks), p), piece) for p, piece in enumerate(own))
                tasks.append(_Task(sources, fan_out, memo))
            if fan_out == 1:
                totals.append((len(stages), first, 0))
                continue
            for p in range(fan_out):
                keys = [(len(stages), k, p) for k in range(first, len(tasks))]
                # So many pieces are about as large as the sum that each was cut from.
                some = [keys[k : k + _FAN_OUT] for k in range(0, len(keys), _FAN_OUT)]
                following.append([(group, [pieces.pop(key) for key in group]) for group in some])
        stages.append(tasks)
        partitions = following
    return stages, pieces, totals


def _partitioned(tables: list[IdSizes], fan_out: int, stage: int) -> list[_Memo | IdSizes]:
    """Add up tables, and return a memo and then `fan_out` pieces of the sum. Each stage has its own hash."""
    total, places = places_of(*zip(*(table.objects for table in tables), strict=True))
    (entries, sizes), ids = np.zeros((2, total), np.int64), np.empty(total, tables[0].objects.ids.dtype)
    for table, at in zip(tables, places, strict=True):
        entries[at], ids[at] = table.objects
        sizes[at] += table.sizes.astype(np.int64)
    ends = [total]
    if fan_out > 1:
        mixed = (ids.astype(np.uint64) + np.uint64(stage)) * _HASH_FACTOR + entries.astype(np.uint64)
        piece = (
            ((mixed ^ (mixed >> np.uint64(32))) * _HASH_FACTOR >> np.uint64(32)) % np.uint64(fan_out)
        ).astype(np.uint8)
        order, moved = piece.argsort(kind="stable"), np.empty(total, np.intp)
        moved[order] = np.arange(total)
        entries, ids, sizes, places = entries[order], ids[order], sizes[order], [moved[at] for at in places]
        ends = np.bincount(piece, minlength=fan_out).cumsum().tolist()
    memo = [(table.fingerprint, narrow(at)) for table, at in zip(tables, places, strict=True)]
    spans = map(slice, [0, *ends], ends)
    return [memo, *(IdSizes((), Objects(narrow(entries[s]), ids[s].copy()), narrow(sizes[s])) for s in spans)]


def _kept_in_tables(memo: _Memo, pieces: list[Array]) -> list[Array]:
    kept = np.concatenate(pieces)
    return [kept[at] for _, at in memo]


def _answers(memo: _Memo, pieces: list[Array]) -> list[tuple[Shape, Array]]:
    return [
        (fingerprint, kept)
        for (fingerprint, _), kept in zip(memo, _kept_in_tables(memo, pieces), strict=True)
    ]
