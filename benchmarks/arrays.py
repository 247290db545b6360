"""NumPy's functions on a `Volume`, against the same on a dask array with the same chunks."""

from functools import partial

import dask.array as da
import numpy as np

import volmorph
from benchmarks.data import CPU_SHAPE, GPU_SHAPE, cells
from benchmarks.measure import Race, copy_of, host

EVERYDAY = "pad, clip, round, where, flip and stack"


def everyday_steps(x):
    x = np.pad(x, 4, "reflect")
    x = np.round(np.clip(x, 100, 3000).astype("f4") / 7, 1)
    x = np.where(x > 200, x, 0)
    return np.stack([np.flip(x, 0), x])


def race(shape, on_gpu, function, target):
    """Both results end in the host's memory."""
    x = cells(shape, on_gpu)
    volume, lazy = volmorph.asvolume(x), da.from_array(x, 128, name=False)

    def peer():
        return host(function(lazy).compute(scheduler="sync"))

    return Race(lambda: np.asarray(function(volume)), peer, "dask", target, copy_of(x))


def cpu():
    yield EVERYDAY, partial(race, CPU_SHAPE, False, everyday_steps, 1)
    yield "isin, 1,000 ids", partial(race, CPU_SHAPE, False, lambda x: np.isin(x, np.arange(0, 4000, 4)), 1)


def gpu():
    yield EVERYDAY, partial(race, GPU_SHAPE, True, everyday_steps, 1)
