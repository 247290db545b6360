"""The steps of a lazy volume. Each can make any window of itself from windows of its inputs."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, cast

import numpy as np

from volmorph.graph.nodes import miniature
from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, DType, array_module, crop, on_gpu
from volmorph.kernels.core.devices import host_buffer, host_solving, to_device, to_gpu, to_host
from volmorph.reshapes import Binning, Reshape, Transposition
from volmorph.storage import Source
from volmorph.windows import Reach, Shape, Window, broadcast_window, grow, shape_of, whole, within

Need = tuple["Node", Window]

_MOST_AXES = 32
"""The limit of NumPy's broadcasting, and of tensorstore."""


@dataclass(frozen=True)
class Setting:
    """What the steps of one task share: its device, and the way to read sources."""

    on_gpu: bool
    reading: Callable[["Stored", Window, Block], None] | None = None


@dataclass(frozen=True, eq=False)
class Lineage:
    """A call of an operator, in terms that outlast any change to its code."""

    name: str
    revision: int
    arguments: Mapping[str, Any]
    """Plain data, and nodes for volumes."""


@dataclass(frozen=True, eq=False)
class Node:
    """One step of a lazy volume. Nodes are compared by identity, and never change."""

    shape: Shape
    dtype: DType
    chunks: Shape | None
    """The chunk grid that a result should keep, if there is one."""
    inputs: tuple["Node", ...]
    label: str | None = field(default=None, kw_only=True, compare=False)
    """What plans call it. It has no bearing on the result."""
    lineage: Lineage | None = field(default=None, kw_only=True, compare=False)
    """The call whose result it is. An output has a key only if lineages lead back to its sources."""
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
    def extra_bytes(self) -> int:
        """Bytes a voxel of `extent` that `compute` needs besides its parts and its result."""
        return 0

    @property
    def assembled(self) -> int:
        """Bytes a voxel that a task holds of the whole block while it evaluates the node in pieces."""
        return self.dtype.itemsize

    @property
    def runs_on(self) -> str | None:
        """Where it computes, as for a `Stencil`; None for a step that only fetches or rearranges voxels."""
        return None

    @property
    def may_be_constant(self) -> bool:
        """Whether `constant` can ever tell."""
        return type(self).constant is not Node.constant

    @property
    def premise(self) -> Any:
        """What an eager call, such as `label`, read from its inputs before the run, or else None."""
        return None

    def needs(self, window: Window) -> list[Need]:
        return []

    def cases(self, by_source: bool) -> int:
        """How many kinds of window the planner must price, if that in the middle cannot stand for all.

        With `by_source`, windows that cost alike but read other sources count too, and are numbered last.
        """
        return 1

    def needs_in(self, case: int, window: Window) -> list[Need]:
        """The `needs` of a window of this shape and of one of those kinds. Any number names a kind."""
        return self.needs(window)

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        """Compute the window from `parts`, which has one block for each of `needs(window)`."""
        raise NotImplementedError

    def constant(self, window: Window, values: Sequence[np.generic]) -> np.generic | None:
        """The value of the whole window, if each of its `needs` holds just one of `values`; None if unknown.

        It reads no voxel, and is quick however large the window is.
        """
        return None

    def makes_space(self, window: Window) -> bool:
        """Whether much of the window is constant whatever its inputs hold, and so worth searching."""
        return False

    def extent(self, window: Window) -> Window:
        """What `compute` works on in order to give `window`."""
        return window

    def made_by(self, name: str, revision: int = 1, /, **arguments: Any) -> "Node":
        """The same step, with this call as its lineage."""
        return replace(self, lineage=Lineage(name, revision, arguments))

    def on(self, inputs: tuple["Node", ...]) -> "Node":
        """The same step on other inputs."""
        return self if inputs == self.inputs else replace(self, inputs=inputs, lineage=None)


