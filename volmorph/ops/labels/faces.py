"""What a box of blocks shows its neighbours, and how such surfaces are joined by union-find.

A component that touches a block outside its box is *open*. A block describes each contact with a neighbour,
across a face, an edge or a corner, as a list of runs. That is dropped once both lie in one box, so the work
and the memory go by the runs on a box's surface, and not by its voxels or by the objects inside.

A *sea* is a connected set of blocks in which every voxel counts. It takes in whatever touches it.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.nodes.grid import blocks_per_axis
from volmorph.kernels.core.blocks import backend_named, strides_of
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.labels.components import Components, Side
from volmorph.windows import Shape, Window, corner_of, shape_of

Array = NDArray[Any]


class Surface(NamedTuple):
    """The contacts of a block or a box with the blocks around it."""

    contacts: Array
    """A row for each contact: its block's corner, the neighbour's direction, and the number of its runs."""
    runs: Array
    """A row for each run of each contact in turn: its start, its stop, and its open component, from 0."""
    values: Array | None
    """The ids of the open components, if only equal ones are joined."""
    coasts: Array | None = None
    """A row for each sea that is touched: its number, and the open component that it is a part of."""


def surface_of(
    components: Components, window: Window, shape: Shape, connectivity: Connectivity
) -> tuple[Surface, Array]:
    """A block's surface, and the numbers of its open components, in order."""
    inner = set(itertools.product(connectivity.active, (False, True))) - set(outer_sides(window, shape))
    faces = {side: components.face(side) for side in inner}
    contacts, lists = [], [np.empty((0, 3), np.int64)]
    for direction in _crossings(connectivity, cut_axes(window, shape)):
        sides = [(axis, step > 0) for axis, step in enumerate(direction) if step]
        if inner.issuperset(sides) and len(
            runs := _runs_on(faces[sides[0]][tuple(_END[s] for s in direction)])
        ):
            contacts.append((*corner_of(window), *direction, len(runs)))
            lists.append(runs)
    runs, is_open = np.concatenate(lists), np.zeros(components.count + 1, bool)
    is_open[runs[:, 2]] = True
    numbers, values = np.flatnonzero(is_open), components.own_values()
    runs[:, 2] = np.searchsorted(numbers, runs[:, 2])
    table = np.array(contacts, np.int64).reshape(-1, 2 * len(shape) + 1)
    return Surface(table, narrow(runs), None if values is None else values[numbers]), narrow(numbers)


