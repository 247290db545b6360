import math

import dask.array as da
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from scipy import ndimage

import volmorph
from tests.cases import assert_same, choose, generators, random_axes, random_chunks, stored, volume_of
from tests.distances import LAYOUTS, RANKS, layout, passes_of, random_case, random_spacing, through_scratch
from volmorph import distance_transform_bf as bf
from volmorph import distance_transform_cdt as cdt
from volmorph import distance_transform_edt as edt

few = settings(max_examples=settings().max_examples // 3)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-15, strict=True)


def lengths_to(indices, order):
    return np.linalg.norm(indices - np.indices(indices.shape[1:]), order, axis=0)


@given(generators)
def test_whole_equals_scipy_and_brute_force(backend, rng):
    x = random_case(rng)
    spacing = random_spacing(rng, x.ndim)
    found, nearest = map(backend.get, edt(backend.put(x), spacing, return_indices=True))
    expected, expected_nearest = ndimage.distance_transform_edt(x, spacing, return_indices=True)
    if spacing is None or all(float(step).is_integer() for step in spacing):
        assert_same(found, expected)
        assert_same(nearest, expected_nearest)
    assert_close(found, expected)
    assert_close(backend.call(bf, x, sampling=spacing), found)
    assert not x[tuple(nearest)].any()
    offsets = (nearest - np.indices(x.shape)).T * (spacing or 1.0)
    assert_close(np.sqrt((offsets**2).sum(-1)).T, found)
    assert_same(found, edt(x, spacing) if backend.name == "cpu" else on_cpu(edt, x, spacing))
    assert_same(backend.call(edt, x, spacing, dtype="float32"), found.astype("f4"))


def on_cpu(function, *args, **kwargs):
    with volmorph.config.set(device="cpu"):
        return function(*args, **kwargs)


@few
@given(generators)
def test_chunked_equals_whole(backend, rng):
    x = random_case(rng, small=True)
    options = {"sampling": random_spacing(rng, x.ndim), "return_indices": True}
    expected = on_cpu(edt, x, **options)
    with through_scratch(rng, x):
        for found, wanted in zip(
            edt(volume_of(x, random_chunks(rng, x.shape)), **options), expected, strict=True
        ):
            assert_same(np.asarray(found), wanted)


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("name", LAYOUTS)
def test_hard_layouts_in_chunks_of_one(backend, name, rank):
    x = layout(name, {1: (23,), 2: (7, 9), 3: (5, 4, 5), 4: (3, 3, 3, 4)}.get(rank, (2,) * (rank - 1) + (3,)))
    with volmorph.config.set(block_memory=16 * max(x.size // 6, 1)):
        found = np.asarray(edt(volume_of(x, (1,) * rank)))
    assert_same(found, backend.call(edt, x))
    assert_same(found, on_cpu(bf, x))


@pytest.mark.parametrize("spacing", [None, (0.7, 1.1, 1.3), (math.pi, 1, math.e)])
@pytest.mark.parametrize("name", LAYOUTS)
def test_distances_beyond_any_search(backend, name, spacing):
    x = layout(name, (3, 300, 170))
    assert_close(backend.call(edt, x, spacing), ndimage.distance_transform_edt(x, spacing))
    assert_same(backend.call(edt, x.T, spacing), on_cpu(edt, x.T, spacing))


def test_the_route_follows_the_data(backend, tmp_path):
    porous = np.random.default_rng(0).random((200, 210)) > 0.2
    with volmorph.config.set(block_memory="100kB", scratch=tmp_path / "scratch"):
        for x, expected in (
            (porous, ["surveying", "writing"]),
            (
                layout("corner", porous.shape),
                ["surveying", "sweeping axes [1]", "sweeping axes [0]", "writing"],
            ),
        ):
            with passes_of() as passes:
                saved = volmorph.save(edt(stored(x, (25, 26))), tmp_path / "out", overwrite=True)
            assert passes == expected
            assert_same(np.asarray(saved), ndimage.distance_transform_edt(x))
    assert list((tmp_path / "scratch").iterdir()) == []


@few
@given(generators)
def test_a_proven_halo_is_enough(rng):
    x = rng.random((150, 170)) > choose(rng, [0.3, 0.03, 0.01])
    spacing, volume = random_spacing(rng, 2), volume_of(x, (16, 16))
    with volmorph.config.set(block_memory="200kB"):
        assert_same(np.asarray(edt(volume, spacing)), edt(x, spacing))
        assert_same(np.asarray(edt(volume, spacing, False, True)), edt(x, spacing, False, True))
        for metric in ("taxicab", "chessboard"):
            for found, expected in zip(
                cdt(volume, metric, True, True), cdt(x, metric, True, True), strict=True
            ):
                assert_same(np.asarray(found), expected)


@few
@given(generators)
def test_max_distance_squared_and_axes(backend, rng):
    x = random_case(rng, small=True)
    axes = random_axes(rng, x.ndim) or list(range(x.ndim))
    axes, most = list(rng.permutation(axes)), choose(rng, [0, 1, 2.5, 3, 1000])
    spacing = [float(rng.integers(1, 4)) for _ in axes]
    # Along a batch axis, the nearest voxel is out of any reach.
    full = on_cpu(bf, x, sampling=[dict(zip(axes, spacing, strict=True)).get(a, 1e9) for a in range(x.ndim)])
    options = {"sampling": spacing, "axes": axes, "max_distance": most}
    assert_same(backend.call(edt, x, **options), np.minimum(full, most))
    assert_close(backend.call(edt, x, squared=True, **options), np.minimum(full, most) ** 2)
    assert_same(backend.call(edt, x, spacing, axes=axes), np.where(full < 1e9, full, np.inf))
    nearest = backend.call(edt, x, return_distances=False, return_indices=True, **options)
    assert_same(nearest == -1, np.broadcast_to(full > most, nearest.shape))
    lazy = edt(da.from_array(x, random_chunks(rng, x.shape)), return_indices=True, **options)
    assert_same(lazy[0].compute(scheduler="sync"), np.minimum(full, most))
    assert_same(lazy[1].compute(scheduler="sync"), nearest)


def test_a_short_max_distance_takes_one_pass(tmp_path):
    with passes_of() as passes:
        volmorph.save(edt(stored(layout("corner", (90, 90)), (30, 30)), max_distance=9), tmp_path / "out")
    assert passes == ["writing"]


@few
@given(generators)
def test_chamfer_distances(backend, rng):
    x = random_case(rng, small=rng.random() < 0.5)
    metric, order = choose(rng, [("taxicab", 1), ("chessboard", np.inf)])
    expected = ndimage.distance_transform_cdt(x, metric)
    found, nearest = map(backend.get, cdt(backend.put(x), metric, return_indices=True))
    assert_same(found, expected)
    assert_same(backend.call(bf, x, metric), expected.astype("u4"))
    assert not x[tuple(nearest)].any()
    assert_same(lengths_to(nearest, order), expected.astype(float))
    with through_scratch(rng, x):
        lazy = cdt(volume_of(x, random_chunks(rng, x.shape)), metric, return_indices=True)
        assert_same(np.asarray(lazy[0]), expected)
        assert_same(np.asarray(lazy[1]), nearest)


@pytest.mark.parametrize("metric", ["taxicab", "chessboard"])
def test_long_chamfer_distances(backend, metric):
    x = np.random.default_rng(1).random((500, 400)) > 2e-5
    assert_same(backend.call(cdt, x, metric), ndimage.distance_transform_cdt(x, metric))
    structure = ndimage.generate_binary_structure(2, 1 if metric == "taxicab" else 2)
    assert_same(cdt(x[:9], structure), cdt(x[:9], metric))


@few
@given(generators)
def test_brute_force(backend, rng):
    x = random_case(rng, small=True)
    metric, order = choose(rng, [("euclidean", 2), ("taxicab", 1), ("chessboard", np.inf)])
    expected = ndimage.distance_transform_bf(x, metric, return_indices=True)
    for found, lazy, wanted in zip(
        bf(backend.put(x), metric, return_indices=True),
        bf(volume_of(x, random_chunks(rng, x.shape)), metric, return_indices=True),
        expected,
        strict=True,
    ):
        assert_same(backend.get(found), wanted)
        assert_same(np.asarray(lazy), wanted)
    spacing = rng.random(x.ndim) + 0.1
    offsets = (np.argwhere(np.ones_like(x))[:, None] - np.argwhere(~x)) * spacing
    assert_close(
        backend.call(bf, x, metric, spacing), np.linalg.norm(offsets, order, axis=2).min(1).reshape(x.shape)
    )


def test_brute_force_refuses_hours_of_work():
    with pytest.raises(ValueError, match="pairs; use distance_transform_edt"):
        bf(np.random.default_rng(0).random((128,) * 3) > 0.5)
    with pytest.raises(ValueError, match="voxels; use distance_transform_edt"):
        bf(da.ones((4096,) * 3, chunks=-1))


@pytest.mark.parametrize("shape", [(150_000,), (2, 100_001), (100_001, 3)])
def test_long_lines_do_not_overflow(backend, shape):
    x = layout("corner", shape)
    squares = (np.indices(shape) ** 2).sum(0).astype(float)
    assert_same(backend.call(edt, x, squared=True), squares)
    assert_same(backend.call(edt, x, max_distance=30_000), np.minimum(np.sqrt(squares), 30_000))
    x[(-1,) * len(shape)] = False
    assert_same(backend.call(edt, x, max_distance=200), np.minimum(ndimage.distance_transform_edt(x), 200))
    assert_close(backend.call(edt, x, math.pi), ndimage.distance_transform_edt(x, math.pi))


@pytest.mark.parametrize("spacing", [(1e-6, 1, 1e6), (1e-30, 1e-30, 2e-30), (3000, 1, 1), (1, 40_000, 1)])
def test_any_aspect_ratio(backend, spacing):
    x = np.random.default_rng(0).random((9, 10, 11)) > 0.03
    expected = on_cpu(bf, x, sampling=spacing)
    assert_close(backend.call(edt, x, spacing), expected)
    assert_close(backend.call(edt, x, spacing, max_distance=5), np.minimum(expected, 5))


def test_small_cases(backend):
    assert np.asarray(edt(stored(np.arange(12) > 0, (4,)))).tolist() == list(range(12))
    for ones in (backend.put(np.ones(4)), stored(np.ones(4), (2,)), da.ones(4, chunks=3)):
        for function, nothing in ((edt, math.inf), (bf, math.inf), (cdt, -1)):
            distances, indices = (
                r.get() if hasattr(r, "get") else np.asarray(r) for r in function(ones, return_indices=True)
            )
            assert (distances.tolist(), indices.tolist()) == ([nothing] * 4, [[-1] * 4])
    assert bf([1, 1], "taxicab").tolist() == [2**32 - 1] * 2
    assert edt(np.array([0, 256, 1], ">u2")).tolist() == [0, 1, 2]
    assert edt(np.array([-0.0, 1e-45, np.nan], "f4")).tolist() == [0, 1, 2]
    assert edt(0).tolist() == [0]


@pytest.mark.parametrize("function", [edt, cdt, bf])
def test_empty_input(backend, function):
    for x in (backend.put(np.ones((3, 0))), da.ones((3, 0)), volume_of(np.ones((3, 0)), (1, 1))):
        found = function(x, return_indices=True)
        assert [(r.get() if hasattr(r, "get") else np.asarray(r)).shape for r in found] == [(3, 0), (2, 3, 0)]


def test_given_arrays_are_filled_and_not_returned():
    x = np.array([[0.0, 1, 1], [1, 1, 0]])
    expected = ndimage.distance_transform_edt(x, return_indices=True)
    indices, narrow = np.empty((2, 2, 3), "i4"), np.empty((2, 3), "f4")
    assert_same(edt(stored(x, (1, 2)), return_indices=True, distances=narrow).data.compute(), expected[1])
    assert_same(narrow, expected[0].astype("f4"))
    assert edt(x, return_indices=True, distances=x, indices=indices) is None
    assert_same(x, expected[0])
    assert_same(indices, expected[1])


def test_lazy_until_asked_and_on_a_cluster(client, no_compute, tmp_path):
    x = layout("shell", (20, 21, 22))
    source = stored(x, (8, 8, 8), tmp_path / "x.zarr")
    with volmorph.config.set(block_memory="40kB", scratch=tmp_path):
        with no_compute():
            volume, lazy = edt(source, return_indices=True)[1], edt(da.from_zarr(source))
        assert_same(np.asarray(volmorph.save(volume, tmp_path / "out")), edt(x, None, False, True))
        assert_same(lazy.compute(), edt(x))


@pytest.mark.parametrize(
    ("scan", "spacing"),
    [
        ("fiberform_microct.tif", 1.3),
        ("nuclei_fluor.tif", (4, 0.8286, 0.8286)),
        ("golgi_fluor_16bit.tif", (0.3876, 0.3514, 0.3514)),
        ("celegans_em_slices", None),
    ],
)
def test_real_scans(real_scans, scan, spacing):
    path = real_scans / scan
    grey = tifffile.imread(sorted(path.glob("*.tif")) if path.is_dir() else path)
    solid = volmorph.binarize(stored(grey, (16, 48, 48)))
    for mask in (solid, ~solid):
        with volmorph.config.set(block_memory="4MiB"):
            found = np.asarray(edt(mask, spacing))
        assert_close(found, ndimage.distance_transform_edt(np.asarray(mask), spacing))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        *((edt, {"sampling": bad}, "sampling") for bad in (0, -1, np.nan, np.inf, (1, 0), (1, 2, 3), [1])),
        (bf, {"sampling": 0}, "sampling"),
        (edt, {"dtype": "int32"}, "float32 or float64"),
        (edt, {"max_distance": np.nan}, "max_distance"),
        (edt, {"axes": ()}, "1 to 8 axes"),
        (edt, {"return_distances": False}, "at least one"),
        (edt, {"indices": np.empty((2, 2, 2), "i4")}, "return_indices is False"),
        (edt, {"distances": np.empty((2, 3))}, r"of shape \(2, 2\)"),
        (cdt, {"distances": np.empty((2, 2))}, "must be int32"),
        (cdt, {"metric": "euclidean"}, "distance_transform_edt"),
        (cdt, {"metric": np.eye(3)}, "neither"),
        (bf, {"metric": "cosine"}, "unknown"),
    ],
)
def test_bad_arguments(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(np.eye(2), **arguments)


def test_a_stored_volume_without_axes(tmp_path):
    x = volmorph.save(np.array(0), tmp_path / "x.zarr")
    assert np.asarray(edt(x)).tolist() == np.asarray(volmorph.local_thickness(x)).tolist() == [0]
