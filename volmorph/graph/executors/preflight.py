"""Finds at the start of a run what would make its workers fail later."""

import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from volmorph import config
from volmorph.graph.executors.on_worker import version
from volmorph.graph.executors.workers import Cluster, Workers
from volmorph.graph.memory.limiter import gpu_budget
from volmorph.graph.nodes.nodes import Node, Stored, in_order
from volmorph.graph.nodes.placement import arrays_on_gpu, gpu_holding
from volmorph.kernels.core.devices import CudaUnavailableError, gpu, uses_gpu, using_gpu
from volmorph.storage.files.places import Place, Url
from volmorph.storage.formats.zarr.nodes import metadata_at
from volmorph.warning import warn

_NAMED = 5


class _Facts(NamedTuple):
    version: str
    gpu: int | None
    """The budget of the worker's GPU, if it computes on one."""
    no_gpu: str | None
    is_dask_cudas: bool = False
    """Whether dask-cuda started the worker, which it does for the sake of a GPU."""


def check_workers(workers: Workers, node: Node) -> int | None:
    """Raise if they cannot compute `node`. Gives the least budget of the GPUs that they will use, if any."""
    device, asked = config.get("device"), config.get("gpu_memory")
    number = gpu_holding(arrays_on_gpu(node))
    if not isinstance(workers, Cluster):
        on_device = device == "cuda" or any(
            step.runs_on == "device" or not step.is_local for step in in_order(node)
        )
        with using_gpu(number):
            return gpu_budget() if on_device and uses_gpu(device) else None
    if not (found := _on_workers(workers, _facts, device, asked)):
        warn("the scheduler has no workers yet, so this is planned for one thread and this machine's memory")
    _refuse(
        OSError,
        "cannot run volmorph; install it there",
        {w: f for w, f in found.items() if isinstance(f, Exception)},
    )
    others = {worker: facts.version for worker, facts in found.items() if facts.version != version()}
    _refuse(OSError, f"have another volmorph than the client's {version()}", others)
    without = {worker: facts.no_gpu for worker, facts in found.items() if facts.no_gpu}
    if device == "cuda":
        _refuse(CudaUnavailableError, "cannot run device='cuda'", without)
    elif 0 < len(without) < len(found) or any(found[worker].is_dask_cudas for worker in without):
        warn(_listing("have no GPU, and compute on the CPU", without))
    try:
        workers.client.run_on_scheduler(version)
    except Exception as error:
        raise OSError(f"the scheduler cannot load volmorph, which it needs for the tasks: {error}") from error
    inputs = {step.source.place for step in in_order(node) if isinstance(step, Stored)}
    check_reach(workers, [place for place in inputs if place], "an input", _is_input)
    return min(
        (facts.gpu for facts in found.values() if facts.gpu), default=asked if device != "cpu" else None
    )


def check_reach(
    workers: Workers, places: Sequence[Place], what: str, is_seen: Callable[[Place], bool] | None = None
) -> None:
    """Raise unless each worker of a cluster sees these files or folders."""
    if isinstance(workers, Cluster) and places:
        missing = {w: lack for w, lack in _on_workers(workers, _unseen, places, is_seen).items() if lack}
        _refuse(OSError, f"do not reach {what}, which must be a path or URL that all workers share", missing)


def late_check(node: Node) -> Callable[[], None]:
    """What each worker calls before its first block of `node`, since it may have joined after the start.

    Chunks in a folder that it does not see would read as zeros. A writer checks its own folder.
    """
    places = {step.source.place for step in in_order(node) if isinstance(step, Stored)}
    seen = [place for place in places if isinstance(place, Path) and place.exists()]
    return functools.partial(_require_fit, config.get("device"), seen)


def _on_workers(cluster: Cluster, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """A worker that has just died is left out: its tasks will go to the others."""
    from distributed.comm import CommClosedError

    found = cluster.client.run(_in_a_thread, function, *arguments, on_error="return")
    return {
        w: f
        for w, f in found.items()
        if not isinstance(f, CommClosedError) and "trying to connect" not in str(f)
    }


async def _in_a_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """Leaves the worker's event loop free to answer the scheduler."""
    import asyncio

    return await asyncio.to_thread(function, *arguments)


def _require_fit(device: str, places: Sequence[Place]) -> None:
    import distributed

    worker = f"the worker {distributed.get_worker().address}"
    if device == "cuda" and (cause := _facts(device, None).no_gpu):
        raise CudaUnavailableError(f"{worker} cannot run device='cuda': {cause}")
    if cause := _unseen(places, None):
        raise OSError(f"{worker} does not reach what it is to read, which all workers must share: {cause}")


def _facts(clients: str, budget: int | None) -> _Facts:
    if (config.get("device") if clients == "auto" else clients) == "cpu":
        return _Facts(version(), None, None)
    try:
        gpu()
    except CudaUnavailableError as error:
        return _Facts(version(), None, str(error), "dask_cuda" in sys.modules)
    return _Facts(version(), gpu_budget(budget), None)


def _is_input(place: Place) -> bool:
    """An input at a URL is a zarr array. Its metadata is asked for, since a server need not know folders."""
    return metadata_at(place) is not None if isinstance(place, Url) else place.exists()


def _unseen(places: Sequence[Place], is_seen: Callable[[Place], bool] | None) -> str | None:
    for place in places:
        try:
            seen = is_seen(place) if is_seen else place.exists()
        except (OSError, ValueError) as error:
            return str(error)
        if not seen:
            return f"{place} is not there"
    return None


def _refuse(kind: type[Exception], fault: str, workers: dict[str, Any]) -> None:
    if workers:
        raise kind(_listing(fault, workers))


def _listing(fault: str, workers: dict[str, Any]) -> str:
    named = "; ".join(f"{worker}: {cause}" for worker, cause in sorted(workers.items())[:_NAMED])
    return f"{len(workers)} of the workers {fault} ({named}{'; ...' * (len(workers) > _NAMED)})"
