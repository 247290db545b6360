"""`run` and `plan`, and what they report."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from volmorph import config
from volmorph.graph.outputs.job import versions
from volmorph.jobs.document import Document
from volmorph.jobs.one_run import Facts, plan_recipe, run_recipe
from volmorph.jobs.study import Announce, Study
from volmorph.storage.base.fingerprint import FORMAT, plain
from volmorph.storage.files.paths import StrPath
from volmorph.storage.publish.reports import ReportFile
from volmorph.warning import message_of, printable_errors, warn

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
        Values to set in it, such as ``{"inputs.scan": "other.zarr", "steps.smooth.sigma": 2}``.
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
        Each output's path and provenance, the thresholds found, and the passes with their timings. With
        `samples`, these are under ``"samples"`` by the name of each, and ``"outputs"`` has the joined tables.

    Raises
    ------
    ExceptionGroup
        If samples have failed, once all the others are done. Its `report` is what would have been returned.
    """
    with printable_errors(), _budget(memory), reporting(report) as facts:
        run_document(Document(recipe, overrides or {}), overwrite, facts)
    return facts


def plan(
    recipe: RecipeSource, overrides: Mapping[str, Any] | None = None, *, memory: int | str | None = None
) -> dict[str, Any]:
    """List the passes that `run` would take from the start, and what they need. Only metadata is read.

    The arguments are those of `run`. It raises `MemoryError` if the recipe cannot fit. With `samples`, the
    figures are totals, the passes are those of the largest, and faults are raised together, as by `run`.
    """
    facts: Facts = {"format": FORMAT}
    with printable_errors(), _budget(memory):
        if (document := Document(recipe, overrides or {})).samples is None:
            return facts | plan_recipe(document)
        Study(document, facts, True, lambda _: None).plan()
    return facts


def run_document(
    document: Document, overwrite: bool, facts: Facts, announce: Announce = lambda _: None
) -> None:
    if document.samples is None:
        run_recipe(document, overwrite, facts)
    else:
        Study(document, facts, overwrite, announce).run()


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
            facts |= {"status": "failed", "error": message_of(error)}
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


def _budget(memory: int | str | None) -> contextlib.AbstractContextManager[None]:
    return config.pinned({} if memory is None else {"memory": memory})
