"""Watches the stored inputs of a run, so that nothing made from one that has changed is kept."""

from typing import Any

from volmorph import config
from volmorph.storage import Source
from volmorph.storage.base.inventory import Watcher
from volmorph.storage.base.rescale import RescaledSource
from volmorph.storage.formats.zarr.losses import report_loss
from volmorph.storage.formats.zarr.reader import ZarrSource


class SourceChanged(OSError):
    """What a run was reading changed under it, so none of its work can be trusted."""


class Inputs:
    """The inputs of one run. The fingerprint of each is taken once.

    From then until it is closed or dropped, reading a chunk that was there and is absent is an error.
    """

    def __init__(self) -> None:
        self._fingerprints: dict[Source, str | None] = {}
        self._stamps: dict[Source, Any] = {}
        self._watcher = Watcher()
        self._losses: dict[Source, str | None] = {}

    @property
    def warnings(self) -> list[str]:
        """Those that `check` has given."""
        return list(dict.fromkeys(filter(None, self._losses.values())))

    def check(self, source: Source) -> None:
        """Watch a source. If it has lost chunks since it was saved, warn or raise as the setting says."""
        if source not in self._losses:
            self.identity(source)
            stored = source
            while isinstance(stored, RescaledSource):
                stored = stored.stored
            loss = stored.loss() if isinstance(stored, ZarrSource) else None
            self._losses[source] = loss and report_loss(loss, config.get("missing_chunks"))

    def close(self) -> None:
        """End the watch over chunks, which their owner is free to delete once the run is over."""
        self._watcher = Watcher()

    def identity(self, source: Source) -> tuple[Any, ...] | None:
        """What tells a source from all others, and from itself once it has changed. None if nothing does."""
        if source not in self._fingerprints:
            with self._watcher.taking_inventories():
                self._fingerprints[source] = source.fingerprint()
            if self._fingerprints[source] and source.place:
                self._stamps[source] = source.stamp()
        seen = self._fingerprints[source]
        return (str(source.place), source.shape, source.dtype, seen) if seen else None

    def seen(self, source: Source) -> str | None:
        """Its fingerprint, if that was taken."""
        return self._fingerprints.get(source)

    def require_unchanged(self) -> None:
        for source, seen in self._fingerprints.items():
            if seen and source.fingerprint() != seen:
                raise SourceChanged(f"{source.place} changed during the run; nothing was published")

    def require_in_place(self) -> None:
        """A quick look at the inputs. While one is away, as between two mounts, its chunks read as zeros."""
        for source, seen in self._stamps.items():
            if source.stamp() != seen:
                raise OSError(f"{source.place} was moved or changed during the run; run again")
