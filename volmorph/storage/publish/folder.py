"""The publisher for local folders, which puts an output in place by renaming it.

An output `name` is built in a hidden sibling, its workspace, which is on the same file system::

    .name.partial/
        lock       held by the one live writer; the OS releases it if the writer is killed
        <key>/     the new output. Work without a key gets a random name, so that the workers of a dead
                   run cannot write into that of another
        old/       the previous output, between two renames, where folders cannot be swapped atomically
        provenance/  the old and the new provenance of a file, while that is replaced
"""

import os
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from volmorph.storage.base.fingerprint import provenance_of
from volmorph.storage.files.atomic_swap import swap
from volmorph.storage.files.litter import entries_of, without_litter
from volmorph.storage.files.lock import locked
from volmorph.storage.files.paths import LOCK, SCRATCH, UNFINISHED
from volmorph.storage.files.places import files, sync_folder
from volmorph.storage.publish.destination import already_there, being_written, workspace_of
from volmorph.storage.publish.publisher import FolderKind, Publisher
from volmorph.storage.publish.sidecar import is_unsettled, settle

_OLD = "old"
_SWAP_WAIT_SECONDS = 2.0


class FolderPublisher(Publisher[Path]):
    keeps_drafts = True

    @contextmanager
    def working(self, key: str | None = None) -> Iterator[Path]:
        def resumable() -> list[str]:
            names = os.listdir(self.workspace) if key else []
            return [name for name in names if name == key or name.startswith(SCRATCH)]

        with _parents_of(self.target), _locked(self.target) as self._require_lock:
            _clear(self.target, resumable())
            try:
                yield self.workspace
            except BaseException:
                with suppress(FileNotFoundError, BlockingIOError):
                    self._require_lock()  # or else the workspace is another writer's by now
                    _clear(self.target, [name for name in resumable() if _holds_work(self.workspace / name)])
                raise
            _clear(self.target)

    @contextmanager
    def draft(self, work: str | None) -> Iterator[Path]:
        with nullcontext() if work else self.working():
            (folder := self.workspace / (work or "file")).mkdir(parents=True, exist_ok=True)
            yield folder / "draft"

    def _put(self, draft: Path, overwrite: bool) -> None:
        draft.replace(self.target) if overwrite else _put_where_nothing_is(draft, self.target)
        sync_folder(self.target.parent)

    def has_leftovers(self) -> bool:
        return self.workspace.exists()

    def recover(self) -> None:
        if is_unsettled(self.target):
            with suppress(BlockingIOError, PermissionError), _locked(self.target, wait=_SWAP_WAIT_SECONDS):
                settle(self.target)
        if (self.workspace / _OLD).is_dir() and _is_vacant(self.target):
            # A live writer may be between its two renames just now, and then leaves the new output in place.
            with suppress(BlockingIOError), _locked(self.target, wait=_SWAP_WAIT_SECONDS):
                names = os.listdir(self.workspace)
                _clear(self.target, [n for n in names if provenance_of(self.workspace / n).get("key") == n])

    def _occupants(self, kind: FolderKind) -> list[str] | None:
        if _is_vacant(self.target):
            return None
        is_shallow = self.target.is_dir() and not kind.has_levels
        return entries_of(self.target) if is_shallow else sorted(without_litter(files(self.target)))

    def _start(self, kind: FolderKind, work: str) -> Path:
        (self.workspace / work).mkdir(exist_ok=True)
        return self.workspace / work

    def _switch(self, staging: Path) -> None:
        _swap_in(staging, self.target)


def _is_vacant(path: Path) -> bool:
    return not os.path.lexists(path) or (path.is_dir() and not entries_of(path))


@contextmanager
def _parents_of(target: Path) -> Iterator[None]:
    missing = [parent for parent in target.parents if not parent.exists()]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for parent in missing:
            with suppress(OSError):  # Somebody else may have put something there since.
                parent.rmdir()
        raise


@contextmanager
def _locked(target: Path, wait: float = 0) -> Iterator[Callable[[], None]]:
    """Hold the lock in the workspace, which is removed afterwards if it is empty."""
    workspace = workspace_of(target)
    workspace.mkdir(exist_ok=True)
    try:
        with locked(workspace / LOCK, being_written(target), wait) as require_lock:
            yield require_lock
    finally:
        with suppress(OSError):
            workspace.rmdir()


def _holds_work(folder: Path) -> bool:
    return any(name.rpartition("/")[2] != UNFINISHED for name in files(folder))


def _clear(target: Path, keep: Collection[str] = ()) -> None:
    """Empty the workspace of all but the lock and `keep`, first putting back an old output if need be."""
    workspace = workspace_of(target)
    if not workspace.is_dir():
        return
    settle(target)
    if (workspace / _OLD).is_dir():
        # Never deleted under this name, or a kill could leave half of it to be put back.
        old = workspace / _OLD
        _swap_in(old, target) if _is_vacant(target) else old.rename(workspace / secrets.token_hex(8))
    for name in os.listdir(workspace):
        if not name.startswith(LOCK) and name not in keep:
            # Tasks that are still running stop writing once the marker is gone.
            with suppress(OSError):
                for marker in (workspace / name / UNFINISHED, *(workspace / name).glob(f"*/{UNFINISHED}")):
                    marker.unlink(missing_ok=True)
            _remove(workspace / name)


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() and not path.is_symlink() else path.unlink()


def _swap_in(staging: Path, target: Path) -> None:
    if _is_vacant(target):
        with suppress(FileNotFoundError):
            for name in set(os.listdir(target)).difference(entries_of(target)):
                _remove(target / name)
            target.rmdir()
        staging.rename(target)
    elif not swap(staging, target):
        target.rename(workspace_of(target) / _OLD)
        staging.rename(target)
    sync_folder(target.parent)


def _put_where_nothing_is(draft: Path, target: Path) -> None:
    try:
        os.link(draft, target)  # unlike a rename, it spares a file that has appeared meanwhile
    except OSError:
        if os.path.lexists(target):
            raise already_there(target) from None
        draft.rename(target)  # the file system has no hard links
