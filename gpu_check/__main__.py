"""Runs the checks that need a card, the least proven first, and enters what passes in the ledger.

It exits with 0 if all passed that can run here, 1 after a failure or an error, and 3 if the time ran out.
"""

import argparse
import io
import math
import signal
import sys
import time
from pathlib import Path

from gpu_check.digests import ROOT, Sources
from gpu_check.ledger import LEDGER, Ledger
from gpu_check.parts import PARTS
from gpu_check.running import Runner
from gpu_check.session import PART_SECONDS, Session, default_processes
from gpu_check.tables import PAGE, with_tables

_OWN_OUTPUT = ROOT / "gpu-check-results"


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    try:
        ledger = Ledger(Sources())
        for path in (LEDGER, *options.resume, *(options.merge or [])):
            ledger.merge(path)
        if options.merge is None:
            return _check(options, ledger)
        _publish(ledger)
    except (OSError, ValueError, RuntimeError) as error:
        print(f"gpu-check: {error}", file=sys.stderr)
        return 1
    return 0


def _check(options: argparse.Namespace, ledger: Ledger) -> int:
    deadline, output = time.monotonic() + 60 * options.minutes, options.output or _OWN_OUTPUT
    runner = Runner(options.patience, options.small or options.pretend, options.pretend)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: runner.stop.set())
    output.mkdir(parents=True, exist_ok=True)
    if options.output is None:
        (output / ".gitignore").write_text("*\n")
    if (output / "ledger.json").exists():
        ledger.merge(output / "ledger.json")
    session = Session(runner, ledger, output, deadline, math.inf if runner.is_pretend else PART_SECONDS)
    card, jobs = session.discover(list(dict.fromkeys(options.parts or PARTS)))
    if not card["is_real"] and not runner.is_small:
        raise RuntimeError(f"NVIDIA's driver does not know the card {card['name']!r}; rehearse with --small")
    is_anew = options.again or runner.is_small
    left = ledger.in_order(job for job in jobs if is_anew or not ledger.has_passed(job, card["name"]))
    session.say(f"{card['name']}, {card['software']}: {len(left)} of {len(jobs)} jobs to run")
    session.run(left, options.processes or default_processes(card))
    is_whole = session.summarise(jobs, left)
    if options.output is None and not runner.is_small:
        _publish(ledger)
    return 1 if any(entry["failed"] for entry in session.finished.values()) else 0 if is_whole else 3


def _publish(ledger: Ledger) -> None:
    page = with_tables(PAGE.read_text("utf-8"), ledger)
    ledger.save(LEDGER)
    PAGE.write_text(page, "utf-8")
    print(f"{LEDGER.name} and {PAGE.name} are up to date.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m gpu_check", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    add("--minutes", type=_positive, default=math.inf, help="stop and save after this time")
    add("--output", type=Path, metavar="FOLDER", help="write the results there, and leave the checkout alone")
    add("--resume", type=Path, action="append", default=[], metavar="LEDGER", help="go on from this one too")
    add("--again", action="store_true", help="also run what has passed on this card")
    add("--processes", type=_count, metavar="N", help="jobs at a time; by default one for each core")
    add(
        "--patience",
        type=_positive,
        default=240,
        metavar="SECONDS",
        help="after which a silent test has hung",
    )
    add("--small", action="store_true", help="rehearse on small inputs, and enter nothing")
    add("--pretend", action="store_true", help="rehearse on the pretend devices")
    add(
        "--merge",
        type=Path,
        nargs="*",
        metavar="LEDGER",
        help="only take these in, and remake the docs' tables",
    )
    return parser


def _positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"{text} is not above 0")
    return float(text)


def _count(text: str) -> int:
    _positive(text)
    return int(text)


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(main())
