"""Which chunks an input had when a run began, so that one that is absent later is never read as zeros.

A format that stores a file for each chunk lists them for its fingerprint. Its source gives that listing to
a `Watch`, and reads with `read_present`, in which tensorstore itself fails if it finds no file. So no moment
lies between the check and the read, and the check costs no call to the file system.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
import operator
import re
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.cache import once_per_run
from volmorph.storage.base.source import ChunkCache, Source
from volmorph.storage.base.tensorstore import open_chunked, read_chunked
from volmorph.windows import Shape, Window, boxes, ceil_div, coarser, within

if TYPE_CHECKING:
    import tensorstore as ts

T = TypeVar("T")

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_MISSING = re.compile(r'stored at .*?local file "(.*)" is missing')


class ChunkAbsentError(OSError):
    """A chunk in the run's inventory has disappeared."""

    @classmethod
    def of(cls, chunk: object) -> ChunkAbsentError:
        return cls(
            f"the chunk {chunk} was there when the run began, and is absent now; run again once it is back"
        )


class Inventory:
    """The files of an array, as ranges of their numbers in C order. A full array has one range."""

    def __init__(
        self,
        shape: Shape,
        unit: Shape,
        names: Iterable[str],
        separator: str,
        prefix: str = "",
        order: int = 1,
        is_complete: bool = True,
    ) -> None:
        """Each file holds the shape `unit`. Its name is `prefix` and its indices, reversed if `order` is -1.

        The inventory is complete unless a reader may find chunks by other names, or in another place.
        """
        self.is_complete = is_complete
        self.unit, self._grid = unit, tuple(map(ceil_div, shape, unit))
        pattern = re.escape(separator).join([r"(?:0|[1-9][0-9]{0,17})"] * len(shape))
        found = re.findall(rf"(?m)^{re.escape(prefix)}({pattern})$", "\n".join(names))
        indices = np.fromstring(" ".join(found).replace(separator, " "), np.int64, sep=" ")
        indices = indices.reshape(-1, len(shape))[:, ::order]
        numbers = np.sort(self._numbers(indices[(indices < self._grid).all(axis=1)].T))
        self._edges = np.setxor1d(numbers, numbers + 1, assume_unique=True)
        """The start and the stop of each range, in turn."""
        self.opened: Any = None
        """What the source has opened for the run in this process."""

    def __getstate__(self) -> dict[str, Any]:
        lengths = zlib.compress(np.diff(self._edges, prepend=0).astype("<i8").tobytes(), 1)
        return vars(self) | {"_edges": lengths, "opened": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _edges=np.frombuffer(zlib.decompress(state["_edges"]), "<i8").cumsum())

    def has(self, indices: Any) -> Any:
        """Tell whether there was a file at these indices, of which each axis has one or an array."""
        return np.searchsorted(self._edges, self._numbers(indices), "right") % 2 == 1

    def within(self, window: Window) -> NDArray[np.bool_]:
        """Return a mask over the files that a window of voxels touches."""
        return np.asarray(self.has(np.ix_(*(np.arange(s.start, s.stop) for s in coarser(window, self.unit)))))

    @property
    def share(self) -> float:
        """The fraction of the array's files that exist."""
        return int(np.diff(self._edges)[::2].sum()) / max(math.prod(self._grid), 1)

    def without(self, indices: Any) -> Inventory:
        """Return a copy that lacks the files at these indices, of which each axis has an array."""
        fewer, numbers = copy.copy(self), np.unique(self._numbers(indices)[self.has(indices)])
        fewer._edges = np.setxor1d(self._edges, np.setxor1d(numbers, numbers + 1))
        return fewer

    def hull_within(self, window: Window) -> Window | None:
        """Return the least box of voxels that holds all the files which a window touches."""
        present, spans = self.within(window), []
        if not present.any():
            return None
        for axis, (span, n) in enumerate(zip(coarser(window, self.unit), self.unit, strict=True)):
            others = tuple(k for k in range(present.ndim) if k != axis)
            at = span.start + np.flatnonzero(present.any(axis=others))
            spans.append(slice(int(at[0]) * n, int(at[-1] + 1) * n))
        return tuple(spans)

    def _numbers(self, indices: Any) -> Any:
        number = 0
        for index, count in zip(indices, self._grid, strict=True):
            number = number * count + index
        return number


