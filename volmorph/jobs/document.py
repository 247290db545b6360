"""A recipe as data: its sections, and overrides of their values."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.jobs import text
from volmorph.jobs.steps import suggest
from volmorph.jobs.text import Misread, Text
from volmorph.ops.core.errors import ArgumentTypeError, ArgumentValueError
from volmorph.storage.files.paths import StrPath, is_url
from volmorph.storage.files.places import without_secrets
from volmorph.storage.formats.table_reader import is_table_name

Sections = dict[str, dict[str, Any]]

PLACEHOLDERS = ("sample", "name")
"""What may stand between braces in the paths of a recipe that has samples."""

_SECTIONS = ("inputs", "steps", "outputs")
_SAMPLES, _PREVIEWS = "samples", "previews"


class Document:
    """A recipe that has been read, with its overrides. Nothing that it names has been opened."""

    def __init__(self, source: StrPath | Mapping[str, Any], overrides: Mapping[str, Any]) -> None:
        self.name = "the recipe" if isinstance(source, Mapping) else os.fspath(source)
        file = None if isinstance(source, Mapping) else Path(source).expanduser().absolute()
        self.folder = self.samples_folder = Path.cwd() if file is None else file.parent
        with self.at():
            given = as_text(source) if file is None else text.load(file)
            self.data, self.is_sorted = sections(given), looks_sorted(given)
            self.previews = _section(given, _PREVIEWS)
            """The previews are no part of `data`, which goes into the provenance of the outputs."""
            self.samples, self.samples_key = (
                given.get(_SAMPLES),
                next((k for k in given if k == _SAMPLES), ""),
            )
            if _SAMPLES in overrides:
                value, self.samples_folder = as_text(overrides[_SAMPLES]), Path.cwd()
                is_list = isinstance(value, Text) and value[:1] + value[-1:] in ("[]", "{}")
                self.samples, self.samples_key = text.parse(value) if is_list else value, _SAMPLES
            for path, value in overrides.items():
                if path != _SAMPLES:
                    override(
                        self.data | {_PREVIEWS: self.previews}, path, as_text(value), self.samples is not None
                    )
        if self.samples is not None:
            for entries in (self.data["inputs"], self.data["outputs"]):
                entries.update({name: _with_bare_placeholder(entry) for name, entry in entries.items()})

    def previewed(self) -> list[str]:
        """Return the names of the steps that the previews draw."""
        entries = (entry for entry in self.previews.values() if isinstance(entry, dict))
        names = (
            entry.get(key)
            for entry in entries
            for key in ("input", "overlay", "mask", "points", "thresholds")
        )
        return [name for name in names if isinstance(name, Text)]

    @contextlib.contextmanager
    def at(self, kind: str = "", name: str = "") -> Iterator[None]:
        """Add the file, the line and the step to any error inside, and keep its kind."""
        try:
            yield
        except (ValueError, TypeError, OverflowError, OSError) as error:
            line = getattr(error, "line", None) or getattr(name, "line", None)
            where = ", ".join(
                filter(None, (self.name, line and f"line {line}", kind and f"{kind} {str(name)!r}"))
            )
            is_builtin = type(error).__module__ == "builtins" and not isinstance(error, UnicodeError)
            is_kept = is_builtin or isinstance(error, ArgumentValueError | ArgumentTypeError)
            same = type(error) if is_kept else ValueError
            cause = (isinstance(error, OSError) and not kind and error.strerror) or error
            raise same(f"{where}: {cause}") from error

    def path(self, path: Any, fill: Callable[[str], str] = str) -> str:
        """Return a path of the recipe, made absolute once `fill` has put a sample into it."""
        if not isinstance(path, Text) or path.value() is None:
            is_bare = isinstance(path, dict) and path.keys() & PLACEHOLDERS
            raise ValueError("it needs a path or a URL" + "; braces need `samples:`" * bool(is_bare))
        return self.absolute(fill(str(path)))

    def absolute(self, path: str) -> str:
        return path if is_url(path) else str(self.folder / os.path.expanduser(path))


def _with_bare_placeholder(entry: Any) -> Any:
    """Turn the mapping that YAML makes of an unquoted `{sample}` back into a path."""
    if not isinstance(entry, dict):
        return entry
    if len(entry) == 1 and (name := next(iter(entry))) in PLACEHOLDERS and values(entry[name]) is None:
        return Text(f"{{{name}}}")
    return {
        key: _with_bare_placeholder(value) if key in ("path", "image", "name") else value
        for key, value in entry.items()
    }


def sections(data: Any) -> Sections:
    if not isinstance(data, dict):
        raise ValueError("a recipe is a mapping with the keys inputs, steps and outputs")
    require_keys(data, (*_SECTIONS, _SAMPLES, _PREVIEWS), "a recipe")
    return {name: _section(data, name) for name in _SECTIONS}


def _section(data: dict[str, Any], name: str) -> dict[str, Any]:
    section = data.get(name) or {}
    if not isinstance(section, dict) or not (section or name in ("steps", _PREVIEWS)):
        raise ValueError(f"{name} must be a mapping from names, as in `{name}: {{NAME: ...}}`")
    # Copies, as an alias may have given two steps the very same mapping.
    return {key: dict(entry) if isinstance(entry, dict) else entry for key, entry in section.items()}


def looks_sorted(data: dict[str, Any]) -> bool:
    """Whether sections and steps are in the order that `yaml.dump` or `jq -S` leaves, not a person's."""
    steps = list(data.get("steps") or ())
    return len(steps) > 1 and list(data) == sorted(data) and steps == sorted(steps)


