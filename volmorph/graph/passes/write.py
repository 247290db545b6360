"""The sink that fills a store, and the detours through scratch that keep a pass within its budget."""

import functools
import math
import secrets
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from volmorph.graph.executors.workers import Workers, local_threads
from volmorph.graph.nodes.grid import block_count
from volmorph.graph.nodes.nodes import (
    Foreign,
    InMemory,
    Node,
    Stored,
    in_order,
    is_zero,
    premises_of,
    rewrite,
)
from volmorph.graph.passes.audit import confirmed, remember
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Consumer, Deliver, Grid, Sink, plan_for
from volmorph.graph.passes.stores import Scratch, Store, stores_in
from volmorph.graph.planning.block_shape import badly_chunked, default_chunks
from volmorph.graph.resume.records import Entry, Records
from volmorph.kernels.core.blocks import Block, on_gpu
from volmorph.kernels.core.devices import to_host
from volmorph.storage import Layout, ZarrWriter
from volmorph.storage.base.manifest import ABSENT
from volmorph.windows import Shape, Window, ceil_div, coarser, largest_divisor

MOSTLY_HALO = 4
"""A plan with more overhead than this is worse than a copy through scratch."""


@dataclass(eq=False)
class Write(Sink[Stored]):
    """Fills a store with its one input. Blocks are whole chunks or shards, so each of those has one owner."""

    store: Store
    variant: Any = None
    """What else decides the voxels, if the same store may be filled in more than one way."""
    slab: Shape | None = None
    """A multiple of the store's files that blocks should be multiples of, if not the files themselves."""
    _writer: ZarrWriter | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.store.sink, self.dtype = self, self.store.dtype

    @property
    def shape(self) -> Shape:
        return self.store.shape

    @property
    def unit(self) -> Shape:
        return self.slab or self.store.layout.unit

    @property
    def layout(self) -> Layout:
        return self.store.layout

    @property
    def bytes_written(self) -> int:
        size = math.prod(self.shape) * self.dtype.itemsize
        if self.only is None or self.block is None:
            return size
        return size * len(self.only) // block_count(self.shape, self.block)

    @property
    def stored(self) -> Stored:
        """The store as a node."""
        return Stored.of(self.store)

    def prepare(self, run: Run) -> None:
        (node,) = self.inputs
        is_chosen = isinstance(self.store, Scratch) and self.grid is Grid.REQUIRED
        if not is_chosen and (plan := plan_for(node, self.unit, run)).overhead > MOSTLY_HALO:
            # The store's chunks, slices say, force thin blocks. Compute in thick ones, and copy.
            copy = InMemory.of(np.broadcast_to(np.zeros((), node.dtype), node.shape))
            cubes = default_chunks(node.shape, node.dtype.itemsize)
            chunks = tuple(map(min, cubes, plan_for(copy, self.unit, run).block))
            if plan_for(node, chunks, run).overhead < plan.overhead / 2:
                node = stage("computing", node, chunks=chunks)
        self.inputs = (well_chunked(node, self.unit, run),)

    def fit(self, block: Shape) -> None:
        """Where its grid was only preferred, take chunks that tile the blocks of the pass."""
        spans = zip(self.store.chunks, block, self.shape, strict=True)
        chunks = tuple(c if b >= n or b % c == 0 else _divisor_near(b, c) for c, b, n in spans)
        self.store.lay_out(Layout(self.shape, self.dtype, chunks))

    def assumed(self, block: Shape) -> Stored:
        return self.stored

    def recorded_in(self, block: Shape) -> Shape:
        return self.store.layout.unit

    def start(self, run: Run, block: Shape) -> Records | None:
        self._writer = writer = self.store.open(run, self.inputs, self.only)
        if writer is None:
            return None
        self._checksums = np.full(writer.files.grid, ABSENT)
        remember(writer, run)
        return run.records(
            self.variant, stores_in(*self.inputs), premises_of(*self.inputs), writer=writer.token
        )

    def consumer(self) -> Consumer:
        assert self._writer is not None
        return Deliver(self._writer.write)

    def confirmed(self, entries: Iterable[Entry], workers: Workers) -> Iterable[Entry]:
        """A result holds the checksums of the block's files."""
        assert self._writer is not None
        sound = confirmed(list(entries), self._writer.checked, workers, self.dtype.itemsize)
        self._writer.keep_only(window for (window,), _ in sound)
        return sound

    def add(self, windows: Sequence[Window], result: Any) -> None:
        self._checksums[coarser(windows[0], self.store.layout.unit)] = result

    def takes_constant(self, values: Sequence[np.generic]) -> bool:
        return is_zero(values[0])

    def add_constant(self, region: Window, values: Sequence[np.generic]) -> None:
        """Zeros have no files."""

    def finish(self) -> Stored:
        if self._writer is not None:
            self._writer.require(self._checksums)
            self.store.seal(self._writer)
            del self._checksums  # the sink lives as long as what reads its store
        return self.stored


@dataclass(eq=False)
class DaskWrite(Write):
    """Fills a store with a dask array. That takes no pass of ours: dask runs the array's own graph."""

    def prepare(self, run: Run) -> None:
        pass

    def compute(self, run: Run) -> None:
        import dask.base
        import dask.threaded

        (node,) = self.inputs
        assert isinstance(node, Foreign)
        array, writer = node.array, self.store.open(run, node)
        if writer is None:
            return
        checksums = np.full(writer.files.grid, ABSENT)
        if array.size:
            array = in_whole_files(array, self.store.layout.unit)
            lengths = zip(array.chunks, self.store.layout.unit, strict=True)
            written = array.map_blocks(
                functools.partial(_write_dask_block, writer),
                chunks=tuple(tuple(ceil_div(n, u) for n in along) for along, u in lengths),
                meta=np.empty((0,) * array.ndim, np.int64),
                name=f"write-{secrets.token_hex(8)}",
            )
            # On a pool of its own, no task is still writing when an error arrives here.
            with ThreadPoolExecutor(local_threads(), "volmorph") as pool:
                threaded = dask.base.get_scheduler(collections=[written]) is dask.threaded.get
                checksums = np.asarray(written.compute(**({"pool": pool} if threaded else {})))
        writer.require(checksums)
        self.store.seal(writer)


