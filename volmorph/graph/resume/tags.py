"""Names the unfinished work of a run: its stores in scratch, and the records of its passes.

Unlike a key, a tag follows the very functions and blocks that the work was done by, since a summary from
other code could mean something else. So a new version of volmorph starts such work afresh.
"""

import dataclasses
import functools
import importlib
import types
from typing import Any

from volmorph.graph.nodes.nodes import Stored
from volmorph.graph.resume.digests import Digester, Opaque
from volmorph.graph.resume.inputs import Inputs
from volmorph.storage import Source


class Tags(Digester):
    """Digests nodes down to their functions. Work that holds a user's function has no tag."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.inputs = inputs
        self.made: dict[Source, str | None] = {}
        """The fingerprints of the stores that this run has made."""

    def of(self, *parts: Any) -> str | None:
        return self.digest(importlib.import_module("volmorph").__version__, *parts)

    def parts(self, value: Any) -> Any:
        if isinstance(value, Stored):
            return value.source
        if isinstance(value, Source):
            if found := self.made[value] if value in self.made else self.inputs.identity(value):
                return found
            raise Opaque
        if isinstance(value, frozenset):
            return sorted(value)
        if isinstance(value, functools.partial):
            return value.func, value.args, sorted(value.keywords.items())
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, types.BuiltinFunctionType) and value.__module__ == "builtins":
            return value.__name__
        named = value if isinstance(value, type | types.FunctionType) else type(value)
        if not named.__module__.startswith("volmorph.") or "<" in named.__qualname__:
            raise Opaque
        if named is value:
            return named.__module__, named.__qualname__
        if hasattr(value, "tagged_by"):  # it also holds things of this run alone, such as names in scratch
            return named, value.tagged_by
        if dataclasses.is_dataclass(value):
            return named, [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]
        if not hasattr(value, "__dict__"):
            raise Opaque
        return named, sorted(vars(value).items())
