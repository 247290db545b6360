"""A JSON Schema of recipes, made from the declarations, with which editors complete and check them.

It knows names and types. Whether a name is that of a step, or a value is in range, only `plan` tells.
"""

import collections.abc
import inspect
import math
import re
import types
import typing
from collections.abc import Callable
from typing import Any

from volmorph.jobs.recipe import IN_IMAGE, LAYOUT, OPENING
from volmorph.jobs.steps import all_steps
from volmorph.ops.core import roles
from volmorph.ops.core.declaration import Operator
from volmorph.ops.core.several import Several
from volmorph.pictures.kinds import KINDS, Kind
from volmorph.saving import save
from volmorph.saving_labels import save_labels
from volmorph.volume import open as open_volume

Schema = dict[str, Any]

_NAME: Schema = {"type": ["string", "number"]}
"""A name or a path stays text, even if YAML takes it for a number."""
_WORDS = {
    "number": r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|\.?([iI]nf(inity)?|[nN]a[nN]))",
    "boolean": "[tT]rue|[fF]alse|TRUE|FALSE",
    "null": "[nN]one|NONE",
}
"""The text that a recipe reads as a value of each type."""
_TYPES: dict[Any, str] = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}


def recipe_schema() -> Schema:
    step = _one_of({name: _step(operator) for name, operator in all_steps().items()})
    path = {"type": "string", "minLength": 1}
    samples = [
        path,
        {"type": "array", "minItems": 1, "items": _NAME},
        {"type": "object", "minProperties": 1, "additionalProperties": _NAME},
    ]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A recipe for volmorph",
        "type": "object",
        "required": ["inputs", "outputs"],
        "additionalProperties": False,
        "properties": {
            "samples": {
                "description": "A glob, a list of paths, or a mapping from names to paths. The recipe runs "
                "on each, with {sample} and {name} in its paths.",
                "anyOf": samples,
            },
            "inputs": _places("For each name, what to open.", _entry(open_volume, OPENING)),
            "steps": {
                "description": "For each name, an operator and its arguments, in the order of the work.",
                "type": ["object", "null"],
                "additionalProperties": step,
            },
            "outputs": _places(
                "For the name of a step, where its result goes.",
                _entry(save, LAYOUT),
                _entry(save_labels, IN_IMAGE),
            ),
            "previews": {
                "description": "For each name, a picture that is drawn once the outputs are written.",
                "type": ["object", "null"],
                "additionalProperties": _one_of({name: _preview(kind) for name, kind in KINDS.items()}),
            },
        },
    }


def _one_of(choices: dict[str, Schema]) -> Schema:
    """Return the schema of a mapping whose `op` tells which of these it follows."""
    return {
        "type": "object",
        "required": ["op"],
        "properties": {"op": {"enum": list(choices)}},
        "allOf": [
            {"if": {"required": ["op"], "properties": {"op": {"const": name}}}, "then": schema}
            for name, schema in choices.items()
        ],
    }


def _preview(kind: Kind) -> Schema:
    notes = _descriptions(kind.function)
    properties: Schema = {
        "op": {"description": (kind.function.__doc__ or "").partition("\n")[0]},
        "input": {**_NAME, "description": "The input or the step to draw."},
        "path": {"type": "string", "pattern": r"\.([pP][nN][gG]|[sS][vV][gG]|[pP][dD][fF])$"},
        "dpi": {**_typed(float | None), "description": "By default 150 for PNG, and else 300."},
    }
    for name, parameter in list(kind.parameters.items())[1:]:
        properties[name] = {**_typed(parameter.annotation, name == "thresholds"), **notes.get(name, {})}
    return {"properties": properties, "required": ["input", "path"], "additionalProperties": False}


def _entry(function: Callable[..., Any], keys: tuple[str, ...]) -> Schema:
    """Return the schema of an input or an output. Its keys are a function's arguments, the place first."""
    parameters, notes = inspect.signature(function).parameters, _descriptions(function)
    properties = {
        key: {**(_NAME if key == keys[0] else _typed(parameters[key].annotation)), **notes.get(key, {})}
        for key in keys
    }
    return {"type": "object", "required": [keys[0]], "properties": properties, "additionalProperties": False}


def _places(description: str, *entries: Schema) -> Schema:
    return {
        "description": description,
        "type": "object",
        "minProperties": 1,
        "additionalProperties": {"anyOf": [_NAME, *entries]},
    }


def _step(operator: Operator) -> Schema:
    notes = _descriptions(operator.function)
    subject = {**_NAME, "description": "An input or an earlier step. By default the last volume before."}
    properties: Schema = {
        "op": {"description": (operator.function.__doc__ or "").partition("\n")[0]},
        **dict.fromkeys(("input", operator.subject), subject),
    }
    for parameter in operator.options:
        own = {
            **_argument(operator.roles[parameter.name], parameter.annotation),
            **notes.get(parameter.name, {}),
        }
        if type(parameter.default) in (bool, int, str) or (
            type(parameter.default) is float and math.isfinite(parameter.default)
        ):
            own["default"] = parameter.default
        properties[parameter.name] = own
    needed = [parameter.name for parameter in operator.options if parameter.default is parameter.empty]
    return {"properties": properties, "required": needed, "additionalProperties": False}


def _argument(role: roles.Role, annotation: Any) -> Schema:
    if isinstance(role, roles.Input):
        takes_more = isinstance(role, Several) or type(role).is_volume is not roles.Input.is_volume
        return {"type": ["string", "number", "null", *["array", "object"] * takes_more]}
    if isinstance(role, roles.Cells):
        return {"type": ["string", "array", "number", "null"]}
    if isinstance(role, roles.Output):
        return {"type": ["string", "null"]}
    # A unit, the name of an axis and that of a step are all text.
    takes_text = isinstance(role, roles.Physical | roles.Spacing | roles.Axes | roles.Threshold)
    return _typed(annotation, takes_text, isinstance(role, roles.PerAxis))


def _typed(annotation: Any, takes_text: bool = False, takes_list: bool = False) -> Schema:
    """Return the schema of a Python type. It is empty, and allows anything, for one it cannot express."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    kinds, items = {"string"} if takes_text else set(), [annotation] if takes_list else []
    for member in typing.get_args(annotation) if is_union else [annotation]:
        if typing.get_origin(member) in (collections.abc.Sequence, list, tuple):
            items.append(typing.get_args(member)[0])
        elif member in _TYPES:
            kinds.add(_TYPES[member])
        else:
            return {}
    schema: Schema = {}
    if "string" in kinds:
        kinds.add("number")
    else:
        words = (
            word
            for kind, word in _WORDS.items()
            if kind in kinds or (kind == "number" and "integer" in kinds)
        )
        schema["pattern"] = rf"^\s*({'|'.join(words)})\s*$"
    if items:
        schema["items"] = _typed(items[-1], takes_text)
    return {"type": sorted({*kinds, "string", *["array"] * bool(items)}), **schema}


def _descriptions(function: Callable[..., Any]) -> dict[str, Schema]:
    """Return what a docstring says of each parameter."""
    after = (inspect.getdoc(function) or "").partition("Parameters\n----------\n")[2]
    section = after.partition("\n---")[0]  # Returns and See Also have entries of the same form.
    entries = re.findall(r"(?m)^(\w+(?:, \w+)*) : (.*)((?:\n +.*)*)", section)
    return {
        name: {"description": " ".join(f"({kind}) {text}".replace("``", "`").split())}
        for names, kind, text in entries
        for name in names.split(", ")
    }
