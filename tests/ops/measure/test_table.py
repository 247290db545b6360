import itertools
import math
import statistics
import subprocess
import sys
from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, settings
from scipy import ndimage
from skimage.measure import regionprops_table

import volmorph
from tests import cases
from tests.cases import assert_same
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.tables import keyed
from volmorph.ops.measure.table import measure
from volmorph.storage.formats.zarr.reader import ZarrSource

# Each pair compiles CUDA kernels of its own.
PAIRS = [
    ("?", "f2"),
    ("u1", "?"),
    ("i1", "i1"),
    ("u2", "u4"),
    ("i2", "i2"),
    ("i4", "u2"),
    ("u4", "f8"),
    ("i8", "i8"),
    ("u8", "u8"),
]


def one_by_one(labels, intensity=None):
    """The table from each object's own voxels, in exact arithmetic."""
    rows, rank = [], labels.ndim
    for label in np.unique(labels[labels != 0]):
        where = np.argwhere(labels == label)
        row = {"label": int(label), "voxels": len(where), "volume": float(len(where))}
        for name, values in (
            ("bbox_start", where.min(0)),
            ("bbox_stop", where.max(0) + 1),
            ("centroid", where.sum(0) / len(where)),
        ):
            row |= {f"{name}_{axis}": value for axis, value in enumerate(values.tolist())}
        ball = [None, 2, math.pi, 4 / 3 * math.pi, math.pi**2 / 2, 8 / 15 * math.pi**2, math.pi**3 / 6][rank]
        row["equivalent_diameter"] = 2 * (len(where) / ball) ** (1 / rank)
        row["touches_border"] = bool(((where == 0) | (where + 1 == labels.shape)).any())
        if intensity is not None:
            values = [value + 0 for value in intensity[labels == label].tolist()]
            exact = list(map(Fraction, values))
            row |= {
                "intensity_mean": float(statistics.mean(exact)),
                "intensity_min": min(values),
                "intensity_max": max(values),
                "intensity_std": statistics.pstdev(exact),
            }
        rows.append(row)
    return rows


def assert_rows(table, rows):
    assert len(table) == len(rows)
    for found, row in zip(table.to_dict("records"), rows, strict=True):
        assert list(found) == list(row)
        near = {"equivalent_diameter": pytest.approx(row["equivalent_diameter"], rel=1e-14)}
        if "intensity_std" in row:
            largest = max(abs(row["intensity_max"]), abs(row["intensity_min"]))
            near["intensity_mean"] = pytest.approx(row["intensity_mean"], rel=1e-15, abs=2.0**-64 * largest)
            near["intensity_std"] = pytest.approx(row["intensity_std"], rel=1e-15, abs=0)
        assert found == row | near


def assert_alike(table, other):
    pd.testing.assert_frame_equal(table, other, check_exact=True)
    assert [table[name].to_numpy().tobytes() for name in table] == [
        other[name].to_numpy().tobytes() for name in other
    ]


def every_way(backend, chunks, *arrays, **options):
    """Whole, as dask arrays whose chunks differ, and by windows that are cut into pieces."""
    yield measure(*map(backend.put, arrays), **options)
    grids = chunks, tuple(c + 1 for c in chunks)
    yield measure(*(da.from_array(x, grid) for x, grid in zip(arrays, grids, strict=False)), **options)
    with volmorph.config.set(block_memory=16 * math.prod(chunks)):
        yield measure(*(cases.volume_of(x, chunks) for x in arrays), **options)


