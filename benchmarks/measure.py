"""How a row is timed and reported."""

import importlib
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.data import SMALL

FIGURES = []
"""The rows that this process has reported: name, value, target with its verdict, and detail."""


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


def optional(module, name):
    """A peer's function, imported at the call, so that a row is still timed where its peer is absent."""
    return lambda *args, **kwargs: getattr(importlib.import_module(module), name)(*args, **kwargs)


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

    first = burst(1)
    if SMALL or first > 1:
        return first
    count = int(np.clip(0.02 / first, 1, 20))
    return statistics.median(burst(count) for _ in range(5))


def run_race(name, race, seconds):
    """Check, time and report a row. Return the name of the peer's package if that is not installed.

    The check of the results is also the warm-up.
    """
    agree = race.agree or (lambda ours, peer: np.array_equal(host(ours), host(peer)))
    found, absent = race.ours(), None
    try:
        expected = race.peer()
    except ModuleNotFoundError as error:
        absent = error.name.partition(".")[0]
    else:
        if not agree(found, expected):
            raise SystemExit(f"{name}: volmorph and {race.peer_name} disagree")
        del expected
    del found
    ours = seconds(race.ours)
    copies = f"; {ours / seconds(race.floor):.1f} copies" if race.floor else ""
    if absent:
        _show(name, "", "", f"{duration(ours)}, unchecked without {race.peer_name}{copies}")
    else:
        peer = seconds(race.peer)
        detail = f"{duration(ours)} against {race.peer_name} {duration(peer)}{copies}"
        report(name, peer / ours, race.target, detail)
    return absent


def report(name, value, target, detail, at_most=False, unit="x"):
    goal = ""
    if target is not None:
        met = value <= target if at_most else value >= target
        goal = f"{'<=' if at_most else '>='} {target:g}{unit} {'met' if met else 'MISSED'}"
    _show(name, f"{value:.2f}{unit}", goal, detail)


def _show(name, value, goal, detail):
    FIGURES.append((name, value, goal, detail))
    print(f"{name:52}{value:>12} {goal:20}{detail}", flush=True)


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"
