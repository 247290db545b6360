"""A lock under a URL. No server releases it when its holder dies, so the holder keeps renewing it."""

import contextlib
import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from volmorph.storage.files.places import Url, create, put, read, remove

RENEWAL = 2.0
EXPIRY = 30.0
"""The seconds until a lease expires. Whoever waits counts them, so clocks need not agree."""


@contextlib.contextmanager
def leased(file: Url, busy: Exception) -> Iterator[Callable[[], None]]:
    """Hold the lease, and yield a check that raises `busy` if it has been lost, as after a long stall."""
    mine = {"owner": secrets.token_hex(8), "machine": machine(), "process": os.getpid()}
    _acquire(file, json.dumps(mine).encode(), busy)
    stopped = threading.Event()

    def is_mine() -> bool:
        return _holder(read(file)).get("owner") == mine["owner"]

    def renew() -> None:
        while not stopped.wait(RENEWAL):
            with contextlib.suppress(OSError):
                if not is_mine():
                    return
                put(file, json.dumps({**mine, "renewed": time.time()}).encode())

    def check() -> None:
        if not is_mine():
            raise busy

    renewing = threading.Thread(target=renew, name="volmorph-lease", daemon=True)
    renewing.start()
    try:
        yield check
    finally:
        stopped.set()
        renewing.join()
        with contextlib.suppress(OSError):
            if is_mine():
                remove(file.parent, [file.name])


def _acquire(file: Url, claim: bytes, busy: Exception) -> None:
    found, deadline = read(file), time.monotonic() + EXPIRY
    while found is not None and not _is_dead(_holder(found)) and time.monotonic() < deadline:
        time.sleep(RENEWAL / 4)
        if read(file) != found:
            raise busy
    if found is None:
        create(file, claim)
    else:
        put(file, claim)
        time.sleep(RENEWAL / 4)  # of two that take over together, the later one wins
    if read(file) != claim:
        raise busy


def _holder(text: bytes | None) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(holder := json.loads(text or b""), dict):
            return holder
    return {}


def _is_dead(holder: dict[str, Any]) -> bool:
    """Tell whether the holder's process has ended, which can be known only on its own machine."""
    if holder.get("machine") != machine() or not isinstance(holder.get("process"), int):
        return False
    import psutil

    return not psutil.pid_exists(holder["process"])


def machine() -> str:
    """Identify the host and its PID namespace, since containers may share a host's name."""
    try:
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()
