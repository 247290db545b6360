"""Opening an HDF5 file, and looking things up in it."""

import contextlib
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.storage.base.opening import RefusalError, library, parsing

KIND = "an HDF5 file"

_MOST_LINKS = 16
"""How many links in a row HDF5 follows."""


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    h5py = library("h5py", "h5py", path)
    with contextlib.suppress(ImportError):
        importlib.import_module("hdf5plugin")  # registers blosc, lz4, bitshuffle and more
    with parsing(path, KIND):
        file = _open(h5py, path)
    with file:
        yield file


def _open(h5py: Any, path: Path) -> Any:
    """Open with a lock if the file system has them, since only a lock shows that a writer is at work."""
    for locking in (None, False):
        try:
            return h5py.File(path, "r", locking=locking)
        except BlockingIOError as error:
            raise BlockingIOError(
                error.errno, f"{path} is locked by a program that writes to it; close it there"
            ) from error
        except OSError as error:
            if "already open for write" in str(error):
                raise RefusalError(
                    "is marked as being written; wait for its writer, or clear the mark with "
                    "`h5clear -s` if that has died"
                ) from error
            if not any(words in str(error) for words in ("unable to lock", "file locking")):
                raise
            cause = error
    raise RefusalError(f"cannot be locked; set HDF5_USE_FILE_LOCKING=FALSE ({cause})")


def member(group: Any, name: str) -> Any:
    """Return a group or a dataset, or None. A link to another file that leads nowhere is refused."""
    node = found(group, name)
    if node is None and (link := broken_link(group, name)):
        raise RefusalError(f"links {name} to {link}, which does not exist or cannot be opened")
    return node


def found(group: Any, name: str) -> Any:
    """Return a group or a dataset, or None if it is absent or its link leads nowhere."""
    with contextlib.suppress(KeyError, RuntimeError):  # The latter is a circle of links.
        return group[name.encode(errors="surrogateescape")]
    return None


def broken_link(group: Any, name: str, most: int = _MOST_LINKS) -> str | None:
    """Return the target of the external link at which the way to `name` ends, if it ends at one."""
    group = group["/"] if name.startswith("/") else group
    for step in filter(None, name.split("/")):
        if not hasattr(group, "keys") or not most:
            return None
        if (node := found(group, step)) is None:
            link = group.get(step, getlink=True)
            if hasattr(link, "filename"):
                return f"{link.filename}/{link.path.lstrip('/')}"
            return broken_link(group, link.path, most - 1) if hasattr(link, "path") else None
        group = node
    return None


def text_of(value: Any) -> str:
    """Return an attribute as text, or "" for None. Imaris stores text as an array of single characters."""
    items = [] if value is None else np.ravel(value).tolist()
    if all(isinstance(item, bytes) for item in items):
        return b"".join(items).decode(errors="replace").strip()
    return "".join(map(str, items)).strip()
