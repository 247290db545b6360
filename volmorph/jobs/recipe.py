"""Checks a recipe as a whole, and builds its outputs from metadata alone."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from volmorph.graph.outputs.job import Job
from volmorph.graph.outputs.specs import LabelImage, Output, Table
from volmorph.jobs import steps, text
from volmorph.jobs.array_steps import Following
from volmorph.jobs.calculate import SUBJECT, Formula, Named, formula
from volmorph.jobs.cropping import Box, BoxedMask, as_one_object
from volmorph.jobs.document import Document, is_in_image, place_entry, require_keys, values
from volmorph.jobs.joined import Joined
from volmorph.jobs.samples import Sample
from volmorph.jobs.steps import Pending, suggest
from volmorph.jobs.text import Misread, Text
from volmorph.ops.core import gives, roles
from volmorph.ops.core.declaration import Operator
from volmorph.ops.core.several import Several
from volmorph.saving import array_output
from volmorph.saving_labels import labels_output
from volmorph.storage.base.fingerprint import digest
from volmorph.storage.files.places import place_of, without_secrets
from volmorph.storage.formats.table_reader import is_table_name
from volmorph.storage.formats.tables import check_table_path
from volmorph.storage.publish.destination import destination
from volmorph.volume import Volume, calibration_of, node_of
from volmorph.volume import open as open_volume
from volmorph.warning import warn

OPENING = tuple(inspect.signature(open_volume).parameters)
LAYOUT = tuple(inspect.signature(array_output).parameters)[1:]
IN_IMAGE = tuple(inspect.signature(labels_output).parameters)[1:]
"""The keys of an output that adds labels to an image."""
_INPUT_NAMES, _OUTPUT_NAMES = ("array", "labels"), ("ome_version",)
"""The keys of inputs and outputs whose values stay text, even where they look like numbers."""


class Recipe:
    """The steps and outputs of a document, for one of its samples if it has any.

    `joined` has the tables to which a sample adds rows, and `boxes` the known bounding boxes of masks.
    """

    def __init__(
        self,
        document: Document,
        sample: Sample | None = None,
        joined: Mapping[str, Joined] | None = None,
        boxes: Mapping[str, Box] | None = None,
    ) -> None:
        self._document, self._data, self._at = document, document.data, document.at
        self._sample, self._joined, self._boxes = sample, joined or {}, boxes or {}
        self._built: dict[str, Volume | Pending] = {}
        self._awaited_boxes: dict[str, set[str]] = {}
        """For each step, the masks whose boxes it depends on and which are not known."""
        self._is_sorted = document.is_sorted
        self._build()
        self.outputs = self._outputs()
        self.box_tables = self._box_tables()
        """For each mask whose box the outputs wait for, a table that holds it. The first waits for no other.
        Until there is none, the outputs take each box for the whole volume, and serve only for a plan."""

    @property
    def built(self) -> Mapping[str, Volume | Pending]:
        """The inputs and the steps, by name."""
        return self._built

    def job(self, overwrite: bool) -> Job:
        recipe = values(self._data)
        if self._sample is not None:
            recipe["samples"] = {self._sample.name: without_secrets(self._sample.path)}
        return Job(list(self.outputs.values()), overwrite, recipe)

    def _build(self) -> None:
        for name, entry in self._data["inputs"].items():
            with self._at("input", name):
                self._built[name] = self._input(str(name), place_entry(entry))
        before = next(iter(self._built)) if len(self._built) == 1 else None
        for name, step in self._data["steps"].items():
            with self._at("step", name):
                if name in self._built:
                    raise ValueError("an input has that name already")
                self._built[name] = self._step(str(name), step, before)
            before = name if isinstance(self._built[name], Volume) else before

    def _input(self, name: str, entry: dict[str, Any]) -> Volume:
        require_keys(entry, OPENING, "an input")
        fill = str if self._sample is None else self._sample.fill_input
        volume = open_volume(self._document.path(entry.get("path"), fill), **_options(entry, _INPUT_NAMES))
        return Volume(replace(node_of(volume), label=name), calibration_of(volume))

    def _step(self, name: str, step: Any, before: str | None) -> Volume | Pending:
        operator, given = _operator_of(step)
        named = self._named(operator, given)
        if named and not given.keys() & {"input", operator.subject} and SUBJECT not in named:
            given["input"] = next((key for key, x in named.items() if isinstance(x, Volume)), before)
        if self._is_sorted and before and not given.keys() & {"input", operator.subject}:
            self._is_sorted = False  # one warning serves all steps
            warn(
                f"{self._document.name} has its keys in alphabetical order, as if a program had sorted "
                f"them, so the step {name!r} takes {str(before)!r} as its input; keep the steps in order, or "
                "give each an `input:`"
            )
        source = given.pop("input" if "input" in given else operator.subject, before)
        if source is None:
            raise ValueError(
                f"there are several inputs, so it needs `input:` with one of {', '.join(self._built)}"
            )
        x = self.volume("input", source)
        arguments = {
            str(key): self._argument(key, operator.roles[key], value, x) for key, value in given.items()
        }
        for key in operator.having(Named):
            arguments[key] = {k: value for k, value in named.items() if value is not None}
        self._awaited_boxes[name] = self._boxes_behind([x, arguments])
        for key in operator.having(BoxedMask):
            if isinstance(arguments.get(key), Volume):
                arguments["box"] = self._boxes.get(given[key], {})
                self._awaited_boxes[name] |= {str(given[key])} - self._boxes.keys()
        return steps.build(name, operator, x, arguments)

    def _named(self, operator: Operator, given: dict[str, Any]) -> dict[str, Any]:
        """Return what the names in a step's expression stand for. The step's own input is None."""
        known = {
            str(name): built
            for name, built in self._built.items()
            if isinstance(built, Volume) or isinstance(built.result, gives.Numbers)
        }
        found: dict[str, Any] = {}
        for key in operator.having(Formula):
            for name in formula(given[key]).names:
                if name == SUBJECT and (name in given or name not in known):
                    found[name] = None
                elif name in known:
                    found[name] = built = known[name]
                    if isinstance(built, Pending) and built.call.options.get("axes") is not None:
                        raise ValueError(
                            f"{key}: {name} has `axes`, and so a number for each entry of a batch; leave "
                            "that out, or use project with keepdims"
                        )
                else:
                    is_later = name in self._data["steps"] and name not in self._built
                    odd = next((each for each in known if not each.isidentifier()), None)
                    raise Misread(
                        f"{key}: {name} is no input, earlier volume or found number; "
                        f"{'it comes later; ' if is_later else suggest(name, known)}there are "
                        f"{', '.join(known)}" + (f"; write `{odd}` between backticks" if odd else ""),
                        given[key].line,
                    )
        return found

    def _boxes_behind(self, value: Any) -> set[str]:
        """Return the masks with unknown boxes that the steps among some arguments depend on."""
        if isinstance(value, list | dict):
            return set().union(*map(self._boxes_behind, value.values() if isinstance(value, dict) else value))
        name = node_of(value).label if isinstance(value, Volume) else getattr(value, "name", None)
        return self._awaited_boxes.get(name or "", set())

    def _box_tables(self) -> dict[str, Table]:
        """Make a table for each awaited box. It is kept beside the first output, for later runs."""
        wanted = [*self.outputs, *self._document.previewed()]
        made = (name if name in self._built else name.rpartition(".")[0] for name in wanted)
        awaited = self._boxes_behind([self._built.get(name) for name in made])
        outside = sorted(self.outputs.values(), key=lambda output: isinstance(output, LabelImage))
        first, tables = place_of(outside[0].path), {}
        for name in (str(name) for name in self._built if name in awaited):
            labels = as_one_object(self.volume("mask", name))
            step = steps.build(f"the box of {name}", steps.find_operator("measure"), labels, {})
            assert isinstance(step, Pending)
            path = first.parent / f".{first.name}.boxes" / f"{digest(name)[:16]}.csv"
            tables[name] = replace(steps.table_output(str(path), step.name, step, ""), guard=lambda _: None)
        return tables

    def _argument(self, key: str, role: roles.Role, value: Any, x: Volume) -> Any:
        if isinstance(role, roles.Axes):
            return _axes(value, calibration_of(x).names)
        if isinstance(role, Several) and isinstance(value, list | dict):
            named = value.items() if isinstance(value, dict) else zip(value, value, strict=True)
            members = {str(label): self.volume(key, name) for label, name in named}
            if len(members) < len(value) and isinstance(role, Following):
                return {str(number): self.volume(key, name) for number, name in enumerate(value)}
            return members
        if isinstance(role, roles.Input) and not role.is_volume(value) and value not in list(self._built):
            return text.arguments(value)
        if not isinstance(value, Text) or (value not in self._built and value.value() is None):
            if isinstance(role, roles.Input) and values(value) is not None:
                raise ValueError(f"{key} must name an input or an earlier step")
            return text.arguments(value)
        if isinstance(role, roles.Input):
            return self.volume(key, value)
        if isinstance(role, roles.Text):
            return str(value)
        if isinstance(role, roles.Table):
            return self.table(key, value)
        if isinstance(role, roles.Cells) and value.lower().endswith(".npy"):
            return steps.load_element(key, self._path(value))
        if not isinstance(role, roles.Threshold) or not isinstance(value.value(), str):
            return value.argument()
        found = {
            name: step
            for name, step in self._built.items()
            if isinstance(step, Pending) and isinstance(step.result, gives.Numbers)
        }
        if value not in found and not isinstance(value.argument(), str):
            return value.argument()
        if value not in found and value not in role.methods:
            finders = " or ".join(steps.finders(False) + steps.finders(True))
            raise ValueError(
                f"{key}: {value} is no number, and no earlier step of {finders}; "
                f"{suggest(value, [*found, *role.methods])}".rstrip("; ")
            )
        return found.get(value, str(value))

    def table(self, key: str, name: Text) -> Any:
        """Look up an earlier step's table, or the path of a file. A number stands for itself."""
        tables = {
            f"{step}.{part}" if part else str(step): replace(built, part=part)
            for step, built in self._built.items()
            if isinstance(built, Pending) and isinstance(built.result, gives.Tables)
            for part in built.result.parts
        }
        if name in tables:
            return tables[name]
        if is_table_name(name):
            path = self._path(name)
            for output, entry in self._data["outputs"].items():
                written = place_entry(entry).get("path")
                if (
                    isinstance(written, Text)
                    and is_table_name(written)
                    and place_of(self._path(written)) == place_of(path)
                ):
                    raise ValueError(
                        f"{key}: {name} is written by this recipe, so it would be read as an earlier run "
                        f"left it; name the step, as in `{key}: {output}`"
                    )
            return path
        if name not in self._built and not isinstance(name.argument(), str):
            return name.argument()
        is_later = name in self._data["steps"] and name not in self._built
        raise Misread(
            f"{key}: {name} is no earlier step that gives a table, and no .csv or .parquet file; "
            f"{'it comes later; ' if is_later else suggest(name, tables)}"
            f"the tables so far are {', '.join(tables) or 'none'}",
            name.line,
        )

    def volume(self, key: str, name: Any) -> Volume:
        """Look up an input or an earlier step that is a volume."""
        volumes = [str(n) for n, built in self._built.items() if isinstance(built, Volume)]
        found = self._built.get(name) if isinstance(name, str) else None
        if not isinstance(found, Volume):
            hint = (
                "it comes later; "
                if isinstance(name, str) and name in self._data["steps"] and not found
                else suggest(str(name), volumes)
            )
            raise Misread(
                f"{key}: {values(name)} is no input or earlier volume; {hint}there are {', '.join(volumes)}",
                getattr(name, "line", None),
            )
        return found

    def _outputs(self) -> dict[str, Output]:
        outputs: dict[str, Output] = {}
        for name, entry in self._data["outputs"].items():
            with self._at("output", name):
                output = self._output(name, place_entry(entry))
                here = f"{place_of(output.path)}/".replace(os.sep, "/")
                for other, there in (
                    (n, f"{place_of(o.path)}/".replace(os.sep, "/")) for n, o in outputs.items()
                ):
                    if here.startswith(there) or there.startswith(here):
                        raise ValueError(f"its path clashes with that of the output {other!r}")
                outputs[str(name)] = output
        return outputs

    def _output(self, name: str, layout: dict[str, Any]) -> Output:
        step, _, part = (name, "", "") if name in self._built else name.rpartition(".")
        built = self._built.get(step)
        if built is None or (isinstance(built, Volume) and step != name):
            raise ValueError(
                f"no step has that name; {suggest(name, self._built)}there are {', '.join(self._built)}"
            )
        if isinstance(built, Volume) and is_in_image(layout):
            return self._labels_output(name, built, layout)
        require_keys(layout, LAYOUT if isinstance(built, Volume) else LAYOUT[:1], "an output")
        path = self._path(layout.get("path"))
        if isinstance(built, Volume):
            if path.lower().endswith((".csv", ".parquet")):
                raise ValueError(
                    "it is a volume, and goes to zarr or TIFF; a table comes from a step such as measure"
                )
            destination(path)
            return array_output(built, path, **_options(layout, _OUTPUT_NAMES))
        if not isinstance(built.result, gives.Tables):
            raise ValueError(
                "thresholds are no output; they are in the provenance of what uses them, and in the report"
            )
        if part not in built.result.parts:
            names = (f"{step}.{each}" if each else step for each in built.result.parts)
            raise ValueError(f"the step gives {built.result.noun}; name the output {' or '.join(names)}")
        check_table_path(path, overwrite=True)
        table = steps.table_output(path, str(name), built, part)
        return (
            self._joined[name].part(table, self._sample.name)
            if self._sample and name in self._joined
            else table
        )

    def _labels_output(self, step: str, labels: Volume, entry: dict[str, Any]) -> Output:
        require_keys(entry, IN_IMAGE, "an output into an image")
        given, name = entry["image"], entry.get("name")
        if name is not None and (not isinstance(name, Text) or name.value() is None):
            raise ValueError(f'name: {values(name)} must be text; put braces in quotes, as in "{{name}}"')
        name = step if name is None else str(name) if self._sample is None else self._sample.fill(name)
        is_input = isinstance(given, Text) and given in self._data["inputs"]
        image: Any = self._built[given] if is_input else self._path(given)
        for other, written in () if is_input else self._data["outputs"].items():
            path = place_entry(written).get("path")
            if isinstance(path, Text) and (other == given or place_of(self._path(path)) == place_of(image)):
                raise ValueError(
                    f"image: {given} is written by this recipe, but labels go into an image that exists; "
                    "write it first, with a recipe of its own or with `volmorph convert`"
                )
        options = _options({k: v for k, v in entry.items() if k not in ("image", "name")}, ())
        return labels_output(labels, image, name, **options)

    def _path(self, path: Any) -> str:
        return self._document.path(path, str if self._sample is None else self._sample.fill)


