import itertools
import pickle
import warnings

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage
from skimage import morphology

import volmorph
from tests.cases import (
    DTYPES,
    assert_same,
    choose,
    generators,
    random_chunks,
    random_shape,
    random_values,
    stored,
    volume_of,
)
from volmorph.graph.executors.workers import Threads
from volmorph.graph.reporting.progress import observed_by
from volmorph.kernels.core.border import limits
from volmorph.ops.reconstruction.operators import grey_fill_holes, h_maxima, h_minima, reconstruction


@pytest.fixture(autouse=True)
def scratch(tmp_path):
    """Blocks are as small as chunks, and the solver keeps next to nothing in memory."""
    with volmorph.config.set(scratch=tmp_path / "scratch", block_memory=400):
        yield tmp_path / "scratch"


def assert_whole_and_chunked(backend, function, arrays, chunks, expected, **arguments):
    assert_same(backend.get(function(*map(backend.put, arrays), **arguments)), expected)
    assert_same(np.asarray(function(*(volume_of(x, chunks) for x in arrays), **arguments)), expected)


def by_ranks(seed, mask, method="dilation", footprint=None):
    """scikit-image's result, on the ranks of the values so that none is rounded."""
    seed = (np.minimum if method == "dilation" else np.maximum)(seed, mask)
    values, ranks = np.unique([seed, mask], return_inverse=True)
    ranks = ranks.reshape(2, *mask.shape).astype(float)
    return values[morphology.reconstruction(*ranks, method, footprint).astype(int)]


def random_footprint(rng, ndim):
    kind = rng.integers(4)
    if kind < 2:
        return [None, volmorph.ball(1, ndim)][kind]
    cells = rng.random(rng.choice([1, 3, 3, 5, 7][: 5 if ndim < 4 else 3], ndim)) < choose(rng, [0.1, 0.3, 1])
    return cells | np.flip(cells)


def random_relief(rng, shape, dtype, full_range=True):
    """Noise, or terraces of a few values."""
    values = random_values(rng, shape, dtype, full_range)
    return values if rng.random() < 0.6 else rng.choice(values.ravel()[:4], shape)


