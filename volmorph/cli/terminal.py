"""All that the commands print goes through here, because names and metadata may hold control characters."""

import io
import logging
import sys
import warnings
from typing import Any

from volmorph.warning import printable


def say(*lines: str) -> None:
    """Print each argument as one line on standard output."""
    for line in lines:
        print(printable(line))


def note(*lines: str) -> None:
    """Print each argument as one line on standard error."""
    for line in lines:
        print(printable(line), file=sys.stderr)


def take_over_output() -> None:
    """Send the warnings and the logs of libraries through `note`, and let no character fail to print."""
    warnings.showwarning = _show_warning
    logging.lastResort = _Notes(logging.WARNING)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error does


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    note(f"volmorph: warning: {message}")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(self.format(record))
