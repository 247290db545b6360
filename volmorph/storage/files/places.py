"""Reading, writing and listing small files, alike in a local folder and in an object store."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from volmorph.storage.files.paths import StrPath, absolute, is_url
from volmorph.storage.files.retry import http_status, retrying

T = TypeVar("T")

DRAFT = ".draft"
"""The suffix of a local file that is being written."""


@dataclass(frozen=True)
class Url:
    """A path in an object store, with a few of `Path`'s methods. Each process finds its own credentials."""

    text: str
    parents = ()
    """It has none to search, since the credentials may not reach above a URL."""

    def __truediv__(self, name: str) -> "Url":
        return Url(f"{self.text}/{name}")

    def __str__(self) -> str:
        return without_secrets(self.text)

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def parent(self) -> "Url":
        return Url(self.text.rpartition("/")[0])

    def exists(self) -> bool:
        return bool(self.call(lambda system, path: system.exists(path)))

    def is_file(self) -> bool:
        return bool(self.call(lambda system, path: system.isfile(path)))

    def call(self, action: Callable[[Any, str], T]) -> T:
        """Return `action(file system, path)`, retrying transient faults. Any failure is an OSError."""
        system, path = file_system(self.text)

        def afresh() -> T:
            system.invalidate_cache()
            return action(system, path)

        try:
            return retrying(afresh)
        except (FileNotFoundError, FileExistsError):
            raise
        except Exception as error:
            raise OSError(f"cannot use {self}: {str(error) or type(error).__name__}") from error


Place = Path | Url


@dataclass(frozen=True)
class Staging(Url):
    """An unfinished output under a URL: its metadata lies here, and its chunks in their final place."""

    chunks_in: Url
    encoding: tuple[str, str]
    prefix: str = ""
    """Comes before the number of each level of an image."""


def chunks_home(folder: Place) -> Place:
    """Return where the chunks or the levels of a folder lie."""
    return folder.chunks_in if isinstance(folder, Staging) else folder


class File(NamedTuple):
    size: int
    stamp: int | str
    """The modification time in nanoseconds, or an object's tag and time."""


def place_of(path: "StrPath | Url") -> Place:
    if isinstance(path, Url):
        return path
    text = os.fspath(path)
    if is_url(text) and not text.startswith("file://"):
        return Url(text.rstrip("/"))
    return absolute(text.removeprefix("file://"))


def without_secrets(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*:[^/]*@|\?.*", "", url)


def file_system(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        found: tuple[Any, str] = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        hint = "; install volmorph's s3 extra" if url.startswith("s3") else ""
        raise ValueError(f"cannot use {without_secrets(url)}: {error}{hint}") from error
    return found


def read(file: Place) -> bytes | None:
    """Return a file's bytes, or None if there is no such file."""
    try:
        return (
            retrying(file.read_bytes)
            if isinstance(file, Path)
            else file.call(lambda fs, path: fs.cat_file(path))
        )
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def read_with(file: Place, parse: Callable[[Any], T]) -> T:
    """Return what `parse` makes of the open file, which need not fit in memory."""

    def parsed(opened: Any) -> T:
        with opened:
            return parse(opened)

    if isinstance(file, Path):
        return parsed(file.open("rb"))
    return file.call(lambda system, path: parsed(system.open(path, "rb")))


def put(file: Place, data: bytes, durable: bool = False, drafts: Place | None = None) -> None:
    """Write a file so that it appears whole or not at all, making a local one's folders.

    A kill may leave a local file's draft behind, in the folder `drafts` or else beside it.
    """
    if isinstance(file, Url):
        file.call(lambda fs, path: fs.pipe_file(path, data))
        return
    draft = Path(str(drafts or file.parent), f".{secrets.token_hex(8)}{DRAFT}")
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("xb") as opened:
            opened.write(data)
            opened.flush()
            if durable:
                os.fsync(opened.fileno())
        draft.replace(file)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, f"cannot write {file}: {error.strerror}") from error
    if durable:
        sync_folder(file.parent)


def create(file: Url, data: bytes) -> bool:
    """Write an object only if there is none, and tell whether it was written."""
    try:
        file.call(lambda system, path: system.pipe_file(path, data, mode="create"))
    except OSError as error:
        if isinstance(error, FileExistsError) or http_status(error) == HTTPStatus.PRECONDITION_FAILED:
            return False
        raise
    return True


def files(folder: Place) -> dict[str, File]:
    """List a folder's files at any depth, by their relative names. A missing folder has none."""
    if isinstance(folder, Url):
        return folder.call(_objects)
    found, waiting = {}, [(os.fspath(folder), "")]
    while waiting:
        path, prefix = waiting.pop()
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(path) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if entry.is_dir():
                        waiting.append((entry.path, f"{prefix}{entry.name}/"))
                    else:
                        facts = entry.stat()
                        found[prefix + entry.name] = File(facts.st_size, facts.st_mtime_ns)
    return found


def remove(folder: Place, names: Iterable[str]) -> None:
    """Delete the named files of a folder, skipping those that are not there."""
    if isinstance(folder, Path):
        for name in names:
            (folder / name).unlink(missing_ok=True)
    elif doomed := list(names):
        folder.call(lambda fs, path: _remove_objects(fs, [f"{path}/{name}" for name in doomed]))


def remove_tree(folder: Place) -> None:
    """Delete a folder and ignore failures, since this also runs while an error is being handled."""
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            remove(folder, files(folder))


def sync_folder(folder: Place) -> None:
    """Make the names in `folder` survive a power cut, where the system can."""
    if isinstance(folder, Url):
        return
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        pass  # Windows and some network file systems cannot sync a folder.


def size_and_time(file: Place) -> list[Any]:
    """Return a file's size, followed by its modification time or an object's tags."""
    if isinstance(file, Path):
        facts = file.stat()
        return [facts.st_size, facts.st_mtime_ns]
    found = file.call(lambda system, path: system.info(path))
    return [found["size"], *_tags_of(found)]


def _tags_of(facts: dict[str, Any]) -> list[str]:
    """Pick out the facts about an object that change whenever it is written."""
    tags = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created")
    return [str(facts[tag]) for tag in tags if facts.get(tag)]


def _objects(system: Any, path: str) -> dict[str, File]:
    try:
        listed = system.find(path, detail=True)
    except FileNotFoundError:
        return {}
    return {
        name[len(path) + 1 :]: File(facts["size"], " ".join(_tags_of(facts)))
        for name, facts in listed.items()
        if name.startswith(f"{path}/") and facts["type"] == "file" and not name.endswith("/")
    }


def _remove_objects(system: Any, paths: list[str]) -> None:
    from concurrent.futures import ThreadPoolExecutor

    def remove_one(path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            system.rm_file(path)

    # One by one, because `rm` would read brackets and stars in a name as a pattern.
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(remove_one, paths))
