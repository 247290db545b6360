"""Each GPU row of the benchmarks. A wrong result fails; a missed target is reported."""

import importlib

import dask
import pytest

from benchmarks import FAMILIES, jobs
from benchmarks.data import SMALL
from benchmarks.measure import FIGURES, gpu_seconds, run_race
from benchmarks.morphology import local_step

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("peers")]


def rows():
    for name in FAMILIES:
        try:
            if name != "cliffs":
                for row in importlib.import_module(f"benchmarks.{name}").gpu():
                    yield pytest.param(*row, id=f"of_{name}-{row[0]}")
        except Exception as error:  # It becomes this family's result, and the others still run.
            yield pytest.param(name, error, id=f"of_{name}")


def reporting(record_property, work):
    FIGURES.clear()
    try:
        return work()
    finally:
        for figure in FIGURES:
            record_property("figure", figure)


def race(name, set_up, record_property):
    with dask.config.set(num_workers=1):
        absent = reporting(record_property, lambda: run_race(name, set_up(), gpu_seconds))
    if absent:
        pytest.skip(f"{absent} is not installed")


@pytest.mark.parametrize(("name", "set_up"), list(rows()))
def test_row(name, set_up, record_property):
    if isinstance(set_up, Exception):
        raise set_up
    race(name, set_up, record_property)


@pytest.mark.parametrize("job", [local_step], ids=["of_jobs"])
def test_job(job, tmp_path, record_property):
    reporting(record_property, lambda: job(tmp_path))


@pytest.mark.skipif(SMALL, reason="the job against dask-image has no small size")
@pytest.mark.parametrize("name", jobs.GPU, ids="of_jobs-{}".format)
def test_job_against_dask_image(name, tmp_path, record_property):
    importlib.import_module("dask_image")
    reporting(record_property, lambda: jobs.GPU[name](tmp_path))
