"""Checks and normalises the histograms of `sinkhorn`, calls the solver, and makes a `Transport`."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from volmorph import config
from volmorph.graph.executors.workers import local_threads
from volmorph.kernels.core.blocks import Block, DType, array_module, contiguous, on_gpu
from volmorph.kernels.core.devices import gpu, on_their_gpu, to_device, to_host, uses_gpu
from volmorph.kernels.core.threads import allow_threads
from volmorph.kernels.transport.backend import kernels_for
from volmorph.kernels.transport.gibbs import STRIP, Form, Gibbs
from volmorph.kernels.transport.sinkhorn import Solution, solve
from volmorph.ops.core.arguments import check_input
from volmorph.ops.core.dispatch import load
from volmorph.transport.costs import USE_A_GRID, GridCost, check_entries, grid_terms
from volmorph.windows import Shape, ceil_div

MASS_TOLERANCE = 1e-4
"""The share by which the sums of a pair may differ. Those that were normalised in float32 differ by less."""
SINGLE_THRESHOLD, DOUBLE_THRESHOLD = 1e-5, 1e-9
MOST_ROUNDING = 1e-3
"""How far float64 may round the logarithm of a weight before the result is refused."""
_MOST_BATCH_AXES = 32
"""The most that NumPy broadcasts."""


@dataclass(frozen=True, eq=False)
class Transport:
    """The result of `sinkhorn`.

    Every field is of the inputs' kind, and starts with the batch's axes. Below, ``C`` is the cost matrix and
    ``mass`` is the sum of a histogram.

    Attributes
    ----------
    cost : array or tensor
        ``sum(plan * C)``, with no entropy. It has no gradient.
    objective : array or tensor
        What the plan minimises, ``cost + epsilon * sum(plan * log(plan * mass / outer(a, b)))``. It equals
        ``sum(a * f) + sum(b * g)``, and its gradients in `a`, `b` and `C` are `f`, `g` and the plan.
    f, g : array or tensor
        The potentials, one for each bin of `a` and of `b`, centred so that ``sum(a * f) == sum(b * g)``.
    plan : array, tensor or None
        ``outer(a, b) / mass * exp((f[:, None] + g - C) / epsilon)``, or None unless it was asked for.
    converged : array or tensor
        Whether `error` is at most the threshold.
    error : array or tensor
        The share of the mass by which the plan's marginals are off, at most, in the L1 norm.
    iterations : array or tensor
        How many iterations the pair took.
    log_space : array or tensor
        Whether those were in the log domain.

    See Also
    --------
    sinkhorn : Makes it.

    Examples
    --------
    >>> from volmorph.transport import sinkhorn
    >>> found = sinkhorn([1.0, 0.0], [0.0, 1.0], [[0, 3], [3, 0]])
    >>> round(float(found.cost), 6), bool(found.converged)
    (3.0, True)
    """

    cost: Any
    objective: Any
    f: Any
    g: Any
    plan: Any
    converged: Any
    error: Any
    iterations: Any
    log_space: Any


class Settings(NamedTuple):
    epsilon: float
    max_iter: int
    threshold: float | None
    log_space: bool
    return_plan: bool


class Factors(NamedTuple):
    """Plans in little memory: each is exp(rows[:, None] + columns - (cost - least) / epsilon)."""

    rows: Block
    columns: Block
    least: float


def solve_arrays(a: Any, b: Any, cost: Any, settings: Settings) -> tuple[Transport, Factors]:
    """Solve all pairs, on a GPU if any argument is on one. A single pair gives arrays without axes."""
    (a, first), (b, second) = check_input(a, "a"), check_input(b, "b")
    dtype = np.dtype(np.float32 if all(x.kind == "f" and x.itemsize <= 4 for x in (first, second)) else float)
    cost = cost if isinstance(cost, GridCost) else check_input(cost, "cost")[0]
    batch, bins = _check_shapes(a, b, cost, settings.return_plan)
    a, b, cost = map(load, (a, b, cost))
    is_on_gpu = any(map(on_gpu, (a, b, cost)))
    use_gpu = is_on_gpu or (config.get("device") == "cuda" and uses_gpu("cuda"))
    place = on_their_gpu({"a": a, "b": b, "cost": cost})
    # Zeros and infinities are ordinary here.
    with place, allow_threads(local_threads()), np.errstate(all="ignore"):
        a, b = (_rows(to_device(x, use_gpu), batch, shape) for x, shape in zip((a, b), bins, strict=True))
        masses = _normalise(a, b, batch)
        gibbs = _gibbs(cost, settings.epsilon, use_gpu)
        fields, factors = _solved_fields(a, b, masses, gibbs, settings, dtype, batch)
        shapes = {"f": bins[0], "g": bins[1], "plan": (a.shape[1], b.shape[1])}
        fields = {name: x.reshape(batch + shapes.get(name, ())) for name, x in fields.items()}
        if use_gpu and not is_on_gpu:
            fields = {name: np.array(to_host(x)) for name, x in fields.items()}
            factors = Factors(
                np.array(to_host(factors.rows)), np.array(to_host(factors.columns)), gibbs.least
            )
    return Transport(**{"plan": None, **fields}), factors


def _check_shapes(a: Any, b: Any, cost: Any, return_plan: bool) -> tuple[Shape, tuple[Shape, Shape]]:
    """The batch's axes, and those of one histogram of each side."""
    if isinstance(cost, GridCost):
        bins, what, hint = (cost.shape, cost.shape), repr(cost), "put the batch's axes first"
    elif cost.ndim != 2 or cost.size == 0:
        raise ValueError(
            f"cost has shape {cost.shape}; pass one matrix for all pairs, with a row for each bin of a and a "
            "column for each bin of b, or a GridCost"
        )
    else:
        check_entries(cost.size, f"cost of shape {cost.shape}", USE_A_GRID)
        bins, what = (cost.shape[:1], cost.shape[1:]), f"cost of shape {cost.shape}"
        hint = "flatten each histogram, or pass a GridCost"
    for name, x, shape in zip("ab", (a, b), bins, strict=True):
        if x.shape[-len(shape) :] != shape:
            raise ValueError(f"{name} has shape {x.shape}, but for {what} it must end in {shape}; {hint}")
        if (axes := x.ndim - len(shape)) > _MOST_BATCH_AXES:
            raise ValueError(
                f"{name} has {axes} batch axes, over the limit of {_MOST_BATCH_AXES}; reshape them to one"
            )
    try:
        batch = np.broadcast_shapes(a.shape[: -len(bins[0])], b.shape[: -len(bins[1])])
    except ValueError:
        raise ValueError(
            f"a of shape {a.shape} and b of shape {b.shape} hold different numbers of histograms; give as "
            "many of each, or one of either"
        ) from None
    if return_plan:
        check_entries(
            math.prod(batch + bins[0] + bins[1]) or math.prod(bins[0] + bins[1]),
            "the plan that return_plan asks for",
            "ask for fewer pairs at a time, or do without it: a GridCost then needs no matrix at all",
        )
    return batch, bins


