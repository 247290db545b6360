"""What the errors of storage mean, and retries after transient ones such as a lost connection."""

import errno
import random
import re
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import TypeVar

T = TypeVar("T")

PAUSES = (0.25, 1.0, 4.0, 10.0)
"""The mean seconds to wait before each retry."""
_JITTER = random.SystemRandom()
"""The random source that spreads the retries of workers, even if all were given one seed."""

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
_CLASSES = re.compile(
    "Connection|Timeout|Disconnected|Payload|IncompleteRead|ResponseStreaming"
    "|ChunkedEncoding|^ChecksumError|^Service(Request|Response)Error"
)
_DENIALS = re.compile("Credentials|Authentication|^PermissionError|TokenRetrieval|^RefreshError")
_TENSORSTORE = re.compile(f"os_error_code='({'|'.join(map(str, _NUMBERS))})'")


def retrying(action: Callable[[], T]) -> T:
    """Run an idempotent `action`, and retry it after a transient fault."""
    for pause in PAUSES:
        try:
            return action()
        except Exception as error:
            if not is_transient(error):
                raise
        time.sleep(pause * _JITTER.uniform(0.5, 1.5))
    return action()


def http_status(error: BaseException | None) -> int | None:
    """Return the HTTP status of the response that caused an error, if there was one."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        facts = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
        # botocore, aiohttp, Azure's library and gcsfs each keep it under a name of their own.
        fields = vars(cause)
        stated = facts.get("HTTPStatusCode"), *map(fields.get, ("status", "status_code", "code"))
        for status in map(str, stated):
            if re.fullmatch("[1-5][0-9][0-9]", status):
                return int(status)
        if type(cause) is OSError and str(cause).startswith("Forbidden: "):  # all that gcsfs keeps of a 403
            return HTTPStatus.FORBIDDEN
    return None


def is_transient(error: BaseException | None) -> bool:
    """Tell whether an error, or one of its causes, may go away on a retry."""
    if isinstance(error, FileExistsError):  # Azure says so with 409, which from S3 means "try again"
        return False
    if (status := http_status(error)) and status >= HTTPStatus.BAD_REQUEST:
        return status in (408, 409, 429, 500, 502, 503, 504)
    return any(
        # s3fs gives every refusal that it does not know the number EIO, so the cause comes first.
        (cause.__cause__ is None and getattr(cause, "errno", None) in _NUMBERS)
        or _is_of(cause, _CLASSES)
        or _TENSORSTORE.search(str(cause))
        for cause in _causes(error)
    )


def is_denial(error: BaseException) -> bool:
    """Tell whether credentials were missing or refused."""
    return http_status(error) in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or any(
        _is_of(cause, _DENIALS) for cause in _causes(error)
    )


def refusal(error: BaseException) -> int | str | None:
    """Return the answer if some servers give it for an absent key: 403, or the digest of a web page."""
    if http_status(error) == HTTPStatus.FORBIDDEN:
        return HTTPStatus.FORBIDDEN
    return next(filter(None, (getattr(cause, "page", None) for cause in _causes(error))), None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_of(error: BaseException, classes: re.Pattern[str]) -> bool:
    return any(classes.search(kind.__name__) for kind in type(error).__mro__)
