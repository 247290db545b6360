"""The pretend devices notice the faults that they are there to notice, and let sound work pass."""

import subprocess
import sys

import numpy as np
import pytest

from volmorph.kernels.core.cuda.source import Kernel, sources
from volmorph.kernels.core.devices import gpu

SOURCE = """
template <class T> __global__ void add_one(const T* in, T* out) { out[threadIdx.x] = in[threadIdx.x] + 1; }
"""
UNORDERED = "no order between streams"


@pytest.fixture
def add_one(pretend, monkeypatch, tmp_path):
    (tmp_path / "add_one.cu").write_text(SOURCE)
    monkeypatch.setitem(sources(), "add_one.cu", tmp_path / "add_one.cu")

    def launch(x, out):
        gpu().launch(Kernel("add_one.cu", "add_one<double>"), 1, (x.size,), (x, out))
        return out

    return launch


@pytest.fixture
def x(cupy, pretend):
    ready = cupy.arange(4.0)
    cupy.cuda.Device().synchronize()
    yield ready
    cupy.cuda.Device().synchronize()


@pytest.fixture
def streams(cupy):
    return cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)


def test_cupys_own_kernels_have_numpys_values(cupy, x):
    assert (x[::-1] * 2)[x > 0].tolist() == [4, 2, 0]
    assert cupy.unique(x // 2).tolist() == [0, 1]
    assert cupy.flatnonzero(x).tolist() == [1, 2, 3]
    x[1:] += x[:-1]
    np.add(x, 1, out=x)
    assert x[::2].get().tolist() == [1, 4]


@pytest.mark.parametrize("is_ours", [False, True])
def test_a_read_on_another_stream_needs_an_event_or_a_wait(cupy, pretend, add_one, x, streams, is_ours):
    first, second = streams
    step = add_one if is_ours else lambda a, out: cupy.add(a, 1, out=out)
    y, z = cupy.empty(4), cupy.empty(4)
    for order in (lambda: second.wait_event(first.record()), first.synchronize):
        with first:
            step(x, y)
        with second:
            with pretend.expect_fault(f"{UNORDERED}: after a write at tests/pretend/test_faults.py"):
                step(y, z)
            order()
            assert step(y, z).tolist() == [2, 3, 4, 5]


def test_streams_may_share_what_they_read_and_write_apart(cupy, pretend, add_one, x, streams):
    outs, woven = [cupy.empty(4), cupy.empty(4)], cupy.empty((4, 2))
    for k, stream in enumerate(streams):
        with stream:
            woven[:, k] = add_one(x, outs[k])
    with pretend.expect_fault(f"{UNORDERED}: after a read"):
        x.fill(0)


def test_only_blocking_streams_take_turns_with_the_legacy_one(cupy, pretend, x, streams):
    y = x + 1
    with streams[0], pretend.expect_fault(UNORDERED):
        y.sum()
    with cupy.cuda.Stream():
        assert y.sum() == 10


def test_memory_that_the_pool_hands_out_again_too_early(cupy, pretend, x, streams):
    pretend.empty_pools()
    with streams[0]:
        early = cupy.ones(2**14)
        streams[0].synchronize()
    with streams[1]:
        early.sum()
    del early
    with streams[0], pretend.expect_fault(UNORDERED):
        cupy.ones(2**14)


def test_copies_of_pinned_memory_last_until_the_wait(cupy, pretend, x, streams):
    host, stream = np.frombuffer(cupy.cuda.alloc_pinned_memory(32), np.float64, 4), streams[0]
    x.get(stream, out=host, blocking=False)
    assert not stream.done
    assert host.tolist() != [0, 1, 2, 3]
    stream.synchronize()
    assert host.tolist() == [0, 1, 2, 3]
    x.set(host, stream)
    host[0] = 7
    with pretend.expect_fault("page-locked memory changed"):
        stream.synchronize()


def test_work_on_the_wrong_device(cupy, pretend, add_one, x, streams):
    with cupy.cuda.Device(1):
        y = cupy.zeros(4)
        with pretend.expect_fault("is on GPU 0, not on GPU 1"):
            add_one(x, y)
        with pretend.expect_fault("an event of GPU 1"):
            cupy.cuda.runtime.eventRecord(cupy.cuda.runtime.eventCreate(), streams[0].ptr)
        with pytest.raises(ValueError, match="device"):
            x + y
        assert add_one(y, y).tolist() == [1] * 4


def test_a_strided_argument(cupy, pretend, add_one, x):
    with pretend.expect_fault("a strided argument of add_one"):
        add_one(x[::2], cupy.empty(2))


def test_a_strided_reduction(cupy, pretend, x):
    for reduce in (lambda a: a.min(), cupy.sum, np.max):
        with pretend.expect_fault("a strided reduction"):
            reduce(x[::2])
        assert reduce(x[2:3]) == 2


def test_a_dtype_other_than_numpys(cupy, pretend):
    with pretend.expect_fault("float16 in CuPy and float64 in NumPy"):
        cupy.sinc(cupy.ones(2, np.uint8))


def test_a_kernel_whose_values_nobody_knows(cupy, pretend, x):
    with pretend.expect_fault("has no twin"):
        cupy.ElementwiseKernel("T x", "T y", "y = x", "same")(x)


def test_a_full_card(cupy, pretend):
    with pretend.little_memory(2**20):
        kept = cupy.empty(2**20, np.uint8)
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            cupy.empty(2**19, np.uint8)
        del kept
        assert cupy.empty(2**19, np.uint8).size == 2**19


def test_counts(cupy, pretend, add_one):
    pretend.empty_pools()
    with pretend.counting() as counts, cupy.cuda.Device(1):
        y = cupy.asarray(np.zeros(1024))
        (add_one(y, y) > 0).get()
        cupy.cuda.Device().synchronize()
    assert (counts.launches, counts.waits, counts.devices) == (2, 1, {1})
    assert counts.bus == counts.pool == 8192 + 1024


def test_a_process_that_inherits_the_path_is_pretend_too(pretend):
    code = f"import sys; sys.path[:] = {sys.path!r}; import cupy; assert cupy.arange(3).sum() == 3"
    subprocess.run([sys.executable, "-c", code], check=True)
