"""Reads YAML as plain data, within limits.

PyYAML only parses. Values are built here, so that no tag is ever acted on, each knows its line, and the
guesses of YAML 1.1 (`no` is false, `1e-3` is text, `1:30` is 90) do not apply.
"""

import codecs
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MOST_BYTES = 2**18
MOST_DEPTH = 16
MOST_VALUES = 100_000
"""The most values in a recipe, counting what an alias stands for each time that it is used."""

_WORDS = {"true": True, "false": False, "null": None, "none": None, "~": None, "": None}
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|\.?inf(inity)?|\.?nan)", re.IGNORECASE | re.ASCII)
_SLIPS = {
    r"\s*```": "is a Markdown fence, so remove it",
    r"\s*(//|/\*)": "looks like a comment, which must start with #",
    r"""[^#'"]*(:\s+\{(sample|name)\}\S|[{\[].*\{(sample|name)\})""": "needs quotes around its path",
    r"[^#]*\N{NO-BREAK SPACE}": "has a no-break space, so type a plain one there",
}
"""What pasted text often holds, and PyYAML's errors do not name."""


class Text(str):
    """A scalar as it was written. Whoever takes it knows whether it is a name, a path or a value."""

    line: int | None = None
    is_quoted = False

    def value(self) -> Any:
        if self.is_quoted:
            return str(self)
        if not _NUMBER.fullmatch(self):
            return _WORDS.get(self.lower(), str(self))
        if self.lstrip("+-").isdigit() and len(self) < 100:
            return int(self)
        return float(re.sub(r"\.(?=[in])", "", self.lower()))

    def argument(self) -> Any:
        """Return the value where no name or path is expected. A number, true or false may have quotes."""
        bare = Text(self.strip()).value()
        return bare if isinstance(bare, int | float) else self.value()


class Misread(ValueError):
    """A fault in a recipe, with its line if that is known."""

    def __init__(self, fault: str, line: int | None = None) -> None:
        super().__init__(fault)
        self.line = line


def load(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise Misread(f"it is over the limit of {MOST_BYTES // 1024} KiB; put large elements in .npy files")
    try:
        text = data.decode(
            "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
        )
    except UnicodeDecodeError as error:
        raise Misread(
            "it is not UTF-8; save it in that encoding", data.count(b"\n", 0, error.start) + 1
        ) from None
    return parse(text)


def parse(text: str) -> Any:
    """Read YAML as dicts, lists and `Text`. Return None if there is no document."""
    import yaml

    try:
        # Scanning is slow in deep brackets, so the depth is checked as each event comes.
        events: Iterator[Any] = (
            e for e in yaml.parse(text, _loader()) if not type(e).__name__.startswith(("Stream", "Doc"))
        )
        reader = _Reader(events)
        first = next(events, None)
        data = None if first is None else reader.node(first, 0)
        for extra in events:
            if getattr(extra, "value", None) != "":
                raise Misread("it holds more than one document", extra.start_mark.line + 1)
    except yaml.YAMLError as error:
        fault, mark = (
            getattr(error, "problem", None) or str(error).splitlines()[0],
            getattr(error, "problem_mark", None),
        )
        raise Misread(f"it is not YAML: {fault}{_advice(fault, text)}", mark and mark.line + 1) from None
    return data


@functools.cache
def _loader() -> Any:
    import yaml

    class Loader(yaml.SafeLoader):  # type: ignore[misc]
        def scan_to_next_token(self) -> None:
            """YAML allows a tab wherever it does not indent, as all through JSON. PyYAML allows none."""
            super().scan_to_next_token()
            while self.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
                self.forward()
                super().scan_to_next_token()

    return Loader


def _advice(fault: str, text: str) -> str:
    if "\\t" in fault:
        return "; indent with spaces"
    if "escape" in fault:
        return "; put a Windows path in single quotes"
    for number, line in enumerate(text.splitlines(), 1):
        for pattern, advice in _SLIPS.items():
            if re.match(pattern, line):
                return f"; line {number} {advice}"
    return ""


class _Reader:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events, self._count, self._deepest = events, 0, 0
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        """For each anchor: its value, how many values that holds, and how deep they are nested."""

    def node(self, event: Any, depth: int) -> Any:
        kind, line = type(event).__name__, event.start_mark.line + 1
        if kind == "AliasEvent":
            if event.anchor not in self._anchors:
                raise Misread(f"*{event.anchor} stands for nothing that comes before it", line)
            value, count, height = self._anchors[event.anchor]
            self._note(count, depth + height, line)
            return value
        if event.tag is not None:
            raise Misread(f"a recipe is plain data, and takes no tag such as {event.tag}", line)
        before, deepest, self._deepest = self._count, self._deepest, 0
        self._note(1, depth, line)
        if kind == "ScalarEvent":
            # JSON escapes a character beyond U+FFFF as two halves, which PyYAML leaves apart.
            value = Text(event.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass"))
            value.line, value.is_quoted = line, event.style is not None
        else:
            items = []
            while not type(inner := next(self._events)).__name__.endswith("EndEvent"):
                items.append(self.node(inner, depth + 1))
            value = items if kind == "SequenceStartEvent" else _mapping(items, line)
        if event.anchor is not None:
            self._anchors[event.anchor] = value, self._count - before, self._deepest - depth
        self._deepest = max(self._deepest, deepest)
        return value

    def _note(self, count: int, depth: int, line: int) -> None:
        self._count, self._deepest = self._count + count, max(self._deepest, depth)
        if depth > MOST_DEPTH:
            raise Misread(f"it is nested deeper than the limit of {MOST_DEPTH}", line)
        if self._count > MOST_VALUES:
            raise Misread(f"with its aliases expanded, it is over the limit of {MOST_VALUES:,} values", line)


def _mapping(items: list[Any], line: int) -> dict[Text, Any]:
    own: dict[Text, Any] = {}
    merged: dict[Text, Any] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, Text):
            raise Misread("a key must be a name, not a list or a mapping", line)
        if key in own:
            raise Misread(f"{str(key)!r} is given twice", key.line)
        if key != "<<":
            own[key] = value
            continue
        for other in value if isinstance(value, list) else [value]:
            if not isinstance(other, dict):
                raise Misread("<< takes a mapping, or a list of them", key.line)
            merged = other | merged
    return merged | own


def arguments(data: Any) -> Any:
    """Return the data with each `Text` turned into its `argument`."""
    if isinstance(data, dict):
        return {str(key): arguments(value) for key, value in data.items()}
    if isinstance(data, list):
        return [arguments(item) for item in data]
    return data.argument() if isinstance(data, Text) else data
