"""What the pretend devices refuse, although CuPy and a real GPU might let it pass."""

import contextlib
import sys
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]
_PRODUCT, _TESTS = f"{_ROOT / 'volmorph'}/", f"{_ROOT / 'tests'}/"
_PLUMBING = (f"{_PRODUCT}kernels/core/cuda/runtime.py", f"{_PRODUCT}kernels/core/devices.py")

RAISED = []
"""The faults since the last test. They fail it even if the code under test caught them."""


class Fault(AssertionError):
    """Work that would be wrong, racy or needlessly slow on a GPU."""


def fail(message):
    RAISED.append(f"{message}, at {site()}")
    raise Fault(RAISED[-1])


def site():
    """The innermost line of the package or of a test that led here."""
    frame = sys._getframe()
    while frame := frame.f_back:
        file = frame.f_code.co_filename
        is_test = file.startswith(_TESTS) and "/test_" in file
        if is_test or (file.startswith(_PRODUCT) and file not in _PLUMBING):
            return f"{file[len(str(_ROOT)) + 1 :]}:{frame.f_lineno}"
    return "another library"


@contextlib.contextmanager
def expect_fault(match):
    """Like `pytest.raises`, and the fault no longer counts against the test."""
    import pytest

    with pytest.raises(Fault, match=match) as raised:
        yield
    RAISED.remove(str(raised.value))
