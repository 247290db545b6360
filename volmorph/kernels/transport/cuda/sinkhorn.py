"""Launches `sinkhorn.cu`."""

from collections.abc import Callable

import numpy as np

from volmorph.kernels.core.blocks import Block, DType, contiguous
from volmorph.kernels.core.cuda.launch import THREADS, WARP, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import Kernel, specialise
from volmorph.kernels.transport.gibbs import Form, Marginal, Matrix, Progress
from volmorph.windows import Shape, ceil_div

_CONTRACTION = np.dtype(
    [("rows", "i8"), ("lines", "i8"), ("shape", "i4", 2), ("floor", "f8"), ("flags", "i4", 2)]
)
_TILE, _WARPS = 8, THREADS // WARP
SPLIT_FROM = 128
"""A depth that gives half the warps of a block a turn. The batch has no say, as it would change the sums."""


def panel_shape(depth: int, dtype: DType) -> tuple[int, int]:
    return ceil_div(depth, WARP) * WARP, WARP


def empty(shape: Shape, dtype: DType) -> Block:
    block: Block = runtime().xp.empty(shape, dtype)
    return block


def contraction(form: Form, split: bool) -> Kernel:
    name = f"{'Logarithmic' if form.log_space else 'Scaling'}<float{32 if form.single else 64}>"
    return specialise("sinkhorn.cu", "contract", name, split)


def contract(matrix: Matrix, x: Block, out: Block, running: Block) -> None:
    _launch(matrix, x, (out, running, out, out, out, running), 0.0, (False, False))


def update(matrix: Matrix, x: Block, side: Marginal, gaps: Block | None, progress: Progress) -> None:
    measured = side.sums if gaps is None else gaps
    arrays = side.sums, progress.running, side.weights, side.scalings, measured, progress.stuck
    _launch(matrix, x, arrays, side.floor, (True, gaps is not None))


def check_convergence(gaps: Block, progress: Progress, count: int, threshold: float) -> None:
    arguments = gaps, *progress, np.int64(gaps.shape[1]), np.int32(count), np.float64(threshold)
    runtime().launch(specialise("sinkhorn.cu", "judge", gaps.dtype), len(gaps), (THREADS,), arguments)


def totals(x: Block) -> Block:
    out = empty((len(x),), np.dtype(np.float64))
    if len(x):
        arguments = contiguous(x), out, np.int64(x.shape[1])
        runtime().launch(specialise("sinkhorn.cu", "totals", x.dtype), len(x), (THREADS,), arguments)
    return out


def recorded(calls: Callable[[], None]) -> Callable[[], None]:
    # A CUDA graph, because each kernel runs for less time than it takes to launch one.
    return runtime().capture(calls)


def _launch(
    matrix: Matrix, x: Block, arrays: tuple[Block, ...], floor: float, flags: tuple[bool, bool]
) -> None:
    """Launch `contract`. Where a flag is off, any array stands in for those that the kernel leaves alone."""
    lines, split = x.shape[1] // matrix.depth, matrix.depth >= SPLIT_FROM
    rows = len(x) * lines
    job = struct(_CONTRACTION, rows, lines, (matrix.depth, matrix.width), floor, flags)
    blocks = ceil_div(rows, _TILE if split else _TILE * _WARPS) * len(matrix.panels)
    runtime().launch(contraction(matrix.form, split), blocks, (THREADS,), (matrix.panels, x, *arrays, job))
