"""Jobs whose tests fail, crash, hang or lack a package, in real processes and with no card."""

import math
import sys
import time

import psutil
import pytest

from gpu_check import parts
from gpu_check.parts import Job
from gpu_check.running import Runner

pytestmark = [pytest.mark.wide, pytest.mark.skipif(sys.platform != "linux", reason="gpu-check runs on Linux")]

HEAD = """
import os, subprocess, sys, time, pytest
from gpu_check.recorder import note
pytestmark = pytest.mark.gpu
"""
MIXED = """
def test_passes(record_property):
    note("launch", "sums.cu", "add")
    record_property("figure", ["row", "2x", "", ""])
def test_crashes():
    note("launch", "sums.cu", "scale")
    os.abort()
def test_fails():
    assert 1 == 2
def test_lacks_a_package():
    import an_absent_package
def test_lacks_a_module_of_ours():
    import volmorph.absent
def test_skips():
    pytest.skip("one GPU")
@pytest.fixture
def spoiled():
    yield
    raise OSError("late")
def test_fails_afterwards(spoiled):
    pass
"""
HANGING = """
def test_before():
    pass
def test_hangs():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    open("child", "w").write(str(child.pid))
    time.sleep(60)
def test_after():
    pass
"""


def run(folder, code, runner=None, deadline=math.inf, sanitizer=None):
    (folder / "job.py").write_text(HEAD + code)
    job = Job("tests", "job", "job.py", sanitizer=sanitizer)
    return (runner or Runner(60, root=folder)).run(job, deadline)


def outcomes(result):
    return {name.removeprefix("job.py::test_"): check.outcome for name, check in result.checks.items()}


def test_each_test_gets_its_own_outcome_and_a_crash_costs_only_one(tmp_path):
    result = run(tmp_path, MIXED)
    failed = ("crashes", "fails", "lacks_a_module_of_ours", "fails_afterwards")
    others = {"passes": "passed", "lacks_a_package": "not run", "skips": "not run"}
    assert outcomes(result) == dict.fromkeys(failed, "failed") | others
    passes, crashes, _, lacks, *_ = result.checks.values()
    assert (passes.launched, passes.figures) == ({("sums.cu", "add")}, [["row", "2x", "", ""]])
    assert (crashes.launched, crashes.reason) == ({("sums.cu", "scale")}, "it crashed: Aborted")
    assert lacks.reason == "an_absent_package is not installed"
    assert "assert 1 == 2" in result.log


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("import an_absent_package", "not run"),
        ("pytest.importorskip('an_absent_package')", "not run"),
        ("1 / 0", "failed"),
        ("os.abort()", "failed"),
        ("", "failed"),
        ("import atexit\natexit.register(os.abort)\ndef test_passes(): pass", "failed"),
    ],
)
def test_trouble_outside_the_tests_is_no_pass(tmp_path, code, outcome):
    assert run(tmp_path, code).outcome == outcome


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Impatient(Runner):
    """Waits long for a process to start, and little once the test that hangs has begun."""

    def __init__(self, root, is_stopped):
        super().__init__(60, root=root)
        self.is_stopped, self.child = is_stopped, None
        self.stop.wait = self.look

    def look(self, seconds):
        time.sleep(seconds)
        child = self.root / "child"
        is_hanging = child.exists() and bool(child.read_text())
        if is_hanging:
            self.child = psutil.Process(int(child.read_text()))
            child.unlink()
        is_hanging = self.child is not None and is_alive(self.child)
        self.patience = 0.01 if is_hanging and not self.is_stopped else 60
        return is_hanging and self.is_stopped


@pytest.mark.parametrize(("is_stopped", "rest"), [(False, ["failed", "passed"]), (True, ["unfinished"] * 2)])
def test_a_hang_or_a_stop_ends_the_process_and_its_children(tmp_path, is_stopped, rest):
    runner = Impatient(tmp_path, is_stopped)
    result = run(tmp_path, HANGING, runner)
    assert list(outcomes(result).values()) == ["passed", *rest]
    assert not any(map(is_alive, psutil.wait_procs([runner.child], 1)[1]))


def test_a_job_past_its_deadline_is_unfinished(tmp_path):
    assert run(tmp_path, "time.sleep(60)", deadline=time.monotonic()).outcome == "unfinished"


@pytest.mark.parametrize(
    ("says", "outcome"),
    [
        ("ERROR SUMMARY: 0 errors", "passed"),
        ("RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)", "passed"),
        ("RACECHECK SUMMARY: 2 hazards displayed (2 errors, 0 warnings)", "failed"),
        ("Error: Device not supported.\n========= ERROR SUMMARY: 1 error", "not run"),
        ("COMPUTE-SANITIZER", "not run"),
        (None, "not run"),
    ],
)
def test_only_the_sanitizers_own_word_is_a_pass(tmp_path, monkeypatch, says, outcome):
    monkeypatch.setattr(parts.shutil, "which", lambda *_, **__: says and str(tmp_path / "sanitizer"))
    (tmp_path / "sanitizer").write_text(f'#!/bin/sh\nshift 3\n"$@"\necho "========= {says}"\n')
    (tmp_path / "sanitizer").chmod(0o755)
    result = run(tmp_path, "def test_a(): note('launch', 'sums.cu', 'add')", sanitizer="memcheck")
    assert result.outcome == outcome
    assert any(check.launched for check in result.checks.values()) == (outcome == "passed")


def test_launches_on_the_harness_are_not_recorded(tmp_path):
    code = """
def test_erodes(monkeypatch):
    import numpy, volmorph
    from tests.harness import HostRuntime
    from volmorph.kernels.core.cuda import runtime
    monkeypatch.setattr(runtime, "_runtime", harness := HostRuntime())
    volmorph.grey_erosion(harness.upload(numpy.ones((4, 4, 16), "u2")), 3)
    assert harness.launched
"""
    (check,) = run(tmp_path, code).checks.values()
    assert (check.outcome, check.launched) == ("passed", set())
