"""Zarr arrays that a run writes, and that its later passes read.

A store is a source from the start, so chains can be built on it and priced before it holds a voxel. The
planner fills it when a pass first needs it, and where it can, in that very pass.
"""

import json
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.executors.preflight import check_reach
from volmorph.graph.nodes.grid import block_index
from volmorph.graph.nodes.nodes import Node, Stored, in_order
from volmorph.graph.passes.audit import is_sound
from volmorph.graph.passes.run import SCRATCH_FOLDER, Run
from volmorph.storage import ChunkCache, Layout, Source, ZarrWriter, open_source
from volmorph.storage.base.fingerprint import NESTED, chunks_among, digest, holds, provenance_of
from volmorph.storage.base.inventory import Inventory, Watcher
from volmorph.storage.files.litter import without_litter
from volmorph.storage.files.paths import UNFINISHED
from volmorph.storage.files.places import Place, files, put, read, remove, remove_tree
from volmorph.storage.formats.zarr.packed import PackedSource, PackedWriter, can_be_packed
from volmorph.windows import Window, size_of, tiles

if TYPE_CHECKING:
    from volmorph.graph.passes.write import Write

_DISCARDED = "discarded"


class Store(Source):
    """A zarr array that one pass fills. It is an output's, or else `Scratch`."""

    gridded = True
    place: Place | None = None
    sink: "Write"
    """It fills the store."""
    can_be_bypassed = True
    """Whether the pass that fills it may feed its readers from the blocks in hand."""
    is_optional = False
    """Whether it need not be written at all if that pass feeds all its readers."""
    _opened: Source | None = None

    def __init__(self, layout: Layout) -> None:
        self.lay_out(layout)

    def lay_out(self, layout: Layout) -> None:
        self.layout, self.shape, self.dtype, self.chunks = layout, layout.shape, layout.dtype, layout.chunks

    @abstractmethod
    def open(self, run: Run, *content: Any) -> ZarrWriter | None:
        """Set its `place`, and give a writer, or None if an earlier run has stored this content."""

    @abstractmethod
    def seal(self, writer: ZarrWriter) -> None:
        """Make it an array that can be read, once every block is written."""

    @abstractmethod
    def is_whole(self) -> bool:
        """Whether it is as it was sealed. Chunks that are gone would be read as zeros."""

    def lacks_blocks(self, but_for_freed: bool) -> bool:
        """Whether blocks of it were freed. With `but_for_freed`, those that this run freed do not count."""
        return False

    def free(self) -> None:
        """Remove the files that this run has discarded, again if the store was written anew since."""

    def fingerprint(self) -> str | None:
        return self.opened().fingerprint()

    def inventory(self) -> Inventory | None:
        return self.opened().inventory()

    def fill_value(self) -> np.generic:
        return self.opened().fill_value()

    def opened(self) -> Source:
        assert self.place is not None
        if self._opened is None:
            source, self._watcher = self._source_at(self.place), Watcher()
            with self._watcher.taking_inventories():  # so that a chunk that goes away is not read as zeros
                source.fingerprint()
            self._opened = source
        return self._opened

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        self.opened().read(window, out, cache)

    def describe(self) -> dict[str, str]:
        return {}

    def _source_at(self, place: Place) -> Source:
        return open_source(place)

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers get the plain source."""
        return _itself, (self.opened(),)


class Scratch(Store):
    """An intermediate volume. In a run that can be resumed, its folder is named by what it holds."""

    def __init__(self, layout: Layout, can_be_bypassed: bool = False) -> None:
        super().__init__(layout)
        self.can_be_bypassed = self.is_optional = can_be_bypassed
        self._freed: set[str] = set()
        """The files that this run has freed."""
        self._token = ""
        self._counted = 0
        """The bytes of it that the run takes to be in scratch."""

    @property
    def is_held(self) -> bool:
        return self._counted > 0

    def count(self, run: Run, size: int) -> None:
        """Note that so many bytes of it are in scratch now, before compression."""
        run.count_scratch(size - self._counted)
        self._counted = size

    @property
    def decodes_whole_chunks(self) -> bool:
        return not can_be_packed(self.layout)

    def open(self, run: Run, *content: Any) -> ZarrWriter | None:
        layout = self.layout
        if self.place is None:
            self.place, self._is_kept = run.scratch_for(
                content, layout.chunks, layout.shards, can_be_packed(layout)
            )
            if self._is_kept and is_sound(
                self.place, run, self.is_whole, (self._marker() or {}).get("freed", ())
            ):
                self._token = provenance_of(self.place)["token"]
                return None
        # A power cut may undo blocks that are recorded as done, but a resumed run checks each of them.
        options: dict[str, Any] = {"durable": self._is_kept, "flushes": False, "resume": True}
        writer = (
            PackedWriter(self.place, layout, **options)
            if can_be_packed(layout)
            else ZarrWriter(self.place, self.shape, self.dtype, layout.chunks, layout.shards, **options)
        )
        check_reach(run.workers, [self.place / UNFINISHED], SCRATCH_FOLDER)
        return writer

    def seal(self, writer: ZarrWriter) -> None:
        writer.finish({"key": writer.folder.name, "token": writer.token})
        self._token, self._opened = self._token or writer.token, None

    def fingerprint(self) -> str | None:
        """It holds the writer's token, so what was made from a store that was lost is made again too."""
        return f"{self.place.name} {self._token}" if self.place and self._is_kept else None

    def is_whole(self) -> bool:
        assert self.place is not None
        if (marker := self._marker()) is not None:
            return bool(provenance_of(self.place)) and marker["rest"] == self._rest(marker["freed"])
        return read(self.place / UNFINISHED) is None and holds(self.place, self.place.name)

    def lacks_blocks(self, but_for_freed: bool) -> bool:
        marker = self._marker()
        return marker is not None and not (but_for_freed and self._freed.issuperset(marker["freed"]))

    def discard(self, run: Run, windows: Sequence[Window] | None = None) -> None:
        """Free the disk of these files of it, or of all, which no later pass reads.

        Its metadata stays, so that a later run can pass by it on the way to what was made from it.
        """
        voxels = math.prod(self.shape) if windows is None else sum(map(size_of, windows))
        self.count(run, max(self._counted - voxels * self.dtype.itemsize, 0))
        if self.place is None:
            return
        unit = self.layout.unit
        doomed = list(tiles(self.shape, unit) if windows is None else windows)
        self._freed |= {"/".join(["c", *map(str, block_index(window, unit))]) for window in doomed}
        if not self._is_kept and len(self._freed) == len(self.sink.only or doomed):
            remove_tree(self.place)
        else:
            self.free()

    def release(self, run: Run) -> None:
        """As `discard` of all, but a pass of this very run that reads it has it written again."""
        self.count(run, 0)
        if self.place is not None:
            self._remove(set(chunks_among(files(self.place), NESTED)))

    def free(self) -> None:
        self._remove(self._freed)

    def _remove(self, names: set[str]) -> None:
        if self.place and not names.issubset((marker := self._marker() or {"freed": []})["freed"]):
            freed = sorted(names.union(marker["freed"]))
            text = json.dumps({"freed": freed, "rest": self._rest(freed)})
            put(self.place / _DISCARDED, text.encode(), durable=self._is_kept)
            remove(self.place, freed)

    def _source_at(self, place: Place) -> Source:
        stored = super()._source_at(place)
        return PackedSource(stored, self.layout) if can_be_packed(self.layout) else stored

    def _marker(self) -> dict[str, Any] | None:
        """Which files were freed, in this run or in an earlier one, and a digest of the others."""
        try:
            found = json.loads((self.place and read(self.place / _DISCARDED)) or b"")
            return {"freed": list(map(str, found["freed"])), "rest": found["rest"]}
        except (KeyError, TypeError, ValueError):
            return None

    def _rest(self, freed: list[str]) -> str:
        assert self.place is not None
        gone = {*freed, _DISCARDED}
        listed = files(self.place)
        return digest(
            sorted((name, listed[name].size) for name in without_litter(listed) if name not in gone)
        )


def stores_in(*nodes: Node) -> list[Store]:
    sources = (step.source for step in in_order(*nodes) if isinstance(step, Stored))
    return list(dict.fromkeys(source for source in sources if isinstance(source, Store)))


def note_made(stores: Sequence[Store], run: Run) -> None:
    """Let the run's tags name these stores, which are filled, by their fingerprints."""
    if run.tags:
        run.tags.made |= {store: store.fingerprint() for store in stores if store not in run.tags.made}


def store_of(staged: Stored) -> Scratch:
    assert isinstance(staged.source, Scratch)
    return staged.source


def _itself(source: Source) -> Source:
    return source
