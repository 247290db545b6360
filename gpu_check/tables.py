"""Makes the tables of docs/gpu.md from the ledger."""

import re
from collections.abc import Iterable, Iterator, Sequence

from gpu_check.digests import ROOT
from gpu_check.ledger import Entry, Ledger
from gpu_check.parts import PARTS, SANITIZERS

PAGE = ROOT / "docs" / "gpu.md"
_GENERATED = re.compile(r"(<!-- Made by .*? -->\n).*?(<!-- End -->)", re.DOTALL)


def with_tables(page: str, ledger: Ledger) -> str:
    """Return the page's text with its tables made anew."""
    tables = [
        _table(["family", "file", "in passing checks on", "clean under"], _kernel_rows(ledger)),
        _table(["part", "checks", "result"], _part_rows(ledger)),
    ]
    if figures := list(_figure_rows(ledger)):
        tables.append(_table(["card", "work", "ratio", "target", "times"], figures))
    text, count = _GENERATED.subn(lambda found: "\n".join([found[1], *tables, found[2]]), page)
    if count != 1:
        raise ValueError(f"{PAGE} has lost the two comments between which its tables go")
    return text


def kernel_status(ledger: Ledger, file: str) -> str:
    """Say on which cards passing checks have launched a file's kernels as they are today."""
    said = []
    for card in sorted(ledger.cards):
        entries = _with_today(ledger, file, ledger.cards[card].values())
        if any(file in entry["doubts"] for entry in entries):
            said.append(f"**a check that launches it fails** on {card}")
        elif proven := _proven(file, entries):
            said.append(card + _exceptions(ledger, file, proven))
    return "; ".join(said) or "unproven"


def _kernel_rows(ledger: Ledger) -> Iterator[Sequence[str]]:
    for file in ledger.sources.kernels:
        tools = []
        for tool in SANITIZERS:
            runs = (entry for _, name, entry in ledger.entries() if name == f"sanitizer: {tool}")
            if proven := _proven(file, _with_today(ledger, file, runs)):
                tools.append(tool + _exceptions(ledger, file, proven))
        yield ledger.sources.family(file), f"`{file}`", kernel_status(ledger, file), "; ".join(tools)


def _part_rows(ledger: Ledger) -> Iterator[Sequence[str]]:
    for name, part in PARTS.items():
        said = []
        for card in sorted(ledger.cards):
            entries = [entry for its, _, entry in ledger.entries(name) if its == card]
            if current := [entry for entry in entries if ledger.is_current(entry)]:
                rest = "; the rest is outdated" if len(current) < len(entries) else ""
                last = max(current, key=lambda entry: entry["time"])
                said.append(f"{card} ({last['software']}), {last['time'][:10]}: {tally(current)}{rest}")
        yield f"`{name}`", part.title, ". ".join(said) or "unproven"


def _figure_rows(ledger: Ledger) -> Iterator[Sequence[str]]:
    """Yield every benchmark row, and the cliffs that miss their target."""
    for part in ("benchmarks", "cliffs"):
        for card, _, entry in ledger.entries(part):
            for row in entry["figures"] if ledger.is_current(entry) else []:
                if part == "benchmarks" or "MISSED" in row[2]:
                    yield card, *row


def tally(entries: Sequence[Entry]) -> str:
    counts = {
        "passed": sum(entry["passed"] for entry in entries),
        "FAILED": sum(len(entry["failed"]) for entry in entries),
        "not run": sum(sum(entry["not_run"].values()) for entry in entries),
    }
    return ", ".join(f"{count} {word}" for word, count in counts.items() if count)


def _with_today(ledger: Ledger, file: str, entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry["digests"].get(file) == ledger.sources.digests[file]]


def _proven(file: str, entries: Iterable[Entry]) -> set[str]:
    return {name for entry in entries for name in entry["proves"].get(file, [])}


def _exceptions(ledger: Ledger, file: str, proven: set[str]) -> str:
    missing = [f"`{name}`" for name in ledger.sources.kernels[file] if name not in proven]
    return f", but for {', '.join(missing)}" if missing else ""


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [
        "| " + " | ".join(re.sub(r"([|<])", r"\\\1", cell) for cell in row) + " |" for row in (titles, *rows)
    ]
    return "\n".join([lines[0], "|---" * len(titles) + "|", *lines[1:], ""])
