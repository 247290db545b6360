"""Computes and publishes outputs, doing only what earlier runs of the same work have left undone.

Outputs are locked at the start, built out of sight, and published together at the end. So one of them may
replace an input, and a failure leaves every old output as it was.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from volmorph.graph.executors.preflight import check_reach
from volmorph.graph.nodes.nodes import Foreign, Node, Stored, bundle, in_order
from volmorph.graph.outputs.disk_space import DiskUse, check_disks
from volmorph.graph.outputs.side_results import SideResult
from volmorph.graph.outputs.specs import Image, Output, Table, Tiff
from volmorph.graph.outputs.targets import target_for
from volmorph.graph.outputs.targets.base import Provenance, Target
from volmorph.graph.passes.deferred import Resolver
from volmorph.graph.passes.loop import complete
from volmorph.graph.passes.run import Run, new_run, scratch_folder, workers_for
from volmorph.graph.passes.spent import freeing
from volmorph.graph.passes.work import Passes, Work, together
from volmorph.graph.planning.refusals import quoting_enough
from volmorph.graph.resume.inputs import Inputs, SourceChanged
from volmorph.graph.resume.keys import is_old_key, key_of
from volmorph.graph.resume.tags import Tags
from volmorph.storage import Source
from volmorph.storage.base.fingerprint import FORMAT, digest, plain
from volmorph.storage.files.paths import SCRATCH
from volmorph.storage.files.places import Place, files, remove, remove_tree
from volmorph.storage.publish import tidy
from volmorph.storage.publish.destination import already_there, workspace_of
from volmorph.storage.publish.url import spool_folder
from volmorph.warning import warn

T = TypeVar("T")
Targets = Sequence[Target[Any]]

_PACKAGES = ("numpy", "numba", "dask", "zarr", "tensorstore")


class Job:
    """Outputs that are computed in one run and published together."""

    def __init__(self, outputs: Sequence[Output], overwrite: bool, recipe: Any = None) -> None:
        self.targets = [target_for(output) for output in outputs]
        inputs = {source.place for output in outputs for source in _sources(output.node)}
        self._in_place = [t for t in self.targets if any(_lies_in(place, t.place) for place in inputs)]
        if len(self._in_place) > 1:
            raise ValueError("only one output may replace an input, as two cannot be published in one step")
        self.run: Run | None = None
        """The run, or None until an output needs computing."""
        self.side_results: Sequence[SideResult] = ()
        self._overwrite, self._recipe, self._inputs = overwrite, recipe, Inputs()
        self._disk_warnings: list[str] = []

    @property
    def warnings(self) -> list[str]:
        return self._inputs.warnings + self._disk_warnings

    def plan(self, waits: bool = False) -> Run:
        """List the passes of the outputs that are not known to be current, from metadata alone.

        It raises what would make a run refuse to start, and `waits` for a cluster's first worker if asked to.
        """
        targets = self._pending()
        for target in targets:
            target.require_writable(True)
        root = bundle([target.output.node for target in targets])
        workers = workers_for(root).when_ready() if waits else workers_for(root)

        def dry_run() -> Run:
            with contextlib.closing(new_run(workers, scratch_folder(), root, is_dry=True)) as run:
                _build(targets, run, self.side_results)
            return run

        return quoting_enough(dry_run)

    def perform(self) -> None:
        """Compute and publish the outputs that are not current."""
        with contextlib.closing(self._inputs):
            for source in _sources(bundle([target.output.node for target in self.targets])):
                self._inputs.check(source)
            self._perform()

    def _perform(self) -> None:
        for target in self.targets:
            target.key = self._key(target)
            target.known = self._provenance(target)
            target.was_current = target.is_current()
        old = [target for target in self._pending() if not self._overwrite and self._may_be_current(target)]
        for target in self._pending():
            target.require_writable(self._overwrite or target in old)
        if old:
            self._confirm(old)
        for target in self.targets:
            if target.was_current and tidy(target.place):
                remove_tree(_homes(target.place)[0])
            if target.was_current:
                target.announce()
        if not (pending := self._pending()):
            return
        planned = self.plan(waits=True)
        # Once an input is replaced, the same command is other work. So all else is published before.
        pending.sort(key=lambda target: target not in self._in_place)
        scratch = DiskUse("scratch", _homes(pending[0].place)[0], planned.scratch_peak)
        self._disk_warnings = check_disks([*map(_disk_use_of, pending), scratch], _share_stored(pending))
        for message in self._disk_warnings:
            warn(message)
        try:
            with contextlib.ExitStack() as held:
                # The first is published last, so scratch can lie in its workspace.
                for target in pending:
                    target.open(held, self._overwrite)
                with self._running(planned, pending[0].place, self._inputs) as run:
                    self._finish(self._pending(), run, planned.scratch_peak > 0)
        except SourceChanged:
            for target in pending:
                tidy(target.place)
            raise

    def _pending(self) -> list[Target[Any]]:
        return [target for target in self.targets if not target.was_current]

    def _key(self, target: Target[Any]) -> str | None:
        """Return an output's key, or None if it is made only from arrays in memory.

        Those are not worth reading twice in order to tell them from others, unless they are a recipe's, and
        so small.
        """
        node = target.output.node
        return key_of(node, target.form(), self._inputs) if _sources(node) or node.label is not None else None

    def _may_be_current(self, target: Target[Any]) -> bool:
        """Whether an earlier release made it from these very inputs. Its key does not tell by which steps."""
        if target.key is None or target in self._in_place:
            return False
        found, wanted = target.provenance(), target.known["inputs"]
        return is_old_key(found.get("key")) and sorted(map(digest, found.get("inputs") or ())) == sorted(
            map(digest, wanted)
        )

    def _confirm(self, old: Targets) -> None:
        """Compute these outputs again. If all agree they get their new keys, and else the job is refused."""
        planned = self.plan(waits=True)
        with contextlib.ExitStack() as held:
            for target in old:
                held.enter_context(target.publisher.working(target.key))
            # This run also reads the outputs, which are about to change.
            inputs = held.enter_context(contextlib.closing(Inputs()))
            with self._running(planned, old[0].place, inputs) as run:
                if planned.scratch_peak:
                    run.check_scratch()
                agree = complete(_for_each(old, run, lambda target, node: target.agrees(node, run), {}), run)
                inputs.require_unchanged()
                self._inputs.require_unchanged()
            for target in old if all(agree) else ():
                target.publisher.rekey(target.kind, target.made(run))
                target.was_current = True
        if not all(agree):
            raise already_there(old[agree.index(False)].place)

    @contextlib.contextmanager
    def _running(self, planned: Run, first: Place, inputs: Inputs) -> Iterator[Run]:
        """Start the job's run. Its scratch is kept only if it fails and can be resumed."""
        keys = [target.key for target in self.targets]
        key = digest(keys) if all(keys) else None
        homes = _homes(first)
        for home in set(homes):
            with contextlib.suppress(OSError):  # what is left of other work is never taken for this
                remove(home, [name for name in files(home) if name.partition("/")[0] != key])
        scratch, records = (home / (key or "run") for home in homes)
        tags, earlier = Tags(inputs) if key else None, self.run.passes if self.run else []
        self.run = Run(planned.workers, planned.budget, scratch, tags, records / "records", passes=earlier)
        is_resumable = False
        try:
            yield self.run
        except BaseException as error:
            is_resumable = key is not None and not isinstance(error, SourceChanged)
            raise
        finally:
            self.run.close()
            for home in () if is_resumable else set(homes):
                remove_tree(home)

    def _finish(self, targets: Targets, run: Run, uses_scratch: bool) -> None:
        for target in targets:
            target.resume(run)
        if all(target.is_built for target in targets):
            return self._inputs.require_unchanged()
        check_reach(run.workers, [target.marker for target in targets if target.marker], "an output")
        if uses_scratch:
            run.check_scratch()
        _build(targets, run, self.side_results)
        self._inputs.require_unchanged()
        tables = [target for target in targets if isinstance(target.output, Table)]
        for target in targets:
            if target not in tables:
                target.finish(run)
        # All or none, as far as that can be known. Each is checked once more as it is published.
        for target in targets if len(targets) > 1 or tables else ():
            target.require_writable(self._overwrite)
        for target in tables:
            target.finish(run)
        return None

    def _provenance(self, target: Target[Any]) -> Provenance:
        node = target.output.node
        inputs = {str(source.place): self._inputs.seen(source) for source in _sources(node) if source.place}
        return {
            "format": FORMAT,
            "key": target.key,
            "versions": versions(),
            "inputs": [{"path": path, "fingerprint": seen} for path, seen in inputs.items()],
            **({} if self._recipe is None else {"recipe": plain(self._recipe), "step": node.label}),
        }


