"""An input with very many axes gives the right result, or an error that names the limit."""

import numpy as np
import pytest

import volmorph
from tests.cases import assert_same
from volmorph.transport import sinkhorn

OPERATORS = {
    "label": lambda x, axes: volmorph.label(x, axes=axes)[0],
    "keep_largest": lambda x, axes: volmorph.keep_largest(x > 0, 1, axes=axes),
    "clear_border": lambda x, axes: volmorph.clear_border(x, axes=axes),
    "h_maxima": lambda x, axes: volmorph.h_maxima(x, 2, axes=axes),
    "grey_fill_holes": lambda x, axes: volmorph.grey_fill_holes(x, axes=axes),
    "median_filter": lambda x, axes: volmorph.median_filter(x, 3, axes=axes),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_batch_axes_are_as_good_as_one(backend, name):
    x = np.random.default_rng(0).integers(0, 4, (5, 6, 7), np.uint8) // np.uint8([1, 1, 3, 1, 1, 1, 1])
    found = backend.call(OPERATORS[name], x.reshape(5, *[1] * 60, 6, 7), (0, -1))
    assert_same(found.reshape(x.shape), backend.call(OPERATORS[name], x, (0, -1)))


def test_labels_are_joined_along_an_axis_before_sixteen_others(backend):
    x = np.random.default_rng(0).random((2, 2**16, 2)) < 0.01
    x[:, ::999] = True
    found = backend.call(OPERATORS["label"], x.reshape((2,) * 18), (0, -1))
    assert_same(found.reshape(x.shape), backend.call(OPERATORS["label"], x, (0, -1)))


@pytest.mark.parametrize("name", OPERATORS)
def test_neighbours_along_too_many_axes(backend, name):
    with pytest.raises(ValueError, match="axes="):
        backend.call(OPERATORS[name], np.ones((1,) * 17, np.uint8), None)


def test_limits_are_named(backend):
    x = backend.put(np.ones((1,) * 64))
    with pytest.raises(ValueError, match="image has 64 axes, over the limit of 63"):
        volmorph.h_minima(x, 1, axes=0)
    with pytest.raises(ValueError, match="a has 63 batch axes, over the limit of 32"):
        sinkhorn(x, x, [[0]])
