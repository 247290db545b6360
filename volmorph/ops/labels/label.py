"""Connected components, with the signature and the numbering of `scipy.ndimage.label`."""

import functools
from dataclasses import replace
from typing import Annotated, Any, overload

from numpy.typing import NDArray

from volmorph.graph.nodes.nodes import Node
from volmorph.graph.passes.loop import complete
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.stitches.tree_stitch import stitched_in_tree
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import Block, DType, empty_like
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.ops.core import gives, takes
from volmorph.ops.core.arguments import check_axes, check_input, check_output
from volmorph.ops.core.array_types import Array
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import deliver, in_memory, is_whole, like, run_global
from volmorph.ops.core.elements import generate_binary_structure, mask_from
from volmorph.ops.core.ids import holds_ids
from volmorph.ops.core.neighbourhood import placed_footprint
from volmorph.ops.labels.numbering import INT32, Numbering, dtype_for, painted, require_fit
from volmorph.volume import node_of
from volmorph.windows import Reach, Shape

Structure = Annotated[
    takes.Element,
    """array or str, optional
    Which voxels are neighbours: a centrosymmetric 3 x ... x 3 element, or a name such as ``"box:3"``.
    By default the face neighbours.""",
]
Output = Annotated[
    takes.Output,
    """array or dtype, optional
    The labels' dtype, or a NumPy or CuPy array that is filled at the call. By default int32.""",
]
SplitsIds = Annotated[
    bool,
    """bool
    Whether `input` holds integer ids, which may be sparse. Only neighbours with the same id are then joined,
    so each id is split into its connected pieces, as in cc3d.""",
]
_DType = DType | type | str | None


@overload
def label(
    input: Array,
    structure: Structure = None,
    output: _DType = None,
    *,
    labels: SplitsIds = False,
    axes: takes.Axes = None,
) -> tuple[Array, int]: ...
@overload
def label(
    input: Any,
    structure: Structure,
    output: NDArray[Any],
    *,
    labels: SplitsIds = False,
    axes: takes.Axes = None,
) -> int: ...
@overload
def label(
    input: Any,
    structure: Structure = None,
    *,
    output: NDArray[Any],
    labels: SplitsIds = False,
    axes: takes.Axes = None,
) -> int: ...
@operator(gives.LABELS_AND_COUNT, {}, {"input": lambda x: x >> 14, "labels": True}, name="label_and_count")
def label(
    input: takes.Mask,
    structure: Structure = None,
    output: Output = None,
    *,
    labels: SplitsIds = False,
    axes: takes.Axes = None,
) -> Any:
    """Number the connected objects from 1, by their first voxel in C order, as SciPy does.

    Lazy input is read once at the call, for the count, and again when the labels are computed.
    Without `output` they are int64 where the count needs it. `lazy_label` computes nothing at the call.
    No object spans two entries of a batch, and no number is used twice.

    {parameters}

    Returns
    -------
    labels : array
        Of the input's kind, and lazy if that is; a zarr array gives a `Volume`. As in SciPy, it is left out
        if `output` is an array.
    count : int
        The number of objects, which is also the highest label.

    See Also
    --------
    lazy_label : Gives no count, and so computes nothing at the call.
    split_objects : Also separates objects that touch.
    measure : Makes a table of the objects.

    References
    ----------
    Rosenfeld and Pfaltz, "Sequential operations in digital picture processing", 1966.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> mask = volmorph.asvolume(np.array([[0, 0, 0, 1], [1, 1, 0, 0]], bool), spacing="0.5um")
    >>> labels, count = volmorph.label(mask)
    >>> np.asarray(labels).tolist(), count
    ([[0, 0, 0, 1], [2, 2, 0, 0]], 2)
    """
    x, numbering, out = _checked(input, structure, output, labels, axes)
    dtype = None if output is None else numbering.dtype
    if x.size == 0:
        result, count = lazy_label(x, structure, numbering.dtype, axes=axes), 0
    elif is_whole(x):
        result, count = in_memory(functools.partial(_whole, numbering, dtype), [x])
    else:
        finished = complete(stitched_in_tree(numbering, None, node_of(x)))
        count = finished.objects
        numbering = replace(numbering, dtype=_dtype_for_count(dtype, count))
        result = like([x], replace(finished, stitch=numbering, dtype=numbering.dtype))
    deliver(result, out)
    return (result, count) if out is None else count


