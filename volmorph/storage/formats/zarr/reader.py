"""Reading zarr arrays: zarr-python for the metadata, and tensorstore for the chunks where it can."""

from __future__ import annotations

import contextlib
import itertools
import pickle
import sys
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph import config
from volmorph.calibration import Calibration
from volmorph.storage.base.dtypes import is_supported, native
from volmorph.storage.base.fingerprint import CALIBRATION, PROVENANCE, digest
from volmorph.storage.base.inventory import (
    ChunkAbsentError,
    Inventory,
    Watch,
    open_strict,
    opened_for_run,
    read_present,
)
from volmorph.storage.base.manifest import Manifest
from volmorph.storage.base.opening import state_of
from volmorph.storage.base.source import ChunkCache, Source
from volmorph.storage.base.tensorstore import open_chunked, read_chunked
from volmorph.storage.files.archive import Zipped
from volmorph.storage.files.paths import absolute
from volmorph.storage.files.places import Place, Url
from volmorph.storage.files.retry import is_transient, retrying
from volmorph.storage.formats.zarr.listing import Shards, fingerprint, has_nested_chunks, is_sharding
from volmorph.storage.formats.zarr.losses import loss_in, loss_within, report_loss
from volmorph.storage.formats.zarr.nodes import format_at, open_node
from volmorph.storage.formats.zarr.ome_reader import calibration_around
from volmorph.storage.formats.zarr.whole_chunks import WholeChunks
from volmorph.warning import warn
from volmorph.windows import Shape, Window, ceil_div, whole

if TYPE_CHECKING:
    import tensorstore as ts
    import zarr
    from zarr.storage import StorePath


def is_zarr_array(x: object) -> bool:
    # Nobody can hold a zarr array before zarr is imported.
    return isinstance(x, getattr(sys.modules.get("zarr"), "Array", ()))


def zarr_source(array: zarr.Array[Any]) -> Source:
    """Return a source for an open zarr array, in any store."""
    return ZarrSource(array).told()


class _Opened(NamedTuple):
    """An open array, with each of the ways to read its chunks that applies to it."""

    array: zarr.Array[Any]
    store: ts.TensorStore | None = None
    strict: ts.TensorStore | None = None
    """During a run, a twin of `store` for which an absent chunk is an error."""
    shards: Shards | None = None
    whole_chunks: WholeChunks | None = None
    """During a run, a faster way for reads that share no cache."""
    manifest: Manifest | None = None
    """The manifest that each read is checked against. It is None in a run, which checks all files at once."""


