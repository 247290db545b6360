"""Stencils that know where their window lies, and stencils with several results."""

import functools

import numpy as np
import pytest
from scipy import ndimage

import volmorph
from tests.cases import assert_every_way, assert_same, volume_of
from tests.conftest import Backend
from volmorph.graph.nodes.nodes import Applied
from volmorph.graph.nodes.stencil import Stencil, several
from volmorph.ops.core.dispatch import run
from volmorph.volume import node_of
from volmorph.windows import Reach

X = np.random.default_rng(0).integers(0, 99, (9, 14))
REACH = Reach((1, 1), (1, 1))


def erode_odd_voxels(mode, window, inner, x):
    assert x[inner].size
    rows, columns = np.ogrid[window]
    is_odd = (rows % X.shape[0] + columns % X.shape[1]) % 2 == 1
    return np.where(is_odd, ndimage.grey_erosion(x, 3, mode=mode), x)


@pytest.mark.parametrize("mode", ["nearest", "wrap"])
@pytest.mark.parametrize("chunks", [(3, 5), (9, 4), (2, 14)])
def test_a_located_stencil_on_every_kind_of_array(mode, chunks):
    function = functools.partial(erode_odd_voxels, mode)
    stencil = Stencil("odd", function, X.dtype, REACH, (0, 1) if mode == "wrap" else (), located=True)
    expected = np.where(np.indices(X.shape).sum(0) % 2, ndimage.grey_erosion(X, 3, mode=mode), X)
    assert_every_way(Backend("cpu"), lambda x: run(stencil, [x]), X, chunks, expected)


def test_several_results_are_computed_together():
    voxels = []

    def extremes(a, b):
        voxels.append(a.size)
        return ndimage.grey_erosion(a, 3), ndimage.grey_dilation(b, 3) > 50

    stencil = Stencil("extremes", extremes, several(X.dtype, np.dtype(bool)), REACH)
    low, high = map(
        volmorph.Volume, Applied.of(stencil, [node_of(volume_of(X, (3, 5))), node_of(-X)]).outputs()
    )
    assert (low.dtype, high.dtype) == (X.dtype, bool)
    assert_same(np.asarray(low - high), ndimage.grey_erosion(X, 3) - (ndimage.grey_dilation(-X, 3) > 50))
    assert voxels == [X.size]
    assert_same((low + 1).data.compute(), ndimage.grey_erosion(X, 3) + 1)
