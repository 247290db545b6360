import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import volmorph
from tests import cases, recipes
from volmorph.graph.reporting.progress import observed_by

# It dies at the file operation of a given number, in a child of its own so that it starts only once.
KILLED = """
import filelock, os
from volmorph.jobs.batch import reporting, versions

versions()
for number in range(999):
    if not (child := os.fork()):
        left = iter(range(number, -1, -1))
        def hook(event, arguments):
            if event.startswith(("open", "os.", "fcntl.")) and not next(left):
                os._exit(9)
        sys.addaudithook(hook)
        with reporting(f"killed/{number}/report.json"):
            pass
        os._exit(0)
    if not os.waitpid(child, 0)[1]:
        break
"""


@pytest.fixture(autouse=True)
def _beside_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases.stored(np.ones((8, 8), "u1"), (4, 4), "in.zarr")


def recipe(output):
    return {"inputs": {"a": "in.zarr"}, "steps": {"b": {"op": "invert"}}, "outputs": {"b": output}}


def as_a_pass_starts(action):
    def observer(*_):
        with observed_by(lambda *_: lambda _: None):
            action()
        return lambda _: None

    return observed_by(observer)


def test_two_threads_keep_two_budgets():
    both = threading.Barrier(2, timeout=60)
    seen = {}

    def run(size):
        def look():
            both.wait()
            seen[size] = volmorph.config.get("memory") >> 20
            both.wait()

        with as_a_pass_starts(look):
            return volmorph.run(recipe(f"{size}.zarr"), memory=f"{size}MiB")["budget"] >> 20

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, (500, 2000))) == [500, 2000]
    assert seen == {500: 500, 2000: 2000}
    assert volmorph.config.get("memory") is None


def test_a_budget_is_checked():
    with pytest.raises(ValueError, match="memory='much' is not valid"):
        volmorph.plan(recipe("out.zarr"), memory="much")


@pytest.mark.filterwarnings("error")
def test_a_refused_run_leaves_the_report_of_the_live_one_alone():
    seen = []

    def second_run():
        seen.append(Path("report.json").read_bytes())
        for report in "report.json", "own.json":
            with pytest.raises(BlockingIOError, match=r"out\.zarr is being written"):
                volmorph.run(recipe("out.zarr"), report=report)
        seen.append(Path("report.json").read_bytes())

    with as_a_pass_starts(second_run):
        volmorph.run(recipe("out.zarr"), report="report.json")
    assert seen[0] == seen[1]
    assert json.loads(seen[1])["status"] == "running"
    assert [recipes.report_in(Path(f"{name}.json"))["status"] for name in ("report", "own")] == [
        "done",
        "failed",
    ]
    assert sorted(os.listdir()) == ["in.zarr", "out.zarr", "own.json", "report.json"]


def test_other_work_goes_on_without_a_report_that_is_taken():
    def second_run():
        with pytest.warns(UserWarning, match="another run is reporting"):
            assert volmorph.run(recipe("other.zarr"), report="report.json")["status"] == "done"
        assert recipes.report_in(Path("report.json"))["status"] == "running"

    with as_a_pass_starts(second_run):
        volmorph.run(recipe("out.zarr"), report="report.json")
    assert Path("other.zarr").is_dir()


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_kill_while_a_report_is_written_is_tidied():
    recipes.finish(recipes.start(before=f"import sys{KILLED}sys.exit()"))
    assert list(Path("killed").rglob("*.draft"))
    for folder in Path("killed").iterdir():
        volmorph.run(recipe("out.zarr"), report=folder / "report.json")
        assert os.listdir(folder) == ["report.json"]
