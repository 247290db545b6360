"""Writing a zarr array from many tasks at once."""

import io
import json
import math
import operator
import os
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from volmorph.storage.base.dtypes import SUPPORTED, is_supported
from volmorph.storage.base.fingerprint import (
    NESTED,
    PROVENANCE,
    Encoding,
    chunks_among,
    layout_digest,
    signed,
)
from volmorph.storage.base.manifest import ABSENT, MANIFEST, Checksums, Manifest
from volmorph.storage.base.tensorstore import cause_of, kvstore_at, require_usable
from volmorph.storage.files.paths import UNFINISHED
from volmorph.storage.files.places import (
    File,
    Place,
    Staging,
    Url,
    create,
    files,
    place_of,
    put,
    read,
    remove,
    remove_tree,
    sync_folder,
)
from volmorph.storage.files.requests import concurrently
from volmorph.storage.files.retry import retrying
from volmorph.storage.formats.zarr import codec
from volmorph.storage.formats.zarr.chunk_files import ChunkFiles, holds_data
from volmorph.windows import Shape, Window, ceil_div, coarser, shape_of, tiles

# Blosc counts bytes in an int32, and adds a header of 16.
_BLOSC_LIMIT = 2**31 - 1 - 16
_UPLOADS = 8
"""How many chunks of a block are uploaded at a time."""


class Layout:
    """The checked shape, dtype, chunks and shards of an array to be written."""

    shape: Shape
    dtype: np.dtype[Any]
    unit: Shape
    """The shape of one file, a shard or else a chunk, which exactly one task must own."""

    def __init__(self, shape: Shape, dtype: DTypeLike, chunks: Shape, shards: Shape | None = None) -> None:
        self.shape = tuple(map(operator.index, shape))
        self.dtype = np.dtype(dtype).newbyteorder("=")
        if not is_supported(self.dtype):
            raise TypeError(f"dtype {self.dtype} cannot be saved; use {SUPPORTED}")
        chunks = _lengths("chunks", chunks, self.shape)
        if math.prod(chunks) * self.dtype.itemsize > _BLOSC_LIMIT:
            raise ValueError(
                f"chunks={chunks} of {self.dtype} reach blosc's limit of 2 GiB; use smaller chunks"
            )
        if shards is not None:
            shards = _lengths("shards", shards, self.shape)
            if any(s % c for s, c in zip(shards, chunks, strict=True)):
                raise ValueError(f"shards={shards} must be a multiple of chunks={chunks} along every axis")
        self.chunks, self.shards, self.unit = chunks, shards, shards or chunks


