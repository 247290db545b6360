"""A stitch whose summaries may be too much for any one process, and which passes over empty space.

Summaries and answers that are not small lie in scratch, and `dissection.py` leads from the ones to the others
on the workers. A block that has nothing to join is *blank*. Like one that is known to be constant, it has
neither a summary nor an answer, but just an entry in a grid of codes.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.executors.waves import in_waves
from volmorph.graph.executors.workers import Workers
from volmorph.graph.nodes.grid import block_index, block_number, blocks_per_axis
from volmorph.graph.nodes.nodes import Node
from volmorph.graph.passes.run import SCRATCH_FOLDER, Run, scratch_folder
from volmorph.graph.passes.sinks import Consumer
from volmorph.graph.passes.stitches.dissection import WORK, Dissection, Tier
from volmorph.graph.passes.stitches.stitch import Finished, TwoPasses, require_unchanged, sink_options
from volmorph.graph.passes.summaries import Reader
from volmorph.graph.passes.survey import Later, one_voxel
from volmorph.graph.passes.work import Passes
from volmorph.graph.resume.parcels import Depot, Lease, Parcel
from volmorph.graph.resume.records import Entry, Records
from volmorph.kernels.core.blocks import Block, array_module
from volmorph.storage.files.places import files, remove, remove_tree
from volmorph.warning import warn
from volmorph.windows import Shape, Window, coarser, shape_of

HELD = 2**24
"""The bytes of all summaries together that may stay in memory, and likewise of all answers."""
MERGED = 2**23
"""The bytes that a task merges. It takes several times as much."""
_MOST_A_VOXEL = 32
"""The bytes of summary that a voxel can cause, for telling that a volume is too small to need scratch."""
_SUMMARIES = "summaries/"
_SUMMARISED, _BLANK, _FIRST_FILL = range(3)

Values = tuple[np.generic, ...]
"""One for each input."""


class Constants(NamedTuple):
    """The boxes of blocks that are constant but not blank. No two overlap."""

    regions: list[Window]
    values: list[Values]


class Solved(NamedTuple):
    answers: list[list[Parcel]]
    """For each member of each brick."""
    results: Sequence[Any] = ()
    """The value of the result in each of the constant regions."""
    objects: int = 0
    """The number of objects, if the operator finds it."""


class TreeStitch(TwoPasses[Any, Any]):
    """A global operator that is solved on the workers.

    A block's summary has a `fingerprint` of the inputs, which is a tuple of integers. A blank block has None.
    """

    @property
    def blank_result(self) -> int:
        """The value of the result in a blank block."""
        return 0

    def on_grid(self, block: Shape) -> None:
        """It is told the shape of the blocks before it summarises any."""

    def is_blank(self, window: Window, *blocks: Block) -> bool:
        """Whether the summary would be None. One voxel may stand for a constant window."""
        return False

    def takes_constant(self, values: Values) -> bool:
        """Whether `solve` can do without the summaries of such blocks, though they are not blank."""
        return False

    def rank(self, cell: Shape, axis: int) -> Any:
        """Cubes have the least surface. Along a batch axis nothing is shared, so nothing would be gained."""
        return not self.joins(axis), cell[axis]

    @abstractmethod
    def solve(
        self, on: Dissection, bricks: Tier, summaries: list[list[Parcel]], constants: Constants
    ) -> Solved:
        """There is a list of summaries for each brick, in C order. There may be no brick."""


class Summarised(NamedTuple):
    """What the client learns of a block that is not blank."""

    parcel: Parcel
    digest: int


class Fill(NamedTuple):
    """What stands for the answer of a block whose result is constant."""

    values: Values | None
    """Those of its inputs, or None if it is blank."""
    result: Any


class Answers(Sequence[Any]):
    """The answers of all blocks. One in scratch is read by the task that needs it."""

    def __init__(
        self,
        codes: NDArray[Any],
        fills: Sequence[Fill],
        parcels: dict[int, Parcel],
        depot: Depot,
        digest: int,
        objects: int,
    ) -> None:
        self.codes, self.fills, self.objects = codes, dict(enumerate(fills, _BLANK)), objects
        self.tagged_by = codes, [fill.values for fill in fills], digest
        self.lease: Lease | None = None
        self._depot, self._held = depot, {k: parcel.value for k, parcel in parcels.items() if not parcel.file}
        stored = [(k, parcel) for k, parcel in sorted(parcels.items()) if parcel.file]
        names = {name: k for k, name in enumerate(dict.fromkeys(parcel.file for _, parcel in stored))}
        rows = [(k, names[parcel.file], parcel.start, parcel.size, parcel.checksum) for k, parcel in stored]
        # As an array, because every worker gets all addresses.
        self._names, self._addresses = list(names), np.array(rows, np.int64).reshape(-1, 5).T.copy()

    def __len__(self) -> int:
        return self.codes.size

    def __getitem__(self, number: Any) -> Any:
        if (code := int(self.codes.flat[number])) != _SUMMARISED:
            return self.fills[code]
        if number in self._held:
            return self._held[number]
        _, file, start, size, checksum = self._addresses[:, self._addresses[0].searchsorted(number)].tolist()
        return self._depot.unpack(Parcel(size, None, self._names[file], start, checksum))


@dataclass(frozen=True, eq=False)
class TreeFinished(Finished):
    """The second pass of a `TreeStitch`, which fills blank and constant blocks without computing them."""

    stitch: TreeStitch
    is_from_call: bool = False
    """Whether its first pass ran at the operator's call, since when the input may have changed."""

    @property
    def premise(self) -> Any:
        return self.answers if self.is_from_call else None

    @property
    def objects(self) -> int:
        """A plan has found none."""
        return self.answers.objects if isinstance(self.answers, Answers) else 0

    def constant(self, window: Window, values: Sequence[np.generic]) -> np.generic | None:
        """Only what the first pass found constant is passed over, so a changed input is still noticed."""
        if not isinstance(self.answers, Answers):
            return None
        codes = np.asarray(self.answers.codes[coarser(window, self.block)])
        if not codes.size or (code := int(codes.flat[0])) == _SUMMARISED or (codes != code).any():
            return None
        fill = self.answers.fills[code]
        is_same = self._holds(fill, window, one_voxel(values, len(window)))
        return self.dtype.type(fill.result) if is_same else None

    def finished(self, window: Window, answer: Any, blocks: Sequence[Block]) -> Block:
        if not isinstance(answer, Fill):
            return super().finished(window, answer, blocks)
        require_unchanged((self._holds(answer, window, blocks),), (True,), self.stitch.name, window)
        result: Block = array_module(blocks[0]).full(shape_of(window), answer.result, self.dtype)
        return result

    def _holds(self, fill: Fill, window: Window, blocks: Sequence[Block]) -> bool:
        if fill.values is None:
            return self.stitch.is_blank(window, *blocks)
        return all(bool((x == value).all()) for x, value in zip(blocks, fill.values, strict=True))


