"""`volmorph doctor`: what can run here, and whether it gives the right answers."""

import platform
from collections.abc import Callable
from importlib import metadata
from typing import Any

import numpy as np

import volmorph
from volmorph.compat._element import Element
from volmorph.graph.executors.workers import local_threads
from volmorph.kernels.core.border import Mode
from volmorph.kernels.core.devices import gpu, uses_gpu
from volmorph.volume import node_of

_PACKAGES = ("numpy", "numba", "dask", "distributed", "zarr", "tensorstore")


def _labels(x: Any) -> Any:
    """In several blocks, so that faces are read."""
    import dask.array as da

    with volmorph.config.set(block_memory="1MiB"):
        return volmorph.label(da.from_array(x > 55000, (15, 70, 100)), "box:3")[0].compute()


def _transport(x: Any) -> Any:
    """Long enough to replay a graph, and rounded, as the order of the sums differs."""
    from volmorph.transport import GridCost, sinkhorn

    a, grid = x[0, :3, :4], GridCost((3, 4))
    return np.round(
        [sinkhorn(a / a.sum(), a[::-1] / a.sum(), grid, 1, 40, 0, log).cost for log in (False, True)], 8
    )


def _winners(x: Any) -> Any:
    element = Element((2, 3), b"\1" * 6, (1, 1), Mode.MIRROR, 0)
    return element.winners(x[None, :3].astype(np.float32), np.arange(6.0), 0, True, True)[0]


# Between them, these launch every kernel.
_CHECKS: dict[str, Callable[[Any], Any]] = {
    "box": lambda x: volmorph.grey_erosion(x, size=5),
    "long box": lambda x: volmorph.grey_dilation(x, size=(13, 11, 3), mode="wrap"),
    "chords": lambda x: volmorph.white_tophat(x.astype(np.float32), footprint="ball:3"),
    "heights": lambda x: volmorph.grey_dilation(x, structure=np.arange(27).reshape(3, 3, 3)),
    "heights on a line": lambda x: volmorph.grey_erosion(x[0, 0], structure=np.arange(5)),
    "packed bits": lambda x: volmorph.binary_closing(x > 60000, "ball:2"),
    "Gaussian": lambda x: volmorph.gaussian_filter(x, 1.5),
    "median": lambda x: volmorph.median_filter(volmorph.median_filter(x, 3), (1, 7, 5)),
    "histogram": lambda x: [volmorph.histogram(y, mask=x[0] > 999)[0] for y in (x, x.astype(np.float32))],
    "classes": lambda x: volmorph.classify(volmorph.grey_erosion(x, 2), [1e3, 1e4]),
    "class sums": lambda x: volmorph.class_statistics(x.astype(np.int32), [1e3, 1e4]),
    "distances": lambda x: [volmorph.distance_transform_edt(x > 9, step) for step in (1, (np.pi, 1, 1))],
    "nearest labels": lambda x: volmorph.expand_labels(x * (x < 99), 5),
    "brute force": lambda x: volmorph.distance_transform_bf(x[0] > 999),
    "thickness": lambda x: volmorph.local_thickness(x > 999),
    "labels": _labels,
    "largest objects": lambda x: volmorph.keep_largest(volmorph.binary_fill_holes(x > 50000), 9),
    "reconstruction": lambda x: volmorph.grey_fill_holes(x),
    "transport": _transport,
    "erase": lambda x: np.asarray(volmorph.erase(volmorph.Volume(node_of(x)), [[1, 2], [9, 9]], 20, [7, 8])),
    "gradients": _winners,
    "object tables": lambda x: np.hstack(
        [volmorph.measure(x[:4] >> 12, y).to_numpy(np.float32) for y in (None, x[:4])]
    ),
}


def examine() -> bool:
    """Print the report. False if a check failed."""
    print(f"volmorph {volmorph.__version__}, Python {platform.python_version()}")
    print(", ".join(f"{name} {metadata.version(name)}" for name in _PACKAGES))
    device = volmorph.config.get("device")
    sample = np.random.default_rng(0).integers(0, 2**16, (30, 70, 100), dtype=np.uint16)
    with volmorph.config.set(device="cpu"):
        along_rows = volmorph.minimum_filter(sample, size=(1, 1, 3))[..., 1:-1]
    healthy = np.array_equal(
        along_rows, np.lib.stride_tricks.sliding_window_view(sample, 3, axis=2).min(axis=3)
    )
    print(f"cpu:  numba on {local_threads()} threads, {'ok' if healthy else 'WRONG RESULT'}")
    try:
        print(f"cuda: {gpu().description}")
    except volmorph.CudaUnavailableError as error:
        print(f"cuda: not available. {error}")
    else:
        for name, check in _CHECKS.items():
            verdict = _compare(check, sample)
            print(f"  {name}: {verdict or 'equals the CPU'}")
            healthy &= verdict is None
    print(f"device={device}: blocks run on the {'GPU' if uses_gpu(device) else 'CPU'}")
    return healthy


def _compare(check: Callable[[Any], Any], sample: Any) -> str | None:
    with volmorph.config.set(device="cpu"):
        expected = check(sample)
    try:
        with volmorph.config.set(device="cuda"):
            found = check(sample)
    except Exception as error:  # whatever stops a kernel is what this command is asked to tell
        return f"FAILED, {type(error).__name__}: {error}"
    return None if np.array_equal(found, expected) else "DIFFERS FROM THE CPU"
