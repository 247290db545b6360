"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import contextlib
import functools
import time
from collections.abc import Iterator

from rich import filesize, progress
from rich.console import Console

from volmorph.cli.terminal import note
from volmorph.graph.reporting.notebook import status
from volmorph.graph.reporting.progress import Advance, observed_by
from volmorph.warning import printable

LOG_EVERY = 10.0
"""The seconds between two lines of a log."""


@contextlib.contextmanager
def showing_progress(every_pass: bool = False) -> Iterator[None]:
    """Show the progress of passes. With `every_pass`, a log also gets a line as each starts."""
    with contextlib.ExitStack() as bars, observed_by(functools.partial(_start, bars, every_pass)):
        yield


def _start(bars: contextlib.ExitStack, every_pass: bool, name: str, total: int) -> Advance:
    console = Console(stderr=True)
    if not console.is_terminal or not total:
        if every_pass and total:
            note(f"{name}: started on {filesize.decimal(total)}")
        return _log_lines(name, total)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    task = bars.enter_context(bar).add_task(printable(name), total=total)

    def advance(size: int) -> None:
        bar.advance(task, size)
        if bar.finished:
            bar.stop()

    return advance


def _log_lines(name: str, total: int) -> Advance:
    started = logged = time.monotonic()
    done = 0

    def advance(size: int) -> None:
        nonlocal done, logged
        done += size
        if (now := time.monotonic()) >= logged + LOG_EVERY:
            logged = now
            note(status(name, done, total, now - started))

    return advance
