"""For each kind of output, the passes that build it, how it is published, and how far it has come."""

import contextlib
import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from volmorph.channels import Channels, channels_to_json
from volmorph.graph.executors.workers import Threads, local_threads
from volmorph.graph.nodes.nodes import Foreign, Node, Stored, in_order
from volmorph.graph.outputs.compare import same_voxels
from volmorph.graph.outputs.pyramid import LevelStore, method_for, next_level, write_levels
from volmorph.graph.outputs.specs import Array, Image, LabelImage, Output, Slices, Table, Tiff
from volmorph.graph.outputs.tiff import TiffWrite
from volmorph.graph.passes.audit import Findings, audit_slices, audit_tiff, is_sound
from volmorph.graph.passes.repeats import without_repeats
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import NotKnown
from volmorph.graph.passes.stores import Store
from volmorph.graph.passes.work import Passes, together
from volmorph.graph.passes.write import Write, write
from volmorph.graph.resume.inputs import SourceChanged
from volmorph.storage import Layout, ZarrWriter, open_source
from volmorph.storage.base.fingerprint import (
    CALIBRATION,
    PROVENANCE,
    attributes_of,
    is_intact,
    is_signed,
    levels_of,
    multiscales_of,
    plain,
    signed,
)
from volmorph.storage.base.manifest import MANIFEST
from volmorph.storage.files.paths import UNFINISHED
from volmorph.storage.files.places import Place, read, size_and_time
from volmorph.storage.formats.tables import TABLE, check_table_path, holds_table, write_table
from volmorph.storage.formats.tiff import slices
from volmorph.storage.formats.tiff.slice_writer import SliceWriter
from volmorph.storage.formats.tiff.writer import TIFF, TiffWriter, content_digest
from volmorph.storage.formats.zarr.kinds import ARRAY, IMAGE
from volmorph.storage.formats.zarr.ome_contents import holds_level
from volmorph.storage.formats.zarr.ome_frame import frame_of
from volmorph.storage.formats.zarr.ome_labels import LabelsGroup
from volmorph.storage.formats.zarr.ome_writer import ImageWriter, describes, is_sealed_image, level_places
from volmorph.storage.formats.zarr.omero_writer import stored_channels
from volmorph.storage.publish import publisher_for
from volmorph.storage.publish.destination import destination, require_room_for_provenance
from volmorph.storage.publish.publisher import FileKind, FolderKind

K = TypeVar("K", bound=Output)
Provenance = dict[str, Any]


class Target(ABC, Generic[K]):
    """One output of a job, at its `place`."""

    kind: FolderKind | FileKind

    def __init__(self, output: K) -> None:
        self.output = output
        self.place = (
            check_table_path(output.path, True) if isinstance(output, Table) else destination(output.path)
        )
        self.publisher = publisher_for(self.place)
        self.key: str | None = None
        self.known: Provenance = {}
        """The part of its new provenance that is known before the run."""
        self.was_current = False
        self.is_built = False
        """Whether only publishing is left to do."""
        self.marker: Place | None = None
        """Once it is open, a file that workers see if they can write the output."""

    @abstractmethod
    def form(self) -> Any:
        """Return all that decides the result besides the node, as plain data for its key."""

    def channels(self) -> Channels:
        """Return the channels that it stores. They decide no voxel, so they are in no key."""
        return ()

    def provenance(self) -> Provenance:
        """Read the provenance of what is published. It is empty if there is none."""
        return self.kind.provenance(self.place)

    def made(self, run: Run) -> Provenance:
        """Return its new provenance. How the run went is no part of it, so equal work gives equal bytes."""
        steps = self.output, *in_order(self.output.node)
        finds = sorted({name for step in steps for name in getattr(step, "finds", ())})
        found = {step: plain(run.found[step]) for step in finds if step in run.found}
        channels = {"channels": channels_to_json(self.channels())} if self.channels() else {}
        return {**self.known, "found": found, **channels}

    def is_current(self) -> bool:
        self.publisher.recover()
        if not self.kind.holds(self.place, self.key):
            return False
        channels = channels_to_json(self.channels())
        return bool(self.provenance().get("channels", channels) == channels)

    def require_writable(self, overwrite: bool) -> None:
        self.publisher.check(self.kind, overwrite)

    def announce(self) -> None:
        """Once it is published or found current, make it known to whatever lists it."""

    @abstractmethod
    def open(self, held: contextlib.ExitStack, overwrite: bool) -> None:
        """Lock it until `held` ends, which publishes it."""

    def resume(self, run: Run) -> None:
        """Once it is open, check what an earlier run has built, and get ready to build the rest."""

    def keeper(self, run: Run) -> Callable[[Node], Node] | None:
        """Return a function from its node to its store, if later passes can read that while unpublished."""
        return None

    @abstractmethod
    def passes(self, node: Node, run: Run) -> Passes[None]:
        """Build it from its node with nothing deferred, or from a dask array. A plan needs no `open`."""

    @abstractmethod
    def finish(self, run: Run) -> None: ...

    @abstractmethod
    def agrees(self, node: Node, run: Run) -> Passes[bool]:
        """Whether what is published is what `passes` would build. The caller holds the lock."""


