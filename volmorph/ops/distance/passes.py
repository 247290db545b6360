"""Distance fields of volumes that are not in memory: one pass with a proven halo, or a few through scratch.

A survey bounds the longest distance from each block's own zeros. If that gives a modest halo, the field is
an ordinary stencil. If not, the axes are taken a few at a time, in blocks that span them.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from volmorph.graph.nodes.nodes import Applied, Need, Node, Setting, Stored
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.deferred import Wide
from volmorph.graph.passes.loop import plan_for, reading_unit, stand_in, survey
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.write import stage
from volmorph.graph.planning.block_shape import default_chunks, plan_blocks
from volmorph.graph.planning.whole_axes import Sweep, sweeps
from volmorph.kernels.core.blocks import Block, DType, index_dtype
from volmorph.kernels.core.devices import gpu
from volmorph.kernels.distance import field as distance
from volmorph.kernels.distance.metric import Metric
from volmorph.ops.core.pointwise import mapped
from volmorph.windows import Reach, Shape, Window

_SHORT_OVERHEAD = 5
"""A chunk with its halo, over the chunk."""
_THIN = 32
"""Blocks are at least about so thick, whatever the chunks."""
_FEW_VOXELS = 2**21
"""Small entries of a batch are swept together, up to this size."""


@dataclass(frozen=True, eq=False)
class Positions(Node):
    """Each voxel's index in C order."""

    @classmethod
    def of(cls, shape: Shape) -> "Positions":
        return cls(shape, index_dtype(math.prod(shape)), None, ())

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        return distance.positions(gpu().xp if setting.on_gpu else np, self.shape, window)


@dataclass(frozen=True, eq=False)
class _FullBlocks(Node):
    """Widens the thin blocks at the far edges, which might hold no zero by chance."""

    block: Shape

    @property
    def place(self) -> str:
        return "anywhere"

    def needs(self, window: Window) -> list[Need]:
        spans = zip(window, self.block, strict=True)
        return [(self.inputs[0], tuple(slice(max(s.stop - n, 0), s.stop) for s, n in spans))]


def is_short(metric: Metric, x: Any) -> bool:
    """Whether the metric saturates so soon that its operators on the array `x` are plain stencils."""
    if not _saturates(metric, x.shape):
        return False
    cubes = default_chunks(x.shape, 4)
    chunks = getattr(x, "chunksize", None) or getattr(x, "chunks", cubes)
    sides = [min(max(chunk, _THIN), cube) for chunk, cube in zip(chunks, cubes, strict=True)]
    spans = zip(sides, metric.reach(x.shape).before, x.shape, strict=True)
    return math.prod(min(side + 2 * halo, n) / side for side, halo, n in spans) <= _SHORT_OVERHEAD


def _saturates(metric: Metric, shape: Shape) -> bool:
    return metric.far <= metric.length([max(n - 1, 1) for n in shape])


def field_stencil(metric: Metric, shape: Shape) -> Stencil:
    function = functools.partial(distance.field_of, metric, metric.axes)
    return Stencil("distance", function, metric.dtype, metric.reach(shape), scratch=1)


def carry_stencil(metric: Metric, shape: Shape, missing: int, dtype: DType) -> Stencil:
    """Of a mask and a load."""
    function = functools.partial(carried_from_mask, metric, missing)
    return Stencil("nearest", function, dtype, metric.reach(shape), scratch=2 * metric.dtype.itemsize + 1)


def carried_from_mask(metric: Metric, missing: int, x: Block, load: Block) -> Block:
    return distance.carried(metric, metric.axes, missing, distance.seeds(metric, x), load)


def field(metric: Metric, run: Run, x: Node) -> tuple[Node, Metric]:
    """The field whose sites are the zeros of `x`, and the metric that tells its `far`."""
    near = _surveyed(metric, run, x, lambda m: field_stencil(m, x.shape))
    if near is not None:
        return Wide.of(field_stencil(near, x.shape), [x]), near
    # Any order gives the same bits if nothing rounds. Rows first suits the way that chunks lie.
    order = metric.axes[:: -1 if metric.is_exact else 1]
    first, *others = _sweeps(x, order, 4 * metric.dtype.itemsize, run)
    values = _swept(functools.partial(distance.field_of, metric, first.axes), metric.dtype, [x], first, run)
    for sweep in others:
        spent = values
        values = _swept(
            functools.partial(distance.continued, metric, sweep.axes), metric.dtype, [spent], sweep, run
        )
        run.discard(spent)
    return values, metric


