"""What is particular to Sinkhorn on CUDA: launches, graphs, and the kernels for large problems."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import volmorph
from tests.cases import choose, generators
from tests.conftest import Backend
from tests.transport.problems import assert_identical, histograms, problem, solved
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.transport.cuda import kernels, marginals, sinkhorn
from volmorph.kernels.transport.gibbs import Form, Gibbs, Matrix
from volmorph.transport import GridCost, build_cost_matrix
from volmorph.transport import sinkhorn as solve

GRID = histograms(2, 3, 4), histograms(2, 3, 4, seed=1), GridCost((3, 4))


@pytest.fixture(params=["harness", pytest.param("cupy", marks=pytest.mark.gpu)])
def device(request):
    """A CUDA back end, beside which host arrays stay on the CPU."""
    request.getfixturevalue(request.param)
    with volmorph.config.set(device="cpu"):
        yield Backend(request.param)


@pytest.mark.parametrize("log_space", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_long_runs_replay_a_graph(harness, monkeypatch, log_space):
    def run(iterations):
        return solved(Backend("harness"), *GRID, 0.1, iterations, 0, log_space, return_plan=True)

    run(19)
    assert harness.replays == 0
    replayed = run(43)
    assert (harness.replays, replayed.iterations.tolist()) == (3, [43, 43])
    monkeypatch.setattr(kernels, "recorded", lambda calls: calls)
    assert_identical(replayed, ..., run(43))


def test_an_iteration_is_two_launches_whatever_the_batch(harness):
    def launches(pairs, iterations):
        harness.launched.clear()
        solved(Backend("harness"), histograms(pairs, 5), histograms(1, 5), np.eye(5), 1, iterations, 0)
        return len(harness.launched)

    assert launches(20, 5) == launches(1, 5) == launches(1, 2) + 6


def test_a_capture_runs_nothing_until_it_is_replayed(harness):
    x, out = harness.xp.ones((1, 3)), harness.xp.zeros(1)
    kernel = specialise("marginals.cu", "totals", x.dtype)
    replay = harness.capture(lambda: harness.launch(kernel, 1, (256,), (x, out, np.int64(3))))
    x += 1
    assert out.tolist() == [0]
    replay()
    assert out.tolist() == [6]


@pytest.mark.parametrize(
    "fault",
    [
        lambda gpu, x: gpu.synchronize(),
        lambda gpu, x: gpu.xp.empty(1, "f4"),
        lambda gpu, x: gpu.xp.zeros(1),
        lambda gpu, x: gpu.upload(np.zeros(1)),
        lambda gpu, x: gpu.download(x),
        lambda gpu, x: bool(x),
        lambda gpu, x: x + 1,
    ],
)
def test_the_harness_refuses_what_a_graph_cannot_hold(harness, fault):
    x = harness.xp.ones(1)
    with pytest.raises(AssertionError, match="during a capture"):
        harness.capture(lambda: fault(harness, x))
    fault(harness, x)


def test_a_solve_has_few_launches_besides_its_iterations_and_waits_four_times(harness):
    cost = build_cost_matrix(5)
    arrays = (Backend("harness").put(x) for x in (histograms(2, 5), histograms(2, 5, seed=1), cost))
    solve(*arrays, 1, 60, 0)
    assert len(harness.launched) <= 2 * 60 + 6 + 11
    assert harness.downloads == 4


def test_underflow_ends_a_long_run_that_has_no_threshold(harness, monkeypatch):
    monkeypatch.setattr("volmorph.kernels.transport.sinkhorn._RARE_POLL", 2)
    with pytest.raises(ValueError, match="no plan joins"):
        solved(Backend("harness"), [1, 0], [0, 1], [[0, np.inf], [np.inf, 0]], 1, 10**5, 0, True)
    assert harness.replays == 1


@pytest.mark.parametrize(
    ("dtype", "pairs", "bins"),
    [
        ("f4", 67, (33, 130)),
        ("f8", 66, (70, 290)),
        ("f4", 3, (330, 120)),
        ("f8", 2, GridCost((35, 66))),
        pytest.param("f4", 130, (545, 257), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_matrix_product_gives_the_bits_of_a_small_batch(device, monkeypatch, dtype, pairs, bins):
    if isinstance(bins, GridCost):
        a, b, cost, epsilon = histograms(pairs, *bins.shape), histograms(pairs, *bins.shape, seed=1), bins, 90
    else:
        (a, b, cost), epsilon = problem(pairs, *bins, empty=0.2), 0.2

    def run(tiled):
        monkeypatch.setattr(sinkhorn, "_is_worth_a_product", lambda *_: tiled)
        return vars(solved(device, a.astype(dtype), b.astype(dtype), cost, epsilon, 2, 0))

    tiled = run(True)
    np.testing.assert_equal(tiled, run(False))
    expected = solved(Backend("cpu"), a.astype(dtype), b.astype(dtype), cost, epsilon, 2, 0)
    assert_allclose(tiled["cost"], expected.cost, 1e-5 if dtype == "f4" else 1e-12)


def test_a_matrix_product_leaves_stopped_pairs_and_notices_underflow(device, monkeypatch):
    """The whole first tile converges at once, and one pair of the second needs the log domain."""
    a, b, cost = problem(67, 3, 3)
    a[:64] = b[:64] = a[65] = b[65] = [0, 1, 0]
    a[:, 0], b[:, 0], cost[0, 1:] = 0, 0, 900
    a[66], b[66] = [1, 0, 0], [0, 1, 0]
    a, b = a / a.sum(axis=1, keepdims=True), b / b.sum(axis=1, keepdims=True)
    cost[1:, 1:] = [[0, 0.9], [0.9, 0]]
    a[64], b[64] = [0, 0.5, 0.5], [0, 0.6, 0.4]
    plain = solved(device, a, b, cost, 0.2, 90, 1e-5)
    assert (plain.iterations[:64].max(), plain.log_space.sum()) == (10, 1)
    assert plain.iterations[64] > 10
    monkeypatch.setattr(sinkhorn, "_is_worth_a_product", lambda *_: True)
    np.testing.assert_equal(vars(solved(device, a, b, cost, 0.2, 90, 1e-5)), vars(plain))


@pytest.mark.parametrize(("pairs", "expected"), [(16, False), (256, False), (1024, True), (5000, True)])
def test_large_batches_take_the_matrix_product(harness, monkeypatch, pairs, expected):
    monkeypatch.setattr(harness, "multiprocessors", 132)
    monkeypatch.setattr(harness, "launch", lambda kernel, *_: harness.launched.append(kernel.name))
    x = harness.xp.empty((pairs, 1024), "f4")
    kernels.contract(Matrix(harness.xp.empty((32, 1024, 32), "f4"), 1024, 1024, Form(False, True)), x, x, x)
    assert harness.launched[0].startswith("product") == expected


@pytest.mark.parametrize(("dtype", "log_space"), [("f4", False), ("f8", True)])
def test_a_pair_whose_bins_take_several_thread_blocks(device, monkeypatch, dtype, log_space):
    monkeypatch.setattr(marginals, "PART", 256)
    a, b, cost = (x.astype(dtype) for x in problem(2, 530, 7, empty=0.2))
    a, b = a * 3, b * 3
    found = solved(device, a, b, cost, 0.3, 12, 1e-4, log_space, return_plan=True)
    expected = solved(Backend("cpu"), a, b, cost, 0.3, 12, 1e-4, log_space, return_plan=True)
    tolerance = 1e-5 if dtype == "f4" else 1e-12
    for name, value in vars(expected).items():
        assert_allclose(getattr(found, name), value, tolerance, tolerance * (name != "plan"), err_msg=name)
    unfinished = [solved(on, a, b, cost, 0.03, 1, 0, log_space).error for on in (device, Backend("cpu"))]
    assert_allclose(*unfinished, 10 * tolerance)
    a[1, 300] = -2
    with pytest.raises(ValueError, match=r"a of pair \[1\] holds a negative mass, -2"):
        solved(device, a, b, cost)


@given(rng=generators)
def test_the_kernel_of_any_matrix(device, rng):
    shape = choose(rng, [(n := int(rng.integers(1, 100)), n), rng.integers(1, 100, 2)])
    cost = rng.integers(1, 120, shape).astype(choose(rng, ["u1", "i8", "f2", "f4", "f8"]))
    if len(cost) == len(cost.T) and rng.random() < 0.8:
        cost = np.minimum(cost, cost.T)
    cell = tuple(rng.integers(cost.shape))
    cost[cell] = choose(rng, [cost[cell], 0, np.inf, np.nan][: 4 if cost.dtype.kind == "f" else 2])
    view = choose(rng, [lambda x: x, lambda x: x.T, lambda x: x[::-1, ::-1]])
    cost, term = view(cost), view(device.put(cost))
    np.testing.assert_equal(kernels.survey(term), (cost.min(), np.array_equal(cost, cost.T)))
    if np.isfinite(cost.min()):
        gibbs, priced = Gibbs([], float(cost.min()), choose(rng, [0.1, 7.0]), False), rng.random() < 0.5
        form = choose(rng, [Form(False, True), Form(False, False), Form(True, False)])
        with np.errstate(all="ignore"):
            ours, theirs = (
                np.concatenate(list(panels), axis=1)
                for panels in (
                    device.get(gibbs.matrix(term, form, priced).panels),
                    gibbs.matrix(cost, form, priced).panels,
                )
            )
        expected = np.full(ours.shape, form.zero, form.dtype)
        expected[: len(cost), : len(cost.T)] = theirs[:, : len(cost.T)]
        assert_allclose(ours, expected, 1e-6 if form.single else 1e-12, strict=True)
