"""Tables with an entry for each object, from which every measurement follows, and how they merge.

A table holds only extremes and sums of integers, so neither the blocks nor the order of merging can show in
it. Merging costs a sort of the ids and one pass over each column.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.batch import Batch, places_of
from volmorph.kernels.core.blocks import DType
from volmorph.kernels.core.digit_sums import (
    FLOAT_DIGITS,
    MOST_TERMS,
    Integers,
    digit_count,
    in_two_limbs,
    levels_of,
    raised,
)
from volmorph.kernels.core.sort_keys import swap_keys
from volmorph.kernels.measure.wide import carried

LIMB = 32
"""Bits in the lower half of a sum of coordinates."""
LEAST, MOST = -(2**63), 2**63 - 1


class Intensities(NamedTuple):
    low: NDArray[Any]
    """The minimum, in a `widened` dtype like the maximum. One of the two is NaN if any voxel is."""
    high: NDArray[Any]
    sums: Integers
    """By limb, digit and object: the sum of the values and then that of their squares, as in `digit_sums.py`.

    There is a second limb only if some object needs it, here or in a table that this one came from.
    """
    weighted: Integers | None = None
    """By limb, axis, digit and object: the sum of the values times a coordinate, as in `wide.py`."""

    @property
    def levels(self) -> Integers:
        """The level of the sums, if the values are floats."""
        return np.maximum(levels_of(self.low), levels_of(self.high))


class Shapes(NamedTuple):
    """What `shapes.py` sums. Only the axes that are measured along have a part in it."""

    pairs: Integers
    """For each of `crofton.steps`, how many pairs of the object's voxels lie that step apart."""
    euler: Integers
    products: Integers
    """By limb, pair of axes and object: the sum of the product of two coordinates, as in `wide.py`."""
    lows: Integers
    """The least projection onto each direction of `feret.py`."""
    highs: Integers


class Table(NamedTuple):
    """The sums of each object, which lie along the last axis and are sorted by entry and then by id.

    Fields that hold coordinates have a row for each axis of the volume.
    """

    ids: NDArray[Any]
    voxels: Integers
    starts: Integers
    stops: Integers
    carries: Integers
    sums: Integers
    """The sum of an object's coordinates is `(carries << LIMB) + sums`, which may be beyond 64 bits."""
    intensities: tuple[Intensities, ...] = ()
    shapes: Shapes | None = None


def widened(dtype: DType) -> DType:
    """The 64-bit dtype that holds every value."""
    return np.dtype("f8" if dtype.kind == "f" else "u8" if (dtype.kind, dtype.itemsize) == ("u", 8) else "i8")


def no_objects(rank: int, labels: DType, *intensities: DType, weighted: bool = False) -> Table:
    found = []
    for dtype in intensities:
        values, digits = np.empty(0, widened(dtype)), digit_count(dtype)
        products = np.empty((3, rank, digits, 0), np.int64) if weighted else None
        found.append(Intensities(values, values, np.empty((1, 3 * digits, 0), np.int64), products))
    none = np.empty((rank, 0), np.int64)
    return Table(np.empty(0, widened(labels)), none[0], none, none, none, none, tuple(found))


def keys_of(table: Table, batch: Batch) -> list[NDArray[Any]]:
    """The columns by which a table is sorted."""
    return [batch.at(table.starts), table.ids] if batch.axes else [table.ids]


def combine(parts: Sequence[Table], batch: Batch | None = None) -> Table:
    filled = [part for part in parts if len(part.ids)] or parts[:1]
    return filled[0] if len(filled) == 1 else merge(filled, batch)


def merge(parts: Sequence[Table], batch: Batch | None = None) -> Table:
    """Merge tables, so that each id occurs once in each entry of the batch."""
    entries = [batch.at(part.starts) if batch else 0 for part in parts]
    places = _Places(*places_of(entries, [part.ids for part in parts]))
    ids = np.empty(places.length, parts[0].ids.dtype)
    for at, part in zip(places.of_parts, parts, strict=True):
        ids[at] = part.ids
    voxels = places.fold(np.add, 0, [part.voxels for part in parts])
    starts = places.fold(np.minimum, MOST, [part.starts for part in parts])
    stops = places.fold(np.maximum, 0, [part.stops for part in parts])
    carries = places.fold(np.add, 0, [part.carries for part in parts])
    sums = places.fold(np.add, 0, [part.sums for part in parts])
    carry(carries, sums)
    alike = zip(*(part.intensities for part in parts), strict=True)
    intensities = tuple(_pooled(places, each, voxels) for each in alike)
    shapes = [part.shapes for part in parts if part.shapes is not None]
    return Table(ids, voxels, starts, stops, carries, sums, intensities, _joined(places, shapes))


def carry(carries: Integers, sums: Integers) -> None:
    """Move the overflow of `sums` into `carries` in place, so that equal totals have equal limbs."""
    for upper, lower in zip(carries, sums, strict=True):
        upper += lower >> LIMB
        lower &= 2**LIMB - 1


class _Places(NamedTuple):
    """Where the objects of each part are in the merged table."""

    length: int
    of_parts: list[NDArray[np.intp]]

    def fold(self, ufunc: np.ufunc, identity: float, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        result = np.full((*parts[0].shape[:-1], self.length), identity, parts[0].dtype)
        for places, part in zip(self.of_parts, parts, strict=True):
            for row in np.ndindex(part.shape[:-1]):
                ufunc.at(result[row], places, part[row])
        return result


def _wide_sum(places: _Places, parts: Sequence[Integers]) -> Integers:
    return carried(places.fold(np.add, 0, parts))


def _joined(places: _Places, parts: Sequence[Shapes]) -> Shapes | None:
    if not parts:
        return None
    pairs, euler, products, lows, highs = zip(*parts, strict=True)
    return Shapes(
        places.fold(np.add, 0, pairs),
        places.fold(np.add, 0, euler),
        _wide_sum(places, products),
        places.fold(np.minimum, MOST, lows),
        places.fold(np.maximum, LEAST, highs),
    )


def _pooled(places: _Places, parts: Sequence[Intensities], voxels: Integers) -> Intensities:
    dtype = parts[0].low.dtype

    # Keys tell -0.0 from 0.0, so the order of the parts cannot show.
    def extreme(ufunc: np.ufunc, identity: int, values: Sequence[NDArray[Any]]) -> NDArray[Any]:
        keys = places.fold(ufunc, identity, [swap_keys(x.view(np.int64), dtype) for x in values])
        return swap_keys(keys, dtype).view(dtype)

    low = extreme(np.minimum, MOST, [part.low for part in parts])
    high = extreme(np.maximum, LEAST, [part.high for part in parts])
    sums = [part.sums for part in parts]
    weighted = [part.weighted for part in parts if part.weighted is not None]
    if dtype.kind == "f":
        levels = np.maximum(levels_of(low), levels_of(high))
        steps = [levels[at] - part.levels for part, at in zip(parts, places.of_parts, strict=True)]
        sums, weighted = list(map(_raised, sums, steps)), list(map(raised, weighted, steps))
    if voxels.max(initial=0) > MOST_TERMS or any(len(each) > 1 for each in sums):
        sums = [in_two_limbs(each) for each in sums]
    return Intensities(
        low, high, places.fold(np.add, 0, sums), _wide_sum(places, weighted) if weighted else None
    )


def _raised(sums: Integers, steps: Integers) -> Integers:
    if not steps.any():
        return sums
    totals, squares = np.split(sums, [FLOAT_DIGITS], axis=1)
    return np.concatenate([raised(totals, steps), raised(squares, 2 * steps)], axis=1)
