"""Gradients agree with finite differences and with kornia's, on both back ends."""

from functools import partial

import kornia.morphology as peer
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck

from volmorph.compat import kornia as ours

LOCAL = ["dilation", "erosion", "opening", "closing", "gradient", "top_hat", "bottom_hat"]
BORDERS = ["geodesic", "constant", "reflect", "replicate", "circular"]
KERNEL = torch.tensor([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]], dtype=torch.bool)
ONE_WAY = torch.tensor([[0, 0, 1], [1, 0, 0], [0, 1, 1]])


@pytest.fixture(params=["cpu", "harness", pytest.param("cupy", marks=pytest.mark.card)])
def backend(backend):
    return backend


@pytest.fixture
def noise(backend):
    """Tensors that require a gradient. The harness takes those on the CPU, by the `device` setting."""
    if backend.name == "cupy" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    rng = np.random.default_rng(0)

    def make(*shape, dtype=torch.float64, levels=None):
        values = rng.standard_normal(shape) if levels is None else rng.integers(levels, size=shape)
        device = "cuda" if backend.name == "cupy" else "cpu"
        return torch.tensor(values, dtype=dtype, device=device, requires_grad=True)

    return make


def assert_like_kornia(name, weights, inputs, call):
    results = [call(getattr(module, name)) for module in (ours, peer)]
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(*(torch.autograd.grad(result, inputs, weights) for result in results))


@pytest.mark.parametrize("border", BORDERS)
def test_finite_differences(noise, border):
    for name in LOCAL:

        def function(x, heights, name=name):
            return getattr(ours, name)(x, KERNEL, heights, [0, 2], border, 0.4).nan_to_num(0, 0, 0)

        assert gradcheck(function, (noise(2, 1, 4, 5), noise(3, 4)), fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("border", BORDERS)
def test_finite_differences_in_three_dimensions(noise, border):
    kernel = torch.stack([KERNEL[:, :2], KERNEL[:, 2:]])

    def function(x, heights):
        return ours.gradient(x, kernel, heights, border_type=border, border_value=0.4).nan_to_num(0, 0, 0)

    assert gradcheck(function, (noise(1, 1, 3, 3, 3), noise(2, 3, 2)), nondet_tol=1e-12)
    x, heights = noise(2, 1, 4, 11, 35), noise(2, 3, 2)
    with torch.no_grad():
        expected = function(x, heights)
    assert torch.equal(function(x, heights), expected)
    assert gradcheck(function, (x, heights), eps=1e-7, fast_mode=True, nondet_tol=1e-9)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("levels", [None, 3], ids=["distinct", "tied"])
def test_like_kornia_even_in_ties(noise, border, levels):
    x, heights = (noise(*shape, dtype=torch.float32, levels=levels) for shape in ((2, 2, 14, 37), (3, 4)))
    weights, kernel = noise(*x.shape, dtype=torch.float32, levels=9), KERNEL.to(x.device)
    options = {"border_type": border, "border_value": 1.0}
    for name in LOCAL:
        assert_like_kornia(name, weights, [x, heights], lambda f: f(x, kernel, heights, **options))
    assert_like_kornia("closing", weights, [x], lambda f: f(x, kernel, origin=[2, 0], **options))
    assert_like_kornia("opening", weights, [heights], lambda f: f(x.detach(), kernel, heights, **options))


def test_the_first_in_fortran_order_wins_a_tie_and_nan_wins_all(noise):
    x = noise(1, 1, 3, 3, levels=1)
    for function in (ours.dilation, ours.erosion):
        (found,) = torch.autograd.grad(
            function(x, np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]]))[0, 0, 1, 1], x
        )
        assert found[0, 0].tolist() == [[0, 0, 0], [1, 0, 0], [0, 0, 0]]
        with_nan = x + x.new_tensor([[0, 0, np.nan], [0, 0, 9], [-9, np.nan, 0]])
        (found,) = torch.autograd.grad(function(with_nan, torch.ones(3, 3))[0, 0, 1, 1], x)
        assert found[0, 0].tolist() == [[0, 0, 0], [0, 0, 0], [0, 1, 0]]


def test_nothing_flows_from_an_empty_window_or_into_the_constant(noise):
    x, heights = noise(1, 1, 1, 3), noise(1, 3)
    for border, uses in (("geodesic", 2), ("constant", 3)):
        result = ours.erosion(x, torch.tensor([[0, 0, 1]]), heights, border_type=border)
        found = torch.autograd.grad(result.sum(), [x, heights])
        assert [each.ravel().tolist() for each in found] == [[0, 1, 1], [0, 0, -uses]]
    for image, kernel in ((x, torch.zeros(1, 3)), (x[:0], torch.ones(1, 3))):
        result = ours.dilation(image, kernel, heights)
        assert (result == -np.inf).all()
        assert not any(each.any() for each in torch.autograd.grad(result.sum(), [x, heights]))
    assert torch.autograd.grad(ours.reconstruction(x[:0], x[:0]).sum(), x)[0].tolist() == [[[[0, 0, 0]]]]


