"""Gives mkdocstrings the signatures and docstrings that `help` shows.

mkdocstrings reads the source, in which the public names are lazy and `@operator` has not yet written the
parameters. It also expects Markdown, so numpydoc's citations, lists of terms and See Also are translated.
"""

import inspect
import re
import textwrap
from functools import cached_property
from typing import Any

import griffe

from docs.tools.families import find, public_names


class FromRunningCode(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        public = public_names()
        for path in public:
            module, _, name = path.rpartition(".")
            parent = pkg if module == pkg.name else pkg[module.partition(".")[2]]
            parent.members[name] = _described(name, find(path), parent, public)


def _described(name: str, thing: Any, parent: Any, public: list[str]) -> griffe.Object:
    described: griffe.Object
    if inspect.isclass(thing):
        described = griffe.Class(name, parent=parent)
        for key, member in _members(thing).items():
            described.members[key] = _described(key, member, described, public)
    elif isinstance(thing, property | cached_property):
        described = griffe.Attribute(name, parent=parent)
    else:
        described = griffe.Function(name, parent=parent, parameters=_parameters(thing))
    if text := inspect.getdoc(thing):
        described.docstring = _docstring(_as_markdown(text, parent.path, public), described)
    return described


def _docstring(text: str, owner: Any) -> griffe.Docstring:
    docstring = griffe.Docstring(
        text, parent=owner, parser="numpy", parser_options={"warn_missing_types": False}
    )
    for section in docstring.parsed:
        if isinstance(section, griffe.DocstringSectionParameters):
            # griffe would take the first of {"a", "b"} for the default, and give "x, y : int" a common one.
            for parameter in section.value:
                if parameter.name in owner.parameters:
                    parameter.default = owner.parameters[parameter.name].default
    return docstring


def _members(cls: type) -> dict[str, Any]:
    """The public methods and properties, and a constructor that users may call."""
    members = {
        name: member
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("volmorph.")
        for name, member in vars(base).items()
        if not name.startswith("_") and (callable(member) or isinstance(member, property | cached_property))
    }
    if "\nParameters\n" in (inspect.getdoc(cls) or ""):
        members["__init__"] = cls.__init__
    return members


def _parameters(function: Any) -> griffe.Parameters:
    def default(value: Any) -> str | None:
        if value is inspect.Parameter.empty:
            return None
        return value.__name__ if inspect.isclass(value) else repr(value).replace("'", '"')

    return griffe.Parameters(
        *(
            griffe.Parameter(
                p.name, kind=griffe.ParameterKind[p.kind.name.lower()], default=default(p.default)
            )
            for p in inspect.signature(function).parameters.values()
        )
    )


def _as_markdown(text: str, scope: str, public: list[str]) -> str:
    summary, *rest = re.split(r"(?m)^(\w[\w ]*\n-{4,}\n)", text)
    parts = [_prose(summary)]
    for heading, body in zip(rest[::2], rest[1::2], strict=True):
        if heading.startswith("See Also"):
            body = _see_also(body, scope, public)
        elif not heading.startswith("Examples"):
            body = _prose(body)
        parts += [heading, body]
    return "".join(parts)


def _prose(text: str) -> str:
    text = re.sub(r"(?m)^\.\. \[(\w+)\] (.*(?:\n +.*)*)", lambda m: f"- [{m[1]}] {_one_line(m[2])}", text)
    text = re.sub(r"\[(\w+)\]_", r"[\1]", text)
    text = re.sub(r"(?i):doi:`([^`]+)`", r"[doi:\1](https://doi.org/\1)", text)
    # A term in backticks with its definition indented below it.
    term = r"(?m)^( +)(``.*``)\n((?:\1 +\S.*\n?)+)"
    return re.sub(term, lambda m: f"{m[1]}- {m[2]}: {_one_line(m[3])}\n", text)


def _see_also(text: str, scope: str, public: list[str]) -> str:
    def link(name: str) -> str:
        name = name.strip("` ")
        for path in (f"{scope}.{name}", f"volmorph.{name}", name):
            owner, _, member = path.rpartition(".")
            if path in public or (owner in public and hasattr(find(owner), member)):
                return f"[`{name}`][{path}]"
        if "." in name and not name.startswith(("volmorph.", "Volume.")):
            return f"`{name}`"  # another library's
        return (
            f"[`{name}`][volmorph.{name.removeprefix('volmorph.')}]"  # a broken link, which fails the build
        )

    lines = []
    for entry in re.findall(r"(?m)^\S.*(?:\n +.*)*", textwrap.dedent(text)):
        names, _, note = _one_line(entry).partition(" :")
        lines.append("- " + ", ".join(map(link, filter(None, names.split(",")))) + (note and f":{note}"))
    return "\n".join(lines) + "\n\n"


def _one_line(text: str) -> str:
    return " ".join(text.split())
