"""`run` and `plan`, and what they report."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from volmorph import config
from volmorph.graph.outputs.job import Job, versions
from volmorph.graph.passes.run import Run
from volmorph.jobs.recipe import Recipe
from volmorph.storage.base.fingerprint import FORMAT, plain
from volmorph.storage.files.paths import StrPath
from volmorph.storage.publish.reports import ReportFile
from volmorph.warning import printable_errors, warn

RecipeSource = StrPath | Mapping[str, Any]


def run(
    recipe: RecipeSource,
    overrides: Mapping[str, Any] | None = None,
    *,
    memory: int | str | None = None,
    overwrite: bool = False,
    report: StrPath | None = None,
) -> dict[str, Any]:
    """Check a recipe, and compute whatever its outputs still lack, on the current `Client` if there is one.

    Parameters
    ----------
    recipe : path or mapping
        A YAML file, or the same data, whose paths are then from the working directory.
    overrides : mapping, optional
        Such as ``{"inputs.scan": "other.zarr", "steps.smooth.sigma": 2}``.
    memory : int or str, optional
        The budget of the run, or of each worker on a cluster, such as ``"2GiB"``. By default the setting.
    overwrite : bool
        Whether outputs of other work may be replaced. Those of this very work are kept as they are.
    report : path, optional
        Where to write the result as JSON, even if the run fails. While another run reports there, it is
        left alone.

    Returns
    -------
    dict
        Each output's path and provenance, the thresholds found, and the passes with their timings.
    """
    with printable_errors(), _budget(memory), reporting(report) as facts:
        checked = Recipe(recipe, overrides or {})
        with naming(checked):
            perform(checked.job(overwrite), list(checked.outputs), facts)
    return facts


def plan(
    recipe: RecipeSource, overrides: Mapping[str, Any] | None = None, *, memory: int | str | None = None
) -> dict[str, Any]:
    """The passes that `run` would take from the start, and what they need. Only metadata is read.

    The arguments are those of `run`. It raises `MemoryError` if the recipe cannot fit.
    """
    with printable_errors(), _budget(memory):
        checked = Recipe(recipe, overrides or {})
        with naming(checked):
            planned = checked.job(False).plan()
    return {"format": FORMAT, **_costs(planned), "notes": list(dict.fromkeys(planned.notes))}


def perform(job: Job, names: list[str], facts: dict[str, Any]) -> None:
    """Run a job, and add to `facts` how it went."""
    try:
        job.perform()
    finally:
        facts |= {"passes": []} if job.run is None else _costs(job.run)
        facts["warnings"] = job.warnings
    facts["outputs"] = {
        name: {
            "path": str(target.place),
            "was_current": target.was_current,
            "provenance": target.provenance(),
        }
        for name, target in zip(names, job.targets, strict=True)
    }
    made = [output["provenance"].get("found", {}) for output in facts["outputs"].values()]
    facts["found"] = {step: value for found in made for step, value in found.items()}


@contextlib.contextmanager
def reporting(path: StrPath | None) -> Iterator[dict[str, Any]]:
    """Yield the facts of a run, and write them to `path` as it starts and as it ends."""
    started = time.perf_counter()
    facts: dict[str, Any] = {"format": FORMAT, "status": "running", "versions": versions()}
    facts["started"] = datetime.now(UTC).isoformat(timespec="seconds")
    with contextlib.ExitStack() as held:
        file = None if path is None else ReportFile(path, held)
        # It is written now so that a run which is killed does not pass for the one before it.
        is_ours, is_wanted = file is not None and file.write(plain(facts)), True
        try:
            yield facts
            facts["status"] = "done"
        except Exception as error:
            facts |= {"status": "failed", "error": "; ".join([str(error), *getattr(error, "__notes__", ())])}
            is_wanted = is_ours or not isinstance(error, BlockingIOError)
            raise
        except BaseException:
            facts["status"] = "stopped"
            raise
        finally:
            facts["seconds"] = round(time.perf_counter() - started, 3)
            # A full disk must not hide the error that it caused.
            with contextlib.nullcontext() if facts["status"] == "done" else contextlib.suppress(OSError):
                if file is not None and is_wanted and not file.write(plain(facts)):
                    warn(f"no report was written, because another run is reporting to {file.place}")


def _costs(run: Run) -> dict[str, Any]:
    return {
        "threads": run.workers.count,
        "budget": run.budget.total,
        "memory": max((entry.memory for entry in run.passes), default=0),
        "tasks": sum(entry.tasks for entry in run.passes),
        "bytes_read": sum(entry.bytes_read for entry in run.passes),
        "bytes_written": sum(
            s.bytes_written for entry in run.passes for s in entry.sinks if not s.to_scratch
        ),
        "bytes_in_scratch": run.scratch_peak,
        "passes": plain([asdict(entry) for entry in run.passes]),
    }


def _budget(memory: int | str | None) -> contextlib.AbstractContextManager[None]:
    return config.pinned({} if memory is None else {"memory": memory})


@contextlib.contextmanager
def naming(recipe: Recipe) -> Iterator[None]:
    """Add the recipe's name to any error."""
    try:
        yield
    except Exception as error:
        error.add_note(f"in {recipe.name}")
        raise
