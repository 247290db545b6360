"""What the passes toward one result share: workers, a budget, scratch, and the records to resume from."""

import contextlib
import functools
import secrets
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from volmorph import config
from volmorph.graph.executors.preflight import check_reach, check_workers
from volmorph.graph.executors.workers import Threads, Workers, current_workers
from volmorph.graph.nodes.nodes import Foreign, Node, Stored, in_order
from volmorph.graph.planning.budget import Budget
from volmorph.graph.reporting.pass_report import PassReport
from volmorph.graph.resume.records import Records
from volmorph.graph.resume.tags import Tags
from volmorph.storage.base.sightings import Sightings
from volmorph.storage.base.tensorstore import require_usable
from volmorph.storage.files.litter import remove_orphans
from volmorph.storage.files.lock import owner
from volmorph.storage.files.paths import SCRATCH
from volmorph.storage.files.places import Place, files, place_of, put, remove, remove_tree

SCRATCH_FOLDER = "the scratch folder (the setting `scratch`, or --scratch)"
_PROBE = "probe"


@dataclass
class Run:
    """One attempt at a job, or one eager call. A cluster's task is a *run of blocks*, which is not this."""

    workers: Workers
    budget: Budget
    scratch: Place
    """The folder of intermediate stores. It is made when it is first used."""
    tags: Tags | None = None
    """They name its unfinished work. A run without them cannot be resumed."""
    records_in: Place | None = None
    is_dry: bool = False
    """A dry run only lists its passes. It reads no voxel, and writes nothing."""
    passes: list[PassReport] = field(default_factory=list)
    found: dict[str, Any] = field(default_factory=dict)
    """Thresholds and the like, by the step that found them."""
    notes: list[str] = field(default_factory=list)
    """What a dry run cannot know."""
    once: dict[Any, Any] = field(default_factory=dict)
    """What several steps may ask for but is made once: a solved node, a source's copy, a threshold."""
    sinks: set[Any] = field(default_factory=set)
    """Every sink that the planner has seen."""
    sightings: Sightings = field(default_factory=Sightings)
    scratch_peak: int = 0
    _in_scratch: int = 0
    _names: Counter[str] = field(default_factory=Counter)

    def close(self) -> None:
        """Let go of the chains. A store and its sink refer to each other, and would keep arrays alive."""
        for sink in self.sinks:
            vars(sink).clear()
        self.sinks.clear()
        self.once.clear()
        self.tags, self.sightings = None, Sightings()

    def scratch_for(self, *parts: Any) -> tuple[Place, bool]:
        """The folder for the store that these parts describe, and whether a later run would look there."""
        if not self.is_dry:
            self._require_usable_scratch()
        if self.tags is None or (tag := self.tags.of(*parts)) is None:
            return self.scratch / secrets.token_hex(8), False
        self._names[tag] += 1  # two steps may be alike, but their stores have lives of their own
        return self.scratch / f"{tag}-{self._names[tag]}", True

    def name_for(self, kind: str, *parts: Any) -> str:
        """A name in scratch for the files of the sink that these parts describe. Like sinks get two names."""
        tag = (self.tags and self.tags.of(*parts)) or secrets.token_hex(8)
        name = f"{tag}-{kind}"
        self._names[name] += 1
        return f"{name}-{self._names[name] - 1}"

    def count_scratch(self, size: int) -> None:
        """Note that so many bytes, before compression, were added to scratch, or if negative freed."""
        self._in_scratch += size
        self.scratch_peak = max(self.scratch_peak, self._in_scratch)

    def check_scratch(self) -> None:
        """Raise now if scratch cannot be written, or if a worker does not see it."""
        self._require_usable_scratch()
        try:
            put(self.scratch / _PROBE, b"")
        except OSError as error:
            raise OSError(f"cannot write to {SCRATCH_FOLDER}: {error}") from error
        try:
            check_reach(self.workers, [self.scratch / _PROBE], SCRATCH_FOLDER)
        finally:
            remove(self.scratch, [_PROBE])

    def shares_scratch(self) -> bool:
        """Whether the workers can write to scratch. If not, a sink sends its summaries to the client."""
        try:
            if not isinstance(self.workers, Threads):
                self.check_scratch()
        except (OSError, ValueError):
            return False
        return True

    def _require_usable_scratch(self) -> None:
        try:
            if isinstance(self.scratch, Path):
                require_usable(self.scratch)
        except ValueError as error:
            raise ValueError(f"{SCRATCH_FOLDER} cannot be {self.scratch.parent}: {error}") from None

    def records(self, *parts: Any, writer: str | None = None) -> Records:
        """The records of the sink that these parts describe.

        Those of other work by the same `writer` are removed, since this work writes over their blocks.
        """
        if self.tags is None or self.records_in is None or (tag := self.tags.of(*parts)) is None:
            return Records(None)
        home = self.records_in if writer is None else self.records_in / writer
        if writer is not None:
            remove(home, [name for name in files(home) if name.partition("/")[0] != tag])
        return Records(home / tag, self.tags.inputs.require_in_place)


def workers_for(node: Node) -> Workers:
    """The current workers. Arrays that are in memory here are not sent to a cluster by themselves."""
    return current_workers(local=not any(isinstance(step, Stored | Foreign) for step in in_order(node)))


def new_run(workers: Workers, scratch: Place, node: Node, is_dry: bool = False) -> Run:
    """A run that computes `node`. The workers are checked first, and but for a dry run waited for."""
    workers = workers if is_dry else workers.when_ready()
    budget = Budget.of(workers, check_workers(workers, node))
    return Run(workers.at_most(budget.threads), budget, scratch, is_dry=is_dry)


def scratch_folder(default: Place | None = None, name: str | None = None) -> Place:
    """A run's scratch: in the folder that is set, else in `default`, else in the temporary folder.

    Without a name no later run resumes from it, so it is named after this process, and outlives that only
    until another looks there.
    """
    parent = place_of(config.get("scratch") or default or tempfile.gettempdir())
    return parent / f"{SCRATCH}{name or f'{owner()}-{secrets.token_hex(8)}'}"


@functools.cache
def _tidy_once(parent: Place) -> None:
    remove_orphans(parent)


@contextlib.contextmanager
def running(node: Node) -> Iterator[Run]:
    """A run that cannot be resumed. Its scratch is removed afterwards."""
    run = new_run(workers_for(node), scratch_folder(), node)
    _tidy_once(run.scratch.parent)
    try:
        yield run
    finally:
        run.close()
        remove_tree(run.scratch)
