"""Writing a table as CSV or Parquet, to a file that appears only once it is whole."""

import contextlib
import hashlib
import importlib
import json
import os
import secrets
import tempfile
from pathlib import Path
from typing import Any

from volmorph.storage.files.paths import StrPath, sync_folder
from volmorph.storage.files.places import Place, Url, put, read
from volmorph.storage.publish.destination import check_file_path, workspace_of
from volmorph.storage.publish.file import provenance_file, put_where_nothing_is


def check_table_path(path: StrPath, overwrite: bool) -> Place:
    """The absolute path or URL, or the error that `save_table` would end with. It leaves nothing behind."""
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
    """
    target = check_table_path(path, overwrite)
    folder = Path(tempfile.gettempdir()) if isinstance(target, Url) else target.parent
    folder.mkdir(parents=True, exist_ok=True)
    # The name may be as long as names can be already.
    partial = folder / f".{target.name[:48]}.{secrets.token_hex(8)}.partial"
    if provenance and isinstance(target, Path) and workspace_of(target).is_dir():
        partial = workspace_of(target) / partial.name  # there it is cleared after a kill
    try:
        with partial.open("xb") as file:
            if _suffix(path) == ".csv":
                table.to_csv(file, index=False, na_rep="nan", lineterminator="\n")
            else:
                table.to_parquet(file, engine="pyarrow", index=False)
            file.flush()
            os.fsync(file.fileno())
        if provenance:
            put(
                provenance_file(target),
                json.dumps({**provenance, "sha256": _sha256(partial)}, indent=2).encode(),
                True,
            )
        if isinstance(target, Url):
            put(target, partial.read_bytes())
        elif overwrite:
            partial.replace(target)
        else:
            put_where_nothing_is(partial, target)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(folder)


def table_provenance(target: Place) -> dict[str, Any]:
    """Empty unless there is a provenance that speaks of the table's very bytes."""
    with contextlib.suppress(ValueError, OSError):
        found = json.loads(read(provenance_file(target)) or b"")
        if isinstance(found, dict) and found.get("sha256") == _sha256(target):
            return found
    return {}


def _sha256(table: Place) -> str:
    if isinstance(table, Url):
        return hashlib.sha256(read(table) or b"").hexdigest()
    with table.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _suffix(path: StrPath) -> str:
    return Path(path).suffix.lower()
