"""What one DICOM file says of its frames: their place, their size and what their numbers stand for."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from volmorph.storage.base.opening import library, parsing

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")

Numbers = tuple[float, ...]


class Frame(NamedTuple):
    """The position, spacing and rescaling of one frame."""

    number: int
    """Its index in the file."""
    position: Numbers | None
    """The centre of its first pixel, in the patient's millimetres."""
    orientation: Numbers | None
    """The direction along a row, and then that along a column."""
    spacing: Numbers | None
    """The distance between rows, and then that between columns."""
    depth: float | None
    """The distance to the next slice that it states."""
    line: tuple[float, float]
    """The slope and the offset that turn its stored numbers into values."""


class Pixels(NamedTuple):
    """How a frame is stored."""

    rows: int
    columns: int
    samples: int
    bits: int
    is_signed: bool

    def __str__(self) -> str:
        kind = f"{'signed' if self.is_signed else 'unsigned'} {self.bits}-bit"
        return f"{self.rows} x {self.columns}{f' x {self.samples}' * (self.samples > 1)} {kind}"


class Header(NamedTuple):
    """What is kept of one file's header."""

    path: Path
    series: tuple[int, str]
    """The number and the UID of its series."""
    title: str
    """The modality and the description of its series."""
    instance: int | None
    syntax: str
    """The UID of its transfer syntax, which names the codec."""
    is_seekable: bool
    """Whether pydicom can find a frame without loading the file."""
    pixels: Pixels
    bits_used: int
    frames: tuple[Frame, ...]
    interval: float | None
    """The milliseconds between its frames, if they are a film."""
    caveats: tuple[str, ...]
    fault: str | None
    """Why the file cannot be read, or None. It is reported only if this file's series is opened."""


def is_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def read_header(path: Path) -> Header | None:
    """Return a file's header, or None if it holds no image, as an index, a report or a plan does."""
    pydicom = library("pydicom", "pydicom", path)
    # Scanners break many rules about text, of which pydicom warns.
    with parsing(path, "a DICOM file"), warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        data = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        syntax, left = _transfer_syntax(data), path.stat().st_size - file.tell()
        kind = data.file_meta.get("MediaStorageSOPClassUID") or data.get("SOPClassUID")
        if "Rows" not in data or "BitsAllocated" not in data:
            if kind is None or "Image Storage" in kind.name or not data:
                raise ValueError("it holds no pixels")
            return None
        is_implicit = data.get_item("Rows").is_implicit_VR
        fault = _no_slices(data)
        pixels = Pixels(
            data.Rows,
            data.Columns,
            data.SamplesPerPixel,
            data.BitsAllocated,
            data.get("PixelRepresentation") == 1,
        )
        is_deflated = syntax == pydicom.uid.DeflatedExplicitVRLittleEndian
        is_raw = syntax in pydicom.uid.UncompressedTransferSyntaxes and not is_deflated
        # Some writers use another encoding than they state, which pydicom mends only for a whole file.
        is_as_stated = (
            syntax == data.file_meta.get("TransferSyntaxUID") and is_implicit == syntax.is_implicit_VR
        )
        count = int(data.get("NumberOfFrames") or 1)
        if is_raw and left < (needed := pydicom.pixels.utils.get_expected_length(data)):
            fault = f"is truncated: it has {left:,} of the {needed:,} bytes of its pixels"
        return Header(
            path,
            (int(data.get("SeriesNumber") or 0), str(data.get("SeriesInstanceUID", ""))),
            " ".join(str(data.get(key)) for key in ("Modality", "SeriesDescription") if data.get(key)),
            None if data.get("InstanceNumber") in (None, "") else int(data.InstanceNumber),
            str(syntax),
            bool(data.preamble) and is_as_stated and not is_deflated,
            pixels,
            int(data.get("BitsStored") or pixels.bits),
            tuple(_frame(data, number) for number in range(0 if fault else count)),
            _number(data.get("FrameTime")) if count > 1 else None,
            _caveats(data),
            fault,
        )


def _transfer_syntax(data: Any) -> Any:
    """Return a dataset's transfer syntax. An old file without a preamble states none, and is uncompressed."""
    from pydicom import uid

    is_implicit, is_little = data.original_encoding
    explicit = uid.ExplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian
    return data.file_meta.get("TransferSyntaxUID") or (
        uid.ImplicitVRLittleEndian if is_implicit else explicit
    )


def _no_slices(data: Any) -> str | None:
    if "MOSAIC" in (data.get("ImageType") or ()):
        return "is a Siemens mosaic, whose slices lie side by side; convert it with dcm2niix"
    if "TotalPixelMatrixRows" in data and int(data.get("NumberOfFrames") or 1) > 1:
        return "holds the tiles of a slide, not slices; convert it with bioformats2raw"
    return None


def _stated(data: Any, number: int, group: str, key: str) -> Any:
    """Look a value up in a frame's own functional group, then in the shared one, then in the file."""
    own = (data.get("PerFrameFunctionalGroupsSequence") or ())[number : number + 1]
    groups = [each.get(group) for each in (*own, *(data.get("SharedFunctionalGroupsSequence") or ()))]
    values = (holder.get(key) for holder in (*(each[0] for each in groups if each), data))
    return next((value for value in values if value is not None and value != ""), None)


def _frame(data: Any, number: int) -> Frame:
    def numbers(group: str, key: str, count: int) -> Numbers | None:
        values = _stated(data, number, group, key)
        return tuple(map(float, values)) if hasattr(values, "__len__") and len(values) == count else None

    position = numbers("PlanePositionSequence", "ImagePositionPatient", 3)
    orientation = numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
    if number and "PerFrameFunctionalGroupsSequence" not in data:
        # The file's position is that of its first frame. A dose grid lists how far the others are from it.
        offsets = data.get("GridFrameOffsetVector")
        if position and orientation and offsets:
            position = _moved(position, normal_of(orientation), float(offsets[number]) - float(offsets[0]))
        else:
            position = None
    slope, offset = (
        _number(_stated(data, number, "PixelValueTransformationSequence", key))
        for key in ("RescaleSlope", "RescaleIntercept")
    )
    return Frame(
        number,
        position,
        orientation,
        numbers("PixelMeasuresSequence", "PixelSpacing", 2),
        _number(_stated(data, number, "PixelMeasuresSequence", "SpacingBetweenSlices")),
        (slope or _number(data.get("DoseGridScaling")) or 1, offset or 0),
    )


def normal_of(orientation: Numbers) -> Numbers:
    """Return the direction that is perpendicular to a frame."""
    return tuple(np.cross(orientation[:3], orientation[3:]).tolist())


def _moved(position: Numbers, direction: Numbers, distance: float) -> Numbers:
    return tuple(start + distance * part for start, part in zip(position, direction, strict=True))


def _number(value: Any) -> float | None:
    return None if value is None or value == "" else float(value)


def _caveats(data: Any) -> tuple[str, ...]:
    caveats = []
    if data.get("ModalityLUTSequence"):
        caveats.append("has a Modality LUT, which is not applied, so the stored numbers are read")
    mapping = _stated(data, 0, "RealWorldValueMappingSequence", "RealWorldValueSlope")
    is_mapped = mapping not in (None, 1) or data.get("RealWorldValueMappingSequence")
    if is_mapped and _frame(data, 0).line == (1, 0):
        caveats.append("has a Real World Value Mapping, which is not applied, so the stored numbers are read")
    if data.get("PhotometricInterpretation") == "MONOCHROME1":
        caveats.append("shows its least value as white (MONOCHROME1), so what looks bright is low")
    return tuple(caveats)