@dataclass(frozen=True, eq=False)
class Stored(Node):
    """A volume that is read from a source, such as a zarr array or a folder of slices."""

    source: Source

    @classmethod
    def of(cls, source: Source, label: str | None = None) -> "Stored":
        return cls(
            source.shape, source.dtype, source.chunks if source.gridded else None, (), source, label=label
        )

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        block = host_buffer(shape_of(window), self.dtype, setting.on_gpu)
        setting.reading(self, window, block) if setting.reading else self.source.read(window, block)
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

    def constant(self, window: Window, values: Sequence[np.generic]) -> np.generic | None:
        is_number = self.array.size == 1 and not on_gpu(self.array)
        return self.array.astype(self.dtype).flat[0] if is_number else None


@dataclass(frozen=True, eq=False)
class Foreign(Node):
    """A dask array. It cannot give arbitrary windows cheaply, so a run first copies it to scratch."""

    array: Any
    is_local = False

    @classmethod
    def of(cls, array: Any) -> "Foreign":
        chunks = tuple(max(n, 1) for n in array.chunksize)
        if on_gpu(array._meta):
            # At once, since dask would rechunk it on the first GPU, wherever it lies.
            array = array.map_blocks(_host_copy, meta=np.empty((0,) * array.ndim, array.dtype))
        return cls(array.shape, array.dtype.newbyteorder("="), chunks, (), array)


@dataclass(frozen=True, eq=False)
class Reshaped(Node):
    """A change of shape: the `reshape` says where voxels go, and the stencil computes them."""

    reshape: Reshape
    stencil: Stencil
    """It has no reach. Its function goes from a window of the source to one of the result."""

    @classmethod
    def of(cls, reshape: Reshape, stencil: Stencil, node: Node) -> "Reshaped":
        chunks = node.chunks and reshape.shape(node.chunks)
        return cls(reshape.shape(node.shape), stencil.dtype, chunks, (node,), reshape, stencil)

    @property
    def extra_bytes(self) -> int:
        return self.stencil.extra_bytes

    @property
    def runs_on(self) -> str | None:
        return self.stencil.runs_on

    def needs(self, window: Window) -> list[Need]:
        return [(self.inputs[0], self.reshape.source_window(window, self.inputs[0].shape))]

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        return _computed(self.stencil, window, whole(shape_of(window)), parts, setting)

    def constant(self, window: Window, values: Sequence[np.generic]) -> np.generic | None:
        """The mean of equal floats may round, but that of zeros does not."""
        is_kept = isinstance(self.reshape, Transposition) or (
            isinstance(self.reshape, Binning) and is_zero(values[0])
        )
        return values[0] if is_kept and self.dtype == values[0].dtype else None


@dataclass(frozen=True, eq=False)
class Sliced(Node):
    """Its input under a basic index, as NumPy has them."""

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

    def constant(self, window: Window, values: Sequence[np.generic]) -> np.generic | None:
        return values[0]


@dataclass(frozen=True, eq=False)
class Periodic(Node):
    """Its input repeated without end, so that a window may stick out of the volume by up to one length."""

    @classmethod
    def of(cls, node: Node) -> "Periodic":
        return cls(node.shape, node.dtype, node.chunks, (node,))

    def needs(self, window: Window) -> list[Need]:
        return [(self.inputs[0], source) for _, source in self._pieces(window)]

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        return put_together(window, [piece for piece, _ in self._pieces(window)], parts)

    def constant(self, window: Window, values: Sequence[np.generic]) -> np.generic | None:
        return common_value(values)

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
    miniatures: miniature.Miniatures = field(default_factory=miniature.Miniatures, init=False, compare=False)

    @classmethod
    def of(cls, stencil: Stencil, inputs: Sequence[Node]) -> "Applied":
        shape = common_shape(inputs)
        chunks = chunks_of(node for node in inputs if node.shape == shape)
        sources = tuple(map(Periodic.of, inputs) if stencil.periodic else inputs)
        return cls(shape, stencil.dtype, chunks, sources, stencil)

    @property
    def extra_bytes(self) -> int:
        return self.stencil.extra_bytes

    @property
    def runs_on(self) -> str | None:
        return self.stencil.runs_on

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
        extent = self.extent(window)
        return _computed(self.stencil, extent, within(extent, window), parts, setting)

    @property
    def may_be_constant(self) -> bool:
        return miniature.serves(self.stencil, self.shape)

    def constant(self, window: Window, values: Sequence[np.generic]) -> np.generic | None:
        return self.miniatures.value(self.stencil, self.shape, window, values)

    def outputs(self) -> list[Node]:
        """A node for each result of a stencil with several. A task computes them all at once."""
        count = len(self.dtype.names or ())
        return [_Output(self.shape, self.dtype[k], self.chunks, (self,), k) for k in range(count)]


