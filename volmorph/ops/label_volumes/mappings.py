"""Reads ids and their values from what users have at hand: a dict, a Series, a table or its file."""

import functools
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from volmorph.kernels.core.blocks import DType
from volmorph.kernels.core.border import limits
from volmorph.ops.core import roles
from volmorph.ops.core.expressions import Expression
from volmorph.ops.label_volumes.conditions import holds
from volmorph.ops.label_volumes.exact_numbers import Array, as_numbers, whole_numbers
from volmorph.storage.formats.table_reader import read_columns
from volmorph.storage.formats.tables import Columns, InParts

LABEL = "label"
INDEX = re.compile(r"index_([0-9]+|[^\W\d])")
"""The name of a column that tells a row's place along a batch axis, by the axis's number or letter."""
_PLACE = re.compile(r"(?:bbox_start|bbox_stop|centroid|position)_([0-9]+)")
_POSITION = re.compile(r"position_([0-9]+|[^\W\d])(?:_.+)?")
"""A column of `find_peaks`. Its ``index_k`` along that axis is a place too, and no entry of a batch."""
_MEASURED = ("bbox_start", "bbox_stop", "centroid"), ("index", "position")
"""The columns that `measure` has for each axis that it works along, and those that `find_peaks` has."""


class Rows(NamedTuple):
    """Ids with a value for each, and the entry of a batch that each row is for."""

    ids: Array
    values: Array
    indices: Mapping[str, Array]
    """The columns that are named as in `INDEX`."""
    measured: frozenset[int] = frozenset()
    """If there are such columns, the axes for which the table has all the columns of `_MEASURED`."""

    def at(self, which: Array) -> "Rows":
        indices = {key: column[which] for key, column in self.indices.items()}
        return Rows(self.ids[which], self.values[which], indices, self.measured)


class OnAxes(NamedTuple):
    """A table or a Series, with the names of the axes of the `Volume` that it is for."""

    table: Any
    names: tuple[str, ...] | None

    @classmethod
    def of(cls, value: Any) -> "OnAxes":
        return value if isinstance(value, cls) else cls(value, None)


class TableOfObjects(roles.Table, roles.NamesAxes):
    """The role of a table with a row for each object, whose columns, such as ``index_t``, may name axes."""

    def numbered(self, name: str, value: Any, axes: tuple[str, ...]) -> Any:
        return OnAxes(value, axes) if is_table(value) or is_pandas(value, "Series") else value


def is_table(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | InParts) or is_pandas(value, "DataFrame")


def is_pandas(value: Any, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), kind, ()))


def mapped_rows(mapping: Any, column: Any, ndim: int) -> Rows:
    """Read the ids and values of a dict, a Series or a column of a table, for labels with `ndim` axes."""
    if is_table(mapping):
        if not isinstance(column, str):
            raise ValueError(f"mapping is a table, so column must name one of its columns, not {column!r}")
        return _table_rows(mapping, "mapping", [column], ndim, functools.partial(_column, column))
    if column is not None:
        raise ValueError(
            f"column={column!r} needs a table as the mapping, not {type(mapping).__name__}; leave it out"
        )
    if is_pandas(mapping, "Series"):
        index = mapping.index
        counts_rows = is_pandas(index, "RangeIndex") and (index.start, index.step) == (0, 1)
        if index.nlevels == 1 and index.name is None and (counts_rows or mapping.name is not None):
            raise ValueError(
                "mapping is a Series whose index may count the rows of a table, and not be ids; pass the "
                "table with column=..., or if the index does hold ids, mapping.rename_axis('label')"
            )
        frame = mapping.rename_axis(LABEL) if index.nlevels == 1 else mapping
        return mapped_rows(frame.to_frame("its values"), "its values", ndim)
    if not isinstance(mapping, Mapping):
        raise TypeError(
            f"mapping must be a dict, a Series, a table or its path, not {type(mapping).__name__}; "
            "for an array of values by id, pass dict(enumerate(values))"
        )
    # JSON's keys are always text.
    keys = [int(k) if isinstance(k, str) and re.fullmatch("[-+]?[0-9]{1,30}", k) else k for k in mapping]
    return Rows(
        as_numbers(keys, "the ids of mapping"), as_numbers(mapping.values(), "the values of mapping"), {}
    )


def chosen_rows(ids: Any, where: Expression | None, ndim: int) -> Rows:
    """Read some ids or those of a table. The value of each is whether it meets the condition."""
    if is_table(ids):
        # A file without rows does not tell which columns are bool. A step's table has its dtypes.
        meets = functools.partial(_meets, where, isinstance(ids, InParts))
        return _table_rows(ids, "ids", where.names if where else [], ndim, meets)
    if where is not None:
        raise ValueError(
            f"where={where.text!r} needs a table as ids, not {type(ids).__name__}; pass that of measure"
        )
    if isinstance(ids, Mapping):
        raise TypeError("ids is a mapping; pass list(ids) for its keys, or a DataFrame for a table")
    found = as_numbers(ids if np.iterable(ids) or hasattr(ids, "shape") else [ids], "ids").reshape(-1)
    return Rows(found, np.ones(len(found), bool), {})


