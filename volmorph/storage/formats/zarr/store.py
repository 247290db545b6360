"""The store through which zarr-python reads a place. It calls a chunk absent only if that is so.

It imports zarr, so it is itself imported only where it is needed.
"""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Any

from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.core.sync import sync

from volmorph.storage.base.inventory import ChunkAbsentError, Inventory
from volmorph.storage.files.places import Place, Url, in_one_request, read
from volmorph.storage.files.retry import is_denial, refusal
from volmorph.storage.formats.zarr.listing import FLAT_NAME


class PlaceStore(Store):
    """A read-only zarr store over a folder, a URL or a zip file."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(
        self, place: Place, metadata: tuple[str, bytes] | None = None, inventory: Inventory | None = None
    ) -> None:
        """`metadata` is the name and the content of the file that made this place an array or a group."""
        super().__init__(read_only=True)
        self.place, self._metadata, self._inventory = place, metadata, inventory
        self._system: Any = None if isinstance(place, Path) else place.system()
        self.doubts = 0
        """How many keys were taken for absent on an answer that a server may also give to a stale token."""
        self.refused: str | None = None
        """What the server said of the last key that it refused in the way that it refuses absent ones."""
        self._separator: str | None = None
        self._absent_answer: object = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlaceStore) and self.place == other.place

    def __str__(self) -> str:
        return str(self.place)

    def require_in_reach(self) -> None:
        """Raise unless the metadata can still be read, which shows that absent keys were no general fault."""
        if self._metadata and read(self.place / self._metadata[0]) is None:
            raise OSError(f"{self.place} was deleted after it was opened, or is out of reach")

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if self._metadata and key == self._metadata[0]:
            return prototype.buffer.from_bytes(self._metadata[1])
        # In format 2 the indices may be folders though the metadata does not say so. The first chunk tells.
        is_flat = FLAT_NAME.fullmatch(key) and not (self._metadata and self._metadata[0] == "zarr.json")
        for separator in (self._separator or "./") if is_flat else ".":
            if (data := await self._found(key.replace(".", separator), byte_range)) is not None:
                self._separator = separator if is_flat else self._separator
                return prototype.buffer.from_bytes(data)
        if self._inventory and (index := re.findall("[0-9]+", key)) and self._inventory.has(map(int, index)):
            raise ChunkAbsentError.of(self.place / key.replace(".", self._separator or "."))
        return None

    async def _found(self, key: str, byte_range: ByteRequest | None) -> bytes | None:
        try:
            return await self._fetch(key, byte_range)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            self.doubts += isinstance(self.place, Url) and self.place.is_web
        except Exception as error:
            if isinstance(self.place, Path):
                raise
            if refusal(error) is None or refusal(error) != await self._answer_to_absent_keys():
                raise (self.place / key).failure(error) from error
            self.doubts += 1
            if not key.rpartition("/")[2].startswith((".z", "zarr.json")):
                self.refused = str(error) or type(error).__name__
        return None

    async def _answer_to_absent_keys(self) -> object:
        """Return the server's refusal of a key that cannot exist. A bucket that may not be listed has one."""
        if self._absent_answer is None:
            try:
                await self._fetch(f"absent-{secrets.token_hex(8)}", None)
            except FileNotFoundError:
                pass
            except Exception as error:
                self._absent_answer = refusal(error)
                if self._absent_answer is None:
                    assert isinstance(self.place, Url)
                    raise self.place.failure(error) from error
        return self._absent_answer

    async def _fetch(self, key: str, byte_range: ByteRequest | None) -> bytes:
        start: int | None = None
        end = None
        if isinstance(byte_range, RangeByteRequest):
            start, end = byte_range.start, byte_range.end
        elif byte_range is not None:
            start = -byte_range.suffix if isinstance(byte_range, SuffixByteRequest) else byte_range.offset
        if isinstance(self.place, Path):
            return await asyncio.to_thread(_read_local, self.place / key, start, end)
        system, root = self._system
        path = f"{root}/{key}" if root else key
        if start and start < 0 and self.place.service == "az":  # adlfs does not count from the end
            start = max(await asyncio.to_thread(system.size, path) + start, 0)
        if not system.async_impl:
            return bytes(await asyncio.to_thread(system.cat_file, path, start=start, end=end))
        request = system._cat_file(path, start=start, end=end, **in_one_request(system))
        return bytes(await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(request, system.loop)))

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, span) for key, span in key_ranges))

    async def exists(self, key: str) -> bool:
        return await self._found(key, None) is not None

    def has(self, key: str) -> bool:
        """Tell whether a key exists, outside zarr's event loop. It gets one byte, as HEAD may be refused."""
        if isinstance(self.place, Path):
            return (self.place / key).exists()
        return sync(self._found(key, RangeByteRequest(0, 1))) is not None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        """Yield nothing for a folder that the server does not list."""
        folder = self.place / prefix if prefix else self.place
        assert isinstance(folder, Url)
        try:
            paths = await asyncio.to_thread(folder.call, lambda system, path: system.ls(path, detail=False))
        except OSError as error:
            if not (isinstance(error, FileNotFoundError) or is_denial(error)):
                raise
            return
        for name in dict.fromkeys(path.rstrip("/").rpartition("/")[2] for path in paths):
            if name not in ("", ".", "..") and not (folder.is_web and re.search("[?#]", name)):
                yield name

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError("a store is listed one folder at a time")

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")


def _read_local(file: Path, start: int | None, end: int | None) -> bytes:
    with file.open("rb") as opened:
        span = range(opened.seek(0, 2))[start:end]
        opened.seek(span.start)
        return opened.read(len(span))
