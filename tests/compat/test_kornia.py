"""Results, dtypes and errors are kornia's own."""

import inspect
import subprocess
import sys
from unittest import mock

import dask.array as da
import kornia.morphology as peer
import numpy as np
import pytest
import torch
from kornia.core.exceptions import BaseError
from scipy import ndimage

import volmorph
from tests.cases import assert_every_way, assert_same, by_windows, choose, stored, volume_of
from volmorph.calibration import Calibration
from volmorph.compat import kornia as ours
from volmorph.graph.passes.rounds import until_stable

LOCAL = ["dilation", "erosion", "opening", "closing", "gradient", "top_hat", "bottom_hat"]
MODES = {"constant": "constant", "reflect": "mirror", "replicate": "nearest", "circular": "wrap"}
BORDERS = ["geodesic", *MODES]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
X = torch.from_numpy(np.random.default_rng(0).standard_normal((2, 2, 6, 7), np.float32))
BOX = torch.ones(3, 3)
ONE_WAY = np.array([[0, 0, 1], [1, 0, 0], [0, 1, 1]])


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def as_tensors(arguments):
    return {key: torch.from_numpy(x) if isinstance(x, np.ndarray) else x for key, x in arguments.items()}


@pytest.mark.parametrize("name", [*LOCAL, "reconstruction"])
def test_signatures(name):
    found, expected = (inspect.signature(getattr(module, name)).parameters for module in (ours, peer))
    assert [(p.name, p.kind, p.default) for p in found.values()] == [
        (p.name, p.kind, p.default) for p in expected.values()
    ]
    assert ours.__all__ == peer.morphology.__all__


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("name", LOCAL)
def test_random_kernels_origins_and_heights(name, border):
    rng = np.random.default_rng([LOCAL.index(name), BORDERS.index(border)])
    for _ in range(12):
        x = rng.standard_normal((2, 2, *rng.integers(5, 20, 2)), np.float32)
        x.flat[rng.integers(x.size, size=3)] = choose(rng, [0, [np.nan, np.inf, -np.inf]])
        shape = rng.integers(1, 6, 2)
        arguments = as_tensors(
            {
                "tensor": x,
                "kernel": (rng.random(shape) < choose(rng, [0.2, 0.6, 1])) * np.float32(-2),
                "structuring_element": choose(rng, [None, rng.standard_normal(shape, np.float32)]),
                "origin": choose(rng, [None, rng.integers(shape).tolist()]),
                "border_type": border,
                "border_value": 0.3,
            }
        )
        assert_equal(getattr(ours, name)(**arguments), getattr(peer, name)(**arguments))


@pytest.mark.parametrize("border", BORDERS)
def test_arrays_in_any_chunks(backend, border):
    rng = np.random.default_rng(BORDERS.index(border))
    x, kernel = rng.standard_normal((2, 1, 9, 8), np.float32), np.array([[1, 0, 1, 1], [0, 1, 1, 0]], bool)
    for turn, name in enumerate(LOCAL):
        heights = rng.standard_normal(kernel.shape, np.float32) if turn % 2 else None
        arguments = {
            "kernel": kernel,
            "structuring_element": heights,
            "origin": [0, 3],
            "border_type": border,
        }
        expected = getattr(peer, name)(torch.from_numpy(x), **as_tensors(arguments)).numpy()
        assert_every_way(backend, getattr(ours, name), x, (2, 1, 5, 3), expected, **arguments)


@pytest.mark.parametrize("image", FLOATS)
@pytest.mark.parametrize("other", [*FLOATS, torch.bool, torch.uint8, torch.int64])
def test_dtypes_and_their_rounding(image, other):
    x, heights = X.to(image), (3 * X[0, 0, :2, :3].abs()).to(other)
    for arguments in ((BOX.to(other),), (torch.ones(2, 3, dtype=torch.float64), heights)):
        for name in ("top_hat", "closing", "gradient"):
            options = {"border_type": "constant", "border_value": 0.1}
            expected = getattr(peer, name)(x, *arguments, **options)
            assert_equal(getattr(ours, name)(x, *arguments, **options), expected)
            tracked = getattr(ours, name)(x.clone().requires_grad_(), *arguments, **options)
            assert_equal(tracked.detach(), expected)
            if torch.bfloat16 not in (image, other):
                arrays = (each.numpy() for each in (x, *arguments))
                assert_same(getattr(ours, name)(*arrays, **options), expected.numpy())


