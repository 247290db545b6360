"""Tasks keep to the memory that they are given, and a full GPU only slows them down."""

import contextlib
import threading
import time

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import volmorph
from tests.cases import assert_same, stored, volume_of
from volmorph.graph.memory import limiter
from volmorph.graph.passes.loop import complete
from volmorph.graph.passes.summaries import Reduce, Reduction
from volmorph.graph.passes.work import together
from volmorph.kernels.core.devices import gpu
from volmorph.ops.core import examples
from volmorph.ops.reconstruction.solver import Region
from volmorph.volume import node_of

X, CHUNKS = examples.sample((32, 32, 48)), (16, 16, 16)
ERODED = ndimage.grey_erosion(X, 3)
KINDS = {
    "volume": lambda: volmorph.grey_erosion(stored(X, CHUNKS), 3),
    "volume as dask": lambda: volmorph.grey_erosion(stored(X, CHUNKS), 3).data,
    "dask": lambda: volmorph.grey_erosion(da.from_array(X, CHUNKS), 3),
    "numpy": lambda: volmorph.grey_erosion(X, 3),
}


@pytest.fixture(autouse=True)
def _four_threads():
    with dask.config.set(num_workers=4):
        yield


@pytest.fixture
def emptied(pretend, cupy):
    gpu().release_pools()
    gpu().pinned_pool.release()
    pretend.empty_pools()


@pytest.mark.parametrize("kind", KINDS)
def test_the_users_pools_are_left_alone(cupy, kind):
    def state():
        pool, pinned = cupy.get_default_memory_pool(), cupy.get_default_pinned_memory_pool()
        return pool.total_bytes(), pool.get_limit(), pinned.n_free_blocks(), cupy.cuda.get_allocator()

    cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    before = state()
    with volmorph.config.set(gpu_memory="1MiB"):
        assert_same(np.asarray(KINDS[kind]()), ERODED)
    assert state() == before


def test_the_users_allocator_and_limit_are_obeyed(cupy):
    own, default, asked = cupy.cuda.MemoryPool(), cupy.get_default_memory_pool(), []
    before, limit = cupy.cuda.get_allocator(), default.get_limit()
    cupy.cuda.set_allocator(lambda size: asked.append(size) or own.malloc(size))
    default.set_limit(2**24)
    try:
        assert limiter.gpu_budget() <= 2**24
        assert_same(KINDS["numpy"](), ERODED)
    finally:
        cupy.cuda.set_allocator(before)
        default.set_limit(limit)
    assert asked
    assert own.used_bytes() == 0


@pytest.mark.usefixtures("emptied")
@pytest.mark.filterwarnings("error:the GPU has no room")
@pytest.mark.parametrize("kind", KINDS)
def test_the_pool_keeps_to_gpu_memory(pretend, kind):
    with (
        volmorph.config.set(gpu_memory="120kB"),
        dask.config.set(num_workers=16),
        pretend.counting() as counts,
    ):
        assert_same(np.asarray(KINDS[kind]()), ERODED)
    assert 0 < counts.pool <= 120_000
    assert {entry.what for entry in counts.of("upload", "download")} == {"pinned"}


@pytest.mark.usefixtures("emptied")
def test_pinned_memory_is_not_rounded_far_nor_kept(pretend, monkeypatch):
    monkeypatch.setattr("volmorph.graph.memory.idle.PATIENCE", 0.05)
    x = np.ones((2**18 + 1, 1), np.uint8)
    with pretend.counting() as counts:
        assert_same(np.asarray(volume_of(x, x.shape) + 1), x + 1)
        assert sum(e.nbytes for e in counts.of("free")) == sum(e.nbytes for e in counts.of("malloc")) > 0
        deadline = time.monotonic() + 10
        while len(counts.of("unpin")) < len(counts.of("pin")) and time.monotonic() < deadline:
            time.sleep(0.01)
    assert x.size <= counts.pinned <= x.size * 9 / 8
    assert len(counts.of("unpin")) == len(counts.of("pin"))


@pytest.mark.usefixtures("emptied")
def test_pinned_memory_keeps_to_the_budget_of_the_pass(pretend, monkeypatch):
    """The buffer that a roomier pass has left behind gives way."""
    monkeypatch.setattr("volmorph.kernels.core.cuda.pinned.LEAST_LIMIT", 0)
    x = np.ones((2**10, 2**10), np.uint8)
    with pretend.counting() as counts, dask.config.set(num_workers=1):
        assert_same(np.asarray(volume_of(x, x.shape) + 1), x + 1)
        with volmorph.config.set(block_memory="64KiB"):
            assert_same(KINDS["numpy"](), ERODED)
    pinned, unpinned = (sum(entry.nbytes for entry in counts.of(kind)) for kind in ("pin", "unpin"))
    assert counts.pinned >= x.nbytes
    assert 0 < pinned - unpinned <= 2**16 * 9 / 8


