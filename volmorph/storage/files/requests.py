"""Making several requests at a time, on threads that the process keeps."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 256


def concurrently(request: Callable[[T], R], items: Sequence[T], at_once: int) -> list[R]:
    """Return `request(item)` for each item. After a failure no more start, and none is running on return."""
    results: dict[int, R] = {}
    waiting, lock, stopped = enumerate(items), threading.Lock(), threading.Event()

    def serve() -> None:
        try:
            while not stopped.is_set():
                with lock:
                    if (entry := next(waiting, None)) is None:
                        return
                results[entry[0]] = request(entry[1])
        except BaseException:
            stopped.set()
            raise

    serving = [_pool(os.getpid()).submit(serve) for _ in range(min(at_once, len(items)))]
    try:
        for future in serving:
            future.result()
    finally:
        stopped.set()
        wait(serving)
    return [results[number] for number in range(len(items))]


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return the pool of a process id. A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(_MOST_THREADS, "volmorph-requests")
