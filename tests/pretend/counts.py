"""Counts of what is asked of the pretend devices."""

import contextlib
import dataclasses
from typing import NamedTuple

from tests.pretend.faults import site

LAUNCHES = ("kernel", "cupy kernel", "graph", "fill", "copy")
BUS = ("upload", "download", "peer copy")


class Entry(NamedTuple):
    kind: str
    """One of `LAUNCHES` or `BUS`, or "wait", "malloc", "free", "pin" or "unpin"."""
    what: str
    """The name of a kernel, or "pinned" or "pageable" for a copy to or from the host."""
    nbytes: int
    device: int
    site: str


@dataclasses.dataclass
class Counts:
    log: list[Entry] = dataclasses.field(default_factory=list)

    def of(self, *kinds):
        return [entry for entry in self.log if entry.kind in kinds]

    @property
    def launches(self):
        """Our kernels, CuPy's, fills and copies within a device. The replay of a graph is one."""
        return len(self.of(*LAUNCHES))

    @property
    def waits(self):
        """How often the host waited for work that was not yet known to be done."""
        return len(self.of("wait"))

    @property
    def bus(self):
        """The bytes that went to the host, from it, and between devices."""
        return sum(entry.nbytes for entry in self.of(*BUS))

    @property
    def pool(self):
        """The most bytes by which the pools of device memory grew."""
        return self._peak("malloc", "free")

    @property
    def pinned(self):
        """The most bytes by which the host's page-locked memory grew."""
        return self._peak("pin", "unpin")

    @property
    def devices(self):
        """The devices on which anything was launched."""
        return {entry.device for entry in self.of(*LAUNCHES)}

    def _peak(self, take, give):
        held = peak = 0
        for entry in self.of(take, give):
            held += entry.nbytes if entry.kind == take else -entry.nbytes
            peak = max(peak, held)
        return peak

    def __str__(self):
        return "\n".join(
            f"{e.kind:12}{e.nbytes or '':>10}  GPU {e.device}  {e.site}  {e.what}" for e in self.log
        )


_open = {}


def count(kind, device, what="", nbytes=0):
    for counts in list(_open.values()):
        counts.log.append(Entry(kind, what, nbytes, device, site()))


@contextlib.contextmanager
def counting():
    """Count the work of all threads of this process."""
    counts = Counts()
    _open[id(counts)] = counts
    try:
        yield counts
    finally:
        del _open[id(counts)]
