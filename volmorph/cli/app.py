"""The commands, their flags and the exit codes."""

import json
import signal
import sys
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import volmorph
from volmorph.cli.options import (
    ANY_FORMAT,
    Device,
    Engine,
    Opener,
    Overwrite,
    Report,
    Writer,
    running,
    with_engine,
    with_opener,
    with_writer,
)
from volmorph.cli.parameters import parse_overrides, parse_parameters, parse_value, parse_volumes
from volmorph.cli.plans import describe_outputs, describe_plan, describe_run, failed_previews
from volmorph.cli.preview import preview
from volmorph.cli.progress import showing_progress
from volmorph.cli.report import describe, written
from volmorph.cli.terminal import note, say, take_over_output
from volmorph.cli.verify import verify
from volmorph.graph.outputs.job import Job
from volmorph.graph.outputs.specs import Output
from volmorph.graph.outputs.targets.table import TableTarget
from volmorph.jobs import batch
from volmorph.jobs.document import Document
from volmorph.jobs.one_run import perform
from volmorph.jobs.schema import recipe_schema
from volmorph.jobs.steps import Pending, all_steps, build, find_operator, table_output
from volmorph.ops.core import gives
from volmorph.saving import in_cubes
from volmorph.storage.formats.table_reader import is_table_name
from volmorph.storage.formats.tables import check_table_path
from volmorph.units import is_length

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)

_USER_ERRORS = (ValueError, TypeError, OverflowError, OSError, MemoryError, volmorph.CudaUnavailableError)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"volmorph {volmorph.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """SciPy's exact morphology for volumes too large for memory."""


_Source = Annotated[str, typer.Argument(metavar="SRC", help=ANY_FORMAT)]
_Target = Annotated[str, typer.Argument(metavar="DST", help="What to write: .zarr, .ome.zarr or .tif.")]
_Recipe = Annotated[str, typer.Argument(metavar="RECIPE", help="A YAML file.")]
_Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Such as inputs.scan=other.zarr.")
]


@app.command()
@with_engine
def run(
    engine: Engine,
    recipe: _Recipe,
    overrides: _Overrides = None,
    overwrite: Overwrite = False,
    report: Report = None,
) -> None:
    """Run a recipe, or what an earlier run of it has left undone."""
    try:
        with batch.reporting(report) as facts:
            document = Document(recipe, parse_overrides(overrides or []))
            with engine(), showing_progress(every_pass=True):
                batch.run_document(document, overwrite, facts, note)
    except ExceptionGroup:
        say(*describe_run(facts))
        raise
    say(*describe_run(facts))
    if failed := failed_previews(facts):
        more = f" and {len(failed) - 1} more" * (len(failed) > 1)
        note(f"volmorph: error: the outputs are written, but {failed[0]}{more} could not be drawn")
        raise typer.Exit(1)


@app.command()
@with_engine
def plan(
    engine: Engine,
    recipe: _Recipe,
    overrides: _Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object.")] = False,
) -> None:
    """Print the passes of a recipe and what they need, from metadata alone."""

    def show(planned: dict[str, Any]) -> None:
        say(*([json.dumps(planned)] if as_json else describe_plan(planned)))

    try:
        with engine():
            show(volmorph.plan(recipe, parse_overrides(overrides or [])))
    except ExceptionGroup as failed:
        show(vars(failed)["report"])
        raise


