"""NRRD, with its header attached or detached. pynrrd parses the header."""

import io
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from volmorph.calibration import CHANNEL, SAMPLE, TIME, Calibration
from volmorph.storage.base.contiguous import Flat, decoded
from volmorph.storage.base.directions import placement
from volmorph.storage.base.opening import RefusalError, library, named_file, parsing, require_numbers, tidied

_CODECS = {"raw": None, "gzip": "gzip", "gz": "gzip", "bzip2": "bzip2", "bz2": "bzip2"}
_CODECS |= dict.fromkeys(("ascii", "text", "txt"), "text")


def parse_nrrd(path: Path) -> Flat:
    nrrd = library("nrrd", "pynrrd", path)
    with parsing(path, "a NRRD file"):
        with path.open("rb") as opened:
            # A field may be spelt with its spaces or without.
            header = {key.replace(" ", ""): value for key, value in nrrd.read_header(_lines(opened)).items()}
            file, start = path, opened.tell()
        if lacking := [key for key in ("type", "sizes", "encoding") if key not in header]:
            raise ValueError(f"its header lacks {lacking[0]!r}")
        if header["encoding"].lower() not in _CODECS:
            raise RefusalError(f"has the encoding {header['encoding']!r}; save it as raw, gzip or bzip2")
        shape, codec = tuple(map(int, header["sizes"][::-1])), _CODECS[header["encoding"].lower()]
        dtype = _dtype(nrrd, header, codec)
        if name := header.get("datafile"):
            file, start = named_file(path, name), 0
        with file.open("rb") as opened:
            opened.seek(start)
            for _ in range(header.get("lineskip", 0)):
                if not opened.readline():
                    raise EOFError("it ends before its voxels")
            start = opened.tell()

        offset = header.get("byteskip", 0)
        if offset == -1 and codec == "text":
            raise RefusalError("is text and has 'byte skip: -1'; give the length of its header there")
        if offset == -1:  # The voxels end the file. Only decoding a stream tells how long it is.
            with decoded(file, codec, start) as stream:
                size = stream.seek(0, io.SEEK_END) - (0 if codec else start)
            offset = max(size - math.prod(shape) * dtype.itemsize, 0)
        # Bytes are skipped after decompressing, but before parsing text.
        start, offset = {None: (0, start + offset), "text": (start + offset, 0)}.get(codec, (start, offset))
        calibration, caveats = _calibration(header, len(shape))
        caveats += _quantization(header, dtype)
        return Flat(
            "NRRD", file, shape, dtype, offset, codec, start, calibration=calibration, caveats=caveats
        )


def _lines(file: BinaryIO) -> Iterator[str]:
    """Yield a header's lines. Given bytes, pynrrd drops all that is not ASCII, which turns µm into m."""
    for line in map(os.fsdecode, file):
        is_vectors = re.match("space ?directions:", line)
        yield re.sub(r"\([^)]*\)", lambda vector: "".join(vector[0].split()), line) if is_vectors else line
        if re.match(r"data ?file: *LIST( [0-9]+)?\s*$", line):  # The names of the files follow.
            return


def _quantization(header: dict[str, Any], dtype: np.dtype[Any]) -> tuple[str, ...]:
    """Return the caveat for integers that were rounded from another range, which NRRD only records."""
    least, most = (header.get(key, math.nan) for key in ("oldmin", "oldmax"))
    if dtype.kind not in "iu" or not math.isfinite(most - least):
        return ()
    return (
        f"was quantized from the range {least:g} to {most:g} ('old min' and 'old max'), and is read as the "
        "stored integers; Teem's `unu unquantize` restores that range",
    )


def _dtype(nrrd: Any, header: dict[str, Any], codec: str | None) -> np.dtype[Any]:
    """Find the header's dtype by having pynrrd read one voxel, since it offers no other way."""
    one = {"type": header["type"], "dimension": 1, "sizes": np.array([1]), "encoding": "raw"}
    if "endian" in header or codec == "text":
        one["endian"] = header.get("endian", "little")
    dtype: np.dtype[Any] = nrrd.read_data(one, io.BytesIO(bytes(8))).dtype
    require_numbers(dtype)
    return dtype


def _calibration(header: dict[str, Any], ndim: int) -> tuple[Calibration, tuple[str, ...]]:
    def column(key: str) -> list[Any]:
        return [*header.get(key, ()), *[None] * ndim][:ndim]

    spacing, units, origin = column("spacings"), column("units"), column("axismins")
    for k, centre in enumerate(column("centerings" if "centerings" in header else "centers")):
        if centre == "cell" and origin[k] is not None and spacing[k] is not None:
            origin[k] += spacing[k] / 2
    directions = [-1 if step is not None and step < 0 else 1 for step in spacing]
    steps = {
        k: step
        for k, step in enumerate(column("spacedirections"))
        if step is not None and np.isfinite(step).all()
    }
    caveats: tuple[str, ...] = ()
    sides = ""
    if steps:
        rank = max(map(len, steps.values()))
        first, space = list(header.get("spaceorigin", [None] * rank)), _space(header.get("space", ""))
        starts, ways, caveats, sides = placement(list(steps.values()), first, space)
        for k, unit, start, way in zip(steps, column("spaceunits"), starts, ways, strict=False):
            spacing[k], units[k], origin[k], directions[k] = math.hypot(*steps[k]), unit, start, way
    spatial, batch, names = iter("xyz"), iter((CHANNEL, SAMPLE)), []
    for k, kind in enumerate(column("kinds")):
        kind = (kind or "none").lower()
        if kind == "time":
            names.append(TIME)
        elif k in steps or kind in ("domain", "space"):
            names.append(next(spatial, ""))
        elif kind in ("none", "???"):
            names.append("" if "spacedirections" in header else next(spatial, ""))
        else:
            names.append(next(batch, ""))
    spacing = [step and tidied(abs(step)) for step in spacing]
    columns = names[::-1], spacing[::-1], units[::-1], origin[::-1]
    by_name = {names[k]: side for k, side in zip(steps, sides, strict=False)}
    return Calibration.stated(*columns, directions=directions[::-1], sides=by_name), caveats


def _space(name: str) -> str:
    """Return the sides of a patient's space, which is spelt as "LPS" or as "left-posterior-superior"."""
    letters = ("".join(word[:1] for word in name.split("-")) if "-" in name else name).upper()[:3]
    return letters if letters in ("RAS", "LAS", "LPS") else ""
