"""What the passes toward one result share: workers, a budget, scratch, and the records to resume from."""

import contextlib
import math
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from volmorph import config
from volmorph.graph.executors.preflight import check_reach, check_workers
from volmorph.graph.executors.workers import Workers
from volmorph.graph.nodes.nodes import Node, Stored, in_order
from volmorph.graph.planning.block_shape import Plan
from volmorph.graph.planning.budget import Budget
from volmorph.graph.reporting.pass_report import Pass
from volmorph.graph.resume.keys import Keys
from volmorph.graph.resume.records import Records
from volmorph.storage import Layout, Source, ZarrWriter, open_source
from volmorph.storage.base.fingerprint import holds, provenance_of
from volmorph.storage.files.paths import SCRATCH, UNFINISHED
from volmorph.storage.files.places import Place, files, place_of, put, read, remove, remove_tree
from volmorph.windows import Shape

_DISCARDED, _PROBE = "discarded", "probe"
_SCRATCH_FOLDER = "the scratch folder (the setting `scratch`, or --scratch)"

_current: ContextVar["Run | None"] = ContextVar("run", default=None)


class NotRun(Exception):
    """A dry run has come to a pass whose result it cannot do without."""


@dataclass
class Run:
    workers: Workers
    budget: Budget
    scratch: Place
    """It is made when it is first used."""
    keys: Keys | None = None
    """Only if the run can be resumed. It then goes on with what scratch holds."""
    records_in: Place | None = None
    is_dry: bool = False
    """A dry run only lists its passes. It reads no voxel, and writes nothing."""
    purpose: str | None = None
    """The step or output that passes now serve."""
    passes: list[Pass] = field(default_factory=list)
    found: dict[str, Any] = field(default_factory=dict)
    """Thresholds and the like, by the step that found them."""
    notes: list[str] = field(default_factory=list)
    """What a dry run cannot know."""
    scratch_peak: int = 0
    is_staging: bool = False
    """Whether passes now write to scratch."""
    _makers: dict[Source, Callable[[], None]] = field(default_factory=dict)
    """For each store in scratch, how to make it again."""
    _in_scratch: int = 0

    def staged(
        self, like: Any, chunks: Shape, fill: Callable[[Layout], None], shards: Shape | None = None
    ) -> Stored:
        """A node or a dask array in scratch. `fill` writes it, unless an earlier run has."""
        layout = like.shape, like.dtype, chunks, shards
        key = self.keys.of(like, chunks, shards) if self.keys else None
        folder = self.scratch / (key or secrets.token_hex(8))

        def make() -> None:
            # A record may say that a block is done only once a power cut cannot undo it.
            writer = (
                Layout(*layout)
                if self.is_dry
                else ZarrWriter(folder, *layout, durable=bool(key), resume=True)
            )
            was_staging, self.is_staging = self.is_staging, True
            try:
                if isinstance(writer, ZarrWriter):
                    check_reach(self.workers, [writer.folder / UNFINISHED], _SCRATCH_FOLDER)
                fill(writer)
            finally:
                self.is_staging = was_staging
            if isinstance(writer, ZarrWriter):
                writer.finish({"key": folder.name, "token": writer.token})

        if not key or not (_is_whole(folder) or (_is_discarded(folder) and provenance_of(folder))):
            make()
        source = Planned(Layout(*layout)) if self.is_dry else open_source(folder)
        if self.keys:
            self.keys.made[source] = key and f"{key} {provenance_of(folder)['token']}"
        self._makers[source] = make
        self._in_scratch += _bytes(source)
        self.scratch_peak = max(self.scratch_peak, self._in_scratch)
        return replace(Stored.of(source), label=getattr(like, "label", None) or self.purpose)

    def discard(self, node: Node) -> None:
        """Free the disk of a store from `staged` that no later pass reads. Other nodes are left alone."""
        if not isinstance(node, Stored) or node.source not in self._makers:
            return
        self._in_scratch -= _bytes(node.source)
        folder = node.source.place
        if folder is not None and self.keys and self.keys.made[node.source]:
            # Its metadata stays, so that a later run can pass by it on the way to what was made from it.
            put(folder / _DISCARDED, b"", durable=True)
            remove(folder, files(folder).keys() - {_DISCARDED, "zarr.json"})
        elif folder is not None:
            remove_tree(folder)

    def check_scratch(self) -> None:
        """Raise now if it cannot be written, or if a worker does not see it."""
        try:
            put(self.scratch / _PROBE, b"")
        except OSError as error:
            raise OSError(f"cannot write to {_SCRATCH_FOLDER}: {error}") from error
        try:
            check_reach(self.workers, [self.scratch / _PROBE], _SCRATCH_FOLDER)
        finally:
            remove(self.scratch, [_PROBE])

    def records(self, *parts: Any) -> Records:
        """Those of the pass that these parts describe."""
        if self.keys is None or self.records_in is None or (key := self.keys.of(*parts)) is None:
            return Records(None)
        return Records(self.records_in / key, self.keys.require_in_place)

    def stores_in(self, node: Node) -> list[Stored]:
        """Those of this run."""
        return [step for step in in_order(node) if isinstance(step, Stored) and step.source in self._makers]

    @contextlib.contextmanager
    def passing(self, name: str, node: Node, plan: Plan) -> Iterator[Pass]:
        """Around each pass: it lists the pass, and sees that what it reads from scratch is there."""
        entry = Pass.of(name, self.purpose, node, plan, self.budget.peak(plan))
        stores = [step.source for step in self.stores_in(node)]
        for source in () if self.is_dry else stores:
            if source.place and _is_discarded(source.place):
                self._makers[source]()
        self.passes.append(entry)
        started = time.perf_counter()
        yield entry
        if self.is_dry:
            return
        entry.seconds = round(time.perf_counter() - started, 3)
        for source in stores:
            # Chunks that are gone would have been read as zeros.
            if source.place and not _is_whole(source.place):
                raise SourceChanged(
                    f"the intermediate store {source.place} was deleted, or part of it, during the run"
                )

    @contextlib.contextmanager
    def serving(self, purpose: str | None) -> Iterator[None]:
        before, self.purpose = self.purpose, purpose or self.purpose
        try:
            yield
        except Exception as error:
            if purpose is not None and not getattr(error, "__notes__", None):
                error.add_note(f"in step {purpose!r}")
            raise
        finally:
            self.purpose = before

    @contextlib.contextmanager
    def entered(self) -> Iterator["Run"]:
        """Until the end, this thread's passes are part of this run."""
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)


