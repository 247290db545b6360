import numpy as np
import pytest
import zarr

import volmorph
from tests.cases import assert_same
from volmorph.graph.passes.survey import Survey


@pytest.mark.parametrize("function", [volmorph.distance_transform_edt, volmorph.local_thickness])
@pytest.mark.parametrize("has_object", [True, False])
def test_a_survey_of_numbers_skips_zeros(function, has_object, tmp_path, monkeypatch):
    source = zarr.create_array(tmp_path / "x", shape=(160, 161), chunks=(16, 16), dtype=bool)
    source[70:90, 150:] = has_object
    regions, real = [], Survey.add_constant
    monkeypatch.setattr(Survey, "add_constant", lambda *a: regions.append(a[1]) or real(*a))
    with volmorph.config.set(block_memory="32KiB"):
        assert_same(np.asarray(function(source)), function(source[...]))
    assert regions