def winding_path(shape):
    """The indices of a path that fills every other row of every other plane, and touches itself nowhere."""
    depth, height, width = shape
    path, rows, columns = [], list(range(0, height, 2)), list(range(width))
    for z in range(0, depth, 2):
        for y, following in itertools.zip_longest(rows, rows[1:]):
            path += [(z, y, x) for x in columns]
            if following is not None:
                path.append((z, (y + following) // 2, columns[-1]))
            columns.reverse()
        if z + 2 < depth:
            path.append((z + 1, *path[-1][1:]))
        rows.reverse()
    return tuple(np.transpose(path))


@given(generators)
def test_reconstruction(backend, rng):
    shape, dtype = random_shape(rng, rng.integers(1, 6)), np.dtype(choose(rng, DTYPES))
    method, footprint = choose(rng, ["dilation", "erosion"]), random_footprint(rng, len(shape))
    mask, seed = random_relief(rng, shape, dtype), random_values(rng, shape, dtype, full_range=True)
    seed[rng.random(shape) < choose(rng, [0, 0.9, 0.995])] = limits(dtype)[method == "erosion"]
    expected = by_ranks(seed, mask, method, footprint)
    arguments = {"method": method, "footprint": footprint}
    assert_whole_and_chunked(
        backend, reconstruction, [seed, mask], random_chunks(rng, shape), expected, **arguments
    )


@given(generators)
def test_h_extrema(backend, rng):
    shape, dtype = random_shape(rng, rng.integers(1, 4)), np.dtype(choose(rng, DTYPES[1:]))
    x, footprint = random_relief(rng, shape, dtype, full_range=False), random_footprint(rng, len(shape))
    if dtype.kind != "f":
        x = x // 2 if dtype.itemsize < 8 else x // 2**20 + 2**32  # where scikit-image is exact
    a, b = (value.item() for value in rng.choice(x.ravel(), 2))
    h = choose(rng, [abs(a - b), abs(a - b) / 3, np.float64(abs(a - b) / 2), 1.5 * float(np.ptp(x))]) or 1
    ours, theirs = choose(rng, [(h_maxima, morphology.h_maxima), (h_minima, morphology.h_minima)])
    # Every h between two integers marks the same voxels, and scikit-image adds a half without rounding.
    exact = float(np.floor(h)) + 0.5 if dtype.kind != "f" and h % 1 else h
    with warnings.catch_warnings(action="ignore"):
        expected = theirs(x, exact, footprint)
    assert_whole_and_chunked(
        backend, ours, [x], random_chunks(rng, shape, 6), expected, h=h, footprint=footprint
    )


@pytest.mark.parametrize(("function", "sign"), [(h_minima, 1), (h_maxima, -1)])
def test_rounding_loses_no_extremum_of_integers(backend, function, sign):
    """scikit-image misses it, for 91 + h - 91 is less than h in double precision."""
    x, expected = sign * np.array([5000, 91, 5000], np.int16), np.array([0, 1, 0], np.uint8)
    assert_whole_and_chunked(backend, function, [x], (2,), expected, h=6103 / 3)


@given(generators)
def test_fill_holes_fills_every_threshold(backend, rng):
    shape = random_shape(rng, rng.integers(1, 4))
    x, footprint = rng.integers(0, 4, shape).astype(choose(rng, DTYPES)), random_footprint(rng, len(shape))
    structure = np.ones((3,) * x.ndim, bool) if footprint is None else footprint.copy()
    structure[tuple(n // 2 for n in structure.shape)] = True
    # `binary_fill_holes` by brute force, for SciPy corrupts the heap if the structure exceeds the array.
    drained = [
        ndimage.binary_dilation(np.zeros(shape), structure, -1, x <= level, border_value=1, brute_force=True)
        for level in range(3)
    ]
    expected = (3 - sum(drained)).astype(x.dtype)
    expected, chunks = expected if structure.sum() > 1 else x, random_chunks(rng, shape, 6)
    assert_whole_and_chunked(backend, grey_fill_holes, [x], chunks, expected, footprint=footprint)


@pytest.mark.parametrize("narrowing", [False, True])
def test_a_path_that_winds_through_every_block(backend, narrowing):
    shape, rng = (13, 21, 30), np.random.default_rng(0)
    path = winding_path(shape)
    length = len(path[0])
    along = (
        (30000 - 10 * np.arange(length) + rng.integers(0, 200, length)) if narrowing else np.full(length, 7)
    )
    seed, mask, expected = np.zeros((3, *shape), np.uint16)
    mask[path], expected[path], seed[0, 0, 0] = along, np.minimum.accumulate(along), 65535
    assert_whole_and_chunked(backend, reconstruction, [seed, mask], (5, 8, 7), expected, footprint="ball:1")


def test_seeds_that_rise_along_a_winding_path(backend):
    """The layout on which a plain queue raises every voxel once for each seed behind it."""
    shape = (21, 40, 40)
    path = winding_path(shape)
    seed, mask, expected = np.zeros((3, *shape), np.int32)
    seed[path], mask[path], expected[path] = np.arange(len(path[0])), 10**6, len(path[0]) - 1
    assert_whole_and_chunked(backend, reconstruction, [seed, mask], (11, 16, 16), expected)


def test_the_host_does_not_follow_the_path_on_a_gpu(harness):
    shape = (21, 40, 40)
    path = winding_path(shape)
    seed, mask = np.zeros((2, *shape), np.uint16)
    mask[path], seed[0, 0, 0] = np.random.default_rng(0).integers(9, 60000, len(path[0])), 9
    found = reconstruction(harness.upload(seed), harness.upload(mask)).get()
    assert_same(found, np.minimum(mask, 9))
    rounds = len(path[0]).bit_length()
    assert harness.downloads <= rounds + 3
    assert len(harness.launched) <= 5 * rounds + 9


def test_a_winding_path_takes_two_passes(tmp_path):
    seed, mask = np.zeros((2, 9, 12, 12), np.uint8)
    mask[winding_path(mask.shape)], seed[0, 0, 0] = 5, 5
    passes = []
    with observed_by(lambda name, _: passes.append(name) or (lambda _: None)):
        saved = volmorph.save(
            reconstruction(stored(seed, (4, 4, 4)), stored(mask, (4, 4, 4))), tmp_path / "out"
        )
    assert passes == ["reconstruction", "writing"]
    assert_same(np.asarray(saved), mask)


@pytest.mark.parametrize("flipped", [(), (0,), (1,), (2,)])
def test_objects_that_meet_only_at_the_corner_of_a_block(backend, flipped):
    seed, mask = np.zeros((2, 6, 6, 6), np.uint8)
    mask[:3, :3, :3], mask[3:, 3:, 3:], seed[5, 5, 5] = 9, 8, 7
    joined, apart = np.minimum(mask, 7), np.where(mask == 8, 7, 0).astype(np.uint8)
    seed, mask, joined, apart = (np.flip(x, flipped) for x in (seed, mask, joined, apart))
    assert_whole_and_chunked(backend, reconstruction, [seed, mask], (3, 3, 3), joined)
    assert_whole_and_chunked(backend, reconstruction, [seed, mask], (3, 3, 3), apart, footprint="ball:1.5")


def test_a_checkerboard(backend):
    mask = (np.indices((7, 8, 9)).sum(0) % 2 == 0) * np.float32(2)
    seed = np.zeros_like(mask)
    seed[6, 7, 7] = 1
    assert_whole_and_chunked(backend, reconstruction, [seed, mask], (3, 4, 4), mask / 2)
    assert_whole_and_chunked(backend, reconstruction, [seed, mask], (3, 4, 4), seed, footprint="ball:1")


def test_a_cavity_that_spans_many_blocks_drains_through_one_voxel(backend):
    x = np.full((14, 14, 14), 200, np.uint8)
    x[1:-1, 1:-1, 1:-1] = np.random.default_rng(0).integers(0, 50, (12, 12, 12))
    x[13, 5, 9] = 90
    assert_whole_and_chunked(backend, grey_fill_holes, [x], (4, 5, 4), np.maximum(x, 90))


def test_chunks_of_one_voxel_under_a_wide_footprint(backend):
    rng = np.random.default_rng(1)
    mask = rng.integers(0, 99, (5, 7), np.uint8)
    seed, footprint = mask * (rng.random(mask.shape) < 0.1), np.zeros((7, 5), bool)
    footprint[[0, 6, 2, 4], [1, 3, 4, 0]] = True
    expected = by_ranks(seed, mask, footprint=footprint)
    assert_whole_and_chunked(backend, reconstruction, [seed, mask], (1, 1), expected, footprint=footprint)


def test_an_axis_of_length_one_in_the_footprint_is_a_batch(backend):
    x = np.random.default_rng(0).integers(0, 99, (9, 3, 11), np.uint8)
    with volmorph.config.set(device="cpu"):
        expected = np.stack([grey_fill_holes(x[:, k]) for k in range(3)], axis=1)
    assert (expected != x).any()
    assert_whole_and_chunked(backend, grey_fill_holes, [x], (4, 2, 5), expected, footprint="box:3,1,3")


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_64_bit_integers_are_exact(backend, dtype):
    low, high = limits(np.dtype(dtype))
    x = np.array([high - 2, high, high - 3, high - 1, low, low + 1, low], dtype)
    seed = np.array([low, high - 1, low, low, low, low, low], dtype)
    expected = np.array([high - 2, high - 1, high - 3, high - 3, low, low, low], dtype)
    assert_whole_and_chunked(backend, reconstruction, [seed, x], (2,), expected)
    for h, peaks in {1: [1, 3, 5], 2: [1, 3], 2.5: [1], high - low: [1], high - low + 1: []}.items():
        assert_whole_and_chunked(backend, h_maxima, [x], (2,), np.isin(range(7), peaks).astype("u1"), h=h)


@pytest.mark.parametrize("h", [3, 2.5])
def test_a_dark_image_in_a_batch(backend, h):
    x, rows = np.array([[0, 9, 0], [0, 1, 0]], np.uint8), np.ones((1, 3))
    with warnings.catch_warnings(action="ignore"):
        expected = morphology.h_maxima(x, h, rows)
    assert_whole_and_chunked(backend, h_maxima, [x], (1, 2), expected, h=h, footprint=rows)


def test_infinities_and_subnormals(backend):
    x = np.array([1, np.inf, 1, 3, -np.inf, 2e-45, 5e-45, 0], np.float32)
    assert_whole_and_chunked(backend, reconstruction, [x[::-1], x], (3,), by_ranks(x[::-1], x))
    peaks = np.array([0, 1, 0, 1, 0, 0, 0, 0], np.uint8)
    assert_whole_and_chunked(backend, h_maxima, [x[:5]], (3,), peaks[:5], h=2)
    assert_whole_and_chunked(backend, h_minima, [-x[:5]], (3,), peaks[:5], h=2)


def test_an_h_beyond_the_dtype_finds_nothing(backend):
    x = np.array([1, np.inf, 1, -np.inf], np.float16)
    for image in (x[::2], np.array([0, 255], np.uint8), np.array([True, False])):
        assert_same(backend.call(h_maxima, image, 1e6), np.zeros(2, np.uint8))
    assert_same(backend.call(h_maxima, x, 1e6), np.array([0, 1, 0, 0], np.uint8))


@pytest.mark.parametrize(
    ("seed", "mask", "expected"),
    [
        (np.array([-1.5, 0.5, -2], "f4"), np.array([3, 3, 0], "u1"), np.array([0.5, 0.5, 0], "f4")),
        (np.array([True, False, False]), np.array([9, 9, -4], "i2"), np.array([1, 1, -4], "i2")),
        (np.array([-1, 2**63 - 1], "i8"), np.array([2**64 - 1] * 2, "u8"), np.array([2**63 - 1] * 2, "u8")),
    ],
)
def test_dtypes_that_differ(backend, seed, mask, expected):
    assert_whole_and_chunked(backend, reconstruction, [seed, mask], (1,), expected)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1, 1)])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_without_neighbours(backend, shape, dtype):
    x, chunks = np.full(shape, 4, dtype), (1,) * len(shape)
    assert_whole_and_chunked(backend, reconstruction, [np.full_like(x, 9), x], chunks, x)
    assert_whole_and_chunked(backend, grey_fill_holes, [x], chunks, x)
    assert_whole_and_chunked(backend, h_minima, [x], chunks, np.zeros(shape, np.uint8), h=1)


def test_every_kind_of_input(backend, no_compute, scratch, tmp_path):
    rng = np.random.default_rng(0)
    mask = rng.integers(0, 999, (14, 9)).astype(">u2").T[::-1]
    seed = np.where(rng.random(mask.shape) < 0.05, mask, 0).astype(">u2")
    expected = by_ranks(seed, mask).astype("u2")
    seed.flags.writeable = mask.flags.writeable = False
    assert_same(reconstruction(seed, mask), expected)
    assert_same(reconstruction(seed, stored(mask, (4, 5))), expected)
    with no_compute():
        volume = reconstruction(stored(seed, (5, 6)), mask)
        lazy = reconstruction(da.from_array(seed, ((2, 7), 5)), stored(mask, (4, 4)))
    assert isinstance(volume, volmorph.Volume)
    assert lazy.chunks == ((2, 7), (5, 5, 4))
    for result in (lazy, pickle.loads(pickle.dumps(volume)), volmorph.save(volume, tmp_path / "out")):
        assert_same(np.asarray(result), expected)
    assert_same(np.asarray(volume[2:7, 3]), expected[2:7, 3])
    assert list(scratch.iterdir()) == []


def test_blocks_may_arrive_in_any_order(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 999, (13, 9, 11), np.uint16)

    real = Threads.run

    def shuffled(self, task, windows, *rest, **options):
        real(self, task, sorted(windows, key=lambda _: rng.random()), *rest, **options)

    monkeypatch.setattr(Threads, "run", shuffled)
    assert_same(np.asarray(grey_fill_holes(volume_of(x, (3, 4, 4)))), grey_fill_holes(x))


def test_on_a_cluster(client, tmp_path):
    x = np.random.default_rng(0).integers(0, 999, (12, 14), np.uint16)
    found = volmorph.save(h_maxima(stored(x, (5, 6), tmp_path / "in"), 300), tmp_path / "out")
    assert_same(np.asarray(found), morphology.h_maxima(x, 300))


@pytest.mark.parametrize("change", [lambda x: x.__setitem__((2, 2), 77), lambda x: x.fill(0)])
def test_an_input_that_changes_between_the_passes(change):
    x = np.random.default_rng(0).integers(0, 50, (12, 12), np.uint8)

    def on_pass(name, _):
        if name != "grey_fill_holes":
            change(x)
        return lambda _: None

    with observed_by(on_pass), pytest.raises(RuntimeError, match="changed between"):
        np.asarray(grey_fill_holes(volume_of(x, (6, 6))))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("nan", [np.nan, -np.nan])
def test_nan_is_refused(backend, dtype, nan):
    good, bad = np.ones(5, dtype), np.array([1, 1, 1, nan, 1], dtype)
    for place in (backend.put, lambda x: volume_of(x, (2,))):
        for function, *arguments in [
            (reconstruction, place(bad), place(good)),
            (reconstruction, place(good), place(bad), "erosion"),
            (h_maxima, place(bad), 1),
            (grey_fill_holes, place(bad)),
        ]:
            with pytest.raises(ValueError, match="holds NaN"):
                np.asarray(function(*arguments))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mask": np.ones((4, 1))}, r"seed has shape \(4, 4\), but mask has shape \(4, 1\)"),
        ({"method": "opening"}, "method='opening' is unknown"),
        ({"footprint": np.ones((2, 3))}, "not centrosymmetric"),
        ({"footprint": np.tri(3)}, "not centrosymmetric"),
        ({"footprint": np.ones(3)}, "rank 1.*with axes="),
        ({"footprint": [[1, 1], [1]]}, "not a rectangular array"),
        ({"footprint": "star:1"}, "is not an element"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        reconstruction(**{"seed": da.ones((4, 4)), "mask": np.ones((4, 4))} | arguments)


@pytest.mark.parametrize("h", [0, -1, np.nan, np.inf])
def test_bad_heights(h):
    with pytest.raises(ValueError, match="must be finite and above zero"):
        h_minima([1, 2], h)
