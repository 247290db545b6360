"""The one pass that `contacts`, `morphometry` and `profile` each make, from their inputs to a tally."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volmorph.graph.passes.tables.keyed import KeyedReduction, ReduceByKey, Spilled
from volmorph.graph.passes.work import Passes
from volmorph.graph.resume.segments import size_of_table
from volmorph.kernels.core.batch import Batch
from volmorph.kernels.core.blocks import Block, on_gpu
from volmorph.kernels.core.digit_sums import Integers
from volmorph.kernels.core.threads import run_all, threads_for
from volmorph.kernels.measure.tallies import Tally, keys_of, merge
from volmorph.kernels.measure.tiles import Tile
from volmorph.ops.core.arguments import check_axes, check_spacing
from volmorph.ops.core.dispatch import summarise
from volmorph.windows import Reach, Shape, Window, ceil_div, whole

_EXTRA_BYTES = 16
"""Bytes a voxel for a contiguous copy of the first input, and for a block's records and their copies."""
_MOST_BYTES = 2**26
"""The most bytes of records that are made at a time, for an array in memory."""


@dataclass(frozen=True)
class Tallying:
    """How to tally a volume."""

    name: str
    batch: Batch
    reach: Reach
    of_tile: Callable[[Tile, int], Iterator[Tally]]
    """Yields one sorted tally or more, each of about so many bytes at most."""
    of_constant: Callable[[Window], Tally]
    """The tally of a box in which the first input is constant, halo included, or which has no voxels."""
    skips: Callable[[np.generic], bool]
    """Whether `of_constant` serves this value."""
    merge: Callable[[Sequence[Tally]], Tally] = merge

    def passes(self, inputs: Sequence[Any]) -> Passes[Tally | Spilled[Tally]]:
        """Tally checked inputs, which broadcast to the first."""
        if inputs[0].size == 0:
            return self.of_constant(whole(self.batch.shape))
        reduction = KeyedReduction(
            self.name,
            self._summarise,
            self._combine,
            located=True,
            extra_bytes=_EXTRA_BYTES + sum(x.dtype.itemsize + 8 for x in inputs[1:]),
            reach=self.reach if any(self.reach.before) else None,
            keys=keys_of,
            in_parts=self._in_parts,
            of_constant=self._of_constant,
            takes_constant=self.skips,
        )
        return (yield from summarise(reduction, inputs, ReduceByKey.of))

    def _in_parts(self, *blocks: Block, origin: Shape, most_bytes: int) -> Iterator[Tally]:
        return self.of_tile(Tile.of(blocks, origin, self.reach, self.batch), most_bytes)

    def _summarise(self, *blocks: Block, origin: Shape | None = None) -> Tally:
        tile = Tile.of(blocks, origin, self.reach, self.batch)
        if not tile.size:
            return self.of_constant(tile.window)
        threads = 1 if on_gpu(blocks[0]) else threads_for(blocks[0].nbytes)
        parts = list(tile.cut(ceil_div(tile.size, threads)))
        return self._combine(run_all(self._of_whole_tile, parts, threads))

    def _of_whole_tile(self, tile: Tile) -> Tally:
        """Keys may recur in many tallies, so those are merged whenever they outgrow the first."""
        found: list[Tally] = []
        for tally in self.of_tile(tile, _MOST_BYTES):
            found.append(tally)
            if sum(map(size_of_table, found[1:])) > max(size_of_table(found[0]), _MOST_BYTES):
                found = [self._combine(found)]
        return self._combine(found)

    def _combine(self, parts: Sequence[Tally]) -> Tally:
        filled = [part for part in parts if part.keys.size] or parts[:1]
        return filled[0] if len(filled) == 1 else self.merge(filled)

    def _of_constant(self, region: Window, value: np.generic) -> Tally:
        return self.of_constant(region)


def check_geometry(x: Any, name: str, spacing: Any, axes: Any) -> tuple[Batch, dict[int, float]]:
    """Return the batch of an input, and the spacing of each other axis, in the order of the array."""
    if x.ndim == 0:
        raise ValueError(f"{name} is a single number; pass an array with at least one axis")
    along = check_axes(axes, x.ndim)
    if not along:
        raise ValueError(f"axes={axes!r} leaves nothing to measure along; name at least one axis")
    sides = check_spacing(spacing, along, x.ndim, "spacing")
    return Batch.beside(x.shape, along), {axis: sides[axis] for axis in sorted(along)}


def require_surfaces(name: str, rank: int) -> None:
    if rank > 3:
        raise ValueError(
            f"{name} has {rank} axes to measure along, but surfaces are measured along up to 3; "
            "choose them with axes=, and the others are a batch"
        )


def index_columns(entries: Integers, batch: Batch) -> dict[str, Integers]:
    """Where each entry lies along the axes of the batch."""
    columns = {}
    for axis in reversed(batch.axes):
        entries, columns[f"index_{axis}"] = np.divmod(entries, max(batch.shape[axis], 1))
    return dict(reversed(columns.items()))


def zero_skipped(is_alone: bool, value: np.generic) -> bool:
    """Return whether a constant box need not be read: one of zeros, unless a `within` has to be counted."""
    return is_alone and not value
