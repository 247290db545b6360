"""How the tasks of a pass read each source, and share its cache out among them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from volmorph.graph.nodes.constants import EmptySpace
from volmorph.graph.nodes.evaluate import schedule
from volmorph.graph.nodes.nodes import Node, Stored
from volmorph.storage import ChunkCache, Source
from volmorph.storage.base.cache import once_per_run
from volmorph.storage.base.rims import RimCache, RimPlan
from volmorph.storage.base.sightings import Sighting, sighted
from volmorph.windows import Shape, Window, ceil_div, hull


@dataclass(frozen=True)
class Reading:
    """Blocks of whole chunks need no cache, and those with a thin halo one of rims. Others share `cache`."""

    cache: ChunkCache
    aligned: Mapping[Node, tuple[int, RimPlan]]
    """The steps that read whole chunks, perhaps with a halo. Those of one source have the same number."""
    empty: EmptySpace | None
    listed: Sequence[tuple[Stored, Shape]]
    """The steps whose files are listed, each with the shape of a file."""
    seen: list[tuple[int, Sighting]] | None = None
    """A task's own copy collects here the constant files that it reads, by the step's place in `listed`."""

    @classmethod
    def of(
        cls, root: Node, block: Shape, cache: ChunkCache, threads: int, empty: EmptySpace | None
    ) -> "Reading":
        halos = _halos(root, block)
        share = cache.size // max(sum(halo is None or any(halo) for halo, _ in halos.values()), 1)
        aligned: dict[Node, tuple[int, RimPlan]] = {}
        for number, (source, (halo, steps)) in enumerate(halos.items()):
            if halo is not None and (not any(halo) or RimPlan(block, halo, share, threads).suits(source)):
                aligned |= dict.fromkeys(steps, (number, RimPlan(block, halo, share, threads)))
                cache = replace(cache, size=cache.size - share * any(halo))
        inventories = [(step, source.inventory()) for source, (_, steps) in halos.items() for step in steps]
        return cls(cache, aligned, empty, [(step, each.unit) for step, each in inventories if each])

    def __call__(self, step: Stored, window: Window, out: NDArray[Any]) -> None:
        self._read(step, window, out)
        for number, (listed, unit) in enumerate(self.listed):
            if listed is step and self.seen is not None:
                self.seen.extend((number, each) for each in sighted(out, window, step.shape, unit))

    def _read(self, step: Stored, window: Window, out: NDArray[Any]) -> None:
        if step not in self.aligned:
            return step.source.read(window, out, self.cache)
        (number, plan), uncached = self.aligned[step], replace(self.cache, size=0)
        if not any(plan.halo):
            return step.source.read(window, out, uncached)
        gaps = self.empty.gaps.get(step) if self.empty else None

        def decode(chunk: Window, voxels: NDArray[Any]) -> None:
            step.source.read(chunk, voxels, uncached)

        rims = once_per_run(self.cache, ("rims", number), lambda: RimCache(step.source, plan, gaps))
        return rims.read(window, out, decode)


def _halos(root: Node, block: Shape) -> dict[Source, tuple[Shape | None, set[Stored]]]:
    """For each source its steps, and how far they read beyond a block, if blocks lie on its chunks."""
    grid = list(zip(root.shape, block, strict=True))
    first = tuple(slice(0, min(b, n)) for n, b in grid)
    last = tuple(slice((ceil_div(n, b) - 1) * b, n) for n, b in grid)
    steps: dict[Source, set[Stored]] = defaultdict(set)
    reads: list[dict[Source, Window]] = [{}, {}]
    for window, read in zip((first, last), reads, strict=True):
        for (step, part), _ in schedule([(root, window)]):
            if isinstance(step, Stored):
                steps[step.source].add(step)
                read[step.source] = hull(read.get(step.source, part), part)

    def halo(source: Source) -> Shape | None:
        if source.shape != root.shape or any(
            b < n and b % c for (n, b), c in zip(grid, source.chunks, strict=True)
        ):
            return None
        sides = [
            (abs(w.start - r.start), abs(r.stop - w.stop))
            for window, read in zip((first, last), reads, strict=True)
            for w, r in zip(window, read.get(source, window), strict=True)
        ]
        return tuple(max(*a, *b) for a, b in zip(sides[: len(grid)], sides[len(grid) :], strict=True))

    return {source: (halo(source), own) for source, own in steps.items()}
