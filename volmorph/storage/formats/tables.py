"""Writing a table as CSV or Parquet, to a file that appears only once it is whole."""

import hashlib
import importlib
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.files.paths import StrPath
from volmorph.storage.files.places import Place, read_with
from volmorph.storage.publish import publisher_for
from volmorph.storage.publish.destination import check_file_path
from volmorph.storage.publish.publisher import FileKind

_CLOSE = 2e-8
"""Twice the relative error of a standard deviation in release 0.1, whose sums followed the blocks."""


def check_table_path(path: StrPath, overwrite: bool) -> Place:
    """Return a table's place, or raise the error that `save_table` would. It leaves nothing behind."""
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


def save_table(
    table: Any, path: StrPath, overwrite: bool = False, provenance: dict[str, Any] | None = None
) -> None:
    """Write a pandas DataFrame, without its index, in the format that the path's suffix names.

    A float64 in a CSV file has the fewest digits that give it back exactly. Such a file has no room for the
    `provenance`, so that goes beside the table, with the digest of the bytes that it speaks of.
    Whoever passes one holds the output's lock.
    """
    publisher = publisher_for(check_table_path(path, overwrite))
    with publisher.draft("table" if provenance else None) as draft:
        with draft.open("xb") as file:
            _write(table, file, _suffix(path))
            file.flush()
            os.fsync(file.fileno())
        publisher.put_file(draft, TABLE, overwrite, provenance or {})


def holds_table(file: Place, table: Any) -> bool:
    """Tell whether a file holds this table. Floats may differ in their last digits, as in release 0.1."""
    import pandas

    suffix = _suffix(file.name)
    parse = pandas.read_csv if suffix == ".csv" else pandas.read_parquet
    _write(table, buffer := io.BytesIO(), suffix)
    new, old = parse(io.BytesIO(buffer.getbuffer())), read_with(file, parse)
    if len(new) != len(old) or list(new.dtypes.items()) != list(old.dtypes.items()):
        return False
    return all(_same_column(new[name].to_numpy(), old[name].to_numpy()) for name in new)


def _same_column(new: NDArray[Any], old: NDArray[Any]) -> bool:
    if new.dtype.kind != "f":
        return np.array_equal(new, old)
    scale = np.abs(new[np.isfinite(new)]).max(initial=0)  # a mean near zero has the error of its terms
    return np.allclose(new, old, rtol=_CLOSE, atol=scale * 1e-13, equal_nan=True)


def _write(table: Any, file: Any, suffix: str) -> None:
    if suffix == ".csv":
        table.to_csv(file, index=False, na_rep="nan", lineterminator="\n")
    else:
        table.to_parquet(file, engine="pyarrow", index=False)


def _sha256(table: Place) -> str:
    return read_with(table, lambda file: hashlib.file_digest(file, "sha256")).hexdigest()


def _suffix(path: StrPath) -> str:
    return Path(path).suffix.lower()


TABLE = FileKind(check_file_path, "sha256", _sha256, stamp_survives_upload=True)
