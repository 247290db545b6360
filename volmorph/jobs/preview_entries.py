"""An entry of a recipe's `previews`: what it asks for, and its file, which is redrawn when out of date."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from volmorph.graph.nodes.nodes import bundle
from volmorph.graph.outputs.job import versions
from volmorph.graph.resume.inputs import Inputs
from volmorph.graph.resume.keys import key_of
from volmorph.jobs import text
from volmorph.jobs.document import Document, require_keys, values
from volmorph.jobs.steps import suggest
from volmorph.jobs.text import Text
from volmorph.pictures.files import check_dpi, check_format, encoded, key_in
from volmorph.pictures.kinds import KINDS, Kind
from volmorph.storage.files.places import Place, remove
from volmorph.storage.publish.destination import already_there, check_file_path
from volmorph.storage.publish.small_file import publish_file
from volmorph.warning import message_of, warn

if TYPE_CHECKING:
    from volmorph.pictures.figures import Picture

OWN_KEYS = ("op", "input", "path", "dpi")
"""The keys of a preview that are no argument of the picture's function."""
_TEXTS = ("title", "xlabel", "ylabel", "column", "along", "by", "weight", "planes", "classes", "colors")
"""The options whose values stay text, even where they look like numbers."""


def kind_of(entry: Any) -> Kind:
    """Return the kind of picture, and refuse what is wrong with an entry whatever the inputs hold."""
    if not isinstance(entry, dict) or not isinstance(entry.get("op"), Text):
        raise ValueError("a preview is a mapping such as {op: show, input: scan, path: scan.png}")
    if (op := str(entry["op"])) not in KINDS:
        raise ValueError(f"there is no picture {op!r}; {suggest(op, KINDS)}there are {', '.join(KINDS)}")
    require_keys(entry, (*OWN_KEYS, *list(KINDS[op].parameters)[1:]), op)
    if not isinstance(entry.get("input"), Text):
        raise ValueError("it needs `input:` with the name of the input or the step to draw")
    return KINDS[op]


class Entry:
    """One preview of a recipe, with its options and its file."""

    def __init__(self, document: Document, name: str, fill: Callable[[str], str], sample: str | None) -> None:
        """Check all that needs no step. `fill` puts a sample into the path."""
        self.name, self._document, given = name, document, document.previews[name]
        self.kind, self.op = kind_of(given), str(given["op"])
        path = document.path(given.get("path"), fill)
        check_format(path)
        self.place, self._dpi = check_file_path(path, True), check_dpi(text.arguments(given.get("dpi")))
        arguments = {self.kind.subject: given["input"]} | {
            str(k): given[k] for k in given if k not in OWN_KEYS
        }
        self.names: dict[str, Any] = {}
        """The arguments that name a volume, a table or found thresholds."""
        self.options: dict[str, Any] = {}
        for key, value in arguments.items():
            is_found = key == "thresholds" and isinstance(text.arguments(value), str)
            is_listed = key == "points" and isinstance(value, list)
            if is_found or (key in (*self.kind.volumes, *self.kind.tables) and not is_listed):
                self.names |= {key: value} if values(value) is not None or key == self.kind.subject else {}
            else:
                self.options[key] = _as_text(value) if key in _TEXTS else text.arguments(value)
        if sample is not None and isinstance(title := self.options.get("title"), str):
            self.options["title"] = title.replace("{name}", sample)

    def require_free(self, taken: Iterable[tuple[str, Place]], overwrite: bool) -> None:
        """Refuse a path that is taken. Any preview may be replaced, but another file needs `overwrite`."""
        for what, place in taken:
            here, there = (f"{each}/".replace("\\", "/") for each in (self.place, place))
            if here.startswith(there) or there.startswith(here):
                raise ValueError(f"its path clashes with that of {what}")
        if not overwrite and self.place.exists() and key_in(self.place) is None:
            raise already_there(self.place)

    def key(self, data: Mapping[str, Any]) -> str | None:
        """Return a digest of all that decides the picture, given what stands for each named argument."""
        form = self.op, sorted(self.options.items()), self._dpi, versions()["volmorph"]
        with contextlib.closing(Inputs()) as inputs:
            return key_of(bundle([]).made_by("preview", **data), form, inputs)

    def is_current(self, key: str | None) -> bool:
        return key is not None and key_in(self.place) == key

    def publish(self, key: str | None, draw: Callable[[], "Picture"]) -> dict[str, Any]:
        """Draw it unless it is current, and return its entry in a report. A failure is only a warning."""
        facts: dict[str, Any] = {"path": str(self.place), "was_current": False}
        try:
            if self.is_current(key):
                return facts | {"was_current": True}
            publish_file(self.place, encoded(draw(), self.place.name, self._dpi, key or ""))
        except Exception as error:
            facts["error"] = message_of(error)
            with contextlib.suppress(OSError):  # An old preview would pass for one of the new results.
                if key_in(self.place) not in (None, key):
                    remove(self.place.parent, [self.place.name])
            warn(f"{self._document.name}: the preview {str(self.name)!r} was not drawn: {facts['error']}")
        return facts


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return None if values(value) is None else str(value)
