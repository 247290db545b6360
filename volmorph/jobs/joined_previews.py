"""The previews that draw a table of all samples together."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from volmorph.jobs.document import Document, place_entry
from volmorph.jobs.preview_entries import Entry, kind_of
from volmorph.jobs.samples import Sample, is_for_each
from volmorph.pictures.drawing import drawn
from volmorph.storage.files.places import place_of
from volmorph.storage.formats.tables import TABLE

if TYPE_CHECKING:
    from volmorph.pictures.figures import Picture


class JoinedPreviews:
    def __init__(self, document: Document, samples: Sequence[Sample], overwrite: bool) -> None:
        """Check all that needs no sample's steps. The `Previews` of each sample check the rest."""
        self._document, self._entries = document, list[Entry]()
        for name, given in document.previews.items():
            with document.at("preview", name):
                kind, entry = kind_of(given), Entry(document, name, samples[0].fill, None)
                if is_for_each(given["path"]):
                    continue
                if kind.volumes:
                    raise ValueError(
                        f"every sample would be drawn to {entry.place}; put {{name}} in the path, as in "
                        '"out/{name}.png". Only the plots of tables take all samples together'
                    )
                if given["input"] not in document.data["outputs"]:
                    raise ValueError(
                        f"to draw all samples together, input must name a table among the outputs, which "
                        f"{given['input']} is not; add it there, or put {{name}} in the path"
                    )
                entry.require_free([], overwrite)
                self._entries.append(entry)

    def planned(self) -> dict[str, Any]:
        return {str(entry.name): {"path": str(entry.place), "op": entry.op} for entry in self._entries}

    def publish(self, samples: Sequence[Sample]) -> dict[str, Any]:
        """Draw the previews that are out of date from these samples' tables, and return their report."""
        facts = {}
        for entry in self._entries:
            template = place_entry(self._document.data["outputs"][entry.names[entry.kind.subject]])["path"]
            named = {each.name: each for each in samples} if is_for_each(template) else {"": samples[0]}
            paths = {name: self._document.path(template, each.fill) for name, each in named.items()}
            keys = {name: TABLE.provenance(place_of(path)).get("key") for name, path in paths.items()}
            key = entry.key({"tables": keys}) if all(keys.values()) else None
            facts[str(entry.name)] = entry.publish(key, functools.partial(_drawn, entry, paths))
        return facts


def _drawn(entry: Entry, paths: dict[str, str]) -> "Picture":
    return drawn(entry.kind.prepared(table=paths.get("", paths), **entry.options), with_pyplot=False)
