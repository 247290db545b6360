"""Turns ``name=value`` words into an operator's arguments. A value is data, and is never run."""

import difflib
import inspect
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from volmorph.ops.registry import OPERATORS
from volmorph.volume import open as open_volume

_VOLUMES = {"mask"}
"""Parameters whose value is the path of a volume."""
_ELEMENTS = {"footprint", "structure", "structure1", "structure2"}
_WORDS = {"true": True, "false": False, "none": None}


def find_operator(name: str) -> Callable[..., Any]:
    if name not in OPERATORS:
        raise ValueError(
            f"there is no operator {name!r}; {_suggest(name, OPERATORS)}`volmorph ops` lists them"
        )
    return OPERATORS[name]


def parse_parameters(operator: Callable[..., Any], words: Sequence[str]) -> dict[str, Any]:
    _, *parameters = inspect.signature(operator).parameters.values()
    names = [parameter.name for parameter in parameters]
    arguments: dict[str, Any] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or not text:
            raise ValueError(f"{word!r} is not of the form name=value")
        if name not in names:
            hint = f"{_suggest(name, names)}it takes {', '.join(names)}"
            raise ValueError(f"{operator.__name__} has no argument {name!r}; {hint}")
        if name in arguments:
            raise ValueError(f"{name} is given twice")
        arguments[name] = parse_value(name, text)
    for parameter in parameters:
        if parameter.default is parameter.empty and parameter.name not in arguments:
            raise ValueError(f"{operator.__name__} needs {parameter.name}=...")
    return arguments


def parse_value(name: str, text: str) -> Any:
    if name in _VOLUMES and text.lower() != "none":
        return open_volume(text)
    if name in _ELEMENTS and text.lower().endswith(".npy"):
        try:
            return np.load(text, allow_pickle=False)
        except (ValueError, EOFError):
            raise ValueError(f"{name}={text} is not a NumPy file of numbers") from None
    if text.startswith("["):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise ValueError(f"{name}={text[:60]} is not a list such as [[0,1,0],[1,1,1]]") from None
    if "," in text and ":" not in text:
        return tuple(_scalar(part) for part in text.strip("()").removesuffix(",").split(","))
    return _scalar(text)


def _scalar(text: str) -> Any:
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return _WORDS.get(text.strip().lower(), text.strip())


def _suggest(word: str, choices: Iterable[str]) -> str:
    return "".join(f"did you mean {match!r}? " for match in difflib.get_close_matches(word, choices, n=1))