def with_ids_of(dtype: DType, rows: Rows, name: str) -> Rows:
    """Keep the rows whose ids can occur in labels of this dtype, and convert the ids to it."""
    ids, (low, high) = whole_numbers(rows.ids, f"the ids of {name}" if name != "ids" else name), limits(dtype)
    is_inside = (ids >= low) & (ids <= high)
    # Such an id may be one that does occur, after a cast between signed and unsigned integers.
    if (wrapped := ids[ids < 0 if not low else ids > 2**63 - 1]).size:
        raise ValueError(
            f"{name} holds the id {wrapped[0]}, but labels has dtype {dtype}; if it has wrapped around, "
            "convert the ids with astype, and else leave it out"
        )
    return rows._replace(ids=ids.astype(dtype)).at(is_inside)


def _table_rows(
    table: Any, name: str, needed: list[str], ndim: int, values: Callable[[Columns], Array]
) -> Rows:
    choose = functools.partial(_wanted, name, needed, ndim)
    if is_pandas(table, "DataFrame"):
        levels = [level for level in table.index.names if level is not None and level not in table.columns]
        columns = [*table.items(), *((level, table.index.get_level_values(level)) for level in levels)]
        wanted = choose([key for key, _ in columns])
        if len(wanted) != len(found := [(key, column) for key, column in columns if key in wanted]):
            raise ValueError(f"{name} has several columns with one name; rename all but one")
        return _rows_of(name, choose, values, dict(found))
    if not isinstance(table, InParts):
        return _rows_of(name, choose, values, read_columns(table, choose, LABEL))
    ids, found_values, indices, measured = zip(
        *table.map(functools.partial(_rows_of, name, choose, values)), strict=True
    )
    joined = {key: np.concatenate([part[key] for part in indices]) for key in indices[0]}
    return Rows(np.concatenate(ids), np.concatenate(found_values), joined, measured[0])


def _wanted(name: str, needed: list[str], ndim: int, columns: Sequence[Any]) -> list[str]:
    """Check the names of a table's columns, and return those that have to be read."""
    for column in (LABEL, *needed):
        if column not in columns:
            purpose = " for the ids" if column == LABEL else ""
            raise ValueError(
                f"{name} has no column {column!r}{purpose}; it has {', '.join(map(str, columns)) or 'none'}"
            )
    places, indices = _places(columns), _of_batch(columns)
    for axis, column in places.items() if indices else ():
        if axis >= ndim:
            raise ValueError(
                f"{name} has the column {column}, so it is that of a volume with more axes than the {ndim} "
                f"of labels; for one entry of a batch, keep its rows and drop {', '.join(indices)}"
            )
    evidence = [key for key in columns if any(kind.fullmatch(str(key)) for kind in (_PLACE, _POSITION))]
    evidence += [key for axis in places if (key := f"index_{axis}") in columns]
    has_index = any(map(INDEX.fullmatch, (*indices, *needed)))
    return list(dict.fromkeys([LABEL, *needed, *indices, *(evidence if has_index else ())]))


def _of_batch(columns: Collection[Any]) -> list[str]:
    """Return the columns that tell which entry of a batch a row is for."""
    of_places = {f"index_{match[1]}" for key in columns if (match := _POSITION.fullmatch(str(key)))}
    return [key for key in columns if isinstance(key, str) and INDEX.fullmatch(key) and key not in of_places]


def _places(columns: Iterable[Any]) -> dict[int, str]:
    """Return, for each axis that was measured along, one column that shows it."""
    return {int(match[1]): match[0] for column in columns if (match := _PLACE.fullmatch(str(column)))}


def _measured(columns: Collection[Any]) -> frozenset[int]:
    """Return the axes that have all their columns. A table that lost some may have lost a whole axis too."""
    return frozenset(
        axis
        for axis in _places(columns)
        if any(all(f"{stem}_{axis}" in columns for stem in stems) for stems in _MEASURED)
    )


def _rows_of(
    name: str, choose: Callable[[list[str]], list[str]], values: Callable[[Columns], Array], part: Columns
) -> Rows:
    """Read one part of a table. The columns are copied, so that the rest of it can be dropped."""
    columns = {
        key: as_numbers(part[key], f"the column {key!r} of {name}").copy() for key in choose(list(part))
    }
    indices = {key: whole_numbers(columns[key], key) for key in _of_batch(columns)}
    return Rows(columns[LABEL], values(columns), indices, _measured(columns))


def _column(name: str, columns: Columns) -> Array:
    return columns[name]


def _meets(where: Expression | None, has_dtypes: bool, columns: Columns) -> Array:
    rows = len(columns[LABEL])
    return np.ones(rows, bool) if where is None or not (rows or has_dtypes) else holds(where, columns, rows)
