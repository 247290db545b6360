"""Geodesic distance: the length of the shortest path that stays inside a mask."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from volmorph.graph.nodes.nodes import Node
from volmorph.graph.passes.rounds.shells import Spreading, spread
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import BOOL, Block, DType, Indices, array_module, contiguous, empty_like
from volmorph.kernels.core.pointwise import apply_ufunc
from volmorph.kernels.geodesic.costs import Costs, Patch, working_bytes
from volmorph.kernels.geodesic.steps import MOST_AXES, Steps
from volmorph.kernels.labels.components import Side
from volmorph.ops.core import gives, takes
from volmorph.ops.core.arguments import check_axes, check_input, check_spacing, whole_number, with_mask
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run_global
from volmorph.ops.core.pointwise import is_nonzero, mapped
from volmorph.ops.distance.arguments import Precision, check_float
from volmorph.ops.labels.faces import outer_sides
from volmorph.ops.paths.sides import InputOrSides, check_sides, is_text
from volmorph.windows import Reach, Shape, Window, whole, within

MOST_UNEVEN = 10_000
"""How many times the finest spacing the coarsest may be."""

ConnectivityOrder = Annotated[
    int | None,
    """int, optional
    Along how many axes a step may move at once: 1 is through faces only. By default along all, so that a
    path also passes between voxels that touch only at a corner.""",
]


@operator(
    gives.LENGTH,
    {"sources": lambda x: x > 55000},
    {"sources": lambda x: x > 50000, "sampling": [2, 1.5], "dtype": "float32", "axes": [0, 2]},
)
def geodesic_distance(
    mask: takes.Mask,
    sources: Annotated[Any, InputOrSides(gives.MASK)],
    sampling: takes.Spacing = None,
    *,
    connectivity: ConnectivityOrder = None,
    dtype: Precision = np.float64,
    axes: takes.Axes = None,
) -> Any:
    """Measure the shortest path from a source to each voxel that stays inside the mask.

    A path steps from the centre of a voxel to that of a neighbour, along up to three axes. The distance is
    infinite outside the mask, and where no path leads. Lazy input is solved in rounds over its blocks when
    the result is computed.

    {parameters}
    sources : array, str or sequence of str
        A mask that broadcasts to `mask`, or sides of the volume such as ``"z-"`` or ``["y-", "y+"]``: an
        axis's name or number, then - for its first index or + for its last. The last axes of a plain array
        are named z, y and x. Sources outside `mask` are ignored.

    See Also
    --------
    distance_transform_edt : Measures in a straight line.
    tortuosity : Tells how much longer than straight the way through the volume is.

    Notes
    -----
    The length of a step is rounded to 1/1024 of the finest spacing, and steps are summed as integers. So the
    result is the same bit for bit whatever the blocks and the device, and within 0.05% of scikit-image's
    ``MCP_Geometric``. It is exact along the directions of the steps. Between them it is longer than the
    straight line, in even voxels by up to 8.2% in 2-D and 12.8% in 3-D.

    References
    ----------
    Dial, "Algorithm 360: shortest-path forest with topological ordering", 1969.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> maze = volmorph.asvolume(np.array([[1, 0, 1], [1, 0, 1], [1, 1, 1]], bool), spacing="0.5um")
    >>> np.asarray(volmorph.geodesic_distance(maze, "x-", connectivity=1)).tolist()
    [[0.0, inf, 2.0], [0.0, inf, 1.5], [0.0, 0.5, 1.0]]
    """
    x, _ = check_input(mask, "mask")
    steps = check_steps(x.shape, sampling, connectivity, axes)
    if is_text(sources):
        inputs, sides = [x], check_sides(sources, "sources", x.ndim, check_axes(axes, x.ndim))
    elif sources is None:
        raise TypeError('sources is None; give a mask, or a side such as "z-"')
    else:
        inputs, sides = with_mask(x, sources, "sources"), ()
    paths = Paths(x.shape, check_float(dtype), steps, sides, Reach.none(x.ndim))
    return run_global(paths.name, paths.whole, paths.in_blocks, paths.dtype, inputs)


def check_steps(shape: Shape, sampling: Any, connectivity: Any, axes: Any) -> Steps:
    """Check the steps of a path. An axis of length 1 has none, so its spacing is left out."""
    along = check_axes(axes, len(shape))
    if not along:
        cause = f"axes={axes!r} is empty" if shape else "mask is a single number"
        raise ValueError(f"{cause}, so there is no axis for a path to run along; give at least one")
    spacing = check_spacing(sampling, along, len(shape), "sampling")
    most = len(along) if connectivity is None else whole_number(connectivity, "connectivity", 1)
    if most > len(along):
        raise ValueError(
            f"connectivity={connectivity} is more than the {len(along)} axes; give 1 to {len(along)}"
        )
    steps = Steps(tuple(step * (n > 1) for step, n in zip(spacing, shape, strict=True)), most)
    lengths = [spacing[axis] for axis in steps.axes]
    if len(lengths) > MOST_AXES:
        raise ValueError(
            f"paths run along up to {MOST_AXES} axes, but mask of shape {shape} has {len(lengths)}; choose "
            "them with axes=, and the others are a batch"
        )
    if max(lengths, default=1) > MOST_UNEVEN * min(lengths, default=1):
        raise ValueError(
            f"sampling={sampling!r} is over {MOST_UNEVEN:,} times as coarse along one axis as along another; "
            "give all in one unit, or leave an axis out with axes="
        )
    if math.prod(shape[axis] for axis in steps.axes) * steps.heaviest >= 2**61:
        raise ValueError(
            f"with sampling={sampling!r}, a path through a mask of shape {shape} could be too long to be "
            "summed exactly; crop it, or give a more even sampling"
        )
    return steps


@dataclass(frozen=True)
class Paths(Spreading):
    """The search for shortest paths. Its inputs are the mask, and the sources unless those are `sides`."""

    shape: Shape
    dtype: DType
    steps: Steps
    sides: tuple[Side, ...]
    reach: Reach
    name, extra_bytes, unreached = "finding paths", 16, math.inf

    def whole(self, mask: Block, *sources: Block) -> Block:
        if not mask.size:
            return empty_like(mask, self.dtype)
        starts = (array_module(mask).broadcast_to(_as_mask(x), mask.shape) for x in sources)
        return self.finish(whole(self.shape), (), _as_mask(mask), *starts)

    def in_blocks(self, run: Run, mask: Node, *sources: Node) -> Passes[Node]:
        inside = mask if mask.dtype == BOOL else mapped(self.name, is_nonzero, BOOL, mask)
        return spread(self, run, inside, *(mapped(self.name, _both, BOOL, inside, x) for x in sources))

    def joins(self, axis: int) -> bool:
        return axis in self.steps.axes

    def crossing(self, block: Shape) -> int:
        return min(block[axis] * self.steps.weight([axis]) for axis in self.steps.axes)

    def bytes_for(self, shape: Shape) -> int:
        return working_bytes(self.steps, shape, self.dtype) + math.prod(shape)

    def summarise(self, window: Window, *blocks: Block) -> bool:
        (x,) = blocks
        parts = [x[part] for part in self._sides_of(window)] if self.sides else [x]
        return any(contiguous(part).any() for part in parts)

    def costs(
        self, window: Window, seeds: Sequence[Patch], wanted: Sequence[Window], *blocks: Block
    ) -> Indices:
        return self._solved(window, seeds, *blocks).on([within(window, part) for part in wanted])

    def finish(self, window: Window, answer: Sequence[Patch], *blocks: Block) -> Block:
        return self._solved(window, answer, *blocks).lengths(self.dtype)

    def _solved(
        self, window: Window, seeds: Sequence[Patch], mask: Block, sources: Block | None = None
    ) -> Costs:
        if parts := self._sides_of(window):
            sources = array_module(mask).zeros(mask.shape, bool)
            for part in parts:
                sources[part] = True
        return Costs.of(self.steps, mask, sources, [(within(window, at), costs) for at, costs in seeds])

    def _sides_of(self, window: Window) -> list[Window]:
        """The parts of a window that lie on the sides where paths start."""
        sides = (side for side in outer_sides(window, self.shape) if side in self.sides)
        return [(*(slice(None),) * axis, slice(-1, None) if is_far else slice(1)) for axis, is_far in sides]


def _as_mask(x: Block) -> Block:
    return x if x.dtype == BOOL else is_nonzero(x)


def _both(mask: Block, sources: Block) -> Block:
    return apply_ufunc(np.logical_and, is_nonzero(mask), is_nonzero(sources))
