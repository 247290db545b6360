"""Repeats a stencil on its own result until nothing changes, in rounds over the blocks that still can.

Each round is one pass. It writes the blocks that it visits to a store of its own, and frees the versions
that they replace, so scratch holds at most two copies of the state. A block is visited again only once
something within its reach has changed. Every round has records, so a run resumes in the round where it ended.
"""

import functools
import hashlib
import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.nodes.grid import block_count, block_number, blocks_meeting, numbered_blocks
from volmorph.graph.nodes.nodes import Applied, Need, Node, Setting, Stored, put_together
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import plan_for, roots_of
from volmorph.graph.passes.stores import store_of
from volmorph.graph.passes.survey import Later, Survey
from volmorph.graph.passes.work import Passes, together
from volmorph.graph.passes.write import stage, well_chunked
from volmorph.graph.planning.thick_blocks import thick_unit
from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.devices import to_host
from volmorph.windows import Shape, Window, grow, overlap

T = TypeVar("T")

Priority = Callable[[Block, Block], float]
"""From the new and the old values of the voxels that a visit has changed, to a number. Less is better."""

_BLOCKS_A_THREAD = 4
"""A round takes at least so many of the best blocks, so that no worker is idle."""


class NeverStable(ValueError):
    """The state has come back to an earlier one."""


class Change(NamedTuple):
    """What a visit did to its block."""

    box: Window
    """It holds all voxels that changed."""
    priority: float
    digest: int


def until_stable(
    stencil: Stencil,
    run: Run,
    state: Node,
    *others: Node,
    priority: Priority | None = None,
    may_cycle: bool = False,
) -> Passes[Node]:
    """Replace `state` by ``stencil(state, *others)``, block by block, until no block changes.

    The state has the stencil's dtype, and the stencil is not periodic. All blocks of a round see the state of
    the round before, so without a `priority` a round equals the stencil on the whole volume. With one, a
    round takes only the blocks next to the best changes, and the result must not depend on the order of
    visits. If the stencil `may_cycle`, a state that recurs raises `NeverStable`.
    """
    compare = functools.partial(_change, priority, may_cycle)

    def comparing(after: Node, before: Node) -> Survey[dict[int, Change]]:
        changes = functools.partial(_Changes, state.shape)
        note = "{} takes further rounds, over the blocks that still change"
        return Survey(stencil.name, (after, before), compare, changes, lambda _: {}, extra_bytes=2, note=note)

    unit = thick_unit([state, *others], lambda axis: bool(stencil.reach.symmetric().before[axis]))
    first = well_chunked(roots_of([comparing(Applied.of(stencil, [state, *others]), state)]), unit, run)
    block, (state, *inputs) = plan_for(first, unit, run, in_pieces=False).block, first.inputs[0].inputs
    versions, count = Versions(stencil.name, block), block_count(state.shape, block)
    active = dict.fromkeys(range(count), -np.inf)
    digests, seen = np.zeros(count, np.uint64), set()
    while active:
        visited = take_best(active, _BLOCKS_A_THREAD * run.workers.count_now())
        after = Applied.of(stencil, [state, *inputs])
        changes = yield from versions.replace(run, visited, after, functools.partial(comparing, before=state))
        state = _Latest.of(state, block, versions.owners)

        for number, change in changes.items():
            digests[number] = change.digest
            reached = grow(change.box, stencil.reach.mirrored(), state.shape)
            for window in blocks_meeting(reached, state.shape, block):
                other = block_number(window, state.shape, block)
                active[other] = min(active.get(other, np.inf), change.priority)
        if may_cycle and changes:
            if (digest := hashlib.sha256(digests.data).digest()) in seen:
                raise NeverStable
            seen.add(digest)
    return state


