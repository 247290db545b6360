"""Evaluates a window of a chain of steps in one go: one read of each source, and one trip to the GPU."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from volmorph import config
from volmorph.graph.memory.limiter import room_on_gpu
from volmorph.graph.memory.malloc import keep_little, share_arenas
from volmorph.graph.nodes.nodes import Need, Node, Setting, flat_state, in_order
from volmorph.kernels.core.blocks import Block, crop
from volmorph.kernels.core.devices import to_host, uses_gpu, working_on
from volmorph.storage import ChunkCache
from volmorph.windows import Shape, Window, contains, corner_of, hull, shape_of, size_of, tiles, within

T = TypeVar("T")

_LARGE_TASK = 2**25

Job = tuple[Node, Window]
"""One call of `Node.compute`."""


def schedule(roots: Sequence[Need]) -> Iterator[tuple[Job, list[tuple[Job, Window]]]]:
    """The jobs that give `roots`, in order. Each comes with its parts: an earlier job, and a window of it.

    A step that several others need is computed once, on a window that covers them all.
    """
    order = in_order(*(node for node, _ in roots))
    windows: dict[Node, list[Window]] = {node: [] for node in order}
    for node, window in roots:
        _merge(windows[node], window)
    needs = {}
    for node in reversed(order):
        needs[node] = [node.needs(window) for window in windows[node]]
        for source, wanted in (need for group in needs[node] for need in group):
            _merge(windows[source], wanted)
    for node in order:
        for window, group in zip(windows[node], needs[node], strict=True):
            yield (
                (node, window),
                [((n, next(w for w in windows[n] if contains(w, part))), part) for n, part in group],
            )


def _merge(windows: list[Window], new: Window) -> None:
    for old in windows:
        if size_of(both := hull(old, new)) <= size_of(old) + size_of(new):
            windows.remove(old)
            return _merge(windows, both)
    return windows.append(new)


def key_of(job: Job) -> tuple[Node, Shape, Shape]:
    """Slices cannot be hashed before Python 3.12."""
    return job[0], corner_of(job[1]), shape_of(job[1])


def evaluate(roots: Sequence[Need], setting: Setting) -> list[Block]:
    """Windows of several steps, on the device. Each block is dropped after its last use."""
    jobs = list(schedule(roots))
    results = [next(j for j, _ in jobs if j[0] is node and contains(j[1], window)) for node, window in roots]
    uses = Counter(key_of(job) for job in (*results, *(part for _, parts in jobs for part, _ in parts)))
    held: dict[tuple[Node, Shape, Shape], Block] = {}

    def take(job: Job, window: Window) -> Block:
        key = key_of(job)
        uses[key] -= 1
        return crop(held[key] if uses[key] else held.pop(key), within(job[1], window))

    for job, parts in jobs:
        held[key_of(job)] = job[0].compute(job[1], [take(*part) for part in parts], setting)
    return [take(job, window) for job, (_, window) in zip(results, roots, strict=True)]


@dataclass(frozen=True)
class Chain:
    """What a task needs in order to make blocks of a node."""

    node: Node
    piece: Shape
    """A larger block is evaluated in pieces of this shape, to bound the memory."""
    device: str
    """The client's setting. If that is "auto", each worker goes by its own."""
    cache: ChunkCache | None
    demand: int = 0
    """Bytes that a task holds on its device."""
    gpu_memory: int | None = None
    """The client's setting."""
    is_strict: bool = False
    """Whether a memory budget was asked for."""

    def __getstate__(self) -> dict[str, Any]:
        return flat_state(self.node, vars(self))

    def block(self, window: Window) -> Block:
        """On the host. It may be a view, or lie in pinned memory."""
        shape = shape_of(window)
        if 0 in shape:
            return np.empty(shape, self.node.dtype)
        with self._working() as on_gpu:
            setting = Setting(on_gpu, self.cache)
            pieces = self.pieces(window)
            if len(pieces) == 1:
                return to_host(evaluate([(self.node, window)], setting)[0])
            block = np.empty(shape, self.node.dtype)
            for piece in pieces:
                block[within(window, piece)] = to_host(evaluate([(self.node, piece)], setting)[0])
            return block

    def own_block(self, window: Window) -> Block:
        """`block`, in ordinary memory of its own."""
        return np.array(self.block(window), order="C")

    def summary(self, summarise: Callable[..., T], window: Window) -> T:
        """`summarise` of what the node needs for the whole window."""
        with self._working() as on_gpu:
            return summarise(*evaluate(self.node.needs(window), Setting(on_gpu, self.cache)))

    def pieces(self, window: Window) -> list[Window]:
        return [
            tuple(slice(w.start + p.start, w.start + p.stop) for w, p in zip(window, piece, strict=True))
            for piece in tiles(shape_of(window), self.piece)
        ]

    @contextlib.contextmanager
    def _working(self) -> Iterator[bool]:
        if self.demand >= _LARGE_TASK:
            share_arenas()
        if self.is_strict:
            keep_little()
        places = {node.place for node in in_order(self.node) if node.place}
        device = device_for_task(self.device, places)
        room = room_on_gpu(self.demand, self.gpu_memory) if uses_gpu(device) else contextlib.nullcontext()
        with room, working_on(device) as on_gpu:
            yield on_gpu


def device_for_task(clients: str, places: Collection[str]) -> str:
    """For stencils with these places. Only "cuda" takes those that run anywhere to the GPU by themselves."""
    device: str = config.get("device") if clients == "auto" else clients
    return device if "device" in places or (device == "cuda" and "anywhere" in places) else "cpu"
