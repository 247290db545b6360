"""Launches `marginals.cu`."""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import BOOL, Block, DType
from volmorph.kernels.core.cuda.launch import THREADS, struct
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.transport.gibbs import Form, Gibbs, Marginal, Progress
from volmorph.kernels.transport.sinkhorn import Outcome, Solution
from volmorph.windows import Shape, ceil_div

PART = 4096
"""The bins that a thread block takes. A pair has at most `THREADS` blocks, so that one can add their sums."""
_BATCH = np.dtype([("pairs", "i8"), ("parts", "i8"), ("bins", "i8", 2)])
_DOUBLE = np.dtype(np.float64)


class _Batch:
    """Launches kernels on the bins of all pairs, of one side or of both."""

    def __init__(self, *sides: Block) -> None:
        self.pairs, bins = len(sides[0]), (sides[0].shape[1], sides[-1].shape[1])
        self.parts = min(ceil_div(max(bins), PART), THREADS)
        self.struct = struct(_BATCH, self.pairs, self.parts, bins)

    def launch(self, kernel: tuple[Any, ...], *arguments: Any) -> None:
        _launch(kernel, self.pairs * self.parts, self.struct, *arguments)

    def partials(self, rows: int) -> Block:
        return _empty((rows, self.pairs, self.parts))


def normalise(a: Block, b: Block) -> Block:
    batch = _Batch(a, b)
    partials, found = batch.partials(4), _empty((4, batch.pairs))
    batch.launch(("sum_masses", a.dtype), a, b, partials)
    batch.launch(("normalise", a.dtype), a, b, partials, found)
    return found


def begin(a: Block, b: Block, form: Form) -> tuple[list[Block], list[Block], Progress]:
    weights = [_empty(x.shape) if form.log_space else x for x in (a, b)]
    scalings, pairs = [_empty(x.shape, form.dtype) for x in (a, b)], len(a)
    everyone, running, faults = (_empty(shape, np.int32) for shape in ((pairs,), (pairs,), (3, pairs)))
    state = everyone, running, faults, _empty((pairs,), np.int64), _empty((pairs,))
    _Batch(a, b).launch(("begin", form.dtype, form.log_space), a, b, *weights, *scalings, *state)
    return weights, scalings, Progress.of(*state)


def check_convergence(gaps: Block, progress: Progress, count: int, threshold: float) -> None:
    batch = _Batch(gaps)
    if batch.parts > 1:
        batch.launch(("sum_gaps", gaps.dtype), gaps, progress.running)
    state = progress.running, progress.stuck, progress.iterations, progress.error
    _launch(
        ("check_convergence", gaps.dtype),
        batch.pairs,
        batch.struct,
        gaps,
        *state,
        np.int32(count),
        np.float64(threshold),
    )


def log_sums(source: Marginal, target: Marginal, progress: Progress) -> list[Block]:
    sums, dtype = (source.sums, target.sums), source.sums.dtype
    logs = [_empty(x.shape) for x in sums]
    _Batch(*sums).launch(("logarithms", dtype), *sums, dtype.type(source.floor), *logs, progress.low)
    return logs


def dot(sums: Block, scalings: Block, log_space: bool) -> Block:
    batch = _Batch(sums)
    partials = batch.partials(1)
    batch.launch(("dot", sums.dtype, log_space), sums, scalings, partials)
    if batch.parts == 1:
        return partials.reshape(-1)
    out = _empty((batch.pairs,))
    _launch(("totals", _DOUBLE), batch.pairs, partials, out, np.int64(batch.parts))
    return out


def conclude(
    a: Block, b: Block, masses: Block, solution: Solution, gibbs: Gibbs, threshold: float, dtype: DType
) -> Outcome:
    batch, epsilon, each = _Batch(a, b), np.float64(gibbs.epsilon), (len(a),)
    sides, partials = (a, b, solution.source, solution.target), batch.partials(4)
    batch.launch(("means", _DOUBLE), *sides, epsilon, partials)
    outcome = Outcome(
        cost=_empty(each, dtype),
        objective=_empty(each, dtype),
        f=_empty(a.shape, dtype),
        g=_empty(b.shape, dtype),
        error=_empty(each, dtype),
        converged=_empty(each, BOOL),
        rounding=_empty(each),
        rows=_empty(a.shape),
        columns=_empty(b.shape),
    )
    given = (
        solution.price,
        solution.error,
        masses,
        partials,
        epsilon,
        np.float64(gibbs.least),
        np.float64(threshold),
    )
    batch.launch(("conclude", dtype), *sides, *given, *outcome)
    return outcome


def _launch(kernel: tuple[Any, ...], blocks: int, *arguments: Any) -> None:
    if blocks:
        runtime().launch(specialise("marginals.cu", *kernel), blocks, (THREADS,), arguments)


def _empty(shape: Shape, dtype: Any = _DOUBLE) -> Block:
    block: Block = runtime().xp.empty(shape, dtype)
    return block
