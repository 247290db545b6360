import math

import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, settings
from scipy import integrate, special
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation
from skimage.measure import regionprops

import volmorph
from tests import cases
from tests.ops.measure.table_oracles import shape_of
from tests.ops.measure.test_table import assert_alike, blobs, every_way, random_labels
from volmorph.graph.passes.tables import keyed
from volmorph.kernels.measure import feret
from volmorph.ops.measure.table import measure
from volmorph.storage.formats.zarr.reader import ZarrSource


def assert_shapes(table, labels, spacing, along):
    rank, apart = len(along), [axis for axis in range(labels.ndim) if axis not in along]
    entries = labels.transpose(*apart, *along)
    for row in table.to_dict("records"):
        expected = shape_of(entries[tuple(row[f"index_{k}"] for k in apart)] == row["label"], spacing)
        lengths = np.array([row[f"axis_length_{i}"] for i in range(rank)])
        directions = np.array([[row[f"axis_direction_{i}_{k}"] for k in along] for i in range(rank)])
        assert sorted(lengths, reverse=True) == list(lengths)
        assert (directions.max(1) >= -directions.min(1)).all()
        np.testing.assert_allclose(directions @ directions.T, np.eye(rank), atol=1e-14)
        covariance = directions.T * (lengths**2 / 4 / (rank + 2)) @ directions
        np.testing.assert_allclose(covariance, expected.pop("covariance"), atol=1e-9)
        for name, value in expected.items():
            assert row[name] == pytest.approx(value, rel=2e-3 if "feret" in name else 1e-13), name


