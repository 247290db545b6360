"""Distance transforms, with the signatures of `scipy.ndimage`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from numpy.typing import DTypeLike

from volmorph.graph.nodes.nodes import Applied, Node, Reshaped
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.deferred import Solve
from volmorph.graph.passes.loop import filled
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.work import Passes
from volmorph.graph.passes.write import stage
from volmorph.kernels.core.blocks import Block, DType, array_module, index_dtype
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.distance import brute
from volmorph.kernels.distance import field as distance
from volmorph.kernels.distance.metric import Ending, Kind, Metric
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_spacing, flag, small_array
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import deliver, global_node, in_memory, is_whole, like, run, run_global
from volmorph.ops.core.elements import generate_binary_structure
from volmorph.ops.core.errors import ArgumentValueError
from volmorph.ops.core.ids import holds_ids
from volmorph.ops.core.pointwise import mapped
from volmorph.ops.distance import passes
from volmorph.ops.distance.arguments import (
    Distances,
    Indices,
    MaxDistance,
    Precision,
    ReturnDistances,
    ReturnIndices,
    check_float,
    check_mask,
    check_target,
    euclidean,
    limited,
    spatial_axes,
)
from volmorph.reshapes import Stacking
from volmorph.windows import Reach, Shape, Window

_KINDS = {kind.name.lower(): kind for kind in Kind} | {"cityblock": Kind.TAXICAB, "manhattan": Kind.TAXICAB}
_INT32 = np.dtype(np.int32)
_MOST_BRUTE_VOXELS = 2**25


@operator(
    gives.LENGTH,
    {"input": lambda x: x > 8000},
    {"sampling": (np.pi, 1, 1)},
    {"input": lambda x: x >> 14, "labels": True},
)
def distance_transform_edt(
    input: takes.Mask,
    sampling: takes.Spacing = None,
    return_distances: ReturnDistances = True,
    return_indices: ReturnIndices = False,
    distances: Distances = None,
    indices: Indices = None,
    *,
    dtype: Precision = np.float64,
    squared: bool = False,
    max_distance: MaxDistance = None,
    labels: bool = False,
    axes: takes.Axes = None,
) -> Any:
    """Measure the exact Euclidean distance from each voxel to the nearest background voxel.

    The distances are SciPy's, except that they are infinite where there is no background at all, and that a
    `Volume`'s spacing is used without being asked for. Of voxels that are equally near, the index is that of
    the first in Fortran order.

    {parameters}
    squared : bool
        Whether to leave out the square root.
    max_distance : float or str, optional
        Longer distances are cut to this one, and their indices are -1. It may have a unit, as in ``"20um"``.
        With a short one, lazy input takes a single pass.
    labels : bool
        Whether `input` holds integer ids, which may be sparse. Each voxel but the background's then gets its
        distance to the nearest voxel with another id, or with 0, as in the `edt` package. It has no indices.

    See Also
    --------
    signed_distance : Measures on both sides of the surface.
    geodesic_distance : Measures along paths that stay inside a mask.
    local_thickness : Gives the diameter of the largest ball that covers each voxel.
    expand_labels : Gives each voxel the nearest label.

    References
    ----------
    Meijster, Roerdink and Hesselink, "A general algorithm for computing distance transforms in linear time",
    2000.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> ids = volmorph.asvolume(np.array([7, 7, 9, 9, 9, 0], np.int32), spacing="0.5um")
    >>> np.asarray(volmorph.distance_transform_edt(ids, max_distance="2um")).tolist()
    [2.0, 2.0, 1.5, 1.0, 0.5, 0.0]
    >>> np.asarray(volmorph.distance_transform_edt(ids, labels=True)).tolist()
    [1.0, 0.5, 0.5, 1.0, 0.5, 0.0]
    """
    x = check_mask(input, "input")
    wanted = _Request.of(x, return_distances, return_indices, distances, indices, np.float64, np.float32)
    result = check_float(dtype if distances is None else distances.dtype)
    metric, ending = limited(
        euclidean(x.shape, sampling, axes), result, max_distance, flag(squared, "squared")
    )
    if holds_ids(labels, x.dtype):
        metric = replace(metric, between_ids=True)
    if labels and wanted.flags[1]:
        raise ValueError(
            "return_indices=True is not offered with labels=True; leave it out, or for the indices "
            "around one object pass its mask, as in input == 7"
        )
    if all(wanted.flags) and is_whole(x):
        # The passes that find the indices give the distances too.
        both = in_memory(distance.nearest, [x], metric, ending)
        return wanted.deliver_all(lambda: both[0], lambda: both[1])
    function = functools.partial(distance.field_of, metric, metric.axes, ending=ending)

    def lengths() -> Any:
        if passes.is_short(metric, x):
            extra_bytes = 9 + passes.bytes_for_ids(metric, x)
            return run(
                Stencil("distance", function, result, metric.reach(x.shape), extra_bytes=extra_bytes), [x]
            )
        return run_global("distance", function, functools.partial(ended_field, metric, ending), result, [x])

    return wanted.deliver_all(lengths, functools.partial(_nearest, metric, x))


@operator(gives.LENGTH)
def distance_transform_cdt(
    input: takes.Mask,
    metric: Annotated[Any, roles.Cells()] = "chessboard",
    return_distances: ReturnDistances = True,
    return_indices: ReturnIndices = False,
    distances: Distances = None,
    indices: Indices = None,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Count the steps from each voxel to the nearest background voxel.

    The counts are int32, as in SciPy, and -1 where there is no background at all. A `Volume`'s spacing has no
    part in them. Of voxels that are equally near, the index may be another than SciPy's, but it does not
    depend on the chunks.

    {parameters}
    metric : "chessboard" or "taxicab"
        Whether a step may also go diagonally, or only across faces. As in SciPy, the structuring element of
        either may be given instead.

    See Also
    --------
    distance_transform_edt : Measures straight distances, in the units of the spacing.

    References
    ----------
    Rosenfeld and Pfaltz, "Sequential operations in digital picture processing", 1966.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> mask = volmorph.asvolume(np.array([[0, 1], [1, 1]], bool), spacing="0.5um")
    >>> np.asarray(volmorph.distance_transform_cdt(mask, "taxicab")).tolist()
    [[0, 1], [1, 2]]
    """
    x = check_mask(input, "input")
    wanted = _Request.of(x, return_distances, return_indices, distances, indices, np.int32)
    along = spatial_axes(axes, x.ndim)
    steps = Metric.of(_chamfer_kind(metric, len(along)), x.shape, check_spacing(1, along, x.ndim, "sampling"))
    function, solve = functools.partial(_steps_in_memory, steps), functools.partial(_steps_by_passes, steps)
    return wanted.deliver_all(
        lambda: run_global("distance", function, solve, _INT32, [x]), functools.partial(_nearest, steps, x)
    )