class _ZarrTarget(Target[K]):
    @abstractmethod
    def _store(self) -> Store:
        """Return the store of the full-size voxels."""

    def _sink(self, node: Node, run: Run) -> Write:
        if self not in run.once:
            store = self._store()
            ready = node if isinstance(node, Foreign) else without_repeats(node, run, store.layout.unit)
            run.once[self] = write("writing", ready, store, run)
            store.sink.purpose = self.output.node.label
        sink: Write = run.once[self]
        return sink

    def keeper(self, run: Run) -> Callable[[Node], Node] | None:
        return lambda node: self._sink(node, run).stored


class ArrayTarget(_ZarrTarget[Array]):
    """A plain zarr array. It is sealed as soon as it is written, so that later passes can read it."""

    kind = ARRAY
    writer: ZarrWriter | None = None

    def form(self) -> Any:
        return self.output.chunks, self.output.shards, *self._attributes().values()

    def channels(self) -> Channels:
        return self.output.calibration.channels

    def open(self, held: contextlib.ExitStack, overwrite: bool) -> None:
        self.folder = held.enter_context(self.publisher.folder(ARRAY, overwrite, self.key))

    def resume(self, run: Run) -> None:
        folder, self._sealed_in = self.folder, -1
        self.is_built = is_sound(folder, run, lambda: ARRAY.holds(folder, self.key))
        if not self.is_built:
            node, self.marker = self.output.node, folder / UNFINISHED
            layout = node.shape, node.dtype, self.output.chunks, self.output.shards
            self.writer = ZarrWriter(folder, *layout, resume=True)

    def keeper(self, run: Run) -> Callable[[Node], Node] | None:
        # In an object store, its chunks lie apart from its metadata until it is published.
        return super().keeper(run) if self.publisher.keeps_drafts else None

    def passes(self, node: Node, run: Run) -> Passes[None]:
        yield from self._sink(node, run)
        self._sealed_in = len(run.passes)

    def seal(self, writer: ZarrWriter, run: Run) -> None:
        described = {CALIBRATION: self.output.calibration.to_stored_json()}
        has_more = self.channels() or self.output.calibration.is_grey
        writer.finish(self.made(run), described if has_more else self._attributes())

    def finish(self, run: Run) -> None:
        if self._sealed_in < len(run.passes) and not is_intact(self.folder):
            raise SourceChanged(f"part of {self.folder} was deleted or changed before it was published")

    def agrees(self, node: Node, run: Run) -> Passes[bool]:
        is_alike = attributes_of(self.place).get(CALIBRATION) == self._attributes().get(CALIBRATION)
        if not is_alike or not is_intact(self.place, by_time=False):
            return False
        return (yield from same_voxels(node, open_source(self.place), self._store().layout))

    def _store(self) -> Store:
        return _ArrayStore(self)

    def _attributes(self) -> dict[str, Any]:
        calibration = self.output.calibration
        return {} if calibration.is_plain else {CALIBRATION: calibration.to_json()}


class _ArrayStore(Store):
    def __init__(self, target: ArrayTarget) -> None:
        output, self._target = target.output, target
        super().__init__(Layout(output.node.shape, output.node.dtype, output.chunks, output.shards))

    def open(self, run: Run, *content: Any) -> ZarrWriter | None:
        self.place, self._run = self._target.folder, run
        return self._target.writer

    def seal(self, writer: ZarrWriter) -> None:
        self._target.seal(writer, self._run)

    def is_whole(self) -> bool:
        return is_intact(self._target.folder)


