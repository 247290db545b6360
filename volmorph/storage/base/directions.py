"""Where the axes of a grid point in a scanner's space, as NIfTI, NRRD, MetaImage and DICOM state it."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_TOLERANCE = 0.05
"""The degrees that count as no angle. A rotation stored as a float32 quaternion can be off by 0.04."""


class Placement(NamedTuple):
    """The position and direction of each axis of a grid, and the caveats about what is not kept."""

    origin: list[Any]
    """For each axis, the first voxel's coordinate along the axis of space that it is nearest to."""
    directions: list[int]
    """For each axis, 1 if that coordinate rises with the index, and -1 if it falls."""
    caveats: tuple[str, ...]
    sides: str = ""
    """For each axis, the side of the patient towards which that coordinate rises, if the space is known."""


def placement(steps: Any, start: Sequence[Any], space: str = "") -> Placement:
    """Match each axis of a grid with one of space.

    `steps` has a row for each axis of the grid: the vector from one voxel to the next. `start` is the
    position of the first voxel. `space` has the sides that its coordinates rise towards, such as "LPS".
    """
    steps = np.array(steps, float)
    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    count, rank = steps.shape
    if count > rank or not (np.isfinite(lengths).all() and lengths.all()):
        return Placement([*start, *[None] * count][:count], [1] * count, ())
    cosines = steps / lengths
    nearest, left = [0] * count, np.abs(cosines)
    for _ in range(count):
        axis, along = np.unravel_index(left.argmax(), left.shape)
        nearest[axis], left[axis], left[:, along] = int(along), -1, -1
    aligned = cosines[range(count), nearest]

    corners = [_degrees(a @ b) for a, b in itertools.combinations(cosines, 2)]
    tilt = _degrees(np.abs(aligned).min())
    caveats = skew(corners)
    if not caveats and tilt > _TOLERANCE:
        caveats = (
            f"has an oblique grid, turned by {tilt:.3g}° from the axes of its space; sizes and distances are "
            "right, but the rotation is not kept, so positions other than the first voxel's are not",
        )
    sides = "".join(space[k : k + 1] or " " for k in nearest)
    return Placement([start[k] for k in nearest], [-1 if c < 0 else 1 for c in aligned], caveats, sides)


def skew(corners: Sequence[float]) -> tuple[str, ...]:
    """Return the caveat for a grid whose axes meet at these angles, unless all are right angles."""
    if all(abs(angle - 90) <= _TOLERANCE for angle in corners):
        return ()
    return (
        f"has a skewed grid, whose axes meet at {', '.join(f'{angle:.4g}°' for angle in corners)}; volmorph "
        "takes them as perpendicular, so positions, distances and sizes are wrong until it is resampled",
    )


def _degrees(cosine: float) -> float:
    return math.degrees(math.acos(min(max(cosine, -1), 1)))
