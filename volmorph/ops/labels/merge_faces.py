"""Joins the components of blocks across their faces, edges and corners.

A component that touches a neighbouring block is *open*. Only open ones have a place in the solver's forest.
A block describes each contact with a neighbour as a list of runs, which is dropped once the neighbour's list
has come, so the work and the memory go by the runs on a face and not by its voxels.
"""

import functools
import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.executors.tree_reduce import Tree
from volmorph.graph.nodes.grid import block_count, block_index, block_number
from volmorph.graph.passes.stitch import Stitch
from volmorph.kernels.core.blocks import backend_named
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.labels.components import Components, Side
from volmorph.windows import Shape, Window, shape_of

Array = NDArray[Any]
A = TypeVar("A")

EXTRA_BYTES = 8
"""Bytes a voxel for the runs of a block and its tables of components. A checkerboard needs more."""
EXTRA_BYTES_FOR_IDS = 40
"""The same where each change of id starts a run."""


@dataclass(frozen=True)
class Rim:
    """What a block shows its neighbours."""

    open: Array
    """The numbers of its open components, in order."""
    contacts: dict[Shape, Array]
    """By the direction of the neighbour: a row of start, stop and index into `open` for each run."""
    values: Array | None
    """The ids of the open components, if only equal ones are joined."""

    @classmethod
    def of(cls, components: Components, window: Window, shape: Shape, connectivity: Connectivity) -> "Rim":
        inner = set(itertools.product(connectivity.active, (False, True))) - set(outer_sides(window, shape))
        faces = {side: components.face(side) for side in inner}
        contacts, is_open = {}, np.zeros(components.count + 1, bool)
        for direction in _crossings(connectivity, cut_axes(window, shape)):
            sides = [(axis, step > 0) for axis, step in enumerate(direction) if step]
            if inner.issuperset(sides):
                slab = faces[sides[0]][tuple(_END[step] for step in direction)]
                contacts[direction] = _runs_on(slab)
                is_open[contacts[direction][:, 2]] = True
        numbers = np.flatnonzero(is_open)
        for runs in contacts.values():
            runs[:, 2] = np.searchsorted(numbers, runs[:, 2])
        values = components.own_values()
        contacts = {direction: narrow(runs) for direction, runs in contacts.items()}
        return cls(narrow(numbers), contacts, None if values is None else values[numbers])


@dataclass(frozen=True)
class Merged:
    """The components of all blocks, once those that touch across faces have been joined into objects."""

    block: Shape
    notes: dict[int, Any]
    """What each block said of its own components, by the block's number."""
    objects: list[Array]
    """For each block, the object that each of its open components is part of, from 1."""
    count: int
    """How many objects those are."""
    total: Any


class AcrossFaces(Stitch[tuple[Rim, Any, Any], A]):
    """A stitch of connected components.

    A block's summary is its `Rim`, a note that is kept until all blocks are merged, and a part of a total,
    which is combined with others as they come. That is None if the operator needs no total.
    """

    shape: Shape
    connectivity: Connectivity

    def joins(self, axis: int) -> bool:
        return axis in self.connectivity.active

    def solver(self, block: Shape) -> "FaceMerge[A]":
        return FaceMerge(self, block)

    def combine(self, parts: Sequence[Any]) -> Any:
        return None

    @abstractmethod
    def answers(self, merged: Merged) -> Sequence[A]:
        """One for each block, in C order."""


class FaceMerge(Generic[A]):
    """Union-find over the open components of all blocks, which may come in any order."""

    def __init__(self, stitch: AcrossFaces[A], block: Shape) -> None:
        shape = stitch.shape
        self._stitch, self._shape, self._block, self._connectivity = stitch, shape, block, stitch.connectivity
        self._notes: dict[int, Any] = {}
        self._total = Tree(stitch.combine)
        self._parents, self._size = np.empty(1024, np.int64), 0
        self._spans = np.zeros((block_count(shape, block), 2), np.int64)
        self._waiting: dict[tuple[Shape, Shape], tuple[Array, int, Array | None]] = {}

    def add(self, window: Window, summary: tuple[Rim, Any, Any]) -> None:
        rim, note, part = summary
        number, base = block_number(window, self._shape, self._block), self._grow(len(rim.open))
        self._spans[number], self._notes[number] = (base, self._size), note
        self._total.add(part)
        index = block_index(window, self._block)
        cut = cut_axes(window, self._shape)
        for direction, runs in rim.contacts.items():
            neighbour = tuple(i + step for i, step in zip(index, direction, strict=True))
            if (theirs := self._waiting.pop((neighbour, index), None)) is None:
                self._waiting[index, neighbour] = runs, base, rim.values
            elif len(runs) and len(theirs[0]):
                shifts = _shifts(self._connectivity, cut, direction, shape_of(window))
                ours = _placed(runs, base, rim.values)
                forest().join_runs(self._parents, ours, _placed(*theirs), shifts)

    def answers(self) -> Sequence[A]:
        roots = self._parents[: self._size]
        count = forest().number_trees(roots)
        objects = [roots[start:stop] for start, stop in self._spans]
        return self._stitch.answers(Merged(self._block, self._notes, objects, count, self._total.result()))

    def _grow(self, more: int) -> int:
        base, self._size = self._size, self._size + more
        if self._size > len(self._parents):
            grown = np.empty(2 * self._size, np.int64)
            grown[:base], self._parents = self._parents[:base], grown
        self._parents[base : self._size] = np.arange(base, self._size)
        return base


def forest() -> Any:
    return backend_named("labels.cpu.union_find")


def narrow(numbers: Array) -> Array:
    """Numbers that are not negative, in as few bytes as hold them."""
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
    """Those offsets, as steps through the flat slab that `_runs_on` describes."""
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
    flat = np.zeros(math.prod(_with_gaps(slab.shape)) + 2, slab.dtype)
    flat[1:-1].reshape(_with_gaps(slab.shape))[tuple(map(slice, slab.shape))] = slab
    changes = np.flatnonzero(flat[1:] != flat[:-1])
    numbers = flat[changes + 1]
    inside = np.flatnonzero(numbers)
    return np.stack([changes[inside], changes[inside + 1], numbers[inside]], axis=1)


def _placed(runs: Array, base: int, values: Array | None) -> Array:
    """The runs as `join_runs` takes them: start, stop, node of the forest, and id."""
    placed = np.empty((len(runs), 4), np.int64)
    placed[:, :3], placed[:, 3] = runs, 0 if values is None else values[runs[:, 2]]
    placed[:, 2] += base
    return placed
