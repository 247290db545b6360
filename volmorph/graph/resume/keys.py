"""An output's key, which names all that decides its result, so that only the same work is taken as done.

It is made from the names and revisions of the operators, their arguments, the fingerprints of the inputs and
the output's form. How the operators are implemented has no part in it, so it lasts from release to release.
"""

import re
from typing import Any

from volmorph.graph.nodes.nodes import InMemory, Lineage, Node, Stored
from volmorph.graph.resume.digests import Digester, Opaque
from volmorph.graph.resume.inputs import Inputs

_PREFIX = "v2-"


def key_of(node: Node, form: Any, inputs: Inputs) -> str | None:
    """The key, or None if some part of the work cannot be told from a changed one."""
    found = _Keys(inputs).digest(node, form)
    return found and _PREFIX + found


def is_old_key(key: Any) -> bool:
    """Whether it is a key of release 0.1, which was made from the version and the layout of the code."""
    return isinstance(key, str) and bool(re.fullmatch("[0-9a-f]{32}", key))


class _Keys(Digester):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self._inputs = inputs

    def parts(self, value: Any) -> Any:
        if isinstance(value, Lineage):
            return value.name, value.revision, sorted(value.arguments.items())
        if isinstance(value, Node) and value.lineage is not None:
            return value.shape, value.dtype, value.lineage
        if isinstance(value, InMemory):
            return value.array
        if isinstance(value, Stored) and (identity := self._inputs.identity(value.source)):
            return identity
        raise Opaque
