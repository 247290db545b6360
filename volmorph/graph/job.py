"""Computes and publishes outputs, doing only what earlier runs of the same work have left undone.

Outputs are locked at the start, built out of sight, and published together at the end. So one of them may
replace an input, and a failure leaves every old output as it was.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from volmorph.graph.checks import check_reach
from volmorph.graph.deferred import Foreign, settled, solve_all, workers_for
from volmorph.graph.keys import Keys
from volmorph.graph.nodes import Node, Stored, bundle, in_order
from volmorph.graph.run import NotRun, Run, SourceChanged, new_run, scratch_folder
from volmorph.graph.store import store_dask, store_node
from volmorph.kernels.blocks import DType
from volmorph.storage import Layout, Source, ZarrWriter, publishing
from volmorph.storage.contents import FORMAT, digest, holds, plain, provenance_of
from volmorph.storage.destination import check_replaceable, destination, workspace_of
from volmorph.storage.paths import SCRATCH, UNFINISHED, StrPath
from volmorph.storage.places import Place, files, read, remove, remove_tree
from volmorph.storage.publish import recover, tidy, working_beside
from volmorph.storage.tables import check_table_path, save_table, table_provenance
from volmorph.windows import Shape

_PACKAGES = ("numpy", "numba", "dask", "zarr", "tensorstore")


@dataclass(frozen=True)
class Array:
    path: StrPath
    node: Node
    chunks: Shape
    shards: Shape | None


@dataclass(frozen=True)
class Table:
    path: StrPath
    node: Node
    """A `bundle` of what `make` takes."""
    make: Callable[..., Any]
    """From the run and the nodes to a DataFrame, by reductions."""
    finds: tuple[str, ...]
    """As for a `Deferred`."""


Output = Array | Table


@dataclass(eq=False)
class Slot:
    """An output, and how far it has come."""

    output: Output
    target: Place
    key: str | None = None
    was_current: bool = False
    writer: ZarrWriter | None = None
    table: Any = None

    def provenance(self) -> dict[str, Any]:
        return (provenance_of if isinstance(self.output, Array) else table_provenance)(self.target)


class Job:
    def __init__(self, outputs: Sequence[Output], overwrite: bool, recipe: Any = None) -> None:
        self.slots = [
            Slot(
                output,
                destination(output.path)
                if isinstance(output, Array)
                else check_table_path(output.path, True),
            )
            for output in outputs
        ]
        inputs = {source.place for output in outputs for source in _sources(output.node)}
        self._in_place = [slot for slot in self.slots if slot.target in inputs]
        if len(self._in_place) > 1:
            raise ValueError("only one output may replace an input, as two cannot be published in one step")
        self.run: Run | None = None
        """Once there has been something to do."""
        self._overwrite, self._recipe, self._keys = overwrite, recipe, Keys()

    def plan(self) -> Run:
        """The passes of the outputs that are not known to be current, from metadata alone.

        It raises what would make a run refuse to start.
        """
        outputs = [slot.output for slot in self.slots if not slot.was_current]
        root = bundle([output.node for output in outputs])
        for slot in self.slots:
            self._require_writable(slot, True)
        with new_run(workers_for(root), scratch_folder(), root, is_dry=True).entered() as run:
            for output, node in zip(outputs, _solved(outputs, run), strict=True):
                with contextlib.suppress(NotRun):
                    _compute(
                        output, node, Layout(*_layout(output)) if isinstance(output, Array) else None, run
                    )
        return run

    def perform(self) -> None:
        for slot in self.slots:
            slot.key = self._key(slot.output)
            slot.was_current = self._is_current(slot)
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
                left = [slot for slot in pending if self._open(slot, held)]
                with self._running(planned, pending[0].target) as run:
                    self._build(left, run, planned.scratch_peak > 0)
        except SourceChanged:
            for slot in pending:
                tidy(slot.target)
            raise

    def _key(self, output: Output) -> str | None:
        """Arrays in memory alone are not worth reading twice in order to tell them from others, unless
        they are a recipe's, and so small."""
        if not _sources(output.node) and output.node.label is None:
            return None
        return self._keys.of(output.node, output.make if isinstance(output, Table) else _layout(output))

    def _is_current(self, slot: Slot) -> bool:
        """If not, it raises unless the output may be written."""
        if isinstance(slot.output, Table):
            is_current = slot.key is not None and slot.provenance().get("key") == slot.key
        else:
            if isinstance(slot.target, Path):
                recover(slot.target)
            is_current = holds(slot.target, slot.key)
        if not is_current:
            self._require_writable(slot, self._overwrite)
        return is_current

    def _require_writable(self, slot: Slot, overwrite: bool) -> None:
        if isinstance(slot.output, Table):
            check_table_path(slot.output.path, overwrite)
        elif not slot.was_current:
            check_replaceable(slot.target, overwrite)

    def _open(self, slot: Slot, held: contextlib.ExitStack) -> bool:
        """Lock an output until `held` ends. False if an earlier run has left it only to be published."""
        if isinstance(slot.output, Table):
            held.enter_context(working_beside(slot.target, slot.key))
            return True
        folder = held.enter_context(publishing(slot.output.path, overwrite=self._overwrite, key=slot.key))
        if holds(folder, slot.key, getattr(folder, "chunks_in", None)) and read(folder / UNFINISHED) is None:
            return False
        slot.writer = ZarrWriter(folder, *_layout(slot.output), resume=True)
        return True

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

    def _build(self, slots: list[Slot], run: Run, uses_scratch: bool) -> None:
        check_reach(
            run.workers, [slot.writer.folder / UNFINISHED for slot in slots if slot.writer], "an output"
        )
        if uses_scratch:
            run.check_scratch()
        for slot, node in zip(slots, _solved([slot.output for slot in slots], run), strict=True):
            slot.table = _compute(slot.output, node, slot.writer, run)
        if (source := self._keys.changed_source()) is not None:
            raise SourceChanged(f"{source.place} changed during the run; nothing was published")
        for slot in slots:
            if slot.writer:
                slot.writer.finish(self._provenance(slot, run))
        for slot in self.slots:  # all or none, as far as that can be known
            self._require_writable(slot, self._overwrite or slot.was_current)
        for slot in slots:
            if not slot.writer:
                save_table(slot.table, slot.output.path, self._overwrite, self._provenance(slot, run))

    def _provenance(self, slot: Slot, run: Run) -> dict[str, Any]:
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


def _solved(outputs: Sequence[Output], run: Run) -> list[Node]:
    nodes = [output.node for output in outputs]
    # A dask array that is saved as it is needs no copy in scratch.
    return nodes if all(isinstance(node, Foreign) for node in nodes) else solve_all(nodes, run)


def _compute(output: Output, node: Node, writer: Layout | None, run: Run) -> Any:
    with run.serving(output.node.label):
        if isinstance(output, Table):
            return output.make(run, *node.inputs)
        assert writer is not None
        if isinstance(node, Foreign):
            return store_dask(node.array, writer, run)
        return store_node(settled(node, run, writer.unit), writer, run)


def _layout(output: Array) -> tuple[Shape, DType, Shape, Shape | None]:
    return output.node.shape, output.node.dtype, output.chunks, output.shards


def _sources(node: Node) -> list[Source]:
    return [step.source for step in in_order(node) if isinstance(step, Stored)]