@pytest.mark.usefixtures("emptied")
@pytest.mark.filterwarnings("error:the GPU has no room")
@pytest.mark.parametrize("kind", KINDS)
def test_on_a_nearly_full_gpu_blocks_take_turns(pretend, kind):
    with (
        volmorph.config.set(block_memory="40kB"),
        pretend.little_memory(60_000),
        pretend.counting() as counts,
    ):
        assert_same(np.asarray(KINDS[kind]()), ERODED)
    assert sum(entry.nbytes for entry in counts.of("download")) >= X.nbytes


@pytest.mark.usefixtures("emptied")
@pytest.mark.parametrize("kind", KINDS)
def test_on_a_full_gpu_blocks_go_to_the_cpu(pretend, monkeypatch, kind):
    monkeypatch.setattr("gc.collect", lambda: 0)  # CuPy collects before it gives up, which is slow.
    with pretend.little_memory(0), pytest.warns(UserWarning, match="no room.*on the CPU"):
        assert_same(np.asarray(KINDS[kind]()), ERODED)


def test_a_block_over_gpu_memory_goes_to_the_cpu(cupy):
    with volmorph.config.set(gpu_memory="10kB"), pytest.warns(UserWarning, match="no room.*gpu_memory"):
        assert_same(volmorph.grey_erosion(da.from_array(X), 3).compute(), ERODED)


def shares():
    """What tasks hold of the GPU, apart from paused ones."""
    return [share for each in limiter._GPUS.values() for share in each._taken]


def test_a_piece_that_runs_again_is_alone_and_counts_once(harness):
    calls, lock = [], threading.Lock()

    def failing_once(block):
        with lock:
            calls.append((threading.get_ident(), shares()))
            if len(calls) == 1:
                raise MemoryError
        return block.size

    node = node_of(stored(X, CHUNKS))
    sinks = [Reduce.of(Reduction("counting", count, sum), [node]) for count in (np.size, failing_once)]
    with volmorph.config.set(block_memory="16KiB"):
        assert list(complete(together(*map(iter, sinks)))) == [X.size, X.size]
    assert next(held for thread, held in calls[1:] if thread == calls[0][0]) == [1]


def test_a_piece_counts_once_if_the_gpu_that_its_thread_returns_to_is_full(harness, monkeypatch):
    @contextlib.contextmanager
    def using(_):
        yield
        raise MemoryError

    monkeypatch.setattr(harness, "using", using)
    counting = Reduce.of(Reduction("counting", np.size, sum), [node_of(stored(X, CHUNKS))])
    assert complete(iter(counting)) == X.size


def test_another_error_is_not_tried_again(harness):
    calls = []

    def failing(block):
        calls.append(block)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        np.asarray(
            volmorph.grey_erosion(volmorph.map_windows(failing, volume_of(X, X.shape), 0, dtype="u2"), 3)
        )
    assert len(calls) == 1


def test_the_share_is_let_go_while_the_host_solves(harness, monkeypatch):
    held, reduced = [], Region.reduced

    def spied(function):
        return lambda *arguments: held.append(shares()) or function(*arguments)

    monkeypatch.setattr(Region, "reduced", spied(reduced))
    x = X[:8, :8, :16]
    with volmorph.config.set(block_memory="4KiB"), dask.config.set(num_workers=1):
        np.asarray(volmorph.reconstruction(volume_of(x // 2, (8, 8, 8)), x))
        solved = len(held)
        np.asarray(
            volmorph.grey_erosion(
                volmorph.map_windows(spied(np.copy), volume_of(x, x.shape), 0, dtype="u2"), 3
            )
        )
    assert 1 < solved < len(held)
    assert held == [[]] * len(held)


def test_a_function_on_the_host_may_call_an_operator_that_solves_there(harness):
    line = np.arange(600) == 0

    def spread(block):
        with volmorph.config.set(device="cpu"):
            return volmorph.binary_dilation(block, np.ones(5), iterations=0)

    spreading = volmorph.map_windows(spread, volume_of(line, line.shape), 0, dtype=bool)
    assert np.asarray(volmorph.binary_dilation(spreading)).all()
    assert shares() == []
