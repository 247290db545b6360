"""The tally of the pairs of labels that meet in a tile, from the records that a back end makes."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, DType, on_gpu
from volmorph.kernels.core.digit_sums import Integers
from volmorph.kernels.measure.tallies import Tally
from volmorph.kernels.measure.tiles import Tile, steps_in
from volmorph.windows import ceil_div

# The words of a record, which `contacts.cu` mirrors.
ENTRY, LOW, HIGH = 0, 1, 2
"""The entry of the batch and the bits of the two ids, which are in order as unsigned numbers."""
RADIUS = 3
"""A sort key of float64: over the shared faces, the greatest of the lesser distance on their two sides."""
PLACES = 4
"""For each axis, four words: the sums of the planes, rows and columns of the voxels just after the faces
across it, and one that is not used."""
COUNTS = 16
"""Sixteen uint32. For each of Crofton's 13 steps, how many lead from one label to the other, either way; then
for each of the three axes, how many steps along it lead from `LOW` to `HIGH`."""
WORDS = 24
FORWARD = 13
"""The first of those last three counts."""
NO_RADIUS = -(2**63)
_AT_A_TIME = 1024


class ContactKernels(Protocol):
    def pair_records(self, tile: Tile, most: int, with_objects: bool) -> Iterator[Integers]:
        """Yield on the host a row for each pair of ids, other than zero, that are neighbours in a tile.

        The tile's blocks are the labels, and the distances if there are any. No array has many more than
        `most` rows, and a pair may be in several, but only once in each. `with_objects` adds an empty
        record of each id with itself.
        """


def pair_tallies(tile: Tile, most_bytes: int) -> Iterator[Tally]:
    """Yield tallies by entry, lesser id and greater id. `split` names their sums."""
    rank = len(tile.along)
    axes = range(3 - rank, 3)
    counts = steps_in(rank) + [FORWARD + axis for axis in axes]
    places = [PLACES + 4 * across + axis for across in axes for axis in axes]
    for records in _records(tile, most_bytes, False):
        keys = _keys(records, tile.blocks[0].dtype)
        if (swapped := keys[LOW] > keys[HIGH]).any():  # one of the two is negative
            keys[LOW:, swapped] = keys[:ENTRY:-1, swapped]
            own = records.view(np.uint32)[:, 2 * COUNTS :]
            own[swapped, FORWARD:] = own[swapped, :3] - own[swapped, FORWARD:]
        order = np.lexsort(keys[::-1])
        radii = records[order, RADIUS][None] if len(tile.blocks) > 1 else keys[:0]
        yield Tally(keys.take(order, axis=1), _sums(records, order, counts, places), radii)


def neighbour_tallies(tile: Tile, most_bytes: int) -> Iterator[Tally]:
    """Yield tallies of transitions that have each pair both ways round, and each id with itself."""
    for records in _records(tile, most_bytes, True):
        keys = _keys(records, tile.blocks[0].dtype)
        pairs = np.flatnonzero(keys[LOW] != keys[HIGH])
        keys = np.hstack([keys, keys[[ENTRY, HIGH, LOW]].take(pairs, axis=1)])
        order = np.lexsort(keys[::-1])
        rows = np.concatenate([np.arange(len(records)), pairs])[order]
        yield Tally(keys.take(order, axis=1), _sums(records, rows, steps_in(len(tile.along)), []), keys[:0])


def no_pairs(rank: int, has_distance: bool, with_objects: bool) -> Tally:
    sums = len(steps_in(rank)) + (0 if with_objects else rank + rank**2)
    return Tally(*(np.empty((rows, 0), np.int64) for rows in (3, sums, int(has_distance))))


def split(sums: Integers, rank: int) -> tuple[Integers, Integers, Integers]:
    """The sums of `pair_tallies` as the transitions, the forward steps and the places of so many axes."""
    transitions, forward, places = np.split(sums, np.cumsum([len(steps_in(rank)), rank]))
    return transitions, forward, places.reshape(rank, rank, sums.shape[1])


def ids_of(keys: Integers, dtype: DType) -> NDArray[np.integer]:
    """The ids that keys stand for: uint64 for labels of uint64, and else int64."""
    return (keys ^ -(2**63)).view(np.uint64) if _is_uint64(dtype) else keys


def _records(tile: Tile, most_bytes: int, with_objects: bool) -> Iterator[Integers]:
    return _kernels_for(tile.blocks[0]).pair_records(tile, ceil_div(most_bytes, 8 * WORDS), with_objects)


def _kernels_for(block: Block) -> ContactKernels:
    if on_gpu(block):
        from volmorph.kernels.measure.cuda import contacts as cuda

        return cuda
    from volmorph.kernels.measure.cpu import contacts as cpu

    return cpu


def _sums(records: Integers, rows: NDArray[np.intp], counts: list[int], words: list[int]) -> Integers:
    """Return these counts and words, with a column for each of the `rows`. They are transposed in pieces."""
    sums = np.empty((len(counts) + len(words), len(rows)), np.int64)
    for first in range(0, len(rows), _AT_A_TIME):
        span = slice(first, first + _AT_A_TIME)
        some, out = records.take(rows[span], axis=0), sums[:, span]
        out[: len(counts)], out[len(counts) :] = some.view(np.uint32).T[2 * COUNTS :][counts], some.T[words]
    return sums


def _keys(records: Integers, dtype: DType) -> Integers:
    keys = records.T[: HIGH + 1].copy()
    if dtype.kind == "i":
        keys[LOW:] = keys[LOW:].astype(f"i{dtype.itemsize}")
    elif _is_uint64(dtype):
        keys[LOW:] ^= -(2**63)
    return keys


def _is_uint64(dtype: DType) -> bool:
    return (dtype.kind, dtype.itemsize) == ("u", 8)