class ImageTarget(_ZarrTarget[Image]):
    """An OME-Zarr image with its pyramid."""

    kind = IMAGE
    _writer: ImageWriter | None = None

    def form(self) -> Any:
        pyramid = self.output.pyramid
        levels = [(level.chunks, level.shards, level.binning.factors) for level in pyramid.levels]
        return levels, pyramid.calibration.to_json(), pyramid.version, pyramid.is_mask, self.output.method

    def channels(self) -> Channels:
        return stored_channels(self.output.pyramid.calibration)

    def is_current(self) -> bool:
        """Tell whether it is up to date. Levels that were made by the mode do not serve grey values.

        The key alone does not tell, as grey values have the key of unknown ones.
        """
        if not super().is_current():
            return False
        return self.output.known_method != "mean" or multiscales_of(self.place)[0].get("type") == "mean"

    def open(self, held: contextlib.ExitStack, overwrite: bool) -> None:
        self._folder = held.enter_context(self.publisher.folder(self.kind, overwrite, self.key))

    def resume(self, run: Run) -> None:
        folder = self._folder
        levels = enumerate(level_places(folder, self.output.pyramid))
        sound = [
            is_sound(place, run, functools.partial(holds_level, place, self.key, k)) for k, place in levels
        ]
        self.is_built = all(sound) and is_sealed_image(folder, self.key)
        if not self.is_built:
            self._writer = ImageWriter(folder, self.output.pyramid, self.output.node.dtype, self.key)
            self.marker = folder / UNFINISHED

    def keeper(self, run: Run) -> Callable[[Node], Node] | None:
        return None if self.is_built else super().keeper(run)

    def passes(self, node: Node, run: Run) -> Passes[None]:
        if not self.is_built:
            self._method = yield from write_levels(self._sink(node, run), self.output, self._writer)

    def finish(self, run: Run) -> None:
        if self._writer is not None:
            self._writer.finish(self._name(), self._method, self.made(run), len(run.passes))

    def agrees(self, node: Node, run: Run) -> Passes[bool]:
        """Each coarser level is compared with what the stored one before it gives."""
        pyramid, paths = self.output.pyramid, levels_of(self.place)
        if len(paths) != len(pyramid.levels) or not all(
            is_intact(self.place / p, by_time=False) for p in paths
        ):
            return False
        stored = [open_source(self.place / path) for path in paths]
        method = self.output.known_method or (yield from method_for(node, pyramid))
        if not describes(self.place, pyramid, node.dtype, method) or any(
            (source.shape, source.dtype) != (level.shape, node.dtype)
            for source, level in zip(stored, pyramid.levels, strict=True)
        ):
            return False
        finer = zip(stored, pyramid.levels[1:], strict=False)
        nodes = [node, *(next_level(Stored.of(source), level, method) for source, level in finer)]
        layouts = (LevelStore(pyramid, node.dtype, None, number).layout for number in range(len(paths)))
        return all((yield from together(*map(same_voxels, nodes, stored, layouts))))

    def _store(self) -> Store:
        return LevelStore(self.output.pyramid, self.output.node.dtype, self._writer, 0)

    def _name(self) -> str:
        return Path(self.output.path).name[: -len(".ome.zarr")]


class LabelImageTarget(ImageTarget):
    """Labels in an image. They are published like an image, and listed even if they are found current."""

    output: LabelImage

    def __init__(self, output: LabelImage) -> None:
        super().__init__(output)
        self._group = LabelsGroup(output.image, output.pyramid.version)
        self.kind = replace(IMAGE, prepare=lambda *_: self._prepare())

    def form(self) -> Any:
        pyramid = self.output.pyramid
        assert pyramid.frame is not None
        return *super().form(), json.dumps(astuple(pyramid.frame), sort_keys=True)

    def require_writable(self, overwrite: bool) -> None:
        self._group.check()
        super().require_writable(overwrite)

    def open(self, held: contextlib.ExitStack, overwrite: bool) -> None:
        held.push(lambda failure, *_: None if failure else self.announce())
        super().open(held, overwrite)

    def announce(self) -> None:
        self._group.enter(self.output.name)

    def _prepare(self) -> None:
        if frame_of(self.output.image, self.output.series) != self.output.pyramid.frame:
            raise SourceChanged(f"{self.output.image} changed during the run, so no labels were added to it")
        self._group.withdraw(self.output.name)

    def _name(self) -> str:
        return self.output.name


class TiffTarget(Target[Tiff]):
    """A TIFF file."""

    kind = TIFF
    _writer: TiffWriter | None = None

    def form(self) -> Any:
        return self.output.stack.calibration.holding(False).to_json(), self.output.stack.asks_for_ome

    def channels(self) -> Channels:
        return self.output.stack.calibration.channels

    def open(self, held: contextlib.ExitStack, overwrite: bool) -> None:
        self._draft = held.enter_context(self.publisher.file(TIFF, overwrite, self.key))

    def resume(self, run: Run) -> None:
        draft, provenance = self._draft, TIFF.provenance(self._draft)
        is_sealed = is_signed({PROVENANCE: provenance}) and read(draft.parent / UNFINISHED) is None
        self.is_built = is_sealed and audit_tiff(draft, provenance, Threads(local_threads())) == Findings()
        self._writer = None if self.is_built else TiffWriter(draft, self.output.stack, self.key)

    def passes(self, node: Node, run: Run) -> Passes[None]:
        if not self.is_built:
            yield from self._sink(node, self._writer)

    def finish(self, run: Run) -> None:
        if self._writer is not None:
            provenance = {**self.made(run), MANIFEST: self._writer.finish()}
            TIFF.seal(self._writer.file, signed({PROVENANCE: provenance})[PROVENANCE])

    def agrees(self, node: Node, run: Run) -> Passes[bool]:
        with self.publisher.draft(self.key) as draft:
            # The releases with keys of the old kind stored no channels.
            stack = replace(self.output.stack, calibration=self.output.stack.calibration.with_channels(()))
            yield from self._sink(node, TiffWriter(draft, stack, self.key))
            return content_digest(draft) == content_digest(self.place)

    def _sink(self, node: Node, writer: TiffWriter | None) -> TiffWrite:
        return TiffWrite("writing", (node,), self.output.stack.row, writer, self.publisher.keeps_drafts)


