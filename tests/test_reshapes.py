import numpy as np
import pytest

from volmorph.calibration import Calibration
from volmorph.reshapes import Binning, Stacking, Transposition
from volmorph.windows import tiles

SHAPE = (4, 6, 9)
SCAN = Calibration.stated("zyx", [2, 0.5, 0.1], ["um"] * 3, [10, -1, 0.3])


def positions(calibration, window):
    """Of the middle of a window, by the names of the axes."""
    pairs = zip(calibration.axes, window, strict=True)
    return {a.name: a.origin + a.spacing * (span.start + span.stop - 1) / 2 for a, span in pairs}


@pytest.mark.parametrize("reshape", [Transposition((2, 0, 1)), Binning((1, 2, 3)), Stacking(3)])
def test_each_voxel_keeps_its_place(reshape):
    shape, calibration = reshape.shape(SHAPE), reshape.calibration(SCAN)
    for voxel in tiles(shape, (1,) * len(shape)):
        now, before = positions(calibration, voxel), positions(SCAN, reshape.source_window(voxel, SHAPE))
        assert np.allclose([now[name] for name in before], list(before.values()))


def test_the_last_cell_may_be_short():
    binning = Binning((1, 4, 2))
    assert binning.shape(SHAPE) == (4, 2, 5)
    assert binning.source_window(np.s_[0:1, 1:2, 4:5], SHAPE) == np.s_[0:1, 4:6, 8:9]
