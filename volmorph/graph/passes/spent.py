"""Frees the intermediate stores of a job as soon as no pass is left that reads them.

A store that is wanted after all, as by a resumed run that finds later work damaged, is written again.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeVar

from volmorph.graph.nodes.nodes import Node, Stored, in_order
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Sink
from volmorph.graph.passes.stores import Scratch, Store, stores_in
from volmorph.graph.passes.work import Passes, Work

T = TypeVar("T")


def freeing(passes: Passes[T], roots: Collection[Node], run: Run) -> Passes[T]:
    """The same passes. `roots` are the chains that are yet to be saved, and get fewer as passes end."""
    work = Work(passes)
    while waiting := work.waits_for():
        for store in _spent(roots, waiting, run):
            store.release(run)
        yield waiting
    return work.value


def _spent(roots: Iterable[Node], waiting: Sequence[Sink[Any]], run: Run) -> list[Scratch]:
    """Only stores that stand for steps or sources are looked at. An operator frees those that it hides."""
    made = {key: node for key, node in run.once.items() if isinstance(node, Node)}
    held = [s for s in stores_in(*made.values()) if isinstance(s, Scratch) and s.sink.is_done and s.is_held]
    if not held:
        return []
    stack = [*_frontier(roots, made), *(node for sink in waiting for node in sink.inputs)]
    wanted: set[Any] = set()
    while stack:
        for step in in_order(*stack):
            wanted |= {step, step.source} if isinstance(step, Stored) else {step}
        unfilled = (store.sink for store in wanted if isinstance(store, Store) and not store.sink.is_done)
        # A copy of a source or a step is kept under a key that names it, for any later pass to ask for.
        copies = (node for key, node in made.items() if isinstance(key, tuple) and not wanted.isdisjoint(key))
        stack = [n for n in (*copies, *(n for sink in unfilled for n in sink.inputs)) if n not in wanted]
    return [store for store in held if store not in wanted]


def _frontier(roots: Iterable[Node], resolved: dict[Any, Node]) -> list[Node]:
    """What stands for the last steps that are resolved, on the way to these roots."""
    stack, seen = list(roots), set()
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            stack += () if node in resolved else node.inputs
    return [resolved[node] for node in seen if node in resolved]
