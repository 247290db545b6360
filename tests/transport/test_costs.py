import functools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from tests.transport.problems import assert_identical, histograms, pot_plans, price, solved
from volmorph.transport import GridCost, build_cost_matrix, sinkhorn

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, np.inf])
@pytest.mark.parametrize(("shape", "spacing"), [(5, None), ((3, 4), 2), ((2, 1, 3, 2), (0.5, 9, 1, 3))])
def test_the_matrix_holds_distances(shape, spacing, p):
    cells = np.argwhere(np.ones(shape)) * np.array(spacing or 1)
    assert_allclose(
        build_cost_matrix(shape, p, spacing=spacing), cdist(cells, cells, "minkowski", p=p), 1e-14
    )


def test_a_high_power_does_not_overflow():
    assert_allclose(build_cost_matrix((9, 2), 1e6), build_cost_matrix((9, 2), np.inf), 1e-6)


def test_a_matrix_like_an_array(backend):
    matrix = backend.get(build_cost_matrix(2, like=backend.put(np.zeros(1, "f4"))))
    assert (matrix.dtype, matrix.tolist()) == ("f4", [[0, 1], [1, 0]])
    with pytest.raises(TypeError, match="like must be an array"):
        build_cost_matrix(2, like="cuda")


@pytest.mark.parametrize("log_space", [False, True])
@pytest.mark.parametrize(
    ("shape", "spacing", "dtype"),
    [
        ((1, 1), 1, "f8"),
        ((3, 1, 35), (2, 5, 0.25), "f4"),
        ((129, 2), 0.1, "f8"),
        ((2, 3, 4, 5), (1, 2, 0.5, 1), "f8"),
    ],
)
def test_a_grid_is_its_matrix(backend, shape, spacing, dtype, log_space):
    a, b = (histograms(2, *shape, seed=seed, empty=0.2).astype(dtype) for seed in (0, 1))
    cost, tolerance = build_cost_matrix(shape, spacing=spacing) ** 2, 1e-5 if dtype == "f4" else 1e-11
    found = solved(backend, a, b, GridCost(shape, spacing), 3, 2, 0, log_space, return_plan=True)
    flat = a.reshape(2, -1), b.reshape(2, -1)
    plans, dense = pot_plans(*flat, cost, 3, 2), sinkhorn(*flat, cost, 3, 2, 0)
    assert_allclose(found.plan, plans, tolerance)
    assert_allclose(found.cost, price(plans, cost), tolerance, 1e-300)
    assert_allclose(found.f, dense.f.reshape(a.shape), tolerance, tolerance)
    assert_allclose(found.g, dense.g.reshape(a.shape), tolerance, tolerance)
    alone = solved(backend, a[1], b[1], GridCost(shape, spacing), 3, 2, 0, log_space, return_plan=True)
    assert_identical(found, 1, alone)


@pytest.mark.parametrize("log_space", [False, True])
def test_two_volumes_need_no_matrix(backend, log_space):
    """Volumes that are products of lines have the product of the lines' plans, iteration by iteration."""
    length, iterations = (12, 2) if backend.name == "harness" else (64, 3)
    lines = histograms(3, length), histograms(3, length, seed=1) * np.linspace(0, 2, length)
    lines[1][:] /= lines[1].sum(axis=1, keepdims=True)
    a, b = (functools.reduce(np.multiply.outer, x) for x in lines)
    cost = build_cost_matrix(length) ** 2
    sinkhorn([1], [1], [[0]], log_space=log_space)  # so that compiling is not traced
    tracemalloc.start()
    found = solved(backend, a, b, GridCost(a.shape), 2, iterations, 0, log_space)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.cost == pytest.approx(price(pot_plans(*lines, cost, 2, iterations), cost).sum(), 1e-11)
    assert (found.f.shape, found.log_space) == (a.shape, log_space)
    assert peak < 25 * 8 * 64**3


@pytest.mark.slow
def test_a_shifted_ball_costs_the_square_of_the_shift():
    ball = (((np.indices((64,) * 3) - 12) ** 2).sum(axis=0) < 40).astype("f4")
    grid, ball = GridCost(ball.shape), ball / ball.sum()
    far, near = (sinkhorn(ball, np.roll(ball, shift, (0, 1, 2)), grid, 4) for shift in ((40, 30, 0), 0))
    assert (far.log_space, near.log_space) == (True, False)
    assert far.cost - near.cost == pytest.approx(2500, 1e-5)


def test_plans_and_kernels_are_made_in_strips(backend, monkeypatch):
    a, b = histograms(3, 5, 7), histograms(3, 5, 7, seed=1)
    problems = (a, b, GridCost((5, 7))), (a.reshape(3, -1), b.reshape(3, -1), build_cost_matrix((5, 7)))
    whole = [solved(backend, *problem, 1, 2, 0, return_plan=True) for problem in problems]
    for module in ("kernels.transport.gibbs", "transport.problem", "transport.costs"):
        monkeypatch.setattr(f"volmorph.{module}.STRIP", 100)
    assert_array_equal(build_cost_matrix((5, 7)), problems[1][2])
    for problem, expected in zip(problems, whole, strict=True):
        assert_identical(solved(backend, *problem, 1, 2, 0, return_plan=True), ..., expected)


def ones(*shape):
    return np.broadcast_to(1.0, shape)


@pytest.mark.parametrize(
    "call",
    [
        lambda: build_cost_matrix((64, 64, 64)),
        lambda: sinkhorn(ones(2**14), ones(2**14 + 1), ones(2**14, 2**14 + 1)),
        lambda: sinkhorn(ones(257, 1024), ones(1024), ones(1024, 1024), return_plan=True),
        lambda: sinkhorn(ones(64, 64, 64), ones(64, 64, 64), GridCost((64, 64, 64)), return_plan=True),
    ],
)
def test_what_is_too_large_is_refused(call):
    with pytest.raises(ValueError, match=r"over the limit of 268,435,456; .*GridCost"):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: build_cost_matrix(()), "no axes"),
        (lambda: build_cost_matrix((3, 0)), "at least 1"),
        (lambda: build_cost_matrix(3, p=0), "p=0"),
        (lambda: GridCost((3, 3), (1, 2, 3)), "spacing=.* 3 values for 2 axes"),
        (lambda: GridCost(3, -1), "spacing=-1"),
        (lambda: GridCost((2, 20000)), "over the limit of 16,384"),
    ],
)
def test_wrong_grids(call, message):
    with pytest.raises(ValueError, match=message):
        call()
