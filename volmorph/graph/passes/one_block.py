"""The work on one block of a pass: it is evaluated once, and fed to every sink."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from volmorph.graph.memory.malloc import return_free_memory
from volmorph.graph.nodes.constants import EmptySpace
from volmorph.graph.nodes.evaluate import Chain
from volmorph.graph.nodes.nodes import Stored
from volmorph.graph.nodes.placement import Placement, arrays_on_gpu
from volmorph.graph.nodes.roots import Roots
from volmorph.graph.passes.planner import Pass
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Consumer
from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.devices import gpu, wait_for
from volmorph.storage import ChunkCache, drop_cache
from volmorph.windows import Window


class Outcome(NamedTuple):
    """What one or more tasks gave."""

    blocks: list[Window]
    sent: list[Any]
    """A result for each sink that takes those of single blocks."""
    kept: list[Any]
    """A result for each sink whose results are combined on the workers."""


@contextlib.contextmanager
def chain_for(chosen: Pass, run: Run, is_cached: bool) -> Iterator[Chain]:
    plan, cache = chosen.plan, ChunkCache(secrets.token_hex(8), run.budget.cache_for(chosen.plan))
    # Pinned buffers take the place of the blocks that the budget allows the tasks on the host.
    placement = Placement.current(run.budget.at_once(plan) * plan.memory)
    for array in arrays_on_gpu(chosen.roots):
        wait_for(array)  # It may have been written since the volume was made.
    try:
        yield Chain(
            chosen.roots,
            plan.piece,
            placement,
            cache if is_cached else None,
            plan.memory,
            run.budget.is_strict,
            EmptySpace.under(chosen.roots),
        )
    finally:
        drop_cache(cache)
        if placement.chosen:
            gpu().release_pools()


def reads_whole_chunks(chosen: Pass) -> bool:
    """Whether each root is a source with one task for each chunk, so that a cache would only fill up."""
    plan, shape = chosen.plan, chosen.roots.shape
    return plan.piece == plan.block and all(
        isinstance(node, Stored)
        and node.shape == shape
        and all(b >= n or b % c == 0 for b, c, n in zip(plan.block, node.source.chunks, shape, strict=True))
        for node in chosen.roots.inputs
    )


def do_block(consumers: Sequence[tuple[Consumer, bool]], chain: Chain, window: Window) -> Outcome:
    roots, states = chain.node, [None] * len(consumers)
    assert isinstance(roots, Roots)

    def take(piece: Window, blocks: Sequence[Block]) -> None:
        # All at once, so that no sink counts a piece twice if a later one runs out of memory.
        states[:] = [
            consumers[k][0].take(states[k], demand.window(window), demand.window(piece), *own)
            for k, (demand, own) in enumerate(zip(roots.demands, roots.by_sink(blocks), strict=True))
        ]

    chain.feed(window, take)
    outcome = Outcome([window], [], [])
    for (consumer, is_combined), demand in zip(consumers, roots.demands, strict=True):
        result = consumer.result(states.pop(0), demand.window(window))
        (outcome.kept if is_combined else outcome.sent).append(result)
    return_free_memory()
    return outcome
