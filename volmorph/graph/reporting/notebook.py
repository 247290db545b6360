"""A progress bar in Jupyter, in plain HTML, so that it needs no widgets."""

import functools
import html
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

QUIET_FOR = 0.5
"""Seconds before a pass shows its bar, and between two updates."""


def kernel_shell() -> Any:
    """IPython's shell if this thread runs a cell of a notebook, and else None."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return (
        shell if hasattr(shell, "kernel") and threading.current_thread() is threading.main_thread() else None
    )


def status(name: str, done: int, total: int, seconds: float) -> str:
    from rich import filesize

    speed = done / max(seconds, 1e-6)
    left = (total - done) / speed
    return f"{name}: {done / total:.0%}, {filesize.decimal(int(speed))}/s, {left:.0f} s left"


def start_bar(shell: Any, name: str, total: int) -> Callable[[int], None]:
    place = _place_in(shell.execution_count)
    started = shown = time.monotonic()
    done = 0

    def advance(size: int) -> None:
        nonlocal done, shown
        done += size
        if done >= total and shown > started:
            place.update({"text/html": "", "text/plain": ""}, raw=True)
        elif 0 < done < total and (now := time.monotonic()) >= shown + QUIET_FOR:
            shown, text = now, status(name, done, total, now - started)
            bar = f'<progress value="{done}" max="{total}"></progress> {html.escape(text)}'
            place.update({"text/html": bar, "text/plain": text}, raw=True)

    return advance


@functools.lru_cache(maxsize=1)
def _place_in(cell: int) -> Any:
    """The passes of a cell take turns in one output. Tasks end in other threads, which can only update it."""
    from IPython.display import display

    return display({"text/html": "", "text/plain": ""}, raw=True, display_id=True)
