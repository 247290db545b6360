"""`volmorph doctor`: what can run here, and whether it gives the right answers."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import volmorph
from volmorph.cli.machine import cards, driver, software, without_paths
from volmorph.cli.terminal import say
from volmorph.compat._element import Element
from volmorph.graph.executors.workers import local_threads
from volmorph.kernels.core.border import Mode
from volmorph.kernels.core.devices import gpu, to_device, to_host, uses_gpu
from volmorph.ops import catalogue
from volmorph.ops.core import examples, gives, roles
from volmorph.ops.core.declaration import Operator
from volmorph.volume import Volume, node_of


def checks() -> dict[str, Callable[[Any], list[Any]]]:
    """Return functions from a sample to a list of arrays, by name. Together they launch every kernel."""
    of_operators = {name: functools.partial(_examples, op) for name, op in catalogue.operators().items()}
    return {**of_operators, "transport": _transport, "gradients": _winners, "special cases": _special_cases}


def _examples(operator: Operator, sample: Any) -> list[Any]:
    """Run an operator's examples, on volumes of several blocks so that their faces are read."""
    results: list[Any] = []
    for example in operator.examples:
        arguments = examples.arguments_of(operator, example, sample)
        for name in operator.having(roles.Input).keys() & arguments.keys():
            x = arguments[name]
            arguments[name] = Volume(replace(node_of(x), chunks=(-(-len(x) // 2), *x.shape[1:])))
        with volmorph.config.set(block_memory="1MiB"):
            result = operator.call(**arguments)
            if isinstance(operator.result, gives.Tables):
                tables = [columns(result) for columns in operator.result.parts.values()]
                result = tuple(_rounded(table[column]) for table in tables for column in table)
            results += map(np.asarray, result if isinstance(result, tuple) else [result])
    return results


def _rounded(column: Any) -> Any:
    """Round a column's floats to single precision, as the order of sums differs between devices."""
    values = np.asarray(column)
    return values.astype(np.float32) if values.dtype.kind == "f" else values


def _transport(x: Any) -> list[Any]:
    """Run a solve of each kind, two of which replay a CUDA graph. Costs are rounded, as sums may differ."""
    from volmorph.transport import GridCost, build_cost_matrix, sinkhorn

    a, grid = x[0, :3, :4], GridCost((3, 4))
    solves = (sinkhorn(a / a.sum(), a[::-1] / a.sum(), grid, 1, 40, 0, log) for log in (False, True))
    flat, wide = a.ravel() / a.sum(), x[:2].reshape(-1, 100) / x[:2].sum()
    dense = sinkhorn(flat, flat[::-1], build_cost_matrix((3, 4)), 1, 4, 0)
    in_parts = sinkhorn(wide, wide[::-1], GridCost(wide.shape), 1000, 20, 1e-3)
    # The matrix product is chosen only if it fills the card, as a plane for each multiprocessor does.
    planes = np.resize(x, (gpu().multiprocessors if uses_gpu("auto") else 2, 64, 64))
    tiled = sinkhorn(planes, planes[::-1], GridCost(planes.shape), 1000, 1, 0)
    rounded = [np.round(solve.cost, 8) for solve in (*solves, dense)]
    return [*rounded, _rounded(in_parts.cost), _rounded(tiled.cost)]


def _winners(x: Any) -> list[Any]:
    """Run the kernel behind the gradients of `compat.kornia`."""
    element = Element((2, 3), b"\1" * 6, (1, 1), Mode.MIRROR, 0)
    return list(element.winners(x[None, :3].astype(np.float32), np.arange(6.0), 0, True, True)[0])


def _special_cases(x: Any) -> list[Any]:
    """Make the calls whose kernels no operator's examples reach."""
    use_gpu = uses_gpu(volmorph.config.get("device"))
    small, lines = x[:6, :10, :12], x.reshape(-1)[:4096].reshape(2, -1)
    results = [
        volmorph.median_filter(small, (3, 7, 7)),
        volmorph.h_maxima(small, 3000, axes=(1, 2)),
        volmorph.flatten_radial(small.astype(np.float32), degree=2),
        *volmorph.histogram(to_device(small.astype(np.float32), use_gpu), 16),
        *volmorph.distance_transform_edt(to_device(small > 2**15, use_gpu), return_indices=True),
        *volmorph.distance_transform_edt(small > 2**15, return_indices=True),
        volmorph.distance_transform_edt(lines.min() != lines.T, (1, 3)),
        volmorph.distance_transform_edt(lines != lines.min(), (1, 3)),
        np.asarray(Volume(node_of(small)).astype(np.float32).astype(np.float64)),
    ]
    return [np.array(to_host(result)) for result in results]


def sample() -> NDArray[np.uint16]:
    return examples.sample((30, 70, 100))


def compare(check: Callable[[Any], list[Any]], x: Any) -> str | None:
    """Run a check on the CPU and on the GPU. Return what is wrong, or None if they agree."""
    results = []
    for device in ("cpu", "cuda"):
        try:
            with volmorph.config.set(device=device):
                results.append([np.asarray(array) for array in check(x)])
        except Exception as error:  # whatever stops a kernel is what this command is asked to tell
            return f"FAILED on {device}, {type(error).__name__}: {without_paths(str(error))}"
    expected, found = results
    is_equal = [a.dtype for a in found] == [a.dtype for a in expected] and all(
        map(np.array_equal, found, expected)
    )
    return None if is_equal else "DIFFERS FROM THE CPU"


def examine() -> bool:
    """Print the report, which names no user, host or folder. Return whether all checks have passed."""
    say(*software())
    device, x = volmorph.config.get("device"), sample()
    with volmorph.config.set(device="cpu"):
        along_rows = volmorph.minimum_filter(x, size=(1, 1, 3))[..., 1:-1]
    healthy = np.array_equal(along_rows, np.lib.stride_tricks.sliding_window_view(x, 3, axis=2).min(axis=3))
    say(f"cpu:  numba on {local_threads()} threads, {'ok' if healthy else 'WRONG RESULT'}", *driver())
    try:
        say(f"cuda: {gpu().description}", *cards())
    except volmorph.CudaUnavailableError as error:
        say(f"cuda: not available. {without_paths(str(error))}")
    else:
        for name, check in checks().items():
            verdict = compare(check, x)
            say(f"  {name}: {verdict or 'equals the CPU'}")
            healthy &= verdict is None
    say(f"device={device}: blocks run on the {'GPU' if uses_gpu(device) else 'CPU'}")
    return healthy
