"""Sinkhorn's algorithm, against POT pair by pair on one CPU core, and on a GPU against matrix products."""

from functools import partial

import numpy as np

from benchmarks.data import SMALL, modules
from benchmarks.measure import Race, host
from volmorph.transport import GridCost, build_cost_matrix, sinkhorn

SHAPE, EPSILON = (6, 6) if SMALL else (32, 32), 1.0


def histograms(pairs, dtype):
    masses = np.random.default_rng(0).random((2, pairs, np.prod(SHAPE))) + 0.01
    return (masses / masses.sum(axis=2, keepdims=True)).astype(dtype)


def batch(gpu, dtype, target, pairs=16, iterations=100, log_space=False, grid=False):
    import ot
    from threadpoolctl import ThreadpoolController

    xp, pools = modules(gpu)[0], ThreadpoolController()
    a, b = histograms(pairs, dtype)
    # On a grid, an epsilon that keeps subnormal numbers, which would slow it down, out of POT's kernel.
    cost, epsilon = (build_cost_matrix(SHAPE) ** (1 + grid)).astype(dtype), 4.0 if grid else EPSILON
    options = {"method": "sinkhorn_log" if log_space else "sinkhorn", "numItermax": iterations, "stopThr": 0}

    def peer():
        with pools.limit(limits=1):
            return [
                ot.sinkhorn2(*pair, cost, epsilon, warn=False, **options) for pair in zip(a, b, strict=True)
            ]

    given = [xp.asarray(x).reshape(pairs, *SHAPE) if grid else xp.asarray(x) for x in (a, b)]
    return Race(
        partial(
            sinkhorn, *given, GridCost(SHAPE) if grid else xp.asarray(cost), epsilon, iterations, 0, log_space
        ),
        peer,
        "POT on one core",
        target,
        agree=lambda ours, theirs: np.allclose(host(ours.cost), theirs, 1e-4 if dtype == "f4" else 1e-10, 0),
    )


def against_products(dtype, pairs, iterations):
    """The peer is the whole batch in CuPy's matrix products, with no check for underflow or convergence."""
    xp = modules(True)[0]
    a, b = map(xp.asarray, histograms(min(pairs, 70) if SMALL else pairs, dtype))
    cost = xp.asarray(build_cost_matrix(SHAPE).astype(dtype))

    def peer():
        kernel, u = xp.exp(cost / -EPSILON), xp.ones_like(a)
        for _ in range(iterations):
            v = b / (u @ kernel)
            u = a / (v @ kernel.T)
        return ((u @ (kernel * cost)) * v).sum(axis=1)

    return Race(
        partial(sinkhorn, a, b, cost, EPSILON, iterations, 0),
        peer,
        "CuPy",
        1,
        agree=lambda ours, theirs: np.allclose(
            host(ours.cost), host(theirs), 1e-4 if dtype == "f4" else 1e-10, 0
        ),
    )


def rows(gpu, target):
    name = "Sinkhorn, 16 pairs, 1,024 bins, 100 iterations"
    yield f"{name}, f32", partial(batch, gpu, "f4", target)
    yield f"{name}, f64", partial(batch, gpu, "f8", target)
    yield "Sinkhorn, the same with a GridCost, f64", partial(batch, gpu, "f8", None, grid=True)
    yield "Sinkhorn, log domain, 4 pairs, 20 iterations, f64", partial(batch, gpu, "f8", None, 4, 20, True)


def cpu():
    return rows(False, 3)


def gpu():
    yield from rows(True, 100)
    yield "Sinkhorn, 16 pairs, against matrix products, f32", partial(against_products, "f4", 16, 100)
    yield "Sinkhorn, 1,024 pairs, 100 iterations, f32", partial(against_products, "f4", 1024, 100)
    yield "Sinkhorn, 1,024 pairs, 100 iterations, f64", partial(against_products, "f8", 1024, 100)
