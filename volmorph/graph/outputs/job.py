"""Computes and publishes outputs, doing only what earlier runs of the same work have left undone.

Outputs are locked at the start, built out of sight, and published together at the end. So one of them may
replace an input, and a failure leaves every old output as it was.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from volmorph.graph.executors.preflight import check_reach
from volmorph.graph.nodes.nodes import Node, Stored, bundle, in_order
from volmorph.graph.outputs.specs import Output, Table
from volmorph.graph.outputs.targets import Slot, slot_for
from volmorph.graph.passes.deferred import Foreign, solve_all, workers_for
from volmorph.graph.passes.run import NotRun, Run, SourceChanged, new_run, scratch_folder
from volmorph.graph.resume.keys import Keys
from volmorph.storage import Source
from volmorph.storage.base.fingerprint import FORMAT, digest, plain
from volmorph.storage.files.paths import SCRATCH
from volmorph.storage.files.places import Place, files, remove, remove_tree
from volmorph.storage.publish import tidy
from volmorph.storage.publish.destination import workspace_of

_PACKAGES = ("numpy", "numba", "dask", "zarr", "tensorstore")


class Job:
    def __init__(self, outputs: Sequence[Output], overwrite: bool, recipe: Any = None) -> None:
        self.slots = [slot_for(output) for output in outputs]
        inputs = {source.place for output in outputs for source in _sources(output.node)}
        self._in_place = [
            slot for slot in self.slots if any(_lies_in(place, slot.target) for place in inputs)
        ]
        if len(self._in_place) > 1:
            raise ValueError("only one output may replace an input, as two cannot be published in one step")
        self.run: Run | None = None
        """Once there has been something to do."""
        self._overwrite, self._recipe, self._keys = overwrite, recipe, Keys()

    def plan(self) -> Run:
        """The passes of the outputs that are not known to be current, from metadata alone.

        It raises what would make a run refuse to start.
        """
        slots = [slot for slot in self.slots if not slot.was_current]
        root = bundle([slot.output.node for slot in slots])
        for slot in slots:
            slot.require_writable(True)
        with new_run(workers_for(root), scratch_folder(), root, is_dry=True).entered() as run:
            for slot, node in zip(slots, _solved(slots, run), strict=True):
                with contextlib.suppress(NotRun), run.serving(slot.output.node.label):
                    slot.compute(node, run)
        return run

    def perform(self) -> None:
        for slot in self.slots:
            slot.key = self._key(slot)
            slot.was_current = slot.is_current()
            if not slot.was_current:
                slot.require_writable(self._overwrite)
        for slot in self.slots:
            if slot.was_current and tidy(slot.target):
                remove_tree(_homes(slot.target)[0])
        if not (pending := [slot for slot in self.slots if not slot.was_current]):
            return
        planned = self.plan()
        # Once an input is replaced, the same command is other work. So all else is published before.
        pending.sort(key=lambda slot: slot not in self._in_place)
        try:
            with contextlib.ExitStack() as held:
                # The first is published last, so scratch can lie in its workspace.
                left = [slot for slot in pending if slot.open(held, self._overwrite)]
                with self._running(planned, pending[0].target) as run:
                    self._build(left, run, planned.scratch_peak > 0)
        except SourceChanged:
            for slot in pending:
                tidy(slot.target)
            raise

    def _key(self, slot: Slot[Any]) -> str | None:
        """Arrays in memory alone are not worth reading twice in order to tell them from others, unless
        they are a recipe's, and so small."""
        node = slot.output.node
        return self._keys.of(node, slot.form()) if _sources(node) or node.label is not None else None

    @contextlib.contextmanager
    def _running(self, planned: Run, first: Place) -> Iterator[Run]:
        """Its scratch is kept only if the run fails and can be resumed."""
        keys = [slot.key for slot in self.slots]
        key = digest(keys) if all(keys) else None
        homes = _homes(first)
        for home in set(homes):
            with contextlib.suppress(OSError):  # what is left of other work is never taken for this
                remove(home, [name for name in files(home) if name.partition("/")[0] != key])
        scratch, records = (home / (key or "run") for home in homes)
        self.run = Run(
            planned.workers, planned.budget, scratch, self._keys if key else None, records / "records"
        )
        is_resumable = False
        try:
            with self.run.entered():
                yield self.run
        except BaseException as error:
            is_resumable = key is not None and not isinstance(error, SourceChanged)
            raise
        finally:
            for home in () if is_resumable else set(homes):
                remove_tree(home)

    def _build(self, slots: list[Slot[Any]], run: Run, uses_scratch: bool) -> None:
        check_reach(run.workers, [slot.marker for slot in slots if slot.marker], "an output")
        if uses_scratch:
            run.check_scratch()
        for slot, node in zip(slots, _solved(slots, run), strict=True):
            with run.serving(slot.output.node.label):
                slot.compute(node, run)
        if (source := self._keys.changed_source()) is not None:
            raise SourceChanged(f"{source.place} changed during the run; nothing was published")
        tables = [slot for slot in slots if isinstance(slot.output, Table)]
        for slot in slots:
            if slot not in tables:
                slot.finish(self._provenance(slot, run))
        for slot in self.slots:  # all or none, as far as that can be known
            if not slot.was_current:
                slot.require_writable(self._overwrite)
        for slot in tables:
            slot.finish(self._provenance(slot, run))

    def _provenance(self, slot: Slot[Any], run: Run) -> dict[str, Any]:
        """Nothing in it depends on how the run went, so that equal work gives equal bytes."""
        node = slot.output.node
        finds = {name for step in (slot.output, *in_order(node)) for name in getattr(step, "finds", ())}
        inputs = {
            str(source.place): self._keys.sources.get(source) for source in _sources(node) if source.place
        }
        return {
            "format": FORMAT,
            "key": slot.key,
            "versions": versions(),
            "inputs": [{"path": path, "fingerprint": seen} for path, seen in inputs.items()],
            **({} if self._recipe is None else {"recipe": plain(self._recipe), "step": node.label}),
            "found": {step: plain(run.found[step]) for step in sorted(finds) if step in run.found},
        }


@functools.cache
def versions() -> dict[str, str]:
    from importlib import metadata  # it is slow to import

    found = {"volmorph": import_module("volmorph").__version__}
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _homes(first: Place) -> tuple[Place, Place]:
    """Of the stores and of the records of a job, by its first output. They are one unless scratch is set."""
    name, workspace = digest(str(first))[:16], workspace_of(first)
    return scratch_folder(workspace, name), workspace / f"{SCRATCH}{name}"


def _solved(slots: Sequence[Slot[Any]], run: Run) -> list[Node]:
    nodes = [slot.output.node for slot in slots]
    # A dask array that is saved as it is needs no copy in scratch.
    return nodes if all(isinstance(node, Foreign) for node in nodes) else solve_all(nodes, run)


def _lies_in(place: Place | None, target: Place) -> bool:
    if isinstance(place, Path):
        return isinstance(target, Path) and place.is_relative_to(target)
    return place is not None and f"{place}/".startswith(f"{target}/")


def _sources(node: Node) -> list[Source]:
    return [step.source for step in in_order(node) if isinstance(step, Stored)]
