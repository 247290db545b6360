"""Geodesic distances and percolation: in memory beside their peers, and in rounds from zarr to zarr."""

import contextlib
from collections import Counter
from functools import partial
from unittest import mock

import numpy as np

import volmorph
from benchmarks.data import CPU_SHAPE, GPU_SHAPE, modules, porous, winding
from benchmarks.measure import Race, copy_of, host, optional, report
from volmorph.graph.passes.rounds.until_stable import Versions
from volmorph.ops.paths.geodesic import Paths

GEODESIC, PERCOLATION = "geodesic distance in the porous mask", "keep what connects two sides"


def by_labels(mask, gpu):
    xp, ndimage = modules(gpu)
    labels, count = ndimage.label(mask)
    touches = xp.zeros((2, count + 1), bool)
    touches[0, labels[0]] = touches[1, labels[-1]] = True
    touches[:, 0] = False
    return touches.all(0)[labels]


def percolation(shape, gpu):
    mask = porous(shape, gpu)
    ours = partial(volmorph.keep_connecting, mask, ["z-", "z+"])
    return Race(ours, partial(by_labels, mask, gpu), "CuPy" if gpu else "SciPy", None, copy_of(mask))


def cpu():
    def geodesic():
        mask = porous((128,) * 3)
        costs, starts = np.where(mask, 1, np.inf), np.argwhere(mask[:1])

        def peer():
            return optional("skimage.graph", "MCP_Geometric")(costs).find_costs(starts)[0]

        ours = partial(volmorph.geodesic_distance, mask, "z-")
        return Race(ours, peer, "scikit-image", 5, copy_of(mask), partial(np.allclose, rtol=5e-4))

    yield f"{GEODESIC}, 128³", geodesic
    yield PERCOLATION, partial(percolation, CPU_SHAPE, False)


def gpu():
    def geodesic():
        mask = porous(GPU_SHAPE, True)
        on_host = host(mask)

        def on_cpu():
            with volmorph.config.set(device="cpu"):
                return volmorph.geodesic_distance(on_host, "z-")

        return Race(partial(volmorph.geodesic_distance, mask, "z-"), on_cpu, "the CPU", None, copy_of(mask))

    yield GEODESIC, geodesic
    yield PERCOLATION, partial(percolation, GPU_SHAPE, True)


@contextlib.contextmanager
def counted():
    """Count, in this process, the rounds, the solves of blocks in them, and the blocks that are finished."""
    counts = Counter()

    def counting(owner, method, name):
        real = getattr(owner, method)
        return mock.patch.object(owner, method, lambda *args: counts.update([name]) or real(*args))

    with (
        counting(Versions, "replace", "rounds"),
        counting(Paths, "costs", "solves"),
        counting(Paths, "finish", "finished"),
    ):
        yield counts


def in_rounds(folder, side=384):
    """From a side through the porous mask, and from one end of a path that winds through every block."""
    small = (side // 12,) * 3
    start = np.zeros(small, bool)
    start[0, 0, 0] = True
    cases = {
        "the porous mask": (porous((side,) * 3), "z-", side // 3),
        "a maze": (winding(small), start, side // 24),
    }
    for number, (name, (mask, sources, block)) in enumerate(cases.items()):
        source, target = folder / f"mask-{number}.zarr", folder / f"distance-{number}.zarr"
        volmorph.save(mask, source, chunks=(block,) * 3)
        with counted() as counts, volmorph.config.set(block_memory=40 * block**3):
            volmorph.save(volmorph.geodesic_distance(volmorph.open(source), sources), target)
        if not np.array_equal(np.asarray(volmorph.open(target)), volmorph.geodesic_distance(mask, sources)):
            raise SystemExit(f"geodesic distance in {name}: the result is wrong")
        blocks = (len(mask) // block) ** 3
        detail = f"{counts['rounds']} rounds; {len(mask)}³ in {blocks} blocks, each finished once more"
        report(
            f"geodesic distance in {name}, solves a block", counts["solves"] / blocks, None, detail, unit=""
        )


JOBS = {"geodesic distance in rounds": in_rounds}
