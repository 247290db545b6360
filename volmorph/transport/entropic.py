"""`sinkhorn`: its settings, the kind of its results, and the report of pairs that did not converge."""

import math
from typing import Any

import numpy as np

from volmorph.kernels.core.devices import on_their_gpu
from volmorph.ops.core.arguments import flag, real_number, whole_number
from volmorph.tensors import is_tensor, plain, uncompiled
from volmorph.transport.problem import Settings, Transport, solve_arrays
from volmorph.warning import warn


@uncompiled
def sinkhorn(
    a: Any,
    b: Any,
    cost: Any,
    epsilon: float = 1.0,
    max_iter: int = 1000,
    threshold: float | None = None,
    log_space: bool = False,
    *,
    return_plan: bool = False,
) -> Transport:
    """Find the entropic optimal transport between pairs of histograms that share one cost.

    The result is computed at the call, and lazy input is loaded whole. Unlike SciPy's
    `wasserstein_distance_nd`, which solves a linear program for one pair, it smooths the plan by `epsilon`
    and solves a whole batch at once.

    Parameters
    ----------
    a, b : array or tensor
        Masses, of shapes (..., n) and (..., m), or (..., *shape) for a `GridCost`. The leading axes are the
        batch, and broadcast. Bins may be empty. The two of a pair have the same sum, to 1 part in 10,000.
    cost : (n, m) array or tensor, or GridCost
        ``inf`` forbids a route.
    epsilon : float
        The weight of entropy, in the cost's units. A smaller one gives a sharper plan, in more iterations.
    max_iter : int
        A pair that has not converged by then gives a `RuntimeWarning`.
    threshold : float, optional
        A pair stops once at most this share of its mass is misplaced, which is tested every 10 iterations.
        By default 1e-5 if `a` and `b` are float32, and otherwise 1e-9. With 0, exactly `max_iter` iterations
        run, and there is no warning.
    log_space : bool
        Whether to start in the log domain. Otherwise a pair takes the faster scaling form, unless that would
        underflow.
    return_plan : bool
        Whether to make the (..., n, m) plans. A grid's cells are numbered in C order.

    Returns
    -------
    Transport
        `cost` is the plan's cost without entropy, as from POT's ``sinkhorn2``. `objective` includes the
        entropy. On tensors, that is differentiable in `a`, `b` and `cost`.

    See Also
    --------
    GridCost : The cost between the cells of images or volumes, without a matrix.
    build_cost_matrix : Makes a cost matrix for a small grid.
    Transport : Describes the result.

    References
    ----------
    Cuturi, "Sinkhorn distances: lightspeed computation of optimal transport", 2013.

    Examples
    --------
    >>> from volmorph.transport import sinkhorn
    >>> found = sinkhorn([0.5, 0.5], [0.5, 0.5], [[1, 2], [2, 1]], 0.001, return_plan=True)
    >>> float(found.cost), found.plan.round(9).tolist()
    (1.0, [[0.5, 0.0], [0.0, 0.5]])
    """
    settings = Settings(
        float(real_number(plain(epsilon, "epsilon"), "epsilon")),
        whole_number(max_iter, "max_iter", 1),
        None if threshold is None else float(real_number(threshold, "threshold")),
        flag(log_space, "log_space"),
        flag(return_plan, "return_plan"),
    )
    if not 0 < settings.epsilon < math.inf:
        raise ValueError(
            f"epsilon={epsilon!r} must be positive and finite; try a hundredth of a typical cost"
        )
    if not (settings.threshold or 0) >= 0:
        raise ValueError(
            f"threshold={threshold!r} must not be negative or NaN; 0 runs all max_iter iterations"
        )
    if any(map(is_tensor, (a, b, cost))):
        from volmorph.transport.gradient import solve_tensors

        found = solve_tensors(a, b, cost, settings)
    else:
        found, _ = solve_arrays(a, b, cost, settings)
        found = Transport(*(x[()] if type(x) is np.ndarray else x for x in vars(found).values()))
    with on_their_gpu({"converged": found.converged}):
        if settings.threshold != 0 and not found.converged.all():
            warn(
                f"sinkhorn did not converge, with max_iter={settings.max_iter}, for "
                f"{int((~found.converged).sum())} of {math.prod(found.converged.shape)} pairs, whose error "
                f"is up to {float(found.error.max()):.2g}; raise max_iter, epsilon or threshold",
                RuntimeWarning,
            )
    return found
