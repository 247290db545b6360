"""Finds the steps that several passes would each compute, so that they can be stored once instead."""

from collections import defaultdict
from collections.abc import Sequence

from volmorph.graph.nodes.nodes import Node, Sliced, in_order


def shared_steps(roots: Sequence[Node]) -> set[Node]:
    """The inputs of deferred steps, which read them in two passes or more, and the last steps that feed
    more than one root or such input."""
    steps = in_order(*roots)
    shared = {source for node in steps if not node.is_local for source in node.inputs}
    users: dict[Node, set[object]] = defaultdict(set)
    for number, node in enumerate(roots):
        users[node].add(number)
    for node in reversed(steps):
        if len(users[node]) > 1 and not node.dtype.names:  # several results are stored one by one
            shared.add(node)
        if node.is_local and not isinstance(node, Sliced):  # a slice may need little of its input
            for source in node.inputs:
                users[source] |= {node} if node in shared else users[node]
    return shared
