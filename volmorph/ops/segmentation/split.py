"""Splits touching objects at their necks, by the watershed of their distance map."""

from typing import Annotated, Any

import numpy as np

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.pointwise import apply_ufunc
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_axes, check_input
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.pointwise import is_nonzero
from volmorph.ops.distance.transforms import distance_transform_edt
from volmorph.ops.extrema.plateaus import extended_maxima
from volmorph.ops.labels.label import lazy_label
from volmorph.ops.segmentation.watershed import ConnectivityOrder, structure_of, watershed

Depth = Annotated[
    float | str,
    roles.Distance(),
    """number or str
    Two bulges are split if the radius of the smaller exceeds that of their neck by more than this. On a
    `Volume` it may have a unit, as in ``"2um"``, and a bare number counts the finest side of a voxel. With
    `sampling` it has that unit.""",
]


@operator(gives.LABELS, {"h": 0.3, "mask": lambda x: x > 26000})
def split_objects(
    mask: takes.Mask,
    h: Depth,
    *,
    sampling: takes.Spacing = None,
    connectivity: ConnectivityOrder = 1,
    axes: takes.Axes = None,
) -> Any:
    """Number the objects of a mask from 1, with those that touch split at their necks.

    It takes the Euclidean distances as float32, labels their `extended_maxima` with full connectivity, and
    floods the negated distances from these markers. Each connected piece of the result gets its own number,
    by its first voxel in C order. So every voxel of the mask has a label, however thin its object, and with
    a large `h` the result is that of `label`. It serves grains, nuclei and pores. The faces of the volume
    are no background, so they cut objects without making necks.

    With SciPy and scikit-image these are several calls, which drop the objects that get no marker.

    {parameters}

    See Also
    --------
    watershed : Takes markers of your own.
    measure : Gives the size and shape of each object.
    contacts : Lists where the objects touch.

    References
    ----------
    Meyer, "Topographic distance and watershed lines", 1994.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> y, x = np.ogrid[:9, :15]
    >>> discs = (np.hypot(y - 4, x - 4) < 3.5) | (np.hypot(y - 4, x - 10) < 3.5)
    >>> grains = volmorph.split_objects(volmorph.asvolume(discs, spacing="0.5um"), "0.5um")
    >>> np.asarray(grains[4]).tolist()
    [0, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 0]
    """
    x, _ = check_input(mask, "mask")
    structure = structure_of(connectivity, x.shape, axes)
    everywhere = np.ones((3,) * len(check_axes(axes, x.ndim)), bool)
    distances = distance_transform_edt(x, sampling, dtype=np.float32, axes=axes)
    markers = lazy_label(extended_maxima(distances, h, axes=axes), everywhere, axes=axes)
    depths = run(Stencil.pointwise("negating", _negated, distances.dtype, x.ndim), [distances])
    basins = watershed(depths, markers, connectivity, mask=distances, axes=axes)
    whole = run(Stencil.pointwise("filling", _with_unreached, basins.dtype, x.ndim, 5), [basins, distances])
    return lazy_label(whole, structure, labels=True, axes=axes)


def _negated(distances: Block) -> Block:
    return apply_ufunc(np.negative, distances)


def _with_unreached(basins: Block, distances: Block) -> Block:
    """Add 1 throughout the mask, so that the voxels which no marker has reached have an id too."""
    return apply_ufunc(np.add, basins, is_nonzero(distances))
