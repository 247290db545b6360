"""Work that needs passes, as generators.

An operator that needs a pass describes it as a `Sink`, and waits with ``result = yield from sink``. Nothing
runs by itself: the loop collects the sinks that all waiting work has yielded, so that the planner can join
them, and resumes the work as they are done.
"""

import contextlib
from collections.abc import Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from volmorph.graph.passes.sinks import Sink

T = TypeVar("T")

Passes = Generator[list["Sink[Any]"], None, T]
"""It yields the sinks that it waits for, again after each pass, and returns a `T` in the end."""


class Work(Generic[T]):
    """A generator of passes that has been started. Several others may wait for it, with ``yield from``."""

    value: T

    def __init__(self, passes: Passes[T], purpose: str | None = None, is_early: bool = False) -> None:
        """Its sinks and its errors are named by the `purpose`. Early work is done before any other."""
        self._passes: Passes[T] | None = passes
        self._purpose, self._is_early = purpose, is_early
        self._error: Exception | None = None

    def waits_for(self) -> list["Sink[Any]"]:
        """Go on as far as the passes so far allow. The list is empty once `value` is known."""
        if self._passes is None:
            return []
        if self._error is not None:
            raise self._error
        try:
            with blamed_on([self._purpose]):
                sinks = next(self._passes)
        except StopIteration as end:
            self._passes, self.value = None, end.value
            return []
        except Exception as error:
            self._error = error  # for the others that wait
            raise
        for sink in sinks:
            sink.purpose = sink.purpose or self._purpose
            sink.is_early |= self._is_early
        return sinks

    def __iter__(self) -> Passes[T]:
        while sinks := self.waits_for():
            yield sinks
        return self.value


def together(*passes: Iterable[list["Sink[Any]"]]) -> Passes[list[Any]]:
    """Wait for several sinks or generators at once, so that their passes can be joined."""
    started = [Work(iter(each)) for each in passes]  # type: ignore[arg-type, var-annotated]
    while sinks := [sink for work in started for sink in work.waits_for()]:
        yield sinks
    return [work.value for work in started]


@contextlib.contextmanager
def blamed_on(purposes: Iterable[str | None]) -> Iterator[None]:
    """Name the steps or outputs in an error that does not name one yet."""
    try:
        yield
    except Exception as error:
        names = " or ".join(map(repr, dict.fromkeys(filter(None, purposes))))
        if names and not getattr(error, "__notes__", None):
            error.add_note(f"in step {names}")
        raise
