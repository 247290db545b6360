"""Passes on clusters whose workers come, go and lag. Workers in this process share `SHARED` with a test."""

import contextlib
import functools
import os
import signal
import threading
import time
import types
from collections import Counter

import dask.config
import distributed
import numpy as np
import pytest
from distributed import Client, LocalCluster

import volmorph
from tests.conftest import QUIET
from volmorph.graph.executors import dispatch, on_worker, pace
from volmorph.graph.executors.on_worker import Terms, as_a_write
from volmorph.graph.executors.preflight import late_check
from volmorph.graph.executors.workers import Cluster, task_name
from volmorph.volume import node_of
from volmorph.windows import tiles

pytestmark = pytest.mark.wide

SHARED = types.SimpleNamespace()


def windows(count):
    return list(tiles((count,), (1,)))


def number_of(window):
    return window[0].start


@contextlib.contextmanager
def started(workers, threads=1, processes=False, memory_limit="2GiB", **settings):
    addresses = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with (
        dask.config.set(QUIET | settings),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            processes=processes,
            protocol="tcp",
            host="127.0.0.1",
            memory_limit=memory_limit,
            **addresses,
        ) as cluster,
        Client(cluster) as client,
    ):
        try:
            yield client
        finally:
            SHARED.go_on.set()


@pytest.fixture(autouse=True)
def _shared_and_impatient(monkeypatch):
    vars(SHARED).update(calls=[], written=[], stalled=threading.Event(), go_on=threading.Event())
    monkeypatch.setattr(dispatch, "_TICK", 0.05)
    monkeypatch.setattr(pace, "_LEAST_PATIENCE", 0.2)
    monkeypatch.setattr(pace, "_LEAST_SECONDS", 0.1)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_idle(client):
    return not any(worker.active_threads for worker in client.cluster.workers.values())


def stall_once(window, number=7):
    if number_of(window) == number and not SHARED.stalled.is_set():
        SHARED.stalled.set()
        assert SHARED.go_on.wait(60)


def joined(parts):
    return [number for part in parts for number in part]


def summed_pass(workers, task, count, writes=False, title="summing"):
    """The results that came, and the batches of summaries. A task gives its number as both."""
    results, batches = [], []

    def summed(blocks, numbers):
        assert sorted(map(number_of, blocks)) == sorted(numbers)
        batches.append(numbers)

    workers.run_guarded(
        functools.partial(with_summary, task),
        windows(count),
        lambda window, result: results.append((number_of(window), result)),
        title=title,
        writes=writes,
        combine=joined,
        summed=summed,
    )
    assert sorted(results) == [(n, n) for n in range(count)]
    assert sorted(joined(batches)) == list(range(count))
    return batches


def with_summary(task, window):
    task(window)
    return number_of(window), [number_of(window)]


def test_few_tasks_do_many_blocks_and_are_named_by_their_pass():
    with started(2) as client:
        batches = summed_pass(Cluster(client), len, 5000, title="solid: counting")
        counts = {name: each.state_counts for name, each in client.cluster.scheduler.task_prefixes.items()}
        assert set(counts) == {f"solid: counting{end}" for end in ("", " (report)", " (merge)")}
        assert counts["solid: counting"]["memory"] < 500
        assert len(batches) < 10
        wait_until(lambda: not client.cluster.scheduler.tasks)
        assert not client.get_metadata("volmorph")
        assert not any(name.startswith("solid") for name in on_worker._opened)


@pytest.mark.parametrize("title", ["fill-holes: labelling + writing", "3d: writing", "a_b.zarr", ""])
def test_the_dashboard_shows_a_name_whole(title):
    name = task_name(title)
    assert dask.utils.key_split((f"{name}-0123456789abcdef", 3)) == name


class Plan:
    """A task that holds many bytes, and notes when it is unpickled."""

    def __init__(self, size):
        self.load = os.urandom(size)

    def __setstate__(self, state):
        vars(self).update(state)
        SHARED.calls.append("unpickled")

    def __call__(self, window):
        time.sleep(0.002)