def _rows(x: Block, batch: Shape, bins: Shape) -> Block:
    """A float64 copy, with a row for each pair."""
    rows: Block = array_module(x).empty(batch + bins, np.float64)
    rows[...] = x
    return rows.reshape(math.prod(batch), math.prod(bins))


def _normalise(a: Block, b: Block, batch: Shape) -> Block:
    """Scale each row to a sum of 1, and give the sums that each side had."""
    weighed = kernels_for(a).normalise(a, b)
    found = np.array(to_host(weighed))
    for name, sums, least in zip("ab", found[:2], found[2:], strict=True):
        for wrong, fault in (
            (least < 0, "holds a negative mass, {least:g}; clip it to 0"),
            (np.isnan(sums), "holds NaN; replace it, as with nan_to_num"),
            (np.isinf(sums), "has an infinite mass; replace infinities, or scale it down"),
            (sums == 0, "has no mass at all; leave that pair out"),
        ):
            if wrong.any():
                raise ValueError(f"{name}{_first_of(wrong, batch)} {fault.format(least=least[wrong][0])}")
    unequal = abs(found[0] - found[1]) > MASS_TOLERANCE * found[:2].max(axis=0)
    if unequal.any():
        ours, theirs = found[:2, unequal.argmax()]
        raise ValueError(
            f"a and b{_first_of(unequal, batch)} have unequal masses, {ours:.7g} and {theirs:.7g}; divide "
            "each histogram by its sum, in float32 or float64"
        )
    return weighed[:2]


