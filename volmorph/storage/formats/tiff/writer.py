"""Writing a calibrated TIFF by window. tifffile lays out an empty, uncompressed file for tasks to fill."""

import errno
import hashlib
import json
import math
import os
import re
import secrets
import uuid
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import SAMPLE, TIME, Axis, Calibration
from volmorph.storage.base.manifest import UNREADABLE, Checksums, crc32c, shifted
from volmorph.storage.files.paths import UNFINISHED
from volmorph.storage.files.places import Place, put, read, read_with, size_and_time
from volmorph.storage.formats.tiff.channels import imagej_entries, ome_entries
from volmorph.storage.formats.tiff.notes import software_tag
from volmorph.storage.formats.tiff.ome_files import is_tiff
from volmorph.storage.formats.tiff.pages import Pages
from volmorph.storage.publish.destination import require_outside_arrays, require_replaceable
from volmorph.storage.publish.publisher import FileKind
from volmorph.units import exact, ratio, symbol
from volmorph.windows import Shape, Window

_STORED_AS = {"bool": "uint8", "int8": "int16", "float16": "float32", "int64": "int32", "uint64": "uint32"}
_IMAGEJ_DTYPES = ("uint8", "uint16", "int16", "float32")
# ImageJ's description is ASCII.
_IMAGEJ_UNITS = {
    "micrometer": "um",
    "angstrom": "angstrom",
    "inch": "inch",
    "microsecond": "us",
    "second": "sec",
}
_CLASSIC_BYTES = 2**32 - 2**25
"""The bytes that classic TIFF's 32-bit offsets reach, less room for the metadata."""
_PAGE_BYTES = 512
"""An upper bound on the size of a page's directory."""
_LARGEST_IMAGEJ_PLANE = 2**31 - 1
_RATIONAL = 2**32 - 1
_FINISHED = "finished"
"""The marker's name once the file is whole. If the file is damaged later, the next writer repairs it."""


