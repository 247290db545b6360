"""What Sinkhorn's iteration does bin by bin, before, between and after its contractions."""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.transport.gibbs import Form, Gibbs, Marginal, Progress
from volmorph.kernels.transport.sinkhorn import Outcome, Solution


def normalise(a: Block, b: Block) -> Block:
    found = np.stack([a.sum(axis=1), b.sum(axis=1), a.min(axis=1), b.min(axis=1)])
    a /= found[0, :, None]
    b /= found[1, :, None]
    return found


def begin(a: Block, b: Block, form: Form) -> tuple[list[Block], list[Block], Progress]:
    weights, scalings = [a, b], [(x > 0).astype(form.dtype) for x in (a, b)]
    if form.log_space:
        weights, scalings = [np.log(x) for x in weights], [np.log(x) for x in scalings]
    everyone, running = np.ones((2, len(a)), np.int32)
    faults, iterations = np.zeros((3, len(a)), np.int32), np.zeros(len(a), np.int64)
    return weights, scalings, Progress.of(everyone, running, faults, iterations, np.zeros(len(a)))


def check_convergence(gaps: Block, progress: Progress, count: int, threshold: float) -> None:
    pairs = np.flatnonzero(progress.running)
    progress.error[pairs] = gaps[pairs].astype(np.float64, copy=False).sum(axis=1)
    progress.iterations[pairs] += count
    progress.running[(progress.error <= threshold) | (progress.stuck != 0)] = 0


def log_sums(source: Marginal, target: Marginal, progress: Progress) -> list[Block]:
    progress.low[...] = [(side.sums <= side.floor).any(axis=1) for side in (source, target)]
    return [np.log(side.sums.astype(np.float64)) for side in (source, target)]


def dot(sums: Block, scalings: Block, log_space: bool) -> Block:
    sums = sums.astype(np.float64)
    totals: Block = (np.exp(sums + scalings) if log_space else sums * scalings).sum(axis=1)
    return totals


def conclude(
    a: Block, b: Block, masses: Block, solution: Solution, gibbs: Gibbs, threshold: float, dtype: DType
) -> Outcome:
    mass, epsilon = masses[0] + (masses[1] - masses[0]) / 2, gibbs.epsilon
    rounding = 2.0**-52 * (_mean(a, abs(solution.source)) + _mean(b, abs(solution.target)))
    error = np.maximum(solution.error, rounding)
    # The least cost comes last, so that a large one does not round the rest away.
    f, g = -epsilon * solution.source, -epsilon * solution.target
    of_f, of_g = _mean(a, f), _mean(b, g)
    shift = ((of_g - of_f) / 2)[:, None]
    return Outcome(
        cost=(mass * (epsilon * solution.price + gibbs.least)).astype(dtype),
        objective=(mass * (of_f + of_g + gibbs.least)).astype(dtype),
        f=(f + shift + gibbs.least / 2).astype(dtype, copy=False),
        g=(g - shift + gibbs.least / 2).astype(dtype, copy=False),
        error=error.astype(dtype),
        converged=error <= threshold,
        rounding=rounding,
        rows=_log_scalings(a, solution.source) + np.log(mass)[:, None],
        columns=_log_scalings(b, solution.target),
    )


def _mean(weights: Block, values: Block) -> Block:
    """Return each pair's weighted mean. Empty bins are left out, since their values may be infinite."""
    means: Block = np.where(weights > 0, weights * values, 0.0).sum(axis=1)
    return means


def _log_scalings(weights: Block, log_sums: Block) -> Block:
    return np.where(weights > 0, np.log(weights) - log_sums, -math.inf)
