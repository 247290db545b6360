"""The pattern of global operators: summarise each block, solve the small problem, finish each block."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, TypeVar

from volmorph.graph.nodes.grid import block_number, blocks_meeting
from volmorph.graph.nodes.nodes import Need, Node, Setting
from volmorph.graph.passes.loop import plan_for, stand_in, survey
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.write import well_chunked
from volmorph.graph.planning.block_shape import default_chunks, estimate
from volmorph.kernels.core.blocks import Block, DType, array_module, crop
from volmorph.windows import Reach, Shape, Window, ceil_div, corner_of, grow, overlap, shape_of, within

S = TypeVar("S")
A = TypeVar("A")
S_contra = TypeVar("S_contra", contravariant=True)
A_co = TypeVar("A_co", covariant=True)


class Solver(Protocol[S_contra, A_co]):
    """Runs on the client."""

    def add(self, window: Window, summary: S_contra) -> None:
        """Blocks come roughly in C order, so what only joins one to its neighbours can soon go."""

    def answers(self) -> Sequence[A_co]:
        """One for each block, in C order."""


class Stitch(ABC, Generic[S, A]):
    """How a global operator describes itself. It can be pickled.

    `summarise` and `finish` get a block's window, and each input on that window grown by `reach`, on the
    task's device. They leave the inputs as they are.
    """

    name: str
    dtype: DType
    reach: Reach
    scratch: int
    """Bytes a voxel that a block needs besides its inputs and its result."""

    def joins(self, axis: int) -> bool:
        """Whether the faces between blocks along an axis cost anything. Those along a batch axis do not."""
        return True

    @abstractmethod
    def summarise(self, window: Window, *blocks: Block) -> S:
        """Something small, on the host."""

    @abstractmethod
    def solver(self, block: Shape) -> Solver[S, A]: ...

    @abstractmethod
    def finish(self, window: Window, answer: A, *blocks: Block) -> Block:
        """The result on the window, without its halo."""


@dataclass(frozen=True, eq=False)
class Finished(Node):
    """A stitch with its answers. It computes whole blocks of their grid, whatever window is asked for."""

    stitch: Stitch[Any, Any]
    block: Shape
    answers: Sequence[Any]

    @classmethod
    def of(
        cls, stitch: Stitch[Any, A], inputs: Sequence[Node], block: Shape, answers: Sequence[A]
    ) -> "Finished":
        chunks = next((node.chunks for node in inputs if node.chunks), None)
        return cls(inputs[0].shape, stitch.dtype, chunks, tuple(inputs), stitch, block, answers)

    @property
    def scratch(self) -> int:
        return self.stitch.scratch

    @property
    def place(self) -> str:
        return "device"

    @property
    def grain(self) -> Shape:
        return self.block

    @property
    def halo(self) -> Reach:
        return self.stitch.reach

    def extent(self, window: Window) -> Window:
        spans = zip(window, self.block, self.shape, strict=True)
        return tuple(slice(s.start // b * b, min(ceil_div(s.stop, b) * b, n)) for s, b, n in spans)

    def needs(self, window: Window) -> list[Need]:
        grown = grow(self.extent(window), self.stitch.reach, self.shape)
        return [(node, grown) for node in self.inputs]

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        held = self.needs(window)[0][1]

        def finish(block: Window) -> Block:
            answer = self.answers[block_number(block, self.shape, self.block)]
            inside = within(held, grow(block, self.stitch.reach, self.shape))
            result = self.stitch.finish(block, answer, *(crop(x, inside) for x in parts))
            return crop(result, within(block, overlap(block, window)))

        blocks = list(blocks_meeting(window, self.shape, self.block))
        if len(blocks) == 1:
            return finish(blocks[0])
        out: Block = array_module(parts[0]).empty(shape_of(window), self.dtype)
        for block in blocks:
            out[within(window, overlap(block, window))] = finish(block)
        return out


def stitched(stitch: Stitch[S, A], run: Run, *inputs: Node) -> Finished:
    """Summarise and solve. The inputs have one shape, which is not empty."""
    block, solver = solved(stitch, run, *inputs)
    if run.is_dry:
        run.notes.append(f"what joins the blocks of {run.purpose} takes memory on the client, by its data")
    return Finished.of(stitch, inputs, block, () if run.is_dry else solver.answers())


def solved(stitch: Stitch[S, A], run: Run, *inputs: Node) -> tuple[Shape, Solver[S, A]]:
    """The shape of the blocks, and a solver that has seen them all."""
    node = stand_in(stitch.name, inputs, stitch.dtype, stitch.reach, stitch.scratch)
    # On the grid of the result's chunks, the pass that writes it can take the same blocks.
    unit = node.chunks
    if unit is None or _mostly_faces(stitch, unit, node.shape):
        unit = default_chunks(node.shape, node.dtype.itemsize)
    node = well_chunked(node, unit, run)
    plan = plan_for(node, unit, run)
    if plan.piece != plan.block:  # these blocks cannot be taken in pieces
        plan = replace(plan, piece=plan.block, memory=estimate(node, plan.block, plan.block).memory)
        run.budget.check(plan)
    solver = stitch.solver(plan.block)
    survey(stitch.name, node, plan, run, stitch.summarise, solver.add)
    return plan.block, solver


def require_unchanged(found: Shape, expected: Shape, name: str, window: Window) -> None:
    """For `finish`, from checksums of a block in both passes."""
    if found != expected:
        raise RuntimeError(
            f"the input changed between the two passes of {name}, in the block at {corner_of(window)}; "
            "save it first, and leave it as it is until the result is computed"
        )


def _mostly_faces(stitch: Stitch[S, A], chunks: Shape, shape: Shape) -> bool:
    """Large slices leave a block no room to grow thick."""
    return math.prod(chunks) > 2**18 and any(
        chunks[axis] < min(shape[axis], 16) and stitch.joins(axis) for axis in range(len(shape))[-3:]
    )
