"""Files that were read and held just one value, which later passes can take for absent."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.inventory import Gaps
from volmorph.storage.base.source import Source
from volmorph.windows import Shape, Window, ceil_div

_MOST_VALUES = 16
"""The most values noted for a source. Labels give one for each large object, and only one is used."""


class Sighting(NamedTuple):
    """Some files of a source whose voxels all have one value, which is given as its bytes."""

    value: bytes
    indices: list[Shape]
    """The indices of the files in their grid."""


def sighted(voxels: NDArray[Any], window: Window, shape: Shape, unit: Shape) -> Iterator[Sighting]:
    """Yield the constant files among those that lie wholly in a window, grouped by their value."""
    if voxels.itemsize > 8:  # no integer has the bits of such a complex number
        return iter(())
    spans = [
        np.arange(ceil_div(s.start, u), ceil_div(n, u) if s.stop == n else s.stop // u)
        for s, n, u in zip(window, shape, unit, strict=True)
    ]
    firsts = [at * u - s.start for at, s, u in zip(spans, window, unit, strict=True)]
    lasts = [np.minimum(at + u, n) - 1 for at, n, u in zip(firsts, voxels.shape, unit, strict=True)]
    bits, found = voxels.view(f"u{voxels.itemsize}"), defaultdict(list)
    for at in np.argwhere(bits[np.ix_(*firsts)] == bits[np.ix_(*lasts)]).tolist():
        part = bits[
            tuple(slice(first[k], last[k] + 1) for k, first, last in zip(at, firsts, lasts, strict=True))
        ]
        value = part.flat[0]
        if all(some.min() == value == some.max() for some in (part[:1], part)):  # most data shows at once
            found[value.tobytes()].append(tuple(int(span[k]) for k, span in zip(at, spans, strict=True)))
    return (Sighting(*item) for item in found.items())


class Sightings:
    """The constant files that the passes of a run have found in its sources."""

    def __init__(self) -> None:
        self._seen: dict[Source, dict[bytes, list[NDArray[np.int64]]]] = defaultdict(dict)

    def add(self, source: Source, sighting: Sighting) -> None:
        seen = self._seen[source]
        if sighting.value in seen or len(seen) < _MOST_VALUES:
            seen.setdefault(sighting.value, []).append(np.array(sighting.indices, np.int64))

    def gaps(self, source: Source) -> Gaps | None:
        """Return the gaps, with the constant files of the fill value, or else of the commonest value."""
        gaps, seen, inventory = Gaps.of(source), self._seen.get(source), source.inventory()
        if not seen or inventory is None:
            return gaps
        value = gaps.fill.tobytes() if gaps else max(seen, key=lambda value: sum(map(len, seen[value])))
        if value not in seen:
            return gaps
        seen[value] = [indices := np.concatenate(seen[value])]
        return Gaps(inventory.without(indices.T), np.frombuffer(value, source.dtype)[0])
