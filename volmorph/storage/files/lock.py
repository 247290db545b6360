"""The lock that admits one writer at a time to a local output.

It is the system's lock on a file, which ends with its holder. Where the file system has none, each writer
makes a claim beside that file: an empty file named after its machine and process, whose time it keeps
renewing. A writer goes on only if it sees no other claim after making its own, so two never do.

A lease, as under a URL, is one file that writers take from each other. Claims need no such takeover, and no
kill can leave one half written.
"""

import errno
import os
import random
import re
import secrets
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from volmorph.storage.files import lease

# NFS without its lock daemon gives the first, and Lustre without the option flock one of the others.
_NO_LOCKS = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP}
_CLAIM = re.compile(r".*-(?P<machine>[0-9a-f]{8})-(?P<process>[0-9]{1,9})-\w+")
"""The name of a claim, or of anything else that ends with its `owner`."""


@contextmanager
def locked(file: Path, refusal: Exception, wait: float = 0) -> Iterator[Callable[[], None]]:
    """Hold the lock in `file`, or raise `refusal`. It yields a function that raises if the lock was lost."""
    import filelock

    def require_no_claim() -> None:
        if _claims(file):
            raise refusal

    with ExitStack() as held:
        # filelock's own stand-in would outlive a writer that was killed on another machine.
        lock = filelock.FileLock(file, thread_local=False, fallback_to_soft=False)
        try:
            lock.acquire(timeout=wait)
        except filelock.Timeout:
            raise refusal from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
        # Windows deletes no open file. Elsewhere it is deleted while held, before another writer has it.
        if sys.platform == "win32":
            held.callback(_remove, file)
        held.callback(lock.release)
        held.callback(_remove, file)
        # Another machine may have mounted the same folder without locks.
        needs_claim = not lock.is_locked or _claims(file)
        yield held.enter_context(_claimed(file, refusal, wait)) if needs_claim else require_no_claim


@contextmanager
def _claimed(file: Path, refusal: Exception, wait: float) -> Iterator[Callable[[], None]]:
    """Hold a claim and keep renewing it. It yields a function that raises if the claim was removed."""
    mine = file.with_name(f"{file.name}-{owner()}-{secrets.token_hex(8)}")
    stopped = threading.Event()

    def renew() -> None:
        while not stopped.wait(lease.RENEWAL):
            with suppress(OSError):
                os.utime(mine)

    def check() -> None:
        try:
            os.utime(mine)  # NFS could answer a mere look from its cache
        except FileNotFoundError:
            raise refusal from None

    try:
        _make_claim(file, mine, refusal, time.monotonic() + wait)
        threading.Thread(target=renew, name="volmorph-claim", daemon=True).start()
        yield check
    finally:
        stopped.set()
        _remove(mine)


def _make_claim(file: Path, mine: Path, refusal: Exception, patience: float) -> None:
    while True:
        for other in _claims(file):
            _outlast(other, refusal, patience)
        with suppress(FileNotFoundError):  # The last writer removes the folder as it leaves.
            file.parent.mkdir(parents=True, exist_ok=True)
            mine.touch(exist_ok=False)
            if set(_claims(file)) <= {mine}:
                return
            mine.unlink()
        time.sleep(random.uniform(0, lease.RENEWAL / 4))  # so that two writers do not collide again


def _outlast(claim: Path, refusal: Exception, patience: float) -> None:
    """Wait until a claim is gone, or remove it if it is dead. Raise if it is renewed after `patience`."""
    with suppress(FileNotFoundError):
        seen, since = _renewed(claim), time.monotonic()
        while not has_ended(claim) and time.monotonic() < since + lease.EXPIRY:
            time.sleep(lease.RENEWAL / 20)
            if (latest := _renewed(claim)) != seen:
                seen, since = latest, time.monotonic()
                if since > patience:
                    raise refusal
        claim.unlink()


def _claims(file: Path) -> list[Path]:
    return [path for path in file.parent.glob(f"{file.name}-*") if _CLAIM.fullmatch(path.name)]


def _renewed(claim: Path) -> int:
    with claim.open("rb") as opened:  # Opening makes NFS ask its server.
        return os.fstat(opened.fileno()).st_mtime_ns


def owner() -> str:
    """Name this process. `has_ended` takes a name like ``anything-OWNER-random``."""
    return f"{_machine()}-{os.getpid()}"


def has_ended(owned: Path) -> bool:
    """Tell whether the process in a name has ended, which can be known only on its own machine."""
    import psutil

    found = _CLAIM.fullmatch(owned.name)
    return bool(found and found["machine"] == _machine() and not psutil.pid_exists(int(found["process"])))


def _machine() -> str:
    return f"{zlib.crc32(os.fsencode(lease.machine())):08x}"


def _remove(file: Path) -> None:
    with suppress(OSError):
        file.unlink()
