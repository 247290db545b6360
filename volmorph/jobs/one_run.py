"""Runs or plans a recipe once, and gives the facts for a report."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from volmorph.graph.outputs.job import Job
from volmorph.graph.outputs.targets.table import TableTarget
from volmorph.graph.passes.run import Run
from volmorph.graph.resume.inputs import SourceChanged
from volmorph.jobs.cropping import Box, read_box
from volmorph.jobs.document import Document
from volmorph.jobs.joined import Joined
from volmorph.jobs.previews import Previews
from volmorph.jobs.recipe import Recipe
from volmorph.jobs.samples import Sample
from volmorph.storage.base.fingerprint import plain

Facts = dict[str, Any]


def run_recipe(
    document: Document,
    overwrite: bool,
    facts: Facts,
    sample: Sample | None = None,
    joined: Mapping[str, Joined] | None = None,
) -> None:
    """Run a recipe for one sample or none, draw its previews, and add how it went to `facts`.

    A mask's bounding box decides the shapes of later steps. So it is found first, by a job of its own, and
    the recipe is then built again.
    """
    boxes: dict[str, Box] = {}
    earlier: list[Job] = []
    while (recipe := Recipe(document, sample, joined, boxes)).box_tables:
        Previews(document, recipe, sample, overwrite)  # It checks them.
        mask, table = next(iter(recipe.box_tables.items()))
        with _naming(document):
            earlier.append(Job([table], True))
            earlier[-1].perform()
            boxes[mask] = read_box(table.path, mask)
    previews, job = Previews(document, recipe, sample, overwrite), recipe.job(overwrite)
    with _naming(document):
        job.side_results = previews.side_results()
        try:
            perform(job, list(recipe.outputs), facts, earlier)
        except (FileExistsError, BlockingIOError, SourceChanged):
            raise
        except Exception:
            if all(side.value is not None for side in job.side_results):
                raise
            # The fault may be a picture's, which must not cost the results. The job resumes without any.
            perform(recipe.job(overwrite), list(recipe.outputs), facts, [*earlier, job])
    if drawn := previews.publish(facts["found"]):
        facts["previews"] = drawn


def plan_recipe(
    document: Document, sample: Sample | None = None, joined: Mapping[str, Joined] | None = None
) -> Facts:
    recipe = Recipe(document, sample, joined)
    previews = Previews(document, recipe, sample, True)
    with _naming(document):
        jobs = [*(Job([table], True) for table in recipe.box_tables.values()), recipe.job(False)]
        jobs[-1].side_results = previews.side_results(from_the_start=True)
        runs = [job.plan() for job in jobs]
    notes = [f"the bounding box of {mask} is taken to be the whole volume" for mask in recipe.box_tables]
    notes = list(dict.fromkeys([*notes, *(note for run in runs for note in run.notes)]))
    return {**_costs(runs), "notes": notes, **({"previews": previews.planned()} if document.previews else {})}


def perform(job: Job, names: list[str], facts: Facts, earlier: Sequence[Job] = ()) -> None:
    """Run a job, and add to `facts` how it went, together with the `earlier` jobs that it has needed."""
    try:
        job.perform()
    finally:
        runs = [each.run for each in (*earlier, job) if each.run is not None]
        facts |= _costs(runs) if runs else {"passes": []}
        facts["warnings"] = job.warnings
    facts["outputs"] = {
        name: {
            "path": str(target.place),
            "was_current": target.was_current,
            "provenance": target.provenance(),
            **({"rows": target.rows} if isinstance(target, TableTarget) and not target.was_current else {}),
        }
        for name, target in zip(names, job.targets, strict=True)
    }
    made = [output["provenance"].get("found", {}) for output in facts["outputs"].values()]
    facts["found"] = {step: value for found in made for step, value in found.items()}


def _costs(runs: Sequence[Run]) -> Facts:
    passes = [entry for run in runs for entry in run.passes]
    return {
        "threads": runs[-1].workers.count,
        "budget": runs[-1].budget.total,
        "memory": max((entry.memory for entry in passes), default=0),
        "tasks": sum(entry.tasks for entry in passes),
        "bytes_read": sum(entry.bytes_read for entry in passes),
        "bytes_written": sum(s.bytes_written for entry in passes for s in entry.sinks if not s.to_scratch),
        "bytes_in_scratch": max(run.scratch_peak for run in runs),
        "passes": plain([asdict(entry) for entry in passes]),
    }


@contextlib.contextmanager
def _naming(document: Document) -> Iterator[None]:
    """Add the recipe's name to any error."""
    try:
        yield
    except Exception as error:
        error.add_note(f"in {document.name}")
        raise