@pytest.mark.parametrize("size", [2**15, 2**23])
def test_the_plan_of_a_pass_is_sent_once(monkeypatch, size):
    from distributed.protocol.pickle import dumps

    with started(2) as client:
        sent, real = [], client._send_to_scheduler

        def send(message):
            if message["op"] == "update-graph":
                sent.append(len(dumps(message)))
            real(message)

        monkeypatch.setattr(client, "_send_to_scheduler", send)
        summed_pass(Cluster(client), Plan(size), 300)
    assert len(sent) > 3
    assert sum(each >= 2**15 for each in sent) == (size > dispatch._POSTED_BYTES)
    assert SHARED.calls == ["unpickled"]


def test_a_straggler_does_not_hold_up_the_end():
    with started(2) as client:
        summed_pass(Cluster(client), stall_once, 200)
        assert SHARED.stalled.is_set()
        assert not is_idle(client)


def write_after_stalling(window):
    stall_once(window)
    as_a_write(SHARED.written.append, number_of(window))


def test_a_straggler_writes_nothing_after_the_end():
    with started(2) as client:
        summed_pass(Cluster(client), write_after_stalling, 200, writes=True)
        assert not is_idle(client)
        written = list(SHARED.written)
        SHARED.go_on.set()
        wait_until(lambda: is_idle(client))
    assert SHARED.written == written
    assert set(written) == set(range(200))


def stall_in_a_write(window):
    stall_once(window)
    SHARED.written.append(number_of(window))


def test_a_write_that_has_begun_is_waited_for_and_not_repeated():
    with started(2) as client:
        threading.Timer(2, SHARED.go_on.set).start()
        Cluster(client).run(stall_in_a_write, windows(50), lambda *_: None)
        assert SHARED.go_on.is_set()
    assert Counter(SHARED.written)[7] == 1


def fail_beside_a_write(window):
    if number_of(window):
        assert SHARED.stalled.wait(60)
        raise ZeroDivisionError("the cause")
    stall_once(window, 0)
    SHARED.written.append(0)


def test_an_error_comes_once_nothing_writes():
    with started(1, threads=2) as client:
        threading.Timer(1, SHARED.go_on.set).start()
        with pytest.raises(ZeroDivisionError, match="the cause"):
            Cluster(client).run(fail_beside_a_write, windows(2), lambda *_: None)
        assert SHARED.written == [0]


def slowly(window):
    SHARED.calls.append(number_of(window))
    time.sleep(0.01)


def test_an_interrupt_stops_the_runs_and_leaves_the_cluster_usable():
    def interrupt(window, _):
        if number_of(window) == 40:
            raise KeyboardInterrupt

    with started(2) as client:
        with pytest.raises(KeyboardInterrupt):
            Cluster(client).run(slowly, windows(10_000), interrupt)
        wait_until(lambda: is_idle(client) and not client.cluster.scheduler.tasks)
        assert len(SHARED.calls) < 1000
        summed_pass(Cluster(client), len, 20)


def test_the_runs_of_a_client_that_is_gone_write_nothing(monkeypatch):
    async def nothing(_):
        pass

    monkeypatch.setattr(dispatch.Dispatch, "_end", nothing)  # A killed client recalls nothing.
    with started(1) as client:
        leaving = Client(client.scheduler.address, set_as_default=False)
        threading.Thread(target=lambda: SHARED.stalled.wait(60) and leaving.close()).start()
        with pytest.raises((OSError, distributed.CancelledError)):
            summed_pass(Cluster(leaving), write_after_stalling, 200, writes=True)
        (worker,) = client.cluster.workers.values()
        wait_until(lambda: any(task.state == "cancelled" for task in list(worker.state.tasks.values())))
        SHARED.go_on.set()
        wait_until(lambda: is_idle(client))
        assert 7 not in SHARED.written
        monkeypatch.undo()
        summed_pass(Cluster(client), len, 3)
        assert not client.get_metadata("volmorph")


def meet(window):
    """After the first blocks, each waits for others to run beside it."""
    SHARED.calls.append(threading.get_ident())
    if len(set(SHARED.calls)) >= 12:
        SHARED.go_on.set()
    SHARED.go_on.wait(0.05 if number_of(window) < 10 else 60)


