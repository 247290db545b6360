"""The parameters and checks that the operators on distances share."""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import DTypeLike

from volmorph.kernels.core.blocks import DType, on_gpu
from volmorph.kernels.distance.metric import Ending, Kind, Metric
from volmorph.ops.core import roles
from volmorph.ops.core.arguments import check_axes, check_input, check_spacing, real_number
from volmorph.ops.core.errors import ArgumentValueError
from volmorph.windows import Shape

MOST_AXES = 8
LONGEST_AXIS = 2**30

ReturnDistances = Annotated[
    bool,
    """bool
    Whether to give the distances. With the indices too, the result is a tuple of the two.""",
]
ReturnIndices = Annotated[
    bool,
    """bool
    Whether to give the nearest background voxel's index, as int32 along a new first axis; -1 if none.""",
]
Distances = Annotated[
    Any,
    roles.Buffer(),
    """array, optional
    A NumPy or CuPy array that is filled with the distances at the call, and then not returned.""",
]
Indices = Annotated[
    Distances,
    """array, optional
    A NumPy or CuPy array of int32 that is filled with the indices at the call, and then not returned.""",
]
Precision = Annotated[
    DTypeLike,
    """"float64" or "float32"
    The dtype of the distances.""",
]
MaxDistance = Annotated[float | str | None, roles.Distance()]


def check_mask(x: Any, name: str) -> Any:
    """Return the checked input. A single number counts as a line of one voxel, as in SciPy."""
    x, _ = check_input(x, name)
    if max(x.shape, default=0) > LONGEST_AXIS:
        raise ValueError(
            f"{name} of shape {x.shape} has an axis over the limit of {LONGEST_AXIS:,} voxels; crop it"
        )
    return x if x.ndim else x[None]


def spatial_axes(axes: Any, ndim: int) -> Shape:
    along = check_axes(axes, ndim)
    if not 1 <= len(along) <= MOST_AXES:
        raise ValueError(
            f"distances are taken along 1 to {MOST_AXES} axes, not {len(along)}; choose them with axes="
        )
    return along


def euclidean(shape: Shape, spacing: Any, axes: Any = None, name: str = "sampling") -> Metric:
    return Metric.of(
        Kind.EUCLIDEAN, shape, check_spacing(spacing, spatial_axes(axes, len(shape)), len(shape), name)
    )


def check_distance(value: Any, name: str) -> float:
    distance = float(real_number(value, name))
    if not distance >= 0:
        raise ValueError(f"{name}={value!r} must not be negative or NaN; give a length of 0 or more")
    return distance


def limited(metric: Metric, dtype: DType, max_distance: Any, squared: bool = False) -> tuple[Metric, Ending]:
    """Return the metric that stops at `max_distance`, and the step that turns its field into distances."""
    most = math.inf if max_distance is None else check_distance(max_distance, "max_distance")
    return metric.up_to(most), Ending(dtype, metric.scale, not squared, most * most if squared else most)


def check_float(dtype: DTypeLike) -> DType:
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        found = None
    if found is None or found.kind != "f" or found.itemsize not in (4, 8):
        raise ValueError(f"dtype must be float32 or float64, not {dtype!s}")
    return np.dtype(f"f{found.itemsize}")


def check_target(array: Any, name: str, wanted: bool, shape: Shape, *dtypes: DTypeLike) -> None:
    """Check an array that was given to be filled, as `distances` or `indices`."""
    if array is None:
        return
    if not wanted:
        raise ArgumentValueError(f"{name} is given, but return_{name} is False; leave one of them out")
    if not (isinstance(array, np.ndarray) or on_gpu(array)):
        raise TypeError(f"{name} must be a NumPy or CuPy array; to write a store, use volmorph.save")
    if array.shape != shape or array.dtype.newbyteorder("=") not in dtypes:
        allowed = " or ".join(np.dtype(dtype).name for dtype in dtypes)
        raise ArgumentValueError(
            f"{name} is {array.dtype} of shape {array.shape}, but must be {allowed} of shape {shape}"
        )
    if not getattr(array.flags, "writeable", True):
        raise ValueError(f"{name} is read-only; pass an array that can be written to, or leave it out")
