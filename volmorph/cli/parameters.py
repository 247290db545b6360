"""Turns ``name=value`` words into an operator's arguments. A value is data, and is never run."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from volmorph.jobs.array_steps import Following
from volmorph.jobs.calculate import SUBJECT, Formula, Named, formula
from volmorph.jobs.steps import check_names, load_element
from volmorph.jobs.text import Misread, arguments, parse
from volmorph.ops.core import roles
from volmorph.ops.core.declaration import Operator
from volmorph.storage.formats.table_reader import is_table_name
from volmorph.volume import Volume
from volmorph.volume import open as open_volume

_WORDS = {"true": True, "false": False, "none": None}


def parse_parameters(operator: Operator, words: Sequence[str]) -> dict[str, Any]:
    texts = parse_pairs(words)
    names = [name for key in operator.having(Formula) if key in texts for name in _names_in(texts[key])]
    if missing := [name for name in names if name not in texts or name in operator.roles]:
        raise ValueError(
            f"the expression names {missing[0]}; SRC is `{SUBJECT}`, and any other volume needs NAME=PATH"
        )
    named = {name: open_volume(texts.pop(name)) for name in names}
    check_names(operator, texts)
    given = {name: parse_value(name, text, operator.roles[name]) for name, text in texts.items()}
    return given | dict.fromkeys(operator.having(Named), named)


def _names_in(text: str) -> list[str]:
    return [name for name in formula(_unquoted(text)).names if name != SUBJECT]


def parse_pairs(words: Sequence[str]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or not text:
            raise ValueError(f"{word!r} is not of the form name=value")
        if name in texts:
            raise ValueError(f"{name} is given twice")
        texts[name] = text
    return texts


def parse_overrides(words: Sequence[str]) -> dict[str, str]:
    for word in words:
        if "=" not in word:
            raise ValueError(f"--set {word} is not of the form inputs.NAME=PATH or steps.NAME.ARGUMENT=VALUE")
    return dict(word.partition("=")[::2] for word in words)


def parse_volumes(flag: str, words: Sequence[str]) -> Volume | dict[str, Volume]:
    """Open each ``[NAME=]PATH``. One path alone gives its volume; others are named after their files."""
    found: dict[str, Volume] = {}
    for word in words:
        named = None if os.path.exists(word) else re.fullmatch(r"([\w-]+)=(.+)", word)
        if not named and len(words) == 1:
            return open_volume(word)
        name, path = named.groups() if named else (Path(word).name.partition(".")[0], word)
        if name in found or not re.fullmatch(r"[^*?]+", name):
            raise ValueError(f"{flag} {word} has no name of its own; give it one, as in {flag} NAME={path}")
        found[name] = open_volume(path)
    return found


def parse_value(name: str, text: str, role: roles.Role | None = None) -> Any:
    if isinstance(role, Following) and "," in text and not os.path.exists(text):
        return {str(number): open_volume(path) for number, path in enumerate(text.split(","))}
    if isinstance(role, roles.Input) and text.lower() != "none" and role.is_volume(text):
        return open_volume(text)
    if isinstance(role, roles.Cells) and text.lower().endswith(".npy"):
        return load_element(name, text)
    text = _unquoted(text)
    if isinstance(role, roles.Text) or (isinstance(role, roles.Table) and is_table_name(text)):
        return text
    if text.startswith(("[", "{")):
        try:
            return arguments(parse(text))
        except Misread:
            form = "a list such as [[0,1,0],[1,1,1]]" if text[0] == "[" else "a mapping such as {3: 1, 8: 2}"
            raise ValueError(f"{name}={text[:60]} is not {form}") from None
    if "," in text and ":" not in text:
        return tuple(_scalar(part) for part in text.strip("()").removesuffix(",").split(","))
    return _scalar(text)


def _unquoted(text: str) -> str:
    """Remove quotes that the shell has left, as cmd.exe leaves single ones."""
    quoted = re.fullmatch(r"""\s*("[^"]*"|'[^']*')\s*""", text)
    return quoted[1][1:-1] if quoted else text


def _scalar(text: str) -> Any:
    text = _unquoted(text)
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return _WORDS.get(text.strip().lower(), text.strip())
