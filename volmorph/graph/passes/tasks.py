"""Hands the blocks of one pass to the workers, and their results to the sinks."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from volmorph.graph.executors.on_worker import Terms, as_a_write
from volmorph.graph.executors.preflight import late_check
from volmorph.graph.executors.tree_reduce import Combine, Tree
from volmorph.graph.executors.workers import Cluster
from volmorph.graph.passes.halo_exchange import Exchange
from volmorph.graph.passes.ledger import Ledger
from volmorph.graph.passes.one_block import Outcome, Sent, chain_for, do_block
from volmorph.graph.passes.planner import Pass
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Consumer
from volmorph.graph.reporting.pass_report import title_of
from volmorph.kernels.core.blocks import Block
from volmorph.storage import drop_cache
from volmorph.windows import Window

_BATCH = 16
"""Summaries that are combined here are recorded in batches of so many blocks for each thread."""

Summaries = list[Any]
"""One for each sink whose results are combined."""


def run_tasks(
    chosen: Pass,
    ledgers: Sequence[Ledger],
    windows: Sequence[Window],
    run: Run,
    exchange: Exchange | None,
    advance: Callable[[Window], None],
) -> None:
    """Do these blocks for all sinks of the pass, which the ledgers belong to."""
    sinks, title = chosen.sinks, title_of(chosen.sinks)
    single = [ledger for ledger in ledgers if ledger.sink.combine is None]
    reducing = [ledger for ledger in ledgers if ledger not in single]
    consumers = [(sink.consumer(), bool(sink.combine)) for sink in sinks]
    combine = functools.partial(_combined, [sink.combine for sink in sinks if sink.combine])
    workers = (sinks[0].workers or run.workers).at_most(run.budget.at_once(chosen.plan))

    def done(window: Window, sent: Sent) -> None:
        for ledger, result in zip(single, sent.results, strict=True):
            ledger.add([window], result)
        for number, sighting in sent.seen:
            assert chain.reading is not None
            run.sightings.add(chain.reading.listed[number][0].source, sighting)
        advance(window)

    def summed(blocks: list[Window], summaries: Summaries) -> None:
        for ledger, result in zip(reducing, summaries, strict=True):
            ledger.add(blocks, result)

    with chain_for(chosen, run) as chain:
        if isinstance(workers, Cluster) and not exchange:
            at_once = functools.partial(run.budget.at_once_on, chosen.plan)
            tidy = functools.partial(drop_cache, chain.cache) if chain.cache else None
            guarded = [
                (_Guarded(consumer) if sink.may_write else consumer, is_combined)
                for sink, (consumer, is_combined) in zip(sinks, consumers, strict=True)
            ]
            workers.on(Terms(at_once, late_check(chosen.roots), tidy)).run_guarded(
                functools.partial(_parted, functools.partial(do_block, guarded, chain), bool(reducing)),
                windows,
                done,
                title=title,
                writes=any(sink.may_write for sink in sinks),
                combine=combine if reducing else None,
                summed=summed,
            )
            return
        is_recorded = any(ledger.records.are_kept for ledger in reducing)
        with _batches(combine, summed, _BATCH * workers.count if is_recorded else None) as add:

            def arrived(window: Window, outcome: Outcome) -> None:
                if reducing:
                    add(window, outcome.kept)
                done(window, outcome.sent)

            if exchange:
                exchange.run(functools.partial(do_block, consumers), chain, windows, workers, arrived)
            else:
                workers.run(functools.partial(do_block, consumers, chain), windows, arrived, title=title)


@contextlib.contextmanager
def _batches(
    combine: Combine[Summaries], summed: Callable[[list[Window], Summaries], None], size: int | None
) -> Iterator[Callable[[Window, Summaries], None]]:
    """Combine summaries in this process. Without a `size`, they make one batch, which an error drops."""
    tree, blocks = Tree(combine), list[Window]()

    def flush() -> None:
        nonlocal tree, blocks
        full, had, tree, blocks = tree, blocks, Tree(combine), []
        if had:
            summed(had, full.result())

    def add(window: Window, summaries: Summaries) -> None:
        nonlocal tree, blocks
        # A tree that fails halfway is dropped, so that it is never recorded for all its blocks.
        growing, had, tree, blocks = tree, blocks, Tree(combine), []
        growing.add(summaries)
        had.append(window)
        tree, blocks = growing, had
        if len(blocks) == size:
            flush()

    try:
        yield add
    except BaseException:
        if size:
            with contextlib.suppress(Exception):  # the error at hand matters more than a part of a batch
                flush()
        raise
    flush()


@dataclass(frozen=True)
class _Guarded:
    """A consumer that does nothing more once a cluster's run has been recalled."""

    consumer: Consumer

    def take(self, state: Any, window: Window, piece: Window, *blocks: Block) -> Any:
        return as_a_write(self.consumer.take, state, window, piece, *blocks)

    def result(self, state: Any, window: Window) -> Any:
        return as_a_write(self.consumer.result, state, window)


def _parted(task: Callable[[Window], Outcome], has_summaries: bool, window: Window) -> Any:
    outcome = task(window)
    return (outcome.sent, outcome.kept) if has_summaries else outcome.sent


def _combined(combines: Sequence[Combine[Any]], parts: Sequence[Summaries]) -> Summaries:
    return [combine([part[k] for part in parts]) for k, combine in enumerate(combines)]
