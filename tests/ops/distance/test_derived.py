import math

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from scipy import ndimage
from skimage import segmentation

import volmorph
from tests.cases import DTYPES, assert_every_way, assert_same, choose, generators, random_chunks, volume_of
from tests.distances import layout, random_case, random_spacing, through_scratch
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.morphology import balls

few = settings(max_examples=settings().max_examples // 3)


@few
@given(generators)
def test_signed_distance(backend, rng):
    x, most = random_case(rng, small=True), choose(rng, [math.inf, 2])
    outside = ndimage.distance_transform_edt(~x, 2) if x.any() else np.full(x.shape, np.inf)
    expected = (outside - ndimage.distance_transform_edt(x, 2)).clip(-most, most).astype("f4")
    options = {"sampling": 2, "dtype": "f4", "max_distance": most}
    assert_same(backend.call(volmorph.signed_distance, x, **options), expected)
    with through_scratch(rng, x):
        lazy = volmorph.signed_distance(volume_of(x, random_chunks(rng, x.shape)), **options)
        assert_same(np.asarray(lazy), expected)


@few
@given(generators)
def test_expand_labels(backend, rng):
    x = ~random_case(rng, small=True)
    labels = (x * rng.integers(1, 100, x.shape)).astype(choose(rng, DTYPES))
    distance, spacing = choose(rng, [0, 1, 1.5, 4, math.inf]), rng.integers(1, 3, x.ndim) / 2
    expected = segmentation.expand_labels(labels, distance, spacing)
    assert_same(backend.call(volmorph.expand_labels, labels, distance, spacing), expected)
    chunks = random_chunks(rng, x.shape)
    with through_scratch(rng, x):
        for lazy in (volume_of(labels, chunks), da.from_array(labels, chunks)):
            assert_same(np.asarray(volmorph.expand_labels(lazy, distance, spacing)), expected)


def test_expand_labels_keeps_any_id(backend):
    labels = np.array([2**64 - 1, 0, 0, 0, 2**63], "u8")
    assert backend.call(volmorph.expand_labels, labels, 9).tolist() == [2**64 - 1] * 3 + [2**63] * 2
    assert backend.call(volmorph.expand_labels, np.zeros(3, "i2"), math.inf).tolist() == [0] * 3
    assert volmorph.expand_labels(np.array([258, 0, 0], ">i2")).tolist() == [258, 258, 0]
    with pytest.raises(ValueError, match="distance=-1"):
        volmorph.expand_labels(labels, -1)


@pytest.mark.parametrize("step", [0.1, 0.2, 0.7, 0.8286, 1.1])
def test_a_voxel_just_at_the_distance_is_within_it(backend, step):
    labels = np.eye(1, 20, dtype=int)[0]
    for count in range(1, 16):
        for distance in (count * step, round(count * step, 4)):
            assert backend.call(volmorph.expand_labels, labels, distance, step).sum() == count + 1
            assert (
                backend.call(volmorph.distance_transform_edt, 1 - labels, step, max_distance=distance).max()
                == distance
            )


def test_a_long_limit_needs_no_more_memory_than_none(tmp_path):
    zarr.create_array(tmp_path / "x", shape=(1024,) * 3, chunks=(128,) * 3, dtype="i4")
    for distance in (8, 64, 500):
        recipe = {
            "inputs": {"x": tmp_path / "x"},
            "steps": {"y": {"op": "expand_labels", "distance": distance}},
        }
        plan = volmorph.plan(recipe | {"outputs": {"y": tmp_path / "y"}}, memory="700MiB")
        assert (len(plan["passes"]) == 1) == (distance == 8)


def thickness_by_definition(x, spacing):
    voxels = np.argwhere(np.ones_like(x))
    squares = ((voxels[:, None] - voxels) ** 2 * np.square(spacing or 1)).sum(2)
    radii = squares[:, ~x.ravel()].min(1)
    # Ties are exact in the product, but not in these floats.
    return 2 * np.sqrt(np.where(squares < radii * (1 - 1e-13), radii, 0).max(1)).reshape(x.shape)


@given(generators)
def test_local_thickness(backend, rng):
    x = random_case(rng, small=True)
    spacing = random_spacing(rng, x.ndim)
    found = backend.call(volmorph.local_thickness, x, spacing)
    np.testing.assert_allclose(found, thickness_by_definition(x, spacing), rtol=1e-15)
    if rng.random() < 0.3:
        with through_scratch(rng, x):
            assert_same(
                np.asarray(volmorph.local_thickness(volume_of(x, random_chunks(rng, x.shape)), spacing)),
                found,
            )


@pytest.mark.parametrize("spacing", [None, (math.pi, math.e)])
@pytest.mark.parametrize("name", ["corner", "shell", "few"])
def test_thickness_from_balls_many_blocks_away(backend, name, spacing):
    x = layout(name, (110, 90))
    radii, expected = ndimage.distance_transform_edt(x, spacing), np.zeros(x.shape)
    z, y = (np.arange(n) * step for n, step in zip(x.shape, spacing or (1, 1), strict=True))
    for i, j in np.argwhere(x)[np.argsort(radii[x])]:
        inside = np.add.outer((z - z[i]) ** 2, (y - y[j]) ** 2) < radii[i, j] ** 2 * (1 - 2e-13)
        expected[inside] = 2 * radii[i, j]
    with volmorph.config.set(block_memory="40kB"):
        found = np.asarray(volmorph.local_thickness(volume_of(x, (30, 30)), spacing))
    np.testing.assert_allclose(found, expected, rtol=1e-15)


def test_thickness_of_simple_shapes(backend):
    assert backend.call(volmorph.local_thickness, np.ones((2, 2))).tolist() == [[math.inf] * 2] * 2
    assert np.asarray(volmorph.local_thickness(da.ones(3, chunks=2))).tolist() == [math.inf] * 3
    assert backend.call(volmorph.local_thickness, np.ones((0, 2))).shape == (0, 2)
    ball = np.pad(volmorph.ball(6.99), 1)
    assert_same(backend.call(volmorph.local_thickness, ball, 0.5, dtype="f4"), ball * np.float32(7))


@few
@given(generators)
def test_large_balls_go_by_distance_with_the_same_result(backend, monkeypatch, rng):
    monkeypatch.setattr(balls, "LEAST_CHORDS", {False: 1, True: 1})
    calls, real = [], balls.field_of
    monkeypatch.setattr(balls, "field_of", lambda *args: calls.append(1) or real(*args))
    ndim = int(rng.integers(2, 4))
    ball = volmorph.ball(
        choose(rng, [2, 2.5, 3.3, (3, 2, 4)[:ndim], (0, 3, 3)[:ndim][::-1][-ndim:] if ndim == 3 else 4]), ndim
    )
    x = ndimage.gaussian_filter(rng.standard_normal(rng.integers(3, 24, ndim)), 3) > 0
    name = choose(rng, ["binary_erosion", "binary_dilation", "binary_opening", "binary_closing"])
    options = {"structure": ball, "border_value": int(rng.integers(2)), "iterations": int(rng.integers(1, 3))}
    expected = getattr(ndimage, name)(x, brute_force=True, **options)
    assert_every_way(backend, getattr(volmorph, name), x, random_chunks(rng, x.shape, 4), expected, **options)
    assert calls


def test_only_balls_are_taken_for_balls():
    def metric(mask, corner=None):
        return balls.ball_metric(Footprint.of(mask, corner or [-(n // 2) for n in mask.shape]), 1)

    dented, cut = volmorph.ball(5), volmorph.ball(5)[1:-1, 1:-1, 1:-1]
    dented[5, 5, 4] = False
    assert metric(volmorph.ball(5)).far == 26
    assert [metric(m) for m in (dented, cut, volmorph.diamond(5), volmorph.box(5))] == [None] * 4
    assert metric(volmorph.ball(5), (-4, -5, -5)) is None
