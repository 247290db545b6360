"""The one loop that runs, records, resumes and reports every pass."""

import contextlib
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from volmorph import config
from volmorph.graph.nodes.constants import EmptySpace
from volmorph.graph.nodes.grid import numbered_blocks
from volmorph.graph.nodes.nodes import Node, Sliced, Stored, bundle, in_order
from volmorph.graph.passes.deferred import is_deferred, resolved
from volmorph.graph.passes.halo_exchange import Exchange
from volmorph.graph.passes.ledger import Ledger
from volmorph.graph.passes.planner import JOINED_MEMORY, Pass, next_pass, pass_for
from volmorph.graph.passes.run import Run, running
from volmorph.graph.passes.sinks import Grid, Sink, roots_of
from volmorph.graph.passes.stores import Scratch, Store, note_made, stores_in
from volmorph.graph.passes.tasks import run_tasks
from volmorph.graph.passes.work import Passes, Work, blamed_on, together
from volmorph.graph.passes.write import DaskWrite, Write
from volmorph.graph.reporting.pass_report import PassReport, SinkReport
from volmorph.graph.reporting.progress import start_pass
from volmorph.graph.resume.inputs import Inputs, SourceChanged
from volmorph.storage import Source
from volmorph.storage.base.inventory import ChunkAbsentError
from volmorph.windows import Window, shape_of, size_of, whole

T = TypeVar("T")

_LISTED_FROM = 64
"""Listing a store's files takes less time than reading one in so many of them."""


def complete(passes: Passes[T], run: Run | None = None) -> T:
    """Run passes until the generator returns. Without a run, its first pass starts one."""
    work = Work(passes)
    if not (waiting := work.waits_for()):
        return work.value
    with contextlib.ExitStack() as held:
        while waiting:
            if run is None:
                run, inputs = held.enter_context(running(roots_of(waiting[:1]))), Inputs()
                held.callback(inputs.close)
                for source in _worth_listing(waiting):
                    inputs.check(source)
            for sink in waiting:
                if not sink.is_prepared and not isinstance(sink, DaskWrite) and is_deferred(*sink.inputs):
                    sink.inputs = complete(resolved(bundle(sink.inputs), run), run).inputs
            chosen = next_pass(waiting, run)
            sinks = chosen.sinks if isinstance(chosen, Pass) else [chosen]
            with blamed_on(sink.purpose for sink in sinks):
                _serve(chosen, run)
            for sink in sinks:
                sink.is_done = True
                if isinstance(sink, Write) and isinstance(sink.store, Scratch):
                    sink.store.count(run, sink.bytes_written)
            waiting = work.waits_for()
    return work.value


def filled(node: Node) -> Passes[Node]:
    """Wait until the stores that a chain reads are written, for a reader that is no sink."""
    yield from together(*(store.sink for store in stores_in(node)))
    return node


def _worth_listing(sinks: Sequence[Sink[Any]]) -> list[Source]:
    """The sources of a run without a job, but for those of which it reads a small part, such as a slice."""
    steps = in_order(*(node for sink in sinks for node in sink.inputs))
    # A step that reduces or bins reads more than it gives.
    reduced = (
        source.shape
        for step in steps
        for source in step.inputs
        if not isinstance(step, Sliced) and math.prod(step.shape) < math.prod(source.shape)
    )
    most = _LISTED_FROM * max(map(math.prod, [*(sink.shape for sink in sinks), *reduced]))
    sources = (step.source for step in steps if isinstance(step, Stored))
    return [s for s in sources if not isinstance(s, Store) and math.prod(s.shape) <= most]


def _serve(chosen: Pass | DaskWrite, run: Run) -> None:
    if isinstance(chosen, DaskWrite):
        chosen.value = chosen.stored
        if not run.is_dry:
            chosen.compute(run)
    elif run.is_dry:
        _assume(chosen, run)
    else:
        _run(chosen, run)


def _assume(chosen: Pass, run: Run) -> None:
    """List a pass of a dry run, and give each sink the value with which the plan goes on."""
    run.passes.append(report := _report(chosen, run)[0])
    for sink in chosen.sinks:
        sink.value = sink.assumed(chosen.plan.block)
        if sink.note:
            run.notes.append(sink.note.format(sink.purpose or sink.name))
        if sink.decides_passes:
            report.memory = max(report.memory, run.budget.peak_up_to(JOINED_MEMORY * run.budget.block))