def test_the_harness_runs_the_cuda_kernel(harness):
    ours.opening(torch.rand(2, 3, 4, 5, requires_grad=True), KERNEL).sum().backward()
    assert [kernel.file for kernel in harness.launched] == ["arg_extremum.cu"] * 2


def test_what_is_kept_does_not_grow_with_the_kernel_or_the_steps():
    x = torch.rand(2, 1, 30, 30, requires_grad=True)

    def kept(function, *arguments, **options):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes) or t, lambda t: t):
            function(x, *arguments, **options)
        return sum(sizes) / x.numel()

    assert kept(ours.dilation, torch.ones(25, 25)) == 4
    assert kept(ours.dilation, torch.ones(25, 25), torch.rand(25, 25, requires_grad=True)) == 8
    assert (
        kept(ours.reconstruction, x + 1, num_iters=1) == kept(ours.reconstruction, x + 1, num_iters=50) == 16
    )


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_second_and_forward_derivatives(noise):
    x, heights = noise(1, 1, 4, 4), noise(3, 4)
    assert gradgradcheck(
        lambda x, h: ours.closing(x, KERNEL, h, border_type="reflect") ** 2,
        (x, heights),
        fast_mode=True,
        nondet_tol=1e-12,
    )
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(each, noise(*each.shape).detach()) for each in (x, heights)]
        results = (m.top_hat(duals[0], KERNEL.to(x.device), duals[1], None, "constant") for m in (ours, peer))
        torch.testing.assert_close(*(forward_ad.unpack_dual(result).tangent for result in results))


def test_the_input_and_the_result_may_change_before_the_backward_pass():
    x = torch.rand(1, 1, 5, 5, requires_grad=True)
    (expected,) = torch.autograd.grad(2 * peer.dilation(x, KERNEL).sum(), x)
    copy = x.clone()
    result = ours.dilation(copy, KERNEL).mul_(2)
    copy.zero_()
    assert torch.equal(torch.autograd.grad(result.sum(), x)[0], expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gradients_have_the_dtype_of_their_input(dtype):
    x, heights = (
        torch.rand(1, 1, 5, 5).to(dtype).requires_grad_(),
        torch.rand(3, 4).to(dtype).requires_grad_(),
    )
    found = torch.autograd.grad(ours.dilation(x, KERNEL, heights).sum(), [x, heights])
    assert [(each.dtype, each.sum()) for each in found] == [(dtype, 25)] * 2


@pytest.mark.parametrize("method", ["dilation", "erosion"])
@pytest.mark.parametrize(("kernel", "num_iters"), [(None, None), (None, 2), (ONE_WAY, None), (ONE_WAY, 0)])
def test_reconstruction(noise, method, kernel, num_iters):
    options = {"method": method, "num_iters": num_iters}
    shift = -1.5 if method == "dilation" else 1.5

    def function(seed, mask, reconstruction=ours.reconstruction):
        return reconstruction(
            seed + shift, mask, None if kernel is None else kernel.to(seed.device), **options
        )

    for dtype in (torch.float32, torch.float64):
        seed, mask, weights = (noise(2, 1, 6, 7, dtype=dtype) for _ in range(3))
        assert_like_kornia("reconstruction", weights, [seed, mask], partial(function, seed, mask))
    assert gradcheck(function, (seed, mask), fast_mode=True, nondet_tol=1e-12)


def test_opening_by_reconstruction_where_the_seed_ties_with_the_mask(noise):
    def function(x):
        return ours.reconstruction(ours.erosion(x, torch.ones(2, 2, 2)), x)

    assert gradcheck(function, noise(1, 2, 3, 4, 4), fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_ties_in_a_reconstruction(dtype):
    seed = torch.tensor([[[[2, 0, 2, 0, 0, 0, 2, 0, -0.0]]]], dtype=dtype, requires_grad=True)
    mask = torch.tensor([[[[5, 5, 5, 2, 5, 0, 5, 5, -1]]]], dtype=dtype, requires_grad=True)
    result = ours.reconstruction(seed, mask)
    assert result.ravel().tolist() == [2, 2, 2, 2, 2, 0, 2, 2, -1]
    found = [each.ravel().tolist() for each in torch.autograd.grad(result.sum(), [seed, mask])]
    assert found == [[1, 0, 3, 0, 0, 0, 2, 0, 0], [0, 0, 0, 1, 0, 1, 0, 0, 1]]
