"""Distance fields of volumes that are not in memory: one pass with a proven halo, or a few through scratch.

A survey bounds the longest distance from each block's own zeros. If that gives a modest halo, the field is
an ordinary stencil. If not, the axes are taken a few at a time, in blocks that span them.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volmorph.graph.nodes.nodes import Applied, Node, Setting, Stored
from volmorph.graph.nodes.stencil import Stencil, several
from volmorph.graph.passes.repeats import Wide
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.stores import store_of
from volmorph.graph.passes.survey import Survey
from volmorph.graph.passes.work import Passes, together
from volmorph.graph.passes.write import stage
from volmorph.graph.planning.block_shape import default_chunks, plan_blocks
from volmorph.graph.planning.whole_axes import Sweep, sweeps
from volmorph.kernels.core.blocks import Block, DType, index_dtype
from volmorph.kernels.core.devices import gpu
from volmorph.kernels.distance import field as distance
from volmorph.kernels.distance.metric import Ending, Metric
from volmorph.ops.core.pointwise import mapped
from volmorph.windows import Reach, Shape, Window, with_entry

_SHORT_OVERHEAD = 5
"""How many times the voxels of a chunk its window may have, for a distance to count as short."""
_THIN = 32
"""Blocks are at least about this many voxels thick, whatever the chunks."""
_FEW_VOXELS = 2**21
"""Small entries of a batch are swept together, up to this many voxels."""


@dataclass(frozen=True, eq=False)
class Positions(Node):
    """A volume in which each voxel holds its own flat index, in C order."""

    @classmethod
    def of(cls, shape: Shape) -> "Positions":
        return cls(shape, index_dtype(math.prod(shape)), None, ())

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        return distance.positions(gpu().xp if setting.on_gpu else np, self.shape, window)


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


def field_stencil(metric: Metric, shape: Shape, ending: Ending | None = None, id_bytes: int = 0) -> Stencil:
    function = functools.partial(distance.field_of, metric, metric.axes, ending=ending)
    dtype = ending.dtype if ending else metric.dtype
    # Distances as wide as the field take its place.
    extra_bytes = 1 if dtype.itemsize == metric.dtype.itemsize else 1 + metric.dtype.itemsize
    return Stencil("distance", function, dtype, metric.reach(shape), extra_bytes=extra_bytes + id_bytes)


def bytes_for_ids(metric: Metric, x: Any) -> int:
    """Return the extra bytes a voxel that a field between ids needs, for their copy and their changes."""
    return x.dtype.itemsize + 1 if metric.between_ids else 0


def carry_stencil(metric: Metric, shape: Shape, missing: int, dtype: DType) -> Stencil:
    """Return the stencil of `carry`. Its inputs are the mask and the values."""
    function = functools.partial(distance.carried_from_mask, metric, missing)
    return Stencil("nearest", function, dtype, metric.reach(shape), extra_bytes=2 * metric.dtype.itemsize + 1)


def field(metric: Metric, run: Run, x: Node, ending: Ending | None = None) -> Passes[tuple[Node, Metric]]:
    """Compute the distance field of the mask or the ids `x`, and return it with the metric that it is in.

    With an `ending`, the field is turned into distances. The metric may have a lower `far` than the given
    one.
    """
    id_bytes = bytes_for_ids(metric, x)
    stencil = functools.partial(field_stencil, shape=x.shape, ending=ending, id_bytes=id_bytes)
    near = yield from _surveyed(metric, run, x, stencil)
    if near is not None:
        return Wide.of(stencil(near), [x]), near
    # Any order gives the same bits if nothing rounds. Rows first suits the way that chunks lie.
    order = metric.axes[:: -1 if metric.is_exact else 1]
    plan, previous = _sweeps(x, order, 4 * metric.dtype.itemsize + 3 * id_bytes, run), list[Stored]()
    for sweep in plan:
        function = functools.partial(
            distance.continued if previous else distance.field_of, metric, sweep.axes
        )
        if metric.between_ids and sweep is not plan[-1]:
            # The ids go along through scratch, since their own chunks would not suit the next sweep.
            both, dtype = functools.partial(_with_ids, function), several(metric.dtype, x.dtype)
            results = _swept(both, dtype, previous or [x], sweep, 1).outputs()
        else:
            results = [_swept(function, metric.dtype, previous or [x], sweep, id_bytes)]
        previous = yield from _stored(results, sweep, previous, run)
    found: Node = previous[0]
    if ending is not None:
        found = mapped("distance", functools.partial(distance.ended, metric, ending), ending.dtype, found)
    return found, metric


def _with_ids(function: Callable[..., Block], *blocks: Block) -> tuple[Block, Block]:
    return function(*blocks), blocks[-1]


def carry(metric: Metric, missing: int, run: Run, x: Node, values: Node) -> Passes[Node]:
    """Give each voxel what `values` holds at the nearest zero of `x`, or `missing` if none is in reach."""
    near = yield from _surveyed(metric, run, x, lambda m: carry_stencil(m, x.shape, missing, values.dtype))
    if near is not None:
        return Wide.of(carry_stencil(near, x.shape, missing, values.dtype), [x, values])
    both: Sequence[Node] = (
        mapped("distance", functools.partial(distance.seeds, metric), metric.dtype, x),
        values,
    )
    plan = _sweeps(x, metric.axes, 3 * metric.dtype.itemsize + 4 * values.dtype.itemsize, run)
    previous = list[Stored]()
    for sweep in plan:
        function = functools.partial(distance.carried, metric, sweep.axes, missing)
        results = _swept(function, several(metric.dtype, values.dtype), both, sweep).outputs()
        both = previous = yield from _stored(
            results[1:] if sweep is plan[-1] else results, sweep, previous, run
        )
    return both[-1]


def _surveyed(
    metric: Metric, run: Run, x: Node, stencil: Callable[[Metric], Stencil]
) -> Passes[Metric | None]:
    """Return a metric that gives the same field with a modest halo, or None if there is none."""

    def is_near(candidate: Metric) -> bool:
        node, budget = Applied.of(stencil(candidate), [x]), run.budget.block
        plan = plan_blocks(node, x.chunks or default_chunks(x.shape, 8), budget, run.workers.count)
        return plan.overhead <= Wide.REPEATS and plan.memory <= budget

    if _saturates(metric, x.shape) and is_near(metric):
        return metric
    block, bounds = yield from Survey.of_numbers(
        "surveying",
        x,
        functools.partial(_upper_bound, metric),
        guess=math.inf,
        extra_bytes=1 + bytes_for_ids(metric, x),
        note="if the distances of {} are short, a halo takes the place of its sweeps",
        decides_passes=True,
    )
    # The last block along an axis may be thin, and hold no zero by chance. Its neighbour bounds it too.
    for axis in (axis for axis in metric.axes if bounds.shape[axis] > 1):
        thickness = with_entry((0,) * bounds.ndim, axis, (x.shape[axis] - 1) % block[axis] + 1)
        along = np.moveaxis(bounds, axis, 0)
        along[-1] = np.minimum(along[-1], np.vectorize(metric.beyond, excluded={1})(along[-2], thickness))
    bounded = metric.below(float(bounds.max()))
    return bounded if math.isfinite(bounded.far) and is_near(bounded) else None


def _upper_bound(metric: Metric, _: Window, x: Block) -> float:
    return distance.upper_bound(metric, x)


def _sweeps(x: Node, order: Shape, voxel_bytes: int, run: Run) -> list[Sweep]:
    """Plan the sweeps for only a few entries of a batch, since blocks that span many would be too thin."""
    shape = list(x.shape)
    entries = _FEW_VOXELS // math.prod(shape[axis] for axis in order)
    for axis in reversed([axis for axis in range(len(shape)) if axis not in order]):
        chunk = x.chunks[axis] if x.chunks else 1
        shape[axis] = min(max(entries // chunk, 1) * chunk, shape[axis])
        entries //= shape[axis]
    return sweeps(tuple(shape), order, voxel_bytes, run.budget.block, run.workers.count)


def _swept(
    function: Callable[..., Any], dtype: DType, inputs: Sequence[Node], sweep: Sweep, more_bytes: int = 0
) -> Applied:
    """Apply a function to blocks that span the axes of one sweep."""
    spans = tuple(n if axis in sweep.axes else 0 for axis, n in enumerate(inputs[0].shape))
    return Applied.of(
        Stencil("distance", function, dtype, Reach(spans, spans), extra_bytes=dtype.itemsize + more_bytes),
        inputs,
    )


def _stored(
    results: Sequence[Node], sweep: Sweep, previous: Sequence[Stored], run: Run
) -> Passes[list[Stored]]:
    """Write the results of a sweep to scratch, and then free those of the sweep before."""
    stores = [
        stage(f"sweeping axes {sorted(sweep.axes)}", node, sweep.block, sweep.chunks) for node in results
    ]
    yield from together(*(store_of(node).sink for node in stores))
    for node in previous:
        store_of(node).discard(run)
    return stores