@dataclass(frozen=True)
class Stack:
    """The shape, dtype and calibration of a TIFF to be written. Its axes are in ImageJ's order."""

    shape: Shape
    dtype: np.dtype[Any]
    """The dtype of the voxels that are handed in, which may be stored as another."""
    calibration: Calibration
    asks_for_ome: bool

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        return np.dtype(_STORED_AS.get(self.dtype.name, self.dtype.name)).newbyteorder("<")

    @property
    def letters(self) -> str:
        """The axes as TIFF's letters. Whatever their names, the last spatial axes are Z, Y and X."""
        space = iter("ZYX"[-len(self.calibration.spatial) :])
        return "".join(a.name.upper() if a.is_batch else next(space) for a in self.calibration.axes)

    @property
    def axes(self) -> dict[str, Axis]:
        return dict(zip(self.letters, self.calibration.axes, strict=True))

    @property
    def row(self) -> Shape:
        """The shape of one row of pixels, which is the least that is written at a time."""
        return tuple(n if letter in "XS" else 1 for letter, n in zip(self.letters, self.shape, strict=True))

    @property
    def pages(self) -> Shape:
        return self.shape[: self.letters.index("Y")]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.stored_dtype.itemsize

    @property
    def is_imagej(self) -> bool:
        return (
            not self.asks_for_ome
            and self.stored_dtype.name in _IMAGEJ_DTYPES
            and self.nbytes // math.prod(self.pages) <= _LARGEST_IMAGEJ_PLANE
            and resolution_of(self, None) is not None
        )

    def stored(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Return voxels as the file holds them."""
        dtype = self.stored_dtype
        if rows.dtype == bool:
            rows = rows.view(np.uint8) != 0
        elif not np.can_cast(rows.dtype, dtype):
            for value in (int(rows.min()), int(rows.max())):
                if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                    raise ValueError(
                        f"a TIFF for Fiji holds {rows.dtype} as {dtype.name}, which cannot hold the value "
                        f"{value}; save to .ome.zarr instead"
                    )
        return np.ascontiguousarray(rows, dtype)


class TiffWriter:
    """Fills a file in a folder of its own, from many threads. It goes on with what an earlier writer left."""

    token: str
    """A random name for this attempt at the file, as `ZarrWriter.token` is."""

    def __init__(self, file: Path, stack: Stack, key: str | None) -> None:
        self.file, self._stack, self._durable = file, stack, key is not None
        count, self._row_bytes = math.prod(stack.pages), math.prod(stack.row) * stack.stored_dtype.itemsize
        self._checksums, self._bytes_added = np.zeros(count, np.int64), np.zeros(count, np.int64)
        if (file.parent / _FINISHED).exists():
            (file.parent / _FINISHED).replace(file.parent / UNFINISHED)
        try:
            self.token, offset, self._frame = json.loads(read(file.parent / UNFINISHED) or b"")
            self._pages = Pages(file, offset, stack.nbytes // count, count)
            if self._pages.frame() == self._frame and self.token.isalnum():
                return
        except (ValueError, TypeError, AttributeError, OSError):
            pass
        put(file.parent / UNFINISHED, b"", durable=True)
        try:
            self.token, offset = secrets.token_hex(8), _lay_out(file, stack, key)
            sync_file(file)
        except OSError as error:
            raise OSError(error.errno, f"cannot write {file}: {error.strerror}") from error
        self._pages = Pages(file, offset, stack.nbytes // count, count)
        self._frame = self._pages.frame()
        put(file.parent / UNFINISHED, json.dumps([self.token, offset, self._frame]).encode(), durable=True)

    def write(self, window: Window, block: NDArray[Any]) -> Checksums:
        """Store a block, whose window spans whole rows, and return the checksum of its rows in each page.

        Writing it again does no harm.
        """
        numbers, start, _ = self._pieces(window)
        checksums = np.empty(numbers.shape, np.int64)
        try:
            with self.file.open("r+b") as opened:
                for page in np.ndindex(numbers.shape):
                    rows = self._stack.stored(block[page])
                    checksums[page] = crc32c(rows)
                    opened.seek(self._pages.offset + int(numbers[page]) * self._pages.size + start)
                    opened.write(rows.data)
                if self._durable:
                    opened.flush()
                    os.fsync(opened.fileno())
        except OSError as error:
            raise OSError(error.errno, f"cannot write {self.file}: {error.strerror}") from error
        return checksums

    def checked(self, window: Window) -> Checksums:
        """Read a block back, and return what `write` has returned if the file is sound."""
        try:
            return self._pages.pieces(*self._pieces(window))
        except OSError as error:
            if error.errno != errno.EIO:  # a bad sector
                raise
            return np.array(UNREADABLE)

    def add(self, window: Window, checksums: Checksums) -> None:
        """Record the checksums from `write`, of this run or an earlier one. It is not thread-safe."""
        numbers, start, stop = self._pieces(window)
        self._checksums[numbers] ^= shifted(checksums, self._pages.size - stop)
        self._bytes_added[numbers] += stop - start

    def finish(self) -> dict[str, Any]:
        """Flush the file, mark it finished, and return its manifest. Call it once, after the last `add`."""
        sync_file(self.file)
        # Where blocks of two runs overlap, their checksums do not add up.
        twice = np.flatnonzero(self._bytes_added != self._pages.size)
        self._checksums[twice] = self._pages.pieces(twice, 0, self._pages.size)
        (self.file.parent / UNFINISHED).replace(self.file.parent / _FINISHED)
        return self._pages.manifest(np.append(self._checksums, self._frame))

    def _pieces(self, window: Window) -> tuple[Checksums, int, int]:
        """Return the numbers of a window's pages, and the range of its bytes in each."""
        numbers = np.zeros((), np.int64)
        for span, length in zip(window, self._stack.pages, strict=False):
            numbers = numbers[..., None] * length + np.arange(span.start, span.stop)
        rows = window[numbers.ndim]
        return numbers, rows.start * self._row_bytes, rows.stop * self._row_bytes


def content_digest(file: Place) -> str:
    """Digest the voxels and the metadata of a TIFF that volmorph wrote, but not its UUID or its software."""
    import tifffile

    def digested(opened: IO[bytes]) -> str:
        with tifffile.TiffFile(opened) as tiff:
            page, series = tiff.pages.first, tiff.series[0]
            description = re.sub(r'(UUID|Creator)="[^"]*"', "", page.description)
            state = hashlib.sha256(
                repr((series.shape, series.dtype.str, page.resolution, description)).encode()
            )
            opened.seek(page.dataoffsets[0])
            for start in range(0, series.nbytes, 2**24):
                state.update(opened.read(min(2**24, series.nbytes - start)))
        return state.hexdigest()

    return read_with(file, digested)


def sync_file(file: Path) -> None:
    with file.open("r+b") as opened:
        os.fsync(opened.fileno())


def _lay_out(file: Path, stack: Stack, key: str | None) -> int:
    """Create the empty file, and return the offset of its voxels, which follow each other in C order."""
    import tifffile

    label_bytes = max((4 + 4 * len(each.name) for each in stack.calibration.channels if each.name), default=0)
    is_large = stack.nbytes + math.prod(stack.pages) * (_PAGE_BYTES + label_bytes) > _CLASSIC_BYTES
    shape = stack.shape
    options: dict[str, Any]
    if stack.is_imagej:
        # ImageJ reads no BigTIFF. Its own large files have a directory for the first page alone.
        options = {"imagej": True, "truncate": is_large, "resolution": resolution_of(stack, None)}
        channels = imagej_entries(stack.calibration.channels, math.prod(stack.pages), stack.stored_dtype)
        options["metadata"] = imagej_metadata(stack) | channels
        if shape[-1] == 1:  # tifffile would take this one column for the samples
            shape, options["metadata"]["axes"] = (*shape, 1), f"{stack.letters}S"
    else:
        options = {"ome": True, "bigtiff": is_large, "metadata": _ome_metadata(stack, key)}
        if resolution := resolution_of(stack, "centimeter"):  # for readers that know no OME
            options |= {"resolution": resolution, "resolutionunit": "CENTIMETER"}
    options["software"] = software_tag(stack.letters if 1 in stack.pages else None, stack.calibration.holds)
    found = tifffile.imwrite(
        file,
        shape=shape,
        dtype=stack.stored_dtype,
        byteorder="<",
        photometric="rgb" if SAMPLE in stack.calibration.names else "minisblack",
        returnoffset=True,
        **options,
    )
    assert found is not None
    return found[0]


def resolution_of(stack: Stack, unit: str | None) -> list[tuple[int, int]] | None:
    """Return the pixels per `unit`, or per the axes' own, as TIFF's fractions; None if they do not fit."""
    found = []
    for axis in (stack.axes["X"], stack.axes["Y"]):
        if unit and not axis.unit:
            return None
        step = exact(axis.spacing) * (ratio(axis.unit, unit) if unit and axis.unit else 1)
        if not Fraction(1, _RATIONAL) <= step <= _RATIONAL:
            return None
        # Of a fraction below one, the denominator is the larger term.
        near = step.limit_denominator(_RATIONAL) if step < 1 else 1 / (1 / step).limit_denominator(_RATIONAL)
        found.append((near.denominator, near.numerator))
    return found


def imagej_metadata(stack: Stack) -> dict[str, Any]:
    def spelt(unit: str | None) -> str:
        return "pixel" if unit is None else _IMAGEJ_UNITS.get(unit) or symbol(unit)

    found: dict[str, Any] = {"axes": stack.letters}
    space = {letter: axis for letter, axis in stack.axes.items() if not axis.is_batch}
    if any(axis.unit or axis.spacing != 1 for axis in space.values()):
        found["unit"] = spelt(space["X"].unit)
        found |= {f"{k.lower()}unit": spelt(a.unit) for k, a in space.items() if a.unit != space["X"].unit}
        if "Z" in space:
            found["spacing"] = space["Z"].spacing
    for letter, axis in space.items():
        if axis.origin:  # ImageJ's is the pixel that lies at zero
            found[f"{letter.lower()}origin"] = float(-exact(axis.origin) / exact(axis.spacing))
    if (time := stack.axes.get(TIME.upper())) and (time.unit or time.spacing != 1):
        found |= {"finterval": time.spacing, "tunit": spelt(time.unit) if time.unit else "frame"}
    if stack.dtype == bool:
        found |= {"min": 0, "max": 1}  # or it would look black
    return found


def _ome_metadata(stack: Stack, key: str | None) -> dict[str, Any]:
    # tifffile's own UUID would tell the machine's address.
    digits = key[-32:] if key else secrets.token_hex(16)  # a key may have a prefix
    found: dict[str, Any] = {"axes": stack.letters, "UUID": str(uuid.UUID(digits))}
    indices, planes = np.indices(stack.pages).reshape(len(stack.pages), math.prod(stack.pages)), {}
    has_origin = any(axis.origin for axis in stack.calibration.axes)
    for k, (letter, axis) in enumerate(stack.axes.items()):
        unit = symbol(axis.unit) if axis.unit else "pixel"
        if axis.name == TIME and axis.unit:
            found |= {"TimeIncrement": axis.spacing, "TimeIncrementUnit": unit}
            position = "DeltaT"
        elif axis.is_batch:
            continue
        else:
            if axis.unit or axis.spacing != 1:
                found |= {f"PhysicalSize{letter}": axis.spacing, f"PhysicalSize{letter}Unit": unit}
            position = f"Position{letter}"
        if has_origin:
            steps = indices[k] if k < len(indices) else np.zeros(indices.shape[1])
            planes[position] = (axis.origin + steps * axis.spacing).tolist()
            planes[f"{position}Unit"] = [unit] * len(steps)
    return found | ome_entries(stack.calibration.channels) | ({"Plane": planes} if planes else {})


def _check_replaceable(target: Place, overwrite: bool) -> None:
    if not target.exists():
        require_outside_arrays(target)
        return
    images = read_with(target, _images_in) if target.is_file() else 0
    objection = {0: "exists and is not a TIFF file", 1: None}.get(images, f"holds {images} images")
    require_replaceable(target, overwrite, objection)


def _images_in(opened: IO[bytes]) -> int:
    """Count a file's images. A damaged TIFF or an empty file counts as one, with nothing to lose."""
    import tifffile

    if not is_tiff(start := opened.read(4)):
        return int(not start)
    opened.seek(0)
    try:
        with tifffile.TiffFile(opened) as tiff:
            # Pages that were appended one by one are a series each, but they are one stack.
            kinds = [(series.shape, series.dtype) for series in tiff.series]
            is_stack = not tiff.is_ome and len(set(kinds)) == 1 and len(tiff.pages) == len(kinds)
            return 1 if is_stack else max(len(kinds), 1)
    except OSError:
        raise
    except Exception:  # tifffile lets through whatever its parsers raise.
        return 1


TIFF = FileKind(_check_replaceable, "file", size_and_time, stamp_survives_upload=False)
