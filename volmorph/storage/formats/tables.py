"""Writing a table as CSV or Parquet, a part at a time, to a file that appears only once it is whole."""

import contextlib
import csv
import functools
import hashlib
import importlib
import io
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.files.paths import StrPath
from volmorph.storage.files.places import Place, read_with
from volmorph.storage.publish.destination import check_file_path
from volmorph.storage.publish.publisher import FileKind

if TYPE_CHECKING:
    from pandas import DataFrame

Columns = Mapping[str, NDArray[Any]]

ROW_GROUP = 2**18
"""The rows in each group of a Parquet file. It is fixed, so the file does not depend on the parts."""
_WIDTH = 32
"""The most columns for a full row group. A wider table gets fewer rows, as a group is held in memory."""
_DICTIONARY = 2**17
"""The bytes of distinct values beyond which Parquet stores a column plainly. Its default takes 40 MB more."""
SAMPLE_COLUMN = "sample"
"""The column of a joined table that names the sample of each row."""
_CSV_ROWS = 2**11
"""The rows that are turned into text at a time, each cell as a Python object."""
_CLOSE = 2e-8
"""Twice the relative error of a standard deviation in release 0.1, whose sums followed the blocks."""


@dataclass(frozen=True)
class InParts:
    """A table that need never be whole in memory."""

    map: Callable[[Callable[[Columns], Any]], Iterable[Any]]
    """Applies a function to each part, perhaps on workers, and yields in order. There is always a part."""
    units: Mapping[str, str] = field(default_factory=dict)
    """The unit of each column that has one. A DataFrame holds them as ``attrs["units"]``."""

    @classmethod
    def of(cls, table: "InParts | DataFrame | Columns") -> "InParts":
        if isinstance(table, InParts):
            return table
        units = getattr(table, "attrs", {}).get("units", {})
        return cls(lambda function: [function({name: np.asarray(table[name]) for name in table})], units)

    def relabelled(self, name_of: Callable[[str], str], units: Mapping[str, str]) -> "InParts":
        """Return the same rows with other names and units. `name_of` may be sent to the workers."""
        return InParts(lambda function: self.map(functools.partial(_renamed, name_of, function)), units)

    def whole(self) -> "DataFrame":
        """Join the parts. Each column's pieces are dropped as soon as it is whole."""
        parts = list(self.map(dict))
        if len(parts) > 1:
            parts = [{name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}]
        frame = _frame(parts[0])
        frame.attrs["units"] = dict(self.units)
        return frame


def _renamed(name_of: Callable[[str], str], function: Callable[[Columns], Any], columns: Columns) -> Any:
    return function({name_of(name): column for name, column in columns.items()})


def check_table_path(path: StrPath, overwrite: bool) -> Place:
    """Return a table's place, or raise the error that publishing it would. It leaves nothing behind."""
    if _suffix(path) not in (".csv", ".parquet"):
        raise ValueError(f"cannot save a table to {path}: its name must end in .csv or .parquet")
    if _suffix(path) == ".parquet":
        try:
            importlib.import_module("pyarrow.parquet")
        except ImportError as error:
            raise ValueError(
                f"writing {path} needs pyarrow ({error}); install volmorph's parquet extra, or write a .csv"
            ) from error
    return check_file_path(path, overwrite)


def write_table(table: InParts, draft: Path, name: StrPath) -> int:
    """Write a new file to disk, in the format that the suffix of `name` tells, and return its rows.

    A float64 in a CSV file has the fewest digits that give it back exactly.
    """
    with draft.open("xb") as file:
        rows = _write(table, file, _suffix(name))
        file.flush()
        os.fsync(file.fileno())
    return rows


def columns_of(file: Place) -> list[str]:
    if _suffix(file.name) == ".csv":
        return read_with(file, lambda opened: next(csv.reader([opened.readline().decode()])))

    import pyarrow.parquet

    return list(read_with(file, pyarrow.parquet.read_schema).names)


