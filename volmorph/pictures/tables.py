"""The tables that pictures take, with their columns found by name and their units."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.files.places import place_of, read_with
from volmorph.storage.formats.table_reader import read_columns
from volmorph.storage.formats.tables import TABLE
from volmorph.units import unit_named

_UNIT_SUFFIX = re.compile(r"_(per_)?(px|[pnumck]m|angstrom)([2-8]?)$")
"""What `named_columns` adds to a name."""


class TableView:
    """A DataFrame, a mapping of columns, or a file of which only the wanted columns are read."""

    def __init__(self, given: Any, name: str) -> None:
        self.name, self._given = name, given
        self._is_file = isinstance(given, str | os.PathLike)
        if self._is_file:
            self.columns, self._units = _header(given)
        elif isinstance(given, Mapping) or hasattr(given, "columns"):
            self.columns, self._units = list(map(str, given)), getattr(given, "attrs", {}).get("units", {})
        else:
            hint = "; pass one of its tables" * isinstance(given, tuple)
            raise TypeError(
                f"{name} must be a DataFrame, a mapping of columns or the path of a .csv or .parquet file, "
                f"not {type(given).__name__}{hint}"
            )

    def find(self, *wanted: str) -> str | None:
        """Return the first of these columns that is there, with or without a unit at the end of its name."""
        for name in wanted:
            found = [each for each in self.columns if name in (each, _UNIT_SUFFIX.sub("", each))]
            if found:
                return name if name in found else found[0]
        return None

    def require(self, option: str, *wanted: Any) -> str:
        if (found := self.find(*wanted)) is None:
            raise ValueError(
                f"{option} needs the column {' or '.join(map(repr, wanted))}, but {self.name} has only "
                f"{', '.join(self.columns)}"
            )
        return found

    def unit(self, column: str) -> str | None:
        if column in self._units or not (suffix := _UNIT_SUFFIX.search(column)):
            return self._units.get(column)
        base = "pixel" if suffix[2] == "px" else unit_named(suffix[2])
        power = "-" * bool(suffix[1]) + (suffix[3] or "1")
        return base if power == "1" else f"{base}^{power}"

    def numbers(self, column: str) -> NDArray[np.float64]:
        values = read_columns(self._given, lambda _: [column], "") if self._is_file else self._given
        try:
            return np.asarray(values[column], np.float64).reshape(-1)
        except (TypeError, ValueError):
            raise ValueError(
                f"the column {column!r} of {self.name} does not hold numbers; choose another"
            ) from None

    def texts(self, column: str) -> NDArray[np.str_]:
        """Return a column as it is written, so that a sample named 007 stays so."""
        if not self._is_file:
            return np.asarray(self._given[column]).astype(str)
        import pandas

        def read(file: Any) -> Any:
            if str(self._given).lower().endswith(".parquet"):
                return pandas.read_parquet(file, columns=[column])
            options: Any = {"dtype": str, "keep_default_na": False, "encoding_errors": "replace"}
            # As for the numbers, a row of empty cells is no row.
            parts = pandas.read_csv(file, chunksize=2**14, **options)
            at = [self.columns.index(column)]
            return pandas.concat(part[(part != "").any(axis=1)].iloc[:, at] for part in parts)

        return np.asarray(read_with(place_of(self._given), read).iloc[:, 0]).astype(str)


def stem(column: str) -> str:
    """Return a column's name without its unit."""
    return _UNIT_SUFFIX.sub("", column)


def named_tables(given: Any) -> dict[str, TableView]:
    """Return each table of a mapping from names to tables, or else the one table under no name."""
    values: Iterable[Any] = given.values() if isinstance(given, Mapping) and given else [None]
    if all(isinstance(each, str | os.PathLike | Mapping) or hasattr(each, "columns") for each in values):
        return {str(name): TableView(each, f"the table {str(name)!r}") for name, each in given.items()}
    return {"": TableView(given, "the table")}


def _header(path: Any) -> tuple[list[str], Mapping[str, str]]:
    """Read a file's column names and units. The units are in its provenance, or in Parquet's metadata."""
    names: list[str] = []
    read_columns(path, lambda header: names.extend(header) or [], "")  # type: ignore[func-returns-value]
    place = place_of(path)
    units = TABLE.provenance(place).get("units", {})
    if not units and place.name.lower().endswith(".parquet"):
        import pyarrow.parquet

        fields = read_with(place, pyarrow.parquet.read_schema)
        units = {f.name: f.metadata[b"unit"].decode() for f in fields if b"unit" in (f.metadata or {})}
    return names, units