@functools.cache
def versions() -> dict[str, str]:
    from importlib import metadata  # it is slow to import

    found = {"volmorph": import_module("volmorph").__version__}
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _build(targets: Targets, run: Run, side_results: Sequence[SideResult]) -> None:
    keepers = {target.output.node: keeper for target in targets if (keeper := target.keeper(run))}
    complete(
        _for_each(targets, run, lambda target, node: target.passes(node, run), keepers, side_results), run
    )


def _for_each(
    targets: Targets,
    run: Run,
    passes: Callable[[Target[Any], Node], Passes[T]],
    keepers: dict[Node, Callable[[Node], Node]],
    side_results: Sequence[SideResult] = (),
) -> Passes[list[T]]:
    """Run the passes of all targets together, each from its node as soon as nothing in that is deferred."""
    works: list[tuple[Node, Any]] = [(each.output.node, functools.partial(passes, each)) for each in targets]
    works += [(side.node, functools.partial(side.passes, run=run)) for side in side_results if targets]
    unsaved = [node for node, _ in works]
    resolver = Resolver(unsaved, run, keepers)

    def one(node: Node, work: Callable[[Node], Passes[T]]) -> Passes[T]:
        # A dask array that is saved as it is needs no copy in scratch.
        ready = node if isinstance(node, Foreign) else (yield from resolver.resolved(node))
        result = yield from Work(work(ready), node.label)
        unsaved.remove(node)
        return result

    return freeing(together(*(one(*each) for each in works)), unsaved, run)


