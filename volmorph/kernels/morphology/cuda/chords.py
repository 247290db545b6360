"""Turns a footprint into the plans that `chords.cu` follows, cutting it into parts where it is too large."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.cuda.launch import VECTOR, Pass
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.core.footprint import Footprint, runs
from volmorph.kernels.morphology.cuda.march import Space, arrange, plan_march, tile_for
from volmorph.windows import Shape

Chord = tuple[int, int]
"""The first and last offset along a row."""
Cells = list[tuple[int, int, Chord]]
"""Part of a footprint: each chord with its offset in planes and in rows."""

_MOST_TABLES, _MOST_TERMS = 32, 600
MOST_DEPTH = 21
"""Deeper parts would need too many registers for their pending results."""
MOST_HEIGHT = 24
"""Taller parts would leave most threads of a tile in its halo."""
_SKIP, _RESTART, _EXTEND = range(3)
_CHORDS = np.dtype(
    [
        ("tables", "i4"),
        ("merge", "i4"),
        ("chord", "i4", (_MOST_TABLES, 3)),
        ("section", "i4", (24, 3)),
        ("term", "i4", _MOST_TERMS),
    ]
)


def plan_chords(
    shape: Shape, footprint: Footprint, operation: str, neutral: Any, multiprocessors: int, shared_limit: int
) -> list[Pass]:
    """Plan the passes over `(images, planes, rows, vectors)`. All read the input and share one output."""
    space, footprint = arrange(shape, footprint)
    _, first_plane, first_row, first_column = footprint.corner
    mask = footprint.mask[0]
    cells = [
        (first_plane + plane, first_row + row, (first_column + start, first_column + stop - 1))
        for plane, row in np.argwhere(mask.any(axis=-1)).tolist()
        for start, stop in runs(mask[plane, row])
    ]
    passes: list[Pass] = []
    for part in _parts(cells, space, shared_limit):
        corner, extent = _bounds(part)
        march = plan_march(space, corner, extent, multiprocessors)
        plan = _plan(part, march.threads, merge=bool(passes))
        kernel = specialise("chords.cu", "chords", operation, extent[0])
        shared = int(plan["tables"][0]) * math.prod(march.threads) * VECTOR
        passes.append(Pass(kernel, march.blocks, march.threads, (march.argument, plan, neutral), shared))
    return passes


def _bounds(cells: Cells) -> tuple[Shape, Shape]:
    planes, rows, _ = zip(*cells, strict=True)
    return (min(planes), min(rows)), (max(planes) - min(planes) + 1, max(rows) - min(rows) + 1)


def _parts(cells: Cells, space: Space, shared_limit: int) -> list[Cells]:
    """Cut a footprint until each part fits the kernel's registers, tables and shared memory."""
    corner, extent = _bounds(cells)
    chords = _ordered(cells)
    for axis, most in ((1, MOST_HEIGHT), (0, MOST_DEPTH)):
        if extent[axis] > most:
            middle = corner[axis] + math.ceil(extent[axis] / math.ceil(extent[axis] / most))
            first = [cell for cell in cells if cell[axis] < middle]  # type: ignore[operator]
            break
    else:
        room = shared_limit // (math.prod(tile_for(space, extent[1])) * VECTOR)
        if len(chords) > min(room, _MOST_TABLES):
            shorter = set(chords[: len(chords) // 2])
            first = [cell for cell in cells if cell[2] in shorter]
        elif len(cells) > _MOST_TERMS:
            first = cells[: len(cells) // 2]
        else:
            return [cells]
    rest = sorted(set(cells).difference(first))
    return _parts(first, space, shared_limit) + _parts(rest, space, shared_limit)


def _ordered(cells: Cells) -> list[Chord]:
    """The distinct chords, short ones first, so that each is likely to contain the one before."""
    return sorted({chord for _, _, chord in cells}, key=lambda chord: (chord[1] - chord[0], chord))


def _covers(outer: Chord, inner: Chord) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _plan(cells: Cells, threads: Shape, merge: bool) -> NDArray[Any]:
    """Return the `Chords` argument for one part. With `merge`, it is folded into the parts before it."""
    (first_plane, first_row), (depth, _) = _bounds(cells)
    chords = _ordered(cells)
    plan = np.zeros(1, _CHORDS)
    plan["tables"], plan["merge"] = len(chords), merge
    for table, chord in enumerate(chords):
        plan["chord"][0, table] = *chord, table > 0 and _covers(chord, chords[table - 1])
    terms: list[int] = []
    held: set[tuple[int, Chord]] = set()
    for visit in range(depth):
        plane = first_plane + (depth - 1 - visit // 2 if visit % 2 else visit // 2)
        section = {(row - first_row, chord) for at, row, chord in cells if at == plane}
        if not section:
            plan["section"][0, visit] = _SKIP, 0, 0
            continue
        extends = bool(held) and all(
            any(r == row and _covers(c, chord) for r, c in section) for row, chord in held
        )
        new = sorted(section - held if extends else section)
        plan["section"][0, visit] = _EXTEND if extends else _RESTART, len(terms), len(terms) + len(new)
        terms += [(chords.index(chord) * threads[1] + row) * threads[0] * VECTOR for row, chord in new]
        held = section
    plan["term"][0, : len(terms)] = terms
    return plan
