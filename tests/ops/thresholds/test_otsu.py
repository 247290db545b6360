import itertools
import tracemalloc
from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
import tifffile
from hypothesis import given
from skimage import exposure, filters

import volmorph
from tests import cases
from tests.cases import choose, generators


def scatter(counts, positions, cuts):
    """The within-class sum of squares, in exact fractions; None if a class is empty."""
    total = 0
    for start, stop in itertools.pairwise([0, *cuts, len(counts)]):
        members = list(zip(counts[start:stop], positions[start:stop], strict=True))
        if not (size := sum(n for n, _ in members)):
            return None
        total += sum(n * at**2 for n, at in members) - Fraction(sum(n * at for n, at in members) ** 2, size)
    return total


def least_scatter(counts, positions, classes):
    splits = itertools.combinations(range(1, len(counts)), classes - 1)
    return min(s for cuts in splits if (s := scatter(counts, positions, cuts)) is not None)


@given(rng=generators)
@pytest.mark.parametrize("scales", [[1], [0, 1], [0, 1, 1, 10**11], [1, 1, 10**8, 2**54]])
def test_multi_equals_an_exhaustive_search_in_fractions(rng, scales):
    assert_least_scatter(rng, scales)


def test_a_tie_to_23_digits_is_settled():
    assert_least_scatter(np.random.default_rng(167), [0, 1, 1, 10**11])


@given(rng=generators)
def test_a_voxel_breaks_the_symmetry_of_vast_counts_far_apart(rng):
    half = [choose(rng, [1, 2, 2**57]) for _ in range(5)]
    counts, offsets = half + half[::-1], np.sort(rng.choice(2**23 - 1, 5, replace=False)) + 1
    counts[rng.integers(10)] += 1
    centres, classes = np.r_[-offsets[::-1], offsets], int(rng.integers(2, 7))
    cuts = centres.searchsorted(volmorph.multi_threshold_otsu(classes=classes, hist=(counts, centres)))
    assert scatter(counts, centres.tolist(), cuts) == least_scatter(counts, centres.tolist(), classes)


def assert_least_scatter(rng, scales):
    counts = [int(rng.integers(1, 10)) * choose(rng, scales) for _ in range(rng.integers(2, 14))]
    counts[0], counts[-1] = counts[0] or 1, counts[-1] or 1
    classes = int(rng.integers(2, min(np.count_nonzero(counts), 5) + 1))
    cuts = [int(t) for t in volmorph.multi_threshold_otsu(classes=classes, hist=counts)]
    positions = range(len(counts))
    assert scatter(counts, positions, cuts) == least_scatter(counts, positions, classes)


def test_a_few_voxels_are_told_apart_beside_a_trillion():
    counts, few = np.zeros(65536, np.int64), [5, 3, 1, 2, 3, 4]
    counts[[0, 65535]], counts[60000:60006] = 10**12, few
    found = volmorph.multi_threshold_otsu(classes=4, hist=counts)
    assert found[::2] == [1, 60006]
    assert scatter(few, range(6), [int(found[1]) - 60000]) == least_scatter(few, range(6), 2)


