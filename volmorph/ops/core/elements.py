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
    """The voxels whose Euclidean distance from the centre is at most `radius`.

    One radius for each axis gives an ellipsoid, and then sets the rank.

    >>> ball(1.5, ndim=2).sum(), ball(5).shape, ball((1, 4, 4)).shape
    (np.int64(9), (11, 11, 11), (3, 9, 9))
    """
    return _within(radius, ndim, 2)


def diamond(radius: float | Sequence[float], ndim: int = 3) -> Mask:
    """The voxels whose taxicab distance from the centre is at most `radius`, which may differ by axis.

    >>> diamond(1, ndim=2).astype(int).tolist()
    [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
    """
    return _within(radius, ndim, 1)


def box(size: int | Sequence[int], ndim: int = 3) -> Mask:
    """A full box whose sides are `size` voxels long. One size for each axis sets the rank.

    >>> box(3).shape, box((1, 5)).shape
    ((3, 3, 3), (1, 5))
    """
    return np.ones(check_cell_count([whole_number(n, "size", 1) for n in _one_an_axis(size, ndim)]), bool)


def generate_binary_structure(rank: int, connectivity: int) -> Mask:
    """The centre of a 3 x ... x 3 box and the cells that differ from it along up to `connectivity` axes.

    >>> [int(generate_binary_structure(3, c).sum()) for c in (1, 2, 3)]
    [7, 19, 27]
    """
    shape = check_cell_count([3] * max(whole_number(rank, "rank"), 0))
    distance = sum((np.abs(index - 1) for index in np.indices(shape, np.int8, sparse=True)), np.int8(0))
    return np.asarray(distance <= max(whole_number(connectivity, "connectivity"), 1))


NAMED: dict[str, Callable[[Any, int], Mask]] = {"ball": ball, "box": box, "diamond": diamond}


def mask_from(element: Any, ndim: int, name: str) -> Mask:
    """An array or a name as a bool array of rank `ndim`."""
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
        raise ArgumentValueError(f"{name} of shape {shape} is empty")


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


def _one_an_axis(value: Any, ndim: int) -> list[Any]:
    return (
        list(value)
        if np.iterable(value) and not isinstance(value, str)
        else [value] * whole_number(ndim, "ndim", 0)
    )


def check_cell_count(shape: list[int]) -> list[int]:
    if math.prod(shape) > MOST_CELLS:
        fault = f"an element of shape {tuple(shape)} is over the limit of {MOST_CELLS:,} cells"
        if 3 ** len(shape) > MOST_CELLS:
            most = int(math.log(MOST_CELLS, 3))
            fault += f"; it spans {len(shape)} axes, so name up to {most} to work along with axes="
        raise ValueError(fault)
    return shape


def _within(radius: Any, ndim: int, power: int) -> Mask:
    radii = [real_number(r, "radius") for r in _one_an_axis(radius, ndim)]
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