def check_steps(document: Document) -> None:
    """Refuse what is wrong with the steps whatever the inputs hold."""
    for name, step in document.data["steps"].items():
        with document.at("step", name):
            _operator_of(step)


def _operator_of(step: Any) -> tuple[Operator, dict[str, Any]]:
    """Return a step's operator, and its arguments as they were written."""
    if not isinstance(step, dict) or not isinstance(step.get("op"), Text):
        keys = list(step) if isinstance(step, dict) else []
        near = "".join(
            f"; did you mean 'op' for {str(key)!r}?"
            for key in keys
            if suggest(key.lower(), ["op", "operator"])
        )
        raise ValueError(f"a step is a mapping that names its operator, such as {{op: binarize}}{near}")
    given = dict(step)
    operator = steps.find_operator(str(given.pop("op")))
    is_cut = any("(" in given[k] and ")" in str(list(given)) for k in operator.having(Formula) if k in given)
    if is_cut or any(key.value() != str(key) for key in given if isinstance(key, Text)):
        example = "the expression" if operator.having(Formula) else '[1, 2, 2], or "ball:1,2,2"'
        raise ValueError(f"inside {{ }}, a comma starts a new key; write {example} in quotes")
    subject = "input" if "input" in given else operator.subject
    steps.check_names(operator, (str(key) for key in given if key != subject))
    for key in operator.having(Formula):
        formula(given[key])
    return operator, given


def _axes(value: Any, names: tuple[str, ...]) -> Any:
    """Read an argument that gives axes. A number in quotes is a name, if the volume has an axis so named."""
    if isinstance(value, list):
        return [_axes(item, names) for item in value]
    return values(value) if value in names else text.arguments(value)


def _options(entry: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {str(key): _option(key, value, names) for key, value in entry.items() if key != "path"}


def _option(key: str, value: Any, names: tuple[str, ...]) -> Any:
    if key in names and type(values(value)) in (int, float):
        return str(value)
    if key in names or key == "axes":
        return values(value)
    if isinstance(value, list):
        return [_option(key, item, names) for item in value]
    # Programs that write JSON may give a count as 2.0.
    found = text.arguments(value)
    return int(found) if isinstance(found, float) and found.is_integer() else found
