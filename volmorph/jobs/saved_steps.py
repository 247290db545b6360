"""Reads the steps that a recipe has saved from its outputs, in place of computing them again."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace

from volmorph.graph.nodes.nodes import Node, Stored, in_order
from volmorph.graph.outputs.specs import Output, Table
from volmorph.storage.files.paths import StrPath
from volmorph.volume import Volume, node_of
from volmorph.volume import open as open_volume


class SavedSteps:
    """The steps of a recipe whose volumes are among its outputs."""

    def __init__(self, built: Mapping[str, object], outputs: Mapping[str, Output]) -> None:
        self._saved = {
            node_of(volume): (volume, output.path)
            for name, output in outputs.items()
            if not isinstance(output, Table) and isinstance(volume := built[name], Volume)
        }

    def left_to_compute(self, roots: Collection[Node]) -> set[Node]:
        """Return the steps that these chains still need once the outputs are there."""
        stack, seen = list(roots), set()
        while stack:
            if (node := stack.pop()) not in seen and node not in self._saved:
                seen.add(node)
                stack += node.inputs
        return seen

    def reading(self, roots: Collection[Node]) -> dict[Node, Node]:
        """Return what stands for each step of these chains, now that the outputs are published."""
        left, new = self.left_to_compute(roots), dict[Node, Node]()
        wanted = {*roots, *(source for node in left for source in node.inputs)}
        for node in in_order(*roots):
            if node in wanted and node in self._saved and (stored := _reopened(*self._saved[node])):
                # The voxels are the same, so the lineage still tells what they mean.
                new[node] = replace(stored, lineage=node.lineage) if isinstance(stored, Stored) else stored
            elif (inputs := tuple(new[source] for source in node.inputs)) != node.inputs:
                new[node] = replace(node, inputs=inputs)
            else:
                new[node] = node
        return new


def _reopened(step: Volume, path: StrPath) -> Node | None:
    """Open a step's output with the step's own axes and dtype, or return None if they do not match.

    A format may order the axes its own way, add or drop those of length 1, and store a mask as bytes.
    """
    with warnings.catch_warnings(action="ignore"):  # They are about axes, which the step knows better.
        x = open_volume(path)
    wanted, found = ([name for name, n in zip(v.axes, v.shape, strict=True) if n != 1] for v in (step, x))
    is_reordered = wanted != found and sorted(wanted) == sorted(found)
    if is_reordered or x.shape != step.shape:
        x = x[tuple(0 if n == 1 else slice(None) for n in x.shape)]
        x = x.transpose([found.index(name) for name in wanted]) if is_reordered else x
        if x.shape != tuple(n for n in step.shape if n != 1):
            return None
        x = x[tuple(None if n == 1 else slice(None) for n in step.shape)]
    return node_of(x if x.dtype == step.dtype else x.astype(step.dtype))
