"""Writing a lazy volume to a TIFF file, which only this process touches."""

import math

from volmorph.graph.executors.workers import Threads, local_threads
from volmorph.graph.nodes.nodes import Node, in_order
from volmorph.graph.passes.deferred import settled
from volmorph.graph.passes.loop import ToDo, chain_for, plan_for
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.write import MOSTLY_HALO, stage, well_chunked
from volmorph.graph.planning.block_shape import default_chunks, plan_blocks
from volmorph.storage.formats.tiff.writer import TiffWriter
from volmorph.windows import Shape, Window


def store_tiff(node: Node, row: Shape, writer: TiffWriter | None, run: Run, is_kept: bool) -> None:
    """In blocks of whole rows. A dry run has no writer.

    What must be computed goes through scratch if a cluster does it, if such blocks would be mostly halo,
    or unless the unfinished file `is_kept` for the next run.
    """
    if is_direct := is_kept and isinstance(run.workers, Threads):
        node = settled(node, run, _band(node, row, run))
        is_direct = plan_blocks(node, _band(node, row, run), run.budget.block, 1).overhead <= MOSTLY_HALO
    if not is_direct and any(step.place for step in in_order(node)):
        node = stage("computing", settled(node, run, default_chunks(node.shape, node.dtype.itemsize)), run)
    node = well_chunked(node, _band(node, row, run), run)
    plan = plan_for(node, _band(node, row, run), run)
    with run.passing("writing", node, plan) as entry:
        entry.bytes_written = math.prod(node.shape) * node.dtype.itemsize
        if writer is None:
            return
        to_do = ToDo(node.shape, plan.block, row)
        with (
            run.records(writer.token, run.stores_in(node)) as records,
            chain_for(node, plan, run) as (chain, _),
        ):
            for windows, _result in records.earlier():
                to_do.take(windows)
            left, advance = to_do.start(entry, node.dtype.itemsize)

            def done(window: Window, _: None) -> None:
                records.add([window])
                advance(window)

            threads = Threads(local_threads()).at_most(run.budget.at_once(plan))
            threads.run(lambda window: writer.write(window, chain.block(window)), left, done)


def _band(node: Node, row: Shape, run: Run) -> Shape:
    """Whole chunks side by side, so that none is decoded twice, if there is room for that."""
    band = tuple(map(min, map(max, row, node.chunks or row), node.shape))
    return band if 3 * math.prod(band) * node.dtype.itemsize <= run.budget.block else row
