"""The ledger: for each card and job, what passed and failed, and the digests of the kernels it launched."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypedDict

from gpu_check.digests import ROOT, Sources
from gpu_check.parts import Job
from gpu_check.running import Check, Result

LEDGER = ROOT / "gpu_check" / "ledger.json"


class Entry(TypedDict):
    outcome: str
    time: str
    software: str
    passed: int
    failed: dict[str, str]
    """The reason for each test that failed."""
    not_run: dict[str, int]
    """The number of tests for each reason."""
    watches: list[str]
    watched: str
    """The digest of `watches`."""
    digests: dict[str, str]
    """Of each kernel file that any test launched."""
    proves: dict[str, list[str]]
    """The kernels of each file that a passing test launched."""
    doubts: dict[str, list[str]]
    """Those that a failing test launched."""
    figures: list[list[str]]


class Ledger:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.cards: dict[str, dict[str, Entry]] = {}

    def merge(self, path: Path) -> None:
        """Take in a saved ledger, but for the entries of test files that are gone."""
        try:
            saved = json.loads(path.read_bytes())
            entries = [(card, *item) for card, jobs in saved.items() for item in jobs.items()]
            is_ledger = all(entry.keys() == Entry.__required_keys__ for *_, entry in entries)
        except (ValueError, AttributeError):
            is_ledger = False
        if not is_ledger:
            raise ValueError(f"{path} is not a ledger of gpu-check")
        for card, name, entry in entries:
            if not name.startswith("tests: ") or (self.sources.root / name.partition(" ")[2]).exists():
                self._keep(card, name, entry)

    def record(self, job: Job, result: Result) -> None:
        """Enter a job's result, provided that each of its processes ran on the same real card."""
        names = {card["name"] for card in result.cards}
        if len(names) == 1 and all(card["is_real"] for card in result.cards) and not result.no_card:
            self._keep(names.pop(), job.name, entry_for(job, result, self.sources))

    def save(self, path: Path) -> None:
        """Write one line for each job, and replace the file whole."""

        def mapping(lines: Iterable[str], indent: str) -> str:
            return "{" + ",".join(f"\n{indent} {line}" for line in sorted(lines)) + f"\n{indent}}}"

        def text(value: Any) -> str:
            return json.dumps(value, ensure_ascii=False, sort_keys=True)

        cards = (
            f"{text(card)}: {mapping((f'{text(name)}: {text(entry)}' for name, entry in jobs.items()), ' ')}"
            for card, jobs in self.cards.items()
        )
        partial = path.with_suffix(".partial")
        partial.write_text(mapping(cards, "") + "\n", "utf-8")
        partial.replace(path)

    def entries(self, part: str | None = None) -> Iterator[tuple[str, str, Entry]]:
        """Yield the card, the job's name and the entry."""
        for card, jobs in sorted(self.cards.items()):
            for name, entry in sorted(jobs.items()):
                if part is None or name.startswith(f"{part}: "):
                    yield card, name, entry

    def is_current(self, entry: Entry) -> bool:
        """Whether all that the job launched or watches is as it was."""
        is_same = entry["digests"].items() <= self.sources.digests.items()
        return is_same and entry["watched"] == self.sources.digest_of(entry["watches"])

    def has_passed(self, job: Job, card: str) -> bool:
        entry = self.cards.get(card, {}).get(job.name)
        return entry is not None and entry["outcome"] == "passed" and self.is_current(entry)

    def in_order(self, jobs: Iterable[Job]) -> list[Job]:
        """Sort the least proven first: never tried, then failed or cut short, edited since, and passed."""

        def proof(job: Job) -> int:
            entries = [jobs[job.name] for jobs in self.cards.values() if job.name in jobs]
            return max(
                (1 if e["outcome"] != "passed" else 2 + self.is_current(e) for e in entries), default=0
            )

        return sorted(jobs, key=proof)

    def _keep(self, card: str, name: str, entry: Entry) -> None:
        """Prefer an entry for today's sources, then one that came to a verdict, and then the later."""
        jobs = self.cards.setdefault(card, {})
        jobs[name] = max(
            (entry, jobs.get(name, entry)),
            key=lambda e: (self.is_current(e), e["outcome"] in ("passed", "failed"), e["time"]),
        )


def entry_for(job: Job, result: Result, sources: Sources) -> Entry:
    def having(outcome: str) -> dict[str, Check]:
        return {name: check for name, check in result.checks.items() if check.outcome == outcome}

    def kernels(checks: dict[str, Check]) -> dict[str, list[str]]:
        # Some tests launch sources of their own.
        found = sorted({k for check in checks.values() for k in check.launched if k[0] in sources.kernels})
        return {file: [name for its, name in found if its == file] for file, _ in found}

    others = having("not run") | having("unfinished")
    return Entry(
        outcome=result.outcome,
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        software=result.cards[0]["software"] if result.cards else "",
        passed=len(having("passed")),
        failed={name: check.reason for name, check in having("failed").items()},
        not_run=dict(Counter(check.reason for check in others.values())),
        watches=list(job.watches),
        watched=sources.digest_of(job.watches),
        digests={file: sources.digests[file] for file in kernels(result.checks)},
        proves=kernels(having("passed")),
        doubts=kernels(having("failed")),
        figures=[row for c in result.checks.values() if c.outcome != "failed" for row in c.figures],
    )
