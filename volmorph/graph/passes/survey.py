"""The sink that summarises each block for a solver."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.nodes.grid import blocks_per_axis
from volmorph.graph.nodes.nodes import Node
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Consumer
from volmorph.graph.passes.summaries import Reader
from volmorph.graph.resume.records import Records
from volmorph.kernels.core.blocks import Block
from volmorph.windows import Shape, Window, coarser, whole

T = TypeVar("T")
S_contra = TypeVar("S_contra", contravariant=True)
T_co = TypeVar("T_co", covariant=True)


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


@dataclass(eq=False)
class Survey(Reader[tuple[Shape, T]]):
    """Brings a summary of each block to a solver. Its value is the shape of the blocks, and the answers."""

    summarise: Callable[..., Any]
    """From a block's window, and each input on that window grown by `reach`, to a summary or `Later`."""
    solver: Callable[[Shape], Solver[Any, T]]
    """It makes the solver, given the shape of the blocks."""
    guess: Callable[[Shape], T]
    """From the shape of the blocks to the answers with which a plan goes on."""
    _: KW_ONLY
    runs_on: str | None = "device"
    skips_zeros: bool = False
    """Whether the summary of one voxel of zeros serves for any block of them. The solver then gets it once
    for a whole box of such blocks."""
    takes_pieces = False
    may_write = False

    @classmethod
    def of_numbers(
        cls, name: str, node: Node, summarise: Callable[..., float], guess: float, **more: Any
    ) -> "Survey[NDArray[np.float64]]":
        """A survey whose answers are an array with the number of each block. It skips zeros."""
        grid = functools.partial(_Numbers, node.shape, guess)
        more |= {"skips_zeros": True}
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

    def takes_constant(self, values: Sequence[np.generic]) -> bool:
        return self.skips_zeros and not any(values)

    def add_constant(self, region: Window, values: Sequence[np.generic]) -> None:
        voxel = whole((1,) * len(region))
        self._solver.add(region, self.summarise(voxel, *one_voxel(values, len(region))))

    def finish(self) -> tuple[Shape, T]:
        answers = self._solver.answers()
        del self._solver
        return self._block, answers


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
        self._numbers[coarser(window, self._block)] = summary

    def answers(self) -> NDArray[np.float64]:
        return self._numbers


def one_voxel(values: Sequence[np.generic], ndim: int) -> list[Block]:
    return [np.full((1,) * ndim, value) for value in values]
