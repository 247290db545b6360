import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, rel_entr

from tests.transport.problems import assert_identical, histograms, pot_plans, price, problem, solved
from volmorph.kernels.core import threads
from volmorph.transport import GridCost, build_cost_matrix, sinkhorn

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
BOTH_DOMAINS = pytest.mark.parametrize("log_space", [False, True])
BOTH_DTYPES = pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-11)])


@BOTH_DOMAINS
@BOTH_DTYPES
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 33), (9, 131, 7), (2, 40, 290)], ids=str)
def test_the_iterates_are_pots(backend, shape, dtype, tolerance, log_space):
    a, b, cost = (x.astype(dtype) for x in problem(*shape, empty=0.2))
    found = solved(backend, a, b, cost, 0.05, 3, 0, log_space, return_plan=True)
    # Rounding to float32 leaves the masses a little unequal, which POT does not mend.
    plans = pot_plans(a, b, cost.astype(float), 0.05, 3)
    assert_allclose(found.plan, plans, tolerance)
    assert_allclose(found.cost, price(plans, cost), tolerance)
    assert_allclose(found.plan.sum(axis=2), a, tolerance)
    assert (abs(plans.sum(axis=1) - b).sum(axis=1) <= found.error + tolerance).all()
    assert {x.dtype.str[1:] for x in (found.cost, found.objective, found.f, found.g, found.plan)} == {dtype}
    assert (set(found.iterations), set(found.log_space)) == ({3}, {log_space})


@BOTH_DOMAINS
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-9)])
def test_a_converged_result_is_what_it_is_said_to_be(backend, dtype, tolerance, log_space):
    a, b, cost = problem(3, 12, 9, empty=0.3)
    plans, cost, mass = pot_plans(a, b, cost, 0.1), cost - 3, np.array([1, 250, 1e-3])[:, None]
    a, b, plans = a * mass, b * mass, plans * mass[..., None]
    found = solved(
        backend, a.astype(dtype), b.astype(dtype), cost, 0.1, log_space=log_space, return_plan=True
    )
    assert found.converged.all()
    assert (found.error <= tolerance).all()
    for axis, marginal in ((2, a), (1, b)):
        assert (abs(found.plan.sum(axis=axis) - marginal).sum(axis=1) <= tolerance * mass[:, 0]).all()
    independent = a[:, :, None] * b[:, None] / mass[..., None]
    objective = price(plans, cost) + 0.1 * rel_entr(plans, independent).sum(axis=(1, 2))
    assert_allclose(found.cost, price(plans, cost), tolerance)
    assert_allclose(found.objective, objective, tolerance)
    assert_allclose([(a * found.f).sum(axis=1), (b * found.g).sum(axis=1)], [objective / 2] * 2, tolerance)
    exponents = (found.f[:, :, None] + found.g[:, None] - cost) / 0.1
    assert_allclose(independent * np.exp(exponents), plans, 50 * tolerance)


def test_pots_own_cost_and_centred_potentials():
    import ot

    (a,), (b,), cost = problem(1, 20, 30)
    expected, log = ot.sinkhorn2(a, b, cost, 0.1, stopThr=1e-14, log=True)
    found = sinkhorn(a, b, cost, 0.1, threshold=1e-13)
    assert isinstance(found.cost, float)
    assert (found.cost, found.plan) == (pytest.approx(expected, 1e-11), None)
    f, g = ot.lp._network_simplex.center_ot_dual(0.1 * np.log(log["u"] / a), 0.1 * np.log(log["v"] / b), a, b)
    assert_allclose(np.r_[found.f, found.g], np.r_[f, g], atol=1e-11)


@BOTH_DOMAINS
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_kernel_that_underflows_everywhere(backend, dtype, log_space):
    half = np.array([0.5, 0.5], dtype)
    found = solved(backend, half, half, [[1, 2], [2, 1]], 0.001, log_space=log_space, return_plan=True)
    assert (found.cost, found.converged) == (1, True)
    assert_allclose(found.plan, [[0.5, 0], [0, 0.5]], 1e-15)


@BOTH_DTYPES
def test_underflow_at_the_start_or_only_later(backend, dtype, tolerance):
    """Mass has to cross where the kernel is 0, and the scalings take many iterations to grow so far."""
    cost = np.array([[0, 1.0], [1, 0]])
    a = np.array([[0.5, 0.5], [63 / 64, 1 / 64], [1, 0]], dtype)
    b = a[:, ::-1]
    assert solved(backend, a, b, cost, 0.001, 20, 0).log_space.tolist() == [False, False, True]
    found = solved(backend, a, b, cost, 0.001, return_plan=True)
    assert found.log_space.tolist() == [False, True, True]
    assert_allclose(found.cost, [0, 62 / 64, 1], atol=tolerance)
    assert_allclose(found.plan[1], [[1 / 64, 62 / 64], [0, 1 / 64]], atol=tolerance)


