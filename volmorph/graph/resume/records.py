"""The records of a pass: which blocks are done, and what they gave. See docs/architecture.md.

Only the client writes them, after the work is safely stored. A record that is lost or damaged costs its
blocks being done again, and nothing else.
"""

import contextlib
import errno
import io
import json
import pickle
import secrets
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from volmorph.graph.resume.safe_pickle import pickled, unpickled
from volmorph.storage.base.fingerprint import FORMAT
from volmorph.storage.files.places import Place, files, put, read
from volmorph.windows import Window

Entry = tuple[list[Window], Any]
"""Some blocks, and their result."""

_PATIENCE = 20
"""Entries are written in batches, so that writing takes no more than one part in so many of the time."""


class Records:
    """The checkpoint of one sink: a folder of small files, each of which lists some finished blocks."""

    def __init__(self, folder: Place | None, check: Callable[[], None] = lambda: None) -> None:
        """Without a folder, nothing is recorded. Nor is anything if `check`, which comes first, raises."""
        self._folder, self._check = folder, check
        self._names = sorted(name for name in files(folder) if name.endswith(".record")) if folder else []
        self._count = len(self._names)
        self._waiting: list[Entry] = []
        self._due = 0.0

    @property
    def are_kept(self) -> bool:
        return self._folder is not None

    def __enter__(self) -> "Records":
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        with contextlib.suppress(OSError) if kind else contextlib.nullcontext():
            self.flush()

    def earlier(self) -> Iterator[Entry]:
        """Each entry of earlier runs, in order."""
        if self._folder is not None:
            for name in self._names:
                try:
                    data = read(self._folder / name)
                except OSError as error:
                    if error.errno != errno.EIO:  # a bad sector
                        raise
                    continue
                yield from _decoded(data or b"")

    def add(self, windows: list[Window], result: Any = None) -> None:
        if self._folder is not None:
            # Pickled at once, as a solver may change what it is given.
            self._waiting.append((windows, None if result is None else pickled(result)))
            if time.monotonic() >= self._due:
                self.flush()

    def flush(self) -> None:
        if self._folder is None or not self._waiting:
            return
        started, entries = time.monotonic(), []
        self._check()
        for windows, result in self._waiting:
            entries.append(
                {"blocks": [[[s.start, s.stop] for s in w] for w in windows], "bytes": len(result or b"")}
            )
        body = b"".join(
            [json.dumps(entries).encode(), b"\n", *(result or b"" for _, result in self._waiting)]
        )
        head = json.dumps({"format": FORMAT, "crc32": zlib.crc32(body)}).encode()
        put(self._folder / f"{self._count:09}-{secrets.token_hex(4)}.record", head + b"\n" + body)
        self._count, self._waiting = self._count + 1, []
        self._due = time.monotonic() + min(_PATIENCE * (time.monotonic() - started), 10)


def _decoded(data: bytes) -> list[Entry]:
    head, _, body = data.partition(b"\n")
    try:
        if json.loads(head) != {"format": FORMAT, "crc32": zlib.crc32(body)}:
            return []
        stream = io.BytesIO(body)
        return [
            (
                [tuple(slice(*span) for span in block) for block in entry["blocks"]],
                unpickled(stream.read(entry["bytes"])) if entry["bytes"] else None,
            )
            for entry in json.loads(stream.readline())
        ]
    except (ValueError, pickle.UnpicklingError):
        return []
