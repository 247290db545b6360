"""Spreads least costs across blocks in rounds, and keeps only a thin shell of each block between them.

A block's *shell* is its outer layer and the layer around that, with the least costs that it has found there.
A visit starts from the shells of the neighbours, and solves the block anew if they undercut its outer layer.
It then *offers* a visit to each neighbour in which it has lowered a cost. Blocks with the least offers go
first, as in delta-stepping. Once no offer is left the outer layers are final, and each block is finished from
its own.

The shells form a volume with a row for each block, so a round stores, records and frees them like any blocks.
"""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from volmorph.graph.nodes.grid import block_index, block_number, blocks_per_axis
from volmorph.graph.nodes.nodes import Applied, Need, Node, Setting, Stored, chunks_of
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.rounds.until_stable import Versions, take_best
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Sink, plan_for
from volmorph.graph.passes.stitches.stitch import Finished, TwoPasses
from volmorph.graph.passes.stores import store_of
from volmorph.graph.passes.survey import Survey
from volmorph.graph.passes.work import Passes, together
from volmorph.graph.passes.write import stage
from volmorph.graph.planning.thick_blocks import thick_unit
from volmorph.kernels.core.blocks import Block, Indices, array_module
from volmorph.kernels.geodesic.costs import NO_PATH, Patch
from volmorph.windows import Reach, Shape, Window, ceil_div, grow, overlap, shape_of, size_of, within

_COST = np.dtype(np.int64)
_CHUNK = 2**14
"""The costs in a chunk of a row. A neighbour decodes only those of the side that it shares."""
_MARGIN = 8
"""A visit also follows the paths that leave its block by up to so many voxels. In a porous mask, that spares
four in ten of the visits that neighbours would cause each other."""
_SHELL_COPIES = 10
"""A visit holds about so many arrays of a shell's size: the seeds, their places, and their order."""


class Spreading(TwoPasses[bool, Sequence[Patch]], ABC):
    """An operator whose costs are integers that only fall, by steps between voxels that touch.

    `finish` gets the final costs of the block's outer layer. Its `reach` is none.
    """

    unreached: float
    """The result in a block that no path enters, and wherever the first input is zero."""

    @abstractmethod
    def summarise(self, window: Window, *blocks: Block) -> bool:
        """Whether a path starts in a block of the last input. None does where that is zero."""

    @abstractmethod
    def crossing(self, block: Shape) -> int:
        """The least cost of a path across such a block."""

    @abstractmethod
    def costs(
        self, window: Window, seeds: Sequence[Patch], wanted: Sequence[Window], *blocks: Block
    ) -> Indices:
        """The least costs in the `wanted` windows, flat and one after the other, of the paths in `window`
        that start there or go on from the `seeds`."""

    @abstractmethod
    def bytes_for(self, shape: Shape) -> int:
        """What solving a window of this shape takes, besides its inputs and a result."""


