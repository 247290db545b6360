"""The work on one block of a pass: it is evaluated once, and fed to every sink."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from volmorph.graph.memory.malloc import return_free_memory
from volmorph.graph.nodes.constants import EmptySpace
from volmorph.graph.nodes.evaluate import Chain
from volmorph.graph.nodes.fusion import fused
from volmorph.graph.nodes.placement import Placement, arrays_on_gpu
from volmorph.graph.nodes.reading import Reading
from volmorph.graph.nodes.roots import Roots
from volmorph.graph.passes.planner import Pass
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Consumer
from volmorph.kernels.core.arena import Arena, lending
from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.devices import gpu, wait_for
from volmorph.storage import ChunkCache, drop_cache
from volmorph.storage.base.cache import once_per_run
from volmorph.storage.base.sightings import Sighting
from volmorph.windows import Window

_LARGE_TASK = 2**25
"""Bytes. A task that holds less needs no arena."""


class Sent(NamedTuple):
    """What goes to the client for each block."""

    results: list[Any]
    """One for each sink that takes those of single blocks."""
    seen: list[tuple[int, Sighting]]
    """As in `Reading`."""


class Outcome(NamedTuple):
    """All that the work on one block gives."""

    sent: Sent
    kept: list[Any]
    """A result for each sink whose results are combined on the workers."""


@contextlib.contextmanager
def chain_for(chosen: Pass, run: Run) -> Iterator[Chain]:
    """What the tasks of a pass evaluate. Its caches and pools are freed at the end."""
    plan, cache = chosen.plan, ChunkCache(secrets.token_hex(8), run.budget.cache_for(chosen.plan))
    at_once = run.budget.at_once(plan)
    # Pinned buffers take the place of the blocks that the budget allows the tasks on the host.
    placement = Placement.current(at_once * plan.memory)
    for array in arrays_on_gpu(chosen.roots):
        wait_for(array)  # It may have been written since the volume was made.
    reading = Reading.of(
        chosen.roots, plan.piece, cache, at_once, EmptySpace.under(chosen.roots, run.sightings)
    )
    try:
        yield Chain(fused(chosen.roots), plan.piece, placement, reading, plan.memory)
    finally:
        drop_cache(cache)
        if placement.chosen:
            gpu().release_pools()


def do_block(consumers: Sequence[tuple[Consumer, bool]], chain: Chain, window: Window) -> Outcome:
    roots, states = chain.node, [None] * len(consumers)
    assert isinstance(roots, Roots)

    def take(piece: Window, blocks: Sequence[Block]) -> None:
        # All at once, so that no sink counts a piece twice if a later one runs out of memory.
        states[:] = [
            consumers[k][0].take(states[k], demand.window(window), demand.window(piece), *own)
            for k, (demand, own) in enumerate(zip(roots.demands, roots.by_sink(blocks), strict=True))
        ]

    outcome = Outcome(Sent([], []), [])
    if chain.reading:
        chain = replace(chain, reading=replace(chain.reading, seen=outcome.sent.seen))
    with _arena_for(chain):
        chain.feed(window, take)
    for (consumer, is_combined), demand in zip(consumers, roots.demands, strict=True):
        result = consumer.result(states.pop(0), demand.window(window))
        (outcome.kept if is_combined else outcome.sent.results).append(result)
    return_free_memory()
    return outcome


def _arena_for(chain: Chain) -> contextlib.AbstractContextManager[None]:
    if chain.cache is None or chain.demand < _LARGE_TASK:
        return contextlib.nullcontext()
    return lending(once_per_run(chain.cache, "arenas", list[Arena]), chain.demand)
