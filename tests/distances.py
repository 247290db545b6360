"""Masks and settings for the tests of distances."""

import contextlib

import numpy as np

import volmorph
from tests.cases import choose, random_shape
from volmorph.graph.reporting.progress import observed_by

RANKS = [1, 2, 3, 4, 5, 8]
LAYOUTS = ["corner", "shell", "few"]


def layout(name, shape):
    """Masks with long distances, in which most blocks hold no background."""
    x = np.ones(shape, bool)
    if name == "shell":
        radius = np.sqrt(
            sum(((i - (n - 1) / 2) / max(shape)) ** 2 for i, n in zip(np.indices(shape), shape, strict=True))
        )
        x = abs(radius - 0.45) * max(shape) > 0.6
    elif name == "few":
        x.flat[np.random.default_rng(0).integers(x.size, size=5)] = False
    if name == "corner" or x.all():
        x.flat[0] = False
    return x


def random_case(rng, small=False):
    rank = choose(rng, RANKS)
    if rank == 8 or small:
        shape = tuple(rng.integers(1, {1: 60, 2: 20, 3: 9, 8: 3}.get(rank, 5), rank).tolist())
    else:
        shape = random_shape(rng, rank)
        shape = shape if np.prod(shape) < 4000 else (*shape[:-1], 17)
    if rng.random() < 0.4:
        return layout(choose(rng, LAYOUTS), shape)
    x = rng.random(shape) > choose(rng, [0.5, 0.1, 0.01])
    x.flat[rng.integers(x.size)] = False
    return x


def random_spacing(rng, ndim):
    """None, whole, short decimals, or floats that have no common unit."""
    steps = choose(
        rng, [None, rng.integers(1, 5, ndim), (rng.random(ndim) + 0.2).round(2), rng.random(ndim) + 0.2]
    )
    return None if steps is None else tuple(steps.tolist())


def through_scratch(rng, x):
    """So little memory that a block is a few lines."""
    return volmorph.config.set(block_memory=int(x.size * choose(rng, [4, 10, 40])))


@contextlib.contextmanager
def passes_of():
    names = []
    with observed_by(lambda name, _: names.append(name) or (lambda _: None)):
        yield names
