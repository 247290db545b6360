"""Sinkhorn's iteration for a batch of pairs, on either back end.

Each half of an iteration divides one side's weights by the Gibbs kernel applied to the other side's scalings
(Cuturi, "Sinkhorn distances", 2013). The forms are tried from the fastest to the safest, and a pair that
underflows in one starts again in the next. No sum's order and no decision depends on the rest of the batch.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from volmorph.kernels.core.blocks import Block, array_module
from volmorph.kernels.core.devices import to_host
from volmorph.kernels.transport.backend import kernels_for
from volmorph.kernels.transport.gibbs import Form, Gibbs, Marginal, Matrix, Progress

ROUND = 10
"""Iterations from one test of convergence to the next."""
_POLL = 4
"""Rounds that a long run queues before it waits to see whether any pair still needs them."""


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
    stuck: Block
    """Some bin's mass has no finite cost to any other's."""


def solve(a: Block, b: Block, gibbs: Gibbs, forms: Sequence[Form], limit: int, threshold: float) -> Solution:
    """Solve for each pair of rows, which are float64 and sum to 1. A `threshold` of 0 runs to `limit`."""
    xp, form = array_module(a), forms[0]
    run = _Run(a, b, gibbs, form)
    run.iterate(limit, threshold)
    stuck = to_host(run.progress.stuck) != 0
    if len(forms) > 1 and stuck.all():
        del run
        return solve(a, b, gibbs, forms[1:], limit, threshold)
    solution = run.solution()
    if len(forms) > 1 and stuck.any():
        del run
        again = xp.asarray(np.flatnonzero(stuck))
        for whole, part in zip(
            solution, solve(a[again], b[again], gibbs, forms[1:], limit, threshold), strict=True
        ):
            whole[again] = part
    return solution


def totals(x: Block) -> Block:
    """The sum of each row of a float64 block, in an order that the number of rows does not change."""
    return kernels_for(x).totals(x)


class _Run:
    """The state of a batch's iteration in one `Form`."""

    def __init__(self, a: Block, b: Block, gibbs: Gibbs, form: Form) -> None:
        self.gibbs, self.form = gibbs, form
        self.xp, self.kernels = array_module(a), kernels_for(a)
        xp, pairs, bins = self.xp, len(a), max(a.shape[1], b.shape[1])
        self.forth, self.back = gibbs.both_ways(form)
        self.source, self.target = (self._side(x, form.floor(bins)) for x in (a, b))
        self.gaps = xp.empty(a.shape, form.dtype)
        self.spares = self._spares(self.gaps)
        self.everyone = xp.ones(pairs, np.int32)
        self.progress = Progress(
            xp.ones(pairs, np.int32), xp.zeros(pairs, np.int32), xp.zeros(pairs, np.int64), xp.zeros(pairs)
        )

    def iterate(self, limit: int, threshold: float) -> None:
        rounds, rest = divmod(limit, ROUND)
        one_round: Callable[[], None] = functools.partial(self._round, ROUND, threshold)
        for done in range(rounds):
            # By now the kernels are compiled. Recording costs about as much as a round.
            if done == 1 and rounds >= _POLL:
                one_round = self.kernels.recorded(one_round)
            one_round()
            if (done < _POLL or done % _POLL == 0) and not to_host(self.progress.running).any():
                return
        if rest:
            self._round(rest, threshold)
        # A recording must outlive its replays.
        to_host(self.progress.running)

    def solution(self) -> Solution:
        xp, progress = self.xp, self.progress
        return Solution(
            self._log_sums(self.source, self.target, [term.T for term in self.gibbs.terms]),
            self._log_sums(self.target, self.source, self.gibbs.terms),
            self._price(),
            progress.iterations,
            progress.error,
            xp.full(len(progress.error), self.form.log_space),
            progress.stuck,
        )

    def _side(self, weights: Block, floor: float) -> Marginal:
        xp, form = self.xp, self.form
        start = (weights > 0).astype(form.dtype)
        if form.log_space:
            weights, start = xp.log(weights), xp.log(start)
        return Marginal(weights, xp.empty(weights.shape, form.dtype), start, floor)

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
        out: Block = self.xp.zeros(like.shape, x.dtype)
        self.kernels.contract(
            matrices[-1], self._all_but_last(matrices, x, self._spares(x), wanted), out, wanted
        )
        return out

    def _log_sums(self, side: Marginal, other: Marginal, terms: Sequence[Block]) -> Block:
        xp = self.xp
        if self.form.log_space:
            return side.sums
        logs: Block = xp.log(side.sums.astype(np.float64))
        # The sums of empty bins steer nothing and may have underflowed, but their potentials are gradients.
        low = side.sums <= side.floor
        wanted = low.any(axis=1) & (self.progress.stuck == 0)
        if to_host(wanted).any():
            form = self.form._replace(log_space=True)
            x = xp.log(other.weights / xp.maximum(other.sums.astype(np.float64), other.floor))
            matrices = [self.gibbs.matrix(term, form) for term in terms]
            logs = xp.where(low, self._applied(matrices, x, low, wanted.astype(np.int32)), logs)
        return logs

    def _price(self) -> Block:
        xp, scalings = self.xp, self.target.scalings
        price: Block = xp.zeros(len(scalings))
        for axis, term in enumerate(self.gibbs.terms):
            matrices = self.forth.copy()
            matrices[axis] = self.gibbs.matrix(term, self.form, priced=True)
            sums = self._applied(matrices, self.source.scalings, scalings, self.everyone).astype(np.float64)
            price += totals(xp.exp(sums + scalings) if self.form.log_space else sums * scalings)
        return price


def log_scalings(weights: Block, log_sums: Block) -> Block:
    xp = array_module(weights)
    logs: Block = xp.where(weights > 0, xp.log(weights) - log_sums, -math.inf)
    return logs
