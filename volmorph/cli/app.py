"""The commands, their flags and the exit codes."""

import inspect
import json
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import volmorph
from volmorph.cli import demo as demo_job
from volmorph.cli import doctor as checks
from volmorph.cli.options import Device, Overwrite, Workers, running
from volmorph.cli.parameters import find_operator, parse_parameters, parse_value
from volmorph.cli.report import describe, timed_save
from volmorph.ops.registry import OPERATORS
from volmorph.storage.destination import check_replaceable, destination

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)

_USER_ERRORS = (ValueError, TypeError, OverflowError, OSError, MemoryError, volmorph.CudaUnavailableError)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"volmorph {volmorph.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """SciPy's exact morphology for volumes too large for memory."""


@app.command()
def apply(
    op: Annotated[str, typer.Argument(metavar="OP", help="An operator; `volmorph ops` lists them.")],
    src: Annotated[str, typer.Argument(metavar="SRC", help="A zarr array or a multi-page TIFF.")],
    dst: Annotated[str, typer.Argument(metavar="DST", help="The zarr array to write.")],
    parameters: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=VALUE]...", help="Such as footprint=ball:5 mode=ignore."),
    ] = None,
    chunks: Annotated[str | None, typer.Option(metavar="N[,N...]", help="By default those of SRC.")] = None,
    shards: Annotated[str | None, typer.Option(metavar="N[,N...]", help="A multiple of the chunks.")] = None,
    device: Device = None,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Run one operator from SRC to DST."""
    operator = find_operator(op)
    arguments = parse_parameters(operator, parameters or [])
    layout = {
        name: parse_value(name, text) for name, text in (("chunks", chunks), ("shards", shards)) if text
    }
    check_replaceable(destination(dst), overwrite)  # some operators read the whole input at the call
    with running(device, workers):
        print(timed_save(operator(volmorph.open(src), **arguments), dst, overwrite, **layout))


@app.command()
def threshold(
    src: Annotated[str, typer.Argument(metavar="SRC", help="A zarr array or a multi-page TIFF.")],
    classes: Annotated[int, typer.Option(help="How many classes to tell apart.")] = 2,
    bins: Annotated[int, typer.Option(help="Bins of the histogram.")] = 1024,
    mask: Annotated[
        str | None, typer.Option(metavar="PATH", help="Count only where this is not zero.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object.")] = False,
    device: Device = None,
    workers: Workers = None,
) -> None:
    """Print the thresholds of multi-class Otsu; a value below one is in the classes below it."""
    with running(device, workers):
        valid = None if mask is None else volmorph.open(mask)
        found = volmorph.multi_threshold_otsu(volmorph.open(src), classes, bins, valid)
    print(
        json.dumps({"classes": classes, "bins": bins, "thresholds": found})
        if as_json
        else "\n".join(map(repr, found))
    )


@app.command()
def ops(
    op: Annotated[str | None, typer.Argument(metavar="[OP]", help="Describe this one in full.")] = None,
) -> None:
    """List the operators."""
    if op is not None:
        operator = find_operator(op)
        names = list(inspect.signature(operator).parameters.values())[1:]
        print(op, *(p.name if p.default is p.empty else f"{p.name}={p.default}" for p in names))
        print(f"\n{operator.__doc__}")
        return
    width = max(map(len, OPERATORS))
    for name, operator in sorted(OPERATORS.items()):
        print(f"{name:{width}}  {(operator.__doc__ or ' ').splitlines()[0].replace('`', '')}")


@app.command()
def info(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A zarr array or a multi-page TIFF.")],
) -> None:
    """Describe a volume, from its metadata alone."""
    print(describe(path))


@app.command()
def doctor(device: Device = None) -> None:
    """Report the back ends, and check the GPU's results against the CPU's."""
    with running(device, None):
        if not checks.examine():
            raise typer.Exit(1)


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where the volumes go.")] = Path(
        "volmorph-demo"
    ),
    size: Annotated[int, typer.Option(min=32, max=2048, help="Voxels along each side.")] = 256,
    device: Device = None,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a synthetic CT scan and clean it up, from zarr to zarr."""
    with running(device, workers):
        demo_job.run(folder, size, overwrite)


def main() -> None:
    """Exit with 0 on success, 1 on an error, 2 on bad usage, and 130 or 143 when interrupted."""
    signal.signal(signal.SIGTERM, _terminate)
    warnings.showwarning = _show_warning
    try:
        app(prog_name="volmorph")
    except _USER_ERRORS as error:
        print(f"volmorph: error: {' '.join(str(error).split()) or type(error).__name__}", file=sys.stderr)
        sys.exit(1)


def _terminate(number: int, _: Any) -> NoReturn:
    # An exception, unlike the default action, removes the unfinished output on its way out.
    raise SystemExit(128 + number)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"volmorph: warning: {message}", file=sys.stderr)
