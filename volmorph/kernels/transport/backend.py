"""What the CPU and CUDA back ends each provide for Sinkhorn's iteration."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from volmorph.kernels.core.blocks import Block, DType, on_gpu

if TYPE_CHECKING:
    from volmorph.kernels.transport.gibbs import Form, Gibbs, Marginal, Matrix, Progress
    from volmorph.kernels.transport.sinkhorn import Outcome, Solution


class TransportKernels(Protocol):
    """Each kernel works on a batch of pairs of histograms. No sum's order depends on how many there are."""

    def normalise(self, a: Block, b: Block) -> Block:
        """Scale each float64 row to a sum of 1. Returns four rows: both sides' sums, then their minima."""

    def survey(self, cost: Block) -> tuple[float, bool]:
        """Return the least entry of a matrix, which is NaN if any is, and whether it is symmetric."""

    def lay_out(self, gibbs: Gibbs, term: Block, form: Form, priced: bool) -> Block:
        """Return the panels of `Gibbs.matrix`."""

    def begin(self, a: Block, b: Block, form: Form) -> tuple[list[Block], list[Block], Progress]:
        """Return both sides' weights and first scalings, and a `Progress` with every pair running."""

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

    def log_sums(self, source: Marginal, target: Marginal, progress: Progress) -> list[Block]:
        """Return the float64 logarithms of both sides' sums in the scaling form, and set `progress.low`."""

    def dot(self, sums: Block, scalings: Block, log_space: bool) -> Block:
        """Return the float64 sum of each pair's products. In the log domain, the factors are logarithms."""

    def conclude(
        self,
        a: Block,
        b: Block,
        masses: Block,
        solution: Solution,
        gibbs: Gibbs,
        threshold: float,
        dtype: DType,
    ) -> Outcome:
        """Restate a solution for the `masses` that `normalise` found, in the units of the cost."""

    def recorded(self, calls: Callable[[], None]) -> Callable[[], None]:
        """Return a quicker way to repeat `calls`, which may do nothing but launch kernels."""


def kernels_for(block: Block) -> TransportKernels:
    if on_gpu(block):
        from volmorph.kernels.transport.cuda import kernels as cuda

        return cuda
    from volmorph.kernels.transport.cpu import kernels as cpu

    return cpu
