"""The recipe of the grains study on 16 GiB of slices and on a tenth of that, on dask.distributed.

Each run is killed in the middle of a pass and resumed. Then every row of its tables is checked against the
construction. `GRAINS_GIB` in the environment sets the larger size; that needs three times as much disk.
"""

import contextlib
import json
import math
import os
import shutil
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pandas as pd
import psutil

import volmorph
from benchmarks.measure import duration, report
from benchmarks.scale import BUDGET, WORKERS, watched
from notebooks.phantoms import grains

RECIPE = Path(__file__).parents[1] / "notebooks" / "grains.yaml"


def kill_in_mid_pass(names, process):
    """Follows the log, notes the passes in `names`, and kills the run in the second that finds the markers.

    That pass follows a third of the work, and takes about half as long as the first.
    """
    started, timer = time.perf_counter(), None
    for line in process.stderr:
        print(line, end="", file=sys.stderr)
        name, starts, _ = line.partition(": started on ")
        if starts:
            if names and "extended_maxima" in names[-1] and not timer:
                (timer := threading.Timer((time.perf_counter() - started) / 4, kill_all, [process])).start()
            names.append(name)
            started = time.perf_counter()


def kill_all(process):
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()


def killed_and_resumed(folder):
    """The seconds of the two runs, their peak bytes, and the passes of each."""
    flags = ["--memory", f"{BUDGET}GiB", "--processes", str(WORKERS), "--report", folder / "report.json"]
    command = [sys.executable, "-m", "volmorph", "run", shutil.copy(RECIPE, folder), *flags]
    killed = []
    first, _, first_peak = watched(command, partial(kill_in_mid_pass, killed), status=-9)
    if list((folder / "results").glob("[!.]*")):
        raise SystemExit("grains: the killed run has left a result")
    second, _, second_peak = watched(command)
    (sample,) = json.loads((folder / "report.json").read_text())["samples"].values()
    return first, second, max(first_peak, second_peak), killed, sample["passes"]


def study(folder, gib):
    side = math.ceil((gib * 2**30 / 4) ** (1 / 3))
    known = grains.make(folder / "scans", (side, side), {"river": grains.SAMPLES["river"]})
    first, second, peak, killed, passes = killed_and_resumed(folder)
    name = f"grains study on {4 * side**3 / 2**30:.3g} GiB"
    detail = f"{side}³ voxels; killed after {duration(first)}, and resumed for {duration(second)}"
    report(f"{name}, time", first + second, None, detail, unit=" s")
    report(f"{name}, peak memory of all processes", peak / 2**30, BUDGET, "", True, " GiB")

    resumed = next(entry for entry in passes if entry["tasks_resumed"] < entry["tasks"])
    kept, is_same = sum(entry["tasks_resumed"] for entry in passes), resumed["name"] == killed[-1]
    detail = (
        f"killed in pass {len(killed)}, {killed[-1]!r}; went on with {resumed['name']!r}, "
        f"of whose {resumed['tasks']:,} blocks {resumed['tasks_resumed']:,} were done"
    )
    report(f"{name}, blocks kept from the killed run", kept * is_same, 1, detail, unit="")

    tables = [
        pd.read_csv(folder / "results" / f"{table}.csv") for table in ("grains", "contacts", "neighbours")
    ]
    errors = grains.errors(*grains.beside(known, *tables))
    detail = f"{len(known.grains):,} grains and {len(known.contacts):,} contacts were built"
    wrong = sum(int((~(errors[what] <= limit)).sum()) for what, limit in grains.TOLERANCES.items())
    report(f"{name}, rows that differ", wrong, 0, detail, True, "")
    for what, each in errors.items():
        print(f"    error in {what}: median {each.median():.2g}, largest {each.max():.2g}")
    if beyond := grains.beyond_tolerance(errors):
        raise SystemExit(f"grains: the tables differ from the construction in {', '.join(beyond)}")
    shutil.rmtree(folder)
    return first + second, peak


def at_scale(folder):
    gib = float(os.environ.get("GRAINS_GIB", "16"))
    grains.make(folder / "scans", (100, 160), {"warm-up": grains.SAMPLES["beach"]})
    with volmorph.config.set(block_memory="16MiB"):  # compiles the kernels that join blocks too
        volmorph.run(shutil.copy(RECIPE, folder))
    (small_time, small_peak), (time_, peak) = study(folder / "small", gib / 10), study(folder / "large", gib)
    report("grains study, ten times the volume: time", time_ / small_time, 11, duration(time_), True)
    report("grains study, ten times the volume: peak memory", peak / small_peak, 1.2, "", True)


JOBS = {"grains study at scale": at_scale}
