"""Small results that a job finds along with its outputs, but neither keys nor publishes."""

import contextlib
from collections.abc import Callable
from typing import Any

from volmorph.graph.nodes.nodes import Node
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import NotKnown
from volmorph.graph.passes.work import Passes


class SideResult:
    """A value that a job's run fetches besides its outputs, such as the slices for a preview.

    It shares the job's steps, so a global one that no output keeps is not computed a second time.
    """

    def __init__(self, node: Node, fetch: Callable[..., Passes[Any]]) -> None:
        """`node` is a `bundle`, and `fetch` a generator from a run and its inputs to the value."""
        self.node, self._fetch = node, fetch
        self.value: Any = None
        """None until a run has found it. A job whose outputs are all current has no run."""

    def passes(self, node: Node, run: Run) -> Passes[None]:
        with contextlib.suppress(NotKnown):
            value = yield from self._fetch(run, *node.inputs)
            self.value = None if run.is_dry else value
