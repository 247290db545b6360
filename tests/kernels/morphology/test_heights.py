"""Footprints with heights, on blocks that have both an inside and edges for a strip."""

import numpy as np
import pytest

from tests import cases
from tests.cases import assert_same
from volmorph.kernels.core.border import Border, Mode
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.morphology.grey import extremum

pytestmark = pytest.mark.parametrize(
    "backend", ["harness", pytest.param("cupy", marks=pytest.mark.gpu)], indirect=True
)

# The shapes of a block and of a mask, the mask's corner, and the share of its cells that are set.
LAYOUTS = [
    ((4, 27, 35), (3, 3, 3), (-1, -1, -1), 1),
    ((2, 3, 21, 17), (1, 2, 8, 3), (0, -1, -5, 0), 0.7),
    ((3, 70, 16), (1, 4, 2), (0, 1, -3), 1),
    ((19, 40), (1, 5), (0, -2), 0.7),
    ((2, 5, 16), (3, 9, 31), (-1, -4, -15), 0.06),
]


@pytest.mark.parametrize("maximum", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"])
def test_strips_give_what_the_cpu_does(backend, request, dtype, maximum):
    rng = np.random.default_rng(0)
    for shape, sides, corner, share in LAYOUTS:
        x, heights = cases.random_values(rng, shape, dtype), rng.integers(-90, 90, sides)
        if x.dtype.kind == "f":
            x.flat[rng.integers(x.size, size=6)] = np.nan, np.inf, -np.inf, -0.0, 0.0, 1e-42
        footprint = Footprint.of(rng.random(sides) < share, corner, heights)
        for mode in Mode:
            arguments = footprint, Border(mode, 7), maximum
            assert_same(backend.call(extremum, x, *arguments), extremum(x, *arguments))
    if backend.name == "harness":
        runtime = request.getfixturevalue("harness")
        assert {kernel.name.partition("<")[0] for kernel in runtime.launched} == {"by_strips"}
        assert runtime.uploads == len(runtime.launched), "only the blocks are waited for"


@pytest.mark.parametrize(
    ("shape", "sides"), [((40,), (5,)), ((3, 20), (3, 3)), ((5, 16), (11, 3)), ((3, 4, 5, 16), (3, 2, 3, 2))]
)
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_few_rows_a_long_reach_and_many_axes(backend, shape, sides, dtype):
    rng = np.random.default_rng(0)
    x, heights = cases.random_values(rng, shape, dtype), rng.integers(-90, 90, sides)
    footprint = Footprint.of(np.ones(sides, bool), [-(n // 2) for n in sides], heights)
    for mode in Mode:
        arguments = footprint, Border(mode, 7), False
        assert_same(backend.call(extremum, x, *arguments), extremum(x, *arguments))
