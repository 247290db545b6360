"""Geometric tortuosity: how much longer than straight the shortest ways through a volume are."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np

from volmorph.graph.nodes.nodes import Node, Sliced
from volmorph.graph.passes.deferred import Deferred
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.stores import store_of
from volmorph.graph.passes.summaries import Reduction
from volmorph.graph.passes.work import Passes
from volmorph.graph.passes.write import stage
from volmorph.kernels.core.batch import Batch
from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.geodesic.costs import NO_PATH
from volmorph.ops.core import dispatch, gives, takes
from volmorph.ops.core.arguments import check_axes, check_input
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.one_axis import NamedAxis
from volmorph.ops.core.pointwise import is_nonzero
from volmorph.ops.core.table_units import LENGTH, NamedColumns
from volmorph.ops.paths.geodesic import ConnectivityOrder, Paths, check_steps
from volmorph.ops.paths.sides import check_axis
from volmorph.volume import Volume, node_of
from volmorph.windows import Reach, Shape, with_entry

if TYPE_CHECKING:
    import pandas

_DIGIT_VALUES = np.array([1 << 16 * digit for digit in range(4)], object)
"""The value of each 16-bit digit of a cost, as Python's integers, which do not overflow."""
_EXTRA_BYTES = 64
"""The bytes that a tally takes for each voxel of the outlet."""


@operator(gives.table(), {"mask": lambda x: x > 30000, "axis": "z"})
def tortuosity(
    mask: takes.Mask,
    axis: Annotated[int | str, NamedAxis()],
    sampling: takes.Spacing = None,
    *,
    connectivity: ConnectivityOrder = None,
    axes: takes.Axes = None,
    named_columns: NamedColumns = False,
) -> Passes["pandas.DataFrame"]:
    """Measure how much longer than straight the shortest paths through a mask are, along an axis.

    This is the geometric tortuosity. Paths start anywhere in the mask's first plane along the axis, the
    *inlet*. Each voxel of its last plane, the *outlet*, has a `geodesic_distance` from there, which is
    divided by the distance between the planes. It is no tortuosity factor of diffusion or flow, which also
    counts how narrow the ways are.

    The table is computed at the call. SciPy and scikit-image have no such function.

    {parameters}
    axis : int or str
        Its number or name. The last axes of a plain array are named z, y and x.

    Returns
    -------
    pandas.DataFrame
        One row, or one for each entry of a batch. The columns are:

        ``index_k``
            Only for a batch axis with the number ``k``: where the entry lies.
        ``percolates``
            Whether any path leads from the inlet to the outlet.
        ``tortuosity``, ``tortuosity_min``, ``tortuosity_max``, ``tortuosity_std``
            The mean of the ratio over the connected voxels of the outlet, its extremes and its standard
            deviation. If nothing percolates, the first three are infinite and the last is NaN.
        ``straight_length``
            The distance between the centres of the two planes, in the units of `sampling`.
        ``outlet_voxels``, ``connected_voxels``
            How many voxels of the mask lie in the outlet, and how many of those a path reaches.

    See Also
    --------
    keep_connecting : Keeps the part of the mask that percolates.
    geodesic_distance : Measures the path to every voxel.

    Notes
    -----
    Paths step between neighbouring voxels, so one that runs between the directions of the steps reads too
    long. Free space gives exactly 1, and straight channels along an axis or a diagonal are right. In even
    voxels other straight channels read up to 12.8% too long, and 8.8% on average over all directions; in 2-D
    up to 8.2%. With ``connectivity=1`` it is up to 73%. Finer voxels do not lessen this bias.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> bend = volmorph.asvolume(np.array([[1, 0, 0], [1, 1, 1], [0, 0, 1]], bool), spacing="0.5um")
    >>> volmorph.tortuosity(bend, "y", connectivity=1)[["percolates", "tortuosity", "straight_length"]]
       percolates  tortuosity  straight_length
    0        True         2.0              1.0
    """
    import pandas

    x, _ = check_input(mask, "mask")
    steps, along = check_steps(x.shape, sampling, connectivity, axes), check_axes(axes, x.ndim)
    through, batch = check_axis(axis, "axis", x.ndim, along), Batch.beside(x.shape, along)
    if x.shape[through] < 2:
        raise ValueError(
            f"mask of shape {x.shape} has no way through axis {through}, which needs at least two planes; "
            "choose another axis"
        )
    paths = Paths(x.shape, np.dtype(np.float64), steps, ((through, False),), Reach.none(x.ndim))
    outlet = (*(slice(None),) * through, slice(-1, None))
    if dispatch.is_whole(x):
        lengths = dispatch.in_memory(paths.whole, [x])[outlet]
    else:
        x, solve = Volume(node_of(x)), functools.partial(_outlet_in_blocks, paths, through)
        lengths = Volume(Deferred(x[outlet].shape, paths.dtype, None, (node_of(x),), solve))
    tally = functools.partial(_tally, batch, steps.scale)
    reduction = Reduction("tortuosity", tally, _combined, located=True, extra_bytes=_EXTRA_BYTES)
    tallies = (yield from dispatch.summarise(reduction, [lengths, x[outlet]])) if x.size else {}

    # It is rounded as a straight path is, so that such a path gives exactly 1.
    straight, counts = (x.shape[through] - 1) * steps.weight([through]), [x.shape[k] for k in batch.axes]
    rows = [tallies.get(entry, _Tally()) for entry in range(math.prod(counts))]
    ratios = np.array([row.ratios(straight) for row in rows]).reshape(-1, 4)
    connected = np.array([row.connected for row in rows], np.int64)
    table = pandas.DataFrame(
        {
            **{f"index_{k}": index.ravel() for k, index in zip(batch.axes, np.indices(counts), strict=True)},
            "percolates": connected > 0,
            **{f"tortuosity{kind}": ratios[:, k] for k, kind in enumerate(("", "_min", "_max", "_std"))},
            "straight_length": straight * steps.scale,
            "outlet_voxels": np.array([row.voxels for row in rows], np.int64),
            "connected_voxels": connected,
        }
    )
    table.attrs["units"] = {"straight_length": LENGTH}
    return table


