"""Launches `sinkhorn.cu`."""

from collections.abc import Callable

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cuda.launch import THREADS, VECTOR, WARP, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import Kernel, specialise
from volmorph.kernels.transport.gibbs import Form, Marginal, Matrix, Progress
from volmorph.windows import ceil_div

_CONTRACTION = np.dtype(
    [("rows", "i8"), ("lines", "i8"), ("shape", "i4", 2), ("floor", "f8"), ("flags", "i4", 2)]
)
_TILE, _WARPS = 8, THREADS // WARP
SPLIT_FROM = 128
"""From this depth on, a block's warps share each sum. If the batch decided that, it would change the sums."""
_PRODUCT_ROWS, _PRODUCT_BYTES = 64, 32 * VECTOR
"""The tile of `product`."""


def contraction(form: Form, split: bool) -> Kernel:
    name = f"{'Logarithmic' if form.log_space else 'Scaling'}<float{32 if form.single else 64}>"
    return specialise("sinkhorn.cu", "contract", name, split)


def contract(matrix: Matrix, x: Block, out: Block, running: Block) -> None:
    _launch(matrix, x, (out, running, out, out, out, running), 0.0, (False, False))


def update(matrix: Matrix, x: Block, side: Marginal, gaps: Block | None, progress: Progress) -> None:
    measured = side.sums if gaps is None else gaps
    arrays = side.sums, progress.running, side.weights, side.scalings, measured, progress.stuck
    _launch(matrix, x, arrays, side.floor, (True, gaps is not None))


def recorded(calls: Callable[[], None]) -> Callable[[], None]:
    # A CUDA graph, because each kernel runs for less time than it takes to launch one.
    return runtime().capture(calls)


def _launch(
    matrix: Matrix, x: Block, arrays: tuple[Block, ...], floor: float, flags: tuple[bool, bool]
) -> None:
    """Launch a contraction. Where a flag is off, any array stands in for those that it leaves alone."""
    lines, split = x.shape[1] // matrix.depth, matrix.depth >= SPLIT_FROM
    rows = len(x) * lines
    job = struct(_CONTRACTION, rows, lines, (matrix.depth, matrix.width), floor, flags)
    columns = _PRODUCT_BYTES // x.itemsize
    blocks = ceil_div(rows, _PRODUCT_ROWS) * ceil_div(matrix.width, columns)
    if not matrix.form.log_space and _is_worth_a_product(matrix, rows, blocks, columns):
        kernel = specialise("sinkhorn.cu", "product", x.dtype)
    else:
        kernel = contraction(matrix.form, split)
        blocks = ceil_div(rows, _TILE if split else _TILE * _WARPS) * len(matrix.panels)
    runtime().launch(kernel, blocks, (THREADS,), (matrix.panels, x, *arrays, job))


def _is_worth_a_product(matrix: Matrix, rows: int, blocks: int, columns: int) -> bool:
    """Whether padding and idle multiprocessors waste under half of `product`. The bits are the same."""
    slots = ceil_div(blocks, runtime().multiprocessors) * runtime().multiprocessors
    return matrix.depth > WARP and 2 * rows * matrix.width > slots * _PRODUCT_ROWS * columns
