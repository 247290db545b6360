"""A sink is one thing that a pass does with its blocks: it writes them, reduces them or summarises them.

A `Sink` lives on the client. Its `Consumer` goes to the workers, and takes the blocks there.
"""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from volmorph.graph.executors.tree_reduce import Combine
from volmorph.graph.executors.workers import Workers
from volmorph.graph.memory.limiter import GPU_SLACK
from volmorph.graph.nodes.nodes import Node, Sliced, Stored, chunks_of, common_shape, in_order
from volmorph.graph.nodes.roots import Demand, Roots
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.work import Passes
from volmorph.graph.planning.block_shape import Plan, plan_blocks, plan_whole
from volmorph.graph.planning.budget import LEAST_BLOCK
from volmorph.graph.resume.records import Entry, Records
from volmorph.kernels.core.blocks import BOOL, Block, DType
from volmorph.kernels.core.devices import to_host
from volmorph.storage import Layout
from volmorph.windows import Reach, Shape, Window, shape_of, within

T = TypeVar("T")


class NotKnown(Exception):
    """A plan has come to a result that only the voxels can give."""


class Consumer(Protocol):
    """The part of a sink that runs in a task. It can be pickled, and leaves the blocks as they are."""

    def take(self, state: Any, window: Window, piece: Window, *blocks: Block) -> Any:
        """Add one piece of a window, whose blocks lie on the task's device. The first `state` is None.

        After running out of memory, it is called again with the same `state`.
        """

    def result(self, state: Any, window: Window) -> Any:
        """Give something small for the client. The task has let go of its device by now."""


@dataclass(frozen=True)
class Deliver:
    """Hands the whole block of one input, on the host, to ``function(window, block)``."""

    function: Callable[[Window, Block], Any]

    def take(self, state: Any, window: Window, piece: Window, *blocks: Block) -> Block:
        if piece == window:
            return to_host(blocks[0])
        block = np.empty(shape_of(window), blocks[0].dtype) if state is None else state
        block[within(window, piece)] = to_host(blocks[0])
        return block

    def result(self, state: Any, window: Window) -> Any:
        return self.function(window, state)


class Grid(enum.Enum):
    """How a sink's unit bears on the blocks of a pass that it shares with others."""

    REQUIRED = "Blocks must be multiples of it."
    PREFERRED = "It counts only where no other sink requires one."