def _outlet_in_blocks(paths: Paths, axis: int, run: Run, mask: Node) -> Passes[Node]:
    """The distances in the last plane, for which only the blocks that hold it are finished."""
    distances = yield from paths.in_blocks(run, mask)
    assert distances.grain is not None
    index = tuple(range(n - 1 if k == axis else 0, n) for k, n in enumerate(mask.shape))
    block = with_entry(distances.grain, axis, 1)
    plane = stage(paths.name, Sliced.of(distances, index), block)
    sink = store_of(plane).sink
    sink.block, sink.is_prepared = block, True
    return plane


class _Tally(NamedTuple):
    """The outlet of one entry, and the costs of its connected voxels. Integers add up alike in any order."""

    voxels: int = 0
    connected: int = 0
    total: int = 0
    squares: int = 0
    least: int = NO_PATH
    most: int = 0

    def joined(self, other: "_Tally") -> "_Tally":
        sums = (a + b for a, b in zip(self[:4], other[:4], strict=True))
        return _Tally._make((*sums, min(self.least, other.least), max(self.most, other.most)))

    def ratios(self, straight: int) -> tuple[float, ...]:
        """The mean, the extremes and the standard deviation."""
        if not self.connected:
            return math.inf, math.inf, math.inf, math.nan
        scale, spread = self.connected * straight, self.connected * self.squares - self.total**2
        return self.total / scale, self.least / straight, self.most / straight, math.sqrt(spread / scale**2)


def _tally(
    batch: Batch, scale: float, lengths: Block, mask: Block, origin: Shape | None = None
) -> dict[int, _Tally]:
    """The tally of each entry in a part of the outlet."""
    corner = origin or (0,) * mask.ndim
    entries = batch.within(tuple(slice(at, at + n) for at, n in zip(corner, mask.shape, strict=True))).ravel()
    order = sorted(range(mask.ndim), key=lambda axis: axis not in batch.axes)
    rows = (to_host(x).transpose(order).reshape(len(entries), -1) for x in (lengths, is_nonzero(mask)))
    tallies = {}
    for entry, row, inside in zip(entries.tolist(), *rows, strict=True):
        costs = np.rint(row[row < np.inf] / scale).astype("<i8")
        # In digits of 16 bits, sums of products stay within 64.
        digits = costs.view("<u2").reshape(-1, 4).astype(np.int64)
        total, squares = digits.sum(0) @ _DIGIT_VALUES, _DIGIT_VALUES @ (digits.T @ digits) @ _DIGIT_VALUES
        extremes = int(costs.min(initial=NO_PATH)), int(costs.max(initial=0))
        tallies[entry] = _Tally(int(np.count_nonzero(inside)), len(costs), total, squares, *extremes)
    return tallies


def _combined(parts: Sequence[dict[int, _Tally]]) -> dict[int, _Tally]:
    tallies: dict[int, _Tally] = {}
    for part in parts:
        for entry, tally in part.items():
            tallies[entry] = tallies.get(entry, _Tally()).joined(tally)
    return tallies