class ZarrSource(Source):
    """A zarr array. It is opened afresh for each run, as it may have been saved over."""

    gridded = True

    def __init__(
        self, array: zarr.Array[Any], place: Place | None = None, calibration: Calibration | None = None
    ) -> None:
        import zarr

        self._location: Place | StorePath = place if isinstance(place, Url) else array.store_path
        # A subclass may keep its bytes in a way that tensorstore knows nothing of.
        if type(array.store) is zarr.storage.LocalStore:
            self._location = place = absolute(array.store.root.absolute() / array.path)
        self.place = place.archive if isinstance(place, Zipped) else place
        self._name = str(place or self._location)
        if array.dtype.kind not in "biufc":
            raise ValueError(f"{self._name} is not a volume: it holds {array.dtype}, not numbers")
        try:
            self.shape, self.dtype, self.chunks = _grid(array)
        except NotImplementedError as error:
            raise ValueError(f"{self._name} has chunks of varying size; rechunk it evenly") from error
        self.shards = array.shards
        self.calibration = calibration or _calibration(array, place)
        self._description = _describe(array)
        self._key, self._watch = uuid.uuid4().hex, Watch()
        self._is_nested = (
            isinstance(self._location, Path) and _is_flat(array) and has_nested_chunks(self._location)
        )
        self._missing_chunks: str | None = None
        """On a worker, the client's setting."""

    def __getstate__(self) -> bytes:
        import zarr

        store = getattr(self._location, "store", None)
        # Unpickling reopens the zip file in the same mode, and mode "w" empties it.
        if isinstance(store, zarr.storage.ZipStore) and not store.read_only:
            raise TypeError(
                f"{store.path} is open for writing; reopen it with mode='r' to send it to workers"
            )
        return pickle.dumps({**self.__dict__, "_missing_chunks": self._reaction()})

    def __setstate__(self, state: bytes) -> None:
        # zarr's modules import each other. If one thread of a worker starts with `zarr` while another
        # starts with a store's module, one of them finds a module half made. So all start with `zarr`.
        import zarr  # noqa: F401

        self.__dict__.update(pickle.loads(state))

    def fingerprint(self) -> str | None:
        if isinstance(self._location, Zipped):
            with contextlib.suppress(OSError):
                return digest([self._location.text, state_of(self._location.archive)])
            return None
        return None if self.place is None else fingerprint(self.place, self._watch)

    def inventory(self) -> Inventory | None:
        return self._watch.complete

    def fill_value(self) -> np.generic:
        inventory = self._watch.inventory
        opened = retrying(
            lambda: opened_for_run(None, self._key, inventory, lambda: self._open(None, inventory))
        )
        stated = opened.array.fill_value
        value: np.generic = np.array(0 if stated is None else stated, self.dtype).flat[0]
        return value

    def loss(self) -> str | None:
        """Name the chunks that it has lost since volmorph wrote it, if a run has taken its inventory."""
        if (inventory := self._watch.inventory) is None or self.place is None:
            return None
        return loss_in(self.place, inventory.within(whole(self.shape)))

    def describe(self) -> dict[str, str]:
        return dict(self._description)

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        if out.size:
            retrying(lambda: self._read(window, out, cache))

    def _read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None) -> None:
        inventory = self._watch.inventory
        opened = opened_for_run(cache, self._key, inventory, lambda: self._open(cache, inventory))
        if not self._read_with_tensorstore(opened, inventory, window, out):
            self._read_with_zarr(opened.array, window, out)
        if opened.manifest and (loss := loss_within(opened.array, opened.manifest, window, out)):
            report_loss(loss, self._reaction())

    def _open(self, cache: ChunkCache | None, inventory: Inventory | None) -> _Opened:
        opened = self._reopened(cache, inventory)
        if inventory or not isinstance(self._location, Path | Url):
            return opened
        array = opened.array
        manifest = Manifest.found_in(array.attrs.get(PROVENANCE))
        is_own = manifest and (manifest.unit, manifest.present.ndim) == (
            array.shards or array.chunks,
            array.ndim,
        )
        return opened._replace(manifest=manifest) if is_own and is_supported(self.dtype) else opened

    def _reopened(self, cache: ChunkCache | None, inventory: Inventory | None) -> _Opened:
        import zarr

        from volmorph.storage.formats.zarr.store import PlaceStore

        location = self._location
        try:
            if isinstance(location, Path):
                array = zarr.open_array(location, mode="r", zarr_format=format_at(location))
            elif isinstance(location, Url):
                if not is_zarr_array(array := open_node(location, inventory)):
                    raise ValueError("it is a group")
            else:
                # With no mode, as not every store can be reopened read-only, and no creating either.
                array = zarr.Array(zarr.core.sync.sync(zarr.AsyncArray.open(location, zarr_format=None)))
        except FileNotFoundError as error:
            # Its chunks would read as the fill value.
            raise FileNotFoundError(f"{self._name} was deleted after it was opened") from error
        except ValueError as error:
            raise OSError(f"{self._name} has changed since it was opened: {error}") from error
        shape, dtype, chunks = _grid(array)
        if (shape, dtype, chunks) != (self.shape, self.dtype, self.chunks):
            raise OSError(
                f"{self._name} has changed since it was opened, from {self.shape} {self.dtype} in chunks of "
                f"{self.chunks} to {shape} {dtype} in chunks of {chunks}; open it again"
            )
        if not isinstance(location, Path):
            return _Opened(array)
        metadata: Any = array.metadata
        path = zarr.storage.StorePath(PlaceStore(location, inventory=inventory))
        array = zarr.Array(zarr.AsyncArray(metadata, path))
        changes = {"metadata": {"dimension_separator": "/"}} if self._is_nested and _is_flat(array) else {}
        driver = "zarr3" if metadata.zarr_format == 3 else "zarr"
        try:
            store = open_chunked(driver, location, cache, **changes)
        except (ValueError, NotImplementedError):
            return _Opened(array)  # it has a codec, a filter or a field that tensorstore lacks
        if inventory is None:
            return _Opened(array, store)
        is_sharded = metadata.zarr_format == 3 and is_sharding(codec.to_dict() for codec in metadata.codecs)
        shards = Shards.of(location, metadata) if is_sharded else None
        if is_sharded and shards is None:
            return _Opened(array)  # only zarr-python can then tell an absent shard from an empty chunk
        direct = (
            WholeChunks.of(location, array) if cache and not cache.size and inventory.is_complete else None
        )
        return _Opened(array, store, open_strict(driver, location, cache, **changes), shards, direct)

    def _read_with_tensorstore(
        self, opened: _Opened, inventory: Inventory | None, window: Window, out: NDArray[Any]
    ) -> bool:
        """Fill `out`, or return False if the chunks are sound but only zarr-python reads them."""
        if opened.store is None:
            return False
        try:
            if inventory is None or opened.strict is None:
                read_chunked(opened.store, window, out, self._name)
            else:
                shards = opened.shards
                present = shards.chunks_within(window, inventory) if shards else inventory.within(window)
                if opened.whole_chunks and present.all() and opened.whole_chunks.read(window, out):
                    return True
                read_present((opened.store, opened.strict), present, self.chunks, window, out, self._name)
        except OSError as error:
            if "Invalid bool value" in str(error):
                return False
            raise
        return True

    def _read_with_zarr(self, array: zarr.Array[Any], window: Window, out: NDArray[Any]) -> None:
        store: Any = array.store
        doubts = store.doubts if isinstance(self._location, Url) else None
        try:
            voxels = np.asarray(array[window])
        except (MemoryError, ChunkAbsentError):
            raise
        except Exception as error:  # Each codec raises its own kind, and none names the chunk.
            key = None if is_transient(error) else _unreadable_chunk(array, window)
            name = f"the chunk {self._name}/{key}" if key else self._name
            raise OSError(f"cannot read {name}: {error}") from error
        if doubts is not None and store.doubts != doubts:
            store.require_in_reach()
            if store.refused:
                self._report_refusal(store.refused)
        out[...] = voxels.view(np.uint8) != 0 if self.dtype == bool else voxels

    def _report_refusal(self, answer: str) -> None:
        fault = (
            f"some chunks of {self._name} are refused ({answer}). Its server says the same of files that do "
            "not exist, so they"
        )
        if self._reaction() == "error":
            raise OSError(f"{fault} may never have been written; to read them so, set missing_chunks='warn'")
        warn(f"{fault} are taken as never written, and read as the fill value")

    def _reaction(self) -> str:
        return str(self._missing_chunks or config.get("missing_chunks"))


