"""Where the report of a run may go."""

import json
import re
from pathlib import Path

from volmorph.storage.files.paths import StrPath
from volmorph.storage.files.places import Place, read
from volmorph.storage.publish.destination import require_outside_arrays, require_writable, writable_place


def check_report_path(path: StrPath) -> Place:
    """Return the place of a report, which may replace an earlier report but nothing else."""
    target = writable_place(path)
    if re.search(r"\.zarr(/|$)|\.(tiff?|csv|parquet|provenance\.json)$", str(target), re.IGNORECASE):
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