def _disk_use_of(target: Target[Any]) -> DiskUse:
    output, name, folder = target.output, target.place.name, workspace_of(target.place)
    if isinstance(output, Tiff):
        if isinstance(folder, Path):
            return DiskUse(name, folder, output.stack.nbytes, is_exact=True, is_chunked=False)
        return DiskUse(
            f"the draft of {name}", spool_folder() / SCRATCH, output.stack.nbytes, is_chunked=False
        )
    if isinstance(output, Table):
        return DiskUse(name, folder, 0)  # its rows are not known
    levels: Sequence[Any] = output.pyramid.levels if isinstance(output, Image) else [output.node]
    return DiskUse(name, folder, sum(math.prod(level.shape) for level in levels) * output.node.dtype.itemsize)


def _share_stored(targets: Targets) -> float:
    """Return the share of the job's fullest input that is not empty space."""
    leaves = (step for step in in_order(*(target.output.node for target in targets)) if not step.inputs)
    volumes = (leaf for leaf in leaves if math.prod(leaf.shape) > 1)
    listed = (leaf.source.inventory() if isinstance(leaf, Stored) else None for leaf in volumes)
    return max((inventory.share if inventory else 1 for inventory in listed), default=1)


def _homes(first: Place) -> tuple[Place, Place]:
    """Return the folders of a job's stores and of its records. They are one unless scratch is set."""
    name, workspace = digest(str(first))[:16], workspace_of(first)
    return scratch_folder(workspace, name), workspace / f"{SCRATCH}{name}"


def _lies_in(place: Place | None, target: Place) -> bool:
    if isinstance(place, Path):
        return isinstance(target, Path) and place.is_relative_to(target)
    return place is not None and f"{place}/".startswith(f"{target}/")


def _sources(node: Node) -> list[Source]:
    return [step.source for step in in_order(node) if isinstance(step, Stored)]
