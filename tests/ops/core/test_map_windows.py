from functools import partial

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import volmorph
from tests import cases
from tests.cases import assert_same

X = np.random.default_rng(0).integers(0, 999, (13, 17))
KINDS = [np.array, partial(da.from_array, chunks=(2, 5)), partial(cases.volume_of, chunks=(2, 5))]


def computed(result):
    return cases.by_windows(result) if isinstance(result, volmorph.Volume) else np.asarray(result)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mode", cases.MODES)
def test_equals_the_function_on_the_whole(kind, mode):
    func = partial(ndimage.correlate, weights=np.arange(21).reshape(7, 3), mode=mode, output=np.float32)
    result = volmorph.map_windows(func, kind(X), (3, 1), wrap=mode == "wrap")
    assert result.dtype == np.float32
    assert_same(computed(result), func(X))


@pytest.mark.parametrize("kind", KINDS)
def test_uneven_reach_and_a_function_that_works_in_place(kind):
    def difference(a):
        a[:-2] -= a[2:].copy()
        return a

    original = X.copy()
    result = volmorph.map_windows(difference, kind(original), [(0, 2), 0], dtype="i2")
    assert_same(computed(result), difference(X.copy()).astype("i2"))
    assert_same(original, X)


def test_the_function_gets_numpy_inside_a_chain_on_the_gpu(harness):
    def negate(a):
        assert type(a) is np.ndarray
        return -a

    chain = volmorph.grey_erosion(volmorph.map_windows(negate, cases.volume_of(X, (7, 9)), 0), 3)
    assert_same(cases.by_windows(chain), ndimage.grey_erosion(-X, 3))
    assert harness.launched


def test_errors_name_the_cause():
    lazy = da.from_array(X, 5)
    with pytest.raises(ValueError, match="returned shape"):
        volmorph.map_windows(np.diff, lazy, 1).compute()
    with pytest.raises(ValueError, match="pass dtype="):
        volmorph.map_windows(lambda a: a[99], lazy, 1)
    with pytest.raises(TypeError, match="float64 for a window, but int64 for a sample"):
        volmorph.map_windows(lambda a: a if a.max() == 1 else a / 2, lazy, 0).compute()
    with pytest.raises(ValueError, match="reach must be at least 0"):
        volmorph.map_windows(abs, X, -1)
