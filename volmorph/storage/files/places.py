"""Reading, writing and listing small files, alike in a local folder and in an object store."""

import contextlib
import functools
import inspect
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from volmorph.storage.files.paths import StrPath, absolute, is_url
from volmorph.storage.files.requests import concurrently
from volmorph.storage.files.retry import http_status, is_denial, retrying

T = TypeVar("T")

DRAFT = ".draft"
"""The suffix of a local file that is being written."""

_SERVICES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "abfs": "az", "abfss": "az"}
_ANONYMOUS: dict[str | None, dict[str, Any]] = {
    "s3": {"anon": True},
    "gs": {"token": "anon"},
    "az": {"anon": True},
}
"""The options with which s3fs, gcsfs and adlfs send no credentials."""


@dataclass(frozen=True, repr=False)
class Url:
    """A path in an object store or on the web, with a few of `Path`'s methods.

    Each process finds its own credentials, except those that were part of a web address.
    """

    text: str
    secret: tuple[str, str] = field(default=("", ""), compare=False, kw_only=True)
    """The user with the password, and the query, of a web address. With new ones it is the same place."""
    is_anonymous: bool = field(default=False, compare=False, kw_only=True)
    parents = ()
    """A URL has no parents to search, since the credentials may not reach above it."""

    def at(self, text: str) -> "Url":
        """Return another path that is reached in the same way."""
        return Url(text, secret=self.secret, is_anonymous=self.is_anonymous)

    def __truediv__(self, name: str) -> "Url":
        return self.at(f"{self.text}/{name}")

    def __str__(self) -> str:
        return without_secrets(self.text)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def parent(self) -> "Url":
        return self.at(self.text.rpartition("/")[0])

    @property
    def is_top(self) -> bool:
        """Whether it is a bucket or a host, above which there is nothing to ask."""
        return "/" not in self.text.partition("://")[2]

    @property
    def protocol(self) -> str:
        return self.text.partition("://")[0]

    @property
    def is_web(self) -> bool:
        return self.protocol in ("http", "https")

    @property
    def service(self) -> str | None:
        return _SERVICES.get(self.protocol)

    def system(self) -> tuple[Any, str]:
        """Return its fsspec file system, and its path in that."""
        import fsspec

        try:
            if self.is_web:
                from volmorph.storage.files.web import WebFileSystem

                return WebFileSystem(*self.secret), self.text
            options = _ANONYMOUS[self.service] if self.is_anonymous else {}
            found: tuple[Any, str] = fsspec.core.url_to_fs(self.text, **options)
        except (ImportError, ValueError) as error:
            extra = "web" if self.is_web else "s3" if self.service == "s3" else None
            hint = f"; install volmorph's {extra} extra" if extra else ""
            raise ValueError(f"cannot use {self}: {error}{hint}") from error
        return found

    def failure(self, error: Exception) -> OSError:
        """Return the error to raise for that of a file system."""
        hint = "; check the path, and that the token in the URL is valid" * (self.is_web and is_denial(error))
        return OSError(f"cannot use {self}: {str(error) or type(error).__name__}{hint}")

    def exists(self) -> bool:
        return bool(self.call(lambda system, path: system.exists(path)))

    def is_file(self) -> bool:
        return bool(self.call(lambda system, path: system.isfile(path)))

    def call(self, action: Callable[[Any, str], T]) -> T:
        """Return `action(file system, path)`, retrying transient faults. Any failure is an OSError."""
        system, path = self.system()

        def afresh() -> T:
            system.invalidate_cache()
            return action(system, path)

        try:
            return retrying(afresh)
        except (FileNotFoundError, FileExistsError):
            raise
        except Exception as error:
            raise self.failure(error) from error


Place = Path | Url


@dataclass(frozen=True, repr=False)
class Staging(Url):
    """An unfinished output under a URL: its metadata lies here, and its chunks in their final place."""

    chunks_in: Url
    encoding: tuple[str, str]
    prefix: str = ""
    """The text before the number in the name of each level of an image."""


def chunks_home(folder: Place) -> Place:
    """Return where the chunks or the levels of a folder lie."""
    return folder.chunks_in if isinstance(folder, Staging) else folder