def _is_flat(array: zarr.Array[Any]) -> bool:
    """Tell whether the metadata is of format 2, and does not say that chunks lie in folders."""
    return array.ndim > 1 and getattr(array.metadata, "dimension_separator", None) == "."


def _calibration(array: zarr.Array[Any], place: Place | None) -> Calibration | None:
    """Return the array's own calibration, or else that of its image, or else its axes' names alone."""
    own = Calibration.from_json(array.attrs.get(CALIBRATION), array.ndim)
    if found := own or calibration_around(array, place):
        return found
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return Calibration.stated(names) if isinstance(names, list | tuple) and len(names) == array.ndim else None


def _grid(array: zarr.Array[Any]) -> tuple[Shape, np.dtype[Any], Shape]:
    return tuple(array.shape), native(array.dtype), tuple(max(n, 1) for n in array.chunks)


def _unreadable_chunk(array: zarr.Array[Any], window: Window) -> str | None:
    """Return the key of the first chunk or shard in `window` that fails when read alone."""
    unit = array.shards or array.chunks
    spans = [range(s.start // n, ceil_div(s.stop, n)) for s, n in zip(window, unit, strict=True)]
    for index in itertools.product(*spans):
        part = zip(index, unit, window, strict=True)
        try:
            array[tuple(slice(max(i * n, s.start), min((i + 1) * n, s.stop)) for i, n, s in part)]
        except Exception:
            return array.metadata.encode_chunk_key(index)
    return None


def _describe(array: zarr.Array[Any]) -> dict[str, str]:
    facts = {"format": f"zarr {array.metadata.zarr_format}"}
    if array.shards:
        facts["shards"] = str(array.shards)
    facts["codecs"] = ", ".join(map(_codec_name, (*array.filters, *array.compressors))) or "none"
    return facts


def _codec_name(codec: Any) -> str:
    if hasattr(codec, "to_dict"):
        entry = codec.to_dict()
        name, settings = entry["name"], entry.get("configuration", {})
    else:
        name, settings = codec.codec_id, codec.get_config()
    return f"{name}-{settings['cname']}" if "cname" in settings else str(name)
