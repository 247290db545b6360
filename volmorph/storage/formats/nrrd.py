"""NRRD, with its header attached or detached. pynrrd parses the header."""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.calibration import CHANNEL, SAMPLE, TIME, Calibration
from volmorph.storage.base.contiguous import Flat
from volmorph.storage.base.opening import RefusalError, library, parsing, require_numbers, shortened

_CODECS = {"raw": None, "gzip": "gzip", "gz": "gzip", "bzip2": "bzip2", "bz2": "bzip2"}
_CODECS |= dict.fromkeys(("ascii", "text", "txt"), "text")


def parse_nrrd(path: Path) -> Flat:
    nrrd = library("nrrd", "pynrrd", path)
    with parsing(path, "a NRRD file"):
        with path.open("rb") as opened:
            # A field may be spelt with its spaces or without.
            header = {key.replace(" ", ""): value for key, value in nrrd.read_header(opened).items()}
            file, start = path, opened.tell()
        if lacking := [key for key in ("type", "sizes", "encoding") if key not in header]:
            raise ValueError(f"its header lacks {lacking[0]!r}")
        if header["encoding"].lower() not in _CODECS:
            raise RefusalError(f"has the encoding {header['encoding']!r}; save it as raw, gzip or bzip2")
        shape, codec = tuple(map(int, header["sizes"][::-1])), _CODECS[header["encoding"].lower()]
        dtype = _dtype(nrrd, header, codec)
        if name := header.get("datafile"):
            file, start = path.parent / name, 0
            if not file.is_file():
                several = name.startswith("LIST") or "%" in name
                raise RefusalError(
                    "spreads its voxels over several files, which is not supported; save it as one"
                    if several
                    else f"keeps its voxels in {file}, which does not exist"
                )
        with file.open("rb") as opened:
            opened.seek(start)
            for _ in range(header.get("lineskip", 0)):
                if not opened.readline():
                    raise EOFError("it ends before its voxels")
            start = opened.tell()

        offset = header.get("byteskip", 0)
        if offset == -1 and codec:
            raise RefusalError("is compressed and has 'byte skip: -1'; give the length of its header there")
        if offset == -1:
            offset = max(file.stat().st_size - start - math.prod(shape) * dtype.itemsize, 0)
        # Bytes are skipped after decompressing, but before parsing text.
        start, offset = {None: (0, start + offset), "text": (start + offset, 0)}.get(codec, (start, offset))
        calibration = _calibration(header, len(shape))
        return Flat("NRRD", file, shape, dtype, offset, codec, start, calibration=calibration)


def _dtype(nrrd: Any, header: dict[str, Any], codec: str | None) -> np.dtype[Any]:
    """Find the header's dtype by having pynrrd read one voxel, since it offers no other way."""
    one = {"type": header["type"], "dimension": 1, "sizes": np.array([1]), "encoding": "raw"}
    if "endian" in header or codec == "text":
        one["endian"] = header.get("endian", "little")
    dtype: np.dtype[Any] = nrrd.read_data(one, io.BytesIO(bytes(8))).dtype
    require_numbers(dtype)
    return dtype


def _calibration(header: dict[str, Any], ndim: int) -> Calibration:
    def column(key: str) -> list[Any]:
        return [*header.get(key, ()), *[None] * ndim][:ndim]

    spacing, units, origin = column("spacings"), column("units"), column("axismins")
    for k, centre in enumerate(column("centerings" if "centerings" in header else "centers")):
        if centre == "cell" and origin[k] is not None and spacing[k] is not None:
            origin[k] += spacing[k] / 2
    world = zip(column("spaceunits"), column("spaceorigin"), strict=True)
    spatial, batch, names = iter("xyz"), iter((CHANNEL, SAMPLE)), []
    for k, (kind, direction) in enumerate(zip(column("kinds"), column("spacedirections"), strict=True)):
        kind = (kind or "none").lower()
        if in_space := direction is not None and bool(np.isfinite(direction).all()):
            spacing[k], (units[k], origin[k]) = math.hypot(*direction), next(world)
        if kind == "time":
            names.append(TIME)
        elif in_space or kind in ("domain", "space"):
            names.append(next(spatial, ""))
        elif kind in ("none", "???"):
            names.append("" if "spacedirections" in header else next(spatial, ""))
        else:
            names.append(next(batch, ""))
    spacing = [step and _tidy(abs(step)) for step in spacing]
    return Calibration.stated(names[::-1], spacing[::-1], units[::-1], origin[::-1])


def _tidy(step: float) -> float:
    """Round a spacing, which may be a float32 printed as a double or carry a rotation's errors."""
    with np.errstate(over="ignore"):
        single = np.float32(step)
    return shortened(single) if float(single) == step else float(f"{step:.14g}")
