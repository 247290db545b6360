"""The interface that every output is published through, and what a format hands to it."""

import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from volmorph.storage.base.fingerprint import provenance_of
from volmorph.storage.files.paths import UNFINISHED
from volmorph.storage.files.places import Place, put, read
from volmorph.storage.publish.destination import require_outside_arrays, require_replaceable, workspace_of
from volmorph.storage.publish.sidecar import RESTAMP, exchanging, sidecar_of

P_co = TypeVar("P_co", bound=Place, covariant=True)


@dataclass(frozen=True)
class FolderKind:
    """A format whose output is a zarr folder, with its provenance in the attributes."""

    objection: Callable[[Place, list[str]], str | None]
    """A function of a target and the names in it, which says why it may never be replaced, or gives None."""
    holds: Callable[[Place, str | None], bool]
    """A function that tells whether a folder is the whole result of a key, as `fingerprint.holds` does."""
    rekey: Callable[[Place, dict[str, Any], Place], None]
    """A function of a folder, a provenance and a folder for drafts, which replaces the stored provenance."""
    has_levels: bool = False
    prepare: Callable[[Place, Place], None] = lambda staging, target: None
    """A function that makes the last changes to a finished output, just before it replaces the target."""
    provenance = staticmethod(provenance_of)


@dataclass(frozen=True)
class FileKind:
    """A format whose output is one file, with its provenance in `NAME.provenance.json` beside it."""

    check: Callable[[Place, bool], object]
    """A function of a target and `overwrite`, which raises unless what is there may be replaced."""
    field: str
    stamp: Callable[[Place], Any]
    """A function that identifies a file. Its result is kept in `field`, so provenance fits no other file."""
    stamp_survives_upload: bool

    def sealed(self, file: Place, provenance: dict[str, Any]) -> bytes:
        """Return the text of a file's provenance, with its stamp."""
        return json.dumps({**provenance, self.field: self.stamp(file)}, indent=2).encode()

    def seal(self, file: Place, provenance: dict[str, Any], drafts: Place | None = None) -> None:
        put(sidecar_of(file), self.sealed(file, provenance), durable=True, drafts=drafts)

    def rekey(self, file: Place, provenance: dict[str, Any], drafts: Place) -> None:
        self.seal(file, provenance, drafts)

    def recorded(self, file: Place) -> dict[str, Any]:
        """Return the provenance that lies beside a file, whether or not the file has changed since."""
        with suppress(ValueError, OSError):
            found = json.loads(read(sidecar_of(file)) or b"")
            if isinstance(found, dict) and self.field in found:
                return found
        return {}

    def provenance(self, file: Place) -> dict[str, Any]:
        """Return the file's provenance, which is empty if the file has changed since it was sealed."""
        with suppress(OSError):
            if (found := self.recorded(file)) and found[self.field] == self.stamp(file):
                return found
        return {}

    def holds(self, file: Place, key: str | None) -> bool:
        return key is not None and self.provenance(file).get("key") == key


class Publisher(ABC, Generic[P_co]):
    """Replaces one output, the `target`. The old one is untouched and readable until the new is whole."""

    keeps_drafts: bool
    """Whether an unfinished file is kept for the next run with its key."""

    def __init__(self, target: P_co) -> None:
        self.target, self.workspace = target, workspace_of(target)
        self._require_lock: Callable[[], None] = lambda: None  # only a lease can be lost

    def check(self, kind: FolderKind | FileKind, overwrite: bool) -> None:
        """Raise unless an output of this kind may take the target's place."""
        if isinstance(kind, FileKind):
            kind.check(self.target, overwrite)
        elif (names := self._occupants(kind)) is None:
            require_outside_arrays(self.target)
        else:
            require_replaceable(self.target, overwrite, kind.objection(self.target, names))

    @contextmanager
    def folder(self, kind: FolderKind, overwrite: bool, key: str | None) -> Iterator[Place]:
        """Lock the output and yield a folder that is published on a clean exit, or kept for its `key`."""
        self.recover()
        self.check(kind, overwrite)
        with self.working(key):
            yield (staging := self._start(kind, key or secrets.token_hex(8)))
            self._require_lock()
            if read(staging / UNFINISHED) is not None:
                raise RuntimeError(f"the output for {self.target} was never finished")
            self.check(kind, overwrite)
            kind.prepare(staging, self.target)
            self._switch(staging)

    @contextmanager
    def file(self, kind: FileKind, overwrite: bool, key: str | None) -> Iterator[Path]:
        """Lock the output and yield a `draft`, which is published on a clean exit and must be sealed."""
        self.check(kind, overwrite)
        with self.working(key), self.draft(key or secrets.token_hex(8)) as draft:
            yield draft
            if (draft.parent / UNFINISHED).exists() or not (provenance := kind.provenance(draft)):
                raise OSError(
                    f"the output for {self.target} was deleted or changed before it was published; run again"
                )
            self.check(kind, overwrite)
            self.put_file(draft, kind, overwrite, provenance)

    def put_file(self, draft: Path, kind: FileKind, overwrite: bool, provenance: dict[str, Any]) -> None:
        """Put a whole `draft` in the target's place, with the provenance beside it unless that is empty."""
        self._require_lock()
        if not provenance and not kind.recorded(self.target):
            self._put(draft, overwrite)
            return
        # A rename keeps every stamp.
        later = {} if isinstance(self.target, Path) or kind.stamp_survives_upload else {RESTAMP: kind.field}
        with exchanging(self.target, kind.sealed(draft, provenance | later) if provenance else None):
            self._put(draft, overwrite)

    def rekey(self, kind: FolderKind | FileKind, provenance: dict[str, Any]) -> None:
        """Give the published output another provenance and key, without touching its data.

        The caller holds the lock, and has made sure that the data is the result of that key.
        """
        # A draft that a kill left inside the output would stand in the way of replacing it.
        kind.rekey(self.target, provenance, self.workspace / "rekey")

    @abstractmethod
    def working(self, key: str | None = None) -> AbstractContextManager[P_co]:
        """Lock the output and yield its workspace, where only a failed `key`'s work is kept afterwards."""

    @abstractmethod
    def draft(self, work: str | None) -> AbstractContextManager[Path]:
        """Yield a local path for a new file. It takes the lock, unless the holder names its `work`."""

    @abstractmethod
    def has_leftovers(self) -> bool: ...

    @abstractmethod
    def recover(self) -> None:
        """Put back an old output, or a file's provenance, that a killed writer had moved aside."""

    @abstractmethod
    def _put(self, draft: Path, overwrite: bool) -> None: ...

    @abstractmethod
    def _occupants(self, kind: FolderKind) -> list[str] | None:
        """List the entries of an array or the files of an image, without litter; None if it is vacant."""

    @abstractmethod
    def _start(self, kind: FolderKind, work: str) -> P_co: ...

    @abstractmethod
    def _switch(self, staging: Any) -> None: ...