def test_float32_goes_on_in_float64_before_it_takes_logarithms(backend):
    a, b = np.array([[1, 0], [0, 1]], "f4")
    found = solved(backend, a, b, [[0, 1], [1, 0]], 0.005)
    assert (found.cost, found.log_space, found.cost.dtype) == (1, False, "f4")


def test_float32_meets_a_threshold_below_its_own_rounding(backend):
    a, b, cost = (x.astype("f4") for x in problem(2, 9, 8))
    assert solved(backend, a, b, cost, threshold=1e-12).error.max() <= 1e-12


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("grid", [False, True])
def test_the_potentials_of_empty_bins_far_from_all_mass(backend, dtype, grid):
    """Their sums underflow, which is no reason to leave the scaling form."""
    a, b = np.zeros((2, 2, 40), dtype)
    a[:, :2], b[:, 1:3] = 0.25, 0.25
    cost = build_cost_matrix(a.shape) ** 2
    flat = a.ravel(), b.ravel()
    found = solved(backend, a, b, GridCost(a.shape)) if grid else solved(backend, *flat, cost)
    assert not found.log_space
    for ours, other, weights in ((found.f, found.g, b), (found.g, found.f, a)):
        expected = -logsumexp(other.ravel() - cost, axis=1, b=weights.ravel())
        assert_allclose(ours.ravel(), expected, 1e-6, 1e-4)
        assert ours.max() > 1000


@BOTH_DOMAINS
def test_forbidden_routes(backend, log_space):
    a, b, cost = problem(2, 7, 6)
    cost[::2, 1::3] = cost[6] = np.inf
    a[:, 0], a[:, 6] = a[:, 0] + a[:, 6], 0
    found = solved(backend, a, b, cost, 0.3, log_space=log_space, return_plan=True)
    plans = pot_plans(a, b, cost, 0.3)
    assert_allclose(found.plan, plans, 1e-7)
    assert_allclose(found.cost, price(plans, cost), 1e-8)
    assert np.isfinite(np.c_[found.objective, found.f[:, :6], found.g]).all()
    assert np.isposinf(found.f[:, 6]).all()


@BOTH_DOMAINS
def test_mass_with_nowhere_to_go(backend, log_space):
    cost = [[0, np.inf], [np.inf, 0]]
    with pytest.raises(ValueError, match=r"no plan joins a and b of pair \[1\]"):
        solved(backend, [[0.5, 0.5], [1, 0]], [0.5, 0.5], cost, log_space=log_space)
    with pytest.warns(RuntimeWarning, match="error is up to 0.5"):
        found = solved(backend, [0.75, 0.25], [0.5, 0.5], cost, max_iter=20, log_space=log_space)
    assert (found.converged, found.cost) == (False, pytest.approx(0))


def test_costs_too_large_for_float64_do_not_pass_for_converged(backend):
    def forced(large):
        return solved(backend, [0.3, 0.7, 0], [0.4, 0.6], [[large, large], [large, large], [0, 0]], 1, 10)

    assert forced(1e6).cost == pytest.approx(1e6, 1e-9)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        found = forced(1e10)
    assert abs(found.cost / 1e10 - 1) <= found.error < 1e-5
    with pytest.raises(ValueError, match="float64 cannot resolve"):
        forced(1e30)
    assert solved(backend, [0.3, 0.7], [0.3, 0.7], [[1, 1e30], [1e30, 1]]).cost == pytest.approx(1, 1e-12)


def test_not_converging_is_reported(backend):
    a, b = [[0.5, 0.5], [0.9, 0.1]], [0.5, 0.5]
    with pytest.warns(RuntimeWarning, match="not converge, with max_iter=13, for 1 of 2 pairs") as caught:
        found = solved(backend, a, b, [[0, 1], [1, 0]], 0.01, 13)
    assert caught[0].filename.endswith("problems.py")
    assert (found.converged.tolist(), found.iterations.tolist()) == ([True, False], [10, 13])
    assert found.error[1] == pytest.approx(0.8)


@BOTH_DOMAINS
@pytest.mark.parametrize(("dtype", "bins"), [("f4", 20), pytest.param("f8", 130, marks=pytest.mark.slow)])
def test_a_pair_does_not_depend_on_its_batch(backend, dtype, bins, log_space):
    a, b, cost = (x.astype(dtype) for x in problem(10, bins, 12))
    cost[0, 1:] += 200
    a[9], b[9] = np.eye(bins)[0], np.eye(12)[1]
    a[5], b[5] = a[5] ** 9 / (a[5] ** 9).sum(), b[5] ** 9 / (b[5] ** 9).sum()
    a[:9, 0], a[:9, 1] = 0, a[:9, 0] + a[:9, 1]
    options = {"epsilon": 0.05, "threshold": 1e-4, "log_space": log_space, "return_plan": True}
    batch = solved(backend, a, b, cost, **options)
    assert len(set(batch.iterations)) > 1
    assert batch.log_space.tolist() == [log_space] * 9 + [True]
    for pair in (2, 5, 9):
        assert_identical(batch, pair, solved(backend, a[pair], b[pair], cost, **options))


