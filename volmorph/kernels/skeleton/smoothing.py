"""The lengths of a skeleton's branches without the zigzag of their steps.

Each point of a branch is replaced by the mean of `span` consecutive ones, with the two ends repeated. A step
of that line is the vector between two points `span` steps apart, divided by `span`. So each voxel walks
`span` steps both ways, or until it meets an end, and takes its *share* of the length from where it arrives.
Shares are whole numbers, so their sum is the same in any order.

A skeleton fills little of its volume, so the host walks a list of its voxels.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, strides_of
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.core.digit_sums import Integers
from volmorph.kernels.skeleton.backend import CENTRE

SHARE = np.dtype(np.int32)
WALKING_BYTES = 32
"""For each voxel of a block: a copy of its code, its place if all are set, and room for the walks."""
_WALK_BYTES, _LEAST_WALKS = 256, 2**8
_PARTS = 2**28
"""Shares count in units of the coarsest spacing over this. None is more than twice a voxel's diagonal."""
_STEPS = np.indices((3, 3, 3)).reshape(3, -1) - 1


def shares_of(spacing: tuple[float, ...], span: int, codes: Block) -> Block:
    """Each voxel's share of its branch's length. `spacing` is 0 along batch axes."""
    host = np.ascontiguousarray(to_host(codes))
    axes, flat, shares = np.flatnonzero(spacing), host.reshape(-1), np.zeros(host.shape, SHARE)
    steps, sides = _STEPS[-len(axes) :], np.array(spacing)[axes, None] / max(spacing)
    offsets, places = strides_of(host.shape)[axes] @ steps, np.flatnonzero(flat > 0)
    count = max(16 * host.size // _WALK_BYTES, _LEAST_WALKS)
    for start in range(0, len(places), count):
        own = places[start : start + count]
        own = own[_is_inner(flat[own])]
        ways, total = flat[own] ^ 1 << CENTRE, np.zeros(len(own))
        for first in (ways & -ways, ways & ways - 1):
            moved, has_ended = _walked(flat, steps, offsets, own, first, span)
            # An inner voxel at the other end of this vector takes the other half of it.
            total += np.sqrt(sum(np.square(moved * sides))) * np.where(has_ended, 1, 0.5)
        shares.reshape(-1)[own] = np.rint(total * (_PARTS / span))
    return shares


def smoothed_lengths(
    spacing: tuple[float, ...], span: int, shares: Integers, steps: Integers, chords: NDArray[Any]
) -> NDArray[Any]:
    """Add to the summed `shares` the vectors from end to end, which a branch of few `steps` has too."""
    return np.asarray(shares / _PARTS * max(spacing) + chords * (span + 1 - steps).clip(0) / span)


def _is_inner(codes: Integers) -> NDArray[np.bool_]:
    """Whether a voxel belongs to a branch and leads two ways."""
    ways = np.maximum(codes, 0) & ~(1 << CENTRE)
    return np.asarray((ways & ways - 1) != 0)


def _walked(
    codes: Integers, steps: Integers, offsets: Integers, places: Integers, ways: Integers, span: int
) -> tuple[Integers, NDArray[np.bool_]]:
    """How far each walk moves along each axis, and whether it meets an end. `ways` has one bit each."""
    moved, is_walking = np.zeros((len(steps), len(places)), np.int64), np.ones(len(places), bool)
    for _ in range(span):
        bits = np.where(is_walking, np.frexp(ways)[1] - 1, CENTRE)
        moved += steps[:, bits]
        places = places + offsets[bits]
        # Only a walk from the halo can leave the window.
        found = codes.take(places, mode="clip")
        is_walking &= _is_inner(found)
        ways = found & ~(1 << CENTRE | 1 << 2 * CENTRE - bits)
    return moved, ~is_walking
