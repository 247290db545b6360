"""What the files of a zarr array tell: its fingerprint, how its chunks are named, and which of them exist."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.fingerprint import chunks_among, digest, encoding_of, metadata_of
from volmorph.storage.base.inventory import ChunkAbsentError, Inventory, Watch
from volmorph.storage.files.places import Place, chunks_home, files
from volmorph.storage.formats.zarr.chunk_files import NO_CHUNK
from volmorph.windows import Window, coarser, overlap, shape_of, within

FLAT_NAME = re.compile(r"[0-9]+(\.[0-9]+)+")
"""The name of a chunk in format 2, unless its indices are folders."""

_ANY_CHUNK = re.compile(r"(c|[0-9]+)([./][0-9]+)*")
_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}


def fingerprint(folder: Place, watch: Watch) -> str | None:
    """Digest an array's metadata and its chunks' names, sizes and times; None if those are unknown."""
    try:
        listed, metadata = files(folder), metadata_of(folder)
    except OSError:  # reading its chunks may be allowed, though listing them is not
        return None
    if metadata is None or not listed.keys() & {"zarr.json", ".zarray"}:
        return None
    kind, separator = encoding_of(metadata)
    chunks = chunks_among(listed, (kind, separator))
    if "zarr.json" not in listed and separator == "." and not chunks:
        chunks = chunks_among(listed, (kind, separator := "/"))
    if shape := tuple(metadata["shape"]):
        grid = metadata.get("chunk_grid", {}).get("configuration", {})
        unit = tuple(max(n, 1) for n in grid.get("chunk_shape") or metadata["chunks"])
        prefix = f"c{separator}" * (kind == "default")
        is_complete = (
            kind in ("default", "v2")
            and not metadata.get("storage_transformers")
            and chunks_home(folder) == folder
            and not any(_ANY_CHUNK.fullmatch(name) for name in listed.keys() - chunks.keys())
        )
        watch.offer(lambda: Inventory(shape, unit, chunks, separator, prefix, is_complete=is_complete))
    if not all(file.stamp for file in chunks.values()):
        return None
    return digest([{**metadata, "attributes": None}, sorted(chunks.items())])


def has_nested_chunks(folder: Path) -> bool:
    """Tell whether chunks of format 2 lie in folders. Its metadata did not say so before zarr-python 2.8."""
    found = False
    with os.scandir(folder) as entries:
        for entry in entries:
            if FLAT_NAME.fullmatch(entry.name):
                return False
            found = found or (entry.name.isdecimal() and entry.is_dir())
    return found


class Shards:
    """The shards of a local array, whose indexes say which chunks each of them holds."""

    def __init__(self, folder: Path, metadata: Any, settings: dict[str, Any]) -> None:
        self._folder, self._name_of = folder, metadata.encode_chunk_key
        self._chunks = tuple(settings["chunk_shape"])
        self._counts = tuple(s // c for s, c in zip(metadata.shards, self._chunks, strict=True))
        self._size = 16 * math.prod(self._counts)
        self._from_end = settings["index_location"] == "end"
        self._checksum_size = 4 * (len(settings["index_codecs"]) - 1)

    @classmethod
    def of(cls, folder: Path, metadata: Any) -> Shards | None:
        """Return None unless the array is sharded in the usual way: once, and with a plain index."""
        if not metadata.shards or len(metadata.codecs) > 1:
            return None
        settings = metadata.codecs[0].to_dict()["configuration"]
        is_plain = list(settings["index_codecs"]) in ([_LITTLE_ENDIAN], [_LITTLE_ENDIAN, {"name": "crc32c"}])
        return cls(folder, metadata, settings) if is_plain and not is_sharding(settings["codecs"]) else None

    def chunks_within(self, window: Window, inventory: Inventory) -> NDArray[np.bool_]:
        """Return a mask over the chunks of a window, which is true for those in the inventory's shards."""
        span, shards = coarser(window, self._chunks), coarser(window, inventory.unit)
        present = np.zeros(shape_of(span), bool)
        for offset in np.argwhere(inventory.within(window)).tolist():
            index = tuple(s.start + n for s, n in zip(shards, offset, strict=True))
            own = tuple(slice(i * n, (i + 1) * n) for i, n in zip(index, self._counts, strict=True))
            part = overlap(own, span)
            present[within(span, part)] = self._held(self._folder / self._name_of(index))[within(own, part)]
        return present

    def _held(self, shard: Path) -> NDArray[np.bool_]:
        """Return a mask of the chunks in a shard. tensorstore reports a damaged index when it reads them."""
        try:
            with shard.open("rb", buffering=0) as file:
                if self._from_end:
                    file.seek(max(file.seek(0, os.SEEK_END) - self._size - self._checksum_size, 0))
                index = file.read(self._size).ljust(self._size)
        except (FileNotFoundError, NotADirectoryError):
            raise ChunkAbsentError.of(shard) from None
        return np.asarray(np.frombuffer(index, "<u8")[::2] != NO_CHUNK).reshape(self._counts)


def is_sharding(codecs: Any) -> bool:
    return any(codec["name"] == "sharding_indexed" for codec in codecs)
