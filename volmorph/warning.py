"""Warnings that blame the line that called into the package, and messages that are safe to show."""

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator

# Control characters, separators of lines, overrides of direction, and the bytes that a name could not decode.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return text as one line that a terminal shows and does not obey, with Python's escapes for the rest."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


@contextlib.contextmanager
def printable_errors() -> Iterator[None]:
    """Make each line of an error, and of its causes, `printable`. A traceback would show them as they are."""
    try:
        yield
    except Exception as error:
        seen: list[BaseException] = []
        cause: BaseException | None = error
        while cause is not None and cause not in seen:
            seen.append(cause)
            cause.args = tuple(
                "\n".join(map(printable, part.split("\n"))) if type(part) is str else part
                for part in cause.args
            )
            cause = cause.__cause__ or cause.__context__
        raise


def warn(message: str, kind: type[Warning] = UserWarning) -> None:
    """Give a warning that is safe to print, and blame the line that called into the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("volmorph."):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), kind, stacklevel=level)


def message_of(error: Exception) -> str:
    """Return an error's message with its notes, for a report."""
    text = error.message if isinstance(error, ExceptionGroup) else str(error) or type(error).__name__
    return "; ".join([text, *getattr(error, "__notes__", ())])
