"""Settings. They live in dask's configuration, under the key `volmorph`.

So ``volmorph.config.set(device="cpu")``, ``dask.config.set({"volmorph.device": "cpu"})``, the environment
variable ``DASK_VOLMORPH__DEVICE`` and dask's YAML files all do the same.

device
    ``"auto"``, ``"cpu"`` or ``"cuda"``.
block_memory
    What one task aims to stay under, in bytes or as text such as ``"256MiB"``.
chunk_cache
    Decoded chunks that each process keeps during a run, for each of its threads.
scratch
    A folder for intermediate volumes that every worker can reach. By default they lie beside the output.
"""

import os
from collections.abc import Callable, Mapping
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


def _folder(value: Any) -> str | None:
    return None if value is None else os.path.abspath(os.path.expanduser(value))


_SETTINGS: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "device": ("auto", _device),
    "block_memory": ("256MiB", _bytes),
    "chunk_cache": ("192MiB", _bytes),
    "scratch": (None, _folder),
}


def get(key: str) -> Any:
    """The current value of a setting. Sizes are in bytes."""
    import dask.config

    return _parse(key, dask.config.get(f"volmorph.{key}", _setting(key)[0]))


def set(settings: Mapping[str, Any] | None = None, /, **named: Any) -> Any:
    """Change settings, for good or, as a context manager, for a ``with`` block."""
    import dask.config

    changes = {**(settings or {}), **named}
    return dask.config.set({f"volmorph.{key}": _parse(key, value) for key, value in changes.items()})


def _setting(key: str) -> tuple[Any, Callable[[Any], Any]]:
    if key not in _SETTINGS:
        raise ValueError(f"there is no setting {key!r}; the settings are {', '.join(_SETTINGS)}")
    return _SETTINGS[key]


def _parse(key: str, value: Any) -> Any:
    parse = _setting(key)[1]
    try:
        return parse(value)
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"the setting {key}={value!r} is not valid: {error}") from None
