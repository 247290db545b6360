"""Bounds on the memory that an extremum takes for its footprint, which a plan needs before any kernel."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from volmorph.kernels.core.border import Mode, cheapest_mode
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.morphology.balls import LEAST_CHORDS, ball_metric
from volmorph.windows import Shape, ceil_div

_CELL_BYTES = 5
"""The bytes of a cell in the copies of the mask: as given, trimmed, mirrored and rearranged."""
_CHORD_BYTES = 900
"""The bytes of a chord's terms in the factorised footprint, as Python objects."""
_HEIGHT_BYTES = 320
"""The bytes of a height as a Python number, of its negated and rounded copies, and of its offsets."""
_MARGINS = 1.25
"""A plane is stored with room at both ends, and rows of whole vectors."""
_RINGS = 6
"""A sweep keeps under so many planes for each one of a footprint. A box needs one, and a few to spare."""


def table_bytes(footprint: Footprint, mode: Mode, itemsize: int, shape: Shape, packed: bool = False) -> int:
    """The bytes for a block of this shape, besides those of blocks. Packed bits have an `itemsize` of 8."""
    cells = 0 if footprint.is_box else _CELL_BYTES * math.prod(footprint.shape)
    if footprint.heights is not None:
        return cells + _HEIGHT_BYTES * len(footprint.heights)
    if footprint.is_box and not packed and _is_long(footprint, mode, itemsize, shape):
        return 0
    sides = footprint.clamped(shape).shape
    first = footprint.active.index(True) if any(footprint.active) else 0
    # As in `sweep.py`: a tile stays under six halos or 4 KiB a row, and is stored with its halo.
    plane = [
        min(n, 6 * side) + side for n, side in zip(shape[first + 1 : -1], sides[first + 1 :], strict=False)
    ]
    for n, side in zip(shape[-1:], sides[-1:], strict=True):
        n, side = (ceil_div(n, 64), ceil_div(side, 64) + 1) if packed else (n, side)
        plane.append(min(n, max(6 * side, 4096 // itemsize)) + side)
    depth = sides[first] if first < len(shape) - 1 else 1
    planes = depth + 16 if footprint.is_box else _RINGS * depth
    return cells + _CHORD_BYTES * _chords(footprint) + int(_MARGINS * planes * math.prod(plane) * itemsize)


def packed_table_bytes(footprints: Sequence[Footprint], shape: Shape) -> int:
    """Return `table_bytes` for packed bits. A large ball takes a distance field, and needs only its mask."""
    return sum(
        _CELL_BYTES * math.prod(footprint.shape)
        if ball_metric(footprint, LEAST_CHORDS[False])
        else table_bytes(footprint, Mode.CONSTANT, 8, shape, packed=True)
        for footprint in footprints
    )


def _is_long(box: Footprint, mode: Mode, itemsize: int, shape: Shape) -> bool:
    """Whether a box is sure to take running extrema, which keep only a few rows."""
    return (
        math.prod(shape) * itemsize >= 2**20 and shape[-1] >= 128 and not cheapest_mode(box, mode).reads_block
    )


@functools.lru_cache(maxsize=32)
def _chords(footprint: Footprint) -> int:
    """How many runs of cells its distinct planes have, along the last axis on which it is active."""
    if footprint.is_box:
        return 0
    mask = np.atleast_2d(np.squeeze(footprint.mask))
    planes = {hash(plane.tobytes()): plane for plane in mask}.values()
    return sum(int(np.count_nonzero(np.diff(plane, axis=-1, prepend=False) & plane)) for plane in planes)