class ZarrWriter(Layout):
    """Writes an array into an empty folder, which is no zarr array to anybody until `finish`.

    A writer can be shared by threads and pickled to workers. Unless `durable`, it skips fsync and checksums.
    Unless it `flushes`, its chunks are left to the system, and must be checked before a later run uses them.
    With `resume`, it goes on with what an earlier writer of the same array has left in the folder.
    Format 2 has no shards, no checksums and no `names` for its axes. A mask is compressed as bool is.
    """

    token: str
    """A random name for this attempt at the folder, so that another's records are never taken for its own."""

    def __init__(
        self,
        folder: Place,
        shape: Shape,
        dtype: DTypeLike,
        chunks: Shape,
        shards: Shape | None = None,
        *,
        durable: bool = True,
        flushes: bool = True,
        resume: bool = False,
        zarr_format: int = 3,
        names: Sequence[str] | None = None,
        is_mask: bool = False,
    ) -> None:
        super().__init__(shape, dtype, chunks, shards)
        self.folder, self._durable = place_of(folder), durable
        self._chunks_in, self._encoding = (
            (folder.chunks_in, folder.encoding) if isinstance(folder, Staging) else (self.folder, NESTED)
        )
        self._format, self._flushes = zarr_format, durable and flushes
        self._blosc = blosc = _blosc(is_mask or self.dtype == bool)
        if zarr_format == 2:
            self._encoding, self._metadata = ("v2", "/"), _metadata_2(self, blosc)
        else:
            self._metadata = _metadata(self, blosc, self._encoding, names)
        self.files = ChunkFiles(self._chunks_in, self._metadata)
        self._manifest: dict[str, Any] = {}
        self._listed: dict[str, File] | None = None
        """The files that `require` found, until `finish` has used them."""
        self.token = (read(self.folder / UNFINISHED) or b"").decode(errors="replace") if resume else ""
        self._is_resumed = len(self.token) == 16 and self.token.isalnum()
        if self._is_resumed:
            return
        if left := files(self.folder):
            if not resume:
                raise FileExistsError(f"folder {self.folder} is not empty")
            remove(self.folder, left) if isinstance(self.folder, Url) else remove_tree(self.folder)
        self.token = secrets.token_hex(8)
        put(self.folder / UNFINISHED, self.token.encode(), durable)

    def checked(self, window: Window) -> Checksums:
        """Read the files of a window whole, and return their checksums."""
        return self.files.checked(window)

    def keep_only(self, windows: Iterable[Window]) -> None:
        """Remove the files that an earlier writer has left, but for those of these windows.

        tensorstore reads a file at the array's edge before it replaces it, and would fail on a damaged one.
        """
        if self._is_resumed and isinstance(self._chunks_in, Path):
            doomed = self.files.present()
            for window in windows:
                doomed[coarser(window, self.unit)] = False
            remove(self._chunks_in, self.files.names(doomed))

    def write(self, window: Window, block: NDArray[Any]) -> Checksums:
        """Store `block`, which may be reused on return. Writing a window again does no harm.

        Returns the checksum of the file of each of its units, which is 0 unless the writer is durable. A
        unit that is all zeros has no file.
        """
        self._check_alignment(window)
        if block.shape != shape_of(window):
            raise ValueError(f"block has shape {block.shape}, but its window has shape {shape_of(window)}")
        block = block.astype(self.dtype, casting="equiv", copy=False)
        filled = _filled(block, self.unit)
        checksums = np.where(filled, 0, ABSENT)
        if not filled.any():  # `require` removes any file that an earlier writer has left there
            return checksums
        if self.dtype == bool and block.view(np.uint8).max() > 1:
            block = block.view(np.uint8) != 0
        self._check_marker()
        try:
            # Each request under a URL is tried again by itself.
            if isinstance(folder := self._chunks_in, Url):
                uploaded = self._upload(folder, window, block, filled)
                return uploaded if self._durable else checksums
            if self.shards is None and math.prod(self.chunks) * self.dtype.itemsize >= codec.LARGE_CHUNK:
                self._put(folder, window, block, filled)
            else:
                retrying(lambda: self._store(folder, window, block))
        except MemoryError:
            raise
        except Exception as error:  # tensorstore reports a full disk, say, as a ValueError.
            raise OSError(f"cannot write to {self._chunks_in}: {cause_of(error)}") from error
        # tensorstore makes a deleted folder anew without complaint.
        self._check_marker()
        for at, name in self.files.within(window) if self._durable else ():
            if filled[at]:
                checksums[at] = self.files.checksum(name)
                if checksums[at] < 0:
                    raise OSError(f"{self._chunks_in / name} was lost as soon as it was written; run again")
        return checksums

    def require(self, checksums: Checksums) -> None:
        """Make sure that just these units have files. A missing one would read as zeros, without a word.

        `finish` then puts the checksums into the manifest, and relies on the same listing.
        """
        listed = files(self.files.home)
        filled, found = checksums != ABSENT, self.files.among(listed)
        strays = [name for name, index in found.items() if not filled[index]]
        remove(self.files.home, strays)
        if lost := np.count_nonzero(filled) - (len(found) - len(strays)):
            raise OSError(f"{lost:,} files of {self.files.home} were deleted while it was written; run again")
        for name in strays:
            del listed[name]
        self._sync_folders_of(strays)
        self._listed = listed
        self._manifest = {MANIFEST: Manifest.of(self.unit, checksums).to_json()} if self._durable else {}

    def finish(
        self, provenance: dict[str, Any] | None = None, attributes: dict[str, Any] | None = None
    ) -> None:
        """Make the folder a zarr array. Call it once, after every write has returned."""
        self._check_marker()
        listed, self._listed = files(self._chunks_in) if self._listed is None else self._listed, None
        chunks = chunks_among(listed, self._encoding)
        if isinstance(self.folder, Path):
            remove(self.folder, listed.keys() - chunks.keys() - {UNFINISHED})  # drafts of killed workers
        self._sync_folders_of(listed)
        attributes = dict(attributes or {})
        if provenance:
            layout = layout_digest(self._metadata, chunks)
            attributes = signed(attributes | {PROVENANCE: {**provenance, "chunks": layout, **self._manifest}})
        last = put_metadata(self.folder, self._metadata, attributes, self._durable)
        postdate(self.folder / last, chunks)
        remove(self.folder, [UNFINISHED])
        if self._durable:
            sync_folder(self.folder)

    def _sync_folders_of(self, names: Iterable[str]) -> None:
        """Sync the folders that hold these files, since one that a power cut loses would read as zeros."""
        if self._flushes and isinstance(self.folder, Path):
            folders = {Path(parent) for parent in {name.rpartition("/")[0] for name in names}}
            for folder in folders.union(*(folder.parents for folder in folders)):
                sync_folder(self.folder / folder)

    def _store(self, folder: Path, window: Window, block: NDArray[Any]) -> None:
        import tensorstore as ts

        spec = {
            "driver": "zarr3" if self._format == 3 else "zarr",
            "kvstore": kvstore_at(folder, self._flushes),
            "metadata": self._metadata,
        }
        # Opening touches no file. A handle that ends with this call cannot keep anything of `block`,
        # so tensorstore may encode straight from it.
        store = ts.open(spec, open=True, assume_metadata=True).result()
        store[window].write(block, can_reference_source_data_indefinitely=True).result()

    def _put(self, folder: Path, window: Window, block: NDArray[Any], filled: NDArray[np.bool_]) -> None:
        """Write a block's chunks, encoding some while others are flushed. Each takes three times its size."""

        def put_one(unit: tuple[str, Window]) -> None:
            data = self._encoded(block, unit[1])
            retrying(lambda: put(folder / unit[0], data, self._flushes))

        require_usable(folder)
        concurrently(put_one, self._units(window, filled), min(max(filled.size // 3, 1), _UPLOADS))

    def _units(self, window: Window, filled: NDArray[np.bool_]) -> list[tuple[str, Window]]:
        """Return the name of each file of a block that is `filled`, and its window in the block."""
        units = zip(self.files.within(window), tiles(shape_of(window), self.unit), strict=True)
        return [(name, tile) for (at, name), tile in units if filled[at]]

    def _encoded(self, block: NDArray[Any], tile: Window) -> bytes:
        return codec.encoded(
            np.asarray(block[tile]), self.chunks, self.shards, self._blosc, self._format == 3
        )

    def _upload(
        self, folder: Url, window: Window, block: NDArray[Any], filled: NDArray[np.bool_]
    ) -> Checksums:
        """Encode and upload those units of a block that are `filled`, a few at a time.

        A late task of a stopped run has the same names for its chunks as the run that followed it. So an
        object is only ever created, and one that is in the way is removed only while the marker is ours.
        """

        def upload(unit: tuple[str, Window]) -> int:
            name, tile = unit
            data = self._encoded(block, tile)
            if not create(folder / name, data) and read(folder / name) != data:
                self._check_marker()
                remove(folder, [name])
                if not create(folder / name, data) and read(folder / name) != data:
                    raise OSError(f"something else is writing {folder / name}")
            return self.files.checksum_in(io.BytesIO(data))

        checksums = np.full(filled.shape, ABSENT)
        checksums[filled] = concurrently(upload, self._units(window, filled), _UPLOADS)
        return checksums

    def _check_alignment(self, window: Window) -> None:
        aligned = len(window) == len(self.shape) and all(
            0 <= s.start <= s.stop <= n and s.start % unit == 0 and (s.stop % unit == 0 or s.stop == n)
            for s, unit, n in zip(window, self.unit, self.shape, strict=True)
        )
        if not aligned:
            bounds = ", ".join(f"{s.start}:{s.stop}" for s in window)
            raise ValueError(
                f"window [{bounds}] is not aligned to the files of {self.unit} in an array of {self.shape}; "
                "tasks that share a chunk or shard would overwrite each other"
            )

    def _check_marker(self) -> None:
        if read(self.folder / UNFINISHED) != self.token.encode():
            raise FileNotFoundError(
                f"the output being written at {self.folder} is gone: it was deleted or already finished, "
                "or this worker does not see the same file system as the client. The output and the "
                "setting `scratch` must be paths that every worker reaches"
            )


def put_metadata(folder: Place, metadata: dict[str, Any], attributes: dict[str, Any], durable: bool) -> str:
    """Write an array's or a group's metadata. Return the name of the attributes' file, which comes last."""
    if metadata["zarr_format"] == 3:
        documents = {"zarr.json": {**metadata, "attributes": attributes}}
    else:
        documents = {".zarray" if "shape" in metadata else ".zgroup": metadata, ".zattrs": attributes}
    for name, document in documents.items():
        put(folder / name, json.dumps(document, indent=2).encode(), durable)
    return name


def postdate(metadata: Place, chunks: dict[str, File]) -> None:
    """Make a local array's metadata file no older than its chunks.

    A newer chunk is taken for a later change, but a worker's clock may just be ahead.
    """
    if isinstance(metadata, Path):
        newest = max((int(file.stamp) for file in chunks.values()), default=0)
        if newest > metadata.stat().st_mtime_ns:
            os.utime(metadata, ns=(newest, newest))


def _filled(block: NDArray[Any], unit: Shape) -> NDArray[np.bool_]:
    found = [holds_data(block, tile) for tile in tiles(block.shape, unit)]
    return np.array(found, bool).reshape(tuple(map(ceil_div, block.shape, unit)))


def _lengths(name: str, value: Iterable[int], shape: Shape) -> Shape:
    message = f"{name}={value!r} must be {len(shape)} positive integers, one for each axis of shape {shape}"
    try:
        lengths = tuple(map(operator.index, value))
    except TypeError:
        raise ValueError(message) from None
    if len(lengths) != len(shape) or any(n < 1 for n in lengths):
        raise ValueError(message)
    return lengths


def _metadata(
    layout: Layout, blosc: dict[str, Any], encoding: Encoding, names: Sequence[str] | None
) -> dict[str, Any]:
    shape, dtype, chunks, shards = layout.shape, layout.dtype, layout.chunks, layout.shards
    raw = {"name": "bytes", "configuration": {"endian": "little"}}
    # Without a checksum, blosc decodes a flipped bit to wrong voxels and no error.
    checksum = {"name": "crc32c"}
    settings = {**blosc, "typesize": dtype.itemsize, "blocksize": 0}
    codecs: list[Any] = [raw, {"name": "blosc", "configuration": settings}, checksum]
    if shards:
        sharding = {
            "chunk_shape": list(chunks),
            "codecs": codecs,
            "index_codecs": [raw, checksum],
            "index_location": "end",
        }
        codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(shards or chunks)}},
        "chunk_key_encoding": {"name": encoding[0], "configuration": {"separator": encoding[1]}},
        "fill_value": dtype.type(0).item(),
        "codecs": codecs,
        **({"dimension_names": list(names)} if names else {}),
        "attributes": {},
    }


def _metadata_2(layout: Layout, blosc: dict[str, Any]) -> dict[str, Any]:
    shuffle = codec.SHUFFLES[blosc["shuffle"]]
    return {
        "zarr_format": 2,
        "shape": list(layout.shape),
        "chunks": list(layout.chunks),
        "dtype": layout.dtype.newbyteorder("<").str,
        "compressor": {"id": "blosc", **blosc, "shuffle": shuffle, "blocksize": 0},
        "fill_value": layout.dtype.type(0).item(),
        "order": "C",
        "filters": None,
        "dimension_separator": "/",
    }


def _blosc(is_mask: bool) -> dict[str, Any]:
    # Grey data barely compresses, so speed decides; a mask shrinks several times more under zstd.
    if is_mask:
        return {"cname": "zstd", "clevel": 2, "shuffle": "bitshuffle"}
    return {"cname": "lz4", "clevel": 5, "shuffle": "shuffle"}
