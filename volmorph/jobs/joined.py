"""A table that joins those of all samples.

Each sample's rows are an ordinary output of its job, in the hidden folder `.NAME.samples`, so they are made
once and resume like any other. The joined table's provenance holds their keys. It needs no `overwrite` to
grow by further samples, but it does to lose or change a row.
"""

import functools
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from volmorph.graph.outputs.job import versions
from volmorph.graph.outputs.specs import Table
from volmorph.storage.base.fingerprint import FORMAT, digest, plain
from volmorph.storage.files.places import Place
from volmorph.storage.formats.tables import SAMPLE_COLUMN, TABLE, check_table_path, columns_of, join_tables
from volmorph.storage.publish import publisher_for
from volmorph.storage.publish.destination import already_there, require_room_for_provenance


class Joined:
    """One joined table, and the parts that the samples write for it."""

    def __init__(self, path: str, names: Collection[str], overwrite: bool) -> None:
        """Raise if what is at `path` could not be replaced by the table of these samples."""
        self.place, self._overwrite = check_table_path(path, True), overwrite
        require_room_for_provenance(self.place)
        publisher_for(self.place).recover()
        self._kept = self._to_keep()
        for name in self._kept.keys() - set(names):
            raise self._would_lose(name, "is not among the samples")

    def part(self, table: Table, name: str) -> Table:
        """Return the output for one sample's rows."""
        return replace(table, path=str(self._part(name)), guard=functools.partial(self._require_same, name))

    def misfits(self, names: Collection[str]) -> dict[str, str]:
        """Return why each sample that has a column in another unit than most cannot be joined."""
        units: dict[str, dict[str, str | None]] = {}
        for name in names:
            stated = TABLE.recorded(self._part(name)).get("units", {})
            for column in columns_of(self._part(name)):
                units.setdefault(column, {})[name] = stated.get(column)
        found: dict[str, str] = {}
        for column, own in units.items():
            ((usual, _),) = Counter(own.values()).most_common(1)
            for name in (name for name, unit in own.items() if unit != usual):
                found.setdefault(
                    name,
                    f"its column {column!r} has the unit {own[name] or 'none'}, but in {self.place.name} "
                    f"that has {usual or 'none'}; give the input its spacing in one unit, or give each "
                    "sample a table of its own, with {name} in the path",
                )
        return found

    def publish(self, names: Collection[str], left_out: Collection[str], recipe: Any) -> dict[str, Any]:
        """Join the rows of these samples, unless that is done. It returns the output's entry in a report."""
        parts = {name: TABLE.recorded(self._part(name)) for name in names}
        keys = {name: part.get("key") or part[TABLE.field] for name, part in parts.items()}
        key, publisher = f"joined-{digest(list(keys.items()))}", publisher_for(self.place)
        facts: dict[str, Any] = {"path": str(self.place), "was_current": TABLE.holds(self.place, key)}
        if not facts["was_current"]:
            with publisher.working(), publisher.draft("table") as draft:
                for name, kept in self._to_keep().items():
                    if keys.get(name) != kept:
                        raise self._would_lose(name, "has changed" if name in keys else "has failed")
                units = {column: unit for part in parts.values() for column, unit in part["units"].items()}
                files = {name: self._part(name) for name in names}
                facts["rows"] = join_tables(files, SAMPLE_COLUMN, units, draft, self.place.name)
                self._require_unchanged(parts)
                provenance = {"format": FORMAT, "key": key, "versions": versions(), "recipe": plain(recipe)}
                provenance |= {"samples": keys, "left_out": list(left_out), "units": units}
                publisher.put_file(draft, TABLE, True, provenance)
        return facts | {"provenance": TABLE.recorded(self.place)}

    def _part(self, name: str) -> Place:
        return self.place.parent / f".{self.place.name}.samples" / f"{name}.{self.place.name.split('.')[-1]}"

    def _to_keep(self) -> dict[str, str]:
        """Return the keys of the samples whose rows are published and may not be lost."""
        if self._overwrite or not self.place.exists():
            return {}
        if not isinstance(keys := TABLE.provenance(self.place).get("samples"), dict):
            raise already_there(self.place)
        return keys

    def _require_same(self, name: str, key: str | None) -> None:
        if key is not None and self._kept.get(name, key) != key:
            raise self._would_lose(name, "has changed, or the steps have")

    def _require_unchanged(self, parts: Mapping[str, Any]) -> None:
        for name, provenance in parts.items():
            if TABLE.provenance(self._part(name)) != provenance:
                raise OSError(f"{self._part(name)} was changed before it was joined; run again")

    def _would_lose(self, name: str, why: str) -> FileExistsError:
        return FileExistsError(
            f"{self.place} holds rows of the sample {name!r}, which {why}; pass overwrite=True (--overwrite) "
            "to replace it"
        )
