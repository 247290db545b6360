"""The checksums of a TIFF that volmorph wrote, whose pages of voxels lie one after the other."""

import os
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from volmorph.storage.base.manifest import MANIFEST, Checksums, Manifest, crc32c
from volmorph.storage.files.places import Place, read_with

_STEP = 2**24


@dataclass(frozen=True)
class Pages:
    """The pages of a file. Its manifest has a part for each, and a last part for all the other bytes."""

    file: Place
    offset: int
    size: int
    """The bytes of a page."""
    count: int

    @classmethod
    def found_in(cls, file: Place, provenance: dict[str, Any]) -> "tuple[Pages, Manifest] | None":
        if (manifest := Manifest.found_in(provenance)) is None or len(manifest.unit) != 1:
            return None
        offset = provenance[MANIFEST].get("offset")
        is_sound = all(isinstance(n, int) and n >= 0 for n in (offset, *manifest.unit))
        return (cls(file, offset, *manifest.unit, manifest.present.size - 1), manifest) if is_sound else None

    def manifest(self, checksums: Checksums) -> dict[str, Any]:
        return {**Manifest.of((self.size,), checksums).to_json(), "offset": self.offset}

    def frame(self) -> int:
        """Return the checksum of the file's size and of all bytes before and after the pages."""

        def checksum(opened: IO[bytes]) -> int:
            end, size = self.offset + self.count * self.size, opened.seek(0, os.SEEK_END)
            return _checksum(opened, end, size, _checksum(opened, 0, self.offset, size & 0xFFFFFFFF))

        return read_with(self.file, checksum)

    def pieces(self, pages: Checksums, start: int, stop: int) -> Checksums:
        """Read these bytes of each of these pages, and return their checksums."""

        def checksums(opened: IO[bytes]) -> Checksums:
            firsts = (self.offset + page * self.size for page in np.ravel(pages).tolist())
            return np.array([_checksum(opened, at + start, at + stop) for at in firsts], np.int64)

        return read_with(self.file, checksums).reshape(np.shape(pages))

    def checked(self, parts: tuple[slice, ...]) -> Checksums:
        """Read these parts whole, and return their checksums."""
        (span,) = parts
        found = self.pieces(np.arange(span.start, min(span.stop, self.count)), 0, self.size)
        return np.append(found, self.frame()) if span.stop > self.count else found


def _checksum(opened: IO[bytes], start: int, stop: int, before: int = 0) -> int:
    opened.seek(start)
    for at in range(start, stop, _STEP):
        if not (data := opened.read(min(_STEP, stop - at))):
            break
        before = crc32c(data, before)
    return before
