"""Median and Gaussian filters in memory."""

from functools import partial

import numpy as np

import volmorph
from benchmarks.data import CPU_SHAPE, GPU_SHAPE, grey
from benchmarks.measure import Race, copy_of, host, serial_diplib


def close(ours, peer):
    return np.allclose(host(ours), host(peer), rtol=1e-5, atol=0)


def cpu():
    def median():
        diplib = serial_diplib()
        x = grey(CPU_SHAPE)
        peer = partial(diplib.MedianFilter, x, diplib.Kernel(3, "rectangular"), ["zero order"])
        return Race(partial(volmorph.median_filter, x, 3, mode="nearest"), peer, "DIPlib", 25, copy_of(x))

    def gaussian():
        diplib = serial_diplib()
        x = grey(CPU_SHAPE).astype(np.float32)
        peer = partial(diplib.GaussFIR, x, [2], [0], ["zero order"], 4)
        return Race(
            partial(volmorph.gaussian_filter, x, 2, mode="nearest"), peer, "DIPlib", 4, copy_of(x), close
        )

    yield "median, 3³, uint16", median
    yield "Gaussian, sigma 2, float32", gaussian


def gpu():
    from cupyx.scipy import ndimage

    def race(name, argument, dtype, target, agree=None):
        x = grey(GPU_SHAPE, gpu=True).astype(dtype)
        ours, peer = (partial(getattr(module, name), x, argument) for module in (volmorph, ndimage))
        return Race(ours, peer, "CuPy", target, copy_of(x), agree)

    yield "median, 3³, uint16", partial(race, "median_filter", 3, np.uint16, 5)
    yield "median, 5³, uint16", partial(race, "median_filter", 5, np.uint16, 10)
    yield "median, 5³, float32", partial(race, "median_filter", 5, np.float32, None)
    yield "median, 7² in each plane, uint16", partial(race, "median_filter", (1, 7, 7), np.uint16, None)
    yield "Gaussian, sigma 2, float32", partial(race, "gaussian_filter", 2, np.float32, 2, close)
