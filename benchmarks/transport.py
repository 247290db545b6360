"""Sinkhorn's algorithm, against POT run pair by pair on one CPU core."""

from functools import partial

import numpy as np

from benchmarks.data import modules
from benchmarks.measure import Race, host
from volmorph.transport import GridCost, build_cost_matrix, sinkhorn

SHAPE, EPSILON = (32, 32), 1.0


def batch(gpu, dtype, target, pairs=16, iterations=100, log_space=False, grid=False):
    import ot
    from threadpoolctl import ThreadpoolController

    xp, pools = modules(gpu)[0], ThreadpoolController()
    histograms = np.random.default_rng(0).random((2, pairs, np.prod(SHAPE))) + 0.01
    a, b = (histograms / histograms.sum(axis=2, keepdims=True)).astype(dtype)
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


def rows(gpu, target):
    name = "Sinkhorn, 16 pairs, 1,024 bins, 100 iterations"
    yield f"{name}, f32", partial(batch, gpu, "f4", target)
    yield f"{name}, f64", partial(batch, gpu, "f8", target)
    yield "Sinkhorn, the same with a GridCost, f64", partial(batch, gpu, "f8", None, grid=True)
    yield "Sinkhorn, log domain, 4 pairs, 20 iterations, f64", partial(batch, gpu, "f8", None, 4, 20, True)


def cpu():
    return rows(False, 3)


def gpu():
    return rows(True, 100)
