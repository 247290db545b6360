"""What a step of a recipe, or `volmorph apply`, can be. Each calls the operator that Python users call."""

import contextlib
import difflib
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.calibration import Calibration
from volmorph.graph.executors.workers import Threads
from volmorph.graph.nodes.nodes import InMemory, Node
from volmorph.graph.passes.deferred import Deferred, solve_all
from volmorph.graph.passes.run import NotRun, Run, scratch_folder
from volmorph.graph.planning.budget import Budget
from volmorph.ops.catalogue import OPERATORS
from volmorph.ops.measure.table import measure
from volmorph.ops.thresholds.classes import binarize, class_statistics
from volmorph.ops.thresholds.histogram import histogram
from volmorph.ops.thresholds.otsu import multi_threshold_otsu, threshold_otsu
from volmorph.volume import Volume, calibration_of, node_of

VOLUMES = {"mask", "valid_mask", "other", "intensity"}
"""Parameters, besides the first, that take a volume."""
THRESHOLDS = {"threshold", "thresholds", "low", "high"}
"""Parameters that take what another step finds."""
_IN_MEMORY_ONLY = {"distances", "indices", "hist", "out"}

FINDERS: dict[str, Callable[..., Any]] = {f.__name__: f for f in (threshold_otsu, multi_threshold_otsu)}
TABLES: dict[str, Callable[..., Any]] = {f.__name__: f for f in (measure, histogram, class_statistics)}


@dataclass(frozen=True)
class Call:
    """A function with all its arguments but the volumes, and the thresholds that are still to be found."""

    function: Callable[..., Any]
    volumes: dict[str, Calibration]
    options: dict[str, Any]
    awaited: tuple[tuple[str, str, "Call"], ...] = ()
    """For each threshold: the parameter, the step that finds it, and how."""

    @property
    def finds(self) -> tuple[str, ...]:
        return tuple(step for _, step, _ in self.awaited)

    def __call__(self, run: Run | None, *nodes: Node) -> Any:
        """On its own volumes, and then those of each awaited call. Without a run, nothing is found."""
        arguments = dict(zip(self.volumes, map(Volume, nodes, self.volumes.values()), strict=True))
        rest = nodes[len(self.volumes) :]
        for parameter, step, call in self.awaited:
            arguments[parameter] = _found(step, call, run, rest[: len(call.volumes)])
            rest = rest[len(call.volumes) :]
        return self.function(**arguments, **self.options)


@dataclass(frozen=True)
class Pending:
    """A step that gives thresholds or a table."""

    name: str
    call: Call
    nodes: tuple[Node, ...]

    @property
    def is_table(self) -> bool:
        return self.call.function in TABLES.values()


def find_operator(name: str, choices: Mapping[str, Callable[..., Any]] = OPERATORS) -> Callable[..., Any]:
    if name not in choices:
        raise ValueError(f"there is no operator {name!r}; {suggest(name, choices)}`volmorph ops` lists them")
    return choices[name]


def parameters_of(operator: Callable[..., Any]) -> list[inspect.Parameter]:
    return [p for p in inspect.signature(operator).parameters.values() if p.name not in _IN_MEMORY_ONLY]


def check_names(op: str, operator: Callable[..., Any], given: Iterable[str]) -> None:
    """For the arguments after the first."""
    _, *parameters = parameters_of(operator)
    names, given = [parameter.name for parameter in parameters], list(given)
    for name in given:
        if name not in names:
            raise ValueError(
                f"{op} has no argument {name!r}; {suggest(name, ['input', *names])}"
                f"it takes {', '.join(names) or 'none'}"
            )
    for parameter in parameters:
        if parameter.default is parameter.empty and parameter.name not in given:
            raise ValueError(f"{op} needs {parameter.name}=...")


def load_element(name: str, path: str | Path) -> Any:
    try:
        return np.load(path, allow_pickle=False)
    except (ValueError, EOFError):
        raise ValueError(f"{name}={path} is not a NumPy file of numbers") from None


def build(
    name: str, operator: Callable[..., Any], x: Volume, arguments: Mapping[str, Any]
) -> Volume | Pending:
    """The step, from metadata alone. An argument may be a `Volume`, or the `Pending` of a threshold."""
    arguments = {parameters_of(operator)[0].name: x, **arguments}
    if operator is binarize and arguments.get("threshold", "otsu") == "otsu":
        arguments["threshold"] = build(name, threshold_otsu, x, {"mask": arguments.get("mask")})
    for key, value in arguments.items():
        if isinstance(value, Pending) and value.call.function is multi_threshold_otsu and key != "thresholds":
            raise ValueError(f"{key} takes one number, but {value.name!r} finds a list; use threshold_otsu")
    volumes = {key: value for key, value in arguments.items() if isinstance(value, Volume)}
    awaited = {key: value for key, value in arguments.items() if isinstance(value, Pending)}
    options = {
        key: value for key, value in sorted(arguments.items()) if key not in volumes.keys() | awaited.keys()
    }
    call = Call(
        operator,
        {key: calibration_of(value) for key, value in volumes.items()},
        options,
        tuple((key, p.name, p.call) for key, p in awaited.items()),
    )
    nodes = (
        *map(node_of, volumes.values()),
        *(node for pending in awaited.values() for node in pending.nodes),
    )
    if operator in (*FINDERS.values(), *TABLES.values()):
        _rehearse(call, nodes)
        return Pending(name, call, nodes)
    result = call(None, *nodes)
    if not isinstance(result, Volume):
        raise ValueError("a step gives one volume; for the indices, add return_distances=false")
    node = node_of(result)
    if awaited:
        node = Deferred(
            node.shape,
            node.dtype,
            node.chunks,
            nodes,
            name,
            functools.partial(_volume, call),
            finds=call.finds,
        )
    return Volume(replace(node, label=name), calibration_of(result))


def table(call: Call, run: Run, *nodes: Node) -> Any:
    import pandas

    result = call(run, *nodes)
    if call.function is histogram:
        counts, edges = result
        return pandas.DataFrame({"start": edges[:-1], "stop": edges[1:], "voxels": counts})
    if call.function is class_statistics:
        return pandas.DataFrame(
            {"class": range(len(result.counts)), "voxels": result.counts, "mean": result.means}
        )
    return result


def suggest(word: str, choices: Iterable[str]) -> str:
    return "".join(
        f"did you mean {match!r}? " for match in difflib.get_close_matches(word, list(choices), n=1)
    )


def _rehearse(call: Call, nodes: tuple[Node, ...]) -> None:
    """Let a function that computes at the call check its arguments, and stop it at its first pass."""
    blanks = [InMemory.of(np.broadcast_to(np.zeros((), node.dtype), node.shape)) for node in nodes]
    dry = Run(Threads(1), Budget.of(Threads(1), None), scratch_folder(), is_dry=True)
    with dry.entered(), contextlib.suppress(NotRun):
        call(None, *blanks)


def _volume(call: Call, run: Run, *nodes: Node) -> Node:
    return solve_all([node_of(call(run, *nodes))], run)[0]


def _found(step: str, call: Call, run: Run | None, nodes: tuple[Node, ...]) -> Any:
    stand_in = [0] if call.function is multi_threshold_otsu else 0
    if run is None:
        return stand_in
    if step not in run.found:
        with run.serving(step):
            try:
                run.found[step] = call(run, *nodes)
            except NotRun:
                run.found[step] = stand_in
    return run.found[step]