@dataclass(frozen=True)
class _Shells:
    """Where the shells lie. A row holds the slabs of one, then its offer to each block around it."""

    shape: Shape
    block: Shape
    margin: Shape
    """The halo of a visit, which is 0 along the axes where no path crosses from block to block."""

    @functools.cached_property
    def cut(self) -> Shape:
        return tuple(axis for axis, margin in enumerate(self.margin) if margin)

    @functools.cached_property
    def grid(self) -> Shape:
        return blocks_per_axis(self.shape, self.block)

    @functools.cached_property
    def directions(self) -> list[Shape]:
        steps = [(-1, 0, 1) if axis in self.cut else (0,) for axis in range(len(self.shape))]
        return [direction for direction in itertools.product(*steps) if any(direction)]

    @functools.cached_property
    def offers_at(self) -> int:
        grown = [n + 2 * (axis in self.cut) for axis, n in enumerate(self.block)]
        return sum(4 * math.prod(grown) // grown[axis] for axis in self.cut)

    @property
    def row(self) -> Shape:
        """The block of the volume of shells that holds one."""
        return *(1,) * len(self.shape), self.offers_at + len(self.directions)

    def window(self, index: Shape) -> Window:
        spans = zip(index, self.block, self.shape, strict=True)
        return tuple(slice(k * b, min((k + 1) * b, n)) for k, b, n in spans)

    def grown(self, index: Shape, most: int = _MARGIN) -> Window:
        halo = tuple(min(margin, most) for margin in self.margin)
        return grow(self.window(index), Reach(halo, halo), self.shape)

    def slabs(self, index: Shape) -> dict[tuple[int, int], tuple[Window, slice]]:
        """For each side that has a neighbour, by its axis and direction: its two layers, and their place in
        the row."""
        own, grown, slabs, start = self.window(index), self.grown(index, 1), {}, 0
        for axis in self.cut:
            for way, edge in ((-1, own[axis].start), (1, own[axis].stop)):
                if 0 < edge < self.shape[axis]:
                    slab = (*grown[:axis], slice(edge - 1, edge + 1), *grown[axis + 1 :])
                    slabs[axis, way] = slab, slice(start, start := start + size_of(slab))
        return slabs

    def around(self, index: Shape) -> Iterator[tuple[int, Shape]]:
        """The blocks that touch one, each after the number of its direction."""
        for number, direction in enumerate(self.directions):
            other = tuple(k + step for k, step in zip(index, direction, strict=True))
            if all(0 <= k < n for k, n in zip(other, self.grid, strict=True)):
                yield number, other

    def index(self, number: int) -> Shape:
        return tuple(map(int, np.unravel_index(number, self.grid)))

    def number(self, index: Shape) -> int:
        return block_number(self.window(index), self.shape, self.block)

    def read(self, store: Node, index: Shape, span: slice) -> Indices:
        """Part of a row. It is read on the host and outside the graph, whose windows follow the volume's."""
        assert isinstance(store, Stored)
        window = (*(slice(k, k + 1) for k in index), span)
        found = np.empty(shape_of(window), _COST)
        store.source.read(window, found)
        return found.reshape(-1)

    def patches(self, index: Shape, row: Indices) -> list[Patch]:
        """The slabs of a row, as views."""
        return [(slab, row[span].reshape(shape_of(slab))) for slab, span in self.slabs(index).values()]


def spread(spreading: Spreading, run: Run, *inputs: Node) -> Passes[Node]:
    """The result of an operator on masks of one shape, which is not empty. A plan lists only one round."""
    shells = _shells_for(spreading, inputs, run)
    if not shells.cut:
        return _Finished.after(spreading, shells, inputs, {})
    # Each visit reads the masks with a halo, which is cheap only once they lie in scratch as bits.
    masks = [stage(spreading.name, node, shells.block, can_be_bypassed=True) for node in inputs]
    starting = Survey.of_numbers(spreading.name, masks[-1], spreading.summarise, 1)
    sinks: list[Sink[Any]] = [*(store_of(mask).sink for mask in masks), starting]
    for sink in sinks:
        sink.block = shells.block
    *_, (_, has_starts) = yield from together(*sinks)

    note = "{} takes further rounds, over the blocks in which a path gets shorter"
    offers, solver = functools.partial(_offers, shells), functools.partial(_Offers, shells)

    def surveying(rows: Node) -> Survey[dict[int, float]]:
        return Survey(spreading.name, (rows,), offers, solver, lambda _: {}, runs_on=None, note=note)

    versions = Versions(spreading.name, shells.row, (*shells.row[:-1], min(_CHUNK, shells.row[-1])))
    active = dict.fromkeys(np.flatnonzero(has_starts).tolist(), 0.0)
    slack = spreading.crossing(shells.block) / 2
    while active:
        visited = take_best(active, run.workers.count, slack)
        visits = _Visits.of(spreading, shells, masks, versions.owners, visited)
        for number, cost in (yield from versions.replace(run, visited, visits, surveying)).items():
            active[number] = min(active.get(number, math.inf), cost)
    finished = _Finished.after(spreading, shells, masks, versions.owners)
    return replace(finished, chunks=chunks_of(inputs))


def _shells_for(spreading: Spreading, inputs: Sequence[Node], run: Run) -> _Shells:
    shape, unit = inputs[0].shape, thick_unit(inputs, spreading.joins)
    halo = tuple(min(ceil_div(n, 4), _MARGIN) * spreading.joins(axis) for axis, n in enumerate(unit))
    reach, extra_bytes = Reach(halo, halo), spreading.extra_bytes
    solving = Stencil(spreading.name, spreading.finish, spreading.dtype, reach, extra_bytes=extra_bytes)
    block = plan_for(Applied.of(solving, inputs), unit, run, in_pieces=False).block
    return _Shells(
        shape, block, tuple(margin * (b < n) for margin, b, n in zip(halo, block, shape, strict=True))
    )


def _working_bytes(spreading: Spreading, shells: _Shells, window: Shape) -> int:
    return spreading.bytes_for(window) + _SHELL_COPIES * _COST.itemsize * shells.offers_at


def _owned(owners: dict[int, Stored], numbers: Sequence[int], first: int) -> tuple[list[Stored], list[int]]:
    """The stores of these blocks, and for each block the place of its store among them, from `first` on."""
    stores = {store: k for k, store in enumerate(dict.fromkeys(owners[n] for n in numbers), first)}
    return list(stores), [stores[owners[number]] for number in numbers]


@dataclass(frozen=True, eq=False)
class _Visits(Node):
    """The next shell of some blocks. Its inputs are the masks, and then the stores of the shells it reads."""

    spreading: Spreading
    shells: _Shells
    masks: int
    owners: dict[int, int]
    """For each block that has a shell, the input that holds it."""

    @classmethod
    def of(
        cls,
        spreading: Spreading,
        shells: _Shells,
        masks: Sequence[Node],
        owners: dict[int, Stored],
        visited: Sequence[int],
    ) -> "_Visits":
        near = (shells.number(other) for n in visited for _, other in shells.around(shells.index(n)))
        numbers = sorted(number for number in {*visited, *near} if number in owners)
        stores, places = _owned(owners, numbers, len(masks))
        shape, where = (*shells.grid, shells.row[-1]), dict(zip(numbers, places, strict=True))
        return cls(shape, _COST, None, (*masks, *stores), spreading, shells, len(masks), where)

    @property
    def runs_on(self) -> str:
        return "device"

    @property
    def extra_bytes(self) -> int:
        shells = self.shells
        window = tuple(n + 2 * margin for n, margin in zip(shells.block, shells.margin, strict=True))
        return ceil_div(_working_bytes(self.spreading, shells, window), self.shape[-1])

    def needs(self, window: Window) -> list[Need]:
        grown = self.shells.grown(tuple(span.start for span in window[:-1]))
        return [(mask, grown) for mask in self.inputs[: self.masks]]

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        shells, index = self.shells, tuple(span.start for span in window[:-1])
        own, grown, seeds = shells.window(index), shells.grown(index), list(self._offered(index))
        row = np.full(self.shape[-1], NO_PATH)
        if (owner := self.owners.get(shells.number(index))) is not None:
            row[: shells.offers_at] = shells.read(self.inputs[owner], index, slice(0, shells.offers_at))
        known = row.copy()
        slabs = shells.patches(index, known)
        for (slab, costs), (source, offered) in itertools.product(slabs, seeds):
            if size_of(both := overlap(slab, source)):
                part = costs[within(slab, both)]
                np.minimum(part, offered[within(source, both)], out=part)
        if owner is None or _least_fall(shells.patches(index, row), slabs, own) != NO_PATH:
            found = self.spreading.costs(grown, seeds, [slab for slab, _ in slabs], *parts)
            np.minimum(found, known[: len(found)], out=row[: len(found)])
            after = shells.patches(index, row)
            for direction, other in shells.around(index):
                row[shells.offers_at + direction] = _least_fall(slabs, after, shells.window(other))
        return row.reshape(shells.row)

    def _offered(self, index: Shape) -> Iterator[Patch]:
        """What the shells of the neighbours hold of a block's window. One slab of each has it all."""
        shells = self.shells
        for direction, other in shells.around(index):
            if (owner := self.owners.get(shells.number(other))) is not None:
                side = next((axis, -step) for axis, step in enumerate(shells.directions[direction]) if step)
                slab, span = shells.slabs(other)[side]
                costs = shells.read(self.inputs[owner], other, span).reshape(shape_of(slab))
                both = overlap(slab, shells.grown(index))
                yield both, costs[within(slab, both)].copy()


def _least_fall(before: Sequence[Patch], after: Sequence[Patch], window: Window) -> int:
    """The least of the costs in a window that are lower than they were."""
    least = NO_PATH
    for (slab, old), (_, new) in zip(before, after, strict=True):
        if size_of(both := overlap(slab, window)):
            part = within(slab, both)
            least = int(new[part].min(initial=least, where=new[part] < old[part]))
    return least


def _offers(shells: _Shells, window: Window, row: Block) -> Indices:
    return row.reshape(-1)[shells.offers_at :].copy()


class _Offers:
    """The least offer that each block has had in a round."""

    def __init__(self, shells: _Shells, row: Shape) -> None:
        self._shells, self._least = shells, dict[int, float]()

    def add(self, window: Window, summary: Indices) -> None:
        for direction, other in self._shells.around(block_index(window, self._shells.row)[:-1]):
            if summary[direction] != NO_PATH:
                number = self._shells.number(other)
                self._least[number] = min(self._least.get(number, math.inf), float(summary[direction]))

    def answers(self) -> dict[int, float]:
        return self._least


@dataclass(frozen=True, eq=False)
class _Finished(Finished):
    """Its inputs are the masks, and then the stores of the shells. A block's answer is the input that holds
    its shell, or 0 if it has none."""

    stitch: Spreading
    shells: _Shells
    masks: int

    @classmethod
    def after(
        cls, spreading: Spreading, shells: _Shells, masks: Sequence[Node], owners: dict[int, Stored]
    ) -> "_Finished":
        numbers, answers = sorted(owners), np.zeros(math.prod(shells.grid), np.int32)
        stores, answers[numbers] = _owned(owners, numbers, len(masks))
        chunks = chunks_of(masks)
        fields: Any = spreading, shells.block, answers, shells, len(masks)
        return cls(shells.shape, spreading.dtype, chunks, (*masks, *stores), *fields)

    @property
    def extra_bytes(self) -> int:
        block = tuple(map(min, self.block, self.shape))
        return ceil_div(_working_bytes(self.stitch, self.shells, block), math.prod(block))

    def needs(self, window: Window) -> list[Need]:
        return super().needs(window)[: self.masks]

    def constant(self, window: Window, values: Sequence[np.generic]) -> np.generic | None:
        return None if values[0] else self.dtype.type(self.stitch.unreached)

    def finished(self, window: Window, answer: Any, blocks: Sequence[Block]) -> Block:
        shells, index, seeds = self.shells, block_index(window, self.block), []
        if answer:
            row = shells.read(self.inputs[answer], index, slice(0, shells.offers_at))
            seeds = [(overlap(slab, window), slab, costs) for slab, costs in shells.patches(index, row)]
        elif shells.cut:
            filled: Block = array_module(blocks[0]).full(shape_of(window), self.stitch.unreached, self.dtype)
            return filled
        return self.stitch.finish(
            window, [(own, costs[within(slab, own)]) for own, slab, costs in seeds], *blocks
        )
