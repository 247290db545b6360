"""How kernels are compiled, and cached on disk where that is possible."""

import contextlib
import functools
import hashlib
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import filelock
import numba
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import cpu_target
from numba.core.types.misc import unliteral

from volmorph.kernels.core.blocks import Block

# Kernels are serial and take their threads from outside: numba's own pool aborts the process when dask's
# threads enter it together. They allocate nothing, which lets them go without reference counting.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

Constant = Annotated[int, "constant"]
"""For an argument of an `inlined` function whose value decides a type, as the size of a vector does."""


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls."""
    dispatcher = numba.njit(pipeline_class=_ToRun, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError, OSError):  # no folder is writable: compile in each process
        dispatcher._cache = _SharedCache(function)
    return dispatcher  # type: ignore[no-any-return]


def read_only(block: Block) -> Block:
    """A flat view. Marking all input so spares compiling a kernel again for input that really is."""
    view = block.reshape(-1).view()
    view.flags.writeable = False
    return view


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call, so that constant arguments are folded into it."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": _ToLinkOnly, **_OPTIONS}
    dispatcher = numba.njit(**options)(function)
    template, parameters = dispatcher.get_call_template, inspect.signature(function).parameters.values()

    def for_any_value(args: Any, keywords: Any) -> Any:
        """numba would compile it again for each literal. LLVM folds them just as well."""
        pairs = zip(args, parameters, strict=True)
        return template([x if p.annotation is Constant else unliteral(x) for x, p in pairs], keywords)

    dispatcher.get_call_template = for_any_value
    return dispatcher  # type: ignore[no-any-return]


def has_avx512() -> bool:
    """Of the processor that kernels are compiled for, whose features are part of the cache's keys."""
    return "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]


class _OptimisedOnce(JITCodeLibrary):  # type: ignore[misc]
    """numba optimises three times over, in order to prune reference counts, of which kernels have none."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        manager, builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, builder)


class _Unfinished(_OptimisedOnce):
    """For a function that exists only to be inlined. Its callers optimise it and make the machine code."""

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
    library = _Unfinished


class _SharedCache(FunctionCache):  # type: ignore[misc]
    """numba's cache, made safe for many processes. A cache that fails only costs a compilation."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first load its whole compiler, and scipy.linalg, which is 40% of a short process's time.
        # Compiled code needs only its allocator from that, and kernels allocate nothing.
        with contextlib.suppress(Exception), self._lock():
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception), self._lock():
            super().save_overload(signature, compiled)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # numba watches only the kernel's own file, but kernels inline code from their neighbours.
        return (*super()._index_key(signature, codegen), _sources_digest())

    def _lock(self) -> filelock.BaseFileLock:
        # Unlocked, two processes can give different signatures the same data file.
        return filelock.FileLock(os.path.join(self.cache_path, "numba.lock"), timeout=30)


@functools.cache
def _sources_digest() -> str:
    shared = ("core/cpu/jit.py", "core/cpu/simd.py", "labels/cpu/union_find.py")
    return hashlib.sha256(
        b"".join((Path(__file__).parents[2] / name).read_bytes() for name in shared)
    ).hexdigest()
