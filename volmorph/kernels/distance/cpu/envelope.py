"""Extends a field on one line by the lower envelope of its sites, in time linear in the line's length.

The envelope is a stack of the sites that are the nearest to some voxel, each with the first such voxel. Of
sites that tie, the first wins.

Meijster, Roerdink and Hesselink, "A general algorithm for computing distance transforms in linear time"
(2000).
"""

import math
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined
from volmorph.kernels.core.cpu.simd import multiply_add
from volmorph.kernels.distance.cpu.arithmetic import EUCLIDEAN, TAXICAB, extended, is_whole
from volmorph.kernels.distance.cpu.search import Strip

_NEVER = 2**40
"""More steps than any line has."""


@inlined
def build_envelope(
    values: Block, pitch: int, length: int, stack: Block, kind: int, weight: Any, far: Any
) -> int:
    """Build a line's lower envelope: a stack of sites, and where each becomes nearest. Returns its top."""
    sites, starts, top = stack[0], stack[1], -1
    for site in range(length):
        value = values[np.uint64(site * pitch)]
        if value >= far:
            continue
        start = 0
        while top >= 0:
            old = sites[np.uint64(top)]
            wins = old + _first_win(values[np.uint64(old * pitch)], value, site - old, kind, weight)
            if wins > starts[np.uint64(top)]:
                start = wins
                break
            top -= 1
        if start < length:
            top += 1
            sites[np.uint64(top)], starts[np.uint64(top)] = site, start
    return top


@inlined
def write_envelope(
    values: Block,
    out: Block,
    pitch: int,
    length: int,
    stack: Block,
    top: int,
    kind: int,
    weight: Any,
    far: Any,
) -> None:
    """Write the envelope's value at each voxel of a line."""
    stop = length
    for entry in range(top, -1, -1):
        site, start = stack[0, entry], stack[1, entry]
        value = values[np.uint64(site * pitch)]
        for i in range(start, stop):
            out[np.uint64(i * pitch)] = min(extended(value, abs(i - site), kind, weight), far)
        stop = start
    for i in range(stop):
        out[np.uint64(i * pitch)] = far


@inlined
def move_by_envelope(
    loads: Block,
    step: int,
    line: Block,
    field: Block,
    pitch: int,
    stack: Block,
    top: int,
    far: Any,
    missing: Any,
) -> None:
    """Give each voxel of a line the load of its site in the envelope, or `missing`. `line` is scratch."""
    for entry in range(top + 1):
        line[entry] = loads[np.uint64(stack[0, entry] * step)]
    entry = 0
    for i in range(len(line)):
        entry += entry < top and stack[1, entry + 1] == i
        loads[np.uint64(i * step)] = line[entry] if field[np.uint64(i * pitch)] < far else missing


@inlined
def lower_to_changes(joined: Block, out: Block, shape: Strip, kind: int, weight: Any) -> None:
    """Lower each value of a line to the way to the nearest change of id."""
    length, inner, pitch, _, _ = shape
    first, zero = 0, type(weight)(0)
    for stop in range(1, length + 1):
        if stop == length or not joined[np.uint64(stop * inner)]:
            for i in range(first, stop if stop - first < length else 0):
                steps = min(i + 1 - first if first else length, stop - i if stop < length else length)
                at = np.uint64(i * pitch)
                out[at] = min(out[at], extended(zero, steps, kind, weight))
            first = stop


@inlined
def _first_win(old: Any, new: Any, apart: int, kind: int, weight: Any) -> int:
    """How many steps after the old site the new one, which lies `apart` after it, is first the nearer."""
    if kind == TAXICAB:
        lead = int(new - old)
        return -_NEVER if lead < -apart else _NEVER if lead >= apart else (lead + apart) // 2 + 1
    if kind != EUCLIDEAN:
        return max(-_NEVER if new < old else int(new) + 1, min(apart - int(old), apart // 2) + 1)
    slope, gap = np.float64(weight), np.float64(apart)
    crossing = (np.float64(new) - np.float64(old) + slope * gap * gap) / (2 * slope * gap)
    steps = math.floor(min(max(crossing, -_NEVER), _NEVER)) + 1
    # In int32 fields that is exact, unless the sites lie so far apart that the field saturates between them.
    if is_whole(old):
        return steps
    if _is_nearer(np.float64(old), np.float64(new), gap * (2 * steps - 2 - apart), slope):
        return steps - 1
    is_nearer = _is_nearer(np.float64(old), np.float64(new), gap * (2 * steps - apart), slope)
    return steps if is_nearer else steps + 1


@inlined
def _is_nearer(old: float, new: float, saved: float, weight: float) -> bool:
    """Whether `new - old < weight * saved`, exactly: if the two round alike, their errors decide."""
    left, right = new - old, weight * saved
    if left != right:
        return left < right
    back = left - new
    return bool((new - (left - back)) - (old + back) < multiply_add(weight, saved, -right))
