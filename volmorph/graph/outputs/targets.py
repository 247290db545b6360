"""For each kind of output, how it is checked, built and published, and how far it has come."""

import contextlib
import functools
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Generic, TypeVar

from volmorph.graph.nodes.nodes import Node
from volmorph.graph.outputs.pyramid import store_pyramid
from volmorph.graph.outputs.specs import Array, Image, Output, Table, Tiff
from volmorph.graph.outputs.tiff import store_tiff
from volmorph.graph.passes.deferred import Foreign, settled, solve_all
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.write import store_dask, store_node
from volmorph.storage import Layout, ZarrWriter
from volmorph.storage.base.fingerprint import CALIBRATION
from volmorph.storage.files.paths import UNFINISHED
from volmorph.storage.files.places import Place, read
from volmorph.storage.formats.tables import TABLE, check_table_path, save_table
from volmorph.storage.formats.tiff.writer import TIFF, TiffWriter
from volmorph.storage.formats.zarr.kinds import ARRAY, IMAGE
from volmorph.storage.formats.zarr.ome_writer import ImageWriter
from volmorph.storage.publish import publisher_for
from volmorph.storage.publish.destination import destination
from volmorph.storage.publish.publisher import FileKind, FolderKind

K = TypeVar("K", bound=Output)


class Slot(ABC, Generic[K]):
    kind: FolderKind | FileKind

    def __init__(self, output: K) -> None:
        self.output = output
        self.target = (
            check_table_path(output.path, True) if isinstance(output, Table) else destination(output.path)
        )
        self.publisher = publisher_for(self.target)
        self.key: str | None = None
        self.was_current = False
        self.marker: Place | None = None
        """Once it is open, a file that workers see if they can write the output."""

    @abstractmethod
    def form(self) -> Any:
        """All that decides the result besides the node."""

    def provenance(self) -> dict[str, Any]:
        """Return the provenance of what is published, which is empty if there is none."""
        return self.kind.provenance(self.target)

    def is_current(self) -> bool:
        self.publisher.recover()
        return self.kind.holds(self.target, self.key)

    def require_writable(self, overwrite: bool) -> None:
        self.publisher.check(self.kind, overwrite)

    def rekey(self, provenance: dict[str, Any]) -> None:
        """Give what is published this provenance and its key, in place. The caller holds the lock."""
        self.publisher.rekey(self.kind, provenance)

    @abstractmethod
    def open(self, held: contextlib.ExitStack, overwrite: bool) -> bool:
        """Lock it until `held` ends, which publishes it. False if an earlier run has left only that to do."""

    @abstractmethod
    def compute(self, node: Node, run: Run) -> None:
        """From the output's node with nothing deferred, or from a dask array. A dry run needs no `open`."""

    @abstractmethod
    def finish(self, provenance: dict[str, Any]) -> None: ...


class ArraySlot(Slot[Array]):
    kind = ARRAY
    _writer: ZarrWriter

    def form(self) -> Any:
        return (*self._layout(), *self._attributes().values())

    def open(self, held: contextlib.ExitStack, overwrite: bool) -> bool:
        folder = held.enter_context(self.publisher.folder(ARRAY, overwrite, self.key))
        if ARRAY.holds(folder, self.key) and read(folder / UNFINISHED) is None:
            return False
        self._writer, self.marker = ZarrWriter(folder, *self._layout(), resume=True), folder / UNFINISHED
        return True

    def compute(self, node: Node, run: Run) -> None:
        _store(node, run, Layout(*self._layout()) if run.is_dry else self._writer)

    def finish(self, provenance: dict[str, Any]) -> None:
        self._writer.finish(provenance, self._attributes())

    def _layout(self) -> tuple[Any, Any, Any, Any]:
        return self.output.node.shape, self.output.node.dtype, self.output.chunks, self.output.shards

    def _attributes(self) -> dict[str, Any]:
        calibration = self.output.calibration
        return {} if calibration.is_plain else {CALIBRATION: calibration.to_json()}


class ImageSlot(Slot[Image]):
    kind = IMAGE
    _writer: ImageWriter

    def form(self) -> Any:
        return self.output.pyramid, self.output.method

    def open(self, held: contextlib.ExitStack, overwrite: bool) -> bool:
        folder = held.enter_context(self.publisher.folder(IMAGE, overwrite, self.key))
        self.marker = folder / UNFINISHED
        if IMAGE.holds(folder, self.key) and read(self.marker) is None:
            return False
        self._writer = ImageWriter(folder, self.output.pyramid, self.output.node.dtype, self.key)
        return True

    def compute(self, node: Node, run: Run) -> None:
        fill, writer = functools.partial(_store, node, run), None if run.is_dry else self._writer
        self._method = store_pyramid(fill, node.dtype, self.output.pyramid, self.output.method, writer, run)

    def finish(self, provenance: dict[str, Any]) -> None:
        self._writer.finish(Path(self.output.path).name[: -len(".ome.zarr")], self._method, provenance)


class TiffSlot(Slot[Tiff]):
    kind = TIFF
    _writer: TiffWriter

    def form(self) -> Any:
        return self.output.stack

    def open(self, held: contextlib.ExitStack, overwrite: bool) -> bool:
        draft = held.enter_context(self.publisher.file(TIFF, overwrite, self.key))
        if TIFF.provenance(draft) and read(draft.parent / UNFINISHED) is None:
            return False
        self._writer = TiffWriter(draft, self.output.stack, self.key)
        return True

    def compute(self, node: Node, run: Run) -> None:
        node = solve_all([node], run)[0] if isinstance(node, Foreign) else node
        writer = None if run.is_dry else self._writer
        store_tiff(node, self.output.stack.row, writer, run, self.publisher.keeps_drafts)

    def finish(self, provenance: dict[str, Any]) -> None:
        self._writer.finish()
        TIFF.seal(self._writer.file, provenance)


class TableSlot(Slot[Table]):
    """It is published by `finish`."""

    kind = TABLE

    def form(self) -> Any:
        return self.output.make

    def open(self, held: contextlib.ExitStack, overwrite: bool) -> bool:
        held.enter_context(self.publisher.working(self.key))
        self._overwrite = overwrite
        return True

    def compute(self, node: Node, run: Run) -> None:
        self._table = self.output.make(run, *node.inputs)

    def finish(self, provenance: dict[str, Any]) -> None:
        save_table(self._table, self.output.path, self._overwrite, provenance)


_SLOTS: dict[type, Any] = {Array: ArraySlot, Image: ImageSlot, Tiff: TiffSlot, Table: TableSlot}


def slot_for(output: Output) -> Slot[Any]:
    slot: Slot[Any] = _SLOTS[type(output)](output)
    return slot


def _store(node: Node, run: Run, writer: Layout) -> None:
    if isinstance(node, Foreign):
        store_dask(node.array, writer, run)
    else:
        store_node(settled(node, run, writer.unit), writer, run)
