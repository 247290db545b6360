"""Ufuncs give NumPy's bits on a GPU, and leave neither it nor its stream."""

import numpy as np
import pytest

from volmorph.kernels.core.pointwise import apply_ufunc

FLOATS = ["float16", "float32", "float64"]


def awkward(dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    return np.array([0.0, -0.0, tiny, -tiny, 1, -1.5, np.inf, -np.inf, np.nan], dtype)


def assert_same_bits(found, expected):
    """Any NaN will do for another."""
    if expected.dtype.kind == "f":
        found, expected = (np.where(x != x, x.dtype.type(np.nan), x) for x in (found, expected))
    np.testing.assert_array_equal(found.view(f"u{found.itemsize}"), expected.view(f"u{expected.itemsize}"))
    assert found.dtype == expected.dtype


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("ufunc", [np.minimum, np.maximum])
def test_extrema_treat_zeros_and_nan_as_numpy_does(backend, ufunc, dtype):
    x = awkward(dtype)
    found = apply_ufunc(ufunc, backend.put(x[:, None]), backend.put(x))
    assert_same_bits(backend.get(found), ufunc(x[:, None], x))
    for scalar in x:
        assert_same_bits(backend.get(apply_ufunc(ufunc, backend.put(x), scalar)), ufunc(x, scalar))
        assert_same_bits(backend.get(apply_ufunc(ufunc, float(scalar), backend.put(x))), ufunc(scalar, x))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", *FLOATS])
def test_scalars_and_extrema_cost_no_wait_and_no_copy(pretend, cupy, dtype):
    host = np.arange(6).astype(dtype)
    x, ufuncs = cupy.asarray(host), (np.add, np.multiply, np.less, np.minimum, np.maximum)
    scalars = 3, 2.5, True, np.float32(0.1), np.array(3, np.int16)
    with pretend.counting() as counts:
        found = [[apply_ufunc(f, x, other) for other in (x, *scalars)] for f in ufuncs]
        flipped = apply_ufunc(np.subtract, 200, x)
    assert (counts.waits, counts.bus) == (0, 0), counts
    assert_same_bits(flipped.get(), 200 - host)
    for ufunc, results in zip(ufuncs, found, strict=True):
        for other, result in zip((host, *scalars), results, strict=True):
            assert_same_bits(result.get(), ufunc(host, other))
