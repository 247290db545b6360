"""Ten times the volume, for every operator: at most 11 times the time, and 1.2 times the memory.

`python -m benchmarks growth` runs all, and `python -m benchmarks "growth of label"` those with that name.
Blocks and the cache are kept small, so that the smaller volume already fills them.
"""

import json
import math
from functools import partial

from benchmarks.declared import cases
from benchmarks.jobs import in_new_process
from benchmarks.measure import duration, report
from volmorph.ops.core.examples import sample

TILE = (64, 128, 128)
SMALL, LARGE = (2, 2, 2), (5, 4, 4)
"""How often the tile is repeated along each axis: 8 and 84 million voxels."""

# The first run compiles. The peak is reset after it, and each later one writes into a new folder.
_RUNS = """
import shutil, statistics
volmorph.config.set(block_memory="16MiB", chunk_cache="8MiB", progress=False)

def run(recipe):
    started = time.perf_counter()
    volmorph.run(recipe)
    seconds = time.perf_counter() - started
    shutil.rmtree(paths[2])
    peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
    return seconds, 1024 * int(peak.split()[1])

small, large = map(json.loads, paths[:2])
run(small)
with open("/proc/self/clear_refs", "w") as file:
    file.write("5")
seconds, peaks = zip(*(run(small) for _ in range(3)))
result = (statistics.median(seconds), max(peaks)), run(large)
"""


def growth(case, folder):
    tile, out = sample(TILE), folder / "out"
    recipes = [
        json.dumps(case.recipe(case.stored(tile, folder / str(math.prod(repeats)), repeats, 64), out))
        for repeats in (SMALL, LARGE)
    ]
    (small_time, small_peak), (time, peak) = in_new_process(_RUNS, *recipes, out)[2]
    name = f"ten times the volume, {case.name}"
    report(f"{name}, time", time / small_time, 11, f"{duration(small_time)}, {duration(time)}", True)
    report(f"{name}, memory", peak / small_peak, 1.2, f"{small_peak >> 20} MiB, {peak >> 20} MiB", True)


JOBS = {f"growth of {name}": partial(growth, case) for name, case in cases().items()}
