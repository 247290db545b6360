"""Retries after transient faults of storage: a lost connection, a busy server, a stale file handle."""

import errno
import re
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PAUSES = (0.25, 1.0, 4.0, 10.0)
"""The seconds to wait before each retry."""

_NAMES = (
    "EAGAIN",
    "EBUSY",
    "EIO",
    "ESTALE",
    "ETIMEDOUT",
    "EREMOTEIO",
    "ENETDOWN",
    "ENETUNREACH",
    "EHOSTUNREACH",
)
_NUMBERS = {getattr(errno, name) for name in _NAMES if hasattr(errno, name)}
# Each HTTP library has classes of its own for these, and tensorstore has only its message.
_CLASSES = re.compile("Connection|Timeout|Disconnected|Payload|IncompleteRead|ResponseStreaming")
_TENSORSTORE = re.compile(f"os_error_code='({'|'.join(map(str, _NUMBERS))})'")


def retrying(action: Callable[[], T]) -> T:
    """Run an idempotent `action`, and retry it after a transient fault."""
    for pause in PAUSES:
        try:
            return action()
        except Exception as error:
            if not is_transient(error):
                raise
        time.sleep(pause)
    return action()


def http_status(error: BaseException | None) -> int | None:
    """Return the HTTP status of the response that caused an error, if there was one."""
    while error is not None:
        response = getattr(error, "response", None)
        facts = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
        if isinstance(status := facts.get("HTTPStatusCode") or getattr(error, "status", None), int):
            return status
        error = error.__cause__
    return None


def is_transient(error: BaseException | None) -> bool:
    if status := http_status(error):
        return status in (408, 409, 429, 500, 502, 503, 504)
    while error is not None:
        # s3fs gives every refusal that it does not know the number EIO, so the cause comes first.
        if error.__cause__ is None and getattr(error, "errno", None) in _NUMBERS:
            return True
        if any(_CLASSES.search(kind.__name__) for kind in type(error).__mro__) or _TENSORSTORE.search(
            str(error)
        ):
            return True
        error = error.__cause__
    return False