def test_workers_that_join_during_a_pass_use_all_their_threads():
    with started(1, threads=2) as client:
        workers = Cluster(client)
        client.cluster.new_spec["options"]["nthreads"] = 10
        threading.Timer(0.5, client.cluster.scale, [2]).start()
        summed_pass(workers, meet, 200)
        assert len(set(SHARED.calls)) == 12
        assert (workers.count, workers.count_now()) == (2, 12)


def count_company(window):
    SHARED.written.append(window)
    SHARED.calls.append(len(SHARED.written))
    time.sleep(0.02)
    SHARED.written.pop()


def a_task_a_gibibyte(memory_limit):
    return memory_limit // 2**30


@pytest.mark.parametrize("gibibytes", [1, 3])
def test_a_worker_runs_as_many_tasks_as_its_own_memory_allows(gibibytes):
    with started(1, threads=4, memory_limit=gibibytes * 2**30) as client:
        summed_pass(Cluster(client).on(Terms(a_task_a_gibibyte)), count_company, 40)
    assert max(SHARED.calls) == gibibytes


def sleep(window):
    time.sleep(0.05)
    SHARED.calls.append(distributed.get_worker().address)


def test_an_adaptive_cluster_grows_with_the_work():
    with started(0, **{"distributed.adaptive.target-duration": "500ms"}) as client:
        client.cluster.adapt(maximum=4, interval="100ms", wait_count=50)
        workers = Cluster(client).when_ready()
        assert workers.count == 1
        summed_pass(workers, sleep, 200)
    assert len(set(SHARED.calls)) == 4


def unchanged(block):
    count_company(block)
    return block


def test_a_save_that_starts_before_the_first_worker_uses_all_threads(tmp_path):
    source = volmorph.save(np.ones((16, 32, 32), "u1"), tmp_path / "in.zarr", chunks=8)
    with started(0, threads=4, memory_limit="8GiB") as client, volmorph.config.set(block_memory=4096):
        threading.Timer(0.5, client.cluster.scale, [1]).start()
        saved = volmorph.save(volmorph.map_windows(unchanged, source, 0), tmp_path / "out.zarr", chunks=8)
    assert np.asarray(saved).all()
    assert max(SHARED.calls) == 4


def test_a_worker_that_joins_late_must_see_the_input(tmp_path):
    check = late_check(node_of(volmorph.save(np.ones(4, "u1"), tmp_path / "in.zarr")))
    (tmp_path / "in.zarr").rename(tmp_path / "elsewhere")
    with started(1) as client, pytest.raises(OSError, match=r"does not reach .*in\.zarr is not there"):
        summed_pass(Cluster(client).on(Terms(check=check)), len, 3)


def signal_self_once(marker, number, window):
    time.sleep(0.005)
    if number_of(window) == 300 and not marker.exists():
        marker.write_text(str(os.getpid()))
        os.kill(os.getpid(), number)


@pytest.mark.slow
@pytest.mark.parametrize("writes", [False, True])
def test_the_summaries_of_a_killed_worker_count_once(tmp_path, writes):
    with started(2, processes=True) as client:
        task = functools.partial(signal_self_once, tmp_path / "pid", signal.SIGKILL)
        summed_pass(Cluster(client), task, 600, writes)
    assert (tmp_path / "pid").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("writes", "silence"), [(False, "10 minutes"), (True, "10s")])
def test_a_frozen_worker_is_waited_for_only_if_it_may_write(tmp_path, writes, silence):
    with started(2, processes=True, **{"distributed.scheduler.worker-ttl": silence}) as client:
        first, task = (
            set(client.nthreads()),
            functools.partial(signal_self_once, tmp_path / "pid", signal.SIGSTOP),
        )
        try:
            summed_pass(Cluster(client), task, 600, writes)
            assert len(first & set(client.nthreads())) == (1 if writes else 2)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int((tmp_path / "pid").read_text()), signal.SIGCONT)
