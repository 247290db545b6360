"""What a stored OME-Zarr image consists of: enough to replace it safely, or to see that it is current."""

import itertools
import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from volmorph.storage.base.fingerprint import attributes_of, digest, holds, provenance_of
from volmorph.storage.files.paths import STARTED, UNFINISHED
from volmorph.storage.files.places import Place, read


def multiscales_of(folder: Place) -> Any:
    attributes = attributes_of(folder)
    ome = attributes.get("ome", attributes)
    return ome.get("multiscales") if isinstance(ome, dict) else None


def levels_of(folder: Place) -> list[str]:
    """The paths of its arrays; none unless the folder is one image."""
    try:
        (image,) = multiscales_of(folder)
        paths = [dataset["path"] for dataset in image["datasets"]]
    except (TypeError, KeyError, ValueError):
        return []
    return paths if all(isinstance(path, str) and path for path in paths) else []


def level_of(name: str, levels: Iterable[str]) -> str | None:
    """The level that a file lies in."""
    return next((level for level in levels if name.startswith(f"{level}/")), None)


def level_key(key: str | None, number: int) -> str:
    return digest([key, number])


def holds_level(folder: Place, key: str | None, number: int) -> bool:
    return read(folder / UNFINISHED) is None and holds(folder, level_key(key, number))


def holds_image(folder: Place, key: str | None, levels_in: Place | None = None) -> bool:
    """As `holds`."""
    provenance = provenance_of(folder) if key else {}
    if not key or (provenance.get("key"), provenance.get("multiscales")) != (
        key,
        digest(multiscales_of(folder)),
    ):
        return False
    return all(holds_level((levels_in or folder) / path, key, k) for k, path in enumerate(levels_of(folder)))


class Claim(NamedTuple):
    """What an unfinished image under a URL says in its marker: which objects there are ours to remove."""

    work: str
    prefix: str
    """Of the new levels."""
    old: list[str]
    """The folders of the levels that they replace."""

    @classmethod
    def beside(cls, levels: list[str], work: str) -> "Claim":
        old = sorted({level.partition("/")[0] for level in levels})
        taken = {name.rstrip("0123456789") for name in old}
        return cls(work, next("s" * n for n in itertools.count() if "s" * n not in taken), old)

    @classmethod
    def found_in(cls, folder: Place) -> "Claim | None":
        try:
            return cls(**json.loads(read(folder / STARTED) or b""))
        except (TypeError, ValueError):
            return None

    def encoded(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    def covers(self, name: str) -> bool:
        first = name.partition("/")[0]
        is_new = re.match(rf"{re.escape(self.prefix)}\d+/", name)
        return bool(is_new) or first in (*self.old, STARTED, ".zgroup", ".zattrs")
