"""Reading some columns of a CSV or Parquet file, with every digit of their integers.

pandas turns a column of integers into floats as soon as one cell is empty, which rounds large ids.
"""

import csv
import io
import itertools
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.files.paths import StrPath
from volmorph.storage.files.places import place_of, read_with

Choose = Callable[[Sequence[str]], Sequence[str]]
"""A function from the names of all columns to those that are wanted."""

EXACT = 2**53
"""Every integer of a smaller magnitude is a float64, and no other integer is rounded to it."""
_ROWS = 2**14
"""The number of rows that are parsed at a time, each cell as a Python object."""


def is_table_name(name: str) -> bool:
    return name.lower().endswith((".csv", ".parquet"))


def read_columns(path: StrPath, choose: Choose, ids: str) -> dict[str, NDArray[Any]]:
    """Read the chosen columns as bool, integers or floats, with NaN for empty cells.

    In a CSV file, the column named `ids` must be written out in digits.
    """
    place = place_of(path)
    if not is_table_name(place.name):
        raise ValueError(f"cannot read a table from {place}: its name must end in .csv or .parquet")
    try:
        if place.name.lower().endswith(".csv"):
            return read_with(place, lambda file: _from_csv(file, choose, ids))
        return read_with(place, lambda file: _from_parquet(file, choose))
    except (ValueError, csv.Error) as error:
        raise ValueError(f"cannot use the table {place}: {error}") from error


def _chosen(header: Sequence[str], choose: Choose) -> Sequence[str]:
    names = choose(header)
    if twice := [name for name in names if header.count(name) > 1]:
        raise ValueError(f"it has several columns named {twice[0]!r}; rename all but one")
    return names


def _from_csv(file: BinaryIO, choose: Choose, ids: str) -> dict[str, NDArray[Any]]:
    # Spreadsheets write other encodings too, which differ only in cells that are not numbers.
    with io.TextIOWrapper(file, "utf-8-sig", "replace", newline="") as text:
        rows = filter(any, csv.reader(text))
        header = [name.strip() for name in next(rows, [])]
        if len(header) == 1 and {";", "\t"} & set(header[0]):
            raise ValueError(
                f"its first row {header[0][:60]!r} is one cell; save it with commas between the cells, and "
                "with decimal points"
            )
        pieces = {name: [np.empty(0, "S1")] for name in _chosen(header, choose)}
        while some := list(itertools.islice(rows, _ROWS)):
            if uneven := [row for row in some if len(row) != len(header)]:
                raise ValueError(
                    f"the row that starts with {uneven[0][0]!r} has {len(uneven[0])} cells, but the header "
                    f"has {len(header)}"
                )
            for name, cells in pieces.items():
                at = header.index(name)
                cells.append(np.array([row[at].strip().lower().encode() for row in some]))
    return {name: _numbers(name, np.concatenate(cells), name == ids) for name, cells in pieces.items()}


def _numbers(name: str, cells: NDArray[np.bytes_], are_ids: bool) -> NDArray[Any]:
    if len(cells) and np.isin(cells, [b"true", b"false"]).all():
        return np.asarray(cells == b"true")
    if are_ids and (rounded := cells[np.char.find(cells, b"e") >= 0]).size:
        raise ValueError(
            f"its column {name!r} holds {rounded[0].decode()!r}, which is not an id in all its digits; a "
            "spreadsheet rounds long numbers unless it takes their column as text"
        )
    is_whole = np.char.isdigit(np.char.lstrip(cells, b"+-"))
    for dtype in (np.int64, np.uint64) if is_whole.all() else ():
        try:
            return cells.astype(dtype)
        except OverflowError:
            continue
    try:
        floats = np.where(cells == b"", b"nan", cells).astype(np.float64)
    except ValueError as error:
        raise ValueError(f"its column {name!r} does not hold numbers: {error}") from None
    _require_exact(name, floats[is_whole])
    return floats


def _from_parquet(file: BinaryIO, choose: Choose) -> dict[str, NDArray[Any]]:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise ValueError(f"reading it needs pyarrow ({error}); install volmorph's parquet extra") from error
    opened = pyarrow.parquet.ParquetFile(file)
    table = opened.read(list(_chosen(opened.schema_arrow.names, choose)), use_threads=False)
    columns = {name: np.asarray(table[name]) for name in table.column_names}
    for name, column in columns.items():
        if column.dtype.kind == "f" and pyarrow.types.is_integer(table[name].type):
            _require_exact(name, column)
    return columns


def _require_exact(name: str, were_integers: NDArray[np.float64]) -> None:
    if (np.abs(were_integers) >= EXACT).any():
        raise ValueError(
            f"its column {name!r} has integers of 2**53 or more, which no dtype holds exactly beside its "
            "other cells; remove the rows that are empty there, or that are no 64-bit integers"
        )
