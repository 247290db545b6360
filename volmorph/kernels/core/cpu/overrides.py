"""Overrides of private parts of numba, which make kernels quicker to compile and safe to cache on disk.

Results do not depend on them. Anything here may raise with another numba, and `jit.py` then does without.
"""

import contextlib
import functools
import hashlib
import inspect
import numbers
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import cpu_target
from numba.core.types.misc import unliteral

# Kernels allocate nothing, which lets them go without reference counting.
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}

HAS_AVX512: bool = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function with one round of optimisation, and cache it safely for many processes."""
    dispatcher = numba.njit(pipeline_class=_ToRun, **_OPTIONS, **options)(function)
    _require(dispatcher, "_cache")
    with contextlib.suppress(RuntimeError, OSError):  # no folder is writable: compile in each process
        dispatcher._cache = _SharedCache(function)
    return dispatcher


def inlined(function: Callable[..., Any], constant: object, **options: Any) -> Callable[..., Any]:
    """Compile it anew for a literal only where a parameter is annotated `constant`. LLVM folds the rest."""
    options |= {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": _ToLinkOnly, **_OPTIONS}
    dispatcher = numba.njit(**options)(function)
    template, parameters = dispatcher.get_call_template, inspect.signature(function).parameters.values()

    def for_any_value(args: Any, keywords: Any) -> Any:
        pairs = zip(args, parameters, strict=True)
        return template([x if p.annotation is constant else unliteral(x) for x, p in pairs], keywords)

    dispatcher.get_call_template = for_any_value
    return dispatcher  # type: ignore[no-any-return]


def sources_digest(function: Callable[..., Any]) -> str:
    """Hash the files of all code that is compiled into a kernel, and the numbers that this code imports.

    numba watches only the kernel's own file. The files beside this one count for every kernel.
    """
    files, constants, reached = set(map(str, Path(__file__).parent.glob("*.py"))), [], [function]
    for each in reached:
        files.add(each.__code__.co_filename)
        for value in map(each.__globals__.get, each.__code__.co_names):
            if isinstance(value, numbers.Number | tuple):
                constants.append(value)
            elif inspect.isfunction(inner := getattr(value, "__wrapped__", value)) and inner not in reached:
                reached.append(inner)
    return hashlib.sha256(repr([constants, *map(_file_digest, sorted(files))]).encode()).hexdigest()


@functools.cache
def _file_digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


class _OptimisedOnce(JITCodeLibrary):  # type: ignore[misc]
    """A library that is optimised once. numba's takes three rounds, to prune reference counts."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        manager, builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, builder)


class _NeverRun(_OptimisedOnce):
    """The library of a function that is only inlined. Its callers optimise it and make the machine code."""

    @property
    def codegen(self) -> Any:
        """Code that never runs by itself has no environment to set."""
        return self if self._finalized else self._codegen

    def set_env(self, *_: Any) -> None:
        pass

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _ToRun(Compiler):  # type: ignore[misc]
    library = _OptimisedOnce

    def define_pipelines(self) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        return super().define_pipelines()


class _ToLinkOnly(_ToRun):
    library = _NeverRun


class _SharedCache(FunctionCache):  # type: ignore[misc]
    """numba's cache, made safe for many processes. A cache that fails only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._digest = functools.partial(sources_digest, function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first load its whole compiler, and scipy.linalg, which is 40% of a short process's time.
        # Compiled code needs only its allocator from that, and kernels allocate nothing.
        with contextlib.suppress(Exception), self._lock():
            return self._load_overload(signature, context)
        return None

    def save_overload(self, *args: Any, **keywords: Any) -> None:
        with contextlib.suppress(Exception), self._lock():
            super().save_overload(*args, **keywords)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return (*super()._index_key(signature, codegen), self._digest())

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        # Unlocked, two processes can give different signatures the same data file.
        lock = filelock.FileLock(os.path.join(self.cache_path, "numba.lock"), 30, fallback_to_soft=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise
        except OSError:  # The file system has no locks, so each data file gets a number of its own.
            file = self._cache_file
            file._data_name = lambda _: IndexDataCacheFile._data_name(file, secrets.randbits(64))
        try:
            yield
        finally:
            lock.release()


def _require(owner: object, *names: str) -> None:
    """Raise if numba lacks a name, whose override would otherwise be ignored in silence."""
    for name in names:
        getattr(owner, name)


_require(JITCodeLibrary, "_optimize_functions", "_optimize_final_module", "_finalize_final_module")
_require(JITCodeLibrary, "codegen", "get_pointer_to_function")
_require(Compiler, "define_pipelines")
_require(IndexDataCacheFile, "_data_name")
_require(FunctionCache, "load_overload", "save_overload", "_load_overload", "_index_key", "cache_path")


# Whatever cannot decorate a function fails now, so that no kernel mixes the two ways of compiling.
kernel(_require)
inlined(_require, None)