def write(name: str, node: Node, store: Store, run: Run) -> Write:
    """The sink that fills an output's store, from a node with nothing deferred or from a dask array."""
    if not isinstance(node, Foreign):
        return Write(name, (node,), store, grid=Grid.REQUIRED)
    blocks, unit = node.array.chunksize, store.layout.unit
    # dask regroups chunks in memory. Where that would hold many of them for each file, go through scratch.
    held = math.prod(min(max(b, u), n) for b, u, n in zip(blocks, unit, node.shape, strict=True))
    if held > 2 * math.prod(blocks) and held * node.dtype.itemsize > run.budget.block:
        return write(name, copied(node, tuple(map(min, blocks, unit))), store, run)
    return DaskWrite(name, (node,), store)


def in_whole_files(array: Any, unit: Shape) -> Any:
    """A dask array in blocks that are whole chunks or shards of a store."""
    return array.rechunk(tuple(max(round(b / u), 1) * u for b, u in zip(array.chunksize, unit, strict=True)))


def chunks_of_copy(node: Foreign) -> Shape:
    """A dask array keeps its chunks in scratch, unless they are tiny or huge."""
    chunks = default_chunks(node.shape, node.dtype.itemsize)
    if node.chunks and math.prod(node.chunks) >= math.prod(chunks) // 64:
        return tuple(map(min, chunks, node.chunks))
    return chunks


def copied(node: Foreign, chunks: Shape | None = None) -> Stored:
    """A dask array in scratch."""
    chunks = chunks or chunks_of_copy(node)
    return DaskWrite("copying", (node,), Scratch(Layout(node.shape, node.dtype, chunks))).stored


def stage(
    name: str,
    node: Node,
    block: Shape | None = None,
    chunks: Shape | None = None,
    *,
    can_be_bypassed: bool = False,
) -> Stored:
    """A node in scratch, computed in multiples of `block` if that is given.

    Nothing is written until a pass needs it. `can_be_bypassed` is as for a `Store`.
    """
    grid = Grid.PREFERRED if block is None and chunks is None else Grid.REQUIRED
    chunks, shards = chunks or default_chunks(block or node.shape, node.dtype.itemsize), None
    if block is not None:
        # Blocks own whole files, so chunks divide them, except along an axis that one block spans.
        spans = zip(chunks, block, node.shape, strict=True)
        chunks = tuple(c if b >= n else largest_divisor(b, c) for c, b, n in spans)
        shards = tuple(ceil_div(b, c) * c for b, c in zip(block, chunks, strict=True))
    layout = Layout(node.shape, node.dtype, chunks, None if shards == chunks else shards)
    sink = Write(name, (node,), Scratch(layout, can_be_bypassed), grid=grid, purpose=node.label)
    return Stored.of(sink.store, node.label)


def is_cheap(node: Node) -> bool:
    """Whether a chain is no more than pointwise work."""
    return all(step.runs_on in (None, "anywhere") for step in in_order(node))


def well_chunked(node: Node, unit: Shape, run: Run) -> Node:
    """The chain, with a copy in place of each source that blocks of `unit` would decode many times over."""
    plan = plan_for(node, unit, run)
    found = badly_chunked(node, plan) if plan.tasks else {}
    # An intermediate that is still to be written will take the chunks of the pass that it joins.
    fitting = [
        s for s in stores_in(node) if s.is_optional and s.sink.grid is Grid.PREFERRED and not s.sink.is_done
    ]
    return restaged(
        node, {stored: window for stored, window in found.items() if stored.source not in fitting}, run
    )


def restaged(node: Node, sources: dict[Stored, Shape], run: Run) -> Node:
    """The chain, with a copy of each of these sources in chunks that suit windows of the given shape."""
    return rewrite(node, {source: _restaged(source, window, run) for source, window in sources.items()})


def _restaged(stored: Stored, window: Shape, run: Run) -> Node:
    slab = plan_for(stored, stored.source.chunks, run).block
    chunks = tuple(min(s, ceil_div(w, 2)) for s, w in zip(slab, window, strict=True))
    unit = tuple(ceil_div(s, c) * c for s, c in zip(slab, chunks, strict=True))
    store = Scratch(Layout(stored.shape, stored.dtype, chunks))
    sink = Write("restaging", (stored,), store, slab=unit, grid=Grid.REQUIRED, is_prepared=True)
    copy: Node = run.once.setdefault((stored.source, chunks), Stored.of(sink.store, stored.label))
    return copy


def _divisor_near(length: int, chunk: int) -> int:
    """The divisor of `length` that is nearest to `chunk` by their ratio."""
    divisors = (d for d in range(1, length + 1) if length % d == 0)
    return min(divisors, key=lambda d: max(d / chunk, chunk / d))


def _write_dask_block(writer: ZarrWriter, block: Block, block_info: Any = None) -> Block:
    window = tuple(slice(*span) for span in block_info[0]["array-location"])
    return writer.write(window, to_host(block) if on_gpu(block) else np.asarray(block))
