"""Builds a step of a recipe, or of `volmorph apply`, by calling the operator that Python users call."""

import contextlib
import difflib
import functools
from collections.abc import Iterable, Mapping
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
from volmorph.ops import catalogue
from volmorph.ops.core import gives, roles
from volmorph.ops.core.declaration import Operator, operator_of
from volmorph.volume import Volume, calibration_of, node_of


@dataclass(frozen=True)
class Call:
    """An operator with all its arguments but the volumes, and the thresholds that are still to be found."""

    operator: Operator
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
        return self.operator.call(**arguments, **self.options)


@dataclass(frozen=True)
class Pending:
    """A step that gives thresholds or tables, which are computed only when the job runs."""

    name: str
    call: Call
    nodes: tuple[Node, ...]

    @property
    def result(self) -> gives.Result:
        return self.call.operator.result


def find_operator(name: str, kind: type[gives.Result] = gives.Result) -> Operator:
    """The step of this name, among those with this kind of result."""
    if name not in (choices := catalogue.steps(kind)):
        raise ValueError(f"there is no operator {name!r}; {suggest(name, choices)}`volmorph ops` lists them")
    return choices[name]


def finders(several: bool) -> list[str]:
    """The names of the operators that find a list of thresholds, or a single one."""
    result = gives.NUMBERS if several else gives.NUMBER
    return [name for name, operator in catalogue.steps().items() if operator.result is result]


def check_names(operator: Operator, given: Iterable[str]) -> None:
    """Refuse arguments that are unknown or missing. The subject is not among those `given`."""
    op, parameters = operator.name, operator.options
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


def build(name: str, operator: Operator, x: Volume, arguments: Mapping[str, Any]) -> Volume | Pending:
    """The step, from metadata alone. An argument may be a `Volume`, or the `Pending` of a threshold."""
    arguments = {operator.subject: x, **arguments}
    for key, role in operator.having(roles.Threshold).items():
        value = arguments.get(key, operator.signature.parameters[key].default)
        if isinstance(value, str) and value in role.methods:
            finder = operator_of(role.methods[value])
            shared = operator.having(roles.Input).keys() & {option.name for option in finder.options}
            arguments[key] = value = build(name, finder, x, {k: arguments.get(k) for k in sorted(shared)})
        if isinstance(value, Pending) and value.result is gives.NUMBERS and not role.several:
            raise ValueError(
                f"{key} takes one number, but {value.name!r} finds a list; use {' or '.join(finders(False))}"
            )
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
    if not isinstance(operator.result, gives.Voxels):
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


def table(call: Call, part: str, run: Run, *nodes: Node) -> Any:
    """One of the tables that a call gives, as a DataFrame."""
    import pandas

    assert isinstance(call.operator.result, gives.Tables)
    found = call.operator.result.parts[part](call(run, *nodes))
    return found if isinstance(found, pandas.DataFrame) else pandas.DataFrame(found)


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
    stand_in = [0] if call.operator.result is gives.NUMBERS else 0
    if run is None:
        return stand_in
    if step not in run.found:
        with run.serving(step):
            try:
                run.found[step] = call(run, *nodes)
            except NotRun:
                run.found[step] = stand_in
    return run.found[step]
