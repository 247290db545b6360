"""Putting an output in place only once it is whole.

An output `name` is built in a hidden sibling, which is on the same file system and so a rename away::

    .name.partial/
        lock       held by the one live writer; the OS releases it if the writer is killed
        <token>/   the new output; random, so that a dead run's workers cannot write into a later run's
        old/       the previous output, between two renames, where folders cannot be swapped atomically
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from volmorph.storage.destination import check_replaceable, destination, is_vacant
from volmorph.storage.exchange import exchange
from volmorph.storage.paths import UNFINISHED, StrPath, sync_folder

_LOCK = "lock"
_OLD = "old"
_SWAP_WAIT_SECONDS = 2.0


@contextmanager
def publishing(path: StrPath, *, overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder that becomes `path` on a clean exit, and is removed on any other.

    Until then an old output at `path` is untouched, and can be read. An empty folder counts as no output.

    Raises FileExistsError if `path` may not be replaced, BlockingIOError if it is being written already,
    and ValueError if it is a URL or is named like another format.
    """
    target = destination(path)
    recover(target)
    check_replaceable(target, overwrite)
    with _parents_of(target), _workspace(target) as workspace:
        staging = workspace / secrets.token_hex(8)
        staging.mkdir()
        yield staging
        if (staging / UNFINISHED).exists():
            raise RuntimeError(f"the output for {target} was never finished")
        check_replaceable(target, overwrite)
        _swap_in(staging, target)


def recover(target: Path) -> None:
    """Put back an old output whose writer was killed between the two renames."""
    if (workspace_of(target) / _OLD).is_dir() and is_vacant(target):
        # A live writer may be between them just now, and then leaves the new output in place.
        with suppress(BlockingIOError), _workspace(target, wait=_SWAP_WAIT_SECONDS):
            pass


def workspace_of(target: Path) -> Path:
    return target.parent / f".{target.name}.partial"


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
def _workspace(target: Path, wait: float = 0) -> Iterator[Path]:
    """Lock the hidden sibling of `target`, clearing it before and removing it after."""
    import filelock

    workspace = workspace_of(target)
    workspace.mkdir(exist_ok=True)
    lock = filelock.FileLock(workspace / _LOCK, thread_local=False)
    try:
        lock.acquire(timeout=wait)
    except filelock.Timeout:
        raise BlockingIOError(
            f"{target} is being written by another save; wait, or choose another path"
        ) from None
    try:
        _clear(target)
        yield workspace
    finally:
        try:
            _clear(target)
            # Unlinked while held, because afterwards it may be the next writer's lock.
            with suppress(OSError):
                (workspace / _LOCK).unlink()
        finally:
            lock.release()
        with suppress(OSError):
            workspace.rmdir()


def _clear(target: Path) -> None:
    """Empty the workspace of all but the lock, first putting back an old output that nothing replaced."""
    workspace = workspace_of(target)
    if not workspace.is_dir():
        return
    if (workspace / _OLD).is_dir():
        # Never deleted under this name, or a kill could leave half of it to be put back.
        (workspace / _OLD).rename(target if is_vacant(target) else workspace / secrets.token_hex(8))
    for name in os.listdir(workspace):
        if name != _LOCK:
            # Tasks that are still running stop writing once the marker is gone.
            with suppress(OSError):
                (workspace / name / UNFINISHED).unlink()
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
