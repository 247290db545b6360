"""MRC and CCP4 maps. mrcfile parses the header."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.calibration import CHANNEL, Calibration
from volmorph.storage.base.contiguous import Flat, codec_of
from volmorph.storage.base.directions import skew
from volmorph.storage.base.opening import RefusalError, library, parsing, shortened
from volmorph.units import exact

_IMOD_STAMP, _IMOD_STAMP_OFFSET = 1146047817, 152
# The bits of IMOD's flags, which follow its stamp.
_SIGNED_BYTES, _STANDARD_ORIGIN, _PACKED_BYTES = 1, 4, 16
_RGB = 16
_UNREAD_MODES = {3: "complex integers (MRC mode 3)", 101: "4-bit voxels (MRC mode 101)"}


def is_mrc(head: bytes) -> bool:
    return head[208:212] in (b"MAP ", b"MAP\0")


def parse_mrc(path: Path) -> Flat:
    mrcfile = library("mrcfile", "mrcfile", path)
    with parsing(path, "an MRC file"):
        # Microscopes write files without the signature or the machine stamp, which are sound otherwise.
        with (
            warnings.catch_warnings(action="ignore"),
            mrcfile.open(path, permissive=True, header_only=True) as file,
        ):
            header = file.header
        shape = mrcfile.utils.data_shape_from_header(header)
        if min(shape) < 1:
            raise ValueError(f"its shape is {shape}")
        dtype, caveats = _dtype(mrcfile, header)
        # A header that states no angles has zeros there.
        if all(angles := header.cellb.item()):
            caveats += skew(angles)
        axes = [("", None, None, None), *_axes(header)][-len(shape) :]
        if header.mode == _RGB:
            shape, axes = (*shape, 3), [*axes, (CHANNEL, None, None, None)]
        names, spacing, units, origin = zip(*axes, strict=True)
        offset = header.nbytes + int(header.nsymbt)
        with path.open("rb") as raw:
            codec = None if is_mrc(raw.read(212)) else codec_of(path)
        return Flat(
            "MRC",
            path,
            shape,
            dtype,
            offset,
            codec,
            calibration=Calibration.stated(names, spacing, units, origin),
            caveats=caveats,
        )


def _dtype(mrcfile: Any, header: Any) -> tuple[np.dtype[Any], tuple[str, ...]]:
    """Return the dtype, and a caveat if the header leaves it open."""
    mode, flags = int(header.mode), _imod_flags(header)
    is_packed = mode == 0 and (flags or 0) & _PACKED_BYTES
    if unread := "two 4-bit voxels in each byte" if is_packed else _UNREAD_MODES.get(mode):
        raise RefusalError(f"holds {unread}, which volmorph does not read; convert it with IMOD's newstack")
    if mode == _RGB:
        return np.dtype(np.uint8), ()
    if mode != 0:
        return mrcfile.utils.data_dtype_from_header(header), ()
    # MRC2014 made mode 0 signed. Older files are often unsigned, which IMOD's flag or their range tells.
    if flags is not None:
        return np.dtype(np.int8 if flags & _SIGNED_BYTES else np.uint8), ()
    least, most = float(header.dmin), float(header.dmax)
    if 0 <= least <= most and 127 < most <= 255:
        return np.dtype(np.uint8), ()
    if _is_standard(header) or -128 <= least < most <= 127:
        return np.dtype(np.int8), ()
    return np.dtype(np.int8), (
        "does not say whether its bytes (MRC mode 0) are signed, and is read as int8; if bright voxels come "
        'out negative, use volume.astype("uint8")',
    )


def _imod_flags(header: Any) -> int | None:
    """Return IMOD's flags, or None if the file lacks its stamp. mrcfile names neither field."""
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, _IMOD_STAMP_OFFSET)
    return int(flags) if stamp == _IMOD_STAMP else None


def _is_standard(header: Any) -> bool:
    """Tell whether the version, a year and a digit, is that of MRC2014 or later."""
    return 20140 <= int(header.nversion) < 21000


def _axes(header: Any) -> list[tuple[Any, ...]]:
    """Return the name, spacing, unit and origin of sections, rows and columns."""
    order = [int(header[key]) for key in ("maps", "mapr", "mapc")]
    names = ["xyz"[k - 1] for k in (order if sorted(order) == [1, 2, 3] else (3, 2, 1))]
    # IMOD's own origin is the first voxel's position with the opposite sign.
    flags = _imod_flags(header)
    sign = 1 if flags is None or flags & _STANDARD_ORIGIN or _is_standard(header) else -1
    origin = {name: sign * shortened(np.float32(header.origin[name])) + 0.0 for name in "xyz"}
    axes = []
    for name, first in zip(names, (header.nzstart, header.nystart, header.nxstart), strict=True):
        step = _step(float(header.cella[name]), int(header[f"m{name}"]))
        # Crystallography counts voxels to the first one; electron microscopy gives its position.
        start = origin[name] if any(origin.values()) else step and float(exact(step) * int(first))
        axes.append((name, step, "angstrom", start))
    return axes


def _step(cell: float, intervals: int) -> float | None:
    """Return the spacing, rounded where the cell's float32 length has put it a digit off."""
    if intervals < 1 or not 0 < cell < math.inf:
        return None
    short = float(f"{cell / intervals:.6g}")
    return (
        short
        if math.isclose(short * intervals, cell, rel_tol=2**-23)
        else shortened(np.float32(cell / intervals))
    )
