"""Keeping and dropping whole objects: by size, by rank, by the border, and by a second threshold."""

import functools
from typing import Annotated, Any

import numpy as np

from volmorph.kernels.core.batch import Batch
from volmorph.kernels.core.blocks import BOOL, Block, DType
from volmorph.kernels.labels.components import packed
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_axes, check_input, real_number, whole_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.ids import holds_ids
from volmorph.ops.labels.label import Structure, check_connectivity
from volmorph.ops.labels.select_by_id import ById
from volmorph.ops.labels.select_by_rank import Largest
from volmorph.ops.labels.select_by_weight import AtLeast, Flood, Interior
from volmorph.ops.thresholds.classes import above_in_mask, least_above

Objects = Annotated[
    takes.Mask,
    """array
    NumPy, CuPy, dask, zarr or `Volume`. What is not zero is foreground, and the result is bool.""",
]
MinSize = Annotated[
    int | str,
    roles.Size(),
    """int or str
    The least size that is left alone, in voxels or with a unit, as in ``"500um3"``.""",
]
HoldsLabels = Annotated[
    bool,
    roles.Switch(gives.LABELS),
    """bool
    Whether `x` holds integer ids, which may be sparse. An object is then all the voxels with one id,
    connected or not, and the result keeps the ids and the dtype.""",
]


@operator(gives.MASK, {"min_size": 5})
def remove_small_objects(
    x: Objects,
    min_size: MinSize,
    *,
    structure: Structure = None,
    labels: HoldsLabels = False,
    axes: takes.Axes = None,
) -> Any:
    """Remove the objects that are smaller than `min_size`.

    Unlike scikit-image, this takes integers as a mask unless `labels` is set. Lazy input is read twice when
    the result is computed.

    {parameters}

    See Also
    --------
    remove_small_holes : Does the same to the background.
    keep_largest : Keeps a number of objects, whatever their size.
    select_labels : Chooses objects by any column of their table.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> mask = volmorph.asvolume(np.array([[1, 0, 1, 1], [0, 0, 1, 1]], bool), spacing="0.5um")
    >>> np.asarray(volmorph.remove_small_objects(mask, "1um2")).astype(int).tolist()
    [[0, 0, 1, 1], [0, 0, 1, 1]]
    """
    x, dtype = _checked(x, labels)
    name, size = "removing small objects", _size(min_size, x)
    if labels:
        _require_no_structure(structure)
        return ById(name, x.shape, dtype, _batch(x, axes), least=size).apply([x])
    connectivity = check_connectivity(structure, x.ndim, axes)
    return AtLeast(name, x.shape, dtype, connectivity, size, False).apply([x])


@operator(gives.MASK, {"min_size": 5})
def remove_small_holes(
    x: Objects, min_size: MinSize, *, structure: Structure = None, axes: takes.Axes = None
) -> Any:
    """Fill the pieces of background that are smaller than `min_size`.

    As in scikit-image, those at the border count too. `structure` says which voxels of the background are
    neighbours. Lazy input is read twice when the result is computed.

    {parameters}

    See Also
    --------
    binary_fill_holes : Fills enclosed holes of any size.
    remove_small_objects : Does the same to the foreground.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> mask = volmorph.asvolume(np.array([[1, 0, 1, 0, 0], [1, 1, 1, 0, 0]], bool), spacing="0.5um")
    >>> np.asarray(volmorph.remove_small_holes(mask, "1um2")).astype(int).tolist()
    [[1, 1, 1, 0, 0], [1, 1, 1, 0, 0]]
    """
    x, _ = check_input(x, "x")
    connectivity = check_connectivity(structure, x.ndim, axes)
    return AtLeast("removing small holes", x.shape, BOOL, connectivity, _size(min_size, x), True).apply([x])


@operator(gives.MASK, {"n": 3}, {"x": lambda x: x >> 12, "labels": True})
def keep_largest(
    x: Objects,
    n: int = 1,
    *,
    structure: Structure = None,
    labels: HoldsLabels = False,
    axes: takes.Axes = None,
) -> Any:
    """Keep the `n` largest objects, or all if there are fewer.

    Of objects of equal size, those that begin earlier in C order win; with `labels`, the lower ids. SciPy and
    scikit-image have no such function. Lazy input is read twice when the result is computed.

    {parameters}
    n : int
        How many objects are kept, in each entry of a batch; at least 1.

    See Also
    --------
    remove_small_objects : Keeps all objects above a size.
    keep_connecting : Keeps the objects that join given sides of the volume.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> mask = volmorph.asvolume(np.array([1, 0, 1, 1, 0, 1, 1], bool), spacing="0.5um")
    >>> np.asarray(volmorph.keep_largest(mask)).astype(int).tolist()
    [0, 0, 1, 1, 0, 0, 0]
    """
    x, dtype = _checked(x, labels)
    name, n = "keeping the largest", whole_number(n, "n", 1)
    if labels:
        _require_no_structure(structure)
        return ById(name, x.shape, dtype, _batch(x, axes), n=n).apply([x])
    connectivity = check_connectivity(structure, x.ndim, axes)
    return Largest(name, x.shape, dtype, connectivity, _batch(x, axes), n).apply([x])


