"""The steps of a lazy volume. Each can make any window of itself from windows of its inputs."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, DType, array_module, crop
from volmorph.kernels.core.devices import host_buffer, to_device, to_gpu, to_host
from volmorph.storage import ChunkCache, Source
from volmorph.windows import Reach, Shape, Window, broadcast_window, grow, shape_of, within

Need = tuple["Node", Window]


@dataclass(frozen=True)
class Setting:
    """What the steps of one task share."""

    on_gpu: bool
    cache: ChunkCache | None


@dataclass(frozen=True, eq=False)
class Node:
    shape: Shape
    dtype: DType
    chunks: Shape | None
    """The chunk grid that a result should keep, if there is one."""
    inputs: tuple["Node", ...]
    label: str | None = field(default=None, kw_only=True)
    """What plans call it. It has no bearing on the result."""
    is_local: ClassVar[bool] = True
    """Whether a window of it follows from windows of its inputs, with no pass before."""

    @property
    def halo(self) -> Reach:
        """How far beyond a window it reads its inputs."""
        return Reach.none(len(self.shape))

    @property
    def grain(self) -> Shape | None:
        """The blocks that it computes whole, if it cannot compute less."""
        return None

    @property
    def scratch(self) -> int:
        """Bytes a voxel of `extent` that `compute` needs besides its parts and its result."""
        return 0

    @property
    def place(self) -> str | None:
        """As for a `Stencil`; None for a step that only fetches or rearranges voxels."""
        return None

    def needs(self, window: Window) -> list[Need]:
        return []

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        """From one block for each of `needs(window)`."""
        raise NotImplementedError

    def extent(self, window: Window) -> Window:
        """What `compute` works on in order to give `window`."""
        return window


@dataclass(frozen=True, eq=False)
class Stored(Node):
    source: Source

    @classmethod
    def of(cls, source: Source) -> "Stored":
        return cls(source.shape, source.dtype, source.chunks if source.gridded else None, (), source)

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        block = host_buffer(shape_of(window), self.dtype, setting.on_gpu)
        self.source.read(window, block, setting.cache)
        return to_gpu(block) if setting.on_gpu else block


@dataclass(frozen=True, eq=False)
class InMemory(Node):
    """A NumPy or CuPy array, which is not copied."""

    array: Block

    @classmethod
    def of(cls, array: Block) -> "InMemory":
        return cls(array.shape, array.dtype.newbyteorder("="), None, (), array)

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        return to_device(crop(self.array, window), setting.on_gpu)


@dataclass(frozen=True, eq=False)
class Sliced(Node):
    index: tuple[int | range | None, ...]
    """One entry for each axis of the input, and `None` for each new axis."""

    @classmethod
    def of(cls, node: Node, index: tuple[int | range | None, ...]) -> "Sliced":
        shape, chunks, grid = [], [], iter(node.chunks or node.shape)
        for entry in index:
            chunk = 1 if entry is None else next(grid)
            if not isinstance(entry, int):
                shape.append(1 if entry is None else len(entry))
                chunks.append(max(min(chunk, shape[-1]), 1))
        return cls(tuple(shape), node.dtype, node.chunks and tuple(chunks), (node,), index)

    def needs(self, window: Window) -> list[Need]:
        wanted, spans = [], iter(window)
        for entry in self.index:
            if isinstance(entry, int):
                wanted.append(slice(entry, entry + 1))
            elif (span := next(spans)) and entry is not None:
                first, last = sorted((entry[span][0], entry[span][-1]))
                wanted.append(slice(first, last + 1))
        return [(self.inputs[0], tuple(wanted))]

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        index = [
            slice(None, None, e.step) if isinstance(e, range) else e if e is None else 0 for e in self.index
        ]
        return parts[0][(*index, ...)]


@dataclass(frozen=True, eq=False)
class Periodic(Node):
    """Its input repeated without end, so that a window may stick out of the volume by up to one length."""

    @classmethod
    def of(cls, node: Node) -> "Periodic":
        return cls(node.shape, node.dtype, node.chunks, (node,))

    def needs(self, window: Window) -> list[Need]:
        return [(self.inputs[0], source) for _, source in self._pieces(window)]

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        if len(parts) == 1:
            return parts[0]
        block: Block = array_module(parts[0]).empty(shape_of(window), self.dtype)
        for (place, _), part in zip(self._pieces(window), parts, strict=True):
            block[within(window, place)] = part
        return block

    def _pieces(self, window: Window) -> Iterator[tuple[Window, Window]]:
        axes = []
        for span, length in zip(window, self.shape, strict=True):
            cuts = [(max(span.start, at), min(span.stop, at + length), at) for at in (-length, 0, length)]
            axes.append([(slice(a, b), slice(a - at, b - at)) for a, b, at in cuts if a < b])
        for piece in itertools.product(*axes):
            yield tuple(place for place, _ in piece), tuple(source for _, source in piece)


@dataclass(frozen=True, eq=False)
class Applied(Node):
    """A stencil on its inputs. Those of a stencil without reach may broadcast."""

    stencil: Stencil

    @classmethod
    def of(cls, stencil: Stencil, inputs: Sequence[Node]) -> "Applied":
        shape = np.broadcast_shapes(*(node.shape for node in inputs))
        chunks = next((node.chunks for node in inputs if node.chunks and node.shape == shape), None)
        sources = tuple(map(Periodic.of, inputs) if stencil.periodic else inputs)
        return cls(shape, stencil.dtype, chunks, sources, stencil)

    @property
    def scratch(self) -> int:
        return self.stencil.scratch

    @property
    def place(self) -> str:
        return self.stencil.place

    @property
    def halo(self) -> Reach:
        return self.stencil.reach

    def extent(self, window: Window) -> Window:
        reach = self.stencil.reach
        grown = list(grow(window, reach, self.shape))
        for axis in self.stencil.periodic:
            start, stop = window[axis].start - reach.before[axis], window[axis].stop + reach.after[axis]
            # On the whole axis, the kernel wraps around by itself.
            grown[axis] = (
                slice(start, stop) if stop - start < self.shape[axis] else slice(0, self.shape[axis])
            )
        return tuple(grown)

    def needs(self, window: Window) -> list[Need]:
        grown = self.extent(window)
        return [(node, broadcast_window(grown, node.shape)) for node in self.inputs]

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        inner = within(self.extent(window), window)
        if self.stencil.place == "host" and setting.on_gpu:
            return to_gpu(crop(self.stencil.function(*map(to_host, parts)), inner))
        return crop(self.stencil.function(*parts), inner)


def bundle(nodes: Sequence[Node]) -> Node:
    """A step that is never computed, through which several chains can be rewritten as one."""
    return Node((), np.dtype(bool), None, tuple(nodes))


def in_order(*roots: Node) -> list[Node]:
    """Every step once, each after its inputs."""
    done: dict[Node, None] = {}
    stack = list(reversed(roots))
    while stack:
        waiting = [node for node in stack[-1].inputs if node not in done]
        if waiting:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)


def flat_state(node: Node, state: dict[str, Any]) -> dict[str, Any]:
    """For pickling what holds a node. Steps that come inputs first are not recursed into, however many."""
    return {"_steps": in_order(node), **state}


def rewrite(root: Node, change: Callable[[Node], Node] | Mapping[Any, Node]) -> Node:
    """The chain with each step replaced by `change(step)`, its inputs first, or by its entry in a mapping."""
    new: dict[Node, Node] = {}
    for node in in_order(root):
        inputs = tuple(new[source] for source in node.inputs)
        step = node if inputs == node.inputs else replace(node, inputs=inputs)
        new[node] = change(step) if callable(change) else change.get(node, step)
    return new[root]
