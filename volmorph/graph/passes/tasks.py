"""Hands the blocks of one pass to the workers, and their results to the sinks."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from volmorph.graph.executors.tree_reduce import Combine
from volmorph.graph.executors.workers import Threads, Workers
from volmorph.graph.passes.halo_exchange import Exchange
from volmorph.graph.passes.ledger import Ledger
from volmorph.graph.passes.one_block import Outcome, chain_for, do_block, reads_whole_chunks
from volmorph.graph.passes.planner import Pass
from volmorph.graph.passes.run import Run
from volmorph.windows import Window

_BATCH = 16
"""A batch has so many blocks for each thread. Only its sum comes to the client, and can be recorded."""


def run_tasks(
    chosen: Pass,
    ledgers: Sequence[Ledger],
    windows: Sequence[Window],
    run: Run,
    exchange: Exchange | None,
    advance: Callable[[Window], None],
) -> None:
    """Do these blocks for all sinks of the pass, which the ledgers belong to."""
    single = [ledger for ledger in ledgers if ledger.sink.combine is None]
    reducing = [ledger for ledger in ledgers if ledger not in single]
    task = functools.partial(do_block, [(sink.consumer(), bool(sink.combine)) for sink in chosen.sinks])
    combine = functools.partial(_combined, [sink.combine for sink in chosen.sinks if sink.combine])
    workers = (chosen.sinks[0].workers or run.workers).at_most(run.budget.at_once(chosen.plan))
    holder: Workers = Threads(1) if exchange else workers  # an exchange brings its results here
    is_recorded = any(ledger.records.are_kept for ledger in reducing)
    batch = _BATCH * workers.count if is_recorded else len(windows)
    tree, count = holder.tree(combine), 0

    def flush() -> None:
        nonlocal tree, count
        full, had, tree, count = tree, count, holder.tree(combine), 0
        if had:
            outcome: Outcome = holder.fetch(full.result())
            for ledger, result in zip(reducing, outcome.kept, strict=True):
                ledger.add(outcome.blocks, result)

    def done(window: Window, sent: list[Any] | None, held: Any) -> None:
        nonlocal count
        for ledger, result in zip(single, sent or (), strict=True):
            ledger.add([window], result)
        if reducing:
            tree.add(held)
            count += 1
            if count >= batch:
                flush()
        advance(window)

    def arrived(window: Window, outcome: Outcome) -> None:
        done(window, outcome.sent, outcome)

    try:
        with chain_for(chosen, run, is_cached=bool(single) or not reads_whole_chunks(chosen)) as chain:
            if exchange:
                exchange.run(task, chain, windows, workers, arrived)
            elif reducing:
                workers.hold(functools.partial(task, chain), windows, done, _sent if single else None)
            else:
                workers.run(functools.partial(task, chain), windows, arrived)
    except BaseException:
        if isinstance(holder, Threads) and is_recorded:
            with contextlib.suppress(Exception):  # the error at hand matters more than a part of a batch
                flush()
        raise
    flush()


def _sent(outcome: Outcome) -> list[Any]:
    return outcome.sent


def _combined(combines: Sequence[Combine[Any]], parts: Sequence[Outcome]) -> Outcome:
    kept = [combine([part.kept[k] for part in parts]) for k, combine in enumerate(combines)]
    return Outcome([block for part in parts for block in part.blocks], [], kept)