@dataclass(eq=False)
class Sink(ABC, Generic[T]):
    """``yield from sink`` waits until a pass has served it, and gives its `value`."""

    name: str
    inputs: tuple[Node, ...]
    _: KW_ONLY
    reach: Reach | None = None
    """The halo with which it takes its inputs."""
    extra_bytes: int = 0
    """Bytes a voxel that it needs besides its inputs and one block of `dtype`."""
    dtype: DType = BOOL
    runs_on: str | None = None
    """Where it computes, as for a `Stencil`; None if it only moves voxels."""
    grid: Grid = Grid.PREFERRED
    block: Shape | None = None
    """The very blocks that it must get, if no others will do."""
    only: tuple[int, ...] | None = None
    """The numbers of those blocks, in C order, if it does not want them all."""
    workers: Workers | None = None
    """Threads of the client, if the run's workers cannot serve it."""
    note: str | None = None
    """What a plan cannot know of it, with ``{}`` for the purpose."""
    decides_passes: bool = False
    """Whether the passes after it may be others than a plan lists, and need more memory than those."""
    purpose: str | None = None
    """The step or output that it serves."""
    is_early: bool = False
    """Whether an operator waits for it. Other sinks are put off, so that they can join later passes."""
    is_prepared: bool = False
    is_done: bool = False
    value: Any = None

    takes_pieces: ClassVar[bool] = True
    """Whether a block that is too large for the budget may be evaluated a piece at a time."""
    may_write: ClassVar[bool] = True
    """Whether its consumer or `combine` may change files. If not, a cluster never waits for a straggler."""

    def __iter__(self) -> Passes[T]:
        while not self.is_done:
            yield [self]
        if self.value is NotKnown:
            raise NotKnown
        return self.value  # type: ignore[no-any-return]

    # For the planner.

    @property
    def shape(self) -> Shape:
        return common_shape(self.inputs)

    @property
    def unit(self) -> Shape:
        """What its blocks should be multiples of."""
        return reading_unit(self.inputs[0])

    @property
    def layout(self) -> Layout | None:
        """That of the zarr array which it fills, if any."""
        return None

    @property
    def bytes_written(self) -> int:
        return 0

    @abstractmethod
    def prepare(self, run: Run) -> None:
        """Once, before it is planned: send through scratch the inputs that its blocks would compute or
        decode many times over."""

    def assumed(self, block: Shape) -> Any:
        """The value with which a plan goes on."""
        return NotKnown

    # For the loop. Windows are in the sink's own voxels.

    @property
    def combine(self) -> Combine[Any] | None:
        """If it has one, the results of its blocks are combined on the workers, and added in batches."""
        return None

    def recorded_in(self, block: Shape) -> Shape:
        """The tiles by which it tells what is done. If not the blocks, a run may resume in others."""
        return block

    @abstractmethod
    def start(self, run: Run, block: Shape) -> Records | None:
        """Get ready for results, and give the records of the work. None if no block is left to do."""

    @abstractmethod
    def consumer(self) -> Consumer: ...

    def confirmed(self, entries: Iterable[Entry], workers: Workers) -> Iterable[Entry]:
        """Those records of earlier runs that are still true."""
        return entries

    @abstractmethod
    def add(self, windows: Sequence[Window], result: Any) -> None:
        """Take what its consumer gave for some blocks, in this run or in an earlier one."""

    @property
    def deciding(self) -> int:
        """How many of its first inputs must be constant for `add_constant`. The others do not matter then."""
        return len(self.inputs)

    def takes_constant(self, values: Sequence[np.generic]) -> bool:
        """Whether it can do without the blocks in which each input holds just its value, halo included."""
        return False

    def add_constant(self, region: Window, values: Sequence[np.generic]) -> None:
        """Account for a box of such blocks, which may be most of the volume, in place of `add`."""
        raise NotImplementedError

    @abstractmethod
    def finish(self) -> T: ...


def roots_of(sinks: Sequence[Sink[Any]], factors: Sequence[Shape] | None = None) -> Roots:
    """What a pass for these sinks evaluates. Its voxels are those of the first."""
    shape = sinks[0].shape
    demands = tuple(
        Demand(
            len(s.inputs),
            s.shape,
            s.reach or Reach.none(len(shape)),
            f,
            s.extra_bytes,
            s.dtype.itemsize,
            s.runs_on,
            s.layout,
        )
        for s, f in zip(sinks, factors or [(1,) * len(shape)] * len(sinks), strict=True)
    )
    inputs = tuple(node for sink in sinks for node in sink.inputs)
    chunks = chunks_of(node for node in inputs if node.shape == shape)
    dtype = max((sink.dtype for sink in sinks), key=lambda dtype: dtype.itemsize)
    return Roots(shape, dtype, chunks, inputs, demands)


def plan_for(node: Node, unit: Shape, run: Run, in_pieces: bool = True) -> Plan:
    """Choose blocks that are multiples of `unit`. `run.budget.check` tells whether they can be afforded."""
    budget, threads = run.budget, run.workers.count
    plan = plan_blocks(node, unit, budget.block, threads)
    if plan.memory > max(budget.block, 2**27) and plan.overhead > 8:
        # The halo alone is over a task's share. Twice the memory then saves most of the work.
        most = min(budget.room, (budget.gpu or 2**62) // GPU_SLACK)
        plan = plan_blocks(node, unit, min(2 * plan.memory, most), threads)
    aim = budget.block
    while not budget.holds(plan) and aim > LEAST_BLOCK:
        # What a smaller budget would run is never refused.
        aim = max(aim // 2, LEAST_BLOCK)
        plan = min(plan, plan_blocks(node, unit, aim, threads), key=lambda option: option.memory)
    return plan if in_pieces or plan.piece == plan.block else plan_whole(node, plan.block)


def reading_unit(node: Node) -> Shape:
    """What blocks should be multiples of when no output constrains them."""
    if isinstance(node, Stored):
        return node.source.chunks
    if any(isinstance(step, Sliced) for step in in_order(node)):
        return (1,) * len(node.shape)  # its grid need not lie on the stored one
    return node.chunks or (1,) * len(node.shape)