@operator(gives.LENGTH, {"input": lambda x: x[:4, :20, :30] > 20000})
def distance_transform_bf(
    input: takes.Mask,
    metric: str = "euclidean",
    sampling: takes.Spacing = None,
    return_distances: ReturnDistances = True,
    return_indices: ReturnIndices = False,
    distances: Distances = None,
    indices: Indices = None,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Measure the distance from each voxel to the nearest background voxel by brute force.

    It is there to check the other transforms against, and refuses what would take more than minutes.
    Distances are float64, but uint32 for taxicab and chessboard without `sampling`, as in SciPy. Where there
    is no background they are the dtype's greatest value.

    {parameters}
    metric : "euclidean", "taxicab" or "chessboard"
        How distances are measured. Unlike SciPy's, each of the three takes `sampling` into account.

    See Also
    --------
    distance_transform_edt : Gives Euclidean distances quickly, at any size.
    distance_transform_cdt : Does so for the taxicab and chessboard metrics.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> mask = volmorph.asvolume(np.array([[0, 1], [1, 1]], bool), spacing=(2, 3), units="um")
    >>> np.asarray(volmorph.distance_transform_bf(mask, "chessboard")).tolist()
    [[0.0, 3.0], [2.0, 3.0]]
    """
    x = check_mask(input, "input")
    kind = _kind(metric, "'euclidean', 'taxicab' or 'chessboard'")
    dtype = np.dtype(np.uint32 if kind != Kind.EUCLIDEAN and sampling is None else np.float64)
    wanted = _Request.of(x, return_distances, return_indices, distances, indices, dtype)
    spacing = check_spacing(sampling, spatial_axes(axes, x.ndim), x.ndim, "sampling")
    if x.size > _MOST_BRUTE_VOXELS:
        raise ValueError(
            f"input of shape {x.shape} is over brute force's limit of {_MOST_BRUTE_VOXELS:,} voxels; "
            f"{brute.ALTERNATIVE}"
        )
    search = functools.partial(brute.nearest, kind, spacing)
    if is_whole(x):
        lengths, flat = in_memory(search, [x])
        return wanted.deliver_all(lambda: cast(lengths, dtype), lambda: distance.coordinates(x.shape, flat))
    length, position = (
        functools.partial(_one_result, search, *part) for part in enumerate((dtype, np.dtype(np.int64)))
    )
    return wanted.deliver_all(
        lambda: run_global("distance", length, functools.partial(_at_once, length, dtype), dtype, [x]),
        lambda: _as_indices(
            position, functools.partial(_at_once, position, np.dtype(np.int64)), np.dtype(np.int64), x
        ),
    )


def ended_field(metric: Metric, ending: Ending, run: Run, x: Node) -> Passes[Node]:
    """Compute the distances of a lazy volume, in passes."""
    return (yield from passes.field(metric, run, x, ending))[0]


@dataclass(frozen=True)
class _Request:
    """Which of distances and indices a call asks for, and the arrays that it gave to be filled."""

    flags: tuple[bool, bool]
    targets: tuple[Any, Any]

    @classmethod
    def of(
        cls, x: Any, lengths: Any, nearest: Any, distances: Any, indices: Any, *dtypes: DTypeLike
    ) -> "_Request":
        lengths, nearest = flag(lengths, "return_distances"), flag(nearest, "return_indices")
        if not lengths and not nearest:
            raise ArgumentValueError("at least one of return_distances and return_indices must be True")
        check_target(distances, "distances", lengths, x.shape, *dtypes)
        check_target(indices, "indices", nearest, (x.ndim, *x.shape), _INT32)
        return cls((lengths, nearest), (distances, indices))

    def deliver_all(self, *makers: Callable[[], Any]) -> Any:
        """Make what was asked for, fill the targets, and return the rest as SciPy does."""
        # A target may be the input, so both are made before either is filled.
        made = [
            (make(), out) for make, flag, out in zip(makers, self.flags, self.targets, strict=True) if flag
        ]
        returned = [result for result, out in [(deliver(r, out), out) for r, out in made] if out is None]
        return tuple(returned) if len(returned) == 2 else returned[0] if returned else None


def _nearest(metric: Metric, x: Any) -> Any:
    if is_whole(x):
        return in_memory(distance.nearest, [x], metric, None)[1]
    function, solve = (
        functools.partial(_position_in_memory, metric),
        functools.partial(_position_by_passes, metric),
    )
    return _as_indices(function, solve, index_dtype(x.size), x)


def _as_indices(function: Callable[..., Block], solve: Solve, dtype: DType, x: Any) -> Any:
    """Compute the flat index of each nearest voxel, and stack its coordinates along a new first axis."""
    flat = global_node("nearest", function, solve, dtype, [x])
    indices = functools.partial(_coordinates, x.shape)
    each = 4 * (x.ndim - 1) + 4 * dtype.itemsize  # the other coordinates, and the steps of the division
    stencil = Stencil("indices", indices, _INT32, Reach.none(x.ndim), (), each, runs_on=None, located=True)
    return like([x], Reshaped.of(Stacking(x.ndim), stencil, flat))


def _coordinates(shape: Shape, window: Window, inner: Window, positions: Block) -> Block:
    return distance.coordinates(shape, positions)[window[0]]


def _position_in_memory(metric: Metric, x: Block) -> Block:
    return distance.carried_from_mask(metric, -1, x, distance.positions(array_module(x), x.shape))


def _position_by_passes(metric: Metric, run: Run, x: Node) -> Passes[Node]:
    return passes.carry(metric, -1, run, x, passes.Positions.of(x.shape))


def _steps_in_memory(metric: Metric, x: Block) -> Block:
    return _steps(metric, distance.field_of(metric, metric.axes, x))


def _steps_by_passes(metric: Metric, run: Run, x: Node) -> Passes[Node]:
    values, used = yield from passes.field(metric, run, x)
    return mapped("distance", functools.partial(_steps, used), _INT32, values)


def _steps(metric: Metric, field: Block) -> Block:
    return cast(array_module(field).where(field < metric.far, field, field.dtype.type(-1)), _INT32)


def _one_result(search: Callable[[Block], tuple[Block, Block]], which: int, dtype: DType, x: Block) -> Block:
    return cast(search(x)[which], dtype)


def _at_once(function: Callable[..., Block], dtype: DType, run: Run, x: Node) -> Passes[Node]:
    """Apply a function to the whole volume as one block."""
    node = Applied.of(Stencil("brute force", function, dtype, Reach(x.shape, x.shape), extra_bytes=18), [x])
    return filled(stage("searching", node, x.shape))


def _kind(metric: Any, choices: str) -> Kind:
    if not isinstance(metric, str) or metric.lower() not in _KINDS:
        raise ArgumentValueError(f"metric={metric!r} is unknown; use {choices}")
    return _KINDS[metric.lower()]


def _chamfer_kind(metric: Any, rank: int) -> Kind:
    if not isinstance(metric, str):
        cells = small_array(metric, "metric") != 0
        for kind, connectivity in ((Kind.TAXICAB, 1), (Kind.CHESSBOARD, rank)):
            known = generate_binary_structure(rank, connectivity)
            # The centre is no step, so it may be set or not.
            if cells.shape == known.shape and not np.delete(cells != known, known.size // 2).any():
                return kind
        raise ValueError(
            "metric is the structure of neither the taxicab nor the chessboard metric; use one of them"
        )
    kind = _kind(metric, "'chessboard' or 'taxicab'")
    if kind == Kind.EUCLIDEAN:
        raise ValueError("metric='euclidean' does not count steps; use distance_transform_edt")
    return kind
