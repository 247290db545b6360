import itertools
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from tests.cases import assert_same
from volmorph.kernels.resample.halving import mean_of_cells, mode_of_cells

AXES = [(3,), (1, 3), (1, 2, 3)]
SHAPE = (2, 5, 4, 7)


def by_cell(x, axes, reduce):
    shape = [(n + 1) // 2 if k in axes else n for k, n in enumerate(x.shape)]
    cells = (
        x[tuple(slice(2 * i, 2 * i + 2) if k in axes else i for k, i in enumerate(at))].ravel().tolist()
        for at in itertools.product(*map(range, shape))
    )
    return np.array(list(map(reduce, cells)), x.dtype).reshape(shape)


@pytest.mark.parametrize("axes", AXES)
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "i4", "u8", "i8"])
def test_integer_means_are_exact(dtype, axes):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    for low, high in [(limits.min, limits.max), (limits.max - 2, limits.max), (limits.min, limits.min + 2)]:
        x = rng.integers(low, high, SHAPE, dtype, endpoint=True)
        before = x.copy()
        assert_same(mean_of_cells(x, axes), by_cell(x, axes, lambda c: round(Fraction(sum(c), len(c)))))
        assert_same(x, before)


@pytest.mark.parametrize("axes", AXES)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_float_means_leave_out_nan(dtype, axes):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(SHAPE) < 0.6, np.nan, rng.integers(-99, 99, SHAPE)).astype(dtype)

    def mean(cell):
        known = [value for value in cell if value == value]
        return sum(known) / len(known) if known else np.nan

    assert_same(mean_of_cells(x, axes), by_cell(x, axes, mean))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_constant_stays_as_it_is(dtype):
    limits = np.finfo(dtype)
    for value in (limits.max, limits.min, limits.smallest_subnormal, 0.1, np.inf):
        x = np.full((3, 4, 5), value, dtype)
        assert_same(mean_of_cells(x, (0, 1, 2)), x[:2, :2, :3])


@pytest.mark.parametrize("axes", AXES)
@pytest.mark.parametrize("ids", [np.array([0, 1], "u1"), np.array([-5, 0, 7, 2**62, 2**62 + 1])])
def test_the_most_frequent_and_then_the_largest(ids, axes):
    x = np.random.default_rng(0).choice(ids, SHAPE)
    expected = by_cell(x, axes, lambda cell: max((n, value) for value, n in Counter(cell).items())[1])
    assert_same(mode_of_cells(x, axes), expected)
