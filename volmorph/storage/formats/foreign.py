"""Formats that volmorph does not read. They are known, so that an error can name them and a converter."""

from pathlib import Path
from typing import NamedTuple

_BIO_FORMATS = "convert it to OME-Zarr with bioformats2raw, or to OME-TIFF with Bio-Formats' bfconvert"
_ROSETTA = "convert it with HyperSpy's RosettaSciIO, or with Fiji"
_NIBABEL = "convert it to NIfTI with nibabel's nib-convert"
_UNPACK = "unpack it first"


class _Format(NamedTuple):
    name: str
    way: str
    suffixes: str
    signature: bytes | tuple[bytes, ...] = ()
    offset: int = 0


_FORMATS = (
    _Format("a Zeiss CZI file", _BIO_FORMATS, ".czi", b"ZISRAWFILE"),
    _Format("a Nikon ND2 file", _BIO_FORMATS, ".nd2", b"\xda\xce\xbe\x0a"),
    _Format("a Leica LIF file", _BIO_FORMATS, ".lif .lof .xlef .lei"),
    _Format("an Olympus file", _BIO_FORMATS, ".oir .oib .oif .vsi .ets", b"OLYMPUSRAWFORMAT"),
    _Format("a Zeiss ZVI file", _BIO_FORMATS, ".zvi"),
    _Format("a DeltaVision file", _BIO_FORMATS, ".dv .r3d"),
    _Format("a MetaMorph index", _BIO_FORMATS, ".nd"),
    _Format("an Image Cytometry Standard file", _BIO_FORMATS, ".ics .ids"),
    _Format("a Bio-Rad PIC file", _BIO_FORMATS, ".pic"),
    _Format("a SlideBook file", _BIO_FORMATS, ".sld .sldy"),
    _Format("a 3DHistech slide", _BIO_FORMATS, ".mrxs"),
    _Format("an Imaris 3 file", _BIO_FORMATS, "", (5021964).to_bytes(4, "big")),
    _Format("an Amira or Avizo file", _BIO_FORMATS, ".am .amiramesh", (b"# AmiraMesh", b"# Avizo")),
    _Format("a Gatan DigitalMicrograph file", _BIO_FORMATS, ".dm3 .dm4"),
    _Format("a FITS file", _BIO_FORMATS, ".fits", b"SIMPLE  ="),
    _Format("an FEI TIA file", _ROSETTA, ".ser .emi"),
    _Format("a Zeiss Xradia file", "export it as TIFF, or convert it with DXchange", ".txm .txrm .xrm"),
    _Format("a Scanco file", "convert it to NRRD with ITK's itk-ioscanco", ".isq .aim", b"CTDATA-HEADER_V1"),
    _Format(
        "a VGStudio description",
        "open the raw file beside it, with the shape= and dtype= that it states",
        ".vgi .vgl",
    ),
    _Format("an ENVI header", "open the raw file beside it, with shape= and dtype=", "", b"ENVI"),
    _Format("an Interfile header", "convert it to NIfTI with (X)MedCon", "", b"!INTERFILE"),
    _Format("a FreeSurfer volume", _NIBABEL, ".mgh .mgz"),
    _Format("a MINC file", _NIBABEL, ".mnc"),
    _Format("an ECAT file", _NIBABEL, "", b"MATRIX7"),
    _Format("a GIPL file", "convert it to NRRD with 3D Slicer or SimpleITK", ".gipl .gipl.gz"),
    _Format("an AFNI dataset", _NIBABEL, ".head .brik .brik.gz"),
    _Format("a Philips PAR/REC file", "convert it to NIfTI with dcm2niix", ".par"),
    _Format("a classic NetCDF file", "convert it to HDF5 with `nccopy -k nc4`", "", (b"CDF\1", b"CDF\2")),
    _Format("an HDF4 file", "convert it with h4toh5", "", b"\x0e\x03\x13\x01"),
    _Format("a MATLAB file older than version 7.3", "save it with -v7.3", "", b"MATLAB 5.0 MAT-file"),
    _Format("a VTK file", "convert it to NRRD with 3D Slicer or ParaView", ".vtk .vti", b"# vtk DataFile"),
    _Format("a NumPy archive (.npz)", "unzip it, and open one of its .npy files", ".npz"),
    _Format("a GIF", "save it as TIFF, with Fiji for example", ".gif", (b"GIF87a", b"GIF89a")),
    _Format("a video", "save its frames as pictures, with ffmpeg for example", ".avi .mp4 .mov"),
    _Format("a tar archive", _UNPACK, ".tar .tgz .tar.gz", b"ustar", 257),
    _Format("a 7-Zip or RAR archive", _UNPACK, ".7z .rar", (b"7z\xbc\xaf\x27\x1c", b"Rar!\x1a\x07")),
    _Format("compressed with xz or Zstandard", _UNPACK, ".xz .zst", (b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd")),
    _Format(
        "a Git LFS pointer in place of the data",
        "fetch the data with `git lfs pull`",
        "",
        b"version https://git-lfs",
    ),
)
_PRECOMPUTED = _Format("a Neuroglancer precomputed volume", "copy it to zarr with tensorstore", "")


def foreign_by_content(path: Path, head: bytes) -> ValueError | None:
    """Return the error for a file that begins as one of these formats does."""
    return next((_refusal(path, f) for f in _FORMATS if head.startswith(f.signature, f.offset)), None)


def foreign_folder(folder: Path, names: list[str]) -> ValueError | None:
    """Return the error for a folder with these files, if it is one of these formats or holds one."""
    if "info" in names and b'"scales"' in (folder / "info").read_bytes():
        return _refusal(folder, _PRECOMPUTED)
    return next(filter(None, (foreign_by_name(folder / name) for name in sorted(names))), None)


def foreign_by_name(path: Path) -> ValueError | None:
    """Return the error for a file whose suffix is that of one of these formats."""
    # Philips' voxels have one of MRC's suffixes, and their header beside them.
    header = path.with_suffix({".rec": ".par", ".REC": ".PAR"}.get(path.suffix, path.suffix))
    name = (header if header.exists() else path).name.lower()
    return next((_refusal(path, f) for f in _FORMATS if name.endswith(tuple(f.suffixes.split()))), None)


def _refusal(path: Path, found: _Format) -> ValueError:
    return ValueError(f"{path} is {found.name}, which volmorph does not read; {found.way}")
