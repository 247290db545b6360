"""MRC and CCP4 maps. mrcfile parses the header."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.calibration import Calibration
from volmorph.storage.base.contiguous import Flat, codec_of
from volmorph.storage.base.opening import RefusalError, library, parsing, shortened
from volmorph.units import exact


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
        try:
            dtype = mrcfile.utils.data_dtype_from_header(header)
        except ValueError:
            raise RefusalError(f"is damaged, or its MRC mode {header.mode} is not supported") from None
        axes = [("", None, None, None), *_axes(header)][-len(shape) :]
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
        )


def _axes(header: Any) -> list[tuple[Any, ...]]:
    """Return the name, spacing, unit and origin of sections, rows and columns."""
    order = [int(header[key]) for key in ("maps", "mapr", "mapc")]
    names = ["xyz"[k - 1] for k in (order if sorted(order) == [1, 2, 3] else (3, 2, 1))]
    origin = {name: shortened(np.float32(header.origin[name])) for name in "xyz"}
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
