"""Factorises a flat footprint into a few tables, each the extremum of shifted earlier ones.

The footprint is cut into sections along its first axis, those along the next, and so on down to chords
(Urbach and Wilkinson, "Efficient 2-D grayscale morphological transformations with arbitrary flat
structuring elements", 2008, here for any rank). Equal sections share a table, and a run of equal
sections is built from shorter runs, which takes O(log length) reads. A ball of radius 5 needs about
60 reads a voxel instead of 515, and a 31³ box about 30.
"""

import functools
import itertools
from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.footprint import Footprint, bounding_box
from volmorph.windows import Shape, ceil_div, corner_of

Term = tuple[int, Shape]
"""An earlier table, and the offset at which it is read."""

Program = tuple[tuple[Term, ...], ...]
"""The terms of each table. The first table is the input and has none; the last is the result."""

_TABLE_COST = 3
"""Storing a table costs about as much as this many reads."""
_MOST_COPIES = 5
"""A run is built from at most this many shorter ones."""


@functools.lru_cache(maxsize=128)
def factorise(footprint: Footprint) -> Program:
    builder = _Builder(len(footprint.shape))
    if footprint.is_box:
        whole = 0
        for axis in reversed(range(builder.ndim)):
            whole = builder.run(whole, axis, footprint.shape[axis])
    else:
        whole = builder.section(footprint.mask)
    result = builder.add([(whole, footprint.corner)])
    builder.build_runs()
    return _inlined(builder.tables, result)


class _Builder:
    def __init__(self, ndim: int) -> None:
        self.ndim = ndim
        self.tables: list[list[Term]] = [[]]
        self._sections: dict[tuple[Shape, bytes], int] = {}
        self._runs: defaultdict[tuple[int, int], dict[int, int]] = defaultdict(dict)

    def add(self, terms: list[Term]) -> int:
        self.tables.append(terms)
        return len(self.tables) - 1

    def section(self, mask: NDArray[np.bool_]) -> int:
        """The table for a mask that has no empty margins, anchored at its first corner."""
        if mask.size == 1:
            return 0
        key = (mask.shape, mask.tobytes())
        if key not in self._sections:
            axis = next(axis for axis, n in enumerate(mask.shape) if n > 1)
            terms, position = [], 0
            for part, group in itertools.groupby(map(self._placed, np.split(mask, mask.shape[axis], axis))):
                length = len(list(group))
                if part is not None:
                    terms.append(
                        (self.run(part[0], axis, length), _plus(part[1], self._step(axis, position)))
                    )
                position += length
            self._sections[key] = terms[0][0] if len(terms) == 1 else self.add(terms)
        return self._sections[key]

    def run(self, table: int, axis: int, length: int) -> int:
        """The table for `length` copies of `table` side by side. `build_runs` fills it in."""
        if length == 1:
            return table
        known = self._runs[table, axis]
        if length not in known:
            known[length] = self.add([])
        return known[length]

    def build_runs(self) -> None:
        for (table, axis), wanted in self._runs.items():
            have, have_table = 1, table
            for length in sorted(wanted):
                while length > have * _MOST_COPIES:
                    shorter = min(have * 4, ceil_div(length, 2))
                    have, have_table = shorter, self.add(self._cover(have_table, have, shorter, axis))
                self.tables[wanted[length]] = self._cover(have_table, have, length, axis)
                have, have_table = length, wanted[length]

    def _cover(self, table: int, have: int, length: int, axis: int) -> list[Term]:
        return [(table, self._step(axis, min(at, length - have))) for at in range(0, length, have)]

    def _placed(self, mask: NDArray[np.bool_]) -> Term | None:
        if not mask.any():
            return None
        bounds = bounding_box(mask)
        return self.section(mask[bounds]), corner_of(bounds)

    def _step(self, axis: int, distance: int) -> Shape:
        return tuple(distance if a == axis else 0 for a in range(self.ndim))


def _inlined(tables: list[list[Term]], result: int) -> Program:
    """The tables in order of use, without those that are cheaper to read through than to store."""
    uses = Counter(table for terms in tables for table, _ in terms)
    program: list[tuple[Term, ...]] = [()]
    origin = (0,) * len(tables[result][0][1])
    resolved: dict[int, list[Term]] = {0: [(0, origin)]}

    def resolve(table: int) -> list[Term]:
        if table not in resolved:
            terms = sorted({(t, _plus(at, by)) for part, by in tables[table] for t, at in resolve(part)})
            if table == result or len(terms) * uses[table] > len(terms) + uses[table] + _TABLE_COST:
                program.extend(_chained(terms, len(program)))
                terms = [(len(program) - 1, origin)]
            resolved[table] = terms
        return resolved[table]

    resolve(result)
    return tuple(program)


def _chained(terms: list[Term], first_table: int) -> list[tuple[Term, ...]]:
    """Split a table that reads many planes into links that read four each and pass on a running result.

    Every section would otherwise have to be kept for the whole depth of the footprint.
    """
    if len({at[0] for _, at in terms}) <= 12:
        return [tuple(terms)]
    links: list[tuple[Term, ...]] = []
    for _, group in itertools.groupby(sorted(terms, key=lambda t: t[1][0]), key=lambda t: t[1][0] // 4):
        running = [(first_table + len(links) - 1, (0,) * len(terms[0][1]))] if links else []
        links.append((*running, *group))
    return links


def _plus(a: Shape, b: Shape) -> Shape:
    return tuple(p + q for p, q in zip(a, b, strict=True))
