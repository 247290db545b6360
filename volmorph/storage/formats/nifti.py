"""NIfTI 1 and 2, in one file or as a pair, and their forerunner Analyze 7.5. nibabel parses the header."""

from pathlib import Path
from typing import Any

import numpy as np

from volmorph.calibration import CHANNEL, SAMPLE, TIME, Calibration
from volmorph.storage.base.contiguous import Flat, codec_of, decoded
from volmorph.storage.base.directions import Placement, placement
from volmorph.storage.base.opening import RefusalError, library, parsing, require_numbers, shortened

_NAMES = ("x", "y", "z", TIME, CHANNEL, "", "")
_HEADER_BYTES = 348
_UNREAD_TYPES = {1: "single bits", 1536: "128-bit floats", 2048: "256-bit complex numbers"}

Scale = tuple[float | None, str | None, float | None, int]
"""The spacing, unit, origin and direction of an axis."""
_UNSTATED: Scale = (None, None, None, 1)


def is_nifti(head: bytes) -> bool:
    return head[344:348] in (b"n+1\0", b"ni1\0") or _is_nifti_2(head)


def is_analyze(path: Path, head: bytes) -> bool:
    """Tell whether a file is an Analyze header, which has no signature but begins with its own length."""
    lengths = (int.from_bytes(head[:4], "little"), int.from_bytes(head[:4], "big"))
    return path.name.lower().endswith((".hdr", ".hdr.gz")) and _HEADER_BYTES in lengths and not is_nifti(head)


def header_of(path: Path) -> Path | None:
    """Return the `.hdr` file that belongs to an `.img` file, if there is one."""
    return _partner(path, ".img", ".hdr")


def parse_nifti(path: Path) -> Flat:
    nibabel, codec = library("nibabel", "nibabel", path), codec_of(path)
    with parsing(path, "a NIfTI or Analyze file"), decoded(path, codec) as stream:
        head = stream.read(540)
        if is_old := is_analyze(path, head):
            name, kind = "Analyze", nibabel.Spm2AnalyzeHeader  # SPM keeps a slope in spare fields
        elif _is_nifti_2(head):
            name, kind = "NIfTI-2", nibabel.Nifti2Header
        else:
            name, kind = "NIfTI-1", nibabel.Nifti1Header
        header = kind(head[: kind.sizeof_hdr], check=False)
        if header["sizeof_hdr"] == kind.sizeof_hdr and (unread := _UNREAD_TYPES.get(int(header["datatype"]))):
            raise RefusalError(f"holds {unread}, which volmorph does not read; save it with another datatype")
        header.check_fix()
        file, offset = path, header.get_data_offset()
        if not is_old and header["magic"].item() == kind.single_magic:
            offset = max(offset, kind.single_vox_offset)
        elif voxels := _partner(path, ".hdr", ".img"):
            file, codec = voxels, codec_of(voxels) if voxels.suffix.lower() != ".img" else None
        else:
            raise RefusalError(f"is the header of a pair ({name}), but its .img file is not beside it")

        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        while is_old and len(shape) > 3 and shape[-1] == 1:  # Analyze usually states four axes
            shape = shape[:-1]
        scales, caveats, sides = (
            (*_analyze_scales(header, path), {}) if is_old else _scales(header, len(shape))
        )
        axes = [(n, *scale) for n, scale in zip(_NAMES, [*scales, *[_UNSTATED] * 3], strict=True)]
        shape, axes = shape[::-1], axes[: len(shape)][::-1]
        slope, intercept = header.get_slope_inter()
        scaling = None if slope is None or (slope, intercept or 0) == (1, 0) else (slope, intercept or 0.0)
        if dtype.names:  # RGB or RGBA, which is never scaled
            axes.append((SAMPLE if len(shape) > 4 else CHANNEL, *_UNSTATED))
            shape, dtype, scaling = (*shape, len(dtype.names)), np.dtype(np.uint8), None
        require_numbers(dtype)
        names, spacing, units, origin, directions = zip(*axes, strict=True)
        is_labels = not is_old and header.get_intent()[0] == "label"
        calibration = Calibration.stated(names, spacing, units, origin, is_labels, directions, sides)
        return Flat(
            name, file, shape, dtype, offset, codec, scaling=scaling, calibration=calibration, caveats=caveats
        )