def test_many_bins_and_classes_take_a_few_megabytes():
    volmorph.multi_threshold_otsu(hist=[1, 1])
    counts = np.full(65536, 10**7)
    tracemalloc.start()
    found = volmorph.multi_threshold_otsu(classes=8, hist=counts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == list(range(8192, 65536, 8192))
    assert peak < 10 * 2**20


@given(rng=generators)
def test_threshold_equals_scikit_images(backend, rng):
    dtype, shape = choose(rng, ["u1", "i1", "u2", "i2", "i4", "u8", "f4", "f8"]), (11, 13, 17)
    scale = 1 if dtype in ("u1", "i1") else 200
    x = (
        (rng.normal(0, 5, shape) + np.where(rng.random(shape) < 0.4, 40, 80) - 60 * (dtype[0] == "i")) * scale
    ).astype(dtype)
    mask, nbins = choose(rng, [None, rng.random(shape[1:]) < 0.5]), choose(rng, [16, 256])
    expected = filters.threshold_otsu(x[:, mask] if mask is not None else x, nbins)
    for array in (backend.put(x), da.from_array(x, 9), cases.volume_of(x, (4, 13, 17))):
        assert volmorph.threshold_otsu(array, nbins, mask) == expected


@pytest.mark.parametrize("scan", ["fiberform_microct.tif", "nuclei_fluor.tif", "golgi_fluor_16bit.tif"])
def test_real_scans(real_scans, scan):
    volume, x = volmorph.open(real_scans / scan), tifffile.imread(real_scans / scan)
    field = volmorph.cylinder_mask(volume)
    assert volmorph.threshold_otsu(volume, mask=field) == filters.threshold_otsu(x[np.asarray(field)])


def test_small_cases(backend):
    x = np.array([0, 1, 2, 3, 3, 4], "u1")
    assert volmorph.classify(x, volmorph.multi_threshold_otsu(backend.put(x))).tolist() == [0, 0, 1, 1, 1, 1]
    assert volmorph.threshold_otsu(backend.put(x)) == 1
    assert volmorph.threshold_otsu(backend.put(np.full(6, 4))) == 4
    assert volmorph.threshold_otsu(
        backend.put(np.array([1, 2, 9, 10], "f4") * np.float32(1e30)), 9
    ) == pytest.approx(2.5e30, 0.5)
    assert 1 < volmorph.threshold_otsu(backend.put(np.array([0, 1, 10**12, 10**12 + 1]))) < 10**12
    mask = np.array([0, 0, 2, 2, 2, 2], "u1")
    for otsu, name in ((volmorph.threshold_otsu, "mask"), (volmorph.multi_threshold_otsu, "valid_mask")):
        assert otsu(backend.put(x), **{name: mask}) == otsu(x, **{name: mask != 0}) == otsu(x[2:])


def test_ready_histograms():
    x = np.random.default_rng(0).gamma(2, size=999).astype("f4")
    counts, edges = volmorph.histogram(x, 64)
    expected = volmorph.multi_threshold_otsu(x, 3, 64)
    assert volmorph.multi_threshold_otsu(classes=3, hist=(counts, edges)) == expected
    assert volmorph.multi_threshold_otsu(classes=3, hist=(counts / 999, edges)) == expected
    assert volmorph.multi_threshold_otsu(classes=3, hist=exposure.histogram(x, 64)) == pytest.approx(expected)
    for hist in ((counts, edges), exposure.histogram(x, 64)):
        assert volmorph.threshold_otsu(hist=hist) == filters.threshold_otsu(x, 64)
    assert [volmorph.threshold_otsu(hist=np.array([1, 1, 2, 1]) * w) for w in (1e-300, 1e300)] == [1, 1]
    assert volmorph.threshold_otsu(hist=counts) == filters.threshold_otsu(hist=counts)
    assert volmorph.multi_threshold_otsu(hist=([1, 1, 1, 1], [0, 1, 2, 3.5, 100])) == [3.5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"classes": 1}, "classes must be at least 2"),
        ({"classes": 5, "num_bins": 4}, "fewer than classes"),
        ({"classes": 3}, "only 2 of the 1024 bins are occupied"),
        ({"image": np.float32([1e20] * 3)}, "only one bin is occupied"),
        ({"image": None, "hist": ([1, 2, 3], [0, 1, 1, 2])}, "must increase"),
        ({"image": None, "hist": ([9, 1, 1], [0, 1, 1e12])}, "too uneven"),
        ({"classes": 999}, "over the limit"),
        ({"valid_mask": [0, 0, 0]}, "valid_mask is empty"),
        ({"valid_mask": [1, 1]}, "valid_mask of shape"),
        ({"image": None}, "give an image"),
        ({"hist": [1, 2]}, "one or the other"),
        ({"image": None, "hist": [0, 0]}, "hist is empty"),
        ({"image": None, "hist": [1, -1]}, "not negative"),
        ({"image": None, "hist": ([1, 1], [0, 1, 2, 3])}, "one edge more"),
    ],
)
def test_errors_name_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        volmorph.multi_threshold_otsu(**{"image": [1, 1, 5], **arguments})