@pytest.mark.parametrize("border", MODES)
def test_three_dimensions(backend, border):
    rng = np.random.default_rng(1)
    x, kernel = rng.standard_normal((2, 1, 5, 6, 7), np.float32), rng.random((3, 2, 4)) < 0.6
    heights = rng.standard_normal(kernel.shape, np.float32)
    for name, function in (("dilation", ndimage.grey_dilation), ("opening", ndimage.grey_opening)):
        found = backend.call(getattr(ours, name), x, kernel, heights, [0, 1, 3], border, 0.5)
        options = {"mode": MODES[border], "cval": 0.5, "origin": [0, 0, -1, 0, 1]}
        assert_same(found, function(x, None, kernel[None, None], heights[None, None], **options))


def test_empty_windows_and_images(backend):
    x = np.array([[[[1, 2e6, -3e6]]]], np.float32)
    assert backend.call(ours.dilation, x, np.array([[0, 0, 1]])).ravel().tolist() == [-np.inf, 1, 2e6]
    assert backend.call(ours.erosion, x, np.array([[0, 0, 1]])).ravel().tolist() == [2e6, -3e6, np.inf]
    assert (backend.call(ours.dilation, x, np.zeros((2, 2)), border_type="constant") == -np.inf).all()
    assert backend.call(ours.top_hat, x[:0], np.ones((3, 3), bool)).shape == (0, 1, 1, 3)


def test_an_infinite_height_does_not_meet_the_geodesic_border():
    x, heights = X[:1, :1, :1, :3], torch.tensor([[np.inf, 0, 0]])
    assert peer.dilation(x, BOX[:1], heights)[..., -1].isnan()
    assert ours.dilation(x, BOX[:1], heights).ravel().tolist() == [np.inf, np.inf, x[..., 1:].max()]


@pytest.mark.parametrize("origin", [[-1, 1], [1, 4]])
def test_an_origin_outside_the_kernel_shifts(origin):
    for border in ("geodesic", "constant", "reflect", "replicate"):
        options = {"origin": origin, "border_type": border}
        assert_equal(ours.gradient(X, BOX, **options), peer.gradient(X, BOX, **options))
    rolled = ours.erosion(X, BOX, border_type="circular").roll([at - 1 for at in origin], (2, 3))
    assert_equal(ours.erosion(X, BOX, origin=origin, border_type="circular"), rolled)


def test_what_changes_no_result():
    for engine in ("auto", "unfold", "shift", "convolution"):
        assert_equal(ours.opening(X * 1e6, BOX, max_val=1, engine=engine), peer.opening(X * 1e6, BOX))
    assert_equal(ours.reconstruction(X - 1, X, check_every=99, engine="shift"), peer.reconstruction(X - 1, X))


def test_the_result_is_new_whatever_the_strides():
    x = X.clone().to(memory_format=torch.channels_last)[:, :, ::2]
    before = x.clone()
    for kernel in (BOX, BOX[:1, :1]):
        assert_equal(ours.dilation(x, kernel).add_(1), peer.dilation(before, kernel) + 1)
    assert_equal(x, before)
    assert_same(ours.erosion(X.numpy().astype(">f4"), BOX), peer.erosion(X, BOX).numpy())


