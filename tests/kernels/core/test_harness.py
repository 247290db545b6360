"""The harness notices the faults that it is there to notice."""

import numpy as np
import pytest

from tests import harness as host
from volmorph.kernels.core.cuda.source import Kernel

SOURCE = """
template <bool BARRIER> __global__ void rotate(int* out) {
    int* shared = dynamic_shared<int>();
    shared[threadIdx.x] = threadIdx.x;
    if (BARRIER) __syncthreads();
    out[threadIdx.x] = shared[threadIdx.x ? threadIdx.x - 1 : 0];
}
__global__ void diverge(int* out) { if (threadIdx.x) __syncthreads(); }
__global__ void mirror(int* out) {
    out[threadIdx.x] = 100 * __shfl_xor_sync(~0u, threadIdx.x, 3) + __ballot_sync(~0u, threadIdx.x % 2);
}
__global__ void stray(int* out) { if (threadIdx.x) __syncwarp(); }
"""


@pytest.fixture
def launch(harness, monkeypatch):
    monkeypatch.setattr(host, "source_text", lambda _: SOURCE)

    def run(name, length=4, shared=16):
        out = harness.xp.empty(length, np.int32)
        harness.launch(Kernel("example.cu", name), 1, (4,), (out,), shared)
        return out.tolist()

    return run


def test_a_missing_barrier(launch):
    assert [launch("rotate<true>") for _ in range(2)] == [[0, 0, 1, 2]] * 2
    assert [launch("rotate<false>") for _ in range(2)].count([0, 0, 1, 2]) == 1


def test_lanes_of_a_warp_exchange_values(launch):
    assert [launch("mirror") for _ in range(2)] == [[310, 210, 110, 10]] * 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("rotate<true>", {"length": 3}, "outside an array"),
        ("rotate<true>", {"shared": 12}, "end of shared memory"),
        ("diverge", {}, "skipped a barrier"),
        ("stray", {}, "skipped an operation on their warp"),
    ],
)
def test_other_faults(launch, name, options, message):
    with pytest.raises(AssertionError, match=message):
        launch(name, **options)
