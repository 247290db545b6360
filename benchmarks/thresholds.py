"""Histograms and Otsu's thresholds in memory."""

import importlib
from functools import partial

import numpy as np

import volmorph
from benchmarks.data import CPU_SHAPE, GPU_SHAPE, grey, modules
from benchmarks.measure import Race, copy_of, host, optional


def histogram(shape, gpu, target, constant=False):
    xp, x = modules(gpu)[0], grey(shape, gpu).astype(np.float32)
    if constant:
        x[1:] = 20000
    # CuPy's edges differ from NumPy's in the last bit, so the counts are checked against NumPy's own.
    expected = np.histogram(host(x), 1024)[0]

    def agree(ours, peer):
        return np.array_equal(ours[0], expected) and host(peer[0]).sum() == x.size

    return Race(
        partial(volmorph.histogram, x, 1024),
        partial(xp.histogram, x, 1024),
        "CuPy" if gpu else "NumPy",
        target,
        copy_of(x),
        agree,
    )


def otsu(shape, gpu, target):
    x, skimage = grey(shape, gpu), importlib.import_module("skimage.filters")
    peer = optional("cucim.skimage.filters", "threshold_otsu") if gpu else skimage.threshold_otsu
    expected = skimage.threshold_otsu(host(x))

    def agree(ours, theirs):
        # cuCIM sums in another order, which moves the top of a flat maximum by a few grey levels.
        return ours == expected and abs(int(theirs) - expected) <= (30 if gpu else 0)

    return Race(
        partial(volmorph.threshold_otsu, x),
        partial(peer, x),
        "cuCIM" if gpu else "scikit-image",
        target,
        copy_of(x),
        agree,
    )


def cpu():
    yield "histogram, 1,024 bins, float32", partial(histogram, CPU_SHAPE, False, 3)
    yield "Otsu, uint16", partial(otsu, CPU_SHAPE, False, 3)


def gpu():
    yield "histogram, 1,024 bins, float32", partial(histogram, GPU_SHAPE, True, 6)
    yield "histogram, nearly constant", partial(histogram, GPU_SHAPE, True, None, constant=True)
    yield "Otsu, uint16", partial(otsu, GPU_SHAPE, True, 8)
