"""Runs a task on the workers for each of many items, a bounded number at a time."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from volmorph.graph.executors.workers import Workers
from volmorph.windows import Window

T = TypeVar("T")
R = TypeVar("R")


def in_waves(
    task: Callable[[T], R],
    items: Iterable[T],
    workers: Workers,
    wave: int,
    title: str = "volmorph",
    writes: bool = True,
) -> Iterator[R]:
    """Yield a task's result for each item, in order. Only a `wave` of them is sent or held at a time."""
    waiting, results = iter(items), dict[int, R]()
    while some := list(itertools.islice(waiting, wave)):
        workers.run(
            functools.partial(_on_item, task, some),
            [(slice(k, k + 1),) for k in range(len(some))],
            lambda window, result: results.__setitem__(window[0].start, result),
            title=title,
            writes=writes,
        )
        for k in range(len(some)):
            yield results.pop(k)


def _on_item(task: Callable[[T], R], items: Sequence[T], window: Window) -> R:
    return task(items[window[0].start])
