"""What a task does with one block, and how its result is read in the end."""

import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from volmorph.graph.nodes.grid import block_index, blocks_meeting, whole_blocks
from volmorph.graph.nodes.nodes import Node, Setting
from volmorph.graph.passes.rounds.faces.board import Board, layer
from volmorph.graph.resume.parcels import Depot, Parcel
from volmorph.kernels.core.blocks import Block, DType, host_block, on_gpu
from volmorph.kernels.core.devices import to_device, to_host
from volmorph.windows import Shape, Window, coarser, corner_of, overlap, shape_of, whole, within

F = TypeVar("F")

Offer = tuple[int, ...]
"""By how a face would improve another. Less is better."""


class FacesTooLarge(ValueError):
    """What a block would take in from its neighbours does not fit the budget."""


class FaceProblem(ABC, Generic[F]):
    """How an operator describes itself, with faces of type `F`. It can be pickled.

    Its answer must not depend on the order of visits.
    """

    name: str
    dtype: DType
    extra_bytes: int
    """Bytes a voxel that a visit needs besides its inputs and its result."""
    face_bytes: int
    """Bytes that it needs for each byte of its neighbours' faces."""
    steps: frozenset[Shape]
    """The steps from a voxel to its neighbours, of -1, 0 and 1."""
    is_masked: bool
    """Whether its last input is a mask, outside of which nothing happens and the result is zero."""

    @abstractmethod
    def solve(
        self,
        window: Window,
        ring: Sequence[tuple[Window, F]],
        outer: Mapping[Shape, Window],
        *blocks: Block,
    ) -> tuple[Block, dict[Shape, F]]:
        """The result on a block, and on the host a face for each of the `outer` windows.

        Those windows, and the ones on which the faces of the `ring` lie, count from the block's corner.
        """

    @abstractmethod
    def repair(
        self,
        window: Window,
        ring: Mapping[Shape, tuple[Window, F]],
        outer: Mapping[Shape, Window],
        earlier: tuple[Block, dict[Shape, F]],
        *blocks: Block,
    ) -> tuple[Block, dict[Shape, F]] | None:
        """What `solve` would give, made on the host from what it gave earlier; None if that saves nothing."""

    @abstractmethod
    def offer(self, source: F, target: F, direction: Shape) -> Offer | None:
        """The best offer of a face to the one that it touches in `direction`; None if it improves nothing."""


class Comparison(NamedTuple):
    version: int
    """That of the neighbour's visit."""
    given: Offer | None
    """What this visit's face offers to that one's."""


class Visit(NamedTuple):
    version: int
    result: Parcel
    faces: dict[Shape, Parcel]
    comparisons: dict[Shape, Comparison]

    @property
    def files(self) -> set[str]:
        return {parcel.file for parcel in (self.result, *self.faces.values()) if parcel.file}


@dataclass(frozen=True)
class Visiting:
    problem: FaceProblem[Any]
    board: Board
    rings: Mapping[Shape, Mapping[Shape, tuple[int, Parcel] | None]]
    """For each block and direction, the version and the face of the neighbour, if that has been visited."""
    earlier: Mapping[Shape, Visit]
    """The last visits of those blocks that are worth repairing."""
    depot: Depot
    most_bytes: int

    def take(self, state: None, window: Window, piece: Window, *blocks: Block) -> Any:
        index, own = block_index(window, self.board.block), whole(shape_of(window))
        known = {direction: found[1] for direction, found in self.rings[index].items() if found}
        if (size := sum(parcel.size for parcel in known.values())) > self.most_bytes:
            raise FacesTooLarge(
                f"the paths of {self.problem.name} that lead to the block at {corner_of(window)} take "
                "more than a task's share of the memory; raise the setting `memory`, or use fewer threads"
            )
        ring = {d: (layer(own, d, 1), self.depot.unpack(parcel)) for d, parcel in known.items()}
        outer, last, found = {d: layer(own, d, 0) for d in self.rings[index]}, self.earlier.get(index), None
        if (
            last
            and not on_gpu(blocks[0])
            and size + sum(p.size for p in last.faces.values()) <= self.most_bytes
        ):
            found = self.problem.repair(window, ring, outer, self._unpacked(last, window), *blocks)
        result, faces = found or self.problem.solve(window, list(ring.values()), outer, *blocks)
        return to_host(result), faces, ring

    def result(self, state: Any, window: Window) -> Visit:
        result, faces, ring = state
        comparisons = {
            direction: Comparison(
                found[0], self.problem.offer(faces[direction], ring[direction][1], direction)
            )
            for direction, found in self.rings[block_index(window, self.board.block)].items()
            if found
        }
        encoded = np.frombuffer(_codec().encode(np.ascontiguousarray(result)), np.uint8)
        first, *rest = self.depot.pack([encoded, *faces.values()])
        return Visit(secrets.randbits(63), first, dict(zip(faces, rest, strict=True)), comparisons)

    def _unpacked(self, visit: Visit, window: Window) -> tuple[Block, dict[Shape, Any]]:
        result = host_block(shape_of(window), self.problem.dtype)
        _codec().decode(self.depot.unpack(visit.result), result)
        return result, {direction: self.depot.unpack(parcel) for direction, parcel in visit.faces.items()}


@dataclass(frozen=True, eq=False)
class Visited(Node):
    """The results of the last visits. A block that had none is zero."""

    board: Board
    results: Mapping[Shape, Parcel]
    depot: Depot
    tagged_by: str

    @property
    def grain(self) -> Shape:
        return self.board.block

    @property
    def extra_bytes(self) -> int:
        return 2 * self.dtype.itemsize

    def extent(self, window: Window) -> Window:
        return whole_blocks(window, self.shape, self.grain)

    def constant(self, window: Window, values: Sequence[np.generic]) -> np.generic | None:
        spans = coarser(window, self.grain)
        if math.prod(shape_of(spans)) < len(self.results):
            blocks = blocks_meeting(window, self.shape, self.grain)
            is_visited = any(block_index(block, self.grain) in self.results for block in blocks)
        else:
            is_visited = any(
                all(s.start <= i < s.stop for s, i in zip(spans, index, strict=True))
                for index in self.results
            )
        return None if is_visited else self.dtype.type(0)

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        out = host_block(shape_of(window), self.dtype)
        for block in blocks_meeting(window, self.shape, self.grain):
            part = overlap(block, window)
            if (parcel := self.results.get(block_index(block, self.grain))) is None:
                out[within(window, part)] = 0
            elif block == window:
                _codec().decode(self.depot.unpack(parcel), out)
            else:
                whole = host_block(shape_of(block), self.dtype)
                _codec().decode(self.depot.unpack(parcel), whole)
                out[within(window, part)] = whole[within(block, part)]
        return to_device(out, setting.on_gpu)


def _codec() -> Any:
    from numcodecs import Zstd

    return Zstd(1)
