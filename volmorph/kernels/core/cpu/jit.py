"""The decorators that compile CPU kernels: with `overrides.py` if numba allows, or else plain `njit`."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Annotated, Any

import numba
from numba.extending import is_jitted

from volmorph.kernels.core.blocks import Block
from volmorph.warning import warn

# Kernels are serial and take their threads from outside: numba's own pool aborts the process when dask's
# threads enter it together.
_OPTIONS = {"nogil": True, "error_model": "numpy"}
_njit: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(**_OPTIONS)

Constant = Annotated[int, "constant"]
"""Marks an argument of an `inlined` function whose value decides a type, as the size of a vector does."""


def _warn_of(error: Exception) -> None:
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    warn(
        f"volmorph's compiler settings do not fit numba {numba.__version__} ({cause}). Results are the same, "
        "but each process compiles its kernels anew. Install a numba that volmorph's requirements allow.",
        RuntimeWarning,
    )


try:
    from volmorph.kernels.core.cpu import overrides
except Exception as error:
    _FITS = False
    _warn_of(error)
else:
    _FITS = True


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only Python calls, and cache it on disk where that is possible."""
    return _Guarded(function) if _FITS else _njit(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call, so that constant arguments are folded into it."""
    return overrides.inlined(function, Constant, **_OPTIONS) if _FITS else _njit(function)


def has_avx512() -> bool:
    """Whether the processor that kernels are compiled for is known to have AVX-512."""
    return _FITS and overrides.HAS_AVX512


def read_only(block: Block) -> Block:
    """Return a flat, read-only view. If all input is so marked, numba compiles one version, not two."""
    view = block.reshape(-1).view()
    view.flags.writeable = False
    return view


class _Guarded:
    """A kernel that changes to plain `njit` if it does not compile with the overrides."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.dispatcher = function, overrides.kernel(function, **_OPTIONS)

    def __call__(self, *args: Any) -> Any:
        dispatcher = self.dispatcher
        try:
            return dispatcher(*args)
        except Exception as error:
            plain = _plain(self.function)
            # A kernel that did compile has run, and may have changed its arguments.
            if dispatcher is plain or tuple(map(numba.typeof, args)) in dispatcher.signatures:
                raise
            result = plain(*args)  # raises too if the kernel itself is at fault
            self.dispatcher = plain
            _warn_of(error)
            return result


@functools.cache
def _plain(function: Any) -> Callable[..., Any]:
    """Compile a copy of a function, and of all that it inlines, without the overrides."""
    code, scope = function.__code__, function.__globals__
    callees = {name: _plain(scope[name].py_func) for name in code.co_names if is_jitted(scope.get(name))}
    return _njit(FunctionType(code, scope | callees, None, function.__defaults__, function.__closure__))
