"""Parameters that several families of operators share: each is a type, a role and a description."""

from collections.abc import Sequence
from typing import Annotated, Any

from numpy.typing import ArrayLike

from volmorph.ops.core import gives, roles
from volmorph.ops.core.physical_units import odd_side

Grey = Annotated[
    Any,
    roles.Input(gives.GREY),
    """array
    NumPy, CuPy, dask, zarr or `Volume`, of bool, any integer or float16/32/64.""",
]
Mask = Annotated[
    Any,
    roles.Input(gives.MASK),
    """array
    NumPy, CuPy, dask, zarr or `Volume`. Every voxel that is not zero is foreground.""",
]
Labels = Annotated[
    Any,
    roles.Input(gives.LABELS),
    """array
    NumPy, CuPy, dask, zarr or `Volume`, with an id for each object. Zero is background.""",
]
Output = Annotated[
    Any,
    roles.Output(),
    """array or dtype, optional
    The result's dtype, or a NumPy or CuPy array that is filled at the call and returned.""",
]
Axes = Annotated[
    int | Sequence[int | str] | None,
    roles.Axes(),
    """sequence of int, optional
    The axes to work along; the others are a batch. By default all but a `Volume`'s time and channels. Its
    axes may be named, as in ``"yx"``.""",
]
Element = Annotated[ArrayLike | str | None, roles.Element()]
Footprint = Annotated[
    Element,
    """array or str, optional
    The neighbourhood, as the non-zero cells of an array or by a name such as ``"ball:5"`` or ``"ball:2um"``.
    If it is given, `size` is ignored.""",
]
Size = Annotated[
    int | Sequence[int | str] | None,
    roles.Length(odd_side),
    """int or sequence of int, optional
    The sides of a full box, in voxels or as in ``"5um"``, in the order of `axes`.""",
]
Origin = Annotated[
    int | Sequence[int],
    roles.PerAxis(),
    """int or sequence of int
    Moves the element: along an axis of length n, from ``-(n // 2)`` to ``(n - 1) // 2``.""",
]
Mode = Annotated[
    str | Sequence[str],
    roles.PerAxis(),
    """str or sequence of str
    What lies beyond the edge: "reflect", "constant", "nearest", "mirror", "wrap", or "ignore" for
    nothing at all. A full box may have one for each axis.""",
]
Cval = Annotated[
    float,
    """number
    The value that lies beyond the edge with ``mode="constant"``.""",
]
Spacing = Annotated[
    float | str | Sequence[float | str] | None,
    roles.Spacing(),
    """float or sequence of float, optional
    The spacing of the voxels along each axis, with or without a unit, as in ``"0.8um"``. By default
    a `Volume`'s own, or else 1.""",
]
Threshold = Annotated[float, roles.Threshold()]
Thresholds = Annotated[float | Sequence[float], roles.Threshold(several=True)]
