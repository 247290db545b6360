"""Nearest and linear sampling, a row of the result at a time; see `resample/sampling.py`.

The up to four rows of the source around a row are blended in vectors. Only the last axis needs a gather,
and where that axis is kept, as in making thick slices thin, none does.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.border import float_limits
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.resample.backend import Samples


def gather(block: Block, samples: Sequence[Samples], out: Block) -> None:
    source, rows = read_only(block).reshape(block.shape), out.reshape(-1, out.shape[-1])
    lower, is_kept = tuple(each.lower for each in samples), _is_kept(samples[-1])
    over_range(lambda start, stop: _gather(source, lower, is_kept, rows, start, stop), len(rows), out.nbytes)


def interpolate(block: Block, samples: Sequence[Samples], out: Block) -> None:
    source, rows = read_only(block).reshape(block.shape), out.reshape(-1, out.shape[-1])
    lower, weights = zip(*samples, strict=True)
    rounding, is_kept = (out.dtype.kind != "f", *float_limits(out.dtype)), _is_kept(samples[-1])

    def work(start: int, stop: int) -> None:
        scratch = np.empty((3, max(block.shape[-1], out.shape[-1])))
        _interpolate(source, lower, weights, is_kept, rounding, scratch, rows, start, stop)

    over_range(work, len(rows), 8 * out.size)


def _is_kept(samples: Samples) -> bool:
    return np.array_equal(samples.lower, np.arange(len(samples.lower))) and not samples.weights.any()


@kernel
def _gather(block: Block, lower: Any, is_kept: bool, out: Block, start: int, stop: int) -> None:
    planes, lines, columns = lower
    for row in range(start, stop):
        entry, z, y = row // (len(planes) * len(lines)), row // len(lines) % len(planes), row % len(lines)
        line, result = block[entry, planes[z], lines[y]], out[row]
        is_repeat = row > start and y > 0 and lines[y] == lines[y - 1]
        if is_kept:
            _copy(line, result)
        elif is_repeat:
            _copy(out[row - 1], result)
        elif row - len(lines) >= start and z > 0 and planes[z] == planes[z - 1]:
            _copy(out[row - len(lines)], result)
        else:
            for x in range(len(result)):
                result[x] = line[np.uint64(columns[x])]


@inlined
def _copy(line: Block, out: Block) -> None:
    for x in range(len(out)):
        out[x] = line[x]


@inlined
def _blend(a: float, b: float, weight: float) -> float:
    return a if a == b else (1.0 - weight) * a + weight * b


@inlined
def _blend_lines(a: Block, b: Block, weight: float, out: Block) -> None:
    for x in range(len(out)):
        out[x] = _blend(np.float64(a[x]), np.float64(b[x]), weight)


@kernel
def _interpolate(
    block: Block,
    lower: Any,
    weights: Any,
    is_kept: bool,
    rounding: tuple[bool, float, float],
    scratch: Block,
    out: Block,
    start: int,
    stop: int,
) -> None:
    (planes, lines, columns), (is_integer, low, high) = lower, rounding
    width, across = block.shape[3], weights[2]
    near, far, spare = scratch[0, :width], scratch[1, :width], scratch[2]
    for row in range(start, stop):
        entry, z, y = row // (len(planes) * len(lines)), row // len(lines) % len(planes), row % len(lines)
        deep, down = weights[0][z], weights[1][y]
        front, back = block[entry, planes[z]], block[entry, planes[z] + (deep > 0)]
        _blend_lines(front[lines[y]], back[lines[y]], deep, near)
        if down > 0:
            _blend_lines(front[lines[y] + 1], back[lines[y] + 1], deep, far)
            for x in range(width):
                near[x] = _blend(near[x], far[x], down)
        values, result = near, out[row]
        if not is_kept:
            values = spare
            for x in range(len(result)):
                at = np.uint64(columns[x])
                spare[x] = _blend(near[at], near[at + np.uint64(across[x] > 0)], across[x])
        if not is_integer:
            _copy(values, result)
        elif high < 2**31:
            for x in range(len(result)):
                result[x] = np.int32(np.rint(values[x]))
        else:
            for x in range(len(result)):
                result[x] = min(max(np.rint(values[x]), low), high)
