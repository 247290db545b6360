"""Each operator on a stream that is still busy making its input, from CuPy and from PyTorch."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import volmorph
from benchmarks.data import SMALL
from volmorph.ops import catalogue
from volmorph.ops.core import examples, gives, roles

pytestmark = pytest.mark.gpu

STEPS = catalogue.steps(gives.Voxels)
SHAPE = (6, 10, 12) if SMALL else (40, 70, 100)


class OnCupy:
    def __init__(self, cupy):
        self.cupy, self.put = cupy, cupy.asarray
        self.ballast = cupy.empty((2, 2**8 if SMALL else 2**26), np.uint8)

    @contextlib.contextmanager
    def busy_stream(self):
        self.cupy.cuda.Device().synchronize()
        with self.cupy.cuda.Stream(non_blocking=True) as stream:
            source, target = self.ballast[0], self.ballast[1]
            for _ in range(2 if SMALL else 500):
                target.data.copy_from_device_async(source.data, source.nbytes, stream)
            yield

    def fetch(self, x):
        return x.get()


class OnTorch:
    def __init__(self, _):
        self.torch = pytest.importorskip("torch", reason="torch is not installed")
        if not self.torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")

    def put(self, x):
        return self.torch.from_numpy(x).cuda()

    @contextlib.contextmanager
    def busy_stream(self):
        self.torch.cuda.synchronize()
        with self.torch.cuda.stream(self.torch.cuda.Stream()):
            self.torch.cuda._sleep(10**8)
            yield

    def fetch(self, x):
        assert x.is_cuda
        return x.cpu().numpy()


@pytest.mark.parametrize("library", [OnCupy, OnTorch], ids=["cupy", "torch"])
@pytest.mark.parametrize("name", STEPS)
def test_an_operator_waits_for_its_input(cupy, library, name):
    on, operator = library(cupy), STEPS[name]
    arguments = examples.arguments_of(operator, operator.examples[0], examples.sample(SHAPE))
    with volmorph.config.set(device="cpu"):
        expected = operator.call(**arguments)
    volumes = {key: on.put(arguments[key]) for key in operator.having(roles.Input).keys() & arguments.keys()}
    operator.call(**arguments | volumes)  # Compiling would take longer than the stream is busy.
    late = {key: on.put(np.zeros_like(arguments[key])) for key in volumes}
    with on.busy_stream():
        for key, x in volumes.items():
            late[key][...] = x
        found = on.fetch(operator.call(**arguments | late))
    np.testing.assert_array_equal(found, expected, strict=True)


def test_threads_on_streams_of_their_own_do_not_disturb_each_other(cupy):
    def work(x):
        mask = volmorph.binarize(volmorph.median_filter(x, 3), "otsu")
        return volmorph.distance_transform_edt(volmorph.binary_fill_holes(mask))

    def on_a_stream(x):
        with cupy.cuda.Stream(non_blocking=True):
            return work(cupy.asarray(x)).get()

    inputs = [np.roll(examples.sample(SHAPE), shift, 2) for shift in range(4 if SMALL else 64)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(on_a_stream, inputs))
    with volmorph.config.set(device="cpu"):
        np.testing.assert_array_equal(found, [work(x) for x in inputs])
