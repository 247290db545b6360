"""The cluster that the flags ask for."""

import contextlib
import importlib
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from volmorph import config
from volmorph.graph.executors.workers import local_threads
from volmorph.graph.planning.budget import BASE, LEAST
from volmorph.graph.planning.refusals import OverBudget
from volmorph.kernels.core.devices import CudaUnavailableError, gpu
from volmorph.units import in_bytes
from volmorph.warning import warn

PATIENCE = 120.0
"""The seconds that a run waits for a scheduler's first worker."""
_LOCAL = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}


@contextlib.contextmanager
def cluster_for(scheduler: str | None, processes: int | None, gpus: bool) -> Iterator[None]:
    """Start or join the cluster that the flags ask for, if any, for as long as the context lasts."""
    import dask.config

    if (scheduler is not None) + (processes is not None) + gpus > 1:
        raise ValueError("give only one of --scheduler, --processes and --gpus")
    address = scheduler or dask.config.get("scheduler-address", None)
    with contextlib.ExitStack() as stack:
        if processes or gpus:
            cluster = stack.enter_context(_on_gpus() if gpus else _in_processes(processes or 1))
            stack.enter_context(_shared_out(len(cluster.workers)))
            stack.enter_context(_client(cluster))
        elif address is not None:
            client = stack.enter_context(_client(_address(address)))
            if scheduler is not None:
                _await_a_worker(client, scheduler)
        yield


def _client(where: Any) -> Any:
    from distributed import Client

    return Client(where)


def _await_a_worker(client: Any, scheduler: str) -> None:
    """Wait for a worker, but not for ever, since a waiting run holds its outputs against every later one."""
    try:
        client.wait_for_workers(1, timeout=PATIENCE)
    except TimeoutError:
        raise TimeoutError(
            f"the scheduler {scheduler} has had no worker for {PATIENCE:g} seconds; start one, and run again"
        ) from None


def _address(text: str) -> str:
    """Return an address, or read it from a scheduler file. dask would wait for ever for a missing file."""
    if "://" in text or not (os.path.exists(text) or text.endswith(".json") or os.path.dirname(text)):
        return text
    try:
        return str(json.loads(Path(text).read_bytes())["address"])
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{text} is not a file from `dask scheduler --scheduler-file`") from None


def _in_processes(count: int) -> Any:
    import dask.config
    from distributed import LocalCluster

    _share(count)  # refuses before any is started
    threads = max(local_threads() // count, 1)
    # Without a dashboard, nobody reads the profile.
    with dask.config.set({"distributed.worker.profile.enabled": False}):
        return LocalCluster(n_workers=count, threads_per_worker=threads, **_LOCAL)


def _on_gpus() -> Any:
    try:
        dask_cuda = importlib.import_module("dask_cuda")
    except ImportError as error:
        raise ValueError(f"--gpus needs dask-cuda ({error}); install it with pip or conda") from error
    if config.get("device") == "cpu":
        warn("--gpus starts a worker for each GPU, but with device='cpu' they compute on the CPU")
    else:
        try:
            gpu()
        except CudaUnavailableError as error:
            raise CudaUnavailableError(f"--gpus cannot run: {error}") from error.__cause__
    # More than one thread, so that a GPU computes while other blocks are decoded.
    return dask_cuda.LocalCUDACluster(
        threads_per_worker=max(local_threads() // max(dask_cuda.utils.get_n_gpus(), 1), 1), **_LOCAL
    )


@contextlib.contextmanager
def _shared_out(count: int) -> Iterator[None]:
    share = _share(count)
    try:
        with config.set({} if share is None else {"memory": share}):
            yield
    except OverBudget as refusal:
        refusal.for_all = lambda each: BASE + count * each
        raise


def _share(count: int) -> int | None:
    """Return each worker's share of the budget, which is for the whole local run with this process."""
    total = config.get("memory")
    if total is not None and total < BASE + count * LEAST:
        raise MemoryError(
            f"a memory budget of {in_bytes(total)} is too small for {count} processes and their client, "
            f"which need {in_bytes(BASE + count * LEAST)} or more"
        )
    return None if total is None else int(total - BASE) // count