@dataclass(frozen=True, eq=False)
class _Output(Node):
    """One of the results of a stencil with several."""

    number: int

    def needs(self, window: Window) -> list[Need]:
        return [(self.inputs[0], window)]

    def compute(self, window: Window, parts: Sequence[Any], setting: Setting) -> Block:
        block: Block = parts[0].blocks[self.number]
        return block

    def constant(self, window: Window, values: Sequence[Any]) -> np.generic | None:
        value: np.generic = values[0][self.number]
        return value


@dataclass(frozen=True)
class _Several:
    """The results of a stencil with several, which are cropped as one block."""

    blocks: Sequence[Block]

    def __getitem__(self, index: Any) -> "_Several":
        return _Several([block[index] for block in self.blocks])


def _host_copy(block: Block) -> Block:
    return np.array(to_host(block))


def _computed(
    stencil: Stencil, window: Window, inner: Window, parts: Sequence[Block], setting: Setting
) -> Block:
    """The `inner` part of a stencil's result, on the task's device."""
    is_away = stencil.runs_on == "host" and setting.on_gpu
    if is_away:
        parts = list(map(to_host, parts))
    with host_solving() if is_away else contextlib.nullcontext():
        result = stencil.on(window, inner, *parts)
    blocks = [crop(block, inner) for block in (result if stencil.dtype.names else [result])]
    blocks = list(map(to_gpu, blocks)) if is_away else blocks
    return cast(Block, _Several(blocks)) if stencil.dtype.names else blocks[0]


def is_zero(value: np.generic) -> bool:
    """Whether no bit is set. A negative zero has one."""
    return not any(value.tobytes())


def common_shape(nodes: Sequence[Node]) -> Shape:
    """The shape to which they broadcast."""
    if (ndim := max(len(node.shape) for node in nodes)) > _MOST_AXES:
        raise ValueError(
            f"the input has {ndim} axes, but one that is taken in blocks may have {_MOST_AXES}; "
            "reshape it to merge the axes of its batch"
        )
    return np.broadcast_shapes(*(node.shape for node in nodes))


def chunks_of(nodes: Iterable[Node]) -> Shape | None:
    """The chunks that a step on these nodes should keep, which are those of the first that has any."""
    return next((node.chunks for node in nodes if node.chunks), None)


def common_value(values: Sequence[np.generic]) -> np.generic | None:
    """The value that all of these have, bit for bit, or None if they differ."""
    return values[0] if len({value.tobytes() for value in values}) == 1 else None


def put_together(window: Window, pieces: Sequence[Window], parts: Sequence[Block]) -> Block:
    """One block for a window, from a part for each of the pieces that tile it."""
    if len(parts) == 1:
        return parts[0]
    block: Block = array_module(parts[0]).empty(shape_of(window), parts[0].dtype)
    for piece, part in zip(pieces, parts, strict=True):
        block[within(window, piece)] = part
    return block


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


def premises_of(*roots: Node) -> list[Any]:
    """Blocks that an earlier run wrote count only if these were the same."""
    return [step.premise for step in in_order(*roots) if step.premise is not None]


def flat_state(node: Node, state: dict[str, Any]) -> dict[str, Any]:
    """The state for pickling what holds a node. It lists inputs first, so a long chain does not recurse."""
    return {"_steps": in_order(node), **state}


def rewrite(
    root: Node, change: Callable[[Node], Node] | Mapping[Any, Node], memo: dict[Node, Node] | None = None
) -> Node:
    """The chain with each step replaced by `change(step)`, its inputs first, or by its entry in a mapping.

    Chains that are rewritten with one `memo` go on sharing their steps.
    """
    new = {} if memo is None else memo
    for node in in_order(root):
        if node not in new:
            step = node.on(tuple(new[source] for source in node.inputs))
            new[node] = change(step) if callable(change) else change.get(node, step)
    return new[root]