@dataclass(frozen=True)
class Gaps:
    """The files that a source has, and the value that it reads as where it has none."""

    inventory: Inventory
    fill: np.generic

    @classmethod
    def of(cls, source: Source) -> Gaps | None:
        """Return the gaps of a source, or None if it has all its files or no inventory."""
        inventory = source.inventory()
        return cls(inventory, source.fill_value()) if inventory and inventory.share < 1 else None


class Watcher:
    """A token for one run. The inventories taken for the run stay in force while the token lives."""

    @contextlib.contextmanager
    def taking_inventories(self) -> Iterator[None]:
        """Have each source whose fingerprint is taken keep an inventory, even one that another wraps."""
        token = _watcher.set(self)
        try:
            yield
        finally:
            _watcher.reset(token)


class Watch:
    """A source's inventory, while a run watches it. A pickled copy takes it along."""

    def __init__(self, sent: Inventory | None = None) -> None:
        self._sent = sent
        self._of_runs: weakref.WeakKeyDictionary[Watcher, Inventory] = weakref.WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return Watch, (self.inventory,)

    def offer(self, make: Callable[[], Inventory]) -> None:
        """Make the inventory, if a run is taking them."""
        if (watcher := _watcher.get()) is not None and watcher not in self._of_runs:
            self._of_runs[watcher] = make()

    @property
    def inventory(self) -> Inventory | None:
        """The inventory of the latest run, or else the one that came in a pickle."""
        return self._own() or self._sent

    @property
    def complete(self) -> Inventory | None:
        """The latest run's inventory, if it is complete. One from a pickle may be stale, and is ignored."""
        own = self._own()
        return own if own and own.is_complete else None

    def _own(self) -> Inventory | None:
        return next(filter(None, map(self._of, reversed(self._of_runs.keyrefs()))), None)

    def _of(self, run: weakref.ref[Watcher]) -> Inventory | None:
        return None if (watcher := run()) is None else self._of_runs[watcher]


def opened_for_run(
    cache: ChunkCache | None, key: str, inventory: Inventory | None, reopen: Callable[[], T]
) -> T:
    """Return what `reopen` gives: once for a run in each process, and outside a run for each read."""
    if cache is not None:
        return once_per_run(cache, key, reopen)
    if inventory is None:
        return reopen()
    opened: T = inventory.opened or reopen()
    inventory.opened = opened
    return opened


def open_strict(driver: str, folder: Path, cache: ChunkCache | None, **spec: Any) -> ts.TensorStore:
    """Open an array as `open_chunked` does, but such that reading a chunk that is not stored is an error."""
    return open_chunked(driver, folder, cache, fill_missing_data_reads=False, **spec)


def read_present(
    stores: tuple[ts.TensorStore, ts.TensorStore],
    present: NDArray[np.bool_],
    unit: Shape,
    window: Window,
    out: NDArray[Any],
    name: str,
) -> None:
    """Fill `out` from an array and its twin from `open_strict`. `present` marks the units that must exist.

    Many small requests are slow. So a window with absent units is read at once, and those that should exist
    and gave only the fill value are read again, strictly.
    """
    span = coarser(window, unit)
    edges = [
        [min(max(k * n, w.start), w.stop) for k in range(s.start, s.stop + 1)]
        for s, n, w in zip(span, unit, window, strict=True)
    ]
    doubted = present.copy()
    if not present.all():
        read_chunked(stores[0], window, out, name)
        fill = np.asarray(stores[0].fill_value if stores[0].fill_value is not None else 0, out.dtype)
        spans = [[slice(a - at[0], b - at[0]) for a, b in itertools.pairwise(at)] for at in edges]
        for index in map(tuple, np.argwhere(present).tolist()):
            doubted[index] = _is_all(out[tuple(map(operator.getitem, spans, index))], fill)
    for box in boxes(doubted):
        part = tuple(slice(at[b.start], at[b.stop]) for at, b in zip(edges, box, strict=True))
        try:
            read_chunked(stores[1], part, out[within(window, part)], name)
        except OSError as error:
            if missing := _MISSING.search(str(error)):
                raise ChunkAbsentError.of(missing[1]) from None
            raise


def _is_all(voxels: NDArray[Any], fill: NDArray[Any]) -> bool:
    def matches(some: NDArray[Any]) -> bool:
        return not some.any() if fill == 0 else bool((some == fill if fill == fill else some != some).all())

    return matches(voxels[(0,) * (voxels.ndim - 1)]) and matches(voxels)  # most data shows in the first row
