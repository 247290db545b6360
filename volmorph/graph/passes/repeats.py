"""Stores the steps that the blocks of a pass would compute several times over."""

import math

from volmorph.graph.nodes.nodes import Applied, Node, in_order, rewrite
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import reading_unit
from volmorph.graph.passes.write import stage
from volmorph.graph.planning.block_shape import (
    Plan,
    computed_voxels,
    grained_steps,
    on_grain,
    plan_blocks,
    plan_pieces,
)
from volmorph.windows import Shape

_GRAIN_REPEATS = 2
"""How often a pass may compute a step that makes whole blocks of its own, whatever window is asked of it."""


class Wide(Applied):
    """A stencil whose halo was chosen for large blocks. It is stored if smaller ones would repeat it."""

    REPEATS = 4


def may_repeat(node: Node) -> bool:
    return 0 not in node.shape and any(math.isfinite(_repeats_allowed(step)) for step in in_order(node))


def without_repeats(node: Node, run: Run, unit: Shape | None, grow: bool = True) -> Node:
    """The chain as a pass should take it, in blocks of `unit`, or in multiples of it if they may `grow`."""
    budget, threads = run.budget.block, run.workers.count
    while may_repeat(node):
        least = unit or reading_unit(node)
        plan = plan_blocks(node, least, budget, threads) if grow else plan_pieces(node, least, budget)
        repeated = [
            step
            for step, voxels in computed_voxels(node, plan).items()
            if voxels > _repeats_allowed(step) * math.prod(step.shape)
        ]
        if not repeated and grow and _is_stretched(node, plan, least, run):
            repeated = grained_steps(node)
        if not repeated:
            break
        last = repeated[-1]
        ready = last.on(tuple(without_repeats(x, run, last.grain, not last.grain) for x in last.inputs))
        node = rewrite(
            node, {last: run.once.setdefault(("stored", last), stage("computing", ready, last.grain))}
        )
    return node


def _is_stretched(node: Node, plan: Plan, unit: Shape, run: Run) -> bool:
    """Whether blocks must span both a step's cubes and the slices of a store, and so crowd out threads."""
    grains = [step.grain for step in grained_steps(node) if step.grain]
    spans_both = math.prod(on_grain(node, unit)) > max(map(math.prod, [unit, *grains]))
    return spans_both and plan.memory * min(run.budget.threads, plan.tasks) > run.budget.room


def _repeats_allowed(step: Node) -> float:
    return _GRAIN_REPEATS if step.grain else Wide.REPEATS if isinstance(step, Wide) else math.inf