@app.command()
@with_engine
@with_opener
@with_writer
def apply(
    engine: Engine,
    opener: Opener,
    writer: Writer,
    op: Annotated[str, typer.Argument(metavar="OP", help="An operator; `volmorph ops` lists them.")],
    src: _Source,
    dst: Annotated[
        str,
        typer.Argument(metavar="DST", help="A .zarr, .ome.zarr or .tif; for a table, a .csv or .parquet."),
    ],
    parameters: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=VALUE]...", help="Such as footprint=ball:5um mode=ignore."),
    ] = None,
    overwrite: Overwrite = False,
    report: Report = None,
) -> None:
    """Run one operator from SRC to DST."""
    with batch.reporting(report) as facts:
        operator = find_operator(op)
        if isinstance(operator.result, gives.Numbers):
            raise ValueError(
                f"{op} finds {operator.result.noun}, and writes nothing; make it a step of a recipe, which "
                "reports it, or use `volmorph threshold` or `volmorph apply binarize ... threshold=METHOD`"
            )
        arguments, x = parse_parameters(operator, parameters or []), opener(src)
        with engine():
            step = build(op, operator, x, arguments)
            outputs = {op: writer(step, dst)} if isinstance(step, volmorph.Volume) else _tables(step, dst)
            perform(Job(list(outputs.values()), overwrite), list(outputs), facts)
    say(*([written(outputs[op], facts)] if isinstance(step, volmorph.Volume) else describe_outputs(facts)))


def _tables(step: Pending, path: str) -> dict[str, Output]:
    """Each of several tables has its name before the suffix, as in graph.branches.csv."""
    assert isinstance(step.result, gives.Tables)
    if not is_table_name(path):
        raise ValueError(f"{step.name} gives {step.result.noun}, so {path} must end in .csv or .parquet")
    stem, _, suffix = path.rpartition(".")
    outputs: dict[str, Output] = {}
    for part in step.result.parts:
        name = f"{step.name}.{part}".rstrip(".")
        outputs[name] = table_output(f"{stem}.{part}.{suffix}" if part else path, name, step, part)
    return outputs


@app.command()
@with_engine
@with_opener
@with_writer
def convert(
    engine: Engine,
    opener: Opener,
    writer: Writer,
    src: _Source,
    dst: _Target,
    overwrite: Overwrite = False,
    report: Report = None,
) -> None:
    """Copy SRC to zarr, OME-Zarr or TIFF, with its spacing. Chunks become near cubes."""
    with batch.reporting(report) as facts:
        volume = in_cubes(opener(src))
        with engine():
            perform(Job([output := writer(volume, dst)], overwrite), ["convert"], facts)
    say(written(output, facts))


@app.command()
@with_engine
@with_opener
def threshold(
    engine: Engine,
    opener: Opener,
    src: _Source,
    classes: Annotated[int, typer.Option(help="How many classes to tell apart.")] = 2,
    bins: Annotated[int, typer.Option(help="Bins of the histogram.")] = 1024,
    mask: Annotated[
        str | None, typer.Option(metavar="PATH", help="Count only where this is not zero.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object.")] = False,
) -> None:
    """Print the thresholds of multi-class Otsu; a value below one is in the classes below it."""
    with engine():
        valid = None if mask is None else volmorph.open(mask)
        found = volmorph.multi_threshold_otsu(opener(src), classes, bins, valid)
    if as_json:
        say(json.dumps({"classes": classes, "bins": bins, "thresholds": found}))
    else:
        say(*map(repr, found))


@app.command()
@with_engine
@with_opener
def measure(
    engine: Engine,
    opener: Opener,
    src: Annotated[str, typer.Argument(metavar="LABELS", help=ANY_FORMAT)],
    out: Annotated[str, typer.Argument(metavar="OUT", help="The .csv or .parquet file to write.")],
    intensity: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]PATH", help="Add the statistics of this volume in each object. May be repeated."
        ),
    ] = None,
    channel_axis: Annotated[
        str | None, typer.Option(metavar="AXIS", help="The axis of an intensity that holds its channels.")
    ] = None,
    weighted: Annotated[
        bool, typer.Option("--weighted", help="Add each intensity's sum and weighted centroid.")
    ] = False,
    shapes: Annotated[
        bool, typer.Option("--shapes", help="Add surface area, Euler number, axes and Feret widths.")
    ] = False,
    named_columns: Annotated[
        bool, typer.Option("--named-columns", help="Name columns by axis and unit, as centroid_z_um.")
    ] = False,
    overwrite: Overwrite = False,
    report: Report = None,
) -> None:
    """Write a table with a row for each label: its size, box, centroid, shape and intensity."""
    with batch.reporting(report) as facts:
        check_table_path(out, overwrite)
        labels = opener(src)
        with engine():
            values: dict[str, Any] = {"shape": shapes, "weighted": weighted, "named_columns": named_columns}
            if intensity:
                values["intensity"] = parse_volumes("--intensity", intensity)
            if channel_axis is not None:
                values["channel_axis"] = parse_value("channel_axis", channel_axis)
            step = build("measure", find_operator("measure"), labels, values)
            assert isinstance(step, Pending)
            job = Job([replace(table_output(out, "measure", step, ""), has_sidecar=False)], overwrite)
            perform(job, ["measure"], facts)
    (target,) = job.targets
    assert isinstance(target, TableTarget)
    unit = next((f", measured in {unit}s" for unit in labels.units if is_length(unit)), "")
    say(f"wrote {out}: {target.rows:,} object{'' if target.rows == 1 else 's'}{unit}")


