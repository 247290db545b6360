"""An image that is stored as one 3-D dataset for each time and channel, as by Imaris and BigDataViewer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import CHANNEL, TIME, Axis, Calibration
from volmorph.storage.base.fingerprint import digest
from volmorph.storage.base.opening import allow, state_of
from volmorph.storage.base.source import Choice, ChunkCache, Source
from volmorph.windows import Shape, Window

NUMBERS = re.compile(r"(?:(?P<series>[0-9]{1,9})(?:/(?P<level>[0-9]{1,9}))?)?")
"""The path of a series and a level, or the empty path of the whole image."""


def pinned(match: re.Match[str], choice: Choice, place: Path, kind: str) -> dict[str, int]:
    """Return the numbers that a path inside an image gives, with the series and the level of the choice."""
    numbers = {key: int(text or 0) for key, text in match.groupdict().items() if text is not None}
    taken = {"series" if key == "setup" else key for key in numbers}
    free = [key for key in ("series", "level") if key not in taken]
    allow(choice, place / match[0], f"a part of {kind}" if match[0] else kind, "array", *free)
    return numbers | {key: number for key in free if (number := getattr(choice, key)) is not None}


class StackSource(Source):
    """Datasets along the axes t and c. Either axis is left out if its length is 1."""

    def __init__(
        self,
        place: Path,
        rows: Sequence[Mapping[str, Source]],
        space: Calibration,
        facts: dict[str, str],
        shape: Shape | None = None,
        time: Axis | None = None,
        header: Path | None = None,
    ) -> None:
        """Stack `rows`, which has for each time the channels' datasets by their names in the container.

        `shape` is the corner of each dataset that is not padding. `header` is a file that describes them.
        """
        self.place, self._header, self._rows = place, header, [list(row.values()) for row in rows]
        first_name, first = next(iter(rows[0].items()))
        for name, dataset in (item for row in rows for item in row.items()):
            if len(dataset.shape) != len(space.axes) or (dataset.shape, dataset.dtype) != (
                first.shape,
                first.dtype,
            ):
                raise ValueError(
                    f"{place} cannot be stacked: {first_name} is {first.shape} {first.dtype}, and {name} "
                    f"is {dataset.shape} {dataset.dtype}; open one by its path, as {place / name}"
                )
            dataset.calibration = None  # It would be sent to the workers once for each dataset.
        lengths = {time or Axis(TIME): len(rows), Axis(CHANNEL): len(rows[0])}
        batch = {axis: length for axis, length in lengths.items() if length > 1}
        shape = shape or first.shape
        self.shape, self.dtype, self.gridded = (*batch.values(), *shape), first.dtype, first.gridded
        self.chunks = (1,) * len(batch) + tuple(map(min, first.chunks, (max(n, 1) for n in shape)))
        self.calibration = replace(space, axes=(*batch, *space.axes))
        self._facts = {**first.describe(), **facts}
        if batch:
            self._facts.pop("array", None)

    def fingerprint(self) -> str | None:
        parts = [[dataset.fingerprint() for dataset in row] for row in self._rows]
        return digest([parts, self._header and state_of(self._header)])

    def describe(self) -> dict[str, str]:
        return {key: fact for key, fact in self._facts.items() if fact}

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        spans = iter(window)
        times, channels = (
            next(spans) if length > 1 else slice(0, 1) for length in (len(self._rows), len(self._rows[0]))
        )
        box = tuple(spans)
        datasets = [dataset for row in self._rows[times] for dataset in row[channels]]
        parts = np.reshape(out, (len(datasets), *out.shape[-len(box) :]), copy=False)
        for dataset, part in zip(datasets, parts, strict=True):
            dataset.read(box, part, cache)
