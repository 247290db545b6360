"""One run of the check: finds the jobs, runs those that are left, and saves after each."""

import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from gpu_check.card import Card
from gpu_check.digests import Sources
from gpu_check.ledger import Entry, Ledger, entry_for
from gpu_check.parts import PARTS, Job, jobs_of
from gpu_check.running import Result, Runner
from gpu_check.tables import kernel_status, tally
from volmorph.warning import printable

PART_SECONDS = 9 * 60
_LOG_CHARACTERS = 100_000
"""The most that is kept of one job's output."""
_MENTIONS_GPU = re.compile(r"mark\.gpu|^def test.*\b(backend|cupy)\b", re.MULTILINE)


@dataclass
class Session:
    runner: Runner
    ledger: Ledger
    output: Path
    deadline: float
    part_seconds: float = PART_SECONDS
    finished: dict[Job, Entry] = field(default_factory=dict)

    def discover(self, parts: Sequence[str]) -> tuple[Card, list[Job]]:
        """Return the card, and the jobs of some parts."""
        paths = ["gpu_check/checks/benchmarks.py", *(["tests"] if "tests" in parts else [])]
        found = self.runner.collect(paths, self.deadline)
        if found.no_card:
            raise RuntimeError(found.no_card)
        files = []
        for name, check in found.checks.items():
            path = self.runner.root / name.partition("::")[0]
            # Of a file that does not load, only the text tells whether it has tests for a GPU.
            if (
                check.outcome == "unfinished"
                or path.is_dir()
                or _MENTIONS_GPU.search(path.read_text("utf-8"))
            ):
                files.append(name.partition("::")[0])
        tests = [file for file, _ in Counter(files).most_common() if file.startswith("tests")]
        families = dict.fromkeys(re.findall(r"\[of_(\w+)", " ".join(found.checks))) or ["all"]
        return found.cards[0], [job for part in parts for job in jobs_of(part, tests, list(families))]

    def run(self, jobs: Sequence[Job], processes: int) -> None:
        """Run jobs in order, several at a time, until their part's time or the whole run's is up."""
        running: dict[Future[Result], tuple[Job, float]] = {}
        spent = dict.fromkeys(PARTS, 0.0)

        def collect_one() -> None:
            started = time.monotonic()
            done, _ = wait(running, return_when=FIRST_COMPLETED)
            for part in {job.part for job, _ in running.values()}:
                spent[part] += time.monotonic() - started
            for future in done:
                self._finish(*running.pop(future), future.result())

        def is_alone(job: Job) -> bool:
            return PARTS[job.part].is_alone and not self.runner.is_small

        with ThreadPoolExecutor(processes) as pool:
            for job in jobs:
                while running and (len(running) == processes or is_alone(job)):
                    collect_one()
                now = time.monotonic()
                deadline = min(self.deadline, now + self.part_seconds - spent[job.part])
                if now < deadline and not self.runner.stop.is_set():
                    running[pool.submit(self.runner.run, job, deadline)] = job, now
                    if is_alone(job):
                        collect_one()
            while running:
                collect_one()

    def summarise(self, jobs: Sequence[Job], left: Sequence[Job]) -> bool:
        """Report each part and the kernels. Return whether every job that was left came to its end."""
        is_whole = True
        self.say("")
        for part in dict.fromkeys(job.part for job in jobs):
            its = [job for job in jobs if job.part == part]
            ran = [self.finished[job] for job in its if job in self.finished]
            earlier = sum(job not in left for job in its)
            unfinished = len(its) - earlier - sum(entry["outcome"] != "unfinished" for entry in ran)
            counts = {"had passed before": earlier, "are left for another run": unfinished}
            notes = [f"{count} of {len(its)} jobs {words}" for words, count in counts.items() if count]
            missed = sum("MISSED" in row[2] for entry in ran for row in entry["figures"])
            notes += [f"{missed} rows miss their targets"] if missed and not self.runner.is_small else []
            self.say(f"{part + ':':12}{'; '.join(filter(None, [tally(ran), *notes]))}")
            is_whole &= not unfinished
        if self.runner.is_small:
            launched = {file for entry in self.finished.values() for file in entry["proves"]}
            self.say(
                f"Passing checks launched {len(launched)} of {len(self.ledger.sources.kernels)} kernel files."
            )
            self.say("This was a rehearsal, so nothing is entered in the ledger.")
        else:
            for file in self.ledger.sources.kernels:
                self.say(f"{file:20}{kernel_status(self.ledger, file)}")
        return is_whole

    def say(self, line: str) -> None:
        """Print a line, and add it to the report."""
        line = printable(line)
        with (self.output / "report.txt").open("a", encoding="utf-8") as report:
            print(line, file=report)
        print(line, flush=True)

    def _finish(self, job: Job, started: float, result: Result) -> None:
        for check in result.checks.values():
            check.reason = _without_paths(check.reason, self.runner.root)
        self.finished[job] = entry = entry_for(job, result, self.ledger.sources)
        if not self.runner.is_small:
            if Ledger(Sources(self.ledger.sources.root)).is_current(entry):
                self.ledger.record(job, result)
            else:
                self.say(f"{job.name} is not entered, as its sources were edited during the run")
            self.ledger.save(self.output / "ledger.json")
        with (self.output / "log.txt").open("a", encoding="utf-8") as log:
            print(f"==== {job.name}\n{result.log[:_LOG_CHARACTERS]}", file=log)
        self.say(f"{job.name}: {tally([entry])} in {time.monotonic() - started:.0f} s")
        for name, reason in list(entry["failed"].items())[:10]:
            self.say(f"  FAILED {name}: {reason}")
        for reason, count in entry["not_run"].items():
            self.say(f"  not run ({count}): {reason}")
        for name, value, goal, detail in [] if self.runner.is_small else entry["figures"]:
            self.say(f"  {name}: " + ", ".join(filter(None, [value, goal, detail])))


def default_processes(card: Card) -> int:
    """Return how many jobs may share the machine: each takes a core, and up to 2 GiB of the card."""
    return max(min(len(os.sched_getaffinity(0)), card["memory"] // 2**31), 1)


def _without_paths(text: str, root: Path) -> str:
    """Keep only the last name of each absolute path, since the ledger is published."""
    return re.sub(r"(?<![\w.])/(?:[^/\s'\"]+/)+", "", text.replace(f"{root}/", ""))