def join_tables(
    files: Mapping[str, Place], column: str, units: Mapping[str, str], draft: Path, name: StrPath
) -> int:
    """Write the rows of files that `write_table` has made, after a `column` with the key of each file.

    The result has the columns of them all, and is empty where a file lacks one. It returns how many rows.
    """
    header = list(dict.fromkeys(each for file in files.values() for each in columns_of(file)))
    if column in header:
        raise ValueError(f"cannot join the tables for {name}: they have a column {column!r} already")
    with draft.open("xb") as out:
        if _suffix(name) == ".csv":
            count = _join_csv(files, [column, *header], out)
        else:
            count = _join_parquet(files, column, units, out)
        out.flush()
        os.fsync(out.fileno())
    return count


def _join_csv(files: Mapping[str, Place], header: list[str], out: Any) -> int:
    def copy(key: str, start: int, opened: Any) -> int:
        out.seek(start)  # A read from an object store may start again.
        out.truncate()
        rows = csv.reader(line.decode() for line in opened)
        own, count = next(rows), 0
        places = [own.index(name) if name in own else None for name in header[1:]]
        while some := list(itertools.islice(rows, _CSV_ROWS)):
            if own != header[1:]:
                some = [["" if at is None else row[at] for at in places] for row in some]
            write([key, *row] for row in some)
            count += len(some)
        return count

    def write(rows: Iterable[list[str]]) -> None:
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
        out.write(text.getvalue().encode(errors="backslashreplace"))

    write([header])
    return sum(read_with(file, functools.partial(copy, key, out.tell())) for key, file in files.items())


def _join_parquet(files: Mapping[str, Place], column: str, units: Mapping[str, str], out: Any) -> int:
    import pyarrow.parquet

    def group(number: int, opened: Any) -> Any:
        return pyarrow.parquet.ParquetFile(opened).read_row_group(number, use_threads=False)

    schemas = [read_with(file, pyarrow.parquet.read_schema) for file in files.values()]
    fields = pyarrow.unify_schemas(schemas, promote_options="permissive")
    schema = _with_units(pyarrow.schema([(column, pyarrow.string()), *fields], metadata={}), units)
    count = 0
    with pyarrow.parquet.ParquetWriter(out, schema, dictionary_pagesize_limit=_DICTIONARY) as writer:
        for key, file in files.items():
            for number in range(read_with(file, pyarrow.parquet.read_metadata).num_row_groups):
                rows = read_with(file, functools.partial(group, number))
                cells = [
                    rows[each.name] if each.name in rows.column_names else pyarrow.nulls(len(rows), each.type)
                    for each in fields
                ]
                keys = pyarrow.repeat(key.encode(errors="backslashreplace").decode(), len(rows))
                writer.write_table(pyarrow.table([keys, *cells], names=schema.names).cast(schema))
                count += len(rows)
    return count


def holds_table(file: Place, table: InParts) -> bool:
    """Tell whether a file holds this table. Floats may differ in their last digits, as in release 0.1."""
    suffix = _suffix(file.name)

    def as_read(group: Columns) -> "DataFrame":
        _write(InParts.of(group), buffer := io.BytesIO(), suffix)
        buffer.seek(0)
        return next(_read(buffer, suffix))

    return read_with(
        file, lambda old: _are_close(map(as_read, _grouped(table.map(dict))), _read(old, suffix))
    )


def _are_close(new_groups: Iterable["DataFrame"], old_groups: Iterable["DataFrame"]) -> bool:
    scales: dict[str, float] = {}
    errors: dict[str, float] = {}
    for new, old in itertools.zip_longest(new_groups, old_groups):
        if new is None or old is None or len(new) != len(old):
            return False
        if list(new.dtypes.items()) != list(old.dtypes.items()):
            return False
        for name in new:
            ours, theirs = new[name].to_numpy(), old[name].to_numpy()
            is_float = ours.dtype.kind == "f"
            loose = np.isfinite(ours) & np.isfinite(theirs) if is_float else np.zeros(len(ours), bool)
            if not np.array_equal(ours[~loose], theirs[~loose], equal_nan=is_float):
                return False
            if is_float:
                ours, theirs = ours[loose], theirs[loose]
                scales[name] = np.abs(ours).max(initial=scales.get(name, 0))
                errors[name] = (np.abs(ours - theirs) - _CLOSE * np.abs(theirs)).max(
                    initial=errors.get(name, 0)
                )
    # A mean near zero has the error of its terms.
    return all(errors[name] <= scale * 1e-13 for name, scale in scales.items())


