"""Structuring elements, and their names in text such as ``"ball:5"``."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.ops.core.arguments import real_number, small_array, whole_number
from volmorph.ops.core.errors import ArgumentValueError

Mask = NDArray[np.bool_]

MOST_CELLS = 2**26


def ball(radius: float | Sequence[float], ndim: int = 3) -> Mask:
    """Make a round structuring element: the voxels within a Euclidean distance of the centre.

    An operator also takes it by name, as ``"ball:5"``, or for a `Volume` with a unit, as ``"ball:2um"``.

    Parameters
    ----------
    radius : number or sequence of numbers
        The greatest distance, in voxels. One for each axis gives an ellipsoid.
    ndim : int
        The number of axes, if `radius` is one number.

    Returns
    -------
    NumPy array of bool
        Each of its sides is ``2 * int(radius) + 1`` long.

    See Also
    --------
    diamond : The same for the taxicab distance.
    box : A full box.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> print(volmorph.ball(1.5, ndim=2).sum(), volmorph.ball(5).shape, volmorph.ball((1, 4, 4)).shape)
    9 (11, 11, 11) (3, 9, 9)
    """
    return _within(radius, ndim, 2)


def diamond(radius: float | Sequence[float], ndim: int = 3) -> Mask:
    """Make a structuring element of the voxels within a taxicab distance of the centre.

    An operator also takes it by name, as ``"diamond:5"``, or for a `Volume` with a unit, as
    ``"diamond:2um"``.

    Parameters
    ----------
    radius : number or sequence of numbers
        The greatest distance, in voxels, for all axes or for each.
    ndim : int
        The number of axes, if `radius` is one number.

    Returns
    -------
    NumPy array of bool
        Each of its sides is ``2 * int(radius) + 1`` long.

    See Also
    --------
    ball : The same for the Euclidean distance.
    box : A full box.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> volmorph.diamond(1, ndim=2).astype(int).tolist()
    [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
    """
    return _within(radius, ndim, 1)


def box(size: int | Sequence[int], ndim: int = 3) -> Mask:
    """Make a structuring element that is a full box.

    An operator also takes it by name, as ``"box:5"``, or for a `Volume` with a unit, as ``"box:2um"``.

    Parameters
    ----------
    size : int or sequence of int
        The length of the sides in voxels, for all axes or for each.
    ndim : int
        The number of axes, if `size` is one number.

    Returns
    -------
    NumPy array of bool
        It is true everywhere.

    See Also
    --------
    ball : A round element.
    diamond : The voxels within a taxicab distance.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> volmorph.box(3).shape, volmorph.box((1, 5)).shape
    ((3, 3, 3), (1, 5))
    """
    return np.ones(check_cell_count([whole_number(n, "size", 1) for n in _for_each_axis(size, ndim)]), bool)


def generate_binary_structure(rank: int, connectivity: int) -> Mask:
    """Make the structuring element of a voxel and its nearest neighbours, as `scipy.ndimage` does.

    Parameters
    ----------
    rank : int
        The number of axes.
    connectivity : int
        The most axes along which a neighbour may differ from the centre. In 3-D, 1 gives the 6 neighbours
        that share a face, 2 adds those that share an edge, and 3 gives all 26.

    Returns
    -------
    NumPy array of bool
        Each of its sides is 3 long.

    See Also
    --------
    iterate_structure : Dilates an element by itself.
    ball : A round element of any size.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> [int(volmorph.generate_binary_structure(3, c).sum()) for c in (1, 2, 3)]
    [7, 19, 27]
    """
    shape = check_cell_count([3] * max(whole_number(rank, "rank"), 0))
    distance = sum((np.abs(index - 1) for index in np.indices(shape, np.int8, sparse=True)), np.int8(0))
    return np.asarray(distance <= max(whole_number(connectivity, "connectivity"), 1))


NAMED: dict[str, Callable[[Any, int], Mask]] = {"ball": ball, "box": box, "diamond": diamond}


def mask_from(element: Any, ndim: int, name: str) -> Mask:
    """Return an element, given as an array or by its name, as a bool array with `ndim` axes."""
    mask = _named(element, ndim, name) if isinstance(element, str) else small_array(element, name) != 0
    check_element_shape(mask.shape, ndim, name)
    return np.asarray(mask)


def check_element_shape(shape: tuple[int, ...], ndim: int, name: str) -> None:
    if len(shape) != ndim:
        raise ArgumentValueError(
            f"{name} has rank {len(shape)}, but is applied along {ndim} axes; "
            "give one of that rank, or choose the axes with axes="
        )
    if 0 in shape:
        raise ArgumentValueError(f"{name} of shape {shape} is empty; give it a cell or more along each axis")


def _named(text: str, ndim: int, name: str) -> Mask:
    kind, _, numbers = text.partition(":")
    try:
        make, values = NAMED[kind.strip()], [float(number) for number in numbers.split(",")]
    except (KeyError, ValueError):
        raise ArgumentValueError(
            f"{name}={text!r} is not an element; write ball:RADIUS, diamond:RADIUS or box:SIZE, "
            "with one number or one for each axis, as in ball:2,5,5"
        ) from None
    return make(values[0] if len(values) == 1 else values, ndim)


def _for_each_axis(value: Any, ndim: int) -> list[Any]:
    return (
        list(value)
        if np.iterable(value) and not isinstance(value, str)
        else [value] * whole_number(ndim, "ndim", 0)
    )


def check_cell_count(shape: list[int]) -> list[int]:
    """Return the shape of an element, unless it has more cells than the limit."""
    if math.prod(shape) > MOST_CELLS:
        fault = f"an element of shape {tuple(shape)} is over the limit of {MOST_CELLS:,} cells"
        if 3 ** len(shape) > MOST_CELLS:
            most = int(math.log(MOST_CELLS, 3))
            fault += f"; it spans {len(shape)} axes, so name up to {most} to work along with axes="
        else:
            fault += "; use a smaller one, or downscale the volume first"
        raise ValueError(fault)
    return shape


def _within(radius: Any, ndim: int, power: int) -> Mask:
    """Return the cells within a radius in the Minkowski norm of this power: 1 is taxicab, 2 Euclidean."""
    radii = [real_number(r, "radius") for r in _for_each_axis(radius, ndim)]
    if not all(0 <= r < math.inf for r in radii):
        raise ValueError(f"radius={radius!r} must be finite and not negative")
    shape = check_cell_count([2 * int(r) + 1 for r in radii])
    terms = [
        (np.abs(i - int(r)) / max(r, 1)) ** power
        for i, r in zip(np.indices(shape, sparse=True), radii, strict=True)
    ]
    # The allowance keeps voxels that lie exactly on the surface, such as (3, 4) at radius 5.
    most = 1 + 1e-14
    if len(shape) < 2:
        return np.asarray(sum(terms) <= most)
    mask = np.empty(shape, bool)
    step = max(2**16 // math.prod(shape[1:]), 1)  # a few planes at a time, as the sums take 8 bytes a cell
    for start in range(0, shape[0], step):
        mask[start : start + step] = sum(terms[1:], terms[0][start : start + step]) <= most
    return mask
