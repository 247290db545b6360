"""Regional maxima and minima, as masks of whole plateaus."""

import math
from typing import Annotated, Any

from volmorph.kernels.core.connectivity import Connectivity
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_axes, check_input, flag, real_number, whole_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.elements import generate_binary_structure
from volmorph.ops.extrema.whole_plateaus import regional_extrema
from volmorph.ops.reconstruction.operators import check_neighbours, levelled

Neighbours = Annotated[
    takes.Element,
    """array or str, optional
    The neighbours of a voxel, symmetric about their centre and at most one step away along each axis; or a
    name such as ``"ball:1"``. By default all neighbours, those across edges and corners too.""",
]
ConnectivityOrder = Annotated[
    int | None,
    """int, optional
    Along how many axes a neighbour may differ: 1 for those across faces only. A `footprint` overrides it.""",
]
AllowBorders = Annotated[
    bool,
    """bool
    Whether a plateau counts that touches a side of the volume along the `axes`.""",
]
Within = Annotated[
    Any,
    roles.Input(gives.MASK),
    """array, optional
    Of the image's shape. Voxels where it is zero are no extrema, and do not count as neighbours.""",
]
Tolerance = Annotated[
    float | str,
    roles.Distance(),
    """number or str
    The height or depth that is ignored, in the image's values; 0 or more. On a distance map it may have a
    unit, as in ``"2um"``.""",
]


@operator(gives.MASK, {}, {"image": lambda x: x >> 13, "connectivity": 1, "mask": ...})
def local_maxima(
    image: takes.Grey,
    footprint: Neighbours = None,
    *,
    connectivity: ConnectivityOrder = None,
    allow_borders: AllowBorders = True,
    mask: Within = None,
    axes: takes.Axes = None,
) -> Any:
    """Mark the regional maxima: the plateaus whose neighbours are all lower.

    A plateau is a connected set of equal voxels. A constant image has no maximum, as in scikit-image, and nor
    has a constant entry of a batch. With a `mask`, which scikit-image does not take, a plateau without any
    neighbour does count, so each piece of the mask has at least one maximum and a constant image gives the
    mask. NaN is a `ValueError` unless it lies outside the mask; lazy input raises that when it is computed.

    {parameters}

    See Also
    --------
    local_minima : Marks the pits instead.
    extended_maxima : Ignores shallow dips.
    find_peaks : Gives a table of single voxels.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> image = volmorph.asvolume(np.array([1, 3, 3, 2, 2, 4, 4, 5], np.uint8), spacing="0.5um")
    >>> np.asarray(volmorph.local_maxima(image)).astype(int).tolist()
    [0, 1, 1, 0, 0, 0, 0, 1]
    >>> np.asarray(volmorph.local_maxima(image, mask=image < 5)).astype(int).tolist()
    [0, 1, 1, 0, 0, 1, 1, 0]
    """
    return _local("local_maxima", image, footprint, connectivity, allow_borders, mask, axes, minima=False)


@operator(gives.MASK, {"allow_borders": False}, {"image": lambda x: x >> 13, "mask": ...})
def local_minima(
    image: takes.Grey,
    footprint: Neighbours = None,
    *,
    connectivity: ConnectivityOrder = None,
    allow_borders: AllowBorders = True,
    mask: Within = None,
    axes: takes.Axes = None,
) -> Any:
    """Mark the regional minima: the plateaus whose neighbours are all higher.

    A plateau is a connected set of equal voxels. A constant image has no minimum, as in scikit-image, and nor
    has a constant entry of a batch. With a `mask`, which scikit-image does not take, a plateau without any
    neighbour does count, so each piece of the mask has at least one minimum and a constant image gives the
    mask. NaN is a `ValueError` unless it lies outside the mask; lazy input raises that when it is computed.

    {parameters}

    See Also
    --------
    local_maxima : Marks the summits instead.
    extended_minima : Ignores low ridges.
    watershed : Floods from these minima if it has no markers.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> image = volmorph.asvolume(np.array([4, 2, 2, 3, 3, 1, 1, 0], np.uint8), spacing="0.5um")
    >>> np.asarray(volmorph.local_minima(image)).astype(int).tolist()
    [0, 1, 1, 0, 0, 0, 0, 1]
    """
    return _local("local_minima", image, footprint, connectivity, allow_borders, mask, axes, minima=True)