class File(NamedTuple):
    """The size and the stamp of a listed file."""

    size: int
    stamp: int | str
    """The modification time in nanoseconds, or an object's tag and time."""


def place_of(path: "StrPath | Url") -> Place:
    """Return the absolute path or the URL that a user's path names, with any secret split off."""
    if isinstance(path, Url):
        return path
    text = os.fspath(path)
    if re.match("(?i)file:/", text):
        return absolute(_path_in(text))
    if web := re.fullmatch(r"(?is)(https?)://(?:([^/?#]*)@)?([^?#]*)(?:\?([^#]*))?(?:#.*)?", text):
        protocol, user, rest, query = web.groups("")
        return Url(f"{protocol.lower()}://{rest.rstrip('/')}", secret=(user, query))
    return Url(text.rstrip("/")) if is_url(text) else absolute(text)


def _path_in(uri: str, is_windows: bool = os.name == "nt") -> str:
    """Return the local path that a `file:` URI names. "?" and "#" are taken as part of the name."""
    parts = re.fullmatch("(?s).{5}(?://([^/]*))?(.*)", uri)
    assert parts is not None
    host, literal = parts.groups("")
    path = unquote(literal, errors="surrogateescape")
    if host.lower() == "localhost":
        host = ""
    if drive := re.fullmatch(r"(?s)/?([A-Za-z])[:|]([/\\].*)", host + path):
        if not is_windows:
            raise ValueError(f"{uri} names a drive of Windows; give a path on this machine")
        return f"{drive[1]}:{drive[2]}"
    if host and is_windows:
        return f"//{host}{path}"
    if not host and not path:
        raise ValueError(f"{uri} names no file")
    # Many people put "file://" before a path as it is, even before a relative one.
    if host and path and not os.path.lexists(os.path.expanduser(host)):
        raise ValueError(f"{uri} names the machine {host}; write file:///an/absolute/path, or just the path")
    return host + (literal if os.path.lexists(host + literal) and not os.path.lexists(host + path) else path)


def without_secrets(url: str) -> str:
    """Return a URL without its password and its query, and a web address without its user too."""
    url = re.sub(r"(?i)^(https?://)[^/?#]*@", r"\1", url)
    return url if re.match("(?i)file:/", url) else re.sub(r"(?s)(?<=://)[^/]*:[^/]*@|\?.*", "", url)


def read(file: Place) -> bytes | None:
    """Return a file's bytes, or None if there is no such file."""
    try:
        return (
            retrying(file.read_bytes)
            if isinstance(file, Path)
            else file.call(lambda fs, path: fs.cat_file(path, **in_one_request(fs)))
        )
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def in_one_request(system: Any) -> dict[str, Any]:
    """Return the options with which a file system gets an object without first asking for its size."""
    kind: Any = type(system)
    return {"max_concurrency": 1} if _reads_in_parts(kind) else {}


@functools.cache
def _reads_in_parts(kind: Any) -> bool:
    is_s3 = "s3" in getattr(kind, "protocol", ()) and hasattr(kind, "_cat_file")
    return is_s3 and "max_concurrency" in inspect.signature(kind._cat_file).parameters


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
        if folder.is_web:
            raise OSError(f"cannot list {folder}: a web server's index, if it has one, need not be complete")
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


def top_names(folder: Url) -> set[str]:
    """List the objects and the folders that lie directly in a folder, which may take far fewer requests."""
    try:
        paths = folder.call(lambda system, path: system.ls(path, detail=False))
    except FileNotFoundError:
        return set()
    return {path.rstrip("/").rpartition("/")[2] for path in paths}


def remove(folder: Place, names: Iterable[str]) -> None:
    """Delete the named files of a folder, skipping those that are not there."""
    if isinstance(folder, Path):
        paths = [folder / name for name in names]
        # Freeing a large file waits for the disk or the server.
        concurrently(functools.partial(Path.unlink, missing_ok=True), paths, min(1 + len(paths) // 16, 16))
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
    def remove_one(path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            system.rm_file(path)

    # One by one, because `rm` would read brackets and stars in a name as a pattern.
    if len(paths) == 1:  # also from within another request, and while the interpreter shuts down
        remove_one(paths[0])
    else:
        concurrently(remove_one, paths, 16)