def _run(chosen: Pass, run: Run) -> None:
    stores, started = stores_in(chosen.roots), time.perf_counter()
    note_made(stores, run)
    with contextlib.ExitStack() as held:
        ledgers = []
        for sink, demand in zip(chosen.sinks, chosen.roots.demands, strict=True):
            block = shape_of(demand.window(whole(chosen.plan.block)))
            if (records := sink.start(run, block)) is not None:
                ledgers.append(Ledger(sink, demand, block, held.enter_context(records), run))
        lacking = _lacking(chosen, ledgers)
        if unfinished := np.count_nonzero(lacking.any(axis=0)):
            _refill([store for store in stores if store.lacks_blocks(but_for_freed=True)], run)
            if chosen.sinks[0].only is None and (empty := EmptySpace.under(chosen.roots, run.sightings)):
                for ledger in ledgers:
                    ledger.skip(empty)
                lacking = _lacking(chosen, ledgers)
        left = _blocks_left(chosen, ledgers, lacking)
        if ledgers:
            report, exchange = _report(chosen, run)
            run.passes.append(report)
            report.tasks_resumed = report.tasks - int(unfinished)
            report.tasks_constant = int(unfinished) - sum(map(len, left.values()))
            itemsize = chosen.sinks[0].inputs[0].dtype.itemsize
            advance = start_pass(report.title, sum(size_of(w) for ws in left.values() for w in ws) * itemsize)
            for some, windows in left.items():
                part = chosen.only([ledger.sink for ledger in some])
                with _naming_lost(stores):
                    run_tasks(part, some, windows, run, exchange, lambda w: advance(size_of(w) * itemsize))
    if unfinished and (lost := next((store for store in stores if not store.is_whole()), None)):
        raise SourceChanged(f"the intermediate store {lost.place} was deleted, or part of it, during the run")
    for sink in chosen.sinks:
        sink.value = sink.finish()
    if ledgers:
        report.seconds = round(time.perf_counter() - started, 3)


@contextlib.contextmanager
def _naming_lost(stores: Sequence[Store]) -> Iterator[None]:
    """Turn the error for an absent chunk into one that names the intermediate store which lost it."""
    try:
        yield
    except ChunkAbsentError as error:
        if lost := next((store for store in stores if not store.is_whole()), None):
            raise OSError(f"part of the intermediate store {lost.place} was deleted; run again") from error
        raise


def _lacking(chosen: Pass, ledgers: Sequence[Ledger]) -> NDArray[np.bool_]:
    """For each ledger, a row that marks the blocks which it lacks, in C order."""
    if not ledgers or not chosen.plan.tasks:
        return np.zeros((len(ledgers), 0), bool)
    lacking = np.stack([ledger.lacking().ravel() for ledger in ledgers])
    if (only := chosen.sinks[0].only) is not None:
        lacking &= np.isin(np.arange(lacking.shape[1]), only)
    return lacking


def _blocks_left(
    chosen: Pass, ledgers: Sequence[Ledger], lacking: NDArray[np.bool_]
) -> dict[tuple[Ledger, ...], list[Window]]:
    """The blocks that are still to be done, by the sinks that lack them."""
    numbers = np.flatnonzero(lacking.any(axis=0))
    left = defaultdict(list)
    for window, marks in zip(
        numbered_blocks(numbers, chosen.roots.shape, chosen.plan.block),
        lacking.T[numbers].tolist(),
        strict=True,
    ):
        left[tuple(itertools.compress(ledgers, marks))].append(window)
    return left


def _refill(stores: list[Store], run: Run) -> None:
    """Write again the stores that an earlier run freed, if the records of what it made from them are lost."""
    order: dict[Store, list[Store]] = {}
    while stores:
        earlier = [
            each for each in stores_in(*stores[-1].sink.inputs) if each.lacks_blocks(but_for_freed=False)
        ]
        if unseen := [each for each in earlier if each not in order]:
            stores += unseen
        else:
            order[stores.pop()] = earlier
    last_reader = {each: store for store, earlier in order.items() for each in earlier}
    for store, earlier in order.items():
        store.sink.grid = Grid.REQUIRED  # its chunks were settled by the pass that first filled it
        alone = pass_for([store.sink], run)
        assert alone is not None
        _run(alone, run)
        for spent in (each for each in earlier if last_reader[each] is store):
            spent.free()


def _report(chosen: Pass, run: Run) -> tuple[PassReport, Exchange | None]:
    sinks = [
        SinkReport(s.name, s.purpose, s.bytes_written, isinstance(s, Write) and isinstance(s.store, Scratch))
        for s in chosen.sinks
    ]
    reads = [
        step.label or (step.source.sink.purpose if isinstance(step.source, Store) else None)
        for step in in_order(chosen.roots)
        if isinstance(step, Stored)
    ]
    report = PassReport.of(sinks, reads, chosen.roots, chosen.plan, run.budget.peak(chosen.plan))
    first, exchange = chosen.sinks[0], None
    if config.get("overlap") == "exchange" and isinstance(first, Write) and first.block is None:
        exchange = Exchange.of(chosen.roots, chosen.plan, run.budget)
    if exchange:
        report.memory, report.bytes_read = exchange.memory, exchange.bytes_read
    return report, exchange
