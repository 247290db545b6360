import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from scipy import ndimage

import volmorph
from tests.cases import assert_same
from volmorph import tensors
from volmorph.compat import kornia
from volmorph.ops import catalogue
from volmorph.ops.core import examples, gives, roles
from volmorph.transport import GridCost, build_cost_matrix, sinkhorn

torch = pytest.importorskip("torch")

X = np.random.default_rng(0).integers(0, 4, (3, 9, 10)).astype("u2")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.card)])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return request.param


@pytest.mark.parametrize("name", catalogue.steps(gives.Voxels))
def test_every_operator_gives_a_tensor_on_the_same_device(device, name):
    operator = catalogue.steps()[name]
    arguments = examples.arguments_of(operator, operator.examples[0], examples.sample(X.shape))
    volumes = operator.having(roles.Input).keys() & arguments.keys()
    found = operator.call(**arguments | {key: torch.from_numpy(arguments[key]).to(device) for key in volumes})
    assert found.device.type == device
    with volmorph.config.set(device="cpu"):
        assert_same(found.cpu().numpy(), operator.call(**arguments))


def test_summaries_and_pairs(device):
    x = torch.from_numpy(X.astype("i4")).to(device)
    labels, count = volmorph.label(x > 2)
    assert (labels.cpu().tolist(), count) == (ndimage.label(X > 2)[0].tolist(), ndimage.label(X > 2)[1])
    counts, edges = volmorph.histogram(x, 4)
    assert (counts.device, counts.tolist()) == (x.device, np.bincount(X.ravel()).tolist())
    assert volmorph.threshold_otsu(x) == volmorph.threshold_otsu(X)
    assert volmorph.multi_threshold_otsu(hist=(counts, edges)) == volmorph.multi_threshold_otsu(X, num_bins=4)
    assert volmorph.measure(labels, x)["intensity_max"].tolist() == [3] * count
    assert volmorph.class_statistics(x, 1).counts.device == x.device
    assert torch.equal(volmorph.map_windows(lambda block: -block, x, 1), -x)


def test_views_elements_and_outputs(device):
    x = torch.from_numpy(X.astype("f4")).to(device).permute(2, 0, 1)[::2].expand(2, -1, -1, -1)
    out, element = torch.empty(x.shape, device=device), torch.eye(3, device=device)
    version = out._version
    assert volmorph.grey_dilation(x, footprint=element, output=out, axes=(1, 3)) is out
    assert out._version > version
    assert_same(out.cpu().numpy(), ndimage.grey_dilation(x.cpu().numpy(), footprint=np.eye(3), axes=(1, 3)))
    assert volmorph.grey_erosion(x, 3, output=torch.float64).dtype == torch.float64


def test_nothing_is_copied_on_the_way(device):
    x = torch.zeros(4, 6, device=device)[:, 1::2]
    with tensors.in_stream_of(x):
        back = tensors.to_tensor(tensors.to_array(x, "x"))
    assert (back.data_ptr(), back.stride()) == (x.data_ptr(), x.stride())


def test_a_gradient_is_never_lost_silently(tmp_path):
    x, plain = torch.rand(5, 5, requires_grad=True), torch.rand(5, 5)
    for call in (
        lambda: volmorph.grey_dilation(x, 3),
        lambda: volmorph.grey_dilation(plain, structure=x),
        lambda: volmorph.grey_dilation(plain, 3, output=x),
        lambda: volmorph.distance_transform_edt(x),
    ):
        with pytest.raises(ValueError, match=r"requires a gradient.*detach"):
            call()
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(ValueError, match="requires a gradient"):
        volmorph.grey_dilation(forward.make_dual(plain, plain), 3)
    with torch.no_grad():
        assert torch.equal(volmorph.grey_dilation(x, 3), volmorph.grey_dilation(x.detach(), 3))


