"""One N5 dataset. N5 lists the fastest axis first, so all its lists are reversed here."""

from __future__ import annotations

import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.fingerprint import digest
from volmorph.storage.base.inventory import Inventory, Watch, open_strict, opened_for_run, read_present
from volmorph.storage.base.opening import is_count, reopening, require_same
from volmorph.storage.base.source import ChunkCache, Source
from volmorph.storage.base.tensorstore import open_chunked, read_chunked, require_usable
from volmorph.storage.files.places import files
from volmorph.storage.files.retry import retrying
from volmorph.storage.formats.datasets.n5_attributes import ATTRIBUTES, Attributes, attributes_of
from volmorph.storage.formats.datasets.n5_lz4 import read_lz4
from volmorph.windows import Window

if TYPE_CHECKING:
    import tensorstore as ts

_DTYPES = (*(f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64)), "float32", "float64")
_CODECS = ("raw", "gzip", "bzip2", "xz", "zstd", "blosc", "lz4")
_CONVERT = "open it in Fiji, and save it again as OME-Zarr or as N5 with gzip"


class N5Source(Source):
    """The stored numbers of a dataset, which is opened afresh for each run, as a `ZarrSource` is."""

    gridded = True

    def __init__(self, folder: Path) -> None:
        self._folder, self.place, self._key = folder, folder, uuid.uuid4().hex
        self._watch = Watch()
        metadata = _metadata(folder)
        self.shape, self.dtype = tuple(metadata["dimensions"][::-1]), np.dtype(metadata["dataType"])
        self.chunks, self._codec = tuple(metadata["blockSize"][::-1]), metadata["compression"]["type"]
        try:
            require_usable(folder)
        except ValueError as error:
            raise ValueError(f"cannot read {folder}: {error}; rename it") from error

    def fingerprint(self) -> str | None:
        listed = files(self._folder)
        if self.shape:
            self._watch.offer(lambda: Inventory(self.shape, self.chunks, listed, "/", order=-1))
        return digest(sorted(listed.items()))

    def inventory(self) -> Inventory | None:
        return self._watch.complete

    def describe(self) -> dict[str, str]:
        return {"format": "N5", "codecs": self._codec}

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        def read() -> None:
            opened = opened_for_run(cache, self._key, inventory, lambda: self._reopened(cache))
            (metadata, stores), name = opened, str(self._folder)
            if stores is None:
                read_lz4(self._folder, tuple(metadata["blockSize"][::-1]), window, out, inventory)
            elif inventory is None:
                read_chunked(stores[0], window, out, name)
            else:
                read_present(stores, inventory.within(window), self.chunks, window, out, name)

        inventory = self._watch.inventory
        if out.size:
            retrying(read)

    def _reopened(
        self, cache: ChunkCache | None
    ) -> tuple[Attributes, tuple[ts.TensorStore, ts.TensorStore] | None]:
        with reopening(self._folder):
            now = _metadata(self._folder)
            require_same((self.shape, self.dtype), (tuple(now["dimensions"][::-1]), now["dataType"]))
        if now["compression"]["type"] == "lz4":
            return now, None
        spec = {"metadata": now, "open": True, "assume_metadata": True}
        store, strict = (each("n5", self._folder, cache, **spec).T for each in (open_chunked, open_strict))
        return now, (store, strict)


def _metadata(folder: Path) -> Attributes:
    """Return only what decoding needs, since tensorstore refuses settings and attributes new to it."""
    (folder / ATTRIBUTES).stat()
    own = attributes_of(folder)
    # The first versions of N5 name the codec in `compressionType`.
    stated = own.get("compression", own.get("compressionType"))
    settings = stated if isinstance(stated, dict) else {"type": stated}
    shape, chunks, dtype, codec = *map(own.get, ("dimensions", "blockSize", "dataType")), settings.get("type")
    if own.get("codecs") or own.get("shardSize"):
        raise ValueError(
            f"{folder} has shards or a chain of codecs, which volmorph does not read; {_CONVERT}"
        )
    if not (
        isinstance(shape, list)
        and isinstance(chunks, list)
        and len(shape) == len(chunks)
        and all(map(is_count, shape + chunks))
        and all([*chunks, dtype, codec])
    ):
        raise ValueError(
            f"{folder} has damaged N5 metadata: dimensions={shape}, blockSize={chunks}, dataType={dtype!r}, "
            f"compression={stated!r}"
        )
    if dtype not in _DTYPES:
        raise ValueError(f"{folder} is not a volume: it holds {dtype!r}, not numbers")
    if own.get("isLabelMultiset"):
        raise ValueError(
            f"{folder} holds Paintera's label multisets, which volmorph does not read; export them as plain "
            "labels with `paintera-convert to-scalar`"
        )
    if codec not in _CODECS:
        raise ValueError(f"{folder} has the N5 codec {codec!r}, which volmorph does not read; {_CONVERT}")
    compression = {"type": codec}
    if codec == "gzip":
        compression["useZlib"] = bool(settings.get("useZlib"))
    elif codec == "blosc":  # tensorstore demands these, though each chunk has its own in its header.
        compression |= {"cname": "lz4", "clevel": 5, "shuffle": 0}
    return {"dimensions": shape, "blockSize": chunks, "dataType": dtype, "compression": compression}
