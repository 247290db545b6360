"""Masks that are hard to stitch, and the ways to run a connected operator on them."""

import math

import numpy as np

import volmorph
from tests import cases
from tests.cases import assert_same, choose, volume_of


def winding(shape):
    """One path, a voxel wide, through every other row of every other plane. All lengths are odd."""
    x = np.zeros(shape, bool)
    x[::2, ::2] = True
    x[::2, 1::4, -1] = x[::2, 3::4, 0] = True
    x[1::4, -1, -1 if shape[1] % 4 == 1 else 0] = x[3::4, 0, 0] = True
    return x


def checkerboard(shape):
    return np.indices(shape).sum(0) % 2 == 0


def cavity(shape):
    """A closed shell around an island."""
    x = np.zeros(shape, bool)
    x[1:-1, 1:-1, 1:-1] = True
    x[2:-2, 2:-2, 2:-2] = False
    x[tuple(n // 2 for n in shape)] = True
    return x


def random_mask(rng):
    shape = cases.random_shape(rng, int(rng.integers(1, 6)))
    if len(shape) > 3:
        shape = (*(min(n, 3) for n in shape[:-1]), shape[-1])
    x = rng.random(shape) < choose(rng, [0.05, 0.2, 0.4, 0.6, 0.8, 0.97])
    return x if rng.random() < 0.7 else x.repeat(3, -1)[..., : shape[-1]]


def random_connectivity(rng, ndim):
    if rng.random() < 0.5:
        return volmorph.generate_binary_structure(ndim, rng.integers(1, ndim + 1))
    cells = rng.random((3,) * ndim) < choose(rng, [0.1, 0.3])
    return cells | np.flip(cells)


def in_blocks(function, x, chunks, *arguments, **keywords):
    """With a block for each chunk."""
    with volmorph.config.set(block_memory=8 * math.prod(chunks)):
        return np.asarray(function(volume_of(x, chunks), *arguments, **keywords))


def assert_whole_and_in_blocks(backend, function, x, chunks, expected, *arguments, **keywords):
    assert_same(backend.call(function, x, *arguments, **keywords), expected)
    assert_same(in_blocks(function, x, chunks, *arguments, **keywords), expected)
