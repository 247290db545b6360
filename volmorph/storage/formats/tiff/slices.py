"""A folder of TIFF slices that volmorph has written, and the hidden file in it that says how it was made.

That file also holds the calibration of the whole volume, since a slice cannot tell where it lies.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.calibration import Calibration
from volmorph.storage.base.fingerprint import CALIBRATION, PROVENANCE, digest, signed
from volmorph.storage.base.manifest import ABSENT, Checksums, crc32c
from volmorph.storage.files.places import Place, files, put, read
from volmorph.storage.publish.publisher import FolderKind
from volmorph.windows import Shape

DESCRIPTION = ".volmorph.json"

_STEP = 2**24


def slice_names(count: int) -> list[str]:
    """Return the names of the slices. They have equal lengths, so that every program sorts them alike."""
    digits = max(len(str(count - 1)), 4)
    return [f"slice_{number:0{digits}}.tif" for number in range(count)]


def description_of(folder: Place) -> dict[str, Any]:
    """Return the provenance and the calibration, or nothing if the folder is not ours."""
    with suppress(ValueError, OSError, TypeError, KeyError):
        found: dict[str, Any] = (
            json.loads(read(folder / DESCRIPTION) or b"") if isinstance(folder, Path) else {}
        )
        if type(count := found[PROVENANCE]["slices"]) is int and 0 < count < 10**7:
            return found
    return {}


def seal(folder: Place, provenance: dict[str, Any], calibration: Any, drafts: Place | None = None) -> None:
    """Write the hidden description, with a digest of the slices' sizes and times that shows later changes."""
    stamped = {**provenance, "files": _stamp(folder, provenance["slices"])}
    description = signed({PROVENANCE: stamped, CALIBRATION: calibration})
    put(folder / DESCRIPTION, json.dumps(description, indent=2).encode(), durable=True, drafts=drafts)


def stated_calibration(folder: Path, names: Sequence[str], shape: Shape) -> Calibration | None:
    """Return the saved volume's calibration, if `names` are all its slices or evenly spaced ones."""
    if not (description := description_of(folder)) or description[PROVENANCE].get("plane") != [*shape[1:]]:
        return None
    ndim = len(shape)
    numbers = {name: number for number, name in enumerate(slice_names(description[PROVENANCE]["slices"]))}
    calibration = Calibration.from_json(description.get(CALIBRATION), ndim)
    if calibration is None or not numbers.keys() >= set(names):
        return None
    chosen = [numbers[name] for name in names]
    span = range(chosen[0], chosen[-1] + 1, max(chosen[1] - chosen[0], 1) if chosen[1:] else 1)
    return calibration.sliced([span, *map(range, shape[1:])]) if list(span) == chosen else None


def checked(folder: Place, names: Sequence[str], window: tuple[slice, ...]) -> Checksums:
    """Read some slices whole, and return the checksums of their files."""

    def checksum(name: str) -> int:
        found = 0
        with suppress(FileNotFoundError), Path(str(folder), name).open("rb") as opened:
            while data := opened.read(_STEP):
                found = crc32c(data, found)
            return found
        return ABSENT

    return np.array([checksum(name) for name in names[window[0]]], np.int64)


def _stamp(folder: Place, count: int) -> str:
    listed = files(folder)
    return digest([listed.get(name) for name in slice_names(count)])


def _provenance(folder: Place) -> dict[str, Any]:
    provenance: dict[str, Any] = description_of(folder).get(PROVENANCE, {})
    return provenance


def _objection(target: Place, names: list[str]) -> str | None:
    """Say why a folder may not be replaced, or return None. A scan is a folder of slices too."""
    if not (provenance := _provenance(target)):
        return "exists and is not a folder of slices that volmorph wrote"
    others = sorted(set(names) - {DESCRIPTION, *slice_names(provenance["slices"])})
    return f"also holds {others[0]}" if others else None


def _holds(folder: Place, key: str | None) -> bool:
    found = _provenance(folder)
    return (
        key is not None and found.get("key") == key and found.get("files") == _stamp(folder, found["slices"])
    )


def _rekey(folder: Place, provenance: dict[str, Any], drafts: Place) -> None:
    seal(folder, _provenance(folder) | provenance, description_of(folder).get(CALIBRATION), drafts)


class _SlicesKind(FolderKind):
    provenance = staticmethod(_provenance)


SLICES = _SlicesKind(_objection, _holds, _rekey)
