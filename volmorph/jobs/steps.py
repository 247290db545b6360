"""Builds a step of a recipe, or of `volmorph apply`, by calling the operator that Python users call."""

import difflib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.calibration import Calibration
from volmorph.graph.nodes.nodes import Lineage, Node, bundle
from volmorph.graph.outputs.specs import Table
from volmorph.graph.passes.deferred import Deferred, resolved
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import NotKnown
from volmorph.graph.passes.work import Passes, Work, together
from volmorph.ops import catalogue
from volmorph.ops.core import gives, roles
from volmorph.ops.core.declaration import Operator, operator_of
from volmorph.ops.core.lineage import lineage_of
from volmorph.ops.core.wrapper import adapted
from volmorph.storage.formats.tables import InParts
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

    def stand_ins(self) -> dict[str, Any]:
        """Values for the awaited thresholds, with which the operator can check its other arguments."""
        return {parameter: _stand_in(call) for parameter, _, call in self.awaited}

    def arguments(self, nodes: Sequence[Node], thresholds: Mapping[str, Any]) -> dict[str, Any]:
        """`nodes` are those of its own volumes, and then those of each awaited call."""
        volumes = zip(self.volumes, map(Volume, nodes, self.volumes.values()), strict=True)
        return {**dict(volumes), **thresholds, **self.options}

    def found_arguments(self, run: Run, nodes: Sequence[Node]) -> Passes[dict[str, Any]]:
        """The `arguments`, once the awaited steps have found their thresholds."""
        finders = []
        for (_, step, call), own in zip(self.awaited, self._awaited_nodes(nodes), strict=True):
            # Several steps may wait for the same one.
            finders.append(run.once.setdefault(("found", step), Work(_found(step, call, run, own), step)))
        thresholds = yield from together(*finders)
        return self.arguments(nodes, dict(zip(self.stand_ins(), thresholds, strict=True)))

    def lineage(self, nodes: Sequence[Node]) -> Lineage:
        """Its options may still have units, so the calibrations are part of it."""
        pairs = zip(self.awaited, self._awaited_nodes(nodes), strict=True)
        finders = {parameter: call.lineage(own) for (parameter, _, call), own in pairs}
        lineage = lineage_of(self.operator, self.arguments(nodes, finders))
        context = [calibration.to_json() for calibration in self.volumes.values()], self.finds
        return replace(lineage, arguments={"": context, **lineage.arguments})

    def _awaited_nodes(self, nodes: Sequence[Node]) -> Iterator[Sequence[Node]]:
        start = len(self.volumes)
        for _, _, call in self.awaited:
            yield nodes[start : start + len(call.volumes)]
            start += len(call.volumes)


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
        # Up to its first pass, the operator only checks its arguments.
        Work(operator.passes(**call.arguments(nodes, call.stand_ins()))).waits_for()
        return Pending(name, call, nodes)
    result = operator.call(**call.arguments(nodes, call.stand_ins()))
    if not isinstance(result, Volume):
        raise ValueError("a step gives one volume; for the indices, add return_distances=false")
    node = node_of(result)
    if awaited:
        solve, lineage = functools.partial(_volume, call), call.lineage(nodes)
        # As it was built on stand-ins, it holds the revisions of a composite's parts.
        lineage = replace(lineage, arguments={"call": lineage, "built": node})
        node = Deferred(node.shape, node.dtype, node.chunks, nodes, solve, finds=call.finds, lineage=lineage)
    return Volume(replace(node, label=name), calibration_of(result))


def table_output(path: str, name: str, step: Pending, part: str) -> Table:
    """The output for one of the tables that a step gives."""
    node = replace(bundle(step.nodes), label=name).made_by(
        "table", step=step.call.lineage(step.nodes), part=part
    )
    return Table(path, node, functools.partial(_table, step.name, step.call, part), step.call.finds)


def suggest(word: str, choices: Iterable[str]) -> str:
    return "".join(
        f"did you mean {match!r}? " for match in difflib.get_close_matches(word, list(choices), n=1)
    )


def _volume(call: Call, run: Run, *nodes: Node) -> Passes[Node]:
    arguments = yield from call.found_arguments(run, nodes)
    return (yield from resolved(node_of(call.operator.call(**arguments)), run))


def _result(call: Call, run: Run, nodes: Sequence[Node]) -> Passes[Any]:
    arguments = yield from call.found_arguments(run, nodes)
    if isinstance(result := call.operator.result, gives.Tables) and result.in_parts is not None:
        return (yield from adapted(call.operator, result.in_parts)(**arguments))
    return (yield from call.operator.passes(**arguments))


def _table(step: str, call: Call, part: str, run: Run, *nodes: Node) -> Passes[InParts]:
    # The tables of one step share its passes.
    result = yield from run.once.setdefault(("tables", step), Work(_result(call, run, nodes)))
    assert isinstance(call.operator.result, gives.Tables)
    return InParts.of(call.operator.result.parts[part](result))


def _found(step: str, call: Call, run: Run, nodes: Sequence[Node]) -> Passes[Any]:
    try:
        run.found[step] = yield from _result(call, run, nodes)
    except NotKnown:
        return _stand_in(call)
    return run.found[step]


def _stand_in(call: Call) -> Any:
    return [0] if call.operator.result is gives.NUMBERS else 0
