"""The sinks that only read: they reduce all blocks to one value, summarise each, or gather them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.executors.tree_reduce import Combine, Tree
from volmorph.graph.executors.workers import Threads
from volmorph.graph.nodes.grid import block_index, blocks_per_axis
from volmorph.graph.nodes.nodes import Node, Stored
from volmorph.graph.passes.repeats import without_repeats
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Consumer, Deliver, NotKnown, Sink, roots_of
from volmorph.graph.passes.write import well_chunked
from volmorph.graph.resume.records import Records
from volmorph.kernels.core.blocks import Block
from volmorph.windows import Shape, Window, corner_of

T = TypeVar("T")
S_contra = TypeVar("S_contra", contravariant=True)
T_co = TypeVar("T_co", covariant=True)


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

    def at(self, origin: Shape) -> Callable[..., T]:
        return functools.partial(self.summarise, origin=origin) if self.located else self.summarise

    def take(self, state: list[T] | None, window: Window, piece: Window, *blocks: Block) -> list[T]:
        return [*(state or ()), self.at(corner_of(piece))(*blocks)]

    def result(self, state: list[T], window: Window) -> T:
        return self.combine(state)


@dataclass(frozen=True)
class Later(Generic[T]):
    """A survey's summary that the host has yet to work out, once the task has let go of its device."""

    solve: Callable[[], T]
    """It holds no array of the GPU."""


class Solver(Protocol[S_contra, T_co]):
    """Collects the summaries of all blocks, on the client."""

    def add(self, window: Window, summary: S_contra) -> None:
        """Blocks come roughly in C order, so what only joins one to its neighbours can soon go."""

    def answers(self) -> T_co: ...


@dataclass(eq=False, kw_only=True)
class _Reader(Sink[T]):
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
class Reduce(_Reader[T]):
    """Summarises each block where it lies, and combines the summaries in a tree on the workers."""

    reduction: Reduction[T]

    @classmethod
    def of(cls, reduction: Reduction[T], inputs: Sequence[Node], **more: Any) -> "Reduce[T]":
        options: dict[str, Any] = {"extra_bytes": reduction.extra_bytes, "runs_on": "device"} | more
        return cls(reduction.name, tuple(inputs), reduction, **options)

    @property
    def combine(self) -> Combine[T]:
        return self.reduction.combine

    def assumed(self, block: Shape) -> Any:
        return self.reduction.assumed

    def start(self, run: Run, block: Shape) -> Records:
        self._tree = Tree(self.combine)
        return run.records(self.inputs, self.reach, block, self.reduction)

    def consumer(self) -> Consumer:
        return self.reduction

    def add(self, windows: Sequence[Window], result: T) -> None:
        self._tree.add(result)

    def finish(self) -> T:
        return self._tree.result()


@dataclass(eq=False)
class Survey(_Reader[tuple[Shape, T]]):
    """Brings a summary of each block to a solver. Its value is the shape of the blocks, and the answers."""

    summarise: Callable[..., Any]
    """From a block's window, and each input on that window grown by `reach`, to a summary or `Later`."""
    solver: Callable[[Shape], Solver[Any, T]]
    """It makes the solver, given the shape of the blocks."""
    guess: Callable[[Shape], T]
    """From the shape of the blocks to the answers with which a plan goes on."""
    _: KW_ONLY
    runs_on: str | None = "device"
    takes_pieces = False

    @classmethod
    def of_numbers(
        cls, name: str, node: Node, summarise: Callable[..., float], guess: float, **more: Any
    ) -> "Survey[NDArray[np.float64]]":
        """A survey whose answers are an array with the number of each block."""
        grid = functools.partial(_Numbers, node.shape, guess)
        return Survey(name, (node,), summarise, grid, lambda block: grid(block).answers(), **more)

    def assumed(self, block: Shape) -> tuple[Shape, T]:
        return block, self.guess(block)

    def start(self, run: Run, block: Shape) -> Records:
        self._block, self._solver = block, self.solver(block)
        return run.records(self.inputs, self.reach, block, self.only, self.summarise)

    def consumer(self) -> Consumer:
        return _Summarise(self.summarise)

    def add(self, windows: Sequence[Window], result: Any) -> None:
        self._solver.add(windows[0], result)

    def finish(self) -> tuple[Shape, T]:
        answers = self._solver.answers()
        del self._solver
        return self._block, answers


@dataclass(eq=False)
class Gather(_Reader[Block]):
    """Brings the whole of its one input into memory."""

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

    def finish(self) -> Block:
        return vars(self).pop("_array")  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Summarise:
    function: Callable[..., Any]

    def take(self, state: None, window: Window, piece: Window, *blocks: Block) -> Any:
        return self.function(window, *blocks)

    def result(self, state: Any, window: Window) -> Any:
        return state.solve() if isinstance(state, Later) else state


class _Numbers:
    def __init__(self, shape: Shape, initial: float, block: Shape) -> None:
        self._block, self._numbers = block, np.full(blocks_per_axis(shape, block), initial, np.float64)

    def add(self, window: Window, summary: float) -> None:
        self._numbers[block_index(window, self._block)] = summary

    def answers(self) -> NDArray[np.float64]:
        return self._numbers


def _own_copy(_: Window, block: Block) -> Block:
    """The block may be a view, or lie in pinned memory."""
    return np.array(block, order="C")
