"""Binary morphology by large balls, as a threshold on the distance field.

Chords cost in line with a ball's cross-section, and the field costs the same for any ball.
"""

import functools
import math

import numpy as np

from volmorph.kernels.core.blocks import Block, array_module
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.distance.field import field_of
from volmorph.kernels.distance.metric import NARROW, Kind, Metric

LEAST_CHORDS = {False: 2000, True: 1500}
"""The number of chords from which the field is quicker, on the CPU and on a GPU."""
EXTRA_BYTES = 9
"""Bytes of working memory for each voxel."""


@functools.lru_cache(maxsize=32)
def ball_metric(footprint: Footprint, least_chords: int) -> Metric | None:
    """A metric that is below its `far` exactly on the footprint, if that is a large ball or ellipsoid."""
    radii = footprint.reach.before
    if (
        footprint.is_box
        or radii != footprint.reach.after
        or footprint.shape != tuple(2 * r + 1 for r in radii)
    ):
        return None
    mask = footprint.mask
    if mask.any(axis=radii.index(max(radii))).sum() < least_chords:
        return None
    common = math.lcm(*(r for r in radii if r))
    weights = tuple((common // r) ** 2 if r else 0 for r in radii)
    if len(radii) * (2 * common) ** 2 >= NARROW:
        return None
    # One voxel more on each side, since those must lie outside too.
    grids = np.ogrid[tuple(slice(-r - bool(r), r + bool(r) + 1) for r in radii)]
    first, *others = (
        (weight * grid**2).astype(np.int32) for weight, grid in zip(weights, grids, strict=True)
    )
    # The field is made a plane at a time, since it would take many times the bytes of the mask.
    plane = sum(others, np.zeros_like(first[:1]))[0]
    planes = list(zip(first.ravel(), np.pad(mask, [(int(r > 0),) * 2 for r in radii]), strict=True))
    far = max(int(np.max(plane + lift, where=inside, initial=0)) for lift, inside in planes) + 1
    is_ball = all(np.array_equal(plane + lift < far, inside) for lift, inside in planes)
    return Metric(Kind.EUCLIDEAN, weights, 1, far) if is_ball else None


def eroded(metric: Metric, mask: Block, outside: bool) -> Block:
    """Return whether all of the ball around each voxel is set. `outside` is the value beyond the edge."""
    xp = array_module(mask)
    kept: Block = field_of(metric, metric.axes, mask) >= metric.far
    for axis, radius in enumerate(() if outside else metric.reach(mask.shape).before):
        # The nearest voxel beyond the edge lies straight along an axis.
        if radius:
            rims = xp.moveaxis(kept, axis, 0)
            rims[:radius] = rims[-radius:] = False
    return kept
