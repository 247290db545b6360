"""Where the report of a run may go, and who may write it."""

import json
import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from volmorph.storage.files.paths import StrPath
from volmorph.storage.files.places import Place, read
from volmorph.storage.publish.destination import require_outside_arrays, require_writable, writable_place
from volmorph.storage.publish.small_file import holding_file


class ReportFile:
    """The file of a report. It belongs to the first run that writes it, until that run's `held` ends."""

    def __init__(self, path: StrPath, held: ExitStack) -> None:
        self.place, self._held = check_report_path(path), held
        self._replace: Callable[[bytes], None] | None = None

    def write(self, facts: Any) -> bool:
        """Replace the report, or return False if it belongs to another live run."""
        if self._replace is None:
            try:
                self._replace = self._held.enter_context(holding_file(self.place))
            except BlockingIOError:
                return False
        self._replace(json.dumps(facts, indent=2).encode() + b"\n")
        return True


def check_report_path(path: StrPath) -> Place:
    """Return the place of a report, which may replace an earlier report but nothing else."""
    target = writable_place(path)
    if re.search(r"\.zarr([/\\]|$)|\.(tiff?|csv|parquet|provenance\.json)$", str(target), re.IGNORECASE):
        raise ValueError(
            f"the report cannot go to {target}, which looks like an output; use a name like report.json"
        )
    if isinstance(target, Path):
        if not target.exists():
            require_outside_arrays(target)
        if target.exists() and not target.is_file():
            raise FileExistsError(f"the report cannot go to {target}, which is not a file")
        require_writable(target)
    if (old := read(target)) and not _is_report(old):
        raise FileExistsError(
            f"{target} exists and is not a report, so it is not replaced; choose another path"
        )
    return target


def _is_report(data: bytes) -> bool:
    try:
        return bool({"format", "status", "versions"} <= json.loads(data).keys())
    except (ValueError, AttributeError):
        return False
