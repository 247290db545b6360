"""The pattern of global operators: summarise each block, solve the small problem, finish each block."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from volmorph.graph.nodes.grid import block_number, blocks_meeting, whole_blocks
from volmorph.graph.nodes.nodes import Need, Node, Setting, chunks_of
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Grid
from volmorph.graph.passes.survey import Later, Solver, Survey
from volmorph.graph.passes.work import Passes
from volmorph.graph.planning.thick_blocks import thick_unit
from volmorph.kernels.core.blocks import Block, DType, array_module, crop
from volmorph.windows import Reach, Shape, Window, corner_of, grow, overlap, shape_of, within

S = TypeVar("S")
A = TypeVar("A")


class TwoPasses(ABC, Generic[S, A]):
    """How a global operator describes itself. It can be pickled.

    `summarise` and `finish` get a block's window, and each input on that window grown by `reach`, on the
    task's device. They leave the inputs as they are.
    """

    name: str
    dtype: DType
    reach: Reach
    extra_bytes: int
    """Bytes a voxel that a block needs besides its inputs and its result."""

    def joins(self, axis: int) -> bool:
        """Whether the faces between blocks along an axis cost anything. Those along a batch axis do not."""
        return True

    @abstractmethod
    def summarise(self, window: Window, *blocks: Block) -> S | Later[S]:
        """Something small, on the host. Long work of the host is left for `Later`."""

    @abstractmethod
    def finish(self, window: Window, answer: A, *blocks: Block) -> Block:
        """The result on the window, without its halo."""


class Stitch(TwoPasses[S, A]):
    """A global operator whose solver is on the client. Large summaries need a `TreeStitch`."""

    @abstractmethod
    def solver(self, block: Shape) -> Solver[S, Sequence[A]]:
        """Its answers are one for each block, in C order."""


@dataclass(frozen=True, eq=False)
class Finished(Node):
    """A stitch with its answers. It computes whole blocks of their grid, whatever window is asked for."""

    stitch: TwoPasses[Any, Any]
    block: Shape
    answers: Sequence[Any]

    @classmethod
    def of(
        cls, stitch: TwoPasses[Any, A], inputs: Sequence[Node], block: Shape, answers: Sequence[A]
    ) -> Self:
        chunks = chunks_of(inputs)
        return cls(inputs[0].shape, stitch.dtype, chunks, tuple(inputs), stitch, block, answers)

    @property
    def extra_bytes(self) -> int:
        return self.stitch.extra_bytes

    @property
    def runs_on(self) -> str:
        return "device"

    @property
    def grain(self) -> Shape:
        return self.block

    @property
    def halo(self) -> Reach:
        return self.stitch.reach

    def extent(self, window: Window) -> Window:
        return whole_blocks(window, self.shape, self.block)

    def needs(self, window: Window) -> list[Need]:
        grown = grow(self.extent(window), self.stitch.reach, self.shape)
        return [(node, grown) for node in self.inputs]

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        held = self.needs(window)[0][1]

        def finish(block: Window) -> Block:
            answer = self.answers[block_number(block, self.shape, self.block)]
            inside = within(held, grow(block, self.stitch.reach, self.shape))
            result = self.finished(block, answer, [crop(x, inside) for x in parts])
            return crop(result, within(block, overlap(block, window)))

        blocks = list(blocks_meeting(window, self.shape, self.block))
        if len(blocks) == 1:
            return finish(blocks[0])
        out: Block = array_module(parts[0]).empty(shape_of(window), self.dtype)
        for block in blocks:
            out[within(window, overlap(block, window))] = finish(block)
        return out

    def finished(self, window: Window, answer: Any, blocks: Sequence[Block]) -> Block:
        return self.stitch.finish(window, answer, *blocks)


def stitched(stitch: Stitch[S, A], run: Run | None, *inputs: Node) -> Passes[Finished]:
    """Summarise and solve. The inputs have one shape, which is not empty. A plan gets no answers."""
    note = "what joins the blocks of {} takes memory on the client, by its data"
    block, answers = yield from Survey[Sequence[A]](
        stitch.name,
        inputs,
        stitch.summarise,
        stitch.solver,
        lambda _: (),
        note=note,
        **sink_options(stitch, inputs),
    )
    return Finished.of(stitch, inputs, block, answers)


def sink_options(stitch: TwoPasses[Any, Any], inputs: Sequence[Node]) -> dict[str, Any]:
    return {
        "reach": stitch.reach,
        "extra_bytes": stitch.extra_bytes,
        "dtype": stitch.dtype,
        "grid": Grid.REQUIRED,
        "chunks": thick_unit(inputs, stitch.joins),
    }


def require_unchanged(found: Shape, expected: Shape, name: str, window: Window) -> None:
    """Raise unless a block has the same checksums in both passes of a stitch."""
    if found != expected:
        raise RuntimeError(
            f"the input changed between the two passes of {name}, in the block at {corner_of(window)}; "
            "save it first, and leave it as it is until the result is computed"
        )
