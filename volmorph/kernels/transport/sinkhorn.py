"""Sinkhorn's iteration for a batch of pairs, on either back end.

Each half of an iteration divides one side's weights by the Gibbs kernel applied to the other side's scalings
(Cuturi, "Sinkhorn distances", 2013). The forms are tried from the fastest to the safest, and a pair that
underflows in one starts again in the next. No sum's order and no decision depends on the rest of the batch.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import Block, array_module, on_gpu
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.transport.backend import kernels_for
from volmorph.kernels.transport.gibbs import Form, Gibbs, Marginal, Matrix

ROUND = 10
"""Iterations from one test of convergence to the next."""
_POLL = 4
"""Rounds that a long run queues before it waits to see whether any pair still needs them."""
_RARE_POLL = 16
"""The same number on a GPU when there is no threshold, and only underflow can stop a pair."""


class Solution(NamedTuple):
    """The result for unit masses. The plan is exp(log a - source + log b - target + exponents)."""

    source: Block
    """The logarithms of the sums."""
    target: Block
    price: Block
    """The plan's cost, in epsilons above the least."""
    iterations: Block
    error: Block
    log_space: Block


class Outcome(NamedTuple):
    """A solution in the caller's units. The first six fields are those of `Transport`."""

    cost: Block
    objective: Block
    f: Block
    g: Block
    error: Block
    converged: Block
    rounding: Block
    """The share of the mass that the rounding of the logarithms may misplace."""
    rows: Block
    """Each plan is exp(rows[:, None] + columns + exponents)."""
    columns: Block


def solve(
    a: Block, b: Block, gibbs: Gibbs, forms: Sequence[Form], limit: int, threshold: float
) -> tuple[Solution, NDArray[np.bool_]]:
    """Solve for each pair of rows, which are float64 and sum to 1. A `threshold` of 0 runs to `limit`.

    With the solution come, on the host, the pairs in which some bin's mass has no finite cost to any other's.
    """
    run = _Run(a, b, gibbs, forms[0])
    logs, faults = run.iterate(limit, threshold)
    stuck = faults[0]
    if len(forms) > 1 and stuck.all():
        del run, logs
        return solve(a, b, gibbs, forms[1:], limit, threshold)
    solution = run.solution(logs, faults[1:] & ~stuck)
    if len(forms) > 1 and stuck.any():
        del run, logs
        pairs = np.flatnonzero(stuck)
        again = array_module(a).asarray(pairs)
        rest, stuck[pairs] = solve(a[again], b[again], gibbs, forms[1:], limit, threshold)
        for whole, part in zip(solution, rest, strict=True):
            whole[again] = part
    return solution, stuck


