import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from skimage import morphology

import volmorph
from tests.cases import assert_same, choose, generators, random_chunks, random_shape, stored, volume_of
from tests.ops.extrema.extrema_oracles import extended, plateaus
from volmorph.kernels.core.threads import BYTES_PER_THREAD
from volmorph.kernels.extrema.plateaus import CANDIDATE
from volmorph.ops.extrema.plateaus import extended_maxima, extended_minima, local_maxima, local_minima
from volmorph.volume import Volume, node_of

DTYPES = ["?", "i2", "u8", "f2", "f4"]


@pytest.fixture(autouse=True)
def _small_blocks(tmp_path):
    with volmorph.config.set(scratch=tmp_path / "scratch", block_memory=400):
        yield


def terraces(rng, shape, dtype):
    """A few levels in patches, among them the dtype's ends and both zeros."""
    dtype, side = np.dtype(dtype), choose(rng, [1, 2, 5])
    if dtype.kind == "f":
        levels = [-np.inf, -2.5, -0.0, 0.0, np.finfo(dtype).smallest_subnormal, 1, 3, np.inf]
    else:
        info = np.iinfo("u1" if dtype.kind == "b" else dtype)
        levels = [info.min, info.min + 1, 0, 2, 3, info.max - 1, info.max]
    levels = rng.choice(np.array(levels, dtype), choose(rng, [2, 3, 8]))
    x = rng.choice(levels, shape)[np.ix_(*(np.arange(n) // side for n in shape))]
    return np.where(rng.random(shape) < choose(rng, [0, 0.05]), rng.choice(levels, shape), x)


def random_neighbours(rng, ndim):
    cells = rng.random((3,) * ndim) < 0.3
    return choose(rng, [None, None, volmorph.ball(1, ndim), cells | np.flip(cells)])


def assert_whole_and_chunked(backend, rng, function, expected, **arguments):
    volumes = {name: arguments.pop(name) for name in ("image", "mask") if arguments.get(name) is not None}
    assert_same(
        backend.get(function(**{k: backend.put(x) for k, x in volumes.items()}, **arguments)), expected
    )
    chunks = random_chunks(rng, expected.shape, 8)
    lazy = function(**{name: volume_of(x, chunks) for name, x in volumes.items()}, **arguments)
    assert_same(np.asarray(lazy), expected)


@given(generators)
def test_local_extrema_equal_their_definition(backend, rng):
    shape, minima = random_shape(rng, rng.integers(1, 4)), rng.random() < 0.5
    arguments = {
        "image": terraces(rng, shape, choose(rng, DTYPES)),
        "footprint": random_neighbours(rng, len(shape)),
        "connectivity": choose(rng, [None, 1, 2]),
        "allow_borders": rng.random() < 0.7,
        "mask": choose(rng, [None, rng.random(shape) < 0.7]),
    }
    function = local_minima if minima else local_maxima
    assert_whole_and_chunked(backend, rng, function, plateaus(**arguments, minima=minima), **arguments)


@given(generators)
def test_extended_extrema_equal_their_definition(backend, rng):
    shape, minima = random_shape(rng, rng.integers(1, 4)), rng.random() < 0.5
    arguments = {
        "image": terraces(rng, shape, choose(rng, ["?", "u1", "i2", "f4"])),
        "h": choose(rng, [0, 0.5, 1, 2, 2.5, 300]),
        "footprint": random_neighbours(rng, len(shape)),
    }
    function = extended_minima if minima else extended_maxima
    assert_whole_and_chunked(backend, rng, function, extended(**arguments, minima=minima), **arguments)


@given(generators)
def test_they_equal_scikit_images(rng):
    x = rng.integers(0, choose(rng, [1, 2, 4, 50]), random_shape(rng, rng.integers(1, 4), 3), np.int16)
    options = {"connectivity": choose(rng, [None, 1]), "allow_borders": rng.random() < 0.5}
    assert_same(local_maxima(x, **options), morphology.local_maxima(x, **options))
    assert_same(local_minima(x, **options), morphology.local_minima(x, **options))
    assert_same(extended_maxima(x, 2), morphology.local_maxima(morphology.reconstruction(x - 2, x)))


def test_threads_agree_with_scikit_image():
    x = np.random.default_rng(0).integers(0, 3, (70, 90, 101)).astype(np.uint64)
    assert x.nbytes > 2 * BYTES_PER_THREAD
    assert_same(local_maxima(x, connectivity=1), morphology.local_maxima(x, connectivity=1))


@pytest.mark.parametrize("axis", range(3))
def test_entries_of_a_batch_are_taken_apart(backend, axis):
    rng = np.random.default_rng(axis)
    entries = [rng.integers(0, 9, (7, 8), "u1"), np.full((7, 8), 5, "u1"), rng.integers(20, 22, (7, 8), "u1")]
    x, axes = np.stack(entries, axis), [k for k in range(3) if k != axis]
    for function, options in ((local_minima, {"allow_borders": False}), (extended_maxima, {"h": 1})):
        expected = np.stack([function(entry, **options) for entry in entries], axis)
        assert_whole_and_chunked(backend, rng, function, expected, image=x, axes=axes, **options)


@pytest.mark.parametrize("value", [0, np.inf, -np.inf])
@pytest.mark.parametrize("shape", [(1, 1), (0, 3), (6, 7)])
def test_a_constant_image_has_extrema_only_within_a_mask(shape, value):
    x, everywhere = np.full(shape, value, np.float32), np.ones(shape, bool)
    for convert in (np.asarray, lambda array: da.from_array(array, 4)):
        assert_same(np.asarray(local_maxima(convert(x))), ~everywhere)
        assert_same(np.asarray(extended_maxima(convert(x), 1)), ~everywhere)
        assert_same(np.asarray(local_minima(convert(x), mask=everywhere)), everywhere)


@pytest.mark.parametrize("speck", [0, 1, 9])
@pytest.mark.parametrize("allow_borders", [False, True])
def test_a_plateau_of_absent_chunks_is_decided_by_one_far_voxel(tmp_path, speck, allow_borders):
    x = np.zeros((40, 40), np.int16)
    x[37, 38], x[2, 2] = -speck, speck == 9
    stored(x, (4, 4), tmp_path / "x.zarr")
    volume = volmorph.open(tmp_path / "x.zarr")
    for function, minima in ((local_maxima, False), (local_minima, True)):
        expected = plateaus(x, allow_borders=allow_borders, minima=minima)
        assert_same(np.asarray(function(volume, allow_borders=allow_borders)), expected)


@pytest.mark.parametrize("name", ["extended_maxima", "extended_minima", "h_maxima", "h_minima"])
def test_h_may_have_a_unit(tmp_path, name):
    x = np.random.default_rng(0).random((12, 13), np.float32)
    stored(x, (5, 5), tmp_path / "x.zarr")
    volume = volmorph.open(tmp_path / "x.zarr", spacing=(2, 0.5), units="um")
    function = getattr(volmorph, name)
    assert not np.array_equal(function(x, 0.25), function(x, 0.5))
    for h in ("250nm", "0.25um", 0.25):
        assert_same(np.asarray(function(volume, h)), function(x, 0.25))
    with pytest.raises(ValueError, match="h='2um' is a physical size"):
        function(x, "2um")


@pytest.mark.parametrize("at", [0, 99])
def test_nan_is_refused_unless_it_is_outside_the_mask(backend, at):
    x = np.arange(100, dtype=np.float32)
    x[at] = np.nan
    for function in (local_maxima, lambda image: extended_minima(image, 1)):
        with pytest.raises(ValueError, match="holds NaN"):
            backend.call(function, x)
    assert np.flatnonzero(backend.call(local_maxima, x, mask=x == x)).tolist() == [np.nanargmax(x)]


def test_the_error_for_nan_gives_its_place_in_the_volume(backend):
    x = np.zeros((9, 12), np.float32)
    x[0, 0] = x[7, 10] = np.nan
    mask = np.arange(x.size).reshape(x.shape) > 0
    for function in (local_maxima, local_minima):
        with pytest.raises(ValueError, match=r"NaN at \(7, 10\)"):
            backend.call(function, x, mask=mask)
        with pytest.raises(ValueError, match=r"NaN at \(7, 10\)"):
            function(da.from_array(x, 3), mask=mask).compute()


def test_knowing_the_place_does_not_keep_constant_regions_from_being_skipped():
    codes = node_of(local_minima(Volume(node_of(np.zeros((9, 12), np.float32))))).inputs[0]
    assert codes.constant((slice(3, 6), slice(3, 6)), [np.float32(0)]) == CANDIDATE
    with pytest.raises(ValueError, match=r"NaN at \(3, 4\)"):
        codes.constant((slice(3, 6), slice(4, 6)), [np.float32("nan")])


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (local_maxima, {"footprint": "ball:2"}, "reaches past the adjacent voxels"),
        (local_maxima, {"footprint": [[1, 1]]}, "not centrosymmetric"),
        (local_maxima, {"connectivity": 0}, "connectivity must be at least 1"),
        (local_minima, {"mask": np.ones(4)}, r"mask has shape \(4,\)"),
        (extended_maxima, {"h": -1}, "h=-1 must be finite and not negative"),
        (extended_minima, {"h": np.nan}, "h=nan must be finite"),
    ],
)
def test_bad_arguments_are_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(np.zeros((4, 4)), **arguments)
