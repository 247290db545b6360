"""Fingerprints and provenance of zarr folders, which show a changed input or a current output."""

import hashlib
import json
import math
import re
from pathlib import Path
from typing import Any

from volmorph.storage.files.places import File, Place, chunks_home, files, read

PROVENANCE = "volmorph"
"""The attribute of an output that says how it was made."""
CALIBRATION = "volmorph_calibration"
"""The attribute of a plain zarr array that holds `Calibration.to_json()`, unless that is plain."""
FORMAT = 1
"""The version of the format of provenance, and of the records of a run."""

Encoding = tuple[str, str]
"""How chunks are named: zarr's "default" or "v2", and the separator."""
NESTED: Encoding = ("default", "/")


def metadata_of(folder: Place) -> dict[str, Any] | None:
    """Return an array's metadata in either zarr format, or None if the folder is no array."""
    text = read(folder / "zarr.json")
    try:
        metadata = json.loads(text or read(folder / ".zarray") or "")
    except ValueError:
        return None
    is_array = isinstance(metadata, dict) and (text is None or metadata.get("node_type") == "array")
    return metadata if is_array else None


def encoding_of(metadata: dict[str, Any]) -> Encoding:
    named = metadata.get("chunk_key_encoding", {"name": "v2"})
    named = {"name": named} if isinstance(named, str) else named
    usual = "/" if named["name"] == "default" else metadata.get("dimension_separator") or "."
    return named["name"], named.get("configuration", {}).get("separator", usual)


def chunks_among(listed: dict[str, File], encoding: Encoding) -> dict[str, File]:
    """Return the listed files whose names are those of chunks in this encoding."""
    first = "c" if encoding[0] == "default" else r"\d+"
    pattern = re.compile(rf"{first}({re.escape(encoding[1])}\d+)*")
    return {name: file for name, file in listed.items() if pattern.fullmatch(name)}


def stamp(folder: Place) -> Any:
    """Return a cheap value that changes once the array is moved, replaced or out of reach."""
    if isinstance(folder, Path):
        facts = folder.stat()
        return facts.st_ino, facts.st_ctime_ns
    return metadata_of(folder)


def layout_digest(metadata: dict[str, Any], chunks: dict[str, File]) -> str:
    """Digest an array's metadata, without its attributes, and the names and sizes of its chunks."""
    sizes = sorted((name, file.size) for name, file in chunks.items())
    return digest([_as_written({**metadata, "attributes": None}), sizes])


def _as_written(part: Any) -> Any:
    """Undo what zarr-python changes in our metadata when somebody sets an attribute."""
    if isinstance(part, list):
        return list(map(_as_written, part))
    if part == {"name": "bytes"}:
        return {**part, "configuration": {"endian": "little"}}
    if isinstance(part, dict):
        return {
            key: _as_written(item)
            for key, item in part.items()
            if (key, item) != ("storage_transformers", [])
        }
    return part


def provenance_of(folder: Place) -> dict[str, Any]:
    return _mapping(attributes_of(folder).get(PROVENANCE))


def attributes_of(folder: Place) -> dict[str, Any]:
    """Return the attributes of an array or a group in either zarr format, or none if they are damaged."""
    text = read(folder / "zarr.json")
    try:
        found = _mapping(json.loads(text or read(folder / ".zattrs") or ""))
    except ValueError:
        return {}
    return found if text is None else _mapping(found.get("attributes"))


def multiscales_of(folder: Place) -> Any:
    attributes = attributes_of(folder)
    ome = attributes.get("ome", attributes)
    return ome.get("multiscales") if isinstance(ome, dict) else None


def levels_of(folder: Place) -> list[str]:
    """Return the paths of an OME-Zarr image's levels, or none unless the folder is one image."""
    try:
        (image,) = multiscales_of(folder)
        paths = [dataset["path"] for dataset in image["datasets"]]
    except (TypeError, KeyError, ValueError):
        return []
    return paths if all(isinstance(path, str) and path for path in paths) else []


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def signed(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return an output's attributes with a digest, in its provenance, of those that volmorph writes."""
    return {**attributes, PROVENANCE: {**attributes[PROVENANCE], "digest": _signature(attributes)}}


def is_signed(attributes: dict[str, Any]) -> bool:
    """Tell whether the attributes that volmorph writes still match the digest from `signed`."""
    return _mapping(attributes.get(PROVENANCE)).get("digest") == _signature(attributes)


def _signature(attributes: dict[str, Any]) -> str:
    """Digest volmorph's attributes, except the fields added last, which have checks of their own."""
    last = ("digest", "chunks", "file")
    provenance = {
        key: value for key, value in _mapping(attributes.get(PROVENANCE)).items() if key not in last
    }
    others = [attributes.get(key) for key in (CALIBRATION, "ome", "multiscales", "image-label")]
    return digest(json.loads(json.dumps([provenance, others])))


def holds(folder: Place, key: str | None) -> bool:
    """Tell whether a folder is the whole result of this key, and has not been written to since."""
    return key is not None and provenance_of(folder).get("key") == key and is_intact(folder)


def is_intact(folder: Place, by_time: bool = True) -> bool:
    """Tell whether an array has the files that its provenance records, and with `by_time` no newer one."""
    if not (provenance := provenance_of(folder)):
        return False
    metadata, listed = metadata_of(folder) or {}, files(chunks_home(folder))
    try:
        chunks = chunks_among(listed, encoding_of(metadata))
    except (KeyError, TypeError, AttributeError):  # the metadata is damaged
        return False
    if by_time and isinstance(folder, Path):
        sealed = listed.get("zarr.json") or listed[".zattrs"]
        if any(int(file.stamp) > int(sealed.stamp) for file in chunks.values()):
            return False
    return bool(provenance.get("chunks") == layout_digest(metadata, chunks))


def plain(value: Any) -> Any:
    """Convert a value for strict JSON: NumPy's numbers to Python's, and NaN and infinities to text."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def digest(value: Any) -> str:
    """Return 32 hex digits of the SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
