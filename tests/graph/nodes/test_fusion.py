from unittest import mock

import numpy as np
from hypothesis import given
from scipy import ndimage

import volmorph
from tests import cases
from tests.cases import assert_same, choose, generators
from volmorph.kernels.morphology.binary import Bits

NAMES = ["binary_erosion", "binary_dilation", "binary_opening", "binary_closing"]


@given(rng=generators)
def test_chains_of_binary_steps_equal_scipy(rng):
    x = rng.random((5, 17, 70)) < 0.7
    expected, lazy = [x], [cases.volume_of(x, cases.random_chunks(rng, x.shape, most=30))]
    for _ in range(rng.integers(2, 5)):
        name, axes = choose(rng, NAMES), choose(rng, [(0, 1), (1, 2), (0, 2)])
        options = {"structure": ndimage.generate_binary_structure(2, choose(rng, [1, 2])), "axes": axes}
        options |= {"border_value": rng.integers(2), "iterations": choose(rng, [1, 2])}
        is_masked = rng.random() < 0.2
        for module, steps in ((ndimage, expected), (volmorph, lazy)):
            steps.append(getattr(module, name)(steps[-1], mask=steps[0] if is_masked else None, **options))
    other = rng.integers(len(lazy) - 1)
    with volmorph.config.set(block_memory="16KiB"):
        assert_same(np.asarray(lazy[-1] ^ lazy[other]), expected[-1] ^ expected[other])


def test_the_mask_is_packed_once_unless_another_step_reads_what_lies_between():
    opened = volmorph.binary_opening(cases.volume_of(np.ones((9, 9), bool), (9, 9)))
    last = volmorph.binary_dilation(volmorph.binary_closing(opened))
    for volume, count in ((last, 1), (last & opened, 2)):
        with mock.patch.object(Bits, "pack", side_effect=Bits.pack) as packs:
            np.asarray(volume)
        assert packs.call_count == count
