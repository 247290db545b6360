"""The steps between the levels of a stored image, which its labels must follow."""

from fractions import Fraction

import pytest

from volmorph.storage.formats.zarr.ome_frame import Frame


def step_between(fine, coarse, scale):
    own = [[{"type": "scale", "scale": [0.3 * each]}] for each in (1, scale)]
    return Frame("0.5", [{"name": "x", "type": "space"}], ((fine,), (coarse,)), own, None).steps(1)[0]


@pytest.mark.parametrize(("fine", "coarse"), [(201, 100), (201, 101), (20001, 10000), (20001, 10001)])
def test_binning_is_told_from_stretching_however_long_the_axis(fine, coarse):
    assert step_between(fine, coarse, 2) == 2
    assert step_between(fine, coarse, fine / coarse) == Fraction(fine, coarse)
