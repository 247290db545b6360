"""Putting an output in place only once it is whole.

An output `name` is built in a hidden sibling, which is on the same file system and so a rename away::

    .name.partial/
        lock       held by the one live writer; the OS releases it if the writer is killed
        <key>/     the new output. Work without a key gets a random name, so that the workers of a dead
                   run cannot write into that of another
        old/       the previous output, between two renames, where folders cannot be swapped atomically
"""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from volmorph.storage.base.fingerprint import provenance_of
from volmorph.storage.files.atomic_swap import exchange
from volmorph.storage.files.paths import LOCK, SCRATCH, STARTED, UNFINISHED, StrPath, sync_folder
from volmorph.storage.files.places import Place, Url, files, read
from volmorph.storage.formats.zarr.ome_levels import prepare_level
from volmorph.storage.publish.destination import (
    Format,
    P,
    being_written,
    check_image_replaceable,
    check_replaceable,
    destination,
    format_of,
    is_vacant,
    workspace_of,
)
from volmorph.storage.publish.url import clear_url, locked_url, publishing_image_url, publishing_url

_OLD = "old"
_SWAP_WAIT_SECONDS = 2.0


@contextmanager
def publishing(path: StrPath, *, overwrite: bool, key: str | None = None) -> Iterator[Place]:
    """Yield a folder that becomes `path` on a clean exit.

    Until then an old output at `path` is untouched, and can be read. An empty folder counts as no output.
    Without a `key`, the folder starts empty and is removed on any other exit. With one, it is kept, and the
    next call with that key gets it back.

    Raises FileExistsError if `path` may not be replaced, BlockingIOError if it is being written already,
    and ValueError if it is named like another format.
    """
    target, is_image = destination(path), format_of(path) is Format.OME_ZARR
    if isinstance(target, Url):
        with (publishing_image_url if is_image else publishing_url)(target, overwrite, key) as remote:
            yield remote
            prepare_level(remote, target)
        return
    check = check_image_replaceable if is_image else check_replaceable
    recover(target)
    check(target, overwrite)
    with working_beside(target, key) as workspace:
        staging = workspace / (key or secrets.token_hex(8))
        staging.mkdir(exist_ok=True)
        yield staging
        if (staging / UNFINISHED).exists():
            raise RuntimeError(f"the output for {target} was never finished")
        check(target, overwrite)
        prepare_level(staging, target)
        _swap_in(staging, target)


@contextmanager
def working_beside(target: P, key: str | None = None) -> Iterator[P]:
    """Lock the hidden sibling of an output. It is removed afterwards, but for a failed `key`'s work."""
    if isinstance(target, Url):
        with locked_url(target):
            yield workspace_of(target)
            clear_url(target)
        return
    assert isinstance(target, Path)
    with _parents_of(target), _locked(target) as workspace:

        def resumable() -> list[str]:
            names = os.listdir(workspace) if key else []
            return [name for name in names if name == key or name.startswith(SCRATCH)]

        _clear(target, resumable())
        try:
            yield workspace_of(target)
        except BaseException:
            with suppress(FileNotFoundError):
                _clear(target, [name for name in resumable() if _holds_work(workspace / name)])
            raise
        _clear(target)


def tidy(target: Place) -> bool:
    """Remove any unfinished work beside an output, and tell whether there was some."""
    if isinstance(target, Path):
        left = workspace_of(target).exists()
    else:
        left = bool(files(workspace_of(target)) or read(target / STARTED))
    if left:
        with working_beside(target):
            pass
    return left


def recover(target: Path) -> None:
    """Put back an old output whose writer was killed between the two renames."""
    if (workspace_of(target) / _OLD).is_dir() and is_vacant(target):
        # A live writer may be between them just now, and then leaves the new output in place.
        with suppress(BlockingIOError), _locked(target, wait=_SWAP_WAIT_SECONDS) as workspace:
            _clear(
                target,
                [
                    name
                    for name in os.listdir(workspace)
                    if provenance_of(workspace / name).get("key") == name
                ],
            )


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
def _locked(target: Path, wait: float = 0) -> Iterator[Path]:
    """The hidden sibling of `target`, which is removed afterwards if it is empty."""
    import filelock

    workspace = workspace_of(target)
    workspace.mkdir(exist_ok=True)
    lock = filelock.FileLock(workspace / LOCK, thread_local=False)
    try:
        lock.acquire(timeout=wait)
    except filelock.Timeout:
        raise being_written(target) from None
    try:
        yield workspace
    finally:
        try:
            # Unlinked while held, because afterwards it may be the next writer's lock.
            with suppress(OSError):
                (workspace / LOCK).unlink()
        finally:
            lock.release()
        with suppress(OSError):
            workspace.rmdir()


def _holds_work(folder: Path) -> bool:
    return any(name.rpartition("/")[2] != UNFINISHED for name in files(folder))


def _clear(target: Path, keep: Collection[str] = ()) -> None:
    """Empty the workspace of all but the lock and `keep`, first putting back an old output if need be."""
    workspace = workspace_of(target)
    if not workspace.is_dir():
        return
    if (workspace / _OLD).is_dir():
        # Never deleted under this name, or a kill could leave half of it to be put back.
        (workspace / _OLD).rename(target if is_vacant(target) else workspace / secrets.token_hex(8))
    for name in os.listdir(workspace):
        if name != LOCK and name not in keep:
            # Tasks that are still running stop writing once the marker is gone.
            with suppress(OSError):
                for marker in (workspace / name / UNFINISHED, *(workspace / name).glob(f"*/{UNFINISHED}")):
                    marker.unlink(missing_ok=True)
            shutil.rmtree(workspace / name, ignore_errors=True)


def _swap_in(staging: Path, target: Path) -> None:
    if is_vacant(target):
        with suppress(FileNotFoundError):
            target.rmdir()
        staging.rename(target)
    elif not exchange(staging, target):
        target.rename(workspace_of(target) / _OLD)
        staging.rename(target)
    sync_folder(target.parent)
