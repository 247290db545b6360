import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from tests.transport.problems import assert_identical, histograms, problem
from volmorph.transport import GridCost, build_cost_matrix, sinkhorn


def leaves(*arrays):
    return [torch.tensor(x, requires_grad=True) for x in arrays]


@pytest.fixture(params=["cpu", "harness"])
def kernels(request):
    """Under the harness, tensors on the CPU are taken to the CUDA kernels and back."""
    return request.param == "cpu" or request.getfixturevalue("harness")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tensors_give_tensors(kernels, dtype):
    a, b, cost = (x.astype(dtype) for x in problem(2, 5, 4))
    for given in ((torch.tensor(a[0]), b[0], cost), (a, torch.tensor(b), torch.tensor(cost.T.copy()).T)):
        found = sinkhorn(*given, return_plan=True)
        assert all(isinstance(x, torch.Tensor) and not x.requires_grad for x in vars(found).values())
        assert found.objective.numpy().dtype == dtype
        assert_identical(found, ..., sinkhorn(*map(np.asarray, given), return_plan=True))
    matrix = build_cost_matrix(2, like=torch.tensor(a))
    assert (matrix.numpy().dtype, matrix.tolist()) == (dtype, [[0, 1], [1, 0]])


@pytest.mark.parametrize("log_space", [False, True])
def test_the_objective_passes_finite_differences(kernels, log_space):
    """One entry at a time, so that the masses change too; `b` serves both pairs."""
    a, b, cost = problem(2, 4, 3)

    def objective(*given):
        return sinkhorn(*given, 0.5, threshold=1e-13, log_space=log_space).objective

    given = leaves(3 * a, 3 * b[0], cost + 2)
    assert torch.autograd.gradcheck(objective, given, atol=1e-8, rtol=1e-7, fast_mode=kernels is not True)


@pytest.mark.parametrize("log_space", [False, True])
def test_a_grid_passes_finite_differences(log_space):
    def objective(a, b):
        return sinkhorn(a, b, GridCost((2, 3), (1, 0.5)), threshold=1e-13, log_space=log_space).objective

    given = leaves(histograms(1, 2, 3)[0], histograms(2, 2, 3))
    assert torch.autograd.gradcheck(objective, given, atol=1e-8, rtol=1e-7)


def test_the_gradient_of_an_empty_bin_is_the_price_of_filling_it():
    (a,), (b,), cost = problem(1, 4, 5)
    a[:2], step = (a[0] + a[1], 0), 1e-7 * np.array([-1, 1, 0, 0])
    (leaf,) = leaves(a)
    sinkhorn(leaf, b, cost, 0.2, threshold=1e-14).objective.backward()
    before, after = (sinkhorn(x, b, cost, 0.2, threshold=1e-14).objective for x in (a, a + step))
    assert leaf.grad.numpy() @ step == pytest.approx(after - before, rel=1e-5)


def test_float32_gradients_are_the_potentials_and_the_plan(monkeypatch):
    monkeypatch.setattr("volmorph.transport.gradient.STRIP", 1)
    a, b, cost = problem(2, 4, 5, empty=0.3)
    a[:, 0], a[:, 3], cost[3] = a[:, 0] + a[:, 3], 0, np.inf
    a, b, cost = leaves(*(x.astype("f4") for x in (a, b, cost)))
    found = sinkhorn(a, b, cost, 0.2, return_plan=True)
    (2 * found.objective[1]).backward()
    assert a.grad.tolist() == [[0] * 4, (2 * found.f[1]).tolist()]
    assert b.grad.tolist() == [[0] * 5, (2 * found.g[1]).tolist()]
    assert_allclose(cost.grad, 2 * found.plan[1].detach(), 1e-6)


@pytest.mark.parametrize("name", ["cost", "f", "g", "plan"])
def test_no_gradient_is_lost_silently(name):
    found = sinkhorn(*leaves(*problem(2, 3, 3)), return_plan=True)
    with pytest.raises(RuntimeError, match=f"no gradient for its result's {name}; .*objective"):
        (found.objective.sum() + getattr(found, name).sum()).backward()


def test_what_else_is_refused():
    a, b, cost = leaves(*problem(1, 3, 3))
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(sinkhorn(a, b, cost).objective, a, create_graph=True)
    with pytest.raises(ValueError, match="epsilon requires a gradient"):
        sinkhorn(a, b, cost, *leaves(1.0))
    with pytest.raises(ValueError, match="a is on cpu, b is on meta"):
        sinkhorn(a, b.to("meta"), cost)
    with pytest.warns(RuntimeWarning, match="1 of 1 pairs"):
        sinkhorn(a, b, cost, 0.01, 1)


@pytest.mark.card
@pytest.mark.usefixtures("cupy")
@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no CUDA")
def test_tensors_on_a_gpu_and_a_side_stream():
    a, b, cost = problem(3, 200, 150)
    with torch.cuda.stream(torch.cuda.Stream()):
        leaf = torch.tensor(a, device="cuda", requires_grad=True)
        found = sinkhorn(leaf, b, cost, 0.01, 100, 0)
        found.objective.sum().backward()
        assert found.cost.device == leaf.device
        assert_allclose(leaf.grad.cpu(), sinkhorn(a, b, cost, 0.01, 100, 0).f, atol=1e-12)
