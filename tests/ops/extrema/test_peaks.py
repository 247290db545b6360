import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from scipy import ndimage
from skimage import morphology
from skimage.feature import peak_local_max

import volmorph
from tests.cases import assert_same, choose, generators, random_chunks, random_shape, stored, volume_of
from tests.ops.extrema.extrema_oracles import peaks
from tests.ops.extrema.test_plateaus import terraces
from volmorph.graph.passes.tables import keyed
from volmorph.ops.extrema import ties
from volmorph.ops.extrema.peaks import find_peaks

pytestmark = pytest.mark.filterwarnings("ignore:exclude_border leaves nothing")


@pytest.fixture(autouse=True)
def _small_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(ties, "_PEAKS_AT_A_TIME", 7)
    with volmorph.config.set(scratch=tmp_path / "scratch", block_memory=400):
        yield


def indices(table):
    return table.filter(like="index_").to_numpy()


@given(generators)
def test_peaks_equal_their_definition_whatever_the_chunks(backend, rng):
    shape = random_shape(rng, ndim := int(rng.integers(1, 4)))
    volumes = {"image": (x := terraces(rng, shape, choose(rng, ["?", "u1", "i2", "f2", "f4"])))}
    distances, margins = rng.choice([0, 1, 1.5, 2, 2, 3, 9], ndim), rng.integers(0, 2, ndim)
    threshold, count = choose(rng, [None, -3, 0.5]), choose(rng, [None, None, 9])
    if rng.random() < 0.5:
        volumes["labels"] = terraces(rng, shape, "i2")
    if rng.random() < 0.3:
        volumes["mask"] = rng.random(shape) < 0.8
    ids = volumes.get("labels", 1) * volumes.get("mask", 1) if len(volumes) > 1 else None
    expected = peaks(x, distances, threshold, margins, ids)[:count]
    options = {
        "min_distance": distances,
        "threshold_abs": threshold,
        "exclude_border": margins,
        "num_peaks": count,
    }
    table = find_peaks(**{name: backend.put(array) for name, array in volumes.items()}, **options)
    assert_same(indices(table), expected)
    for column, name in (("value", "image"), ("label", "labels"))[: 1 + ("labels" in volumes)]:
        assert_same(table[column].to_numpy(), volumes[name][tuple(expected.T)])
    convert, chunks = choose(rng, [volume_of, volume_of, da.from_array]), random_chunks(rng, shape)
    lazy = find_peaks(**{name: convert(array, chunks) for name, array in volumes.items()}, **options)
    pd.testing.assert_frame_equal(lazy, table, check_exact=True)


@given(generators)
def test_they_are_scikit_images_in_its_order(rng):
    x = ndimage.gaussian_filter(rng.random(random_shape(rng, rng.integers(1, 4), 6)), 1)
    x = (x * choose(rng, [6, 12, 200]) + 1).astype(choose(rng, ["u1", "f4"]))
    options = {
        "min_distance": int(rng.integers(1, 4)),
        "threshold_abs": choose(rng, [None, 0, 3.3]),
        "threshold_rel": choose(rng, [None, 0.8, 0.9]),
        "exclude_border": choose(rng, [True, False, 1]),
    }
    count = choose(rng, [np.inf, 3])
    assert_same(
        indices(find_peaks(x, **options, num_peaks=count)), peak_local_max(x, **options, num_peaks=count)
    )
    x, labels = x + rng.random(x.shape, np.float32), rng.integers(0, 3, x.shape)
    found = indices(find_peaks(x, **options, labels=labels).sort_values("label", kind="stable"))
    assert found.tolist() == peak_local_max(x, **options, labels=labels).tolist()


def test_a_large_plateau_goes_through_scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(keyed, "LEAST_PARTITION", 2**13)
    written, write = [], keyed.Merger.write
    monkeypatch.setattr(keyed.Merger, "write", lambda *args: written.append(1) or write(*args))
    x = np.pad(volmorph.ball(14).astype(np.uint8) * np.uint8(3), 2)
    x[5::7, 3::5] //= 2
    volume = volume_of(x, (11, 12, 13))
    expected = peak_local_max(x, 3)
    assert_same(indices(find_peaks(volume, 3)), expected)
    assert written
    assert_same(indices(find_peaks(volume, 3, num_peaks=20)), expected[:20])


