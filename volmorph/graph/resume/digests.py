"""Digests of nested values and of the chains of nodes in them."""

import enum
import hashlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from volmorph.graph.nodes.nodes import InMemory, Node, in_order


class Opaque(Exception):
    """Something whose meaning can change while it looks the same, such as a user's function."""


class Digester(ABC):
    """It knows numbers, text, arrays and sequences. A subclass says what all else consists of."""

    def __init__(self) -> None:
        self._nodes: dict[Node, str | None] = {}

    @abstractmethod
    def parts(self, value: Any) -> Any:
        """Simpler values that stand for this one. Raise `Opaque` if there are none."""

    def digest(self, *parts: Any) -> str | None:
        """32 hex digits, or None if any part cannot be told from a changed one."""
        state = hashlib.sha256()
        try:
            self._feed(state, parts)
        except Opaque:
            return None
        return state.hexdigest()[:32]

    def _node(self, root: Node) -> str:
        for node in () if root in self._nodes else in_order(root):  # inputs first, lest long chains recurse
            if node not in self._nodes and (node is root or not isinstance(node, InMemory)):
                try:
                    self._nodes[node] = self.digest(self.parts(node))
                except Opaque:
                    self._nodes[node] = None
        if (found := self._nodes[root]) is None:
            raise Opaque
        return found

    def _feed(self, state: Any, value: Any) -> None:
        def text(kind: str, words: object) -> None:
            state.update(f"{kind} {len(str(words))} {words}".encode(errors="backslashreplace"))

        if isinstance(value, Node):
            text("node", self._node(value))
        elif isinstance(value, bytes | np.generic) or type(value) is np.ndarray:
            array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
            if array.dtype.hasobject:
                raise Opaque
            text("array", (array.dtype.str, array.shape, [step == 0 for step in array.strides]))
            # An axis that is broadcast is read once.
            array = array[(*(slice(None if step else 1) for step in array.strides), ...)]
            for piece in np.nditer(
                array, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=2**20
            ):
                state.update(piece.tobytes())  # type: ignore[attr-defined]
        elif isinstance(value, np.ufunc):
            name = value.__name__
            if getattr(np, name, None) is not value:
                raise Opaque
            text("ufunc", name)
        elif isinstance(value, np.dtype):
            text("dtype", value.descr)
        elif value is None or isinstance(value, int | float | str | slice | range | enum.Enum):
            text("value", repr(value))
        elif isinstance(value, tuple | list):
            text("sequence", len(value))
            for item in value:
                self._feed(state, item)
        else:
            text("parts", "")
            self._feed(state, list(value.items()) if isinstance(value, dict) else self.parts(value))