@BOTH_DOMAINS
def test_threads_change_nothing(monkeypatch, log_space):
    a, b, grid = histograms(3, 9, 40), histograms(3, 9, 40, seed=1), GridCost((9, 40))
    alone = sinkhorn(a, b, grid, 5, 4, 0, log_space, return_plan=True)
    monkeypatch.setattr(threads, "threads_for", lambda _: 5)
    assert_identical(sinkhorn(a, b, grid, 5, 4, 0, log_space, return_plan=True), ..., alone)


def test_batches_broadcast(backend):
    a, b, cost = problem(3, 5, 4)
    table = solved(backend, a[:2, None], b, cost, return_plan=True)
    assert (table.cost.shape, table.f.shape, table.plan.shape) == ((2, 3), (2, 3, 5), (2, 3, 5, 4))
    assert_identical(table, (1, 2), solved(backend, a[1], b[2], cost, return_plan=True))
    none = solved(backend, a[:0], b[0], cost, return_plan=True)
    assert (none.cost.shape, none.g.shape, none.plan.shape) == ((0,), (0, 4), (0, 5, 4))


def test_other_kinds_of_input():
    a, b, cost = np.array([3, 0, 5, 2]), np.array([1, 8, 1]), np.arange(12).reshape(4, 3) ** 2 % 5
    expected = sinkhorn(a * 1.0, b * 1.0, cost * 1.0, return_plan=True)
    assert_allclose(expected.plan.sum(axis=0), b, 1e-8)
    kept = a.astype(float)
    for given in (
        (a.tolist(), b.astype("u1"), cost.astype("u1")),
        (a.astype(">f8"), b[::-1].copy()[::-1], np.asfortranarray(cost.astype(">i4"))),
        (kept, da.from_array(b, 2), da.from_array(cost, 2)),
    ):
        assert_identical(sinkhorn(*given, return_plan=True), ..., expected)
    assert_array_equal(kept, a)


def test_host_arrays_go_to_the_gpu_that_is_asked_for_and_come_back(harness):
    a, b, cost = problem(2, 5, 4)
    found = sinkhorn(a, b, cost, return_plan=True)
    assert harness.launched
    assert {type(x) for x in vars(found).values()} == {np.ndarray}
    assert_allclose(found.plan, pot_plans(a, b, cost, 1), 1e-8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": [[1, 1], [3, -1]]}, r"a of pair \[1\] holds a negative mass, -1"),
        ({"b": [np.nan, 2]}, "b holds NaN"),
        ({"b": [np.inf, 2]}, "b has an infinite mass"),
        ({"a": [0, 0], "b": [0, 0]}, "a has no mass"),
        ({"b": [1, 1.001]}, "unequal masses, 2 and 2.001"),
        ({"a": [1e-9, 0], "b": [2e-9, 0]}, "unequal masses"),
        ({"cost": [[0, np.nan], [1, 0]]}, "cost holds nan"),
        ({"cost": [[0, -np.inf], [1, 0]]}, "cost holds -inf"),
        ({"cost": np.full((2, 2), np.inf)}, "inf everywhere"),
        ({"cost": np.ones((1, 2, 2))}, "one matrix for all pairs"),
        ({"cost": np.ones((2, 3))}, r"b has shape \(2,\), but .* must end in \(3,\)"),
        ({"cost": GridCost((1, 2))}, r"a has shape \(2,\), but .* must end in \(1, 2\)"),
        ({"a": 2}, r"a has shape \(\)"),
        ({"a": np.ones((2, 2)), "b": np.ones((3, 2))}, "different numbers of histograms"),
        ({"epsilon": 0}, "epsilon=0 must be positive"),
        ({"epsilon": np.nan}, "epsilon=nan"),
        ({"max_iter": 0}, "max_iter must be at least 1"),
        ({"threshold": -1}, "threshold=-1"),
        ({"threshold": np.nan}, "threshold=nan"),
    ],
)
def test_wrong_values(backend, change, message):
    with pytest.raises(ValueError, match=message):
        solved(backend, **{"a": [1, 1], "b": [1, 1], "cost": [[0, 1], [1, 0]]} | change)


@pytest.mark.parametrize("change", [{"a": [1j]}, {"cost": None}, {"epsilon": "1"}, {"log_space": "no"}])
def test_wrong_types(change):
    with pytest.raises(TypeError, match=f"^{next(iter(change))} "):
        sinkhorn(**{"a": [1], "b": [1], "cost": [[0]]} | change)


def test_torch_is_left_alone():
    code = (
        "import sys, volmorph.transport as t; assert 'numba' not in sys.modules; "
        "assert t.sinkhorn([1], [1], [[2]]).cost == 2; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
