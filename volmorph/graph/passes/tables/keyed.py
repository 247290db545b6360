"""The sink for a reduction to a table with a row for each key, which may be too large for any process.

Blocks' tables are combined in a tree, as in any reduction. Whichever of them grows beyond a small size goes
to scratch as a segment, and only its index travels on. `partitions.py` merges the segments in the end.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from volmorph.graph.executors.tree_reduce import FAN_IN, Combine, Tree
from volmorph.graph.executors.waves import in_waves
from volmorph.graph.executors.workers import Threads, Workers, local_threads
from volmorph.graph.nodes.nodes import Node
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Consumer
from volmorph.graph.passes.summaries import Reader, Reduction
from volmorph.graph.passes.tables.partitions import Merger, merged
from volmorph.graph.resume.records import Entry, Records
from volmorph.graph.resume.segments import Keys, Segment, is_sound, size_of_table
from volmorph.kernels.core.blocks import Block
from volmorph.storage.files.places import files, remove
from volmorph.windows import Shape, Window, corner_of

T = TypeVar("T")
R = TypeVar("R")

PARTITIONS_IN_A_TASK = 8
"""A task's memory over a partition's size. It holds its pages, their merger, and what it makes of that."""
LEAST_PARTITION = 2**21


@dataclass(frozen=True, kw_only=True)
class KeyedReduction(Reduction[T]):
    """A reduction whose summaries are tables as in `segments.py`, sorted by `keys`, with each key once."""

    keys: Keys
    in_parts: Callable[..., Iterable[T]]
    """As `summarise`, but it yields one table or more of about `most_bytes` at most, which is a keyword."""
    of_constant: Callable[[Window, np.generic], T]
    """The table of a region in which the first input holds just one value, whatever the others hold."""
    takes_constant: Callable[[np.generic], bool]
    """Whether `of_constant` serves this value."""


class Partial(NamedTuple):
    """The summary of some blocks: the part of their table that is in memory, and those in scratch."""

    table: Any
    """It is small, or None."""
    segments: list[Segment]


@dataclass(frozen=True)
class Spilled(Generic[T]):
    """A table that lies in scratch for as long as its run lasts, and is merged when it is read."""

    merger: Merger[T]
    segments: list[Segment]
    workers: Workers
    held: int
    """How many partitions the client has room for."""

    def parts(self, then: Callable[[T], R]) -> Iterator[R]:
        """Yield what `then`, which runs on the workers, makes of each range of rows, in order."""
        return merged(self.merger, self.segments, then, self.workers, self.held)


@dataclass(eq=False)
class ReduceByKey(Reader[T | Spilled[T]]):
    """Reduces blocks to a sorted table. The value is that table if it is small, and else a `Spilled`."""

    reduction: KeyedReduction[T]

    @classmethod
    def of(cls, reduction: KeyedReduction[T], inputs: Sequence[Node]) -> "ReduceByKey[T]":
        note = "the table of {} goes through scratch if it is large, which is not counted"
        more: dict[str, Any] = {"extra_bytes": reduction.extra_bytes, "runs_on": "device", "note": note}
        return cls(reduction.name, tuple(inputs), reduction, reach=reduction.reach, **more)

    @property
    def combine(self) -> Combine[Partial] | None:
        return functools.partial(_combined, self._merger) if self._is_shared else None

    def start(self, run: Run, block: Shape) -> Records:
        parts = self.inputs, self.reach, block, self.reduction
        name = run.name_for("table", *parts)
        size = max(run.budget.block // PARTITIONS_IN_A_TASK, LEAST_PARTITION)
        self._merger = Merger(self.reduction.combine, self.reduction.keys, run.scratch / name, size)
        self._tree = Tree(functools.partial(_combined, self._merger))
        self._is_shared = run.shares_scratch()
        self._mergers = (
            run.workers if self._is_shared else Threads(local_threads()).at_most(run.budget.threads)
        )
        self._held = max(run.budget.room // (PARTITIONS_IN_A_TASK * size), 1)
        self._may_resume = (records := run.records(*parts, name)).are_kept
        return records

    def consumer(self) -> Consumer:
        return _Summarise(self.reduction, self._merger, self._is_shared)

    def confirmed(self, entries: Iterable[Entry], workers: Workers) -> Iterator[Entry]:
        """An entry counts if all its segments read back. Files that no such entry names are removed."""
        folder = self._merger.folder
        unused, check = set(files(folder) if self._may_resume else ()), functools.partial(is_sound, folder)
        for windows, partial in entries:
            names = {each.name for each in partial.segments}
            verdicts = in_waves(check, partial.segments, self._mergers, len(names), "checking a table")
            if names <= unused and all(verdicts):
                unused -= names
                yield windows, partial
        remove(folder, unused)

    def add(self, windows: Sequence[Window], result: Partial) -> None:
        self._tree.add(_combined(self._merger, [result]))

    @property
    def deciding(self) -> int:
        return 1

    def takes_constant(self, values: Sequence[np.generic]) -> bool:
        return self.reduction.takes_constant(values[0])

    def add_constant(self, region: Window, values: Sequence[np.generic]) -> None:
        self.add([region], Partial(self.reduction.of_constant(region, values[0]), []))

    def finish(self) -> T | Spilled[T]:
        table, segments = vars(self).pop("_tree").result()
        if not segments:
            return table  # type: ignore[no-any-return]
        if table is not None and size_of_table(table):
            segments.append(self._merger.write(table))
        return Spilled(self._merger, segments, self._mergers, min(self._held, 2 * self._mergers.count))


_State = tuple[list[Any], list[Segment]]


@dataclass(frozen=True)
class _Summarise:
    reduction: KeyedReduction[Any]
    merger: Merger[Any]
    reaches_scratch: bool

    def take(self, state: _State | None, window: Window, piece: Window, *blocks: Block) -> _State:
        tables, segments = (list(each) for each in state or ((), ()))
        half = self.merger.size // 2
        for table in self.reduction.in_parts(*blocks, origin=corner_of(piece), most_bytes=half):
            tables.append(table)
            if self.reaches_scratch and sum(map(size_of_table, tables)) > half:
                tables = [self.merger.combine(tables)]
                if size_of_table(tables[0]) > half // 2:
                    segments.append(self.merger.write(tables.pop()))
            del table
        return tables, segments

    def result(self, state: _State, window: Window) -> Partial:
        tables, segments = state
        partial = Partial(self.merger.combine(tables) if tables else None, segments)
        return _combined(self.merger, [partial]) if self.reaches_scratch else partial


def _combined(merger: Merger[Any], parts: Sequence[Partial]) -> Partial:
    """A table stays in memory only if a tree's node can combine its fill of such within one partition."""
    tables = [part.table for part in parts if part.table is not None]
    table, segments = merger.combine(tables) if tables else None, [s for part in parts for s in part.segments]
    if table is not None and size_of_table(table) > merger.size // FAN_IN:
        return Partial(None, [*segments, merger.write(table)])
    return Partial(table, segments)
