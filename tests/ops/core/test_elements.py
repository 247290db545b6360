import numpy as np
import pytest
from scipy import ndimage
from skimage import morphology

import volmorph
from tests.cases import assert_same


@pytest.mark.parametrize("radius", [0, 1, 5, 13, 25, 65])
def test_balls_and_diamonds_equal_scikit_images(radius):
    assert_same(volmorph.ball(radius), morphology.ball(radius, bool))
    assert_same(volmorph.ball(radius, 2), morphology.disk(radius, bool))
    assert_same(volmorph.diamond(radius), morphology.octahedron(radius, bool))


def test_a_radius_for_each_axis():
    assert volmorph.ball((1, 2)).astype(int).tolist() == [[0, 0, 1, 0, 0], [1, 1, 1, 1, 1], [0, 0, 1, 0, 0]]
    assert_same(volmorph.ball((0, 3, 3))[0], volmorph.ball(3, 2))


@pytest.mark.parametrize("rank", range(5))
@pytest.mark.parametrize("connectivity", range(6))
def test_generate_binary_structure(rank, connectivity):
    expected = ndimage.generate_binary_structure(rank, connectivity)
    assert_same(volmorph.generate_binary_structure(rank, connectivity), expected)


@pytest.mark.parametrize("radius", [-1, np.nan, np.inf])
def test_bad_radius(radius):
    with pytest.raises(ValueError, match="finite and not negative"):
        volmorph.ball(radius)
