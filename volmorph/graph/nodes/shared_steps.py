"""Finds the steps that several passes would each compute, and has them stored once instead."""

from collections import defaultdict
from collections.abc import Sequence

from volmorph.graph.nodes.nodes import Node, Sliced, in_order


def shared_steps(roots: Sequence[Node]) -> set[Node]:
    """The last steps that feed more than one pass: that of a root, or that of an input of a deferred step."""
    users: dict[Node, set[object]] = defaultdict(set)
    for number, node in enumerate(roots):
        users[node].add(number)
    shared = set()
    for node in reversed(in_order(*roots)):
        passes = users[node]
        if len(passes) > 1:
            shared.add(node)
            passes = {node}
        if isinstance(node, Sliced):
            continue  # it may need little of its input
        for number, source in enumerate(node.inputs):
            users[source] |= passes if node.is_local else {(node, number)}
    return shared
