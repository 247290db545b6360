"""Builds a step of a recipe, or of `volmorph apply`, by calling the operator that Python users call."""

import difflib
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from volmorph import config
from volmorph.calibration import Calibration
from volmorph.graph.nodes.nodes import Lineage, Node, bundle
from volmorph.graph.outputs.specs import Table
from volmorph.graph.passes.deferred import Deferred, resolved
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import NotKnown
from volmorph.graph.passes.work import Passes, Work, together
from volmorph.jobs import array_steps, cropping, volume_steps  # noqa: F401
from volmorph.jobs.calculate import Unknown
from volmorph.ops import catalogue
from volmorph.ops.core import gives, roles
from volmorph.ops.core.declaration import Operator, operator_of
from volmorph.ops.core.lineage import lineage_of
from volmorph.ops.core.several import Several, parameter_of, spread
from volmorph.ops.core.wrapper import adapted
from volmorph.storage.formats.tables import Columns, InParts
from volmorph.volume import Volume, calibration_of, node_of
from volmorph.warning import warn


class Awaited(NamedTuple):
    """An argument that another step gives when the job runs: thresholds, or a table."""

    parameter: str
    step: str
    call: "Call"
    part: str = ""
    """Which of the step's tables it is."""
    columns: Columns | None = None
    """For a table, its columns without any rows."""

    def stand_in(self) -> Any:
        """Return a value with which the operator can check its other arguments, and a plan can go on."""
        if self.columns is not None:
            return InParts.of(self.columns)
        return Unknown([0]) if self.call.result is gives.NUMBERS else 0

    def found(self, run: Run, nodes: Sequence[Node]) -> Passes[Any]:
        try:
            if self.columns is not None:
                run.notes.append(
                    f"what is taken from the table of {self.step} is held in memory, which is not counted"
                )
                return (yield from _table(self.step, self.call, self.part, run, *nodes))
            # Several steps may wait for the same one.
            work = run.once.setdefault(("found", self.step), Work(_result(self.call, run, nodes), self.step))
            run.found[self.step] = yield from work
        except NotKnown:
            return self.stand_in()
        return run.found[self.step]

    def lineage(self, nodes: Sequence[Node]) -> Lineage:
        step = self.call.lineage(nodes)
        return step if self.columns is None else Lineage("table", 1, {"step": step, "part": self.part})


@dataclass(frozen=True)
class Call:
    """An operator with all its arguments but the volumes, and those that other steps have yet to give."""

    operator: Operator
    volumes: dict[str, Calibration]
    options: dict[str, Any]
    awaited: tuple[Awaited, ...] = ()

    @property
    def result(self) -> gives.Result:
        """What the call gives. An argument may decide whether it finds one number or a list."""
        declared = self.operator.result
        return self.operator.result_for(self.options) if isinstance(declared, gives.Numbers) else declared

    @property
    def finds(self) -> tuple[str, ...]:
        """The steps whose thresholds it depends on."""
        own = (each.call.finds if each.columns is not None else [each.step] for each in self.awaited)
        return tuple(itertools.chain(*own))

    @property
    def node_count(self) -> int:
        return len(self.volumes) + sum(each.call.node_count for each in self.awaited)

    def stand_ins(self) -> dict[str, Any]:
        return {each.parameter: each.stand_in() for each in self.awaited}

    def arguments(self, nodes: Sequence[Node], awaited: Mapping[str, Any]) -> dict[str, Any]:
        """Return all arguments. `nodes` are those of its own volumes, and then those of each awaited call."""
        volumes = zip(self.volumes, map(Volume, nodes, self.volumes.values()), strict=True)
        return {**dict(volumes), **awaited, **self.options}

    def found_arguments(self, run: Run, nodes: Sequence[Node]) -> Passes[dict[str, Any]]:
        """Return the `arguments`, once the awaited steps have given theirs."""
        found = yield from together(*(each.found(run, own) for each, own in self._with_nodes(nodes)))
        return self.arguments(nodes, dict(zip(self.stand_ins(), found, strict=True)))

    def lineage(self, nodes: Sequence[Node]) -> Lineage:
        """Describe the call for a key. Its options may still have units, so the calibrations count too."""
        awaited = {each.parameter: each.lineage(own) for each, own in self._with_nodes(nodes)}
        given = self.arguments(nodes, awaited)
        members: list[Any] = [(k, node_of(given.pop(k))) for k in self.volumes if k != parameter_of(k)]
        members += [(k, given.pop(k)) for k in awaited if k != parameter_of(k)]
        lineage = lineage_of(self.operator, given)
        context = [calibration.to_json() for calibration in self.volumes.values()], self.finds, *members
        return replace(lineage, arguments={"": context, **lineage.arguments})

    def _with_nodes(self, nodes: Sequence[Node]) -> Iterator[tuple[Awaited, Sequence[Node]]]:
        start = len(self.volumes)
        for each in self.awaited:
            yield each, nodes[start : (start := start + each.call.node_count)]


@dataclass(frozen=True)
class Pending:
    """A step that gives thresholds or tables, which are computed only when the job runs."""

    name: str
    call: Call
    nodes: tuple[Node, ...]
    part: str = ""
    """Which of its tables a later step takes."""

    @property
    def result(self) -> gives.Result:
        return self.call.result

    def awaited_as(self, parameter: str) -> Awaited:
        if not isinstance(self.result, gives.Tables):
            return Awaited(parameter, self.name, self.call)
        # A table has the same columns whatever the voxels, so it is asked of volumes without any.
        arguments = self.call.arguments(self.nodes, self.call.stand_ins())
        arguments |= {key: _emptied(arguments[key]) for key in self.call.volumes}
        try:
            with config.set(device="cpu"):
                table = self.result.parts[self.part](self.call.operator.call(**arguments))
        except ValueError as error:
            raise ValueError(
                f"{parameter} cannot take the table of {self.name!r}, since {self.call.operator.name} does "
                "not tell its columns before it has read the voxels; name a step such as measure"
            ) from error
        (columns,) = InParts.of(table).map(dict)
        return Awaited(parameter, self.name, self.call, self.part, {k: v[:0] for k, v in columns.items()})