def random_labels(rng, shape, dtype):
    """Boxes, or noise, of a few ids from all over the dtype's range."""
    ids = cases.random_values(rng, 7, dtype, full_range=True)
    ids[:2] = 0
    if ids.dtype != bool:
        ids[2:4] = np.iinfo(dtype).min, np.iinfo(dtype).max
    sides = rng.integers(1, cases.choose(rng, [2, 5, 40]), len(shape))
    coarse = ids[rng.integers(len(ids), size=shape)]
    return coarse[np.ix_(*(np.arange(n) // side for n, side in zip(shape, sides, strict=True)))]


def blobs(shape, seed=0):
    rng = np.random.default_rng(seed)
    labels, _ = ndimage.label(ndimage.gaussian_filter(rng.standard_normal(shape), 1) > 0.15)
    return labels, rng.integers(0, 2**16, shape, np.uint16)


@pytest.mark.parametrize(("label_dtype", "value_dtype"), PAIRS)
@settings(max_examples=settings.default.max_examples // 15)
@given(rng=cases.generators)
def test_every_dtype_rank_and_chunking(backend, label_dtype, value_dtype, rng):
    rng = np.random.default_rng([rng.integers(2**32), PAIRS.index((label_dtype, value_dtype))])
    shape = cases.random_shape(rng, rng.integers(1, 7))
    while math.prod(shape) > 3000:
        shape = shape[1:]
    arrays = [random_labels(rng, shape, label_dtype)]
    if rng.random() < 0.7:
        arrays.append(cases.random_values(rng, shape, value_dtype, full_range=True))
    rows = one_by_one(*arrays)
    expected = measure(*arrays)
    assert_rows(expected, rows)
    for table in every_way(backend, cases.random_chunks(rng, shape, 6), *arrays):
        assert_alike(table, expected)


@pytest.mark.parametrize(("shape", "spacing"), [((70, 75), (0.5, 3)), ((9, 35, 40), (2, 0.3, 0.7))])
def test_equals_regionprops_and_scipy(backend, shape, spacing):
    labels, values = blobs(shape)
    names = ["label", "num_pixels", "area", "bbox", "centroid", "equivalent_diameter_area"]
    names += [f"intensity_{name}" for name in ("mean", "min", "max", "std")]
    peer = pd.DataFrame(regionprops_table(labels, values.astype(float), names, spacing=spacing))
    ids = np.arange(1, labels.max() + 1)
    assert len(ids) > 20
    for table in every_way(backend, (8, 33, 17)[-len(shape) :], labels, values, spacing=spacing):
        np.testing.assert_allclose(table.drop(columns="touches_border").to_numpy(float), peer, rtol=1e-12)
        centres = np.array(ndimage.center_of_mass(labels > 0, labels, ids)) * spacing
        np.testing.assert_allclose(table.filter(like="centroid"), centres, rtol=1e-14)
        boxes = [[s.start for s in box] + [s.stop for s in box] for box in ndimage.find_objects(labels)]
        assert table.filter(like="bbox").to_numpy().tolist() == boxes
        np.testing.assert_allclose(table.intensity_mean, ndimage.mean(values, labels, ids), rtol=1e-13)


def test_columns_and_dtypes_with_and_without_objects(backend):
    labels, values = np.array([[0, 3], [3, 0]], "i4"), np.ones((2, 2), "u2")
    expected = {
        "label": "int64",
        "voxels": "int64",
        "volume": "float64",
        "bbox_start_0": "int64",
        "bbox_start_1": "int64",
        "bbox_stop_0": "int64",
        "bbox_stop_1": "int64",
        "centroid_0": "float64",
        "centroid_1": "float64",
        "equivalent_diameter": "float64",
        "touches_border": "bool",
        "intensity_mean": "float64",
        "intensity_min": "int64",
        "intensity_max": "int64",
        "intensity_std": "float64",
    }
    for x, rows in ((labels, 1), (0 * labels, 0), (labels[:0], 0)):
        for count, columns in ((1, 11), (2, 15)):
            for table in every_way(backend, (1, 1), *(x, values[: len(x)])[:count]):
                assert list(table.dtypes.astype(str).items()) == list(expected.items())[:columns]
                assert list(table.index) == list(range(rows))
    for x in (labels, 0 * labels):
        wide = measure(backend.put(x.astype("u8")), backend.put(values.astype("u8")))
        assert list(wide.select_dtypes("uint64")) == ["label", "intensity_min", "intensity_max"]


@pytest.mark.parametrize(("mean", "dtype"), [(1e9, "f8"), (-1e15, "f8"), (2**62, "i8"), (2**64 - 99, "u8")])
def test_a_small_spread_about_a_large_mean(backend, mean, dtype):
    rng = np.random.default_rng(0)
    labels = rng.integers(1, 3, (6, 1, 1)) * np.ones((6, 20, 40), "i8")
    labels = labels.astype("u4" if dtype == "f8" else dtype)
    noise = rng.standard_normal(labels.shape) if dtype == "f8" else rng.integers(0, 4, labels.shape, dtype)
    values = np.dtype(dtype).type(mean) + noise
    rows = one_by_one(labels, values)
    assert all(0.9 < row["intensity_std"] < 1.2 for row in rows)
    for table in every_way(backend, (4, 7, 33), labels, values):
        assert_rows(table, rows)


def test_an_outlier_at_the_start_of_a_long_run():
    values = np.full(2**21, 1e9 + 0.1)
    values[0] = 0.3
    expected = (values[1] - values[0]) * math.sqrt(len(values) - 1) / len(values)
    assert measure(np.ones(len(values), bool), values).intensity_std[0] == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.filterwarnings("error")
def test_nan_infinities_and_tiny_values(backend, dtype):
    nan, inf, tiny = np.nan, np.inf, float(np.finfo("f4").smallest_subnormal)
    objects = [
        ([1, nan, 2], [nan, nan, nan, nan]),
        ([-nan, 1, inf], [nan, nan, nan, nan]),
        ([1, inf, 2], [inf, 1, inf, nan]),
        ([-inf, 1, 2], [-inf, -inf, 2, nan]),
        ([-inf, 1, inf], [nan, -inf, inf, nan]),
        ([tiny, tiny, tiny], [tiny, tiny, tiny, 0]),
        ([0.0, -0.0, 0.0], [0, 0, 0, 0]),
    ]
    values = np.array([[nan] * 3] + [given for given, _ in objects], dtype)
    labels = np.arange(len(values), dtype="u1" if dtype == "f4" else "u4").repeat(3).reshape(-1, 3)
    for table in every_way(backend, (3, 1), labels, values):
        assert_same(table.filter(like="intensity").to_numpy(), np.array([found for _, found in objects]))
        assert np.signbit([table.intensity_min[6], table.intensity_max[6]]).tolist() == [True, False]


def test_a_mask_is_one_object_whatever_its_bytes(backend):
    mask = np.array([0, 1, 0, 255, 7, 0], "u1")
    assert_rows(measure(backend.put(mask.view(bool))), one_by_one(mask != 0))


def test_every_kind_and_layout_in_any_pairing(backend, tmp_path):
    labels, values = blobs((5, 9, 20))
    expected = measure(backend.put(labels), backend.put(values))
    assert_rows(expected, one_by_one(labels, values))

    def awkward(x):
        swapped = np.asfortranarray(x.astype(x.dtype.newbyteorder())[::-1])[::-1]
        swapped.flags.writeable = False
        return swapped

    kinds = [
        backend.put,
        awkward,
        lambda x: backend.put(np.repeat(x, 2, 2))[..., ::2],
        lambda x: da.from_array(awkward(x), ((2, 0, 3), 9, 20)),
        lambda x: cases.stored(x, (3, 9, 20)),
    ]
    for first, second in itertools.product(kinds, kinds):
        assert_alike(measure(first(labels), second(values)), expected)


def test_a_dask_array_is_computed_once_and_never_stored(monkeypatch):
    monkeypatch.setattr(Run, "scratch_for", lambda *_: pytest.fail("scratch was used"))
    labels, values = blobs((12, 20, 20))
    seen = []
    lazy = da.from_array(labels, 4).map_blocks(lambda x: seen.append(x.size) or x, meta=labels[:0, :0, :0])
    assert_alike(measure(lazy, cases.stored(values, (4, 4, 4))), measure(labels, values))
    assert sum(seen) == labels.size


@pytest.mark.parametrize(("chunks", "cached"), [((4, 5, 20), False), ((3, 20, 20), True)])
def test_chunks_are_cached_only_if_blocks_share_them(monkeypatch, chunks, cached):
    labels, values = blobs((12, 20, 20))
    sizes, read = set(), ZarrSource.read
    monkeypatch.setattr(ZarrSource, "read", lambda *args: sizes.add(args[-1].size) or read(*args))
    with volmorph.config.set(block_memory="24KiB"):
        table = measure(cases.stored(labels, (4, 10, 20)), cases.stored(values, chunks))
    assert_alike(table, measure(labels, values))
    assert (0 in sizes, any(sizes)) == (True, cached)


@pytest.mark.parametrize(
    ("fill", "has_intensity", "axes", "is_skipped"),
    [
        (0, True, None, True),
        (0, False, (1, 2), True),
        (-4, False, None, True),
        (-4, True, None, False),
        (-4, False, (1, 2), False),
    ],
)
def test_absent_chunks_of_labels_are_not_measured(
    tmp_path, monkeypatch, fill, has_intensity, axes, is_skipped
):
    labels, taken, take = np.full((12, 40, 37), fill, "i2"), [], keyed._Summarise.take
    labels[4:8, 10:20, 20:30] = np.arange(400).reshape(4, 10, 10) % 7 - 4
    zarr.create_array(tmp_path / "x.zarr", data=labels, chunks=(4, 10, 10), fill_value=fill)
    values = [np.random.default_rng(0).random(labels.shape)] * has_intensity
    stored = [volmorph.open(tmp_path / "x.zarr"), *(cases.stored(x, (4, 10, 10)) for x in values)]
    monkeypatch.setattr(keyed._Summarise, "take", lambda *args: taken.append(args[4].size) or take(*args))
    with volmorph.config.set(block_memory="24KiB"):
        assert_alike(measure(*stored, axes=axes), measure(labels, *values, axes=axes))
    assert sum(taken) < labels.size / 8 if is_skipped else sum(taken) == labels.size


def test_on_a_cluster(client, tmp_path, monkeypatch):
    labels, values = blobs((20, 30, 40))
    x, y = (
        volmorph.save(a, tmp_path / f"{k}.zarr", chunks=(7, 8, 16)) for k, a in enumerate((labels, values))
    )
    expected = measure(labels, values)
    monkeypatch.setattr(keyed._Summarise, "take", lambda *_: pytest.fail("the client measured a block"))
    for inputs in ((x, y), (x.data, y)):
        with volmorph.config.set(block_memory="24KiB"):
            assert_alike(measure(*inputs), expected)


@pytest.mark.parametrize(
    ("arguments", "spacing", "error", "message"),
    [
        ([np.ones(3)], None, TypeError, "labels has dtype float64.*astype"),
        ([np.int8(1)], None, ValueError, "at least one axis"),
        ([[[1, 2]], [1, 2]], None, ValueError, r"intensity has shape \(2,\), but labels has shape \(1, 2\)"),
        ([[1], [1j]], None, TypeError, "intensity has dtype complex128"),
        (["labels.zarr"], None, TypeError, "labels is the path"),
        ([[[1]]], (1, 2, 3), ValueError, "3 values for 2 axes"),
        ([[1]], "wide", TypeError, "spacing must be a number"),
        *[([[1]], bad, ValueError, "positive and finite") for bad in (0, -1, np.nan, [np.inf])],
    ],
)
def test_bad_input(arguments, spacing, error, message):
    with pytest.raises(error, match=message):
        measure(*arguments, spacing=spacing)


def test_importing_leaves_pandas_alone():
    code = "import sys, volmorph.cli; volmorph.measure; print({'pandas', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("size", [1.7e308, 1e200, 1e-200, 1e-320])
def test_neither_sums_nor_squares_leave_the_range_of_floats(backend, size):
    labels, values = np.ones(3, "u4"), np.array([0, size, size])
    assert_rows(measure(backend.put(labels), backend.put(values)), one_by_one(labels, values))


@pytest.mark.parametrize(
    ("label_dtype", "dtype", "decades"), [("u1", "f4", 36), ("u4", "f8", 36), ("u4", "f8", 300)]
)
def test_floats_of_all_sizes_give_the_same_bits_every_way(backend, label_dtype, dtype, decades):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 60, (5, 6, 8)).astype(label_dtype).repeat(2, axis=2)
    values = (rng.standard_normal(labels.shape) * 10 ** rng.uniform(-decades, decades, labels.shape)).astype(
        dtype
    )
    expected = measure(labels, values)
    assert_rows(expected, one_by_one(labels, values))
    for table in every_way(backend, (2, 5, 7), labels, values):
        assert_alike(table, expected)
    backwards = measure(*(backend.put(np.flip(x)) for x in (labels, values)))
    assert_alike(backwards.filter(like="intensity"), expected.filter(like="intensity"))