@operator(gives.MASK, {"h": 3000})
def extended_maxima(
    image: takes.Grey, h: Tolerance, footprint: Neighbours = None, *, axes: takes.Axes = None
) -> Any:
    """Mark each summit down to `h` below its top, unless a higher one can be reached within that depth.

    These are the regional maxima of the reconstruction of ``image - h`` under the image. Equal summits with a
    shallow dip between them become one region, where scikit-image's `h_maxima` and ours mark each, so these
    make the better markers for a watershed.

    An image whose values span no more than `h` has none, and nor has such an entry of a batch. Infinities
    are values like any other. NaN is a `ValueError`, which lazy input raises when it is computed.

    {parameters}

    See Also
    --------
    local_maxima : Marks every summit, however slight.
    h_maxima : Marks only the very tops.
    split_objects : Uses these as the markers of a watershed.

    References
    ----------
    Soille, "Morphological Image Analysis: Principles and Applications", second edition, 2003.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> image = volmorph.asvolume(np.array([0, 6, 5, 6, 1, 4, 3, 0, 2, 0], np.uint8), spacing="0.5um")
    >>> np.asarray(volmorph.extended_maxima(image, 2)).astype(int).tolist()
    [0, 1, 1, 1, 0, 1, 1, 0, 0, 0]
    """
    return _extended("extended_maxima", image, h, footprint, axes, minima=False)


@operator(gives.MASK, {"h": 3000})
def extended_minima(
    image: takes.Grey, h: Tolerance, footprint: Neighbours = None, *, axes: takes.Axes = None
) -> Any:
    """Mark each pit up to `h` above its bottom, unless a lower one can be reached within that height.

    These are the regional minima of the reconstruction by erosion of ``image + h`` over the image. Equal pits
    with a low ridge between them become one region, where scikit-image's `h_minima` and ours mark each.

    An image whose values span no more than `h` has none, and nor has such an entry of a batch. Infinities are
    values like any other. NaN is a `ValueError`, which lazy input raises when it is computed.

    {parameters}

    See Also
    --------
    extended_maxima : Marks the summits instead.
    local_minima : Marks every pit, however slight.
    h_minima : Marks only the very bottoms.

    References
    ----------
    Soille, "Morphological Image Analysis: Principles and Applications", second edition, 2003.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> image = volmorph.asvolume(np.array([6, 0, 1, 0, 5, 2, 3, 6, 4, 6], np.uint8), spacing="0.5um")
    >>> np.asarray(volmorph.extended_minima(image, 2)).astype(int).tolist()
    [0, 1, 1, 1, 0, 1, 1, 0, 0, 0]
    """
    return _extended("extended_minima", image, h, footprint, axes, minima=True)


def check_alike(other: Any, name: str, image: Any) -> Any:
    """Check an optional array that must have the image's shape."""
    if other is not None and (other := check_input(other, name)[0]).shape != image.shape:
        raise ValueError(
            f"{name} has shape {other.shape}, but image has shape {image.shape}; give them one shape"
        )
    return other


def _local(
    name: str, image: Any, footprint: Any, order: Any, allow_borders: Any, mask: Any, axes: Any, minima: bool
) -> Any:
    x, _ = check_input(image, "image")
    inputs = [x] if mask is None else [x, check_alike(mask, "mask", x)]
    along = check_axes(axes, x.ndim)
    if order is not None:
        cells = generate_binary_structure(len(along), whole_number(order, "connectivity", 1))
        footprint = cells if footprint is None else footprint
    border_axes = () if flag(allow_borders, "allow_borders") else along
    return regional_extrema(name, inputs, _connectivity(footprint, x.ndim, axes), minima, border_axes)


def _extended(name: str, image: Any, h: Any, footprint: Any, axes: Any, minima: bool) -> Any:
    x, _ = check_input(image, "image")
    if not 0 <= (height := real_number(h, "h")) < math.inf:
        raise ValueError(f"h={h} must be finite and not negative")
    connectivity = _connectivity(footprint, x.ndim, axes)
    flattened = levelled(name, x, height, check_neighbours(footprint, x.ndim, axes), minima)
    return regional_extrema(name, [flattened], connectivity, minima)


def _connectivity(footprint: Any, ndim: int, axes: Any) -> Connectivity:
    cells = check_neighbours(footprint, ndim, axes)
    if (connectivity := Connectivity.of(cells)) is None:
        raise ValueError(
            f"footprint of shape {cells.shape} reaches past the adjacent voxels; give one of at most 3 cells "
            "along each axis, or use find_peaks for maxima that are far apart"
        )
    return connectivity
