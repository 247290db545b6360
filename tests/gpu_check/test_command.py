"""The command, its ledger and its tables, on a mock of a card and in a checkout of their own."""

import json
import signal
from functools import partial

import pytest

from gpu_check import __main__ as command
from gpu_check import tables
from gpu_check.card import Card
from gpu_check.digests import Sources
from gpu_check.ledger import LEDGER, Ledger
from gpu_check.running import Check, Result, Runner

SUMS, FLIP = "tests/test_sums.py", "tests/test_flip.py"


def passing(*launched):
    return Check("passed", "", set(launched))


class Bench:
    """Runs the command, and answers for its jobs."""

    def __init__(self, checkout, monkeypatch):
        self.checkout, self.ran = checkout, []
        self.card = Card(name="Mock", software="CUDA 13.0", memory=2**31, is_real=True)
        self.results = {
            SUMS: {"a": passing(("sums.cu", "add"), ("sums.cu", "scale"))},
            FLIP: {"a": passing(("flip.cu", "flip"), ("of_a_test.cu", "probe"))},
        }
        self.ledger, self.page = checkout / "ledger.json", checkout / "gpu.md"
        self.ledger.write_text("{}")
        self.page.write_text("Before\n<!-- Made by it -->\n<!-- End -->\nAfter\n")
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        monkeypatch.setattr(command, "Sources", partial(Sources, checkout))
        monkeypatch.setattr(command, "Runner", partial(Runner, root=checkout))
        for name, value in {
            "LEDGER": self.ledger,
            "PAGE": self.page,
            "_OWN_OUTPUT": checkout / "own",
        }.items():
            monkeypatch.setattr(command, name, value)
        monkeypatch.setattr(Runner, "collect", lambda *_: self.collect())
        monkeypatch.setattr(Runner, "run", lambda _, job, deadline: self.run(job))

    def collect(self):
        return Result({f"{file}::test": Check() for file in self.results}, [self.card])

    def run(self, job):
        self.ran.append(job.title)
        return Result(self.results.get(job.title, {"a": Check("not run", "absent")}), [self.card])

    def __call__(self, *words):
        self.ran.clear()
        return command.main(list(map(str, words)))

    def row(self, word):
        return next(line for line in self.page.read_text().splitlines() if f"`{word}`" in line)

    def edit(self, name):
        with next(self.checkout.rglob(name)).open("a") as file:
            file.write("\n")


@pytest.fixture
def check(checkout, monkeypatch):
    return Bench(checkout, monkeypatch)


def test_an_edited_kernel_is_unproven_until_it_has_run_again(check):
    assert check("tests") == 0
    assert check.row("sums.cu") == "| rows | `sums.cu` | Mock |  |"
    assert "2 passed" in check.row("tests")
    assert (check("tests"), check.ran) == (0, [])
    check.edit("types.cuh")
    assert check("--merge") == 0
    assert ("unproven" in check.row("sums.cu"), "unproven" in check.row("flip.cu")) == (True, False)
    assert "1 passed; the rest is outdated" in check.row("tests")
    assert (check("tests"), check.ran) == (0, [SUMS])
    assert "unproven" not in check.row("sums.cu")
    (check.checkout / FLIP).unlink()
    check("--merge")
    assert check.row("tests").endswith(": 1 passed |")


def test_a_kernel_counts_only_if_a_passing_test_launched_it(check):
    check.results[SUMS] = {
        "a": passing(("sums.cu", "add")),
        "b": Check("not run", "no", {("sums.cu", "scale")}),
    }
    check.results[FLIP]["b"] = Check("failed", "OSError: /home/ada/x.zarr", {("flip.cu", "flip")})
    assert check("tests", "sanitizer") == 1
    assert check.row("sums.cu") == "| rows | `sums.cu` | Mock, but for `scale` |  |"
    assert "fails" in check.row("flip.cu")
    assert check.row("sanitizer").endswith(": 3 not run |")
    assert "ada" not in check.ledger.read_text()