@operator(gives.MASK, {"x": lambda x: x > 45000})
def clear_border(
    x: Objects, *, structure: Structure = None, labels: HoldsLabels = False, axes: takes.Axes = None
) -> Any:
    """Remove the objects that touch a side of the volume.

    Only the sides along the `axes` count. Unlike scikit-image, this takes integers as a mask unless `labels`
    is set. Lazy input is read twice when the result is computed.

    {parameters}
    structure : array or str, optional
        Which voxels are neighbours, as for `label`. By default all, as in scikit-image; ``"diamond:1"`` is
        the face neighbours, which are `label`'s default.
    labels : bool
        Whether `x` holds integer ids, which may be sparse. Only neighbours with the same id are then joined,
        and the result keeps the ids and the dtype.

    See Also
    --------
    keep_connecting : Keeps the objects that touch given sides.
    measure : Tells of each object whether it touches the border.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> ids = volmorph.asvolume(np.array([5, 8, 0, 5, 0], np.int32), spacing="0.5um")
    >>> np.asarray(volmorph.clear_border(ids)).tolist()
    [False, False, False, True, False]
    >>> np.asarray(volmorph.clear_border(ids, labels=True)).tolist()
    [0, 8, 0, 5, 0]
    """
    x, dtype = _checked(x, labels)
    connectivity = check_connectivity(structure, x.ndim, axes, default=x.ndim)
    name = "clearing the border"
    return Interior(name, x.shape, dtype, connectivity, bool(labels), _batch(x, axes)).apply([x])


@operator(gives.MASK, {"low": 40000, "high": 52000})
def hysteresis_threshold(
    x: takes.Grey,
    low: takes.Threshold,
    high: takes.Threshold,
    *,
    structure: Structure = None,
    axes: takes.Axes = None,
) -> Any:
    """Mark the voxels above `low` that are connected to one above `high`.

    This keeps the faint parts of bright objects, and drops faint noise. It is scikit-image's
    `apply_hysteresis_threshold`, with one number for each threshold. Lazy input is read twice when the result
    is computed.

    {parameters}
    x : array
        NumPy, CuPy, dask, zarr or `Volume`. NaN is below both thresholds.
    low : number
        Objects are made of the voxels above it. If it is above `high`, then `high` is used for both.
    high : number
        An object is kept if one of its voxels is above it.

    See Also
    --------
    binarize : Applies one threshold.
    binary_propagation : Grows any seeds within a mask.

    References
    ----------
    Canny, "A computational approach to edge detection", 1986.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> image = volmorph.asvolume(np.array([2, 0, 2, 5, 1], np.uint8), spacing="0.5um")
    >>> np.asarray(volmorph.hysteresis_threshold(image, 1, 4)).astype(int).tolist()
    [0, 0, 1, 1, 0]
    """
    x, dtype = check_input(x, "x")
    values = {"low": real_number(low, "low"), "high": real_number(high, "high")}
    for name, value in values.items():
        if value != value:
            raise ValueError(f"{name} is NaN; give a number")
    # scikit-image compares with `low` in double precision, and with `high` as NumPy does.
    least = min(values.values())
    weak = least_above(np.float64(least) if dtype.kind == "f" else least, dtype)
    regions = functools.partial(_weak_and_strong, weak, least_above(high, dtype))
    connectivity = check_connectivity(structure, x.ndim, axes)
    return Flood("hysteresis", x.shape, BOOL, connectivity, regions).apply([x])


def _weak_and_strong(weak: float | None, strong: float | None, x: Block) -> tuple[Block, Block]:
    return packed(above_in_mask(weak, x)), packed(above_in_mask(strong, x))


def _checked(x: Any, labels: Any) -> tuple[Any, DType]:
    """The input, and the dtype of the result."""
    x, dtype = check_input(x, "x")
    if holds_ids(labels, dtype, "x") != labels:
        raise TypeError("labels=True needs integer ids, but x has dtype bool; leave labels out for a mask")
    return x, dtype if labels else BOOL


def _batch(x: Any, axes: takes.Axes) -> Batch:
    return Batch.beside(x.shape, check_axes(axes, x.ndim))


def _size(min_size: Any, x: Any) -> int:
    return min(whole_number(min_size, "min_size", 0), int(x.size) + 1)


def _require_no_structure(structure: Any) -> None:
    if structure is not None:
        raise ValueError("with labels=True the ids say what an object is, so leave structure out")
