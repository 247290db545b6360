"""Local thickness: a distance field, over which the ball around each voxel is then painted."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.nodes.evaluate import evaluate
from volmorph.graph.nodes.grid import block_index, blocks_meeting
from volmorph.graph.nodes.nodes import Need, Node, Setting, Stored
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.survey import Survey
from volmorph.graph.passes.work import Passes
from volmorph.graph.passes.write import stage
from volmorph.graph.planning.block_shape import default_chunks
from volmorph.kernels.core.blocks import Block, array_module, crop
from volmorph.kernels.distance import field as distance
from volmorph.kernels.distance.metric import Ending, Metric
from volmorph.kernels.distance.thickness import covered, finite
from volmorph.ops.core import gives, takes
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run_global
from volmorph.ops.core.pointwise import mapped
from volmorph.ops.distance import passes
from volmorph.ops.distance.arguments import Precision, check_float, check_mask, euclidean
from volmorph.windows import Reach, Shape, Window, contains, grow, overlap, whole, within

_HALO = 32
"""Balls further from a block than this are fetched one tile at a time, and only if they could matter."""


@operator(gives.LENGTH)
def local_thickness(
    mask: takes.Mask,
    sampling: takes.Spacing = None,
    *,
    dtype: Precision = np.float64,
    axes: takes.Axes = None,
) -> Any:
    """Give each voxel of a mask the diameter of the largest inscribed ball that covers it.

    Each foreground voxel is the centre of a ball whose radius is its distance to the nearest background
    voxel. The ball covers the voxels that are nearer than that. So a plate of 4 voxels is 4 thick, and so is
    one of 3. The background gets 0. The edge of the volume is not background, and without any background the
    thickness is infinite.

    SciPy and scikit-image have no such function. PoreSpy's gives radii instead, and rounds them down to whole
    voxels.

    {parameters}

    See Also
    --------
    distance_transform_edt : Gives the radius of the ball around each voxel.
    histogram : Turns the thicknesses into a distribution of sizes.

    References
    ----------
    Hildebrand and Rüegsegger, "A new method for the model-independent assessment of thickness in
    three-dimensional images", 1997.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> mask = volmorph.asvolume(np.array([0, 1, 0, 1, 1, 1, 1, 0], bool), spacing="0.5um")
    >>> np.asarray(volmorph.local_thickness(mask)).tolist()
    [0.0, 1.0, 0.0, 2.0, 2.0, 2.0, 2.0, 0.0]
    """
    x = check_mask(mask, "mask")
    metric = euclidean(x.shape, sampling, axes)
    ending = Ending(check_float(dtype), 4 * metric.scale, True)
    function = functools.partial(_in_memory, metric, ending)
    solve = functools.partial(_by_passes, metric, ending)
    return run_global("thickness", function, solve, ending.dtype, [x])


def _in_memory(metric: Metric, ending: Ending, x: Block) -> Block:
    field = distance.field_of(metric, metric.axes, x)
    if x.size and field.min() < metric.far:
        field = covered(metric, field, whole(x.shape), field, whole(x.shape))
    return distance.ended(metric, ending, field)


def _by_passes(metric: Metric, ending: Ending, run: Run, x: Node) -> Passes[Node]:
    field, metric = yield from passes.field(metric, run, x)
    if not isinstance(field, Stored):
        field = stage("distances", field, can_be_bypassed=True)
    tile, peaks = yield from Survey.of_numbers(
        "surveying",
        field,
        functools.partial(_peak, metric),
        guess=min(filter(None, metric.weights)) * _HALO**2 + 1,  # the widest halo
        extra_bytes=4 * field.dtype.itemsize,
        chunks=x.chunks or default_chunks(x.shape, 8),
    )
    if peaks.any():
        reach = metric.reach(x.shape, peaks.max())
        field = _Covered(x.shape, field.dtype, x.chunks, (field,), metric, reach, tile, peaks)
    return mapped("distance", functools.partial(distance.ended, metric, ending), ending.dtype, field)


def _peak(metric: Metric, _: Window, field: Block) -> float:
    return float(finite(metric, field).max())


@dataclass(frozen=True, eq=False)
class _Covered(Node):
    """Gives each voxel the radius of the largest ball that covers it, from a stored distance field."""

    metric: Metric
    reach: Reach
    tile: Shape
    peaks: NDArray[np.float64]
    """The field's finite maximum on each tile."""

    @property
    def extra_bytes(self) -> int:
        return (3 if max(self.reach.before) <= _HALO else 7) * self.dtype.itemsize

    @property
    def runs_on(self) -> str:
        return "device"

    @property
    def halo(self) -> Reach:
        return self.reach if max(self.reach.before) <= _HALO else Reach.none(len(self.shape))

    def extent(self, window: Window) -> Window:
        return grow(window, self.halo, self.shape)

    def needs(self, window: Window) -> list[Need]:
        return [(self.inputs[0], self.extent(window))]

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        held = self.extent(window)
        best = covered(self.metric, crop(parts[0], within(held, window)), window, parts[0], held)
        for peak, tile in self._tiles(grow(window, self.reach, self.shape)):
            reach = self.metric.reach(self.shape, peak)
            source = overlap(tile, grow(window, reach, self.shape))
            gaps = [
                max(t.start - w.stop + 1, w.start - t.stop + 1, 0) for t, w in zip(tile, window, strict=True)
            ]
            if (
                self.metric.length(gaps) > peak * (1 + 1e-9)
                or contains(held, source)
                or any(s.start == s.stop for s in source)
            ):
                continue
            target = overlap(window, grow(source, reach, self.shape))
            part = crop(best, within(window, target))
            if array_module(part).any((part > 0) & (part < peak)):
                balls = evaluate([(self.inputs[0], source)], setting)[0]
                part[...] = covered(self.metric, part, target, balls, source)
        return best

    def _tiles(self, window: Window) -> list[tuple[float, Window]]:
        """The tiles that meet the window, with their peaks. The highest come first, so more are skipped."""
        tiles = blocks_meeting(window, self.shape, self.tile)
        found = [(float(self.peaks[block_index(tile, self.tile)]), tile) for tile in tiles]
        return sorted(found, key=lambda entry: -entry[0])
