"""The skeleton of one block, and the steps by which blocks of a volume get theirs.

Between such steps a voxel's *state* is 0 for background, 1 for foreground, and 2 if it is kept for ever.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from volmorph.kernels.core.blocks import BOOL, Block, array_module, empty_like
from volmorph.kernels.skeleton.backend import Parities, kernels_for
from volmorph.kernels.skeleton.grid import Packing
from volmorph.windows import Reach, Shape, Window, corner_of

STATE = np.dtype(np.uint8)

_CLASSES = (0, 0, 0), (0, 1, 1), (1, 1, 0), (1, 0, 1)
"""With the other x after each, they make a Gray code. Few changes of parity keep the reach short."""
_ROUNDING = 1e-9
"""A branch that is shorter than the limit by less than this share, as 3 * 0.7 is than 2.1, equals it."""


def step_lengths(spacing: Sequence[float]) -> list[float]:
    """The length of a step to a neighbour, by ``4 * abs(dz) + 2 * abs(dy) + abs(dx)``.

    `spacing` is 0 along batch axes.
    """
    z, y, x = (0.0, *filter(None, spacing))[-3:]
    return [math.sqrt(a + b + c) for a in (0, z * z) for b in (0, y * y) for c in (0, x * x)]


@dataclass(frozen=True)
class Thinning:
    spacing: tuple[float, ...]
    """It has a value for each axis, which is 0 for those of a batch."""
    prune: float
    """Spurs shorter than this are deleted."""

    @property
    def axes(self) -> Shape:
        return tuple(axis for axis, length in enumerate(self.spacing) if length)

    def whole(self, mask: Block) -> Block:
        if mask.size == 0:
            return empty_like(mask, BOOL)
        packing, corner = Packing(mask.shape, self.axes), (0,) * mask.ndim
        voxels = packing.pack(mask)
        _thin(packing, voxels, _blank(voxels), corner, None)
        if self.prune:
            _thin(packing, voxels, self._prune(packing, voxels), corner, None)
        return packing.unpack(voxels)

    def iterated(self, times: int, window: Window, inner: Window, state: Block) -> Block:
        """The state after some iterations. The parities are those of the volume."""
        packing = Packing(state.shape, self.axes)
        voxels, kept = packing.pack(state), packing.pack(state > 1)
        _thin(packing, voxels, kept, corner_of(window), times)
        return _state(packing, voxels, kept)

    def reach_of(self, times: int) -> Reach:
        """Return the reach of `iterated`: one voxel for marking, and one for each change of parity."""
        lengths = iter((2 * times, 2 * times + 1, 4 * times + 1))
        reach = tuple(next(lengths) if length else 0 for length in self.spacing)
        return Reach(reach, reach)

    def pruned(self, state: Block) -> Block:
        """The state without its spurs, in which only the other free ends are kept."""
        packing = Packing(state.shape, self.axes)
        voxels = packing.pack(state)
        return _state(packing, voxels, self._prune(packing, voxels))

    def reach_of_pruning(self, shape: Shape) -> Reach:
        pairs = zip(self.spacing, shape, strict=True)
        reach = tuple(int(min(self.prune / length, n)) + 1 if length else 0 for length, n in pairs)
        return Reach(reach, reach)

    def _prune(self, packing: Packing, voxels: Block) -> Block:
        """Delete the spurs in place, and return the free ends that stay."""
        spurs, tips, limit = _blank(voxels), _blank(voxels), self.prune * (1 - _ROUNDING)
        kernels_for(voxels).find_spurs(voxels, packing.grid, step_lengths(self.spacing), limit, spurs, tips)
        voxels ^= spurs
        return tips


def _blank(words: Block) -> Block:
    zeros: Block = array_module(words).zeros(words.shape, words.dtype)
    return zeros


def _thin(packing: Packing, voxels: Block, kept: Block, corner: Shape, most: int | None) -> None:
    at_z, at_y, at_x = packing.spatial(corner)
    classes: list[Parities] = [((z - at_z) % 2, (y - at_y) % 2, (x - at_x) % 2) for z, y, x in _CLASSES]
    kernels_for(voxels).thin(voxels, kept, packing.grid, classes, most)


def _state(packing: Packing, voxels: Block, kept: Block) -> Block:
    state = packing.unpack(voxels).view(STATE)
    state += packing.unpack(kept).view(STATE)
    return state
