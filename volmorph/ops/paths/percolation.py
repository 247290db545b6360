"""Percolation: the objects that connect given sides of the volume."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from volmorph.graph.passes.stitches.tree_stitch import Values
from volmorph.graph.passes.survey import one_voxel
from volmorph.kernels.core.blocks import BOOL, Block, array_module
from volmorph.kernels.labels.components import Side
from volmorph.ops.core import gives, takes
from volmorph.ops.core.arguments import check_axes, check_input
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.ids import holds_ids
from volmorph.ops.labels.faces import outer_sides
from volmorph.ops.labels.label import Structure, check_connectivity
from volmorph.ops.labels.object_filters import HoldsLabels
from volmorph.ops.labels.select_by_weight import PieceSelection, Weighed
from volmorph.ops.paths.sides import Sides, check_sides
from volmorph.windows import Window


@operator(gives.MASK, {"mask": lambda x: x > 36000, "sides": ["z-", "y+"]})
def keep_connecting(
    mask: takes.Mask,
    sides: Annotated[str | list[str] | tuple[str, ...], Sides()],
    *,
    structure: Structure = None,
    labels: HoldsLabels = False,
    axes: takes.Axes = None,
) -> Any:
    """Keep the objects that touch all of these sides of the volume, such as the pores that percolate.

    An object is kept whole, with its dead ends. SciPy and scikit-image have no such function. Lazy input is
    read twice when the result is computed.

    {parameters}
    sides : str or sequence of str
        Such as ``["z-", "z+"]``: an axis's name or number, then - for its first index or + for its last.
        The last axes of a plain array are named z, y and x.
    labels : bool
        Whether `mask` holds integer ids. Only neighbours with the same id are then joined, and the result
        keeps the ids and the dtype.

    See Also
    --------
    clear_border : Removes the objects that touch any side.
    geodesic_distance : Measures the way to each voxel. By default it also steps diagonally.
    tortuosity : Tells how much longer than straight the way through is.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> pores = volmorph.asvolume(np.array([[1, 0, 1], [1, 0, 1], [1, 0, 0]], bool), spacing="0.5um")
    >>> np.asarray(volmorph.keep_connecting(pores, ["y-", "y+"])).astype(int).tolist()
    [[1, 0, 0], [1, 0, 0], [1, 0, 0]]
    """
    x, dtype = check_input(mask, "mask")
    by_id = holds_ids(labels, dtype, "mask")
    wanted = check_sides(sides, "sides", x.ndim, check_axes(axes, x.ndim))
    connectivity = check_connectivity(structure, x.ndim, axes)
    name = "keeping what connects"
    return _Connecting(name, x.shape, dtype if by_id else BOOL, connectivity, by_id, wanted).apply([x])


@dataclass(frozen=True)
class _Connecting(PieceSelection):
    """Keeps the components that touch all `sides`. A weight has a bit for each side that is touched."""

    sides: tuple[Side, ...]
    reducers = (np.bitwise_or,)

    def weigh(self, window: Window, *blocks: Block) -> Weighed:
        (x,) = blocks
        components = self.pieces(x)
        dtype, outer = np.min_scalar_type(2 ** len(self.sides) - 1), outer_sides(window, self.shape)
        weights = array_module(x).zeros(components.count + 1, dtype)
        for bit, side in enumerate(self.sides):
            if side in outer:
                weights |= components.marked(components.on_sides([side])).astype(dtype) << dtype.type(bit)
        return components, weights, []

    def _weight_of(self, region: Window, values: Values) -> int:
        """The bits of a constant region do not grow with its size."""
        return int(self.weigh(region, *one_voxel(values, len(region)))[1][1])

    def keeps(self, weights: Block) -> Block:
        touches_all: Block = weights == 2 ** len(self.sides) - 1
        return touches_all