def _is_nifti_2(head: bytes) -> bool:
    return head[4:8] in (b"n+2\0", b"ni2\0")


def _partner(path: Path, own: str, other: str) -> Path | None:
    name = path.name[:-3] if path.suffix.lower() == ".gz" else path.name
    if not name.lower().endswith(own):
        return None
    ends = (other, other.upper(), f"{other}.gz", f"{other}.gz".upper())
    return next(filter(Path.is_file, (path.with_name(name[: -len(own)] + end) for end in ends)), None)


def _scales(header: Any, ndim: int) -> tuple[list[Scale], tuple[str, ...], dict[str, str]]:
    """Return the scales of x, y, z and t, the caveats of the grid, and the sides of its axes."""
    code = int(header["xyzt_units"])
    length = {1: "meter", 2: "millimeter", 3: "micrometer"}.get(code & 7)
    time = {8: "second", 16: "millisecond", 24: "microsecond"}.get(code & 56)
    *spacing, interval = map(shortened, header["pixdim"][1:5])
    origin, directions, caveats, sides = _placement(header, spacing[:ndim])
    space = [
        (step, length, start, way) for step, start, way in zip(spacing, origin, directions, strict=False)
    ]
    scales = [*[*space, _UNSTATED, _UNSTATED][:3], (interval, time, shortened(header["toffset"][()]), 1)]
    return scales, caveats, dict(zip("xyz", sides, strict=False))


def _placement(header: Any, spacing: list[float]) -> Placement:
    """Place the spatial axes by the sform, or else by the qform, as nibabel does."""
    count, space = len(spacing), "RAS" * bool(header["sform_code"] or header["qform_code"])
    if header["sform_code"]:
        steps, start = header.get_sform().T[:count, :3], [header[f"srow_{name}"][3] for name in "xyz"]
    elif header["qform_code"]:
        start = [header[f"qoffset_{name}"][()] for name in "xyz"]
        try:
            steps = header.get_qform().T[:count, :3]
        except ValueError:  # The quaternion is longer than 1.
            caveat = "has a qform that is no rotation, so its axes are taken to point forwards"
            return Placement(list(map(shortened, start)), [1] * count, (caveat,))
    else:
        steps, start = np.diag([*spacing, 1, 1][:3])[:count], [0, 0, 0]
    placed, lengths = placement(steps, list(map(shortened, start)), space), np.linalg.norm(steps, axis=1)
    if np.allclose(lengths, spacing, rtol=1e-3, atol=0) or not (lengths > 0).all():
        return placed
    stated, implied = (", ".join(f"{step:.6g}" for step in each[::-1]) for each in (spacing, lengths))
    caveat = (
        f"states two spacings, ({stated}) in pixdim and ({implied}) in its sform; the former is used, so "
        "give spacing= if the latter is right"
    )
    return placed._replace(caveats=(*placed.caveats, caveat))


def _analyze_scales(header: Any, path: Path) -> tuple[list[Scale], tuple[str, ...]]:
    """Return the scales of x, y, z and t. Analyze counts in millimetres, and places its grid nowhere."""
    unit = header["vox_units"].item().decode("latin-1").strip("\0 .") or "mm"
    *spacing, interval = map(shortened, header["pixdim"][1:5])
    scales: list[Scale] = [*[(step, unit, None, 1) for step in spacing], (interval, None, None, 1)]
    if matrix := _partner(path, ".hdr", ".mat"):
        return scales, (
            f"has its position and directions in {matrix.name}, which volmorph does not read; to keep them, "
            "convert it to NIfTI with nibabel's nib-convert",
        )
    return scales, ()
