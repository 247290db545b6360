"""An external merge of sorted tables, by tasks that each take one range of keys: a *partition*.

A *sequence* is a list of segments whose keys ascend from each to the next. Partitions are cut at the first
keys of pages, which are a regular sample of the rows, so they are balanced whatever the keys. A task reads
just the pages that meet its range. While too many sequences overlap for that to fit in memory, they are
merged `FAN_IN` at a time into longer ones, so a row is written again once for each factor of `FAN_IN`.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from volmorph.graph.executors.tree_reduce import Combine
from volmorph.graph.executors.waves import in_waves
from volmorph.graph.executors.workers import Workers
from volmorph.graph.memory.malloc import return_free_memory
from volmorph.graph.reporting.progress import start_pass
from volmorph.graph.resume.segments import Keys, Segment, packed, read_segment, rows_of, write_segment
from volmorph.storage.files.places import Place, remove
from volmorph.windows import ceil_div

T = TypeVar("T")
R = TypeVar("R")

FAN_IN = 32
_PAGES = 2 * FAN_IN
"""The pages in a partition. Each sequence may add two that lie across its ends, which at most doubles it."""


class Partition(NamedTuple):
    start: bytes | None
    """The least key that it takes, or None if it is the first."""
    stop: bytes | None
    pages: list[Segment]
    share: int
    """The bytes of the pages that begin in it."""


@dataclass(frozen=True)
class Merger(Generic[T]):
    """What tasks need in order to write and merge the segments of one table."""

    combine: Combine[T]
    keys: Keys
    folder: Place
    size: int
    """The bytes that a partition aims for."""

    def write(self, table: T) -> Segment:
        return write_segment(self.folder, table, self.keys, self.size // _PAGES)

    def merge(self, then: Callable[[T], R], partition: Partition) -> R:
        tables = []
        for segment in partition.pages:
            pages = read_segment(self.folder, segment)
            for end in {0, len(pages) - 1}:
                keys = packed(self.keys(pages[end]))
                start = 0 if partition.start is None else int(keys.searchsorted(partition.start))
                stop = len(keys) if partition.stop is None else int(keys.searchsorted(partition.stop))
                pages[end] = rows_of(pages[end], start, stop)
            tables += pages
        merged = self.combine(tables)
        del tables, pages
        return_free_memory()
        return then(merged)


def merged(
    merger: Merger[T], segments: Sequence[Segment], then: Callable[[T], R], workers: Workers, held: int
) -> Iterator[R]:
    """Yield what `then` makes of each partition on the workers, in order, and `held` at a time at most.

    The given segments stay in scratch, for a run that resumes.
    """
    sequences, own = [[segment] for segment in segments], False
    while len(sequences) > FAN_IN and not _Cuts(_flat(sequences), merger.size).fit():
        earlier, sequences = sequences, _lengthened(merger, sequences, workers)
        if own:
            remove(merger.folder, [segment.name for segment in _flat(earlier)])
        own = True
    cuts = _Cuts(_flat(sequences), merger.size)
    task, title = functools.partial(merger.merge, then), "writing a table"
    yield from in_waves(task, _shown(title, cuts, cuts.total), workers, held, title, writes=False)
    if own:
        remove(merger.folder, [segment.name for segment in _flat(sequences)])


class _Cuts:
    """The partitions of some segments, in order. The key at which one starts is in it, so none is empty."""

    def __init__(self, segments: Sequence[Segment], size: int) -> None:
        self._segments, self._size = segments, size
        self._sizes = np.concatenate([segment.sizes for segment in segments])
        firsts = np.concatenate([segment.firsts for segment in segments])
        order = firsts.argsort(kind="stable")
        before = np.cumsum(self._sizes[order]) - self._sizes[order]
        self.total = int(self._sizes.sum())
        shares = before // ceil_div(self.total, ceil_div(self.total, size))
        self._starts = np.unique(firsts[order[np.flatnonzero(np.diff(shares, prepend=-1))]])
        # Each page meets the partitions from one of these up to, but not including, the other.
        self._from = self._starts.searchsorted(firsts, "right") - 1
        self._to = self._starts.searchsorted(np.concatenate([s.lasts for s in segments]), "right")

    def fit(self) -> bool:
        """Whether no partition reads over twice what it aims for."""
        changes = np.zeros(len(self._starts) + 1, np.int64)
        np.add.at(changes, self._from, self._sizes)
        np.subtract.at(changes, self._to, self._sizes)
        return bool(changes.cumsum().max() <= 2 * self._size)

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Partition]:
        counts = self._to - self._from
        pages = np.repeat(np.arange(len(counts)), counts)
        numbers = np.arange(len(pages)) - np.repeat(np.cumsum(counts) - self._to, counts)
        groups = np.split(pages[numbers.argsort(kind="stable")], np.bincount(numbers).cumsum()[:-1])
        offsets = np.cumsum([0, *(len(segment.sizes) for segment in self._segments)])
        bounds = itertools.pairwise([None, *self._starts[1:].tolist(), None])
        shares = np.bincount(self._from, self._sizes)
        for (start, stop), group, share in zip(bounds, groups, shares, strict=True):
            owners, found = offsets.searchsorted(group, "right") - 1, []
            for owner, at, count in zip(
                *np.unique(owners, return_index=True, return_counts=True), strict=True
            ):
                first = group[at] - offsets[owner]
                found.append(self._segments[owner].pages(first, first + count))
            yield Partition(start, stop, found, int(share))


def _lengthened(merger: Merger[Any], sequences: list[list[Segment]], workers: Workers) -> list[list[Segment]]:
    """Merge groups of sequences, each into one. Those whose keys lie near each other go together."""
    order = sorted(sequences, key=lambda sequence: sequence[-1].lasts[-1])
    step = ceil_div(len(order), ceil_div(len(order), FAN_IN))
    groups = [_Cuts(_flat(order[k : k + step]), merger.size) for k in range(0, len(order), step)]
    task, title = functools.partial(merger.merge, merger.write), "merging a table"
    partitions = _shown(title, itertools.chain(*groups), sum(group.total for group in groups))
    written = in_waves(task, partitions, workers, 8 * workers.count_now(), title)
    return [list(itertools.islice(written, len(group))) for group in groups]


def _shown(title: str, partitions: Iterable[Partition], total: int) -> Iterator[Partition]:
    advance = start_pass(title, total)
    for partition in partitions:
        advance(partition.share)
        yield partition


def _flat(sequences: Iterable[list[Segment]]) -> list[Segment]:
    return [segment for sequence in sequences for segment in sequence]