@pytest.mark.slow
def test_a_compiled_step_gives_the_same_loss_and_gradient():
    def step(x):
        y = kornia.opening(volmorph.erase(x * 2, [1, 2], 2, 0.5), torch.ones(3, 3))
        y = kornia.reconstruction(volmorph.erase_region(y, 1, 2, 0), x, num_iters=1)
        a = (y + volmorph.grey_dilation(x.detach(), 3, axes=(2, 3))).flatten(1).softmax(1)
        dense = sinkhorn(a, a.flip(0), build_cost_matrix(20, like=a), 9).objective
        return (dense + sinkhorn(a, a.flip(0), GridCost(20), 99).objective).sum()

    x = torch.rand(2, 1, 4, 5, requires_grad=True)
    found, expected = torch.compile(step, backend="eager")(x), step(x)
    assert found == expected
    assert torch.equal(*(torch.autograd.grad(loss, x)[0] for loss in (found, expected)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda x: volmorph.grey_dilation(x, 3),
        lambda x: volmorph.erase(x, [1, 1], 2, 0),
        lambda x: kornia.dilation(x, np.ones((3, 3), bool)),
    ],
)
def test_a_trace_does_not_take_a_result_for_a_constant(call):
    with pytest.raises(RuntimeError, match="being traced"):
        torch.jit.trace(lambda x: x + call(x), torch.rand(1, 1, 4, 4))


def test_numbers_may_be_tensors_anywhere_in_an_argument(device):
    x, two = torch.rand(1, 2, 4, 5, device=device), torch.tensor(2, device=device)
    expected = volmorph.erase(x, [[1, 2]], 2, [0, 2], channel_axis=1)
    assert torch.equal(volmorph.erase(x, [[1, two]], two, [0, two], channel_axis=1), expected)
    assert torch.equal(volmorph.erase_region(x, (1, two), 2, [[[0]], [[two]]]), expected)
    assert torch.equal(kornia.reconstruction(x, x, num_iters=two), x)
    assert GridCost(two.expand(2), [1, two]) == GridCost((2, 2), (1, 2))
    assert sinkhorn([1], [1], [[3]], two).cost == 3
    learnt = torch.ones((), requires_grad=True)
    with pytest.raises(ValueError, match=r"values\[1\] requires a gradient"):
        volmorph.erase(x, [[1, 2]], 2, [0, learnt], channel_axis=1)
    with pytest.raises(ValueError, match="epsilon requires a gradient"):
        sinkhorn([1], [1], [[3]], learnt)
    with pytest.raises(ValueError, match=r"spacing\[0\] requires a gradient"):
        GridCost(4, [learnt])


def test_a_tensor_is_saved(tmp_path):
    assert_same(np.asarray(volmorph.save(torch.from_numpy(X), tmp_path / "x.zarr")), X)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(3, dtype=torch.bfloat16), r"bfloat16.*\.float\(\)"),
        (lambda: torch.ones(3, device="meta"), "on meta"),
        (lambda: torch.eye(3).to_sparse(), "dense"),
    ],
)
def test_tensors_that_cannot_be_shared(make, message):
    with pytest.raises(TypeError, match=message):
        volmorph.grey_erosion(make(), 3)


def test_kernels_are_launched_on_torchs_stream():
    on_gpu = mock.Mock(spec=torch.Tensor, is_cuda=True, device=torch.device("cuda", 1))
    with (
        mock.patch("torch.cuda.current_stream") as current,
        mock.patch("torch.cuda.is_current_stream_capturing", side_effect=[False, True]),
        mock.patch.object(tensors, "gpu") as gpu,
    ):
        tensors.in_stream_of(X, on_gpu)
        with pytest.raises(RuntimeError, match="CUDA graph"):
            tensors.in_stream_of(on_gpu)
    current.assert_called_once_with(on_gpu.device)
    gpu().foreign_stream.assert_called_once_with(1, current())


def test_cupy_arrays_beside_a_cuda_tensor_join_its_stream_and_share_its_gpu(pretend, cupy):
    on_gpu = mock.Mock(spec=torch.Tensor, is_cuda=True, device=torch.device("cuda", 1))
    with cupy.cuda.Device(1):
        beside = cupy.zeros(1)
    with (
        mock.patch("torch.cuda.current_stream") as current,
        mock.patch("torch.cuda.is_current_stream_capturing", return_value=False),
        mock.patch.object(tensors, "gpu") as gpu,
    ):
        tensors.in_stream_of(on_gpu, beside)
        with pytest.raises(ValueError, match="several GPUs, cuda:0, cuda:1"):
            tensors.in_stream_of(on_gpu, cupy.zeros(1))
    gpu().joined_stream.assert_called_once_with(1, current())


@pytest.mark.card
def test_work_is_ordered_on_a_side_stream(cupy):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(2048, 2048, device="cuda")
        torch.cuda._sleep(10**8)
        x[5, 5] = 1
        assert volmorph.grey_dilation(x, 3).sum().item() == 9


def test_the_package_does_not_load_torch():
    code = "import sys; from volmorph import *; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