def test_volumes_stay_lazy_and_calibrated(no_compute):
    plain = volmorph.Volume(volmorph.volume.node_of(stored(X.numpy(), (1, 2, 3, 4))))
    volume = volmorph.Volume(plain._node, Calibration.stated("tcyx", [1, 1, 2, 3]))
    with no_compute():
        results = [ours.closing(volume, BOX), ours.reconstruction(volume - 1, volume, ONE_WAY)]
        ours.reconstruction(volume.data, volume.data, ONE_WAY)
    assert [result.spacing for result in results] == [(1, 1, 2, 3)] * 2
    assert_same(np.asarray(results[0]), peer.closing(X, BOX).numpy())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tensor": X.tolist()}, "tensor is a list"),
        ({"tensor": X[0]}, "tensor has shape"),
        ({"tensor": X[None]}, "needs one of 3"),
        ({"tensor": X.int()}, "convert it to a float"),
        ({"tensor": X > 0}, "convert it to a float"),
        ({"kernel": [[1]]}, "kernel is a list"),
        ({"kernel": BOX[None]}, "needs one of 2"),
        ({"structuring_element": BOX[:2]}, "give it the kernel's"),
        ({"border_type": "mirror"}, "border_type='mirror'"),
        ({"engine": "fast"}, "engine='fast'"),
        ({"origin": 1}, "origin=1"),
        ({"origin": [0.5, 1]}, "origin"),
        ({"origin": [1, 99]}, "far outside"),
        ({"kernel": torch.ones(13, 1), "border_type": "reflect"}, "too far"),
        ({"kernel": torch.ones(8, 1), "origin": [0, 0], "border_type": "circular"}, "too far"),
        ({"border_type": "constant", "border_value": "a"}, "border_value"),
        ({"tensor": X.half(), "border_type": "constant", "border_value": 1e6}, "does not fit"),
    ],
)
def test_errors(changes, message):
    for name in LOCAL:
        arguments = {"tensor": X, "kernel": BOX} | changes
        with pytest.raises((TypeError, ValueError, RuntimeError)) as expected:
            getattr(peer, name)(**arguments)
        with pytest.raises(expected.type, match=message):
            getattr(ours, name)(**arguments)


def test_the_longest_kernels_that_kornia_takes():
    for length, border in ((11, "reflect"), (13, "circular"), (31, "replicate")):
        arguments = X, torch.eye(length)[:, :3], None, None, border
        assert_equal(ours.gradient(*arguments), peer.gradient(*arguments))


def test_errors_where_kornia_has_none_of_its_own():
    with pytest.raises(TypeError, match="max_val"):
        ours.dilation(X, BOX, max_val="much")
    with pytest.raises(ValueError, match="2 entries"):
        ours.dilation(X, BOX, origin=[1, 1, 1])
    with pytest.raises(ValueError, match="is empty"):
        ours.dilation(X, BOX[:0])
    with pytest.raises(ValueError, match="requires a gradient"):
        ours.dilation(X.numpy(), BOX, BOX.clone().requires_grad_())
    with pytest.raises(ValueError, match="border_value requires a gradient"):
        ours.dilation(X, BOX, border_type="constant", border_value=torch.ones((), requires_grad=True))


@pytest.mark.parametrize("method", ["dilation", "erosion"])
@pytest.mark.parametrize("num_iters", [None, 0, 1, 3, 40])
@pytest.mark.parametrize(
    "kernel", [None, np.array([[1, 0, 0, 0, 1]]), ONE_WAY], ids=["box", "gaps", "one way"]
)
def test_reconstruction(backend, method, num_iters, kernel):
    rng = np.random.default_rng(2)
    mask = rng.standard_normal((2, 1, 12, 14), np.float32)
    seed = np.where(rng.random(mask.shape) < 0.03, rng.standard_normal(mask.shape, np.float32) * 3, -9)
    seed = seed if method == "dilation" else -seed
    options = {"kernel": kernel, "method": method, "num_iters": num_iters}
    tensors = as_tensors({"seed": seed, "mask": mask, **options})
    expected = peer.reconstruction(**tensors).numpy()
    assert_same(backend.call(ours.reconstruction, seed, backend.put(mask), **options), expected)
    if backend.name == "cpu":
        assert_same(ours.reconstruction(**tensors).numpy(), expected)
        assert_same(by_windows(ours.reconstruction(volume_of(seed, (1, 1, 5, 6)), mask, **options)), expected)
        lazy = ours.reconstruction(da.from_array(seed, 7), da.from_array(mask, 5), **options)
        assert_same(lazy.compute(scheduler="sync"), expected)


