"""How a row is timed and reported."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class Race:
    """Two calls that must give the same result."""

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    peer_name: str
    target: float | None = None
    floor: Callable[[], Any] | None = None
    """A plain copy of the input, which no kernel can beat."""
    agree: Callable[[Any, Any], bool] | None = None
    """By default, equality."""


def host(x):
    return x.get() if hasattr(x, "__cuda_array_interface__") else np.asarray(x)


def copy_of(x):
    """The floor. CuPy's own `copy` is a kernel, and several times slower than the device's memcpy."""
    if isinstance(x, np.ndarray):
        return x.copy
    import cupy

    return lambda: cupy.empty_like(x).data.copy_from_device_async(x.data, x.nbytes)


def serial_diplib():
    import diplib

    diplib.SetNumberOfThreads(1)
    return diplib


def cpu_seconds(call, patience=1.0):
    """The median of up to 15 calls; at least one, and no more once `patience` seconds are spent."""
    times = []
    while len(times) < 15 and sum(times) < patience:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def gpu_seconds(call):
    """The median of 5 bursts of calls, each timed from an idle GPU until it is idle again."""
    import cupy

    def burst(count):
        cupy.cuda.Device().synchronize()
        started = time.perf_counter()
        for _ in range(count):
            call()
        cupy.cuda.Device().synchronize()
        return (time.perf_counter() - started) / count

    count = int(np.clip(0.02 / burst(1), 1, 20))
    return statistics.median(burst(count) for _ in range(5))


def run_race(name, race, seconds):
    """The check of the results is also the warm-up."""
    agree = race.agree or (lambda ours, peer: np.array_equal(host(ours), host(peer)))
    if not agree(race.ours(), race.peer()):
        raise SystemExit(f"{name}: volmorph and {race.peer_name} disagree")
    ours, peer = seconds(race.ours), seconds(race.peer)
    line = f"{duration(ours)} against {race.peer_name} {duration(peer)}"
    if race.floor:
        line += f"; {ours / seconds(race.floor):.1f} copies"
    report(name, peer / ours, race.target, line)


def report(name, value, target, detail, at_most=False, unit="x"):
    goal = ""
    if target is not None:
        met = value <= target if at_most else value >= target
        goal = f"{'<=' if at_most else '>='} {target:g}{unit} {'met' if met else 'MISSED'}"
    print(f"{name:52}{value:9.2f}{unit:4}{goal:20}{detail}", flush=True)


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"
