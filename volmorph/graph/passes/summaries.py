"""The sinks that only read: they reduce all blocks to one value, or gather them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from volmorph.graph.executors.tree_reduce import Combine, Tree
from volmorph.graph.executors.workers import Threads
from volmorph.graph.nodes.constants import Values
from volmorph.graph.nodes.nodes import Node, Stored, is_zero
from volmorph.graph.passes.repeats import without_repeats
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Consumer, Deliver, NotKnown, Sink, roots_of
from volmorph.graph.passes.write import well_chunked
from volmorph.graph.resume.records import Records
from volmorph.kernels.core.blocks import Block
from volmorph.windows import Reach, Shape, Window, corner_of, size_of

T = TypeVar("T")


@dataclass(frozen=True)
class Reduction(Generic[T]):
    """A summary of one block, and a way to combine summaries. It is its own `Consumer`."""

    name: str
    summarise: Callable[..., T]
    """From one block of each input to something small on the host."""
    combine: Combine[T]
    """Summaries come to it in any order and grouping, which must not show: see `core/digit_sums.py`."""
    located: bool = False
    """Whether `summarise` is told where a block starts, by the keyword `origin`. A whole array gets none."""
    extra_bytes: int = 0
    """Bytes a voxel that the planner allows for a summary and its making."""
    assumed: Any = NotKnown
    """The result with which a plan goes on. Without one, the plan of the operator ends here."""
    skips_zeros: bool = False
    """Whether zeros add nothing to it, even where its blocks come with a halo."""
    reach: Reach | None = None
    """The halo with which a `located` reduction takes its blocks. `origin` is where the block itself starts,
    and the halo stops at the edge of the volume."""

    def at(self, origin: Shape) -> Callable[..., T]:
        return functools.partial(self.summarise, origin=origin) if self.located else self.summarise

    def of_equal(self, values: Values, count: int, ndim: int) -> T:
        """The summary of so many equal voxels, from that of one by doubling."""
        power, parts = self.summarise(*(np.full((1,) * ndim, value) for value in values)), []
        for bit in range(count.bit_length()):
            power = self.combine([power, power]) if bit else power
            parts += [power] * (count >> bit & 1)
        return self.combine(parts)

    def take(self, state: list[T] | None, window: Window, piece: Window, *blocks: Block) -> list[T]:
        return [*(state or ()), self.at(corner_of(piece))(*blocks)]

    def result(self, state: list[T], window: Window) -> T:
        return self.combine(state)


@dataclass(eq=False, kw_only=True)
class Reader(Sink[T]):
    """A sink that fills no store, so its blocks follow the chunks of what it reads."""

    chunks: Shape | None = None
    """What blocks should be multiples of, if not the chunks of the first input."""

    @property
    def unit(self) -> Shape:
        return self.chunks or super().unit

    def prepare(self, run: Run) -> None:
        self.inputs = without_repeats(roots_of([self]), run, self.unit).inputs
        # A source by itself is read in its own chunks.
        if not (
            len(self.inputs) == 1 and isinstance(x := self.inputs[0], Stored) and x.source.chunks == self.unit
        ):
            self.inputs = well_chunked(roots_of([self]), self.unit, run).inputs


@dataclass(eq=False)
class Reduce(Reader[T]):
    """Summarises each block where it lies, and combines the summaries in a tree on the workers."""

    reduction: Reduction[T]
    may_write = False

    @classmethod
    def of(cls, reduction: Reduction[T], inputs: Sequence[Node], **more: Any) -> "Reduce[T]":
        options: dict[str, Any] = {"extra_bytes": reduction.extra_bytes, "runs_on": "device"}
        options |= {"reach": reduction.reach} | more
        return cls(reduction.name, tuple(inputs), reduction, **options)

    @property
    def combine(self) -> Combine[T]:
        return self.reduction.combine

    def assumed(self, block: Shape) -> Any:
        return self.reduction.assumed

    def start(self, run: Run, block: Shape) -> Records:
        self._tree = Tree(self.combine)
        self._constants: dict[tuple[bytes, ...], tuple[Values, int]] = {}
        return run.records(self.inputs, self.reach, block, self.reduction)

    def consumer(self) -> Consumer:
        return self.reduction

    def add(self, windows: Sequence[Window], result: T) -> None:
        self._tree.add(result)

    def takes_constant(self, values: Sequence[np.generic]) -> bool:
        if self.reach is not None:
            return self.reduction.skips_zeros and all(map(is_zero, values))
        return not self.reduction.located

    def add_constant(self, region: Window, values: Sequence[np.generic]) -> None:
        key = tuple(value.tobytes() for value in values)
        self._constants[key] = tuple(values), self._constants.get(key, ((), 0))[1] + size_of(region)

    def finish(self) -> T:
        for values, count in self._constants.values():
            self._tree.add(self.reduction.of_equal(values, count, len(self.shape)))
        return self._tree.result()


@dataclass(eq=False)
class Gather(Reader[Block]):
    """Brings the whole of its one input into memory."""

    may_write = False

    def __post_init__(self) -> None:
        self.dtype = self.inputs[0].dtype

    def start(self, run: Run, block: Shape) -> Records:
        self._array, self._is_shared = np.empty(self.shape, self.dtype), isinstance(run.workers, Threads)
        return Records(None)

    def consumer(self) -> Consumer:
        return Deliver(self._array.__setitem__ if self._is_shared else _own_copy)

    def add(self, windows: Sequence[Window], result: Block | None) -> None:
        if result is not None:
            self._array[windows[0]] = result

    def takes_constant(self, values: Sequence[np.generic]) -> bool:
        return True

    def add_constant(self, region: Window, values: Sequence[np.generic]) -> None:
        self._array[region] = values[0]

    def finish(self) -> Block:
        return vars(self).pop("_array")  # type: ignore[no-any-return]


def _own_copy(_: Window, block: Block) -> Block:
    """The block may be a view, or lie in pinned memory."""
    return np.array(block, order="C")