@dataclass(eq=False)
class TreeSurvey(Reader[tuple[Shape, Sequence[Any]]]):
    """The first pass of a `TreeStitch`, and its solving. The value is the blocks' shape and `Answers`."""

    stitch: TreeStitch
    outlives_run: bool = False
    """Whether the answers need a folder of their own."""
    takes_pieces = False

    def assumed(self, block: Shape) -> tuple[Shape, Sequence[Any]]:
        return block, ()

    def start(self, run: Run, block: Shape) -> Records:
        self.stitch.on_grid(block)
        parts = self.inputs, self.reach, block, self.stitch
        name = run.name_for("stitch", *parts)
        self._block, self._workers, self._held = block, run.workers, min(HELD, run.budget.room // 8)
        self._most = min(MERGED, run.budget.room // (16 * run.budget.threads))
        is_tiny = _MOST_A_VOXEL * math.prod(self.shape) <= self._held
        self._folder = run.scratch / name if not is_tiny and run.shares_scratch() else None
        self._codes = np.full(blocks_per_axis(self.shape, block), _SUMMARISED, np.uint8)
        self._summaries: dict[int, Summarised] = {}
        self._constants, self._are_blank = Constants([], []), dict[bytes, bool]()
        self._may_resume = (records := run.records(*parts, name)).are_kept
        return records

    def consumer(self) -> Consumer:
        """Each block that is not known to be empty gets the same share of the memory."""
        blocks = int(np.count_nonzero(self._codes == _SUMMARISED))
        return _Summarise(self.stitch, Depot(self._folder, self._held // max(blocks, 1)))

    def confirmed(self, entries: Iterable[Entry], workers: Workers) -> Iterator[Entry]:
        """An entry counts if its summary reads back. Files that no such entry names are removed."""
        unused = set(files(self._folder) if self._folder and self._may_resume else ())
        stored = []
        for entry in entries:
            if entry[1] is None or entry[1].parcel.file is None:
                yield entry
            elif entry[1].parcel.file in unused:
                stored.append(entry)
        parcels = (summarised.parcel for _, summarised in stored)
        are_sound = in_waves(Depot(self._folder, 0).is_sound, parcels, workers, 256 * workers.count)
        for entry in itertools.compress(stored, are_sound):
            unused.discard(entry[1].parcel.file)
            yield entry
        if self._folder and unused:
            remove(self._folder, unused)

    def add(self, windows: Sequence[Window], result: Summarised | None) -> None:
        if result is not None:
            self._summaries[block_number(windows[0], self.shape, self._block)] = result
        else:
            self._codes[block_index(windows[0], self._block)] = _BLANK

    def takes_constant(self, values: Sequence[np.generic]) -> bool:
        return self._is_blank(values) or self.stitch.takes_constant(tuple(values))

    def add_constant(self, region: Window, values: Sequence[np.generic]) -> None:
        is_blank = self._is_blank(values)
        self._codes[coarser(region, self._block)] = _BLANK if is_blank else _FIRST_FILL
        if not is_blank:
            self._constants.regions.append(region)
            self._constants.values.append(tuple(values))

    def finish(self) -> tuple[Shape, Sequence[Any]]:
        codes, block, constants = self._codes, self._block, self._constants
        numbers, found = np.flatnonzero(codes == _SUMMARISED), vars(self).pop("_summaries")
        parcels = [found[number].parcel for number in numbers.tolist()]
        digest = hash(tuple(found[number].digest for number in numbers.tolist()))
        del found
        if self._folder is None and sum(parcel.size for parcel in parcels) > 16 * HELD:
            warn(
                f"the workers do not reach {SCRATCH_FOLDER}, so this process holds all that joins the blocks "
                f"of {self.name}; set it to a path or URL that they share"
            )
        depot = Depot(self._folder, self._held // max(len(parcels), 1))
        home, lease = self._folder and self._folder / "answers", None
        if self.outlives_run and any(parcel.file for parcel in parcels):
            lease = Lease(home := scratch_folder())
        on = Dissection(self.shape, block, self._workers, depot, replace(depot, folder=home), self._most)
        corners = np.argwhere(codes == _SUMMARISED) * np.array(block, np.int64)
        bricks = on.grouped(corners, parcels, block, self.stitch.rank) if parcels else Tier(block, [])
        solved = self.stitch.solve(
            on, bricks, [[parcels[k] for k in b.members] for b in bricks.boxes], constants
        )
        if self._folder and any(parcel.file for parcel in parcels):
            remove_tree(self._folder / WORK.rstrip("/"))
            if not self._may_resume:
                remove_tree(self._folder / _SUMMARIES.rstrip("/"))

        members = numbers[[k for box in bricks.boxes for k in box.members]].tolist()
        by_block = dict(zip(members, itertools.chain(*solved.answers), strict=True))
        if lease and sum(parcel.size for parcel in by_block.values()) <= self._held:
            by_block, lease = {k: Parcel(p.size, on.answers.unpack(p)) for k, p in by_block.items()}, None
        fills, known = [Fill(None, self.stitch.blank_result)], dict[bytes, int]()
        codes = codes.astype(np.min_scalar_type(_FIRST_FILL + len(constants.regions)))
        for region, values, result in zip(*constants, solved.results, strict=True):
            if (key := _bits([*values, result])) not in known:
                known[key] = _BLANK + len(fills)
                fills.append(Fill(values, result))
            codes[coarser(region, block)] = known[key]
        answers = Answers(codes, fills, by_block, on.answers, digest, solved.objects)
        answers.lease = lease
        return block, answers

    def _is_blank(self, values: Sequence[np.generic]) -> bool:
        if (key := _bits(values)) not in self._are_blank:
            ndim = len(self.shape)
            self._are_blank[key] = self.stitch.is_blank((slice(0, 1),) * ndim, *one_voxel(values, ndim))
        return self._are_blank[key]


@dataclass(frozen=True)
class _Summarise:
    stitch: TreeStitch
    depot: Depot

    def take(self, state: None, window: Window, piece: Window, *blocks: Block) -> Any:
        return self.stitch.summarise(window, *blocks)

    def result(self, state: Any, window: Window) -> Summarised | None:
        if (summary := state.solve() if isinstance(state, Later) else state) is None:
            return None
        return Summarised(self.depot.pack([summary], _SUMMARIES)[0], hash(summary.fingerprint))


def stitched_in_tree(stitch: TreeStitch, run: Run | None, *inputs: Node) -> Passes[TreeFinished]:
    """As `stitched`. Without a run, the result is good for as long as it is held."""
    note = "what joins the blocks of {} goes through scratch if it is large, which is not counted"
    options = sink_options(stitch, inputs)
    block, answers = yield from TreeSurvey(
        stitch.name, inputs, stitch, run is None, runs_on="device", note=note, **options
    )
    finished = TreeFinished.of(stitch, inputs, block, answers)
    return finished if run else replace(finished, is_from_call=True)


def _bits(values: Sequence[Any]) -> bytes:
    """Unlike the values themselves, they tell -0.0 from 0.0."""
    return b"".join(np.asarray(value).tobytes() for value in values)