@pytest.mark.parametrize("dtype", ["?", "i1", "i4", "u8"])
@settings(max_examples=settings.default.max_examples // 8)
@given(rng=cases.generators)
def test_any_rank_batch_spacing_and_chunking(backend, dtype, rng):
    rank = rng.integers(2, 4)
    ndim = rank + cases.choose(rng, [0, 0, 1, 2])
    along = sorted(rng.choice(ndim, rank, replace=False).tolist())
    shape = [int(rng.integers(1, 8 if axis in along else 4)) for axis in range(ndim)]
    shape[cases.choose(rng, along)] = cases.choose(rng, [3, 33, 64, 70])
    labels, spacing = random_labels(rng, tuple(shape), dtype), rng.choice([1, 1, 0.3, 4], rank).tolist()
    chunks = tuple(int(rng.integers(-(-n // 3), n + 1)) for n in shape)
    whole, *others = every_way(backend, chunks, labels, spacing=spacing, axes=along, shape=True)
    assert_alike(whole.loc[:, :"touches_border"], measure(labels, spacing=spacing, axes=along))
    assert_shapes(whole, labels, spacing, along)
    for other in [*others, measure(labels, spacing=spacing, axes=along, shape=True)]:
        assert_alike(other, whole)


@pytest.mark.parametrize("shape", [(7, 37, 70), (70, 131)])
def test_noise_of_few_ids_and_of_many(backend, shape):
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(shape) < 0.7, rng.integers(-1, 2, shape), rng.integers(0, 20, shape))
    table = measure(backend.put(labels.astype("i4")), shape=True)
    assert_shapes(table, labels, (1,) * len(shape), range(len(shape)))
    assert_alike(measure(labels.astype(">i4"), shape=True), table)


@pytest.mark.parametrize("spacing", [(1, 1), (2, 0.5), (1, 1, 1), (3, 0.5, 1)])
def test_against_scikit_image(spacing):
    labels, _ = blobs((12, 50, 60)[-len(spacing) :])
    table = measure(labels, spacing=spacing, shape=True).set_index("label")
    regions = [region for region in regionprops(labels, spacing=spacing) if region.num_pixels > 20]
    assert len(regions) > 3
    for region in regions:
        row = table.loc[region.label]
        assert row.euler_number == region.euler_number
        assert row.axis_length_0 == pytest.approx(region.axis_major_length, rel=1e-9)
        assert row[f"axis_length_{len(spacing) - 1}"] == pytest.approx(region.axis_minor_length, abs=1e-6)
        faces = [region.coords_scaled + side * step / 2 for step in np.diag(spacing) for side in (1, -1)]
        hull = ConvexHull(np.concatenate(faces))
        assert 0.945 <= row.feret_max / pdist(hull.points[hull.vertices]).max() <= 1 + 1e-12
        assert row.feret_max <= region.feret_diameter_max * (1 + 1e-12)
        if spacing == (1, 1):
            assert row.surface_area == pytest.approx(region.perimeter_crofton, rel=1e-12)


def solid(kind, spacing, rng):
    """A mask at a random place and angle, and its true columns. The longest semi-axis is about 40."""
    sides = zip(spacing, rng.random(3), strict=True)
    grid = np.meshgrid(*((np.arange(-42 // s, 42 // s + 1) + at) * s for s, at in sides), indexing="ij")
    a, b, c = np.tensordot(turn := Rotation.random(random_state=rng).as_matrix(), grid, 1)
    if kind == "torus":
        major, minor = 28, 12
        across, through = (2 * math.sqrt(5 * v) for v in (major**2 / 2 + 3 * minor**2 / 8, minor**2 / 4))
        mask = (np.hypot(a, b) - major) ** 2 + c**2 <= minor**2
        return mask, 4 * math.pi**2 * major * minor, (across, across, through), 0, (24, 80), turn
    p, q, r = (20, 20, 20) if kind == "ball" else (40, 24, 16)
    area = 4 * math.pi * p * q * r * special.elliprg(p**-2.0, q**-2.0, r**-2.0)
    mask = (a / p) ** 2 + (b / q) ** 2 + (c / r) ** 2 <= 1
    return mask, area, (2 * p, 2 * q, 2 * r), 1, (2 * r, 2 * p), turn


@pytest.mark.parametrize(("spacing", "error"), [((1, 1, 1), 0.005), ((4, 1, 1), 0.03), ((2, 1.5, 1), 0.025)])
@pytest.mark.parametrize("kind", ["ball", "ellipsoid", "torus"])
def test_analytic_solids(kind, spacing, error):
    rng = np.random.default_rng(0)
    for _ in range(3):
        mask, area, lengths, euler, (least, greatest), turn = solid(kind, spacing, rng)
        row = measure(mask, spacing=spacing, shape=True).iloc[0]
        assert row.surface_area == pytest.approx(area, rel=error)
        assert list(row.filter(like="axis_length")) == pytest.approx(lengths, rel=0.01)
        assert row.euler_number == euler
        assert 0.94 * greatest <= row.feret_max <= greatest + max(spacing)
        assert least - max(spacing) <= row.feret_min <= least + greatest * math.sin(math.radians(19))
        if kind == "ball":
            assert row.sphericity == pytest.approx(1, abs=0.01)
        else:
            shortest = row.filter(like="axis_direction_2").to_numpy(float)
            assert abs(shortest @ turn[2]) > math.cos(math.radians(0.5))


@pytest.mark.parametrize("spacing", [(1, 1), (3, 1)])
def test_an_ellipse_with_a_hole(spacing):
    y, x = np.ogrid[-90 : 90 : spacing[0], -90:90]
    a, b = 0.6 * y + 0.8 * x + 0.3, 0.8 * y - 0.6 * x + 0.1
    mask = ((a / 80) ** 2 + (b / 50) ** 2 <= 1) & (np.hypot(a, b) > 20)
    outer = integrate.quad(lambda t: math.hypot(80 * math.sin(t), 50 * math.cos(t)), 0, math.tau)[0]
    row = measure(mask, spacing=spacing, shape=True).iloc[0]
    assert row.surface_area == pytest.approx(outer + math.tau * 20, rel=0.015)
    assert (row.feret_min, row.feret_max) == pytest.approx((100, 160), abs=max(spacing))
    assert (row.axis_direction_0_0, row.axis_direction_0_1) == pytest.approx((0.6, 0.8), abs=0.005)
    assert row.euler_number == 0


@pytest.mark.parametrize(("rank", "count", "degrees"), [(2, 24, 3.75), (3, 25, 19.05)])
def test_no_direction_is_further_from_those_of_feret_than_stated(rank, count, degrees):
    directions = np.array(feret.directions(rank), float)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    hull = ConvexHull(np.concatenate([directions, -directions]))
    assert len(hull.vertices) == 2 * count
    assert math.degrees(math.acos(-hull.equations[:, -1].max())) == pytest.approx(degrees, abs=0.05)


def test_a_box_is_as_narrow_as_its_shortest_side():
    row = measure(np.ones((3, 20, 9000), bool), spacing=(2, 1, 0.5), shape=True).iloc[0]
    assert (row.feret_min, row.feret_max, row.euler_number) == (6, 4500, 1)
    assert row.axis_length_0 == pytest.approx(0.5 * math.sqrt(20 * (9000**2 - 1) / 12), rel=1e-14)


@pytest.mark.parametrize("shape", [(0, 3, 3), (3, 3, 3)])
def test_no_objects(backend, shape):
    options = {"shape": True, "weighted": True}
    full, none = np.ones((1, 1, 1), "i4"), backend.put(np.zeros(shape, "i4"))
    assert_alike(measure(none, none, **options), measure(full, full, **options)[:0])


@pytest.mark.parametrize("ndim", [1, 4])
def test_other_ranks_are_refused(ndim):
    with pytest.raises(ValueError, match=f"two or three axes.* {ndim}; choose them with axes="):
        measure(np.ones((2,) * ndim, "u1"), shape=True)


@pytest.mark.parametrize("fill", [0, 3])
def test_absent_chunks(tmp_path, monkeypatch, fill):
    stored = zarr.create_array(
        tmp_path / "a.zarr", shape=(32,) * 3, chunks=(4,) * 3, dtype="i4", fill_value=fill
    )
    stored[4:8, 4:8, 4:8] = stored[-4:, -4:, -4:] = 7
    expected, reads, read = measure(stored[:], shape=True), [], ZarrSource.read
    monkeypatch.setattr(ZarrSource, "read", lambda *args, **more: (reads.append(1), read(*args, **more))[1])
    with volmorph.config.set(block_memory=2**14):
        assert_alike(measure(volmorph.open(tmp_path / "a.zarr"), shape=True), expected)
    assert fill or len(reads) <= 16


def test_a_table_that_goes_through_scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(keyed, "LEAST_PARTITION", 2**19)
    labels = (
        random_labels(np.random.default_rng(0), (8, 20, 40), "i1") + np.arange(6400).reshape(8, 20, 40) // 9
    )
    values = np.random.default_rng(1).random(labels.shape) ** 20
    inputs = {name: str(tmp_path / f"{name}.zarr") for name in ("labels", "values")}
    for path, x in zip(inputs.values(), (labels, values), strict=True):
        volmorph.save(x, path, chunks=(4, 10, 20))
    step = {"op": "measure", "input": "labels", "intensity": "values", "shape": True, "weighted": True}
    merges, merged = [], keyed.merged
    monkeypatch.setattr(keyed, "merged", lambda *args: (merges.append(1), merged(*args))[1])
    with volmorph.config.set(block_memory=2**18):
        volmorph.run({"inputs": inputs, "steps": {"t": step}, "outputs": {"t": str(tmp_path / "t.parquet")}})
    assert merges
    assert_alike(pd.read_parquet(tmp_path / "t.parquet"), measure(labels, values, shape=True, weighted=True))
