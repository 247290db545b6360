"""Files and folders inside a local zip file, which are read like those under a URL."""

import functools
import os
import struct
import threading
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from volmorph.storage.files.places import Url

_LOCAL_HEADER = struct.Struct("<26xHH")
"""A member's local header. It ends in the lengths of the name and the extra field, which follow it."""


@dataclass(frozen=True, repr=False)
class Zipped(Url):
    """A place in a zip file. Its `text` is the path inside the archive, and is empty at the top."""

    archive: Path

    def at(self, text: str) -> "Zipped":
        return Zipped(text.strip("/"), self.archive)

    def __str__(self) -> str:
        return str(self.archive / self.text)

    @property
    def protocol(self) -> str:
        return "zip"

    @property
    def is_top(self) -> bool:
        return not self.text

    def failure(self, error: Exception) -> OSError:
        # zipfile raises these for a password, and for a method of compression that it lacks.
        hint = "; unzip it with another program" * isinstance(error, RuntimeError)
        return OSError(f"{super().failure(error)}{hint}")

    def system(self) -> tuple["Archive", str]:
        facts = self.archive.stat()
        return _opened(self.archive, facts.st_ino, facts.st_size, facts.st_mtime_ns, os.getpid()), self.text


class Archive:
    """The part of an fsspec file system that reads. It keeps the file open, so no member can go missing."""

    async_impl = False

    def __init__(self, path: Path) -> None:
        self._zip, self._lock = zipfile.ZipFile(path), threading.Lock()
        # Some programs on Windows write backslashes.
        named = ((m.filename.replace("\\", "/").removeprefix("./"), m) for m in self._zip.infolist())
        self.members = {name.lstrip("/"): member for name, member in named if not name.endswith("/")}

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        if (member := self.members.get(path)) is None:
            raise FileNotFoundError(path)
        with self._lock:
            if start is None or member.compress_type != zipfile.ZIP_STORED or member.flag_bits & 1:
                return self._zip.read(member)[start:end]
            # zipfile's own `seek` reads all that it passes, which for a shard is most of it, every time.
            file: Any = self._zip.fp
            file.seek(member.header_offset)
            lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
            span = range(member.file_size)[start:end]
            file.seek(sum(lengths) + span.start, os.SEEK_CUR)
            return bytes(file.read(len(span)))

    def ls(self, path: str, detail: bool = False) -> list[str]:
        prefix = f"{path}/".lstrip("/")
        return sorted({n[len(prefix) :].partition("/")[0] for n in self.members if n.startswith(prefix)})

    def invalidate_cache(self) -> None:
        """There is nothing to forget: a file that has changed is opened as another archive."""


@functools.lru_cache(maxsize=4)
def _opened(path: Path, *state: int) -> Archive:
    """Read a zip file's directory once for each state of the file, and in each process."""
    return Archive(path)
