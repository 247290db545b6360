"""What each workload may cost on a GPU, in counts and not in times.

`make budgets` writes the present counts into budgets.txt. `make budgets ROWS=Sinkhorn` instead prints each
launch, wait and copy of the rows that have this word in their names, with the line that caused it.
"""

import gc
import sys
import threading
from pathlib import Path

import volmorph
from tests import pretend
from tests.pretend.workloads import SHAPE, workloads

TABLE = Path(__file__).with_suffix(".txt")
COLUMNS = ("launches", "waits", "bus", "pool")
_HEADING = f"""\
# Budgets for the calls of workloads.py. Most take {SHAPE} voxels that lie on the GPU.
# launches: kernels, fills and copies within the GPU; the replay of a graph is one.
# waits: how often the host waits. bus: bytes to and from the host. pool: bytes taken, with the result's.
# `make budgets` rewrites this file.
"""
_NAME_WIDTH = 36


def read():
    rows = [line.rsplit(None, len(COLUMNS)) for line in TABLE.read_text().splitlines() if line[0] != "#"]
    return {name: dict(zip(COLUMNS, map(int, figures), strict=True)) for name, *figures in rows[1:]}


def measure(prepare):
    """The counts of a workload's second call, so that it does not matter what was cached before."""
    import cupy

    from tests.pretend.raw_kernels import host

    with volmorph.config.set(device="cuda"):
        pretend.empty_pools()
        call = prepare(cupy)
        call()
        cupy.cuda.Device().synchronize()
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):  # it would free the idle pools at some time, and wait
                thread.cancel()
        pretend.empty_pools()
        # The number of launches so far decides the order of the harness's threads, and so the number of
        # rounds of a kernel that runs until it is stable.
        host.launched.clear()
        gc.disable()
        try:
            with pretend.counting() as counts:
                call()
        finally:
            gc.enable()
    return counts


def _line(name, figures):
    return f"{name:{_NAME_WIDTH}}{''.join(f'{figure:>10}' for figure in figures)}\n"


def trace(words):
    chosen = {name: prepare for name, prepare in workloads().items() if any(word in name for word in words)}
    if not chosen:
        sys.exit(f"no row of {TABLE.name} has {' or '.join(words)} in its name")
    for name, prepare in chosen.items():
        print(name, measure(prepare), sep="\n")


def rewrite():
    measured = {name: measure(prepare) for name, prepare in workloads().items()}
    lines = [_line(name, [getattr(counts, key) for key in COLUMNS]) for name, counts in measured.items()]
    TABLE.write_text("".join([_HEADING, _line("workload", COLUMNS), *lines]))
    print(TABLE.read_text(), end="")


if __name__ == "__main__":
    trace(sys.argv[1:]) if sys.argv[1:] else rewrite()
