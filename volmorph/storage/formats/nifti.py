"""NIfTI 1 and 2, in one file or as a pair. nibabel parses the header."""

from pathlib import Path
from typing import Any

import numpy as np

from volmorph.calibration import CHANNEL, SAMPLE, TIME, Calibration
from volmorph.storage.base.contiguous import Flat, codec_of, decoded
from volmorph.storage.base.opening import RefusalError, library, parsing, require_numbers, shortened

_NAMES = ("x", "y", "z", TIME, CHANNEL, "", "")


def is_nifti(head: bytes) -> bool:
    return head[344:348] in (b"n+1\0", b"ni1\0") or _is_second(head)


def header_of(path: Path) -> Path | None:
    """Return the `.hdr` file that belongs to an `.img` file, if there is one."""
    return _partner(path, ".img", ".hdr")


def parse_nifti(path: Path) -> Flat:
    nibabel, codec = library("nibabel", "nibabel", path), codec_of(path)
    with parsing(path, "a NIfTI file"), decoded(path, codec) as stream:
        head = stream.read(540)
        kind = nibabel.Nifti2Header if _is_second(head) else nibabel.Nifti1Header
        header = kind(head[: kind.sizeof_hdr])
        file, offset = path, header.get_data_offset()
        if header["magic"].item() == kind.single_magic:
            offset = max(offset, kind.single_vox_offset)
        elif voxels := _partner(path, ".hdr", ".img"):
            file, codec = voxels, codec_of(voxels) if voxels.suffix.lower() != ".img" else None
        else:
            raise RefusalError("is the header of a NIfTI pair, but its .img file is not beside it")

        shape, dtype = header.get_data_shape()[::-1], header.get_data_dtype()
        axes = _axes(header, len(shape))[::-1]
        slope, intercept = header.get_slope_inter()
        scaling = None if slope is None or (slope, intercept) == (1, 0) else (slope, intercept)
        if dtype.names:  # RGB or RGBA, which is never scaled
            axes.append((SAMPLE if len(shape) > 4 else CHANNEL, None, None, None))
            shape, dtype, scaling = (*shape, len(dtype.names)), np.dtype(np.uint8), None
        require_numbers(dtype)
        names, spacing, units, origin = zip(*axes, strict=True)
        calibration = Calibration.stated(names, spacing, units, origin, header.get_intent()[0] == "label")
        name = f"NIfTI-{1 + _is_second(head)}"
        return Flat(name, file, shape, dtype, offset, codec, scaling=scaling, calibration=calibration)


def _is_second(head: bytes) -> bool:
    return head[4:8] in (b"n+2\0", b"ni2\0")


def _partner(path: Path, own: str, other: str) -> Path | None:
    name = path.name[:-3] if path.suffix.lower() == ".gz" else path.name
    if not name.lower().endswith(own):
        return None
    ends = (other, other.upper(), f"{other}.gz", f"{other}.gz".upper())
    return next(filter(Path.is_file, (path.with_name(name[: -len(own)] + end) for end in ends)), None)


def _axes(header: Any, ndim: int) -> list[tuple[Any, ...]]:
    """Return the name, spacing, unit and origin of each axis, in NIfTI's order."""
    code = int(header["xyzt_units"])
    length = {1: "meter", 2: "millimeter", 3: "micrometer"}.get(code & 7)
    time = {8: "second", 16: "millisecond", 24: "microsecond"}.get(code & 56)
    origin = [0, 0, 0]
    if header["sform_code"]:
        origin = [header[f"srow_{name}"][3] for name in "xyz"]
    elif header["qform_code"]:
        origin = [header[f"qoffset_{name}"][()] for name in "xyz"]
    starts, units = [*origin, header["toffset"][()]], [length] * 3 + [time]
    return [
        (name, shortened(header["pixdim"][k + 1]), units[k], shortened(starts[k]))
        if k < 4
        else (name, None, None, None)
        for k, name in enumerate(_NAMES[:ndim])
    ]