@dataclass(frozen=True)
class Joiner:
    """Joins the surfaces of neighbouring blocks or boxes on one grid."""

    shape: Shape
    block: Shape
    connectivity: Connectivity
    seas: Array | None = None
    """For each block, the number of its sea, or 0."""

    def join(
        self, window: Window, parts: Sequence[Surface], counts: Sequence[int]
    ) -> tuple[Surface, Array, int]:
        """Join surfaces that have so many open components, and that lie in the box `window`.

        Returns the box's surface, the object of which each of those components is a part, and how many of
        the objects are still open. They are numbered from 0, the open ones first.
        """
        ndim, bases = len(self.shape), np.cumsum([0, *counts])
        contacts = np.concatenate([part.contacts for part in parts])
        # The runs are most of a merge's memory, so they are copied once, and stay narrow.
        dtype = np.result_type(np.min_scalar_type(bases[-1]), *{part.runs.dtype for part in parts})
        runs, start = np.concatenate([part.runs for part in parts], dtype=dtype), 0
        for part, base in zip(parts, bases.tolist(), strict=False):
            runs[start : (start := start + len(part.runs)), 2] += base
        values = None if parts[0].values is None else np.concatenate([part.values for part in parts])
        lengths = contacts[:, -1]
        there = contacts[:, :ndim] + contacts[:, ndim:-1] * np.array(self.block, int)
        is_outer = ((there < corner_of(window)) | (there >= [span.stop for span in window])).any(axis=1)

        parents, ends = np.arange(bases[-1]), np.cumsum([0, *lengths.tolist()]).tolist()

        def placed(contact: int) -> Array:
            starts, stops, members = runs[ends[contact] : ends[contact + 1]].T
            return _rows(starts, stops, members, 0 if values is None else values[members])

        for ours, theirs, shifts in self._pairs(contacts, there, np.flatnonzero(~is_outer)):
            _forest().join_runs(parents, placed(ours), placed(theirs), shifts)
        coasts = None
        if self.seas is not None:
            seas = self.seas[tuple((there // self.block).T)]
            is_outer &= seas == 0
            touching = np.stack(
                [np.repeat(seas[seas > 0], lengths[seas > 0]), runs[np.repeat(seas > 0, lengths), 2]],
                1,
                dtype=np.int64,
            )
            earlier = [
                np.add(p.coasts, (0, base))
                for p, base in zip(parts, bases, strict=False)
                if p.coasts is not None
            ]
            coasts = _united_by_seas(parents, np.concatenate([touching, *earlier]))

        is_open = np.zeros(_forest().number_trees(parents) + 1, bool)
        runs = runs[np.repeat(is_outer, lengths)]
        is_reached = np.zeros(len(parents), bool)
        is_reached[runs[:, 2]] = True
        is_open[parents[is_reached]] = True
        if coasts is not None:
            is_open[parents[coasts[:, 1]]] = True
        still_open, opened = int(is_open.sum()), is_open.cumsum()
        objects = np.where(is_open, opened - 1, np.arange(len(is_open)) - opened + (still_open - 1))[parents]
        if coasts is not None:
            coasts[:, 1] = objects[coasts[:, 1]]
        if values is not None:
            by_object = np.empty(len(is_open), np.int64)
            by_object[objects] = values
            values = by_object[:still_open].copy()
        runs[:, 2] = objects.astype(dtype)[runs[:, 2]]
        return Surface(contacts[is_outer], runs, values, coasts), narrow(objects), still_open

    def _pairs(self, contacts: Array, there: Array, inner: Array) -> Iterator[tuple[int, int, Array]]:
        """Those of the `inner` contacts that face each other, with the shifts between their runs."""
        if not len(inner):
            return
        ndim, grid = len(self.shape), blocks_per_axis(self.shape, self.block)
        corners, directions = contacts[inner, :ndim], contacts[inner, ndim:-1]
        here, beyond = (at // self.block @ strides_of(grid) for at in (corners, there[inner]))
        # Both contacts of a pair have one key, and no other has it.
        _, steps = np.unique(np.abs(here - beyond), return_inverse=True)
        keys = np.minimum(here, beyond) * (steps.max() + 1) + steps
        order = keys.argsort()
        paired = np.flatnonzero(np.diff(keys[order]) == 0)
        ours, theirs = order[paired], order[paired + 1]
        sizes = np.minimum(self.block, self.shape - corners[ours]).tolist()
        cut = tuple(axis for axis, n in enumerate(grid) if n > 1)
        for a, b, direction, size in zip(
            inner[ours].tolist(), inner[theirs].tolist(), directions[ours].tolist(), sizes, strict=True
        ):
            yield a, b, _shifts(self.connectivity, cut, tuple(direction), tuple(size))


def _united_by_seas(parents: Array, coasts: Array) -> Array:
    """Unite the components on each sea, and keep one row for it."""
    seas, members = coasts[coasts[:, 0].argsort()].T
    heads = np.flatnonzero(np.diff(seas, prepend=0))
    # As runs: a short one for each row, which overlaps the longer one of its sea.
    ours, theirs = (
        _rows(2 * seas, 2 * seas + 1, members, 0),
        _rows(2 * seas[heads], 2 * seas[heads] + 2, members[heads], 0),
    )
    _forest().join_runs(parents, ours, theirs, np.zeros(1, np.int64))
    return np.stack([seas[heads], members[heads]], axis=1)


def _rows(starts: Array, stops: Array, members: Array, values: Array | int) -> Array:
    """Runs as `join_runs` takes them."""
    rows = np.empty((len(starts), 4), np.int64)
    rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3] = starts, stops, members, values
    return rows


def _forest() -> Any:
    """Importing numba takes long, so it waits until the first join."""
    return backend_named("labels.cpu.union_find")


def narrow(numbers: Array) -> Array:
    """Store numbers that are not negative in the narrowest dtype that holds them."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def cut_axes(window: Window, shape: Shape) -> Shape:
    """The axes along which there is more than one block."""
    return tuple(axis for axis, n in enumerate(shape_of(window)) if n < shape[axis])


def outer_sides(window: Window, shape: Shape) -> list[Side]:
    """The sides of a block that are sides of the volume."""
    near = [(axis, False) for axis, span in enumerate(window) if span.start == 0]
    return near + [(axis, True) for axis, span in enumerate(window) if span.stop == shape[axis]]


def in_volume(flat: Array, window: Window, shape: Shape) -> Array:
    """Flat indices into a block as flat indices into the volume."""
    placed, rest, stride = np.zeros(len(flat), np.int64), flat.astype(np.int64), 1
    for span, n in zip(reversed(window), reversed(shape), strict=True):
        rest, index = np.divmod(rest, span.stop - span.start)
        placed += (index + span.start) * stride
        stride *= n
    return placed


_END = {-1: slice(0, 1), 0: slice(None), 1: slice(-1, None)}


@functools.lru_cache(maxsize=32)
def _crossings(connectivity: Connectivity, cut: Shape) -> dict[Shape, list[Shape]]:
    """For each direction in which a block may have a neighbour, the offsets that can lead there."""
    found: dict[Shape, list[Shape]] = {}
    for offset in connectivity.offsets:
        for direction in itertools.product(
            *({0, s} if axis in cut else {0} for axis, s in enumerate(offset))
        ):
            if any(direction):
                found.setdefault(direction, []).append(offset)
    return found


@functools.lru_cache(maxsize=4096)
def _shifts(connectivity: Connectivity, cut: Shape, direction: Shape, block: Shape) -> Array:
    """Return the offsets that lead in `direction`, as steps through the flat slab of `_runs_on`."""
    lengths = [1 if step else n for step, n in zip(direction, block, strict=True)]
    strides = [math.prod(_with_gaps(lengths[axis + 1 :])) for axis in range(len(block))]
    shifts = []
    for offset in _crossings(connectivity, cut)[direction]:
        steps = [s - step for s, step in zip(offset, direction, strict=True)]
        if all(n > 1 or not s for s, n in zip(steps, lengths, strict=True)):
            shifts.append(sum(s * stride for s, stride in zip(steps, strides, strict=True)))
    return np.array(shifts, np.int64)


def _with_gaps(lengths: Shape | list[int]) -> Shape:
    """A gap after each line keeps a step from leading round into the next."""
    return tuple(n + (n > 1) for n in lengths)


def _runs_on(slab: Array) -> Array:
    """Return the start, the stop and the component of each run in a slab, which is flattened with gaps."""
    flat = np.zeros(math.prod(_with_gaps(slab.shape)) + 2, slab.dtype)
    flat[1:-1].reshape(_with_gaps(slab.shape))[tuple(map(slice, slab.shape))] = slab
    changes = np.flatnonzero(flat[1:] != flat[:-1])
    numbers = flat[changes + 1]
    inside = np.flatnonzero(numbers)
    return np.stack([changes[inside], changes[inside + 1], numbers[inside]], axis=1)