def _write(table: InParts, file: Any, suffix: str) -> int:
    rows = 0
    if suffix == ".csv":
        for number, (count, text) in enumerate(table.map(_as_csv)):
            file.write(memoryview(text)[text.index(b"\n") + 1 if number else 0 :])
            rows += count
        return rows

    import pyarrow.parquet

    writer = None
    with contextlib.ExitStack() as held:
        for columns in _grouped(table.map(dict)):
            group = pyarrow.Table.from_pandas(_frame(columns), preserve_index=False, nthreads=1)
            group = pyarrow.table(group.columns, schema=_with_units(group.schema, table.units))
            writer = writer or held.enter_context(
                pyarrow.parquet.ParquetWriter(file, group.schema, dictionary_pagesize_limit=_DICTIONARY)
            )
            writer.write_table(group)
            rows += len(group)
    return rows


def _with_units(schema: Any, units: Mapping[str, str]) -> Any:
    """Return a schema with a `unit` on each field, and the entry from which pandas restores `attrs`."""
    for name, unit in units.items():
        if (number := schema.get_field_index(name)) >= 0:
            schema = schema.set(number, schema.field(number).with_metadata({"unit": unit}))
    return schema.with_metadata(
        {**(schema.metadata or {}), "PANDAS_ATTRS": json.dumps({"units": dict(units)})}
    )


def _as_csv(columns: Columns) -> tuple[int, bytes]:
    """Return the number of rows, and their text under a header."""
    rows, text = len(next(iter(columns.values()))), io.BytesIO()
    with io.TextIOWrapper(text, "utf-8", newline="") as file:  # pandas takes a third of a second to import
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for start in range(0, rows, _CSV_ROWS):
            cells = (column[start : start + _CSV_ROWS].astype(str).tolist() for column in columns.values())
            writer.writerows(zip(*cells, strict=True))
        file.flush()
        return rows, text.getvalue()


def _read(file: Any, suffix: str) -> Iterator["DataFrame"]:
    """Yield a file's rows in the groups of `_grouped`."""
    if suffix == ".csv":
        import pandas

        width = len(next(csv.reader([file.readline().decode(errors="replace")])))
        file.seek(0)
        yield from pandas.read_csv(file, chunksize=_group_rows(width))
        return

    import pyarrow.parquet

    opened = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    batches = opened.iter_batches(use_threads=False) if opened.metadata.num_rows else [opened.read()]
    parts = ({name: np.asarray(batch[name]) for name in batch.column_names} for batch in batches)
    yield from map(_frame, _grouped(parts))


def _group_rows(columns: int) -> int:
    return max(ROW_GROUP * _WIDTH // max(columns, _WIDTH), 1)


def _grouped(parts: Iterable[Columns]) -> Iterator[Columns]:
    """Cut the rows anew, into groups of `_group_rows`. A table without rows has one group too.

    Each group overwrites the one before it.
    """
    group: Columns = {}
    rows = 0
    for part in parts:
        size = _group_rows(len(part))
        group = group or {name: np.empty(size, column.dtype) for name, column in part.items()}
        start, length = 0, len(next(iter(part.values())))
        while start < length:
            at = rows % size
            count = min(length - start, size - at)
            for name, column in part.items():
                group[name][at : at + count] = column[start : start + count]
            start, rows = start + count, rows + count
            if not rows % size:
                yield group
    if (left := rows % _group_rows(len(group))) or not rows:
        yield {name: column[:left] for name, column in group.items()}


def _frame(columns: Columns) -> "DataFrame":
    import pandas

    return pandas.DataFrame(columns, copy=False)


def _sha256(table: Place) -> str:
    return read_with(table, lambda file: hashlib.file_digest(file, "sha256")).hexdigest()


def _suffix(path: StrPath) -> str:
    return Path(path).suffix.lower()


TABLE = FileKind(check_file_path, "sha256", _sha256, stamp_survives_upload=True)
