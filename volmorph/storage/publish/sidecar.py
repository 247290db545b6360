"""Keeping `NAME.provenance.json` true while the file beside it is replaced, though that takes two steps.

The old provenance is moved into the workspace, where the new one waits too, and the file is replaced. For
that moment it has none. After a kill, the next holder of the lock moves back whichever belongs to the file.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from volmorph.storage.base.manifest import crc32c
from volmorph.storage.files.places import Place, put, read, remove, size_and_time, sync_folder
from volmorph.storage.publish.destination import workspace_of

RESTAMP = "restamp"
"""The entry of a pending provenance that names the field for the uploaded object's size and time."""
_BEFORE = "before"
"""The file that holds the old file's size and time, and the new provenance's checksum, in an exchange."""


def sidecar_of(file: Place) -> Place:
    return file.parent / f"{file.name}.provenance.json"


@contextmanager
def exchanging(file: Place, new: bytes | None) -> Iterator[None]:
    """Give `file` the provenance `new` while the `with` block replaces it. The caller holds the lock."""
    waiting = _waiting(file)
    if new is not None:
        put(waiting / "new", new, durable=True)
    put(waiting / _BEFORE, _state(file) + _checksum(new), durable=True)
    try:
        _move(sidecar_of(file), waiting / "old")
        yield
        _install(waiting / "new", file)
    except BaseException:
        with suppress(OSError):
            settle(file)
        raise
    remove(waiting, [_BEFORE])


def is_unsettled(file: Place) -> bool:
    return read(_waiting(file) / _BEFORE) is not None


def settle(file: Place) -> None:
    """End an exchange that was cut short, if there is one. The caller holds the lock."""
    waiting = _waiting(file)
    if (before := read(waiting / _BEFORE)) is not None:
        if before.startswith(_state(file)):
            _move(waiting / "old", sidecar_of(file))
        elif before.endswith(_checksum(read(waiting / "new"))):
            _install(waiting / "new", file)
        remove(waiting, [_BEFORE])


def _install(new: Place, file: Place) -> None:
    """Put the provenance that waits, if there is one, beside its file."""
    provenance = json.loads(read(new) or "{}")
    if (field := provenance.pop(RESTAMP, None)) is None:
        _move(new, sidecar_of(file))
    elif file.exists() and (state := size_and_time(file))[0] == provenance[field][0]:
        put(sidecar_of(file), json.dumps({**provenance, field: state}, indent=2).encode())


def _waiting(file: Place) -> Place:
    return workspace_of(file) / "provenance"


def _state(file: Place) -> bytes:
    try:
        return json.dumps(size_and_time(file)).encode()
    except FileNotFoundError:
        return b"absent"


def _checksum(provenance: bytes | None) -> bytes:
    return b" %d" % crc32c(provenance or b"")


def _move(source: Place, target: Place) -> None:
    """Move a file if it is there. A rename needs no free space."""
    if isinstance(source, Path) and isinstance(target, Path):
        with suppress(FileNotFoundError):
            source.replace(target)
            sync_folder(target.parent)
    elif (data := read(source)) is not None:
        put(target, data)
        remove(source.parent, [source.name])
