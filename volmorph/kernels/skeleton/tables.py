"""The tables of a skeleton's junctions and branches, as sums and maxima of integers over their voxels.

A skeleton fills little of its volume, so the device only gathers its voxels, and the host sums them by id.
A *place* is a voxel's flat index in the volume.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, array_module, contiguous, on_gpu, strides_of
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.core.digit_sums import Integers
from volmorph.kernels.measure.tables import widened
from volmorph.kernels.measure.tallies import Tally, folded, in_order
from volmorph.kernels.skeleton import radii
from volmorph.kernels.skeleton.backend import CENTRE, ENDS_OFFSET, EULER_BITS, EULER_OFFSET, IN_JUNCTION
from volmorph.kernels.skeleton.smoothing import smoothed_lengths
from volmorph.kernels.skeleton.thinning import step_lengths
from volmorph.windows import Shape

Columns = dict[str, NDArray[Any]]
Rows = tuple[list[Any], list[Any]]
"""The sums and the maxima of each voxel by itself."""

_SUMMING_BYTES = 16
EXTRA_BYTES = 12 + _SUMMING_BYTES
"""For each voxel of a block: its place if all are set, and room for the rows that are being summed."""
_VOXEL_BYTES = 1024
"""What the host needs for a voxel that it sums."""
_LEAST_VOXELS, _MOST_VOXELS = 2**6, 2**18
_STEPS = np.indices((3, 3, 3)).reshape(3, -1) - 1
_KINDS = [4, 2, 1] @ abs(_STEPS)
"""For each bit of a neighbourhood, the axes along which its step moves."""
_NOWHERE = -(2**62)


@dataclass(frozen=True)
class Summing(ABC):
    """Makes one of the two tables from blocks of the codes, the first and second junctions, the ids of the
    branches, the shares of their lengths if those are smoothed, and the distances if it `has_radii`."""

    shape: Shape
    spacing: tuple[float, ...]
    """It is 0 along batch axes."""
    has_radii: bool
    span: int = 1
    """How many consecutive voxels of a branch are averaged before it is measured."""

    @property
    @abstractmethod
    def takes(self) -> Shape:
        """Which blocks it reads besides the distances. The first of them holds its ids."""

    def whole(self, *blocks: Block, origin: Shape | None = None) -> Tally:
        return self.merge(list(self._tallies(blocks, origin, _MOST_VOXELS)))

    def in_parts(self, *blocks: Block, origin: Shape, most_bytes: int) -> Iterator[Tally]:
        room = min(most_bytes, _SUMMING_BYTES * blocks[0].size)
        return self._tallies(blocks, origin, max(room // _VOXEL_BYTES, _LEAST_VOXELS))

    def empty(self, *_: Any) -> Tally:
        none = np.empty((len(self.shape), 0), np.int64)
        return self._tally(none, [none[0]] * (len(self.takes) + self.has_radii))

    def merge(self, parts: Sequence[Tally]) -> Tally:
        tally, starts = in_order(parts)
        if len(tally.maxima) and len(starts) < tally.keys.shape[1]:
            counts = np.diff(starts, append=tally.keys.shape[1])
            self._reconcile(tally, np.maximum.reduceat(tally.maxima, starts, 1).repeat(counts, 1))
        return folded(tally, starts)

    def columns(self, tally: Tally) -> Columns:
        return self._columns(tally) | (radii.radius_columns(tally, tally.sums[0]) if self.has_radii else {})

    def _tallies(self, blocks: Sequence[Block], origin: Shape | None, count: int) -> Iterator[Tally]:
        """Yield a tally for every `count` voxels of the skeleton."""
        found = array_module(blocks[0]).flatnonzero(self._selected(blocks[0]))
        sources = [blocks[k] for k in (*self.takes, *[-1] * self.has_radii)]
        if not len(found):
            yield self.empty()
        for start in range(0, len(found), count):
            index, values = _gathered(sources, found[start : start + count])
            yield self._tally(np.array(index) + np.reshape(origin or 0, (-1, 1)), values)

    def _tally(self, indices: Integers, values: list[NDArray[Any]]) -> Tally:
        ids, *others = (each.astype(np.int64) for each in values[: len(self.takes)])
        sums, maxima = self._rows(indices, *others)
        if self.has_radii:
            more = radii.rows_for(values[-1].astype(np.float64))
            sums, maxima = sums + more[0], maxima + more[1]
        fields = [ids], [np.ones_like(ids), *sums], maxima
        return self.merge(
            [Tally(*(np.array(rows, np.int64).reshape(len(rows), len(ids)) for rows in fields))]
        )

    def _reconcile(self, tally: Tally, highest: Integers) -> None:
        """Make the columns of each key fit to be folded, given the `highest` maxima of that key."""
        if self.has_radii:
            radii.raise_levels(tally, highest)

    def _indices(self, indices: Sequence[Any] | NDArray[Any]) -> Columns:
        return {f"index_{k}": indices[k] for k, length in enumerate(self.spacing) if not length}

    def _positions(self, name: str, indices: Sequence[Any] | NDArray[Any]) -> Columns:
        return {f"{name}_{k}": indices[k] * length for k, length in enumerate(self.spacing) if length}

    @abstractmethod
    def _selected(self, codes: Block) -> Block: ...

    @abstractmethod
    def _rows(self, indices: Integers, *values: Integers) -> Rows: ...

    @abstractmethod
    def _columns(self, tally: Tally) -> Columns: ...


class Junctions(Summing):
    """The table of junctions. It sums their voxels, ends of branches, Euler number and indices."""

    @property
    def takes(self) -> Shape:
        return 1, 0

    def _selected(self, codes: Block) -> Block:
        return codes < 0

    def _rows(self, indices: Integers, *values: Integers) -> Rows:
        ends, euler = np.divmod(values[0] - IN_JUNCTION, 2**EULER_BITS)
        return [ends - ENDS_OFFSET, euler - EULER_OFFSET, *indices], []

    def _columns(self, tally: Tally) -> Columns:
        (voxels, degree, euler), indices = tally.sums[:3], tally.sums[3 : 3 + len(self.shape)]
        return {
            **self._indices(indices // voxels),
            "junction": tally.keys[0],
            "voxels": voxels,
            "degree": degree,
            "euler_number": euler,
            **self._positions("centroid", indices / voxels),
        }


class Branches(Summing):
    """The table of branches. It sums their voxels, free ends, half steps of seven kinds, and any shares.

    Its maxima are the negated place of the start, the place of the end, the junctions at those two, and the
    negated place of the first voxel.
    """

    @property
    def takes(self) -> Shape:
        return (3, 0, 1, 2) if self.span == 1 else (3, 0, 1, 2, 4)

    @functools.cached_property
    def _offsets(self) -> Integers:
        strides = strides_of(self.shape)[np.flatnonzero(self.spacing)]
        return np.asarray(strides @ _STEPS[-len(strides) :])

    def _selected(self, codes: Block) -> Block:
        return codes > 0

    def _rows(self, indices: Integers, *values: Integers) -> Rows:
        ways, junctions = values[0] ^ 1 << CENTRE, np.array(values[1:3])
        own = strides_of(self.shape) @ indices
        # A voxel leads two ways. Where it lacks a neighbour it leads to itself, and is a free end.
        bits = np.array([ways & -ways, ways & ways - 1])
        both = np.where(bits, np.frexp(bits)[1] - 1, CENTRE)
        places, is_end = own + self._offsets[both], (both == CENTRE) | (junctions > 0)
        halves = np.zeros((8, len(own)), np.int64)
        for kinds, at_junction in zip(_KINDS[both], junctions > 0, strict=True):
            halves[kinds, np.arange(len(own))] += 1 + at_junction
        ends = [np.where(is_end, signed, _NOWHERE) for signed in (-places, places)]
        extremes = [each.max(axis=0) for each in ends]
        met = [(junctions * (each == most)).max(axis=0) for each, most in zip(ends, extremes, strict=True)]
        return [*halves, *values[3:]], [*extremes, *met, -own]

    def _reconcile(self, tally: Tally, highest: Integers) -> None:
        super()._reconcile(tally, highest)
        tally.maxima[2:4] *= tally.maxima[:2] == highest[:2]

    def _columns(self, tally: Tally) -> Columns:
        before, after, start_junction, end_junction, first = tally.maxima[:5]
        places = np.where(after == _NOWHERE, -first, [-before, after])
        start, end = (np.unravel_index(each, self.shape) for each in places)
        gaps = ((b - a) * length for a, b, length in zip(start, end, self.spacing, strict=True))
        chords = np.sqrt(sum(gap * gap for gap in gaps))
        return {
            **self._indices(start),
            "branch": tally.keys[0],
            "start_junction": start_junction,
            "end_junction": end_junction,
            "free_ends": tally.sums[1],
            "voxels": tally.sums[0],
            "length": self._lengths(tally.sums, chords),
            "chord": chords,
            **self._positions("start", start),
            **self._positions("end", end),
        }

    def _lengths(self, sums: Integers, chords: NDArray[Any]) -> Any:
        if self.span > 1:
            return smoothed_lengths(self.spacing, self.span, sums[9], sums[0] + 1 - sums[1], chords)
        halves = zip(sums[2:9], step_lengths(self.spacing)[1:], strict=True)
        return sum(count / 2 * length for count, length in halves)


def _gathered(blocks: Sequence[Block], flat: Block) -> tuple[Any, list[NDArray[Any]]]:
    """The indices of some voxels and each block's values there, on the host. They come in one download."""
    rows: Iterator[Any] = iter([flat])
    if on_gpu(flat):
        distant = list(filter(on_gpu, blocks))
        together = array_module(flat).empty((1 + len(distant), len(flat)), np.int64)
        together[0] = flat
        for k, block in enumerate(distant, 1):
            together[k].view(widened(block.dtype))[...] = contiguous(block).reshape(-1).take(flat)
        rows = iter(np.array(to_host(together)))
    index = np.unravel_index(next(rows), blocks[0].shape)
    return index, [
        next(rows).view(widened(block.dtype)) if on_gpu(block) else block[index] for block in blocks
    ]
