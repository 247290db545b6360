"""ITK's MetaImage, with its header attached (`.mha`) or detached (`.mhd`).

The header is lines of `key = value` that end with ElementDataFile. It is parsed here, since the only library
for it is ITK itself.
"""

import math
import os
import re
from pathlib import Path

import numpy as np

from volmorph.calibration import CHANNEL, Calibration
from volmorph.storage.base.contiguous import Flat
from volmorph.storage.base.directions import placement
from volmorph.storage.base.opening import RefusalError, named_file, parsing, tidied

_SIGNED = {"CHAR": "1", "SHORT": "2", "INT": "4", "LONG": "4", "LONG_LONG": "8"}
_TYPES = {"FLOAT": "f4", "DOUBLE": "f8"} | {
    prefix + name: kind + size for name, size in _SIGNED.items() for prefix, kind in (("", "i"), ("U", "u"))
}
_LONGEST_LINE = 1 << 20


def is_metaimage(head: bytes) -> bool:
    return all(re.search(rb"(?m)^[ \t]*%b[ \t]*=" % key, head) for key in (b"NDims", b"DimSize"))


def parse_metaimage(path: Path) -> Flat:
    with parsing(path, "a MetaImage file"):
        header, start = _header(path)
        if lacking := [key for key in ("DimSize", "ElementType") if key not in header]:
            raise ValueError(f"its header lacks {lacking[0]}")
        sizes, dtype = [int(word) for word in header["DimSize"].split()], _dtype(header)
        if len(sizes) != int(header.get("NDims", len(sizes))):
            raise ValueError(f"its DimSize has {len(sizes)} lengths, but NDims is {header['NDims']}")
        channels = int(header.get("ElementNumberOfChannels", 1))
        shape = (*sizes[::-1], *[channels] * (channels > 1))

        file = path
        if (name := header["ElementDataFile"]).upper() != "LOCAL":
            file, start = named_file(path, name), 0
        codec = "zlib" if _is_true(header.get("CompressedData")) else None
        codec = codec if _is_true(header.get("BinaryData", "True")) else "text"
        if (skip := int(header.get("HeaderSize", 0))) > 0:
            start = skip
        elif skip == -1 and not codec:  # The voxels end the file.
            start = max(file.stat().st_size - math.prod(shape) * dtype.itemsize, start)
        offset, start = (0, start) if codec else (start, 0)

        slope = float(header.get("ElementToIntensityFunctionSlope", 1))
        intercept = float(header.get("ElementToIntensityFunctionOffset", 0))
        scaling = None if (slope, intercept) == (1, 0) else (slope, intercept)
        calibration, caveats = _calibration(header, len(sizes), channels > 1)
        return Flat(
            "MetaImage",
            file,
            shape,
            dtype,
            offset,
            codec,
            start,
            scaling,
            calibration=calibration,
            caveats=caveats,
        )


def _header(path: Path) -> tuple[dict[str, str], int]:
    """Return the fields, and the offset of what follows them."""
    header: dict[str, str] = {}
    with path.open("rb") as file:
        while "ElementDataFile" not in header:
            if not (line := file.readline(_LONGEST_LINE)):
                raise ValueError("its header lacks ElementDataFile")
            key, _, value = os.fsdecode(line).lstrip("\ufeff").partition("=")
            if value:
                header[key.strip()] = value.strip()
        return header, file.tell()


def _is_true(word: str | None) -> bool:
    return (word or "").upper().startswith(("T", "1"))


def _dtype(header: dict[str, str]) -> np.dtype[np.generic]:
    name = header["ElementType"]
    if not (code := _TYPES.get(name.removeprefix("MET_").removesuffix("_ARRAY"))):
        raise RefusalError(f"has the ElementType {name}, which volmorph does not read; save it as numbers")
    is_big = _is_true(header.get("BinaryDataByteOrderMSB", header.get("ElementByteOrderMSB")))
    return np.dtype(f"{'>' if is_big else '<'}{code}")


def _calibration(
    header: dict[str, str], ndim: int, has_channels: bool
) -> tuple[Calibration, tuple[str, ...]]:
    def numbers(default: list[float], *synonyms: str) -> list[float]:
        if not (key := next((key for key in synonyms if key in header), None)):
            return default
        if len(words := header[key].split()) < len(default):
            raise ValueError(f"its {key} has {len(words)} numbers, not {len(default)}")
        return [float(word) for word in words[: len(default)]]

    spacing = numbers([1] * ndim, "ElementSpacing", "ElementSize")
    matrix = numbers(np.eye(ndim).ravel().tolist(), "TransformMatrix", "Rotation", "Orientation")
    steps = np.reshape(matrix, (ndim, ndim)) * np.array(spacing)[:, np.newaxis]
    start = numbers([0] * ndim, "Offset", "Position", "Origin")
    origin, directions, caveats, sides = placement(steps, start, "LPS")
    names = ["x", "y", "z", *[""] * ndim]
    axes = [
        (
            names[k],
            tidied(abs(spacing[k])),
            header.get("DistanceUnits") if k < 3 else None,
            origin[k],
            directions[k],
        )
        for k in reversed(range(ndim))
    ]
    order, sizes, units, starts, ways = zip(
        *axes, *[(CHANNEL, None, None, None, 1)] * has_channels, strict=True
    )
    by_name = dict(zip("xyz", sides, strict=False))
    return Calibration.stated(order, sizes, units, starts, directions=ways, sides=by_name), caveats