def take_best(active: dict[int, float], count: int, slack: float = 0) -> tuple[int, ...]:
    """Remove and return the `count` best blocks, those that tie with them, and those near the very best."""
    best = heapq.nsmallest(count, active.values())
    worst = max(best[-1], best[0] + slack)
    taken = tuple(sorted(number for number, priority in active.items() if priority <= worst))
    for number in taken:
        del active[number]
    return taken


class Versions:
    """A state in scratch, each of whose blocks lies in the store of the round that last visited it."""

    def __init__(self, name: str, block: Shape, chunks: Shape | None = None) -> None:
        self._name, self._block, self._chunks = name, block, chunks
        self.owners: dict[int, Stored] = {}
        """The store of each block that has been visited."""

    def replace(
        self, run: Run, visited: tuple[int, ...], node: Node, surveying: Callable[[Node], Survey[T]]
    ) -> Passes[T]:
        """One round: store these blocks of `node`, survey them, and free the versions before them."""
        after = stage(self._name, node, self._block, self._chunks, can_be_bypassed=True)
        sinks = store_of(after).sink, surveying(after)
        for sink in sinks:
            sink.block, sink.only, sink.is_prepared = self._block, visited, True
        _, (_, answers) = yield from together(*sinks)

        replaced: dict[Stored, list[int]] = {}
        for number in visited:
            if number in self.owners:
                replaced.setdefault(self.owners[number], []).append(number)
            self.owners[number] = after
        for old, numbers in replaced.items():
            store_of(old).discard(run, numbered_blocks(np.array(numbers), node.shape, self._block))
        return cast(T, answers)


def _change(
    priority: Priority | None, may_cycle: bool, window: Window, after: Block, before: Block
) -> Later[Change | None]:
    return Later(functools.partial(_compared, priority, may_cycle, window, to_host(after), to_host(before)))


def _compared(
    priority: Priority | None, may_cycle: bool, window: Window, after: Block, before: Block
) -> Change | None:
    """Values are compared by their bits, since NaN equals nothing."""
    differs = np.asarray(after.view(f"u{after.itemsize}") != before.view(f"u{before.itemsize}"))
    if not differs.any():
        return None
    box = []
    for axis, span in enumerate(window):
        along = np.flatnonzero(differs.any(axis=tuple(k for k in range(len(window)) if k != axis)))
        box.append(slice(span.start + int(along[0]), span.start + int(along[-1]) + 1))
    digest = int.from_bytes(hashlib.sha256(after.tobytes()).digest()[:8]) if may_cycle else 0
    return Change(tuple(box), priority(after[differs], before[differs]) if priority else 0, digest)


class _Changes:
    def __init__(self, shape: Shape, block: Shape) -> None:
        self._shape, self._block = shape, block
        self._changes: dict[int, Change] = {}

    def add(self, window: Window, summary: Change | None) -> None:
        if summary is not None:
            self._changes[block_number(window, self._shape, self._block)] = summary

    def answers(self) -> dict[int, Change]:
        return self._changes


@dataclass(frozen=True, eq=False)
class _Latest(Node):
    """A volume whose blocks lie in the stores of different rounds."""

    block: Shape
    owners: NDArray[Any]
    """For each block, which of the inputs holds it."""

    @classmethod
    def of(cls, like: Node, block: Shape, owners: dict[int, Stored]) -> Node:
        in_order = [owners[number] for number in range(len(owners))]
        stores = {store: k for k, store in enumerate(dict.fromkeys(in_order))}
        if len(stores) == 1:
            return replace(in_order[0], chunks=like.chunks)
        numbers = np.array([stores[store] for store in in_order], np.min_scalar_type(len(stores)))
        return cls(like.shape, like.dtype, like.chunks, tuple(stores), block, numbers)

    def needs(self, window: Window) -> list[Need]:
        return [
            (self.inputs[self.owners[block_number(block, self.shape, self.block)]], overlap(block, window))
            for block in blocks_meeting(window, self.shape, self.block)
        ]

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        return put_together(window, [piece for _, piece in self.needs(window)], parts)
