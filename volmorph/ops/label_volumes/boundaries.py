"""Where an id meets another: shrinking each object by itself, and marking the boundaries."""

import functools
from typing import Annotated, Any

import numpy as np

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import BOOL, Block, empty_like
from volmorph.kernels.core.border import Mode
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import apply_ufunc
from volmorph.kernels.label_volumes.uniform import Finding, beside_another_object, compared
from volmorph.kernels.morphology.tables import table_bytes
from volmorph.ops.core import gives, takes
from volmorph.ops.core.arguments import check_axes, flag, whole_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.elements import generate_binary_structure, mask_from
from volmorph.ops.core.errors import ArgumentValueError
from volmorph.ops.core.ids import check_ids
from volmorph.ops.core.neighbourhood import placed_footprint
from volmorph.ops.label_volumes.ids import Ids, as_ids
from volmorph.windows import Reach, Shape

_MODES = ("thick", "inner", "outer")
_FUSED_STEPS = 3
"""Up to so many erosions by a small box are quicker one by one than as one large box."""
_BETWEEN_CHECKS = 16
"""After every so many erosions, they stop if the last one changed nothing."""


def _patches(x: Any) -> Any:
    """Make ids for the doctor's examples, in patches that are wide enough to outlast an erosion."""
    patches = sum(index // 6 << 2 * k for k, index in enumerate(np.indices(x.shape, sparse=True)))
    return (1 + patches + (x % 97 == 0)).astype(np.uint16)


@operator(
    gives.LABELS,
    {"labels": _patches},
    {"labels": _patches, "structure": "ball:2", "erode_border": False},
)
def erode_labels(
    labels: Ids,
    structure: takes.Element = None,
    iterations: int = 1,
    *,
    erode_border: bool = True,
    axes: takes.Axes = None,
) -> Any:
    """Shrink each object by itself, away from the background and from other ids alike.

    A voxel keeps its id if the whole structure around it holds that id, and else becomes 0. SciPy's
    `binary_erosion` would take touching objects for one. With the defaults, this is `fastmorph.erode`.

    {parameters}
    structure : array or str, optional
        An element, or a name such as ``"ball:2"``. Its centre always counts. By default ``"box:3"``, after
        which no two objects touch even at a corner.
    iterations : int
        How often to erode; at least 1.
    erode_border : bool
        Whether there is background outside the volume. If not, objects stay at the sides that cut them.

    See Also
    --------
    expand_labels : Grows each object.
    find_boundaries : Marks where the objects end.
    binary_erosion : Shrinks a mask.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> labels = volmorph.asvolume(np.array([7, 7, 7, 4, 4, 4, 4, 0], np.int32), spacing="0.5um")
    >>> np.asarray(volmorph.erode_labels(labels, "ball:0.5um")).tolist()
    [0, 7, 0, 0, 4, 4, 0, 0]
    >>> np.asarray(volmorph.erode_labels(labels, erode_border=False)).tolist()
    [7, 7, 0, 0, 4, 4, 0, 0]
    """
    x, dtype = check_ids(labels)
    along, count = check_axes(axes, x.ndim), whole_number(iterations, "iterations", 1)
    if structure is None:
        reach = tuple(int(axis in along) for axis in range(x.ndim))
        footprint = Footprint.box(Reach(reach, reach))
    else:
        cells = mask_from(structure, len(along), "structure").copy()
        cells[tuple(n // 2 for n in cells.shape)] = True
        footprint = placed_footprint(cells, 0, along, x.ndim)
    if footprint.is_box and count > _FUSED_STEPS:
        footprint, count = Footprint.box(_within(footprint.reach * count, x.shape)), 1
    finding = Finding.ERODED if flag(erode_border, "erode_border") else Finding.ERODED_INSIDE
    stencil = Stencil(
        "eroding labels",
        functools.partial(_eroded, footprint, finding, count),
        dtype,
        _within(footprint.reach * count, x.shape),
        extra_bytes=(3 + (count > 1)) * dtype.itemsize + 2,
        table_bytes=functools.partial(table_bytes, footprint, Mode.CONSTANT, dtype.itemsize),
    )
    return run(stencil, [x])


@operator(gives.MASK, {"labels": _patches}, {"connectivity": 2, "mode": "outer"})
def find_boundaries(
    labels: Ids,
    connectivity: int = 1,
    mode: Annotated[
        str,
        """str
    "thick" marks the voxels on both sides, and "inner" only those of objects. "outer" marks those of the
    background, and those of objects that have another object among all their neighbours.""",
    ] = "thick",
    *,
    axes: takes.Axes = None,
) -> Any:
    """Mark the voxels that have a neighbour with another id, as scikit-image does.

    The sides of the volume are no boundary. scikit-image's mode "subpixel" is not offered, and the background
    is always 0.

    {parameters}
    connectivity : int
        Along how many axes a neighbour may differ: 1 for faces, up to the number of axes for corners.

    See Also
    --------
    erode_labels : Removes the boundaries from the objects.
    contacts : Measures where the objects touch.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> labels = volmorph.asvolume(np.array([0, 0, 5, 5, 5, 8], np.int32), spacing="0.5um")
    >>> np.asarray(volmorph.find_boundaries(labels)).astype(int).tolist()
    [0, 1, 1, 0, 1, 1]
    >>> np.asarray(volmorph.find_boundaries(labels, mode="inner")).astype(int).tolist()
    [0, 0, 1, 0, 1, 1]
    """
    x, dtype = check_ids(labels)
    along, most = check_axes(axes, x.ndim), whole_number(connectivity, "connectivity", 1)
    if not isinstance(mode, str) or mode not in _MODES:
        raise ArgumentValueError(f"mode={mode!r} is not supported; use one of {', '.join(_MODES)}")
    footprint = placed_footprint(generate_binary_structure(len(along), most), 0, along, x.ndim)
    stencil = Stencil(
        "finding boundaries",
        functools.partial(_boundaries, footprint, mode),
        BOOL,
        footprint.reach,
        extra_bytes=(4 if mode == "outer" else 3) * dtype.itemsize + 2,
        table_bytes=functools.partial(table_bytes, footprint, Mode.CONSTANT, dtype.itemsize),
    )
    return run(stencil, [x])


def _within(reach: Reach, shape: Shape) -> Reach:
    """Cut a reach to the shape. One of the whole length leads outside from every voxel already."""
    return Reach(tuple(map(min, reach.before, shape)), tuple(map(min, reach.after, shape)))


def _eroded(footprint: Footprint, finding: Finding, count: int, block: Block) -> Block:
    if not block.size:
        return empty_like(block, block.dtype)
    ids = as_ids(block)
    for step in range(1, count + 1):
        before, ids = ids, compared(ids, footprint, finding)
        if step % _BETWEEN_CHECKS == 0 and bool((ids == before).all()):
            break
        del before
    return ids.view(block.dtype)


def _boundaries(footprint: Footprint, mode: str, block: Block) -> Block:
    if not block.size:
        return empty_like(block, BOOL)
    ids = as_ids(block)
    found = compared(ids, footprint, Finding.DIFFERS_IN_OBJECT if mode == "inner" else Finding.DIFFERS)
    if mode != "outer":
        return found
    is_crowded = beside_another_object(ids, Footprint.box(footprint.reach))
    return apply_ufunc(
        np.logical_and, found, apply_ufunc(np.logical_or, is_crowded, apply_ufunc(np.logical_not, ids))
    )
