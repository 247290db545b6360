"""What the CPU and CUDA back ends each provide for Sinkhorn's iteration."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from volmorph.kernels.core.blocks import Block, DType, on_gpu
from volmorph.windows import Shape

if TYPE_CHECKING:
    from volmorph.kernels.transport.gibbs import Marginal, Matrix, Progress


class TransportKernels(Protocol):
    def panel_shape(self, depth: int, dtype: DType) -> tuple[int, int]:
        """Return the rows and columns of one panel of a `Matrix` that has `depth` rows."""

    def empty(self, shape: Shape, dtype: DType) -> Block:
        """Allocate panels, aligned as the kernels need them."""

    def contract(self, matrix: Matrix, x: Block, out: Block, running: Block) -> None:
        """Apply a (depth, width) matrix to `x` as (pairs, depth, lines), giving (pairs, lines, width).

        Pairs that are not `running` are left alone.
        """

    def update(
        self, matrix: Matrix, x: Block, side: Marginal, gaps: Block | None, progress: Progress
    ) -> None:
        """`contract` into a marginal's sums and rescale it. `gaps` receives its error before that."""

    def check_convergence(self, gaps: Block, progress: Progress, count: int, threshold: float) -> None:
        """Note `count` more iterations, and stop the pairs that have converged or are stuck."""

    def totals(self, x: Block) -> Block:
        """Sum each row of a float64 block, in an order that the number of rows does not change."""

    def recorded(self, calls: Callable[[], None]) -> Callable[[], None]:
        """Return a quicker way to repeat `calls`, which may do nothing but launch kernels."""


def kernels_for(block: Block) -> TransportKernels:
    if on_gpu(block):
        from volmorph.kernels.transport.cuda import sinkhorn as cuda

        return cuda
    from volmorph.kernels.transport.cpu import sinkhorn as cpu

    return cpu
