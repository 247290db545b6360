"""Launches `cells.cu` and `sampling.cu`, which are CUDA's `ResampleKernels`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.border import float_limits
from volmorph.kernels.core.cuda.launch import THREADS, WARP, power_of_two, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import Kernel, specialise
from volmorph.kernels.resample.backend import Samples
from volmorph.windows import Shape, ceil_div

_GRIDS = np.dtype([("source", np.int64, 3), ("result", np.int64, 3), ("rows", np.int64), ("span", np.int64)])
_SAMPLE = np.dtype([("lower", np.int64), ("weight", np.float64)])
_COLUMNS = 8
"""A thread takes up to so many voxels of a row, which share the work of finding the row."""


def cell_means(block: Block, factors: Shape, out: Block) -> None:
    kernel = specialise("cells.cu", "cell_means", block.dtype, _unrolled(factors))
    _launch(kernel, block, out, *map(np.int32, factors))


def cell_modes(block: Block, factors: Shape, out: Block) -> None:
    kernel = specialise("cells.cu", "cell_modes", block.dtype, _unrolled(factors))
    _launch(kernel, block, out, *map(np.int32, factors))


def gather(block: Block, samples: Sequence[Samples], out: Block) -> None:
    _launch(specialise("sampling.cu", "gather", block.dtype), block, out, _uploaded(samples))


def interpolate(block: Block, samples: Sequence[Samples], out: Block) -> None:
    limits = map(np.float64, float_limits(block.dtype))
    _launch(specialise("sampling.cu", "interpolate", block.dtype), block, out, _uploaded(samples), *limits)


def _unrolled(factors: Shape) -> bool:
    return max(factors) <= 2


def _uploaded(samples: Sequence[Samples]) -> Block:
    table = np.empty(sum(len(each.lower) for each in samples), _SAMPLE)
    table["lower"], table["weight"] = map(np.concatenate, zip(*samples, strict=True))
    return runtime().upload(table.view(np.int64))


def _launch(kernel: Kernel, block: Block, out: Block, *arguments: Any) -> None:
    rows, width = math.prod(out.shape[:3]), out.shape[3]
    across = min(power_of_two(width), WARP)
    down, span = THREADS // across, across * _COLUMNS
    grids = struct(_GRIDS, block.shape[1:], out.shape[1:], rows, span)
    blocks = ceil_div(rows, down) * ceil_div(width, span)
    runtime().launch(kernel, blocks, (across, down), (block, out, grids, *arguments))