def _first_of(flags: Block, batch: Shape) -> str:
    """Name the first pair that is flagged, for a message."""
    index = ", ".join(map(str, np.unravel_index(flags.argmax(), batch)))
    return f" of pair [{index}]" if batch else ""


def _gibbs(cost: Any, epsilon: float, use_gpu: bool) -> Gibbs:
    if isinstance(cost, GridCost):
        terms = [gpu().upload_table(term) if use_gpu else term for term in grid_terms(cost)]
        return Gibbs(terms, 0.0, epsilon, True)
    cost = to_device(cost, use_gpu)
    least, symmetric = kernels_for(cost).survey(cost)
    if least == math.inf:
        raise ValueError("cost is inf everywhere, which forbids every route; make some finite")
    if not math.isfinite(least):
        raise ValueError(f"cost holds {least}; use numbers, and inf for a route that is forbidden")
    return Gibbs([cost], least, epsilon, symmetric)


def _solved_fields(
    a: Block, b: Block, masses: Block, gibbs: Gibbs, settings: Settings, dtype: DType, batch: Shape
) -> tuple[dict[str, Block], Factors]:
    default = SINGLE_THRESHOLD if dtype == np.float32 else DOUBLE_THRESHOLD
    threshold = default if settings.threshold is None else settings.threshold
    single = dtype == np.float32 and not 0 < threshold < SINGLE_THRESHOLD
    scaling = [] if settings.log_space else [Form(False, True)] * single + [Form(False, False)]
    if len(a):
        solution, stuck = solve(a, b, gibbs, [*scaling, Form(True, single)], settings.max_iter, threshold)
        if stuck.any():
            raise ValueError(
                f"no plan joins a and b{_first_of(stuck, batch)}: from a bin that has mass, cost / epsilon "
                "is infinite to every bin of the other side that has any; allow a route, or raise epsilon"
            )
    else:
        none = masses[0]
        solution = Solution(a, b, none, none.astype(np.int64), none, none > 0)
    outcome = kernels_for(a).conclude(a, b, masses, solution, gibbs, threshold, dtype)
    # Huge logarithms round the weights away, and then stand still as if they had converged.
    if (lost := ~(to_host(outcome.rounding) < MOST_ROUNDING)).any():
        raise ValueError(
            f"the mass of a and b{_first_of(lost, batch)} has to take routes that cost over 1e12 times "
            "epsilon, which float64 cannot resolve; raise epsilon, or lower those costs"
        )
    fields = {name: getattr(outcome, name) for name in ("cost", "objective", "f", "g", "error", "converged")}
    fields |= {"iterations": solution.iterations, "log_space": solution.log_space}
    factors = Factors(outcome.rows, outcome.columns, gibbs.least)
    if settings.return_plan:
        fields["plan"] = _plans(factors, gibbs, dtype)
    return fields, factors


def _plans(factors: Factors, gibbs: Gibbs, dtype: DType) -> Block:
    xp, (pairs, height), width = array_module(factors.rows), factors.rows.shape, factors.columns.shape[1]
    plans: Block = xp.empty((pairs, height, width), dtype)
    rows = min(height, ceil_div(STRIP, width))
    together = ceil_div(STRIP, rows * width)
    for top in range(0, height, rows):
        exponents = gibbs.exponents(_cost_rows(gibbs, top, min(top + rows, height)))
        for first in range(0, pairs, together):
            some = slice(first, first + together)
            logs = exponents + factors.columns[some, None]
            logs += factors.rows[some, top : top + rows, None]
            plans[some, top : top + rows] = xp.exp(logs)
    return plans


def _cost_rows(gibbs: Gibbs, start: int, stop: int) -> Block:
    """Some rows of the matrix that the terms stand for."""
    *others, last = gibbs.terms
    cells = array_module(last).arange(start, stop)
    costs, cells = last[cells % len(last)], cells // len(last)
    for term in reversed(others):
        costs = (term[cells % len(term), :, None] + costs[:, None]).reshape(len(cells), -1)
        cells = cells // len(term)
    return contiguous(costs)
