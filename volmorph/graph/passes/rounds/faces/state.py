"""What the client knows of the blocks, and its choice of the next round."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volmorph.graph.executors.waves import in_waves
from volmorph.graph.nodes.constants import EmptySpace
from volmorph.graph.nodes.grid import block_index, blocks_per_axis
from volmorph.graph.nodes.nodes import Node, is_zero
from volmorph.graph.passes.rounds.faces.board import Board, opposite
from volmorph.graph.passes.rounds.faces.visits import FaceProblem, Offer, Visit, Visited
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.stitches.tree_stitch import HELD
from volmorph.graph.passes.stores import note_made, stores_in
from volmorph.graph.resume.parcels import Depot
from volmorph.storage.files.places import files, remove
from volmorph.windows import Shape, Window, coarser

_BLOCKS_A_THREAD = 4, 64
"""The fewest and the most blocks that a round takes for each thread, if there are enough."""
_SHARE_OF_BEST = 4
"""Between those limits, it takes one in so many of the blocks that would gain."""


class State:
    """The latest visit of each block, and the blocks that need one. It lives on the client."""

    def __init__(self, problem: FaceProblem[Any], board: Board, inputs: Sequence[Node], run: Run) -> None:
        self.problem, self.board, self._run = problem, board, run
        note_made(stores_in(*inputs), run)
        folder, _ = run.scratch_for(inputs, board.block, problem)
        self._name, self.records = folder.name, run.records(inputs, board.block, problem, folder.name)
        is_void = np.zeros(blocks_per_axis(board.shape, board.block), bool)
        if problem.is_masked and (empty := EmptySpace.under(inputs[-1], run.sightings)):
            for region, (value,) in empty.regions(board.shape, board.block, lambda r: [(inputs[-1], r)]):
                is_void[coarser(region, board.block)] = is_zero(value)
        self._is_void, blocks = is_void, np.argwhere(~is_void).tolist()
        small = min(HELD, run.budget.room // 8) // max(len(blocks) * (len(board.directions) + 1), 1)
        self.depot = Depot(folder if run.shares_scratch() else None, small)
        self.most_bytes = run.budget.room // run.budget.threads // problem.face_bytes
        self.visits = self._earlier()
        self._unvisited = dict.fromkeys(
            sorted((index for index in map(tuple, blocks) if index not in self.visits), key=_colour)
        )
        self._offers: dict[Shape, Offer] = {}
        self._replaced: list[str] = []
        for index in self.visits:
            self._note_offers(index)

    def neighbours(self, index: Shape) -> Iterator[tuple[Shape, Shape]]:
        return ((direction, i) for direction, i in self.board.around(index) if not self._is_void[i])

    def next_round(self) -> list[Shape]:
        """Blocks of which no two touch; none at the end. The visits that were replaced are removed."""
        self.records.flush()
        if self.depot.folder and self._replaced:
            remove(self.depot.folder, self._replaced)
        self._replaced = []
        fewest, most = (n * self._run.workers.count_now() for n in _BLOCKS_A_THREAD)
        if not self._unvisited:
            most = min(max(len(self._offers) // _SHARE_OF_BEST, fewest), most)
        chosen: list[Shape] = []
        taken: set[Shape] = set()
        for index in self._unvisited or sorted(self._offers, key=self._offers.__getitem__):
            if len(chosen) == most or (chosen and self._unvisited and _colour(index) != _colour(chosen[0])):
                break
            if index not in taken:
                chosen.append(index)
                taken.update(other for _, other in self.board.around(index))
        return chosen

    def add(self, window: Window, visit: Visit) -> None:
        self.records.add([window], visit)
        if old := self.visits.get(index := block_index(window, self.board.block)):
            self._replaced += old.files
        self.visits[index] = visit
        self._unvisited.pop(index, None)
        self._offers.pop(index, None)
        self._note_offers(index)

    def result(self, chunks: Shape | None) -> Node:
        results = {index: visit.result for index, visit in self.visits.items()}
        shape, dtype = self.board.shape, self.problem.dtype
        return Visited(shape, dtype, chunks, (), self.board, results, self.depot, self._name)

    def _note_offers(self, index: Shape) -> None:
        visit = self.visits[index]
        for direction, other in self.neighbours(index):
            if (theirs := self.visits.get(other)) is None:
                continue
            ours, back = visit.comparisons.get(direction), theirs.comparisons.get(opposite(direction))
            if ours and ours.version == theirs.version:
                if ours.given is not None:
                    self._offers[other] = min(self._offers.get(other, ours.given), ours.given)
            elif not (back and back.version == visit.version):
                self._offers[index] = ()

    def _earlier(self) -> dict[Shape, Visit]:
        """Files that no sound visit names are removed."""
        last = {block_index(window, self.board.block): visit for (window,), visit in self.records.earlier()}
        folder, workers = self.depot.folder, self._run.workers
        verdicts = in_waves(_Check(self.depot), last.values(), workers, 64 * workers.count, writes=False)
        sound = {
            index: visit for (index, visit), is_sound in zip(last.items(), verdicts, strict=True) if is_sound
        }
        if folder and self.records.are_kept:
            remove(folder, set(files(folder)).difference(*(visit.files for visit in sound.values())))
        return sound


@dataclass(frozen=True)
class _Check:
    depot: Depot

    def __call__(self, visit: Visit) -> bool:
        return all(map(self.depot.is_sound, [visit.result, *visit.faces.values()]))


def _colour(index: Shape) -> int:
    return sum(index) % 2