app.command()(preview)


@app.command()
def ops(
    op: Annotated[str | None, typer.Argument(metavar="[OP]", help="Describe this one in full.")] = None,
) -> None:
    """List the operators."""
    if op is not None:
        operator = find_operator(op)
        options = (p.name if p.default is p.empty else f"{p.name}={p.default}" for p in operator.options)
        say(" ".join([op, *options]), "", *(operator.function.__doc__ or "").splitlines())
        return
    listed = all_steps()
    width = max(map(len, listed))
    for name, operator in listed.items():
        say(f"{name:{width}}  {(operator.function.__doc__ or ' ').splitlines()[0].replace('`', '')}")


@app.command()
@with_opener
def info(
    opener: Opener,
    path: Annotated[str, typer.Argument(metavar="PATH", help=ANY_FORMAT)],
) -> None:
    """Describe a volume, from its metadata alone."""
    say(*describe(opener(path)))


app.command()(verify)


@app.command()
def schema() -> None:
    """Print a JSON Schema of recipes, with which editors complete and check them."""
    say(*json.dumps(recipe_schema(), indent=1).splitlines())


@app.command()
def doctor(device: Device = None) -> None:
    """Report the back ends, and check the GPU's results against the CPU's."""
    from volmorph.cli import doctor as doctor_job

    with running(device):
        if not doctor_job.examine():
            raise typer.Exit(1)


@app.command()
@with_engine
def demo(
    engine: Engine,
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where the volumes go.")] = Path(
        "volmorph-demo"
    ),
    size: Annotated[int, typer.Option(min=32, max=2048, help="Voxels along each side.")] = 256,
    overwrite: Overwrite = False,
) -> None:
    """Make two synthetic CT scans: find the pores of one, and split the grains of the other."""
    from volmorph.cli import demo as demo_job

    with engine():
        demo_job.run(folder, size, overwrite)


def main() -> None:
    """Exit with 0 on success, 1 on an error, 2 on bad usage, and 130 or 143 when interrupted."""
    signal.signal(signal.SIGTERM, _terminate)
    take_over_output()
    try:
        app(prog_name="volmorph", windows_expand_args=False)  # A glob of slices is one argument.
    except Exception as error:
        if not _is_expected(error):
            note(*traceback.format_exc().rstrip().split("\n"))
            sys.exit(1)
        text = error.message if isinstance(error, ExceptionGroup) else str(error)
        cause = ", ".join([text or type(error).__name__, *getattr(error, "__notes__", ())])
        note("volmorph: error: " + " ".join(line.strip() for line in cause.split("\n") if line.strip()))
        sys.exit(1)


def _is_expected(error: Exception) -> bool:
    if isinstance(error, ExceptionGroup):
        return all(map(_is_expected, error.exceptions))
    # A cluster's faults, such as a task that keeps killing its worker, have classes of their own.
    return isinstance(error, _USER_ERRORS) or type(error).__module__.startswith("distributed")


def _terminate(number: int, _: Any) -> NoReturn:
    # An exception, unlike the default action, records what is done and frees the lock on its way out.
    raise SystemExit(128 + number)
