"""The calls that have budgets: every example that an operator declares, and some hard cases.

Each is a function that takes CuPy and returns the call, with its inputs in place.
"""

import functools

import numpy as np

import volmorph
from tests.cases import volume_of
from volmorph.kernels.core.pointwise import apply_ufunc
from volmorph.ops import catalogue
from volmorph.ops.core import examples, roles
from volmorph.transport import GridCost, sinkhorn

SHAPE = (16, 32, 64)
GREY = examples.sample(SHAPE)
POROUS = GREY > 2**15
SPARSE = np.arange(GREY.size).reshape(SHAPE) % 9001 != 17
LONG_ROWS = np.arange(4 * 10_000).reshape(4, -1) % 3001 != 17


def on_gpu(function, *args, **kwargs):
    """A call whose arrays, if they are given by position, lie on the GPU."""

    def prepare(cupy):
        there = [cupy.asarray(x) if isinstance(x, np.ndarray) else x for x in args]
        return functools.partial(function, *there, **kwargs)

    return prepare


def in_blocks(function, x, **kwargs):
    """A call on a volume in the host's memory, whose result is read in two blocks."""
    return lambda _: lambda: function(volume_of(x, (8, 32, 64)), **kwargs).data.compute(scheduler="sync")


def _example(operator, example):
    def prepare(cupy):
        arguments = examples.arguments_of(operator, example, GREY)
        for name in operator.having(roles.Input).keys() & arguments.keys():
            arguments[name] = cupy.asarray(arguments[name])
        return functools.partial(operator.call, **arguments)

    return prepare


def _transport(batch, bins, is_grid=False, **options):
    a, b = np.random.default_rng(0).dirichlet(np.full(bins**2 if is_grid else bins, 5), (2, batch))
    cost = GridCost((bins, bins)) if is_grid else np.subtract.outer(*[np.linspace(0, 1, bins)] * 2) ** 2
    shape = (batch, bins, bins) if is_grid else (batch, bins)
    return on_gpu(sinkhorn, a.reshape(shape), b.reshape(shape), cost, 1, threshold=0, **options)


def workloads():
    edt, real = volmorph.distance_transform_edt, GREY / 7
    declared = {
        f"{name}, example {number}" if number > 1 else name: _example(operator, example)
        for name, operator in catalogue.operators().items()
        for number, example in enumerate(operator.examples, 1)
    }
    return declared | {
        "EDT with indices": on_gpu(edt, POROUS, return_indices=True),
        "EDT of sparse sites": on_gpu(edt, SPARSE),
        "EDT with a spacing of 1/3": on_gpu(edt, POROUS, sampling=(1, 1, 1 / 3)),
        "EDT of rows of 10,000": on_gpu(edt, LONG_ROWS),
        "Sinkhorn, 100 iterations": _transport(1, 48, max_iter=100),
        "Sinkhorn, 100 in the log domain": _transport(1, 48, max_iter=100, log_space=True),
        "Sinkhorn, 100 on a grid": _transport(1, 8, is_grid=True, max_iter=100),
        "Sinkhorn, 20 on a batch of 256": _transport(256, 32, max_iter=20),
        "minimum of float64": on_gpu(apply_ufunc, np.minimum, real, real[::-1].copy()),
        "scalar operand, uint16": on_gpu(apply_ufunc, np.greater, GREY, 1000),
        "scalar operand, float32": on_gpu(apply_ufunc, np.multiply, real.astype(np.float32), 0.5),
        "scalar operand, float64": on_gpu(apply_ufunc, np.maximum, real, 0.5),
        "histogram of float32": on_gpu(volmorph.histogram, real.astype(np.float32), bins=256),
        "median of 5 cubed": on_gpu(volmorph.median_filter, GREY[:6], size=5),
        "h_maxima of a batch": on_gpu(volmorph.h_maxima, GREY, h=3000, axes=(1, 2)),
        "grey_opening from the host": lambda _: lambda: volmorph.grey_opening(GREY, size=3),
        "grey_opening in blocks": in_blocks(volmorph.grey_opening, GREY, size=3),
        "label in blocks": in_blocks(lambda x: volmorph.label(x > 40_000)[0], GREY),
    }