@operator(
    gives.LABELS,
    {"input": lambda x: x > 45000, "structure": "box:3"},
    {"input": lambda x: x >> 14, "labels": True},
    name="label",
)
def lazy_label(
    input: takes.Mask,
    structure: Structure = None,
    output: Output = None,
    *,
    labels: SplitsIds = False,
    axes: takes.Axes = None,
) -> Any:
    """Number the connected objects from 1, by their first voxel in C order.

    The numbers are SciPy's. Unlike `label`, it gives no count, so on lazy input nothing is computed at the
    call: its passes join the job that saves the result, and resume with it. In recipes and commands its name
    is ``label``. If the objects turn out to be too many for the dtype, that is an error. No object spans two
    entries of a batch, and no number is used twice.

    {parameters}

    See Also
    --------
    label : Also gives the count, at the call.
    split_objects : Also separates objects that touch.
    measure : Makes a table of the objects.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> ids = volmorph.asvolume(np.array([7, 7, 9, 7, 0, 9], np.int32), spacing="0.5um")
    >>> np.asarray(volmorph.lazy_label(ids)).tolist()
    [1, 1, 1, 1, 0, 2]
    >>> np.asarray(volmorph.lazy_label(ids, labels=True)).tolist()
    [1, 1, 2, 3, 0, 4]
    """
    x, numbering, out = _checked(input, structure, output, labels, axes)
    function, solve = functools.partial(_labels, numbering), functools.partial(_numbered, numbering)
    return run_global(numbering.name, function, solve, numbering.dtype, [x], out)


def check_connectivity(structure: Any, ndim: int, axes: takes.Axes = None, default: int = 1) -> Connectivity:
    """Return which voxels are neighbours. Without a structure, they differ along up to `default` axes."""
    along = check_axes(axes, ndim)
    if structure is None:
        return _standard(ndim, along, default)
    mask = mask_from(structure, len(along), "structure")
    if not set(mask.shape) <= {1, 3}:
        raise ValueError(
            f"structure has shape {mask.shape}, but a connectivity has length 3 along each axis, "
            "or 1 along an axis that joins nothing; box:3 joins all neighbours"
        )
    connectivity = Connectivity.of(placed_footprint(mask, 0, along, ndim))
    if connectivity is None:
        raise ValueError(
            "structure is not centrosymmetric, so a voxel would not be its neighbour's neighbour; "
            "use structure | numpy.flip(structure)"
        )
    return connectivity


@functools.cache
def _standard(ndim: int, along: Shape, most: int) -> Connectivity:
    return check_connectivity(generate_binary_structure(len(along), most), ndim, along)


def _checked(
    input: Any, structure: Any, output: Any, labels: Any, axes: takes.Axes
) -> tuple[Any, Numbering, Any]:
    x, own = check_input(input)
    by_id = holds_ids(labels, own)
    dtype, out = check_output(output, INT32, x.shape)
    connectivity = check_connectivity(structure, x.ndim, axes)
    return x, Numbering(x.shape, connectivity, dtype, Reach.none(x.ndim), by_id), out


def _dtype_for_count(dtype: DType | None, count: int) -> DType:
    dtype = dtype_for(count) if dtype is None else dtype
    require_fit(count, dtype)
    return dtype


def _whole(numbering: Numbering, dtype: DType | None, x: Block) -> tuple[Block, int]:
    components = numbering.components(x)
    return painted(components, _dtype_for_count(dtype, components.count)), components.count


def _numbered(numbering: Numbering, run: Run, x: Node) -> Passes[Node]:
    finished = yield from stitched_in_tree(numbering, run, x)
    require_fit(finished.objects, numbering.dtype)
    return finished


def _labels(numbering: Numbering, x: Block) -> Block:
    if x.size == 0:
        return empty_like(x, numbering.dtype)
    return _whole(numbering, numbering.dtype, x)[0]