class SlicesTarget(Target[Slices]):
    """A folder with a TIFF file for each slice."""

    kind = slices.SLICES
    _writer: SliceWriter | None = None

    def form(self) -> Any:
        return "slices", self.output.stack.calibration.holding(False).to_json()

    def channels(self) -> Channels:
        return self.output.stack.calibration.channels

    def open(self, held: contextlib.ExitStack, overwrite: bool) -> None:
        self._folder = Path(str(held.enter_context(self.publisher.folder(self.kind, overwrite, self.key))))

    def resume(self, run: Run) -> None:
        is_sealed = read(self._folder / UNFINISHED) is None and self.kind.holds(self._folder, self.key)
        self.is_built = is_sealed and audit_slices(self._folder, Threads(local_threads())) == Findings()
        self._writer = None if self.is_built else SliceWriter(self._folder, self.output.stack)

    def passes(self, node: Node, run: Run) -> Passes[None]:
        if not self.is_built:
            yield from TiffWrite("writing", (node,), self.output.stack.row, self._writer, True)

    def finish(self, run: Run) -> None:
        if self._writer is not None:
            stack = self.output.stack
            provenance = {**self.made(run), "slices": stack.shape[0], "plane": list(stack.shape[1:])}
            provenance[MANIFEST] = self._writer.finish()
            calibration = stack.calibration.to_stored_json()
            slices.seal(self._folder, provenance, calibration, self._folder.parent / "drafts")
            (self._folder / UNFINISHED).unlink()

    def agrees(self, node: Node, run: Run) -> Passes[bool]:
        """No release that had keys of the old kind wrote slices."""
        yield from ()
        return False


class TableTarget(Target[Table]):
    """A table. It is written to a draft as soon as its passes are done, and published by `finish`."""

    kind = TABLE
    rows = 0
    """The number of rows that this job has written."""

    def __init__(self, output: Table) -> None:
        super().__init__(output)
        self._made: Provenance = {}
        self._units: dict[str, str] = {}
        if output.has_sidecar:
            require_room_for_provenance(self.place)

    def form(self) -> Any:
        return None

    def provenance(self) -> Provenance:
        return super().provenance() if self.output.has_sidecar else self._made

    def made(self, run: Run) -> Provenance:
        return {**super().made(run), "units": self._units}

    def is_current(self) -> bool:
        return super().is_current() and self.output.has_sidecar

    def require_writable(self, overwrite: bool) -> None:
        if self.output.guard is not None:
            self.output.guard(self.key)
        super().require_writable(overwrite or self.output.guard is not None)

    def open(self, held: contextlib.ExitStack, overwrite: bool) -> None:
        held.enter_context(self.publisher.working(self.key))
        self._draft = held.enter_context(self.publisher.draft("table"))
        self._overwrite = overwrite or self.output.guard is not None

    def passes(self, node: Node, run: Run) -> Passes[None]:
        with contextlib.suppress(NotKnown):
            table = yield from self.output.make(run, *node.inputs)
            if not run.is_dry:
                self.rows = write_table(table, self._draft, self.output.path)
                self._written, self._units = size_and_time(self._draft), dict(table.units)

    def finish(self, run: Run) -> None:
        if not self._draft.exists() or size_and_time(self._draft) != self._written:
            raise OSError(
                f"the output for {self.place} was deleted or changed before it was published; run again"
            )
        self._made = self.made(run)
        beside = self._made if self.output.has_sidecar else {}
        self.publisher.put_file(self._draft, TABLE, self._overwrite, beside)

    def agrees(self, node: Node, run: Run) -> Passes[bool]:
        return holds_table(self.place, (yield from self.output.make(run, *node.inputs)))


_TARGETS: dict[type, Any] = {
    Array: ArrayTarget,
    Image: ImageTarget,
    LabelImage: LabelImageTarget,
    Tiff: TiffTarget,
    Slices: SlicesTarget,
    Table: TableTarget,
}


def target_for(output: Output) -> Target[Any]:
    target: Target[Any] = _TARGETS[type(output)](output)
    return target
