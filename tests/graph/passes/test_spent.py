import math
from unittest import mock

import pytest

import volmorph
from tests import recipes
from volmorph.graph.passes import loop

GREY = recipes.scan((32, 40, 48))


@pytest.fixture
def job(tmp_path):
    with volmorph.config.set(block_memory="200kB", scratch=str(tmp_path / "scratch")):
        yield recipes.set_up(tmp_path, GREY)


def stores_with_chunks(folder):
    return {str(path).partition("/c/")[0] for path in folder.glob("scratch/**/c/*/*/*")}


def test_scratch_is_freed_as_the_passes_go(job, tmp_path):
    seen, real = [], loop._run

    def run(*arguments):
        seen.append(stores_with_chunks(tmp_path))
        real(*arguments)

    with mock.patch.object(loop, "_run", run):
        volmorph.run(job)
    # The smoothed scan, the opened mask and the filled one follow one another.
    assert [len(each) for each in seen[:4]] == [0, 1, 1, 1]
    assert len(set.union(*seen[:4])) == 3
    recipes.assert_outputs(tmp_path / "out", recipes.by_scipy(GREY)[1])


def test_a_plan_counts_only_what_is_held_at_one_time(job):
    short = job.with_name("short.yaml")
    short.write_text("".join(line for line in job.read_text().splitlines(True) if "depth" not in line))
    assert volmorph.plan(short)["bytes_in_scratch"] == (2 + 1) * math.prod(GREY.shape)


@pytest.mark.parametrize("records", ["kept", "lost"])
def test_a_resumed_run_writes_freed_scratch_again_only_if_it_must(job, tmp_path, records):
    passes, real = [], loop._run

    def run(*arguments):
        if len(passes) == 3:
            raise KeyboardInterrupt
        passes.append(real(*arguments))

    with mock.patch.object(loop, "_run", run), pytest.raises(KeyboardInterrupt):
        volmorph.run(job)
    found = list(tmp_path.rglob("*.record"))
    for record in found * (records == "lost"):
        record.unlink()
    volmorph.run(job, report=tmp_path / "report.json")
    early = {"passes": recipes.report_in(tmp_path / "report.json")["passes"][:3]}
    assert found
    assert (recipes.tasks_done(early) == 0) == (records == "kept")
    recipes.assert_outputs(tmp_path / "out", recipes.by_scipy(GREY)[1])
