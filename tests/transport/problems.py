"""Problems, POT's answers to them, and ours on a back end."""

import dataclasses

import numpy as np

from volmorph.transport import GridCost, Transport, sinkhorn


def histograms(*shape, seed=0, empty=0.0):
    """The first axis is the batch. About `empty` of the bins are, but never the first."""
    rng = np.random.default_rng([seed, *shape])
    x = (rng.random(shape) + 0.05) * (rng.random(shape) >= empty)
    x.reshape(len(x), -1)[:, 0] += 0.05
    return x / x.sum(axis=tuple(range(1, x.ndim)), keepdims=True)


def problem(pairs, n, m, empty=0.0):
    cost = np.random.default_rng([n, m]).random((n, m))
    return histograms(pairs, n, empty=empty), histograms(pairs, m, seed=1, empty=empty), cost


def solved(backend, a, b, cost, *args, **kwargs):
    cost = cost if isinstance(cost, GridCost) else backend.put(np.asarray(cost))
    found = sinkhorn(backend.put(np.asarray(a)), backend.put(np.asarray(b)), cost, *args, **kwargs)
    return Transport(*(None if x is None else backend.get(x) for x in vars(found).values()))


def pot_plans(a, b, cost, epsilon, iterations=None):
    """After so many iterations, or converged. POT is given only the bins that have mass."""
    import ot

    plans = np.zeros((len(a), *cost.shape))
    stop = {"numItermax": iterations or 20000, "stopThr": 0 if iterations else 1e-13, "warn": not iterations}
    for plan, x, y in zip(plans, a.astype(float), b.astype(float), strict=True):
        cells = np.ix_(x > 0, y > 0)
        with np.errstate(over="ignore"):
            plan[cells] = ot.sinkhorn(x[x > 0], y[y > 0], cost[cells], epsilon, "sinkhorn_log", **stop)
    return plans


def price(plans, cost):
    return (plans * np.where(plans > 0, cost, 0)).sum(axis=(-2, -1))


def assert_identical(batch, index, alone):
    for field in dataclasses.fields(Transport):
        np.testing.assert_array_equal(
            getattr(batch, field.name)[index], getattr(alone, field.name), field.name
        )
