"""The targets that are stored as zarr: arrays, images, and the labels in an image."""

import contextlib
import functools
import json
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

from volmorph.channels import Channels
from volmorph.graph.nodes.nodes import Foreign, Node, Stored
from volmorph.graph.outputs.compare import same_voxels
from volmorph.graph.outputs.pyramid import LevelStore, method_for, next_level, write_levels
from volmorph.graph.outputs.specs import Array, Image, LabelImage
from volmorph.graph.outputs.targets.base import K, Target
from volmorph.graph.passes.audit import is_sound
from volmorph.graph.passes.repeats import without_repeats
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.stores import Store
from volmorph.graph.passes.work import Passes, together
from volmorph.graph.passes.write import Write, write
from volmorph.graph.resume.inputs import SourceChanged
from volmorph.storage import Layout, ZarrWriter, open_source
from volmorph.storage.base.fingerprint import (
    CALIBRATION,
    attributes_of,
    is_intact,
    levels_of,
    multiscales_of,
)
from volmorph.storage.files.paths import UNFINISHED
from volmorph.storage.formats.zarr.kinds import ARRAY, IMAGE
from volmorph.storage.formats.zarr.ome_contents import holds_level
from volmorph.storage.formats.zarr.ome_frame import frame_of
from volmorph.storage.formats.zarr.ome_labels import LabelsGroup
from volmorph.storage.formats.zarr.ome_writer import ImageWriter, describes, is_sealed_image, level_places
from volmorph.storage.formats.zarr.omero_writer import stored_channels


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
