"""The flags that commands share, and what they set."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer

from volmorph import config
from volmorph.cli.clusters import cluster_for
from volmorph.cli.progress import showing_progress

Device = Annotated[
    str | None, typer.Option(metavar="auto|cpu|cuda", help="Where to compute.  [default: auto]")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")]
Report = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write provenance and timings there, as JSON.")
]

Engine = Callable[[], contextlib.AbstractContextManager[None]]


@contextlib.contextmanager
def running(
    device: Device = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Threads to run on, in all.  [default: one a core]")
    ] = None,
    memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="The budget of a local run, or of each worker on a cluster."),
    ] = None,
    gpu_memory: Annotated[str | None, typer.Option(metavar="SIZE", help="The budget of each GPU.")] = None,
    scratch: Annotated[
        str | None, typer.Option(metavar="PATH", help="A folder or URL for intermediate stores.")
    ] = None,
    overlap: Annotated[
        str | None,
        typer.Option(metavar="windows|exchange", help="How blocks get their halos.  [default: windows]"),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS|FILE", help="Run on this dask scheduler's workers.")
    ] = None,
    processes: Annotated[int | None, typer.Option(min=1, help="Run on a local cluster of so many.")] = None,
    gpus: Annotated[
        bool, typer.Option("--gpus", help="Run on a local cluster with a worker for each GPU.")
    ] = False,
) -> Iterator[None]:
    """Flags that are not given leave the configuration as it is."""
    import dask.config

    settings = {
        "device": device,
        "memory": memory,
        "gpu_memory": gpu_memory,
        "scratch": scratch,
        "overlap": overlap,
    }
    with (
        config.set({key: value for key, value in settings.items() if value is not None}),
        dask.config.set({} if workers is None else {"num_workers": workers}),
        cluster_for(scheduler, processes, gpus),
        showing_progress(),
    ):
        yield


def with_engine(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `running`. In their place it gets `engine`, which enters that."""
    shared = inspect.signature(running).parameters

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        flags = {name: arguments.pop(name) for name in shared}
        command(engine=functools.partial(running, **flags), **arguments)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "engine"]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_flags