def test_the_sanitizers_and_the_figures_are_shown_while_they_hold(check):
    check.results["memcheck"] = check.results[FLIP]
    check.results["all"] = {"a": Check("passed", "", {("flip.cu", "flip")}, [["a | b", "2.00x", "", "1 ms"]])}
    check("sanitizer", "benchmarks")
    assert check.row("flip.cu").endswith("| memcheck |")
    assert r"| Mock | a \| b | 2.00x |" in check.page.read_text()
    check.edit("flip.py")
    check("--merge")
    assert "Mock" not in check.page.read_text().replace(check.row("sanitizer"), "")


@pytest.mark.parametrize(
    ("is_real", "flags", "code"), [(False, [], 1), (False, ["--small"], 0), (True, ["--small"], 0)]
)
def test_nothing_is_entered_from_a_stand_in_or_a_rehearsal(check, is_real, flags, code):
    check.card["is_real"] = is_real
    assert check("tests", *flags) == code
    assert [path.read_text() for path in check.checkout.rglob("ledger.json")] == ["{}"]


def test_nothing_is_entered_from_a_job_that_left_the_card_or_whose_kernel_was_edited(check, monkeypatch):
    def run(job):
        if job.title == SUMS:
            check.edit("sums.cu")
        return Result(check.results[job.title], [check.card | {"is_real": job.title == SUMS}])

    monkeypatch.setattr(check, "run", run)
    check("tests")
    assert json.loads(check.ledger.read_text()) == {}


def test_a_run_elsewhere_goes_on_from_a_ledger_and_is_merged(check, tmp_path):
    whole = check.results[FLIP]
    check.results[FLIP] = {"a": Check()}
    assert check("tests", "--output", tmp_path / "first") == 3
    assert check.ledger.read_text() == "{}"
    assert sorted(path.name for path in (tmp_path / "first").iterdir()) == [
        "ledger.json",
        "log.txt",
        "report.txt",
    ]
    check.results[FLIP] = whole
    assert check("tests", "--output", tmp_path / "second", "--resume", tmp_path / "first/ledger.json") == 0
    assert check.ran == [FLIP]
    assert check("--merge", tmp_path / "second/ledger.json", tmp_path / "first/ledger.json") == 0
    assert check.row("tests").endswith(": 2 passed |")


def test_the_least_proven_runs_first_and_each_card_is_proven_anew(check):
    check.results[FLIP] = {"a": Check("failed", "wrong")}
    check("tests")
    check.card["name"] = "Other"
    check("tests", "large")
    assert check.ran == ["all", FLIP, SUMS]
    assert "| Mock; Other |" in check.row("sums.cu")


def test_what_was_saved_survives_a_kill(check, monkeypatch):
    run = check.run
    monkeypatch.setattr(check, "run", lambda job: run(job) if job.title == SUMS else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        check("tests")
    monkeypatch.setattr(check, "run", run)
    assert (check("tests"), check.ran) == (0, [FLIP])


def test_no_job_starts_after_the_time_of_the_run_or_of_its_part(check, monkeypatch):
    assert (check("tests", "--minutes", 1e-9), check.ran) == (3, [])
    monkeypatch.setattr(command, "PART_SECONDS", 1e-6)
    assert (check("tests", "large"), check.ran) == (3, [SUMS, "all"])


@pytest.mark.parametrize("text", ["", "[]", '{"Mock": {"tests: a": {"outcome": "passed"}}}'])
def test_a_file_that_is_no_ledger_is_named(check, tmp_path, capsys, text):
    (tmp_path / "other.json").write_text(text)
    assert check("--merge", tmp_path / "other.json") == 1
    assert "other.json is not a ledger" in capsys.readouterr().err
    assert check.ledger.read_text() == "{}"


def test_the_docs_say_what_the_ledger_holds():
    ledger = Ledger(Sources())
    ledger.merge(LEDGER)
    page = tables.PAGE.read_text("utf-8")
    assert page == tables.with_tables(page, ledger), "run python -m gpu_check --merge"
