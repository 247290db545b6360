"""Names work by all that decides its result, so that only the very same work is ever taken as done."""

import dataclasses
import enum
import functools
import hashlib
import importlib
import types
from typing import Any

import numpy as np

from volmorph.graph.nodes.nodes import Node, Stored, in_order
from volmorph.storage import Source
from volmorph.storage.base.fingerprint import FORMAT


class _Opaque(Exception):
    """Something whose meaning can change while it looks the same, such as a user's function."""


class Keys:
    """For one run. It looks at each source once."""

    def __init__(self) -> None:
        self._steps: dict[Node, str | None] = {}
        self.sources: dict[Source, str | None] = {}
        """Each input that was seen, and its fingerprint."""
        self._stamps: dict[Source, Any] = {}
        self.made: dict[Source, str | None] = {}
        """The stores of this run. Each is known by its key and its writer's token, so that what was made from
        a store that was then lost is made again too."""

    def of(self, *parts: Any) -> str | None:
        """None if any part cannot be told from a changed one."""
        state = hashlib.sha256()
        try:
            self._feed(state, (FORMAT, importlib.import_module("volmorph").__version__, parts))
        except _Opaque:
            return None
        return state.hexdigest()[:32]

    def changed_source(self) -> Source | None:
        return next((s for s, seen in self.sources.items() if seen and s.fingerprint() != seen), None)

    def require_in_place(self) -> None:
        """A quick look at the inputs. While one is away, as between two mounts, its chunks read as zeros."""
        for source, seen in self._stamps.items():
            if source.stamp() != seen:
                raise OSError(f"{source.place} was moved or changed during the run; run again")

    def _step(self, root: Node) -> str | None:
        for node in () if root in self._steps else in_order(root):  # inputs first, lest long chains recurse
            if node not in self._steps:
                self._steps[node] = (
                    self._source(node.source)
                    if isinstance(node, Stored)
                    else self.of(type(node), _fields(node))
                )
        return self._steps[root]

    def _source(self, source: Source) -> str | None:
        if source in self.made:
            return self.made[source]
        if source not in self.sources:
            self.sources[source] = source.fingerprint()
            if self.sources[source] and source.place:
                self._stamps[source] = source.stamp()
        seen = self.sources[source]
        return seen and self.of(str(source.place), source.shape, source.dtype, seen)

    def _feed(self, state: Any, value: Any) -> None:
        def text(words: str) -> None:
            state.update(f"{type(value).__name__} {len(words)} {words}".encode(errors="backslashreplace"))

        if isinstance(value, Node):
            if (key := self._step(value)) is None:
                raise _Opaque
            text(key)
        elif value is None or isinstance(
            value, int | float | str | slice | range | enum.Enum | np.dtype | np.ufunc
        ):
            if isinstance(value, np.ufunc) and getattr(np, value.__name__, None) is not value:
                raise _Opaque
            text(repr(value))
        elif isinstance(value, bytes | np.generic) or type(value) is np.ndarray:
            array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
            if array.dtype.hasobject:
                raise _Opaque
            text(f"{array.dtype} {array.shape} {[step == 0 for step in array.strides]}")
            # An axis that is broadcast is read once.
            array = array[(*(slice(None if step else 1) for step in array.strides), ...)]
            for piece in np.nditer(
                array, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=2**20
            ):
                state.update(piece.tobytes())  # type: ignore[attr-defined]
        elif isinstance(value, tuple | list):
            text(str(len(value)))
            for item in value:
                self._feed(state, item)
        else:
            text("")
            self._feed(state, _parts(value))


def _parts(value: Any) -> Any:
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, functools.partial):
        return value.func, value.args, sorted(value.keywords.items())
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    named = value if isinstance(value, type | types.FunctionType) else type(value)
    if not named.__module__.startswith("volmorph.") or "<" in named.__qualname__:
        raise _Opaque
    if named is value:
        return named.__module__, named.__qualname__
    if hasattr(value, "keyed_by"):  # it also holds things of this run alone, such as names in scratch
        return named, value.keyed_by
    if dataclasses.is_dataclass(value):
        return named, _fields(value)
    if not hasattr(value, "__dict__"):
        raise _Opaque
    return named, sorted(vars(value).items())


def _fields(value: Any) -> list[Any]:
    return [getattr(value, field.name) for field in dataclasses.fields(value) if field.name != "label"]
