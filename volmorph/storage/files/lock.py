"""The lock that admits one writer at a time to a local output."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(file: Path, refusal: Exception, wait: float = 0) -> Iterator[Callable[[], None]]:
    """Hold the lock in `file`, or raise `refusal`. It yields a function that raises if the lock was lost."""
    import filelock

    lock = filelock.FileLock(file, thread_local=False)
    try:
        lock.acquire(timeout=wait)
    except filelock.Timeout:
        raise refusal from None
    try:
        yield lambda: None
    finally:
        try:
            # Unlinked while held, because afterwards it may be the next writer's lock.
            with suppress(OSError):
                file.unlink()
        finally:
            lock.release()