class SourceChanged(OSError):
    """What a run was reading changed under it, so none of its work can be trusted."""


def new_run(workers: Workers, scratch: Place, node: Node, is_dry: bool = False) -> Run:
    """For computing `node`. The workers are checked first."""
    budget = Budget.of(workers, check_workers(workers, node))
    return Run(workers.at_most(budget.threads), budget, scratch, is_dry=is_dry)


def scratch_folder(default: Place | None = None, name: str | None = None) -> Place:
    """In the folder that is set, else in `default`, else in the system's temporary folder."""
    parent = place_of(config.get("scratch") or default or tempfile.gettempdir())
    return parent / f"{SCRATCH}{name or secrets.token_hex(8)}"


@contextlib.contextmanager
def running(workers: Workers, node: Node) -> Iterator[Run]:
    """The run that this thread is in, or else a new one whose scratch is removed afterwards."""
    if (run := _current.get()) is not None:
        yield run
        return
    run = new_run(workers, scratch_folder(), node)
    try:
        with run.entered():
            yield run
    finally:
        remove_tree(run.scratch)


class Planned(Source):
    """Stands for a store in a dry run."""

    gridded, place = True, None

    def __init__(self, layout: Layout) -> None:
        self.shape, self.dtype, self.chunks = layout.shape, layout.dtype, layout.chunks

    def read(self, *_: Any) -> None:
        raise NotRun

    def fingerprint(self) -> None:
        return None

    def describe(self) -> dict[str, str]:
        return {}


def _is_whole(store: Place) -> bool:
    return read(store / UNFINISHED) is None and holds(store, store.name)


def _is_discarded(store: Place) -> bool:
    return read(store / _DISCARDED) is not None


def _bytes(source: Source) -> int:
    return math.prod(source.shape) * source.dtype.itemsize