@pytest.mark.parametrize("axis", range(3))
def test_each_entry_has_its_own_thresholds_and_count(backend, axis):
    rng = np.random.default_rng(axis)
    entries = [rng.integers(0, 9, (12, 11)), np.full((12, 11), 5), rng.integers(20, 23, (12, 11))]
    x, axes = np.stack(entries, axis).astype(np.float32), [k for k in range(3) if k != axis]
    options = {"min_distance": 2, "threshold_rel": 0.8, "num_peaks": 4}
    expected = np.vstack([np.insert(peak_local_max(e, **options), axis, k, 1) for k, e in enumerate(entries)])
    for image in (backend.put(x), volume_of(x, (2, 2, 7))):
        table = find_peaks(image, **options, axes=axes)
        assert_same(indices(table), expected)
        assert list(table.filter(like="position")) == [f"position_{k}" for k in axes]


def test_distances_and_positions_are_physical(tmp_path):
    x = np.random.default_rng(0).integers(0, 4, (20, 30), np.uint8)
    x[:10] = 0
    stored(x, (5, 8), tmp_path / "x.zarr")
    volume = volmorph.open(tmp_path / "x.zarr", spacing=(2, 0.5), units="um")
    table = find_peaks(volume, "3um", exclude_border="1200nm")
    assert_same(indices(table), peaks(x, np.array([1.5, 6]), margins=np.array([1, 3])))
    assert_same(table.filter(like="position").to_numpy(), indices(table) * [2, 0.5])


@pytest.mark.parametrize("image", [np.zeros((0, 4)), np.full((9, 9), np.inf), np.eye(2)])
def test_no_peak_gives_the_columns(image):
    table = find_peaks(image, threshold_abs=-1)
    assert (len(table), list(table)) == (0, ["index_0", "index_1", "position_0", "position_1", "value"])


def test_64_bit_values_stay_apart():
    x = np.array([0, 2**64 - 2, 2**64 - 1, 0, 0, 2**64 - 2, 0], np.uint64)
    assert find_peaks(x)["value"].tolist() == [2**64 - 1, 2**64 - 2]
    assert find_peaks(x, threshold_abs=2**64 - 2)["index_0"].tolist() == [2]


def test_nan_is_refused(backend):
    with pytest.raises(ValueError, match="image holds NaN"):
        find_peaks(backend.put(np.array([0, 1, np.nan, 0], np.float32)))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"min_distance": -1}, ValueError, "min_distance=-1 must not be negative"),
        ({"min_distance": (1, 2, 3)}, ValueError, "3 values for 2 axes"),
        ({"min_distance": "2um"}, ValueError, "is a physical size"),
        ({"exclude_border": "no"}, TypeError, "exclude_border must be a number"),
        ({"threshold_abs": np.nan}, ValueError, "threshold_abs is NaN"),
        ({"threshold_rel": 50}, ValueError, "must be a fraction"),
        ({"num_peaks": 0}, ValueError, "num_peaks must be at least 1"),
        ({"labels": np.ones((4, 4))}, TypeError, "ids are integers"),
        ({"mask": np.ones(4)}, ValueError, "mask has shape"),
        ({"axes": ()}, ValueError, "1 to 8 axes"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        find_peaks(np.zeros((4, 4)), **arguments)


def test_a_real_scan_gives_scikit_images_peaks_and_plateaus(real_scans):
    x = np.asarray(volmorph.open(real_scans / "nuclei_fluor.tif")).squeeze()[..., :96, :96] // 8
    with volmorph.config.set(block_memory="2MiB"):
        volume = volume_of(x, [n // 2 + 1 for n in x.shape])
        assert_same(indices(find_peaks(volume, 3)), peak_local_max(x, 3))
        assert_same(np.asarray(volmorph.local_maxima(volume)), morphology.local_maxima(x))


def test_positions_have_the_volumes_unit():
    volume = volmorph.asvolume(np.pad([[1]], 2), axes="yx", spacing=(2, 0.5), units="um")
    assert find_peaks(volume).attrs["units"] == {"position_0": "micrometer", "position_1": "micrometer"}
    assert find_peaks(volume, named_columns=True).to_dict("records") == [
        {"index_y": 2, "index_x": 2, "position_y_um": 4, "position_x_um": 1, "value": 1}
    ]


def test_sizes_that_do_not_suit_the_depth_give_a_warning():
    spot = np.zeros((4, 9, 9), np.uint8)
    spot[1:3, 4, 4] = 5, 9
    stack = volmorph.asvolume(spot, spacing="4,0.5,0.5um")
    with pytest.warns(UserWarning, match="less than one voxel along axis 0"):
        assert len(volmorph.find_peaks(stack, "1um")) == 2
    with pytest.warns(UserWarning, match="leaves nothing of axis 0, whose length is 1"):
        assert volmorph.find_peaks(spot[2:3]).empty
    with warnings.catch_warnings(action="error"):
        assert len(volmorph.find_peaks(stack, ["4um", "1um", "1um"])) == 1
        assert len(volmorph.find_peaks(spot[2:3], exclude_border=False)) == 1
