"""The passes of the rounds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from volmorph.graph.nodes.nodes import Node, bundle
from volmorph.graph.passes.loop import filled
from volmorph.graph.passes.rounds.faces.board import Board, opposite
from volmorph.graph.passes.rounds.faces.state import State
from volmorph.graph.passes.rounds.faces.visits import FaceProblem, Visit, Visited, Visiting
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Consumer, plan_for, roots_of
from volmorph.graph.passes.stores import store_of
from volmorph.graph.passes.summaries import Reader
from volmorph.graph.passes.work import Passes
from volmorph.graph.passes.write import is_cheap, stage, well_chunked
from volmorph.graph.planning.thick_blocks import thick_unit
from volmorph.graph.resume.parcels import Depot
from volmorph.graph.resume.records import Records
from volmorph.windows import Shape, Window


def in_face_rounds(problem: FaceProblem[Any], run: Run, *inputs: Node) -> Passes[Node]:
    """The inputs have one shape, which is not empty."""
    staged = {node: stage("computing", node, node.grain) for node in inputs if not is_cheap(node)}
    inputs = tuple(staged.get(node, node) for node in inputs)
    unit = thick_unit(inputs, lambda axis: any(step[axis] for step in problem.steps))
    priced = well_chunked(roots_of([_round(problem, inputs)]), unit, run)
    board = Board.of(priced.shape, plan_for(priced, unit, run, in_pieces=False).block, problem.steps)
    visited: Node
    if run.is_dry:
        yield from _round(problem, priced.inputs, board)
        visited = Visited(board.shape, problem.dtype, priced.chunks, (), board, {}, Depot(None, 0), "")
    else:
        yield from filled(bundle(priced.inputs))
        state = State(problem, board, priced.inputs, run)
        with state.records:
            while chosen := state.next_round():
                sink = _round(problem, priced.inputs, board)
                sink.state, sink.chosen = state, chosen
                sink.only = tuple(sorted(map(board.number, chosen)))
                yield from sink
        visited = state.result(priced.chunks)
    for node in staged.values():
        store_of(node).discard(run)
    return visited


def _round(problem: FaceProblem[Any], inputs: tuple[Node, ...], board: Board | None = None) -> "_Round":
    """The neighbours' faces are priced at half of what the block itself takes."""
    each = problem.extra_bytes + problem.dtype.itemsize + sum(node.dtype.itemsize for node in inputs)
    return _Round(
        problem.name,
        inputs,
        extra_bytes=problem.extra_bytes + each // 2,
        dtype=problem.dtype,
        runs_on="device",
        block=board.block if board else None,
        is_prepared=True,
        note="{} takes rounds over the blocks that can improve, with their faces and results in scratch",
    )


@dataclass(eq=False)
class _Round(Reader[None]):
    state: State = field(init=False)
    chosen: Sequence[Shape] = ()
    takes_pieces = False

    def assumed(self, block: Shape) -> None:
        return None

    def start(self, run: Run, block: Shape) -> Records:
        return Records(None)  # the state keeps those of all rounds

    def consumer(self) -> Consumer:
        state = self.state
        rings = {
            index: {
                direction: (visit.version, visit.faces[opposite(direction)]) if visit else None
                for direction, other in state.neighbours(index)
                for visit in [state.visits.get(other)]
            }
            for index in self.chosen
        }
        # A visit that saw no neighbour left most of the basins at its faces wrong, so it is not repaired.
        earlier = {i: visit for i in self.chosen if (visit := state.visits.get(i)) and visit.comparisons}
        return Visiting(state.problem, state.board, rings, earlier, state.depot, state.most_bytes)

    def add(self, windows: Sequence[Window], result: Visit) -> None:
        self.state.add(windows[0], result)

    def finish(self) -> None:
        del self.state