def override(data: Sections, path: str, value: Any, has_samples: bool) -> None:
    """Set the value at a dotted path of a recipe, such as ``steps.smooth.sigma``."""
    section, _, rest = path.partition(".")
    if section not in data or not rest:
        raise ValueError(
            f"cannot set {path!r}; {suggest(section, (*data, _SAMPLES))}"
            "write inputs.NAME, steps.NAME.ARGUMENT or outputs.NAME, previews.NAME.OPTION, or samples"
        )
    entries = data[section]
    name, key = (rest, None) if rest in entries or "." not in rest else rest.rsplit(".", 1)
    if name not in entries:
        raise ValueError(
            f"cannot set {path!r}; {suggest(name, entries)}the {section} are {', '.join(entries)}"
        )
    if section != "steps" and not (key is None and isinstance(value, dict)):
        entry = _with_bare_placeholder(entries[name]) if has_samples else entries[name]
        entries[name], key = place_entry(entry), key or "path"
    if isinstance(value, Text):
        is_name = value in data["inputs"] or value in data["steps"]
        is_file = value.lower().endswith(".npy") or is_table_name(value)
        is_image = section == "outputs" and key == "image"
        is_path = key == "path" or (
            not is_name and (is_image or (section in ("steps", _PREVIEWS) and key and is_file))
        )
        try:
            if not (is_path and has_samples and value.startswith("{sample}")):
                value = _from_here(value, has_samples) if is_path else text.parse(value)
        except Misread as error:
            raise ValueError(f"cannot set {path}={value}: {error}") from None
    if key is None:
        entries[name] = value
    elif isinstance(entries[name], dict):
        entries[name][key] = value
    else:
        raise ValueError(f"cannot set {path!r}: {section}.{name} has no keys")


def _from_here(path: Text, has_samples: bool) -> Text:
    """Make the path of an override absolute from the working directory, as on any command line."""
    if is_url(path) or path.value() is None:
        return path
    here = os.getcwd().replace("{", "{{").replace("}", "}}") if has_samples else ""
    return Text(os.path.abspath(os.path.join(here, os.path.expanduser(path))))


def require_keys(mapping: dict[str, Any], allowed: tuple[str, ...], what: str) -> None:
    for key in mapping:
        if key not in allowed:
            fault = f"{what} has no key {str(key)!r}; {suggest(key, allowed)}it takes {', '.join(allowed)}"
            raise Misread(fault, getattr(key, "line", None))


def place_entry(entry: Any) -> dict[str, Any]:
    """Return an input or an output as a mapping. A recipe may give just its path."""
    return entry if isinstance(entry, dict) else {"path": entry}


def is_in_image(entry: Any) -> bool:
    """Whether an output adds labels to an image, and so has no path of its own."""
    return isinstance(entry, dict) and "image" in entry


def values(data: Any) -> Any:
    """Return the data with each `Text` turned into its value. A URL loses any password, for provenance."""
    if isinstance(data, dict):
        return {str(key): values(value) for key, value in data.items()}
    if isinstance(data, list):
        return [values(item) for item in data]
    if not isinstance(data, Text):
        return data
    return without_secrets(data) if is_url(data) else data.value()


def as_text(data: Any) -> Any:
    """Convert Python's data to the form that a file gives, within the same limits."""
    count = 0

    def convert(item: Any, depth: int) -> Any:
        nonlocal count
        if (count := count + 1) > text.MOST_VALUES or depth > text.MOST_DEPTH:
            raise ValueError(
                f"it is over the limit of {text.MOST_VALUES:,} values, or of {text.MOST_DEPTH} levels"
            )
        item = item.tolist() if isinstance(item, np.ndarray | np.generic) else item
        if isinstance(item, Mapping):
            return {Text(key): convert(value, depth + 1) for key, value in item.items()}
        if isinstance(item, list | tuple):
            return [convert(value, depth + 1) for value in item]
        if isinstance(item, os.PathLike):
            return Text(os.fspath(item))
        if item is not None and not isinstance(item, str | int | float):
            raise TypeError(
                f"a recipe holds numbers, text, lists and mappings, but not {type(item).__name__}"
            )
        return Text(item)

    return convert(data, 0)
