"""One block of over 2³¹ voxels, where an index of 32 bits would wrap.

The block is a slab repeated along its first axis, with empty planes at the slab's ends. So the CPU's result
for three slabs tells what the first, each inner and the last slab must hold.
"""

import numpy as np
import pytest

import volmorph
from benchmarks.data import SMALL
from volmorph.ops.core import examples

pytestmark = pytest.mark.gpu

SLAB, COUNT = ((8, 12, 20), 5) if SMALL else ((12, 1024, 1024), 174)
HEIGHTS = np.arange(27.0).reshape(3, 3, 3)


def grey(slab):
    return slab


def mask(slab):
    return slab > 2**15


def floats(slab):
    return slab.astype(np.float32)


ALIKE = {
    "box": (grey, lambda x: volmorph.grey_erosion(x, 3)),
    "long box": (grey, lambda x: volmorph.grey_dilation(x, (11, 15, 31))),
    "ball": (grey, lambda x: volmorph.grey_erosion(x, footprint=volmorph.ball(2))),
    "heights": (floats, lambda x: volmorph.grey_dilation(x, structure=HEIGHTS)),
    "top-hat": (floats, lambda x: volmorph.white_tophat(x, 3, mode="wrap")),
    "binary": (mask, lambda x: volmorph.binary_dilation(x, volmorph.ball(2))),
    "median 3": (grey, lambda x: volmorph.median_filter(x, 3)),
    "median 5": (grey, lambda x: volmorph.median_filter(x, 5)),
    "Gaussian": (grey, lambda x: volmorph.gaussian_filter(x, 1)),
    "classes": (grey, lambda x: volmorph.classify(x, [20000, 40000])),
    "EDT": (mask, lambda x: volmorph.distance_transform_edt(x, dtype=np.float32)),
    "chessboard": (mask, volmorph.distance_transform_cdt),
    "thickness": (mask, lambda x: volmorph.local_thickness(x, dtype=np.float32)),
    "holes": (mask, volmorph.binary_fill_holes),
    "small objects": (mask, lambda x: volmorph.remove_small_objects(x, 5)),
    "h-maxima": (grey, lambda x: volmorph.h_maxima(x, 3000)),
    "erase": (grey, lambda x: volmorph.erase_region(x, (len(x) - 3, 2, 3), (2, 5, 7), 9)),
}


@pytest.fixture(scope="module")
def slab():
    x = examples.sample(SLAB)
    x[0] = x[-1] = 0
    return x


@pytest.fixture
def on_both(cupy):
    """Calls a function on the whole block on the card, and on three slabs on the CPU."""

    def call(function, slab):
        cupy.get_default_memory_pool().free_all_blocks()
        try:
            whole, one = cupy.empty((COUNT * len(slab), *slab.shape[1:]), slab.dtype), cupy.asarray(slab)
            assert SMALL or whole.size - slab.size > 2**31
            for index in range(COUNT):
                whole[planes(index)] = one
            found = function(whole)
        except cupy.cuda.memory.OutOfMemoryError:
            pytest.skip("the card has too little memory")
        with volmorph.config.set(device="cpu"):
            return found, function(np.tile(slab, (3, 1, 1)))

    return call


def planes(index):
    return slice(index * SLAB[0], (index + 1) * SLAB[0])


def assert_slabs(cupy, found, expected, shifted=lambda slab, steps: slab):
    """`shifted` tells what a slab holds when it lies some steps further on."""
    assert found.dtype == expected.dtype
    three = cupy.asarray(expected)
    for index in range(COUNT):
        like = 2 if index == COUNT - 1 else min(index, 1)
        is_equal = (found[planes(index)] == shifted(three[planes(like)], index - like)).all()
        assert is_equal, f"slab {index} of {COUNT} is wrong"


@pytest.mark.parametrize("name", ALIKE)
def test_each_slab_is_as_on_the_cpu(cupy, on_both, slab, name):
    make, function = ALIKE[name]
    assert_slabs(cupy, *on_both(function, make(slab)))


def test_labels_count_on(cupy, on_both, slab):
    (found, count), (expected, in_three) = on_both(volmorph.label, mask(slab))
    each = in_three // 3
    assert count == COUNT * each > 0
    assert_slabs(cupy, found, expected, lambda x, steps: x + (x > 0).astype(x.dtype) * (steps * each))


def test_nearest_voxels(cupy, on_both, slab):
    found, expected = on_both(lambda x: volmorph.distance_transform_edt(x, None, False, True), mask(slab))
    assert_slabs(cupy, found[0], expected[0], lambda x, steps: x + steps * SLAB[0])
    for axis in (1, 2):
        assert_slabs(cupy, found[axis], expected[axis])


@pytest.mark.parametrize("make", [grey, floats])
def test_a_histogram_counts_every_voxel(on_both, slab, make):
    (counts, edges), (in_three, expected_edges) = on_both(volmorph.histogram, make(slab))
    np.testing.assert_array_equal(counts, in_three // 3 * COUNT)
    np.testing.assert_array_equal(edges, expected_edges)


def test_a_table_counts_every_voxel(on_both, slab):
    found, expected = on_both(lambda x: volmorph.measure(x, x), (slab >> 13).astype(np.uint8))
    np.testing.assert_array_equal(found.voxels, expected.voxels // 3 * COUNT)
    np.testing.assert_array_equal(found.intensity_mean, expected.intensity_mean)
    shift = (found.filter(like="centroid") - expected.filter(like="centroid")).to_numpy()
    np.testing.assert_allclose(shift - [(COUNT - 3) * SLAB[0] / 2, 0, 0], 0, atol=1e-6)