def test_a_one_way_kernel_crosses_many_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("volmorph.graph.passes.write.default_chunks", lambda *_: (1, 1, 4, 8))
    monkeypatch.setattr("volmorph.graph.planning.block_shape._TASK_OVERHEAD", 0)
    mask = np.linspace(2, 1, 4 * 32, dtype="f4").reshape(1, 1, 4, 32)
    seed = np.zeros(mask.shape, "f2")
    seed[..., 5] = 9
    inputs = [volmorph.save(x, tmp_path / f"{k}.zarr", (1, 1, 4, 8)) for k, x in enumerate((seed, mask))]
    with (
        volmorph.config.set(block_memory=1500),
        mock.patch.object(until_stable, "stage", wraps=until_stable.stage) as staged,
    ):
        saved = volmorph.save(ours.reconstruction(*inputs, np.array([[0, 0, 1]])), tmp_path / "out.zarr")
    assert_same(np.asarray(saved), mask * (np.arange(32) >= 5))
    assert staged.call_count > 3


def test_reconstruction_in_three_dimensions_and_without_end():
    rng = np.random.default_rng(3)
    mask = rng.standard_normal((1, 2, 4, 5, 6), np.float32)
    expected = np.stack([volmorph.reconstruction(x - 1, x) for x in mask[0]])[None]
    for num_iters in (None, 10**12):
        assert_same(ours.reconstruction(mask - 1, mask, num_iters=num_iters), expected)


@pytest.mark.parametrize("tracked", [False, True])
def test_reconstruction_of_other_dtypes_and_nan(tracked):
    for first, second in ((torch.float16,) * 2, (torch.bfloat16,) * 2, FLOATS[:2], FLOATS[2:]):
        seed, mask = (X - 1).to(first).requires_grad_(tracked), X.to(second)
        for num_iters in (None, 0, 2):
            options = {"kernel": BOX.double(), "num_iters": num_iters}
            assert_equal(
                ours.reconstruction(seed, mask, **options), peer.reconstruction(seed, mask, **options)
            )
    mask = X.clone()
    mask[0, 0, 0, 0] = np.nan
    seed = (X - 1).requires_grad_(tracked)
    assert_equal(ours.reconstruction(seed, mask, num_iters=2), peer.reconstruction(seed, mask, num_iters=2))
    for kernel in (None, ONE_WAY):
        with pytest.raises(ValueError, match="NaN"):
            ours.reconstruction(seed, mask, kernel)


@pytest.mark.parametrize(
    ("changes", "builtin"),
    [
        ({"seed": X.tolist()}, TypeError),
        ({"mask": X.numpy()}, TypeError),
        ({"mask": X.int()}, TypeError),
        ({"kernel": [[1]]}, TypeError),
        ({"seed": X[0], "mask": X[0]}, ValueError),
        ({"mask": X[:1]}, ValueError),
        ({"kernel": BOX[0]}, ValueError),
        ({"kernel": BOX[:2]}, ValueError),
        ({"method": "opening"}, ValueError),
        ({"engine": "convolution"}, ValueError),
        ({"engine": "fast"}, ValueError),
        ({"num_iters": -1}, ValueError),
        ({"check_every": 0}, ValueError),
    ],
)
def test_errors_of_reconstruction(changes, builtin, monkeypatch):
    arguments = {"seed": X, "mask": X} | changes
    with pytest.raises(BaseError) as expected:
        peer.reconstruction(**arguments)
    with pytest.raises(expected.type, match=next(iter(changes))) as found:
        ours.reconstruction(**arguments)
    assert issubclass(found.type, builtin)
    monkeypatch.delitem(sys.modules, "kornia.core.exceptions")
    with pytest.raises(builtin) as found:
        ours.reconstruction(**arguments)
    assert found.type is builtin


def test_arrays_need_neither_torch_nor_kornia():
    code = """
import sys, numpy, volmorph.compat.kornia as morphology
assert not {"numba", "dask"} & set(sys.modules)
assert morphology.dilation(numpy.eye(2, dtype="f4")[None, None], numpy.ones((3, 3), bool)).all()
assert not {"torch", "kornia"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
