"""The search by keys finds the sites that the envelope does, also where it has to give up."""

import numpy as np
import pytest

from tests.cases import assert_same
from volmorph import distance_transform_edt as edt
from volmorph.kernels.distance.cpu import field


@pytest.mark.parametrize(
    ("shape", "spacing", "share", "most"),
    [
        pytest.param((9, 40, 37), 1, 0.02, None, id="ties"),
        pytest.param((9, 40, 37), (3, 1, 2), 0.002, 6, id="saturated"),
        pytest.param((9, 40, 37), (2.0, 0.8286, 0.8286), 0.02, None, id="float64"),
        pytest.param((3, 400, 19), 1, 0.0002, None, id="beyond the radius"),
        pytest.param((4, 3000), (600, 7), 0.004, None, id="beyond a key"),
        pytest.param((4, 3000), (900_001, 20_000), 0.001, None, id="beyond a key of float64"),
        pytest.param((40, 9, 3), (1, 3000, 1), 0.02, None, id="a step beyond a key"),
    ],
)
def test_keys_equal_the_envelope(monkeypatch, shape, spacing, share, most):
    x = np.random.default_rng(0).random(shape) > share
    found = edt(x, spacing, return_indices=True, max_distance=most)
    assert not x.all()
    monkeypatch.setattr(field, "key_layout", lambda *_: (0, 0))
    for ours, expected in zip(found, edt(x, spacing, return_indices=True, max_distance=most), strict=True):
        assert_same(ours, expected)
