"""What the voxels of a skeleton are by their neighbours: free ends, links of a branch, or forks.

A skeleton fills little of its block, so empty words are skipped, and each voxel gathers its 3x3x3
neighbourhood from nine rows. A spur is walked from its free end, for no more than the limit on its length.
A junction's Euler number is summed over its voxels, each of which adds 1 less the Euler number of the part of
its surface that earlier ones cover.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.cpu.simd import trailing_zeros
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.skeleton.backend import CENTRE, ENDS_OFFSET, EULER_BITS, EULER_OFFSET, IN_JUNCTION
from volmorph.kernels.skeleton.grid import Grid

_ONE = np.uint64(1)
# Parts of a neighbourhood. An octal digit is a row.
_MIDDLE_X, _MIDDLE_Y, _MIDDLE_Z = 0o222_222_222, 0o070_070_070, 0o000_777_000
_CORNERS, _EDGES, _FACES = 0o505_000_505, 0o252_505_252, 0o020_252_020
_EARLIER = (1 << CENTRE) - 1


def find_spurs(
    voxels: Block, grid: Grid, steps: Sequence[float], limit: float, spurs: Block, tips: Block
) -> None:
    _find_spurs(voxels, grid, np.array(steps, np.float64), float(limit), spurs, tips)


def find_forks(voxels: Block, grid: Grid, forks: Block) -> None:
    over_range(functools.partial(_find_forks, voxels, grid, forks), len(voxels), voxels.nbytes)


def link(voxels: Block, grid: Grid, ids: Block, codes: Block, first: Block, second: Block) -> None:
    flat = (block.reshape(-1) for block in (codes, first, second))
    over_range(functools.partial(_link, voxels, grid, read_only(ids), *flat), len(voxels), codes.nbytes)


@kernel
def _find_spurs(voxels: Block, grid: Grid, steps: Block, limit: float, spurs: Block, tips: Block) -> None:
    for at in range(len(voxels)):
        word = voxels[at]
        while word:
            tip = 64 * at + np.intp(trailing_zeros(word))
            word &= word - _ONE
            ways = _neighbours(voxels, tip, grid)
            if _count(ways) != 1:
                continue
            voxel, length = tip, 0.0
            while _count(ways) == 1 and length < limit:
                way = trailing_zeros(ways)
                length += steps[4 * (way // 9 != 1) + 2 * (way // 3 % 3 != 1) + (way % 3 != 1)]
                voxel, ways = _step(voxels, voxel, way, grid)
            if not ways or length >= limit:
                _set(tips, tip)
                continue
            fork, voxel, ways = voxel, tip, _neighbours(voxels, tip, grid)
            while voxel != fork:
                _set(spurs, voxel)
                voxel, ways = _step(voxels, voxel, trailing_zeros(ways), grid)


@kernel
def _find_forks(voxels: Block, grid: Grid, forks: Block, start: int, stop: int) -> None:
    for at in range(start, stop):
        word = voxels[at]
        while word:
            voxel = 64 * at + np.intp(trailing_zeros(word))
            word &= word - _ONE
            if _is_fork(_neighbours(voxels, voxel, grid)):
                _set(forks, voxel)


@kernel
def _link(
    voxels: Block, grid: Grid, ids: Block, codes: Block, first: Block, second: Block, start: int, stop: int
) -> None:
    for at in range(start, stop):
        word = voxels[at]
        if not word:
            continue
        entry, rest = divmod(at - grid.first, grid.entry)
        z, rest = divmod(rest, grid.plane or grid.entry)
        y, column = divmod(rest, grid.row)
        origin = ((entry * grid.depth + z) * grid.height + y) * grid.width + 64 * column
        while word:
            bit = np.intp(trailing_zeros(word))
            word &= word - _ONE
            here, ways = origin + bit, _neighbours(voxels, 64 * at + bit, grid)
            forks, left, one, other = 0, ways, 0, 0
            while left:
                way = trailing_zeros(left)
                left &= left - 1
                found = ids[here + _offset(way, grid.width, grid.height * grid.width)]
                forks |= (found != 0) << way
                one, other = (found, other) if way == trailing_zeros(ways) else (one, found)
            if ids[here]:
                codes[here], first[here] = _share(forks & _EARLIER, _count(ways ^ forks)), ids[here]
            elif one and one == other:
                # Its forks have each taken it for the end of a branch.
                codes[here], first[here] = _share(ways, -2), one
            else:
                codes[here], first[here], second[here] = ways | 1 << CENTRE, one, other


@inlined
def _neighbours(voxels: Block, voxel: int, grid: Grid) -> int:
    """The neighbourhood of the voxel with this number, without its own bit."""
    found: Any = 0
    for dz in range(-1, 2):
        if grid.plane or not dz:
            for dy in range(-1, 2):
                at, shift = ((voxel - 1) >> 6) + dz * grid.plane + dy * grid.row, np.uint64((voxel - 1) & 63)
                low, high = voxels[np.uintp(at)], voxels[np.uintp(at + 1)]
                three = np.intp(low >> shift | high << _ONE << (np.uint64(63) - shift)) & 7
                found |= three << (CENTRE - 1 + 9 * dz + 3 * dy)
    return int(found) & ~(1 << CENTRE)


@inlined
def _is_fork(ways: int) -> bool:
    if _count(ways) != 2:
        return bool(_count(ways) > 2)
    one, other = np.intp(trailing_zeros(ways)), np.intp(trailing_zeros(ways & ways - 1))
    return bool(max(other // 9 - one // 9, abs(other // 3 % 3 - one // 3 % 3), abs(other % 3 - one % 3)) < 2)


@inlined
def _offset(way: int, row: int, plane: int) -> int:
    return (way // 9 - 1) * plane + (way // 3 % 3 - 1) * row + way % 3 - 1


@inlined
def _step(voxels: Block, voxel: int, way: int, grid: Grid) -> tuple[int, int]:
    """A neighbour, and the ways on from it."""
    voxel += _offset(way, 64 * grid.row, 64 * grid.plane)
    return voxel, _neighbours(voxels, voxel, grid) & ~(1 << (2 * CENTRE - way))


@inlined
def _share(earlier: int, ends: int) -> int:
    """The code of a junction's voxel. A neighbour covers a face, an edge or a corner, and its outline."""
    covered = earlier | (earlier & _MIDDLE_X) << 1 | (earlier & _MIDDLE_X) >> 1
    covered |= (covered & _MIDDLE_Y) << 3 | (covered & _MIDDLE_Y) >> 3
    covered |= (covered & _MIDDLE_Z) << 9 | (covered & _MIDDLE_Z) >> 9
    euler: int = 1 - _count(covered & _CORNERS) + _count(covered & _EDGES) - _count(covered & _FACES)
    return IN_JUNCTION | (ends + ENDS_OFFSET) << EULER_BITS | euler + EULER_OFFSET


@inlined
def _count(bits: int) -> int:
    count = 0
    while bits:  # LLVM makes one instruction of it
        bits &= bits - 1
        count += 1
    return count


@inlined
def _set(words: Block, voxel: int) -> None:
    words[voxel >> 6] |= _ONE << np.uint64(voxel & 63)
