"""What a program written against a release can depend on, as plain data."""

import inspect

import numpy as np
import typer

import volmorph
from volmorph import transport
from volmorph.cli.app import app
from volmorph.compat import kornia

MODULES = (volmorph, volmorph.config, transport, kornia)


def parameters(function):
    """A row of name, kind and default for each."""
    return [
        [p.name, p.kind.name.lower(), None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def names():
    """The parameters of each public function and method. Other names have None."""
    found = {}
    for module in MODULES:
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            is_class = inspect.isclass(thing)
            takes_arguments = callable(thing) and name not in ("Volume", "Transport", "CudaUnavailableError")
            found[path] = parameters(thing) if takes_arguments else None
            for member in {*vars(thing), *getattr(thing, "__annotations__", ())} if is_class else ():
                if not member.startswith("_"):
                    method = getattr(thing, member, None)
                    found[f"{path}.{member}"] = parameters(method) if inspect.isfunction(method) else None
    return dict(sorted(found.items()))


def commands():
    """For each command, its arguments in order and its flags, with their defaults."""
    root = typer.main.get_command(app)
    found = {}
    for name, command in {"": root, **root.commands}.items():
        flags = [p for p in command.params if p.param_type_name == "option"]
        found[name] = {
            "arguments": [[p.name, p.required] for p in command.params if p not in flags],
            "flags": {flag: str(p.default) for p in flags for flag in (*p.opts, *p.secondary_opts)},
        }
    return found


def tables():
    labels = np.ones((2, 2, 2), "u1")
    return {
        "measure": list(volmorph.measure(labels, labels)),
        "measure with a batch axis": list(volmorph.measure(labels, axes=(1, 2))),
    }


def fields(document, path=""):
    """The path of each field of a report or a plan. Names that the user chose appear as `*`."""
    if isinstance(document, list):
        return {field for item in document for field in fields(item, f"{path}[]")}
    if not isinstance(document, dict) or path.endswith((".found", ".recipe")):
        return set()
    paths = {name: f"{path}.{'*' if path == '.outputs' else name}" for name in document}
    return {*paths.values(), *(field for name in document for field in fields(document[name], paths[name]))}
