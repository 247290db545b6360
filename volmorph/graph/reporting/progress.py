"""Lets a caller follow the passes of a run."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from volmorph import config
from volmorph.graph.reporting.notebook import kernel_shell, start_bar

Advance = Callable[[int], None]
Observer = Callable[[str, int], Advance]
"""Called with a pass's name and its total in bytes; what it returns is told of each finished block."""

_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextlib.contextmanager
def observed_by(observer: Observer) -> Iterator[None]:
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def start_pass(name: str, total: int) -> Advance:
    if observer := _observer.get():
        return observer(name, total)
    if total and (shell := kernel_shell()) and config.get("progress"):
        return start_bar(shell, name, total)
    return lambda _: None
