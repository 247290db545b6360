"""A pytest plugin that appends what happens to a journal at once, so that a crash loses nothing.

Each line of the journal is a JSON list: the kind of event, and then its values.
"""

import functools
import json
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from gpu_check.card import current_card

JOURNAL = "VOLMORPH_JOURNAL"
"""The environment variable that holds the journal's path."""

launched: set[tuple[str, str]] = set()
"""The files and names of the kernels that this process has launched in the current test."""

_JOURNAL_PATH = Path(os.environ.get(JOURNAL, os.devnull))
_verdict: list[str] = []


def read_journal(path: Path) -> Iterator[list[Any]]:
    """Yield the events, but for a last one that was cut short."""
    yield from map(json.loads, path.read_text("utf-8").split("\n")[:-1])


def note_to(path: Path, *event: Any) -> None:
    with path.open("a", encoding="utf-8") as journal:
        journal.write(json.dumps(event) + "\n")


def note(*event: Any) -> None:
    note_to(_JOURNAL_PATH, *event)


@functools.cache
def watch_launches() -> None:
    """Note the kernels that this process launches through CuPy. The host harness does not come this way."""
    from volmorph.kernels.core.cuda.runtime import Runtime

    launch = Runtime.launch

    def noting(self: Runtime, kernel: Any, *args: Any, **kwargs: Any) -> None:
        launch(self, kernel, *args, **kwargs)
        key = kernel.file, kernel.name.partition("<")[0]
        if key not in launched and type(self) is Runtime and isinstance(self.xp, ModuleType):
            launched.add(key)
            note("launch", *key)

    Runtime.launch = noting


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--first-cases", action="store_true", help="run one case of each test function")


def pytest_collection_finish(session: pytest.Session) -> None:
    from volmorph.kernels.core.devices import CudaUnavailableError

    try:
        note("card", current_card())
    except CudaUnavailableError as error:
        note("no card", str(error))
    watch_launches()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Leave out the tests that an earlier process began."""
    if config.getoption("first_cases"):
        firsts = {item.nodeid.partition("[")[0]: item for item in reversed(items)}
        items[:] = reversed(firsts.values())
    note("tests", [item.nodeid for item in items])
    begun = {event[1] for event in read_journal(_JOURNAL_PATH) if event[0] == "start"}
    items[:] = [item for item in items if item.nodeid not in begun]


def pytest_runtest_logstart(nodeid: str) -> None:
    launched.clear()
    _verdict[:] = "passed", ""
    note("start", nodeid)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, Any, Any]:
    """Wait for the card, so that a kernel's fault fails the test that launched it."""
    result = yield
    _synchronize()
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: Any) -> Generator[None, Any, Any]:
    report = yield
    if call.excinfo and _verdict[0] != "failed":
        _verdict[:] = _judge(call.excinfo.value) if report.failed else ("not run", str(call.excinfo.value))
    if report.failed:
        print(f"\n{item.nodeid}\n{report.longreprtext}", flush=True)  # pytest's own summary may never come
    if call.when == "teardown":
        note("end", item.nodeid, *_verdict, [value for _, value in item.user_properties])
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, Any]:
    """End the process once a fault has broken its CUDA context, which would fail every later test."""
    result = yield
    if _verdict[0] == "failed":
        try:
            _synchronize()
        except RuntimeError:
            item.session.shouldstop = "the CUDA context is broken"
    return result


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    report = yield
    if report.skipped:
        note("unloaded", collector.nodeid, "not run", report.longrepr[2].removeprefix("Skipped: "))
    return report


def pytest_exception_interact(node: Any, call: Any, report: Any) -> None:
    if report.when == "collect":
        error = call.excinfo.value
        note("unloaded", node.nodeid, *_judge(error.__cause__ or error))


def _judge(error: BaseException) -> tuple[str, str]:
    """Return the outcome and its reason. An absent package is no failure, unless it is the project's own."""
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        return "not run", f"{error.name} is not installed"
    return "failed", f"{type(error).__name__}: {error}".splitlines()[0][:200]


def _synchronize() -> None:
    if launched:
        import cupy

        cupy.cuda.runtime.deviceSynchronize()
