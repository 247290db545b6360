"""The flags that commands share, and what they set."""

import contextlib
from collections.abc import Iterator
from typing import Annotated

import typer

from volmorph import config
from volmorph.cli.progress import showing_progress

Device = Annotated[
    str | None, typer.Option(metavar="auto|cpu|cuda", help="Where to compute.  [default: auto]")
]
Workers = Annotated[int | None, typer.Option(min=1, help="Threads to run on.  [default: one a core]")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing zarr array.")]


@contextlib.contextmanager
def running(device: str | None, workers: int | None) -> Iterator[None]:
    """Flags that are not given leave the configuration as it is."""
    import dask.config

    with (
        config.set({} if device is None else {"device": device}),
        dask.config.set({} if workers is None else {"num_workers": workers}),
        _cluster(dask.config.get("scheduler-address", None)),
        showing_progress(),
    ):
        yield


def _cluster(address: str | None) -> contextlib.AbstractContextManager[object]:
    if address is None:
        return contextlib.nullcontext()
    from distributed import Client

    return Client(address)
