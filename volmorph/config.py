"""Settings. They live in dask's configuration, under the key `volmorph`.

So ``volmorph.config.set(device="cpu")``, ``dask.config.set({"volmorph.device": "cpu"})``, the environment
variable ``DASK_VOLMORPH__DEVICE`` and dask's YAML files all do the same. They hold for all threads.

device
    ``"auto"``, ``"cpu"`` or ``"cuda"``.
memory
    The budget of a whole local run, or of each worker on a cluster, in bytes or as text such as ``"2GiB"``.
gpu_memory
    The same for the blocks on each GPU. One that finds no room runs again alone, and else on the CPU.
overlap
    ``"windows"``: each task reads its own halo. ``"exchange"``: tasks pass halos to each other.
block_memory
    What one task aims for. A tight `memory` lowers it, and a task of joined passes may take twice as much.
chunk_cache
    Likewise, the decoded chunks that a process keeps during a run, for each of its threads.
scratch
    A folder or URL for intermediate volumes that every worker can reach. By default they lie beside
    the output, or in the system's temporary folder if there is none.
missing_chunks
    ``"warn"`` or ``"error"``: what a run does if an input that volmorph wrote has lost chunks since.
progress
    Whether a notebook shows a bar while a pass runs.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

__all__ = ["get", "set"]


def _device(value: Any) -> str:
    if value not in ("auto", "cpu", "cuda"):
        raise ValueError("use 'auto', 'cpu' or 'cuda'")
    return str(value)


def _bytes(value: Any) -> int:
    from dask.utils import parse_bytes

    size: int = parse_bytes(value)
    if size < 0:
        raise ValueError("a size cannot be negative")
    return size


def _budget(value: Any) -> int | None:
    return None if value is None else _bytes(value)


def _overlap(value: Any) -> str:
    if value not in ("windows", "exchange"):
        raise ValueError("use 'windows' or 'exchange'")
    return str(value)


def _reaction(value: Any) -> str:
    if value not in ("warn", "error"):
        raise ValueError("use 'warn' or 'error'")
    return str(value)


def _switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("use True or False")
    return bool(value)


def _folder(value: Any) -> str | None:
    if isinstance(value, str) and "://" in value:
        return value
    return None if value is None else os.path.abspath(os.path.expanduser(value))


_SETTINGS: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "device": ("auto", _device),
    "memory": (None, _budget),
    "gpu_memory": (None, _budget),
    "overlap": ("windows", _overlap),
    "block_memory": ("256MiB", _bytes),
    "chunk_cache": ("192MiB", _bytes),
    "scratch": (None, _folder),
    "missing_chunks": ("warn", _reaction),
    "progress": (True, _switch),
}

_pinned: ContextVar[Mapping[str, Any] | None] = ContextVar("settings", default=None)


def get(key: str) -> Any:
    """Return the current value of a setting. Sizes are in bytes."""
    import dask.config

    if key in (held := _pinned.get() or {}):
        return held[key]
    return _parse(key, dask.config.get(f"volmorph.{key}", _setting(key)[0]))


def set(settings: Mapping[str, Any] | None = None, /, **named: Any) -> Any:
    """Change settings, for good or, as a context manager, for a ``with`` block."""
    import dask.config

    changes = {**(settings or {}), **named}
    return dask.config.set({f"volmorph.{key}": _parse(key, value) for key, value in changes.items()})


def current() -> dict[str, Any]:
    return {key: get(key) for key in _SETTINGS}


@contextlib.contextmanager
def pinned(settings: Mapping[str, Any]) -> Iterator[None]:
    """Let `get` answer with these values, in this thread alone."""
    token = _pinned.set({**(_pinned.get() or {}), **{k: _parse(k, value) for k, value in settings.items()}})
    try:
        yield
    finally:
        _pinned.reset(token)


def _setting(key: str) -> tuple[Any, Callable[[Any], Any]]:
    if key not in _SETTINGS:
        raise ValueError(f"there is no setting {key!r}; the settings are {', '.join(_SETTINGS)}")
    return _SETTINGS[key]


def _parse(key: str, value: Any) -> Any:
    parse = _setting(key)[1]
    try:
        return parse(value)
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ValueError(f"the setting {key}={value!r} is not valid: {error}") from None
