"""Notes on each lazy result the call that made it, its lineage, from which an output's key is made."""

import numbers
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from volmorph.graph.nodes.nodes import InMemory, Lineage, Node, Stored
from volmorph.kernels.core.devices import to_host
from volmorph.ops.core import roles
from volmorph.ops.core.own_function import Function
from volmorph.volume import Volume, as_array, marked, node_of

if TYPE_CHECKING:
    from volmorph.ops.core.declaration import Operator


def lineage_of(operator: "Operator", arguments: Mapping[str, Any]) -> Lineage:
    """Return the lineage of one call.

    Arguments with their default value are left out, so that a parameter which a later release adds changes
    no key.
    """
    given = {}
    for name, value in arguments.items():
        default, role = operator.signature.parameters[name].default, operator.roles[name]
        if type(value) is type(default) and value == default:
            continue
        if isinstance(role, roles.Input) and role.is_volume(value):
            given[name] = value.shape if isinstance(role, roles.Like) else _nodes(value)
        elif isinstance(role, roles.Table) and not isinstance(value, Lineage):
            given[name] = Ellipsis  # only the operator knows which of its rows and columns count
        elif isinstance(role, roles.Output) and not isinstance(value, type) and hasattr(value, "dtype"):
            given[name] = "filled", value.dtype  # what an array holds before it is filled has no bearing
        else:
            given[name] = value if isinstance(value, Lineage) else _snapshot(value)
    return Lineage(operator.name, operator.revision, given)


def traced(operator: "Operator", arguments: Mapping[str, Any], result: Any) -> Any:
    """Return the result of a call, with a lineage on each `Volume` in it.

    The lineage of a composite is that of the operators it is made of, so it follows their revisions, and
    holds any threshold that was found at the call.
    """
    parts = result if type(result) in (tuple, list) else [result]
    if operator.having(Function) or not any(isinstance(part, Volume) for part in parts):
        return result
    own = lineage_of(operator, arguments)
    inputs = [value for value in own.arguments.values() if isinstance(value, Node)]

    def with_lineage(number: int, volume: Volume) -> Volume:
        node = node_of(volume)
        given = {"": node} if inputs and _leads_back(node, inputs) else {"": number, **own.arguments}
        node = replace(node, lineage=replace(own, arguments=given))
        return marked(Volume(node, volume._calibration), volume.holds)

    parts = [with_lineage(k, part) if isinstance(part, Volume) else part for k, part in enumerate(parts)]
    return type(result)(parts) if type(result) in (tuple, list) else parts[0]


def _leads_back(node: Node, inputs: Collection[Node]) -> bool:
    """Whether lineages account for every step between a node and these inputs."""
    waiting: list[Any] = [node]
    seen = set(inputs)
    while waiting:
        value = waiting.pop()
        if isinstance(value, tuple | list):
            waiting += value
        elif isinstance(value, Node) and value not in seen:
            seen.add(value)
            if value.lineage is not None:
                waiting += value.lineage.arguments.values()
            elif not isinstance(value, InMemory | Stored):
                return False
    return True


def _nodes(value: Any) -> Any:
    """Return the node of a volume, or the nodes of a list of volumes."""
    is_batch = isinstance(value, list | tuple) and any(isinstance(item, Volume) for item in value)
    return tuple(map(node_of, value)) if is_batch else node_of(value)


def _snapshot(value: Any) -> Any:
    """Return a copy in plain types, since the caller may change a list or an array afterwards."""
    if value is None or isinstance(value, int | float | str | range | np.generic | np.dtype):
        return value
    if isinstance(value, type):
        return np.dtype(value)
    if isinstance(value, numbers.Real):
        return "real", float(value)
    if isinstance(value, np.ndarray):
        return _snapshot(value.tolist()) if value.dtype.hasobject else np.array(value)
    if hasattr(value, "shape"):
        return np.array(to_host(as_array(value)))
    if isinstance(value, Collection):
        return tuple(map(_snapshot, value))
    return Ellipsis  # it stands for a function or the like, and so the result has no key
