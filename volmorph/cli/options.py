"""The flags that commands share, and what they set."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer

from volmorph import config
from volmorph.cli.clusters import cluster_for
from volmorph.cli.parameters import parse_value
from volmorph.cli.progress import showing_progress
from volmorph.graph.outputs.specs import Output
from volmorph.saving import array_output
from volmorph.saving_labels import labels_output
from volmorph.volume import Volume
from volmorph.volume import open as open_volume

ANY_FORMAT = "A volume in any format, or a folder or quoted glob of slices."

Device = Annotated[
    str | None, typer.Option(metavar="auto|cpu|cuda", help="Where to compute.  [default: auto]")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")]
Report = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write provenance and timings there, as JSON.")
]

Engine = Callable[[], contextlib.AbstractContextManager[None]]
Opener = Callable[[str], Volume]
Writer = Callable[[Volume, str], Output]
Command = Callable[..., None]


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
    missing_chunks: Annotated[
        str | None,
        typer.Option(metavar="warn|error", help="If an input has lost chunks.  [default: warn]"),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS|FILE", help="Run on this dask scheduler's workers.")
    ] = None,
    processes: Annotated[int | None, typer.Option(min=1, help="Run on a local cluster of so many.")] = None,
    gpus: Annotated[
        bool, typer.Option("--gpus", help="Run on a local cluster with a worker for each GPU.")
    ] = False,
) -> Iterator[None]:
    """Apply the flags that say where and how to compute. Those not given leave their settings alone."""
    import dask.config

    settings = {
        "device": device,
        "memory": memory,
        "gpu_memory": gpu_memory,
        "scratch": scratch,
        "overlap": overlap,
        "missing_chunks": missing_chunks,
    }
    with (
        config.set({key: value for key, value in settings.items() if value is not None}),
        dask.config.set({} if workers is None else {"num_workers": workers}),
        cluster_for(scheduler, processes, gpus),
        showing_progress(),
    ):
        yield


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def opening(
    path: str,
    array: Annotated[str | None, option("NAME", "Which array of a container.")] = None,
    series: Annotated[int | None, option("N", "Which image of an OME-Zarr or a TIFF.")] = None,
    level: Annotated[int | None, option("N", "Which level of a pyramid.  [default: 0]")] = None,
    labels: Annotated[str | None, option("NAME", "Which label image of an OME-Zarr.")] = None,
    shape: Annotated[str | None, option("N,N,N", "A raw file's shape, slowest axis first.")] = None,
    dtype: Annotated[str | None, option("DTYPE", "A raw file's dtype, such as uint16 or >u2.")] = None,
    offset: Annotated[int | None, option("BYTES", "The size of a raw file's header.")] = None,
    axes: Annotated[str | None, option("NAMES", "The source's axes, such as tzyx.")] = None,
    spacing: Annotated[str | None, option("S[,S...]", "Its voxel size, such as 4,0.8,0.8um.")] = None,
    units: Annotated[str | None, option("UNIT", "The unit of the spacing and the origin.")] = None,
    origin: Annotated[str | None, option("P[,P...]", "The position of its first voxel.")] = None,
    channels: Annotated[str | None, option("NAME,NAME", "Names for its channels.")] = None,
    channel: Annotated[str | None, option("NAME|N", "Take only this channel.")] = None,
    holds: Annotated[str | None, option("grey|labels", "What its values are, if it does not say.")] = None,
) -> Volume:
    """Open a volume as the flags say."""
    lengths = None if shape is None else parse_value("shape", f"{shape.removesuffix(',')},")
    chosen: dict[str, Any] = {"array": array, "series": series, "level": level, "labels": labels}
    chosen |= {"shape": lengths, "dtype": dtype, "offset": offset, "channels": channels, "holds": holds}
    chosen["channel"] = int(channel) if channel and re.fullmatch("-?[0-9]{1,9}", channel) else channel
    return open_volume(path, **chosen, axes=axes, spacing=spacing, units=units, origin=origin)


def writing(
    volume: Volume,
    path: str,
    chunks: Annotated[str | None, option("N[,N...]", "The shape of the output's chunks.")] = None,
    shards: Annotated[
        str | None, option("N[,N...]", "The shape of its files, a multiple of the chunks.")
    ] = None,
    levels: Annotated[int | None, option("N", "The levels of an OME-Zarr, counting the full size.")] = None,
    values: Annotated[
        str | None, option("grey|labels", "Whether its levels are means or ids.  [default: by the data]")
    ] = None,
    ome_version: Annotated[
        str | None, option("0.5|0.4", "The version of an OME-Zarr.  [default: 0.5]")
    ] = None,
    slices: Annotated[
        bool, typer.Option("--slices", help="Write a folder with a TIFF for each slice.")
    ] = False,
    as_labels: Annotated[str | None, option("NAME", "Add the result to the OME-Zarr DST, as labels.")] = None,
) -> Output:
    """Return the output that the flags ask for."""
    if values not in (None, "grey", "labels"):
        raise ValueError(f"--values {values} is unknown; use grey or labels")
    layout = [
        parse_value(name, text) if text else None for name, text in (("chunks", chunks), ("shards", shards))
    ]
    if as_labels is not None:
        others = {"levels": levels, "values": values, "ome-version": ome_version, "slices": slices or None}
        if flag := next((flag for flag, value in others.items() if value is not None), None):
            raise ValueError(f"--{flag} does not apply to --as-labels, where the image decides; leave it out")
        return labels_output(volume, path, as_labels, chunks=layout[0], shards=layout[1])
    labels = None if values is None else values == "labels"
    return array_output(
        volume, path, *layout, levels=levels, labels=labels, ome_version=ome_version, slices=slices
    )


def _sharing(name: str, function: Callable[..., Any]) -> Callable[[Command], Command]:
    """Give a command the flags of `function`. It gets them as `name`, which is `function` bound to them."""
    shared = [p for p in inspect.signature(function).parameters.values() if p.default is not p.empty]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            flags = {p.name: arguments.pop(p.name) for p in shared}
            command(**{name: functools.partial(function, **flags)}, **arguments)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != name]
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared)]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {p.name: p.annotation for p in parameters}
        return with_flags

    return decorate


with_engine = _sharing("engine", running)
with_opener = _sharing("opener", opening)
with_writer = _sharing("writer", writing)
