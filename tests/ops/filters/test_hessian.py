import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from skimage import feature, filters

import volmorph
from tests import cases
from tests.cases import MODES, assert_same, by_windows, choose, generators, volume_of
from volmorph.kernels.filters.feature_backend import Measure, Response, kernels_for

TOLERANCE = {"float32": 2e-5, "float64": 1e-7}
"""Of the greatest result, as docs/methods/filters.md states."""


def skimage_eigenvalues(x, sigma, **border):
    return feature.hessian_matrix_eigvals(
        feature.hessian_matrix(x, sigma, use_gaussian_derivatives=True, **border)
    )


def assert_close(found, expected, factor=1):
    bound = factor * TOLERANCE[found.dtype.name] * abs(expected).max()
    np.testing.assert_allclose(found, expected, rtol=0, atol=bound)


def every_way(backend, function, x, chunks, **arguments):
    """The result, which has the same bits whole on the CPU and on the back end, and in blocks."""
    whole = function(x, **arguments)
    assert_same(backend.call(function, x, **arguments), whole)
    assert_same(function(da.from_array(x, chunks), **arguments).compute(scheduler="sync"), whole)
    assert_same(by_windows(function(volume_of(x, [max(c) for c in chunks]), **arguments)), whole)
    return whole


def random_case(rng):
    """One axis is longer than a block with its halo."""
    shape = rng.permutation([rng.integers(24, 40), *rng.integers(3, 9, rng.integers(1, 3))]).tolist()
    x = (rng.random(shape) * 1000).astype(choose(rng, ["u2", "f4", "f8"]))
    chunks = da.empty(shape, chunks=[-(-n // rng.integers(1, 4)) for n in shape]).chunks
    return x, chunks, {"mode": choose(rng, MODES), "cval": choose(rng, [0, 300])}


@settings(max_examples=10)
@given(rng=generators)
def test_eigenvalues_are_scikit_images(backend, rng):
    (x, chunks, border), sigma = random_case(rng), choose(rng, [0.7, 1.3])
    found = every_way(backend, volmorph.hessian_eigenvalues, x, chunks, sigma=sigma, **border)
    assert found.dtype == np.result_type(x, "f4")
    assert_close(found, skimage_eigenvalues(x.astype(float), sigma, **border))


def at_frangis_jump(x, sigmas, black_ridges, mode, cval, **_):
    """Where the smallest eigenvalue is zero but for rounding, and another has the wrong sign.

    The formula divides that rounding by 1e-10, so there scikit-image's own result is noise.
    """
    found, image = np.zeros(x.shape, bool), x.astype(float) * (1 if black_ridges else -1)
    for sigma in sigmas:
        values = skimage_eigenvalues(image, sigma, mode=mode, cval=cval)
        found |= (abs(values).min(axis=0) < 1e-9) & (values.min(axis=0) < -1e-9)
    return found


@pytest.mark.parametrize("name", ["frangi", "sato"])
@settings(max_examples=8)
@given(rng=generators)
def test_ridges_are_scikit_images(backend, name, rng):
    x, chunks, arguments = random_case(rng)
    arguments |= {"sigmas": rng.permutation([0.7, 1.3]).tolist(), "black_ridges": bool(rng.integers(2))}
    if name == "frangi":
        arguments |= {"alpha": 0.4, "beta": 0.7, "gamma": choose(rng, [None, 40])}
    found = every_way(backend, getattr(volmorph, name), x, chunks, **arguments)
    expected = getattr(filters, name)(x.astype(float), **arguments)
    is_defined = ~at_frangis_jump(x, **arguments) if name == "frangi" else np.ones(x.shape, bool)
    assert is_defined[(slice(1, -1),) * x.ndim].mean() > 0.9
    assert_close(found[is_defined], expected[is_defined], 50)


@pytest.mark.parametrize("name", ["frangi", "sato"])
def test_the_default_scales_are_scikit_images(name):
    x = np.random.default_rng(0).random((50, 60))
    assert_close(getattr(volmorph, name)(x), getattr(filters, name)(x))


def test_eigenvalues_of_matrices_with_equal_ones(backend):
    rng = np.random.default_rng(0)
    values = rng.integers(-2, 3, (500, 3)) + rng.normal(size=(500, 3)) * 10.0 ** rng.integers(
        -18, 1, (500, 1)
    )
    turns = np.linalg.qr(rng.normal(size=(500, 3, 3)))[0]
    matrices = turns * values[:, None] @ turns.swapaxes(1, 2)
    matrices[:2] = np.zeros((3, 3)), np.eye(3)
    parts = [backend.put(matrices[None, :, a, b].copy()) for a, b in zip(*np.triu_indices(3), strict=True)]
    outs = backend.put(np.empty((3, 1, 500)))
    kernels_for(parts[0]).respond(parts, outs, np.ones(1), Response(Measure.EIGENVALUES))
    assert_close(backend.get(outs)[:, 0], np.linalg.eigvalsh(matrices).T[::-1])


@pytest.mark.parametrize("spacing", [(0.5, 0.5, 0.5), (1, 0.5, 0.4), (8, 0.5, 0.5)])
def test_derivatives_are_physical(spacing):
    matrix = np.array([[3.0, 1, -2], [1, -4, 0.5], [-2, 0.5, 1]])
    place = np.moveaxis(np.indices((41, 41, 41)) - 20, 0, -1) * spacing
    x = ((place @ matrix) * place).sum(-1) / 2
    found = volmorph.hessian_eigenvalues(x, 1.0, spacing=spacing)
    np.testing.assert_allclose(found[:, 20, 20, 20], np.linalg.eigvalsh(matrix)[::-1], rtol=1e-6)


def test_scales_take_units_and_count_the_finest_side():
    x = np.random.default_rng(0).random((6, 9, 10))
    volume = volmorph.asvolume(x, spacing=(2, 0.5, 0.5), units="um")
    expected = volmorph.sato(x, [0.5, 1], spacing=(2, 0.5, 0.5))
    for sigmas in ([1, 2], range(1, 3), ["0.5um", "1000nm"]):
        assert_same(np.asarray(volmorph.sato(volume, sigmas)), expected)
    assert_same(volmorph.sato(x, [1, 2], spacing=(4, 1, 1)), expected)
    found = volmorph.hessian_eigenvalues(volume, "0.5um")
    assert (found.axes, found.spacing[1:]) == (("c", "z", "y", "x"), volume.spacing)
    assert_same(np.asarray(found), 4 * volmorph.hessian_eigenvalues(x, spacing=(4, 1, 1)))
    assert_same(np.asarray(found[1:, 2]), np.asarray(found)[1:, 2])
    assert_same(
        np.asarray(volmorph.frangi(volume, 1, gamma=4)), volmorph.frangi(x, 1, gamma=1, spacing=(4, 1, 1))
    )
    with pytest.raises(ValueError, match="mixes voxels and units"):
        volmorph.sato(volume, [1, "1um"])


def test_each_batch_entry_gets_its_own_gamma(backend):
    x = np.random.default_rng(0).random((9, 3, 10, 2)) * np.array([1, 0, 100])[:, None, None] * [1, 7]
    found = every_way(backend, volmorph.frangi, x, ((5, 4), (2, 1), (10,), (1, 1)), sigmas=[1], axes=(2, 0))
    for t, c in np.ndindex(3, 2):
        assert_close(found[:, t, :, c], filters.frangi(x[:, t, :, c], [1]))


def test_nan_stays_near_and_does_not_set_gamma(backend):
    x = np.random.default_rng(0).random((8, 60)).astype("f4")
    x[:, 30:] = 0
    clean = volmorph.frangi(x, [1])
    x[4, 55] = np.nan
    found = every_way(backend, volmorph.frangi, x, ((8,), (30, 30)), sigmas=[1])
    assert np.isnan(found[4, 55])
    assert_same(found[:, :45], clean[:, :45])


def test_slabs_and_threads_change_nothing(monkeypatch):
    x = np.random.default_rng(0).random((2, 7, 20, 30)).astype("f4") * np.float32([1, 9])[:, None, None, None]
    expected = volmorph.frangi(x, [1], axes=(1, 2, 3))
    monkeypatch.setattr("volmorph.kernels.filters.hessian._SLAB", 1800)
    monkeypatch.setattr("volmorph.kernels.core.threads.BYTES_PER_THREAD", 2**10)
    monkeypatch.setattr("volmorph.ops.core.dispatch.BYTES_PER_THREAD", 2**10)
    assert_same(volmorph.frangi(x, [1], axes=(1, 2, 3)), expected)


@pytest.mark.parametrize("dtype", [*cases.DTYPES, ">u2"])
def test_every_dtype_and_an_empty_image(dtype):
    x = np.eye(6).astype(dtype)
    assert_close(volmorph.sato(x, [1]), filters.sato(np.eye(6), [1]))
    assert volmorph.frangi(x[:0]).shape == (0, 6)
    assert np.asarray(volmorph.hessian_eigenvalues(volume_of(x[:0], (1, 6)))).shape == (2, 0, 6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sigmas": []}, "empty"),
        ({"sigmas": [1e9]}, "from 0.1 to 1,000"),
        ({"sigmas": [np.nan]}, "from 0.1 to 1,000"),
        ({"sigmas": range(1, 10**18)}, "limit of 100 scales"),
        ({"gamma": 0}, "gamma=0 must be positive"),
        ({"beta": -1}, "beta=-1 must be positive"),
        ({"axes": [0]}, "two or three axes"),
        ({"output": "uint8"}, "cannot hold"),
        ({"mode": "ignore"}, "minima and maxima"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    for x in (np.zeros((4, 4)), volmorph.asvolume(np.zeros((4, 4)), spacing=2)):
        with pytest.raises((ValueError, TypeError), match=message):
            volmorph.frangi(x, **arguments)


@pytest.mark.parametrize(("axes", "added"), [("tyx", "c"), ("cyx", "s")])
def test_later_operators_take_the_eigenvalues_as_a_batch(axes, added):
    found = volmorph.hessian_eigenvalues(
        volmorph.asvolume(np.random.default_rng(0).random((2, 9, 9)), axes=axes)
    )
    assert found.axes == (added, *axes)
    smooth = volmorph.gaussian_filter(np.asarray(found), 1, axes=(2, 3))
    np.testing.assert_array_equal(volmorph.gaussian_filter(found, 1), smooth)
