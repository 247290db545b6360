"""Jobs that are larger than the memory which they are given, or which the card has left."""

import contextlib

import pytest

import volmorph
from benchmarks.data import SMALL
from gpu_check.checks.workflow import SIDE, Workflow
from volmorph.kernels.core.devices import gpu

pytestmark = pytest.mark.gpu

ROOM = 2**20 if SMALL else 2 * SIDE**3
"""At full size, half of one output."""


@pytest.fixture(scope="module")
def workflow(tmp_path_factory):
    return Workflow(tmp_path_factory.mktemp("pool"))


@pytest.fixture
def held(cupy, monkeypatch):
    """The bytes that all pools hold of the card at each launch."""
    runtime, sizes = gpu(), []
    launch = runtime.launch

    def measuring(*args, **kwargs):
        pools = cupy.get_default_memory_pool(), *(pool for _, pool in list(runtime._pools.values()))
        sizes.append(sum(pool.total_bytes() for pool in pools))
        launch(*args, **kwargs)

    runtime.make_room()
    monkeypatch.setattr(runtime, "launch", measuring)
    return sizes


@pytest.mark.filterwarnings("error:the GPU has no room")
def test_the_pools_stay_within_gpu_memory(workflow, held):
    with volmorph.config.set(gpu_memory=ROOM):
        workflow.run()
    assert 0 < max(held) <= ROOM


def test_a_job_ends_well_on_a_card_that_another_program_has_filled(cupy, workflow, held):
    with volmorph.config.set(block_memory=ROOM // 8):
        workflow.run()  # The kernels' code takes memory too.
        gpu().make_room()
        held.clear()
        with leaving(cupy, ROOM):
            workflow.run()
    assert held, "no block was computed on the card"


@contextlib.contextmanager
def leaving(cupy, room):
    """Take all of the card but `room` bytes, outside any pool."""
    if getattr(cupy, "is_pretend", False):
        from tests import pretend

        with pretend.little_memory(room):
            yield
    else:
        ballast = cupy.cuda.Memory(max(cupy.cuda.runtime.memGetInfo()[0] - max(room, 2**26), 0))
        yield
        del ballast
