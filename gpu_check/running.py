"""Runs a job in a process of its own, which may crash or hang, and reads what became of each test."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpu_check.card import Card
from gpu_check.digests import ROOT
from gpu_check.parts import Job, sanitizer_command
from gpu_check.recorder import JOURNAL, note_to, read_journal

_SUMMARY = re.compile(r"^=+ (?:ERROR|RACECHECK) SUMMARY: (\d+).*", re.MULTILINE)
_REFUSAL = re.compile(r"^=+ .*Device not supported", re.MULTILINE)
_TIME_IS_UP = "the time was up"


@dataclass
class Check:
    """What became of one test."""

    outcome: str = "unfinished"
    reason: str = _TIME_IS_UP
    launched: set[tuple[str, str]] = field(default_factory=set)
    figures: list[Any] = field(default_factory=list)


@dataclass
class Result:
    checks: dict[str, Check] = field(default_factory=dict)
    cards: list[Card] = field(default_factory=list)
    """The card as each of the job's processes saw it."""
    no_card: str = ""
    log: str = ""

    @property
    def outcome(self) -> str:
        found = {check.outcome for check in self.checks.values()}
        return next(
            (outcome for outcome in ("failed", "unfinished", "passed") if outcome in found), "not run"
        )


@dataclass
class Runner:
    patience: float
    """The seconds without any event after which a process counts as hung."""
    is_small: bool = False
    is_pretend: bool = False
    root: Path = ROOT
    stop: threading.Event = field(default_factory=threading.Event)

    def collect(self, paths: Sequence[str], deadline: float) -> Result:
        """Find the card, and the tests under `paths`, without running any."""
        with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
            command = self._pytest("--collect-only", "-qq", *paths)
            ending = self._process(command, Path(folder), deadline)
            result = _read(Path(folder))
        if not result.cards and not result.no_card:
            result.no_card = f"pytest did not get as far as the card: {ending}\n{result.log[-2000:]}"
        return result

    def run(self, job: Job, deadline: float) -> Result:
        prefix = sanitizer_command(job.sanitizer) if job.sanitizer else []
        if prefix is None:
            return Result({job.file: Check("not run", "compute-sanitizer is not installed")})
        command = [*prefix, *self._pytest("-k", job.keyword, job.file)]
        command += ["--first-cases"] if self.is_small and job.part == "tests" else []
        with tempfile.TemporaryDirectory(prefix="gpu-check-") as name:
            result = self._until_done(command, Path(name), job.file, deadline)
        if job.sanitizer:
            _heed_sanitizer(result, job.file)
        return result

    def _until_done(self, command: list[str], folder: Path, file: str, deadline: float) -> Result:
        """Start the process again after each test that ends it."""
        journal = folder / "journal"
        left = None
        while True:
            ending = self._process(command, folder, deadline)
            begun = [e for e in read_journal(journal) if e[0] in ("start", "end")]
            is_in_test = bool(begun) and begun[-1][0] == "start"
            if is_in_test and ending != _TIME_IS_UP:
                note_to(journal, "end", begun[-1][1], "failed", ending or "the process ended", [])
            result = _read(folder)
            before, left = left, [name for name, c in result.checks.items() if c.outcome == "unfinished"]
            if ending == _TIME_IS_UP:
                result.checks = result.checks or {file: Check()}
                return result
            if not left or left == before:
                if left or (ending and not is_in_test and result.outcome != "not run") or not result.checks:
                    result.checks[file] = Check("failed", f"outside any test, {ending or 'nothing ran'}")
                return result

    def _pytest(self, *arguments: str) -> list[str]:
        plugins = ["-p", "no:cacheprovider", "-p", "gpu_check.recorder"]
        options = ["-q", "-s", "--tb=short", "--no-summary", "--continue-on-collection-errors"]
        options += ["-m", "gpu and not slow" if self.is_small else "gpu"]
        return [sys.executable, "-m", "pytest", *plugins, *options, *arguments]

    def _process(self, command: list[str], folder: Path, deadline: float) -> str:
        """Run a command, and return why it ended if that was not pytest's own doing."""
        journal = folder / "journal"
        journal.touch()
        # A scheduler or settings of the user's must not decide where the checks run.
        unwanted = ("PYTEST_", "DASK_SCHEDULER", "DASK_VOLMORPH", "VOLMORPH_SMALL")
        environment = {key: value for key, value in os.environ.items() if not key.startswith(unwanted)}
        folders = [ROOT / "tests" / "pretend" / "on"] if self.is_pretend else []
        environment |= {
            JOURNAL: str(journal),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONPATH": os.pathsep.join(
                map(str, filter(None, [*folders, ROOT, os.environ.get("PYTHONPATH")]))
            ),
            "PYTHONUNBUFFERED": "1",
            "VOLMORPH_SMALL": "1" if self.is_small else "",
        }
        with (folder / "log").open("ab") as log:
            process = subprocess.Popen(
                [*command, f"--basetemp={folder / 'files'}"],
                cwd=self.root,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        try:
            return self._wait(process, journal, deadline)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with any workers that it has left behind
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)  # one that is stuck in the driver may never end

    def _wait(self, process: subprocess.Popen[bytes], journal: Path, deadline: float) -> str:
        size, changed = -1, 0.0
        while (code := process.poll()) is None:
            now = time.monotonic()
            if journal.stat().st_size != size:
                size, changed = journal.stat().st_size, now
            if now - changed > self.patience:
                return f"it hung for {self.patience:g} s"
            if now > deadline or self.stop.wait(0.05):
                return _TIME_IS_UP
        if code < 0:
            return f"it crashed: {signal.strsignal(-code)}"
        return "" if code in (0, 1, 2) else f"it ended with status {code}"


def _read(folder: Path) -> Result:
    result, current = Result(log=(folder / "log").read_text("utf-8", "replace")), Check()
    for kind, *values in read_journal(folder / "journal"):
        if kind == "card":
            result.cards.append(values[0])
        elif kind == "no card":
            result.no_card = values[0]
        elif kind == "tests":
            result.checks = {name: Check() for name in values[0]} | result.checks
        elif kind == "unloaded":
            result.checks[values[0]] = Check(*values[1:])
        elif kind == "start":
            current = result.checks[values[0]]
        elif kind == "launch":
            current.launched.add((values[0], values[1]))
        elif kind == "end":
            _, current.outcome, current.reason, current.figures = values
    return result


def _heed_sanitizer(result: Result, file: str) -> None:
    """Let the tests stand only if the sanitizer says, once they have all run, that it found nothing."""
    faults = [found[0].strip("= ") for found in _SUMMARY.finditer(result.log) if int(found[1])]
    if _REFUSAL.search(result.log):
        verdict = Check("not run", "compute-sanitizer does not support this device")
    elif faults:
        verdict = Check("failed", faults[0])
    elif result.outcome == "unfinished":
        verdict = Check()
    elif result.outcome == "failed":
        name, check = next(item for item in result.checks.items() if item[1].outcome == "failed")
        verdict = Check("failed", f"{name}: {check.reason}")
    elif not _SUMMARY.search(result.log):
        verdict = Check("not run", "compute-sanitizer gave no summary")
    else:
        return
    result.checks = {file: verdict}
