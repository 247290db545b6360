"""A pass in which each block of a store is read once, and `map_overlap` hands its faces to the neighbours.

`map_overlap` keeps a large part of its input alive, so it takes one region of blocks at a time, as many as
the budget holds. Only the rim of each region is read twice.
"""

import math
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from volmorph.graph.executors.workers import Workers
from volmorph.graph.memory.limiter import HOST
from volmorph.graph.nodes.evaluate import Chain
from volmorph.graph.nodes.grid import block_index, blocks_per_axis
from volmorph.graph.nodes.nodes import Node, Reshaped, Setting, Sliced, Stored, in_order, rewrite
from volmorph.graph.planning.block_shape import Plan
from volmorph.graph.planning.budget import BASE, SLACK, Budget
from volmorph.graph.reporting.pass_report import summed_halo
from volmorph.kernels.core.blocks import Block, crop
from volmorph.kernels.core.devices import to_device
from volmorph.storage import Source
from volmorph.windows import (
    Shape,
    Window,
    ceil_div,
    contains,
    corner_of,
    overlap,
    shape_of,
    size_of,
    whole,
    within,
)

_MOST_BLOCKS = 512
"""The most blocks in a region. Each takes some thirty dask tasks."""
_COPIES = 2
"""How many copies of a region's voxels are alive: the blocks, and their faces and padded forms."""


@dataclass(frozen=True)
class Exchange:
    """The plan of such a pass: its regions, and what they hold and read."""

    sources: tuple[Stored, ...]
    block: Shape
    halo: Shape
    region: Shape
    """The shape of a region, in blocks."""
    memory: int
    bytes_read: int

    @classmethod
    def of(cls, node: Node, plan: Plan, budget: Budget) -> "Exchange | None":
        """Plan the exchange for a pass, or give None where its blocks have no halo to pass on."""
        steps = in_order(node)
        counts = blocks_per_axis(node.shape, plan.block) if plan.tasks else ()
        sources = tuple(step for step in steps if isinstance(step, Stored) and step.shape == node.shape)
        halo = tuple(
            min(h, b) * (n > 1) for h, b, n in zip(summed_halo(node), plan.block, counts, strict=False)
        )
        if not sources or not any(halo) or any(isinstance(step, Sliced | Reshaped) for step in steps):
            return None
        itemsize, tasks = sum(source.dtype.itemsize for source in sources), budget.at_once(plan) * plan.memory

        def voxels(region: Shape) -> int:
            return math.prod(r * b + 2 * h for r, b, h in zip(region, plan.block, halo, strict=True))

        region = (1,) * len(counts)
        while short := [axis for axis in range(len(counts)) if region[axis] < counts[axis]]:
            axis = min(short, key=lambda a: region[a] * plan.block[a])
            larger = tuple(r + (a == axis) for a, r in enumerate(region))
            if math.prod(larger) > _MOST_BLOCKS or tasks + _COPIES * itemsize * voxels(larger) > budget.room:
                break
            region = larger
        if math.prod(region) == 1:
            return None
        spans = zip(node.shape, counts, region, halo, strict=True)
        read = itemsize * math.prod(n + 2 * h * (ceil_div(c, r) - 1) for n, c, r, h in spans)
        return cls(
            sources,
            plan.block,
            halo,
            region,
            int(BASE + SLACK * (tasks + _COPIES * itemsize * voxels(region))),
            read,
        )

    def run(
        self,
        task: Callable[[Chain, Window], Any],
        chain: Chain,
        windows: Sequence[Window],
        workers: Workers,
        done: Callable[[Window, Any], None],
    ) -> None:
        import dask

        regions = defaultdict(list)
        region_shape = tuple(b * r for b, r in zip(self.block, self.region, strict=True))
        for window in windows:
            regions[block_index(window, region_shape)].append(window)
        # One object, so that the sources are still the chain's own once it has been pickled.
        work = _Work(task, replace(chain, reading=None), self.sources, self.halo, workers.threads_in_process)
        shared = dask.delayed(work, name=f"volmorph-plan-{secrets.token_hex(8)}", traverse=False)
        for region, members in regions.items():
            corner = [i * n for i, n in zip(region, region_shape, strict=True)]
            grids = [self._overlapped(source.source, corner) for source in self.sources]
            jobs = []
            for window in members:
                starts = corner_of(window)
                index = tuple(
                    (at - c) // b + bool(h)
                    for at, c, b, h in zip(starts, corner, self.block, self.halo, strict=True)
                )
                jobs.append(
                    dask.delayed(_Work.at)(shared, starts, shape_of(window), *(grid[index] for grid in grids))
                )
            workers.compute(jobs, lambda number, result, members=members: done(members[number], result))  # type: ignore[misc]

    def _overlapped(self, source: Source, corner: Sequence[int]) -> Any:
        """The region's blocks with their halos. A rim, and zeros beyond the volume, make all alike."""
        import dask.array as da

        spans = zip(self.region, self.block, self.halo, strict=True)
        chunks = tuple((h, *[b] * r, h) if h else (b,) * r for r, b, h in spans)
        origin = [c - h for c, h in zip(corner, self.halo, strict=True)]
        meta, token = np.empty((0,) * len(chunks), source.dtype), secrets.token_hex(8)
        blocks = da.map_blocks(_Reader(source, origin), chunks=chunks, meta=meta, name=f"read-{token}")
        padded = da.map_overlap(
            np.asarray, blocks, depth=self.halo, boundary="none", trim=False, meta=meta, allow_rechunk=False
        )
        return padded.to_delayed(optimize_graph=False)


@dataclass(frozen=True)
class _Reader:
    source: Source
    origin: list[int]

    def __call__(self, block_info: Any = None) -> Block:
        spans = zip(block_info[None]["array-location"], self.origin, strict=True)
        window = tuple(slice(start + at, stop + at) for (start, stop), at in spans)
        real = overlap(window, whole(self.source.shape))
        voxels = np.empty(shape_of(real), self.source.dtype)
        self.source.read(real, voxels)
        if real == window:
            return voxels
        block = np.zeros(shape_of(window), self.source.dtype)
        if size_of(real):
            block[within(window, real)] = voxels
        return block


@dataclass(frozen=True, eq=False)
class _Held(Stored):
    """A source of which a window is at hand. What lies outside it, as under `wrap`, is read."""

    window: Window
    voxels: Block

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        if contains(self.window, window):
            return to_device(crop(self.voxels, within(self.window, window)), setting.on_gpu)
        return super().compute(window, parts, setting)


class _Work:
    """Runs the task of one block on voxels that dask has handed it, in place of reading its sources."""

    def __init__(
        self,
        task: Callable[[Chain, Window], Any],
        chain: Chain,
        sources: tuple[Stored, ...],
        halo: Shape,
        at_once: int,
    ) -> None:
        self.task, self.chain, self.sources, self.halo, self.at_once = task, chain, sources, halo, at_once

    def at(self, starts: Shape, shape: Shape, *padded: Block) -> Any:
        held = tuple(
            slice(s - h, s - h + n) for s, h, n in zip(starts, self.halo, padded[0].shape, strict=True)
        )
        copies = {
            step: _Held(step.shape, step.dtype, step.chunks, (), step.source, held, voxels)
            for step, voxels in zip(self.sources, padded, strict=True)
        }
        with HOST.taken(1 / self.at_once):
            window = tuple(slice(s, s + n) for s, n in zip(starts, shape, strict=True))
            return self.task(replace(self.chain, node=rewrite(self.chain.node, copies)), window)