def all_steps() -> dict[str, Operator]:
    """Return the operators that a recipe or a command can name, in the order of their names."""
    return dict(sorted((volume_steps.DECLARED | catalogue.steps()).items()))


def find_operator(name: str) -> Operator:
    if name not in (choices := all_steps()):
        raise ValueError(f"there is no operator {name!r}; {suggest(name, choices)}`volmorph ops` lists them")
    return choices[name]


def finders(several: bool) -> list[str]:
    """Name the operators that find a list of thresholds, or a single one."""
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
    """Build a step from metadata alone. An argument may be a `Volume`, or the `Pending` of another step."""
    arguments = {operator.subject: x, **arguments}
    if operator.name in ("and", "or", "xor"):
        _warn_of_labels(name, operator.name, arguments)
    for key, role in operator.having(roles.Threshold).items():
        value = arguments.get(key, operator.signature.parameters[key].default)
        if isinstance(value, str) and value in role.methods:
            finder = operator_of(role.methods[value])
            if not isinstance(finder.result, gives.Numbers):
                continue
            shared = operator.having(roles.Input).keys() & {option.name for option in finder.options}
            shared |= operator.having(roles.Axes).keys() & arguments.keys()
            arguments[key] = value = build(name, finder, x, {k: arguments.get(k) for k in sorted(shared)})
        if isinstance(value, Pending) and value.result is gives.NUMBERS and not role.several:
            raise ValueError(
                f"{key} takes one number, but {value.name!r} finds a list; use {' or '.join(finders(False))}"
            )
    for key in operator.having(Several):
        if isinstance(arguments.get(key), Mapping):
            arguments |= spread(key, arguments.pop(key))
    volumes = {key: value for key, value in arguments.items() if isinstance(value, Volume)}
    awaited = {key: value for key, value in arguments.items() if isinstance(value, Pending)}
    options = {
        key: value for key, value in sorted(arguments.items()) if key not in volumes.keys() | awaited.keys()
    }
    call = Call(
        operator,
        {key: calibration_of(value) for key, value in volumes.items()},
        options,
        tuple(pending.awaited_as(key) for key, pending in awaited.items()),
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
        solve, lineage = functools.partial(_volume, call, node.dtype), call.lineage(nodes)
        # As it was built on stand-ins, it holds the revisions of a composite's parts.
        lineage = replace(lineage, arguments={"call": lineage, "built": node})
        node = Deferred(node.shape, node.dtype, node.chunks, nodes, solve, finds=call.finds, lineage=lineage)
    return Volume(replace(node, label=name), calibration_of(result))


def table_output(path: str, name: str, step: Pending, part: str) -> Table:
    """Return the output for one of the tables that a step gives."""
    node = replace(bundle(step.nodes), label=name).made_by(
        "table", step=step.call.lineage(step.nodes), part=part
    )
    return Table(path, node, functools.partial(_table, step.name, step.call, part), step.call.finds)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return "did you mean ...? " with the choice that is closest to a word, or "" if none is close."""
    return "".join(
        f"did you mean {match!r}? " for match in difflib.get_close_matches(word, list(choices), n=1)
    )


def _warn_of_labels(step: str, op: str, arguments: Mapping[str, Any]) -> None:
    for key, x in arguments.items():
        if isinstance(x, Volume) and calibration_of(x).may_hold_ids(x.dtype):
            warn(
                f"the step {step!r} gives a mask, so the ids in its {key} are lost; to keep them, replace "
                f'`{op}` by calculate with an expression such as "where(mask, labels, 0)"'
            )
            return


def _volume(call: Call, dtype: np.dtype[Any], run: Run, *nodes: Node) -> Passes[Node]:
    arguments = yield from call.found_arguments(run, nodes)
    if (node := node_of(call.operator.call(**arguments))).dtype != dtype:
        raise TypeError(f"the result was planned as {dtype}, but turns out {node.dtype}; give it a dtype")
    return (yield from resolved(node, run))


def _result(call: Call, run: Run, nodes: Sequence[Node]) -> Passes[Any]:
    arguments = yield from call.found_arguments(run, nodes)
    if isinstance(result := call.operator.result, gives.Tables) and result.in_parts is not None:
        return (yield from adapted(call.operator, result.in_parts)(**arguments))
    return (yield from call.operator.passes(**arguments))


def _table(step: str, call: Call, part: str, run: Run, *nodes: Node) -> Passes[InParts]:
    # The tables of one step share its passes.
    result = yield from run.once.setdefault(("tables", step), Work(_result(call, run, nodes), step))
    assert isinstance(call.operator.result, gives.Tables)
    return InParts.of(call.operator.result.parts[part](result))


def _emptied(x: Volume) -> Volume:
    """Return a volume like this one, but of length 0 along its last spatial axis."""
    calibration = calibration_of(x)
    last = max(calibration.spatial, default=x.ndim - 1)
    shape = [0 if axis == last else n for axis, n in enumerate(x.shape)]
    return Volume(node_of(np.empty(shape, x.dtype)), calibration)
