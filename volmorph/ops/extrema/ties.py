"""Chooses the peaks among sorted candidates, a part of the table at a time.

Candidates that are too close to each other are equal, and which of them stay depends on all the equal ones
before them in C order. No halo bounds that. But the table is sorted in just that order, so it is enough to
remember the peaks of the last few planes.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from volmorph.kernels.core.blocks import backend_named, strides_of
from volmorph.kernels.extrema.peaks import Runs
from volmorph.windows import Shape

_PEAKS_AT_A_TIME = 2**15


def spaced(parts: Iterable[Runs], shape: Shape, gaps: Shape) -> Iterator[Runs]:
    """Yield single voxels, so that no two equal ones lie within `gaps` of each other along every axis."""
    recent, reach = None, int(strides_of(shape) @ gaps)
    for part in parts:
        totals, first = np.cumsum((part.lengths + gaps[-1]) // (gaps[-1] + 1)), 0
        while first < len(totals):
            known = 0 if recent is None else len(recent.starts)
            last = int(totals.searchsorted(totals[first] + max(_PEAKS_AT_A_TIME, known), "right"))
            runs = part.rows(slice(first, last))
            # The recent peaks are far enough apart, so they are all chosen again.
            peaks = _thinned(runs if recent is None else Runs.joined([recent, runs]), shape, gaps)
            is_recent = peaks.starts >= peaks.starts[-1] - reach
            for column in peaks.order()[:-1]:
                is_recent &= column == column[-1]
            recent, first = peaks.rows(is_recent), last
            yield peaks.rows(slice(known, None))


def first_of_each_entry(parts: Iterable[Runs], count: int, last_entry: int) -> Iterator[Runs]:
    """Yield the first `count` rows of each entry, and read no further than that needs."""
    entry, seen = -1, 0
    for part in parts:
        if len(entries := part.entries):
            ranks = np.arange(len(entries)) - entries.searchsorted(entries) + seen * (entries == entry)
            entry, seen = int(entries[-1]), int(ranks[-1]) + 1
            yield part.rows(ranks < count)
            if entry == last_entry and seen >= count:
                return


def _thinned(runs: Runs, shape: Shape, gaps: Shape) -> Runs:
    is_tied = np.zeros(len(runs.starts) + 1, bool)
    is_tied[1:-1] = np.all([column[1:] == column[:-1] for column in runs.order()[:-1]], axis=0)
    rows, places = backend_named("extrema.cpu.ties").thinned(runs.starts, runs.lengths, is_tied, shape, gaps)
    return runs.rows(rows)._replace(starts=places.copy(), lengths=np.ones(len(rows), np.int64))