def carry(metric: Metric, missing: int, run: Run, x: Node, load: Node) -> Node:
    """For each voxel, the load of the nearest zero of `x`."""
    near = _surveyed(metric, run, x, lambda m: carry_stencil(m, x.shape, missing, load.dtype))
    if near is not None:
        return Wide.of(carry_stencil(near, x.shape, missing, load.dtype), [x, load])
    values = mapped("distance", functools.partial(distance.seeds, metric), metric.dtype, x)
    plan = _sweeps(x, metric.axes, 3 * metric.dtype.itemsize + 4 * load.dtype.itemsize, run)
    for sweep in plan:
        spent = [values, load]
        load = _swept(
            functools.partial(distance.carried, metric, sweep.axes, missing), load.dtype, spent, sweep, run
        )
        if sweep is not plan[-1]:
            spread = functools.partial(distance.continued, metric, sweep.axes)
            values = _swept(spread, metric.dtype, [values], sweep, run)
        for node in () if sweep is plan[0] else spent:
            run.discard(node)
    return load


def _surveyed(metric: Metric, run: Run, x: Node, stencil: Callable[[Metric], Stencil]) -> Metric | None:
    """A metric with the same field and a modest halo, if there is one."""

    def is_near(candidate: Metric) -> bool:
        node, budget = Applied.of(stencil(candidate), [x]), run.budget.block
        plan = plan_blocks(
            node, default_chunks(x.shape, 8) if x.chunks is None else x.chunks, budget, run.workers.count
        )
        return plan.overhead <= Wide.REPEATS and plan.memory <= budget

    if _saturates(metric, x.shape) and is_near(metric):
        return metric
    node, bounds = stand_in("surveying", [x], scratch=1), [0.0]
    plan = plan_for(node, reading_unit(x), run)

    blocks = _FullBlocks(node.shape, node.dtype, node.chunks, node.inputs, plan.block)
    bound = functools.partial(_upper_bound, metric)
    survey("surveying", blocks, plan, run, bound, lambda _, found: bounds.append(max(bounds.pop(), found)))
    if run.is_dry:
        run.notes.append(f"if the distances of {run.purpose} are short, a halo takes the place of its sweeps")
        run.passes[-1].memory = max(
            run.passes[-1].memory, run.budget.peak(replace(plan, memory=run.budget.block))
        )
        return None
    bounded = metric.below(bounds[0])
    return bounded if math.isfinite(bounded.far) and is_near(bounded) else None


def _upper_bound(metric: Metric, _: Window, x: Block) -> float:
    return distance.upper_bound(metric, x)


def _sweeps(x: Node, order: Shape, voxel_bytes: int, run: Run) -> list[Sweep]:
    """Planned for a few entries of a batch. Blocks that grew along it would be thin where it matters."""
    shape = list(x.shape)
    room = _FEW_VOXELS // math.prod(shape[axis] for axis in order)
    for axis in reversed([axis for axis in range(len(shape)) if axis not in order]):
        chunk = x.chunks[axis] if x.chunks else 1
        shape[axis] = min(max(room // chunk, 1) * chunk, shape[axis])
        room //= shape[axis]
    return sweeps(tuple(shape), order, voxel_bytes, run.budget.block, run.workers.count)


def _swept(
    function: Callable[..., Block], dtype: DType, inputs: list[Node], sweep: Sweep, run: Run
) -> Stored:
    shape = inputs[0].shape
    spans = tuple(n if axis in sweep.axes else 0 for axis, n in enumerate(shape))
    node = Applied.of(
        Stencil("distance", function, dtype, Reach(spans, spans), scratch=dtype.itemsize), inputs
    )
    return stage(f"sweeping axes {sorted(sweep.axes)}", node, run, sweep.block, sweep.chunks)