class _Run:
    """The state of a batch's iteration in one `Form`."""

    def __init__(self, a: Block, b: Block, gibbs: Gibbs, form: Form) -> None:
        self.gibbs, self.form = gibbs, form
        self.xp, self.kernels = array_module(a), kernels_for(a)
        self.forth, self.back = gibbs.both_ways(form)
        weights, scalings, self.progress = self.kernels.begin(a, b, form)
        floor = form.floor(max(a.shape[1], b.shape[1]))
        self.source, self.target = (
            Marginal(x, self.xp.empty(x.shape, form.dtype), start, floor)
            for x, start in zip(weights, scalings, strict=True)
        )
        self.gaps = self.xp.empty(a.shape, form.dtype)
        self.spares = self._spares(self.gaps)

    def iterate(self, limit: int, threshold: float) -> tuple[list[Block], NDArray[np.bool_]]:
        """Return the logarithms of both sides' sums, and `Progress.faults` on the host."""
        rounds, rest = divmod(limit, ROUND)
        one_round: Callable[[], None] = functools.partial(self._round, ROUND, threshold)
        # Without a threshold only underflow stops a pair, which is too rare to keep a GPU waiting for.
        patient = not threshold and on_gpu(self.gaps)
        for done in range(rounds):
            # By now the kernels are compiled. Recording costs about as much as a round.
            if done == 1 and rounds >= _POLL:
                one_round = self.kernels.recorded(one_round)
            one_round()
            is_due = (done + 1) % _RARE_POLL == 0 if patient else done < _POLL or done % _POLL == 0
            if is_due and not to_host(self.progress.running).any():
                rest = 0
                break
        if rest:
            self._round(rest, threshold)
        logs = [self.source.sums, self.target.sums]
        if not self.form.log_space:
            logs = self.kernels.log_sums(self.source, self.target, self.progress)
        # This wait also lets a recording outlive its replays.
        return logs, to_host(self.progress.faults) != 0

    def solution(self, logs: list[Block], low: NDArray[np.bool_]) -> Solution:
        terms = self.gibbs.terms
        return Solution(
            self._without_underflow(logs[0], low[0], self.source, self.target, [term.T for term in terms]),
            self._without_underflow(logs[1], low[1], self.target, self.source, terms),
            self._price(),
            self.progress.iterations,
            self.progress.error,
            self.xp.full(len(self.gaps), self.form.log_space),
        )

    def _spares(self, like: Block) -> list[Block]:
        return [self.xp.empty(like.shape, like.dtype) for _ in self.gibbs.terms[1:3]]

    def _round(self, count: int, threshold: float) -> None:
        """Do `count` iterations and test for convergence, by launches alone so that it can be recorded."""
        for left in reversed(range(count)):
            self._half(self.forth, self.source, self.target, None)
            self._half(self.back, self.target, self.source, None if left else self.gaps)
        self.kernels.check_convergence(self.gaps, self.progress, count, threshold or -1.0)

    def _half(self, matrices: list[Matrix], given: Marginal, side: Marginal, gaps: Block | None) -> None:
        x = self._all_but_last(matrices, given.scalings, self.spares, self.progress.running)
        self.kernels.update(matrices[-1], x, side, gaps, self.progress)

    def _all_but_last(self, matrices: list[Matrix], x: Block, spares: list[Block], running: Block) -> Block:
        for turn, matrix in enumerate(matrices[:-1]):
            self.kernels.contract(matrix, x, spares[turn % 2], running)
            x = spares[turn % 2]
        return x

    def _applied(self, matrices: list[Matrix], x: Block, like: Block, wanted: Block) -> Block:
        """Apply the matrices to the `wanted` pairs. The rows of the others hold anything."""
        out: Block = self.xp.empty(like.shape, x.dtype)
        self.kernels.contract(
            matrices[-1], self._all_but_last(matrices, x, self._spares(x), wanted), out, wanted
        )
        return out

    def _without_underflow(
        self, logs: Block, low: NDArray[np.bool_], side: Marginal, other: Marginal, terms: Sequence[Block]
    ) -> Block:
        """Take the sums that have underflowed in the `low` pairs again, in the log domain.

        They belong to empty bins and do not affect the iteration, but their potentials serve as gradients.
        """
        if not low.any():
            return logs
        xp, form = self.xp, self.form._replace(log_space=True)
        x = xp.log(other.weights / xp.maximum(other.sums.astype(np.float64), other.floor))
        matrices = [self.gibbs.matrix(term, form) for term in terms]
        again = self._applied(matrices, x, logs, xp.asarray(low.astype(np.int32)))
        logarithms: Block = xp.where(side.sums <= side.floor, again, logs)
        return logarithms

    def _price(self) -> Block:
        scalings, prices = self.target.scalings, []
        for axis, term in enumerate(self.gibbs.terms):
            matrices = self.forth.copy()
            matrices[axis] = self.gibbs.matrix(term, self.form, priced=True)
            sums = self._applied(matrices, self.source.scalings, scalings, self.progress.everyone)
            prices.append(self.kernels.dot(sums, scalings, self.form.log_space))
        return sum(prices[1:], prices[0])
