"""Where the voxels of a TIFF file lie, and whether all of them are there.

tifffile forgives damage: it logs a line and offers the pages that it found. Here damage is an error.
"""

from __future__ import annotations

import functools
import logging
import math
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import Axis, Calibration
from volmorph.storage.base.opening import RefusalError, coarsened, listing, parsing
from volmorph.storage.formats.tiff.calibration import series_calibration
from volmorph.windows import Shape, ceil_div

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries

WITH_AXES = "volmorph, axes "
"""With their letters, the Software tag of a stack that has axes of length 1. Neither flavour tells those."""
_DESCRIPTION_TAG = 270


@dataclass(frozen=True)
class Page:
    """One image of the file, as a grid of segments: strips, tiles or, where it is raw, rows."""

    segment: Shape
    """The shape of a segment, along the five axes of `Layout.page_shape`."""
    offsets: NDArray[np.int64]
    lengths: NDArray[np.int64]
    decode: Callable[[bytes | None, int], Any] | None
    """The decoder of a segment, or None if the voxels lie raw, in C order, from the first offset on."""
    fill: float
    """The value of a tile that the file leaves out."""


@dataclass(frozen=True)
class Layout:
    shape: Shape
    """The volume's shape, with the pages in C order. Apart from axes of length 1, it ends in `page_shape`."""
    page_shape: Shape
    """The lengths of a page's separate samples, depth, rows, columns and interleaved samples."""
    dtype: np.dtype[Any]
    """The dtype in the byte order of the file."""
    pages: list[Page]
    description: dict[str, str]
    calibration: Calibration | None
    spare_axes: tuple[Axis, ...]


def read_layout(
    path: Path, series: int | None = None, level: int = 0, is_slice: bool = False, probe: bool = True
) -> Layout:
    """Locate a file's pages. A slice ignores other files that it names; `probe` tries each codec once."""
    import tifffile

    # For ScanImage files tifffile would guess where the pages are, and not look.
    with parsing(path, "a TIFF file"), _quietly(), tifffile.TiffFile(path, is_scanimage=False) as tiff:
        return _layout(tiff, series, level, is_slice, probe)


@contextmanager
def _quietly() -> Iterator[None]:
    def drop(record: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("tifffile")
    logger.addFilter(drop)
    try:
        yield
    finally:
        logger.removeFilter(drop)


def _layout(tiff: TiffFile, series: int | None, level: int, is_slice: bool, probe: bool) -> Layout:
    _require_all_pages(tiff)
    if series is not None or level:
        shape, images, calibration, spare = _chosen(tiff, series, level)
    else:
        images = _images(tiff)
        alone = is_slice and tiff.is_ome and len(images) == 1
        shape, axes, images = (images[0].shape, images[0].axes, images) if alone else _arrange(tiff, images)
        if not is_slice:
            shape, axes = _unsqueezed(shape, axes, images[0])
        calibration, spare = series_calibration(tiff, images[0], axes, 0)
    first = images[0]
    if first.dtype is None:
        raise RefusalError(f"has {first.bitspersample}-bit samples of a kind that cannot be read")
    pages = [_page(image) for image in images]

    count = math.prod(shape) // first.size
    if count != len(pages):
        if len(pages) > 1 or pages[0].decode is not None:
            raise RefusalError(f"is truncated: it has {len(pages)} of its {count} pages")
        # ImageJ describes only the first page of a stack over 4 GB, and the others follow it directly.
        pages = [replace(pages[0], offsets=pages[0].offsets + i * first.nbytes) for i in range(count)]
    for number, page in enumerate(pages):
        if (page.offsets + page.lengths).max() > tiff.filehandle.size:
            raise RefusalError(f"is truncated: page {number} of {count} runs past the end of the file")

    codecs = {(image.compression, image.predictor): image for image in images}
    for image in codecs.values() if probe else ():
        _try_codec(tiff, image)
    description = {
        "format": ("BigTIFF" if tiff.is_bigtiff else "TIFF")
        + (" (OME)" if tiff.is_ome else " (ImageJ)" if tiff.is_imagej else ""),
        "pages": str(count),
        "codecs": ", ".join(sorted(set(map(_codec_name, codecs.values())))),
    }
    dtype = first.dtype.newbyteorder(tiff.byteorder)
    return Layout(shape, first.shaped, dtype, pages, description, calibration, spare)


def _require_all_pages(tiff: TiffFile) -> None:
    found = len(tiff.pages)
    if found == 0:
        raise RefusalError("is truncated: it has no pages")
    # The last page of a whole file points to no further page.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
        raise RefusalError(f"is truncated: its list of pages breaks off after {found}")
    if _description_is_lost(tiff):
        raise RefusalError("is truncated: the description of its axes is cut off")


def _chosen(
    tiff: TiffFile, number: int | None, level: int
) -> tuple[Shape, list[TiffPage], Calibration | None, tuple[Axis, ...]]:
    pyramids = _pyramids(tiff)
    if number is None and len(pyramids) > 1:
        raise RefusalError(f"holds several images, so level= is not enough{_choices(tiff)}")
    if (number := number or 0) >= len(pyramids):
        raise RefusalError(f"has no series={number}{_choices(tiff)}")
    levels = pyramids[number]
    if level >= len(levels):
        shapes = listing([f"{k} is {each.shape}" for k, each in enumerate(levels)])
        raise RefusalError(f"has no level={level}; of its levels, {shapes}")
    finest, series = levels[0], levels[level]
    if len(pyramids) == 1:
        _require_promised(tiff, finest.keyframe, max(len(tiff.pages), finest.size // finest.keyframe.size))
    # Of a level that lies in one piece, tifffile knows only the first page, and offers the wrong others.
    first = series.keyframe
    is_one_piece = first.is_subifd and series.dataoffset is not None
    images = [first] if is_one_piece else [page.aspage() for page in _listed(tiff, [series])]
    _require_alike(tiff, [first, *images])
    if not _ends_in_pages(series.shape, first):
        raise RefusalError(f"has pages of {first.shape}, which do not make up its shape {series.shape}")
    shape, axes = (series.shape, series.axes) if level else _unsqueezed(series.shape, series.axes, first)
    calibration, spare = series_calibration(tiff, finest.keyframe, axes, number)
    if level:
        factors = [_factor(finest.sizes.get(name, n), n) for name, n in series.sizes.items()]
        plain = Calibration.plain(series.ndim)
        calibration = coarsened(
            calibration or plain, factors if len(factors) == series.ndim else plain.spacing
        )
    return shape, images, calibration, spare


def _pyramids(tiff: TiffFile) -> list[list[TiffPageSeries]]:
    """List each series' levels. tifffile takes SubIFDs for a further series unless z is halved too."""
    pyramids = [list(series.levels) for series in tiff.series if not series.keyframe.is_subifd]
    by_page = {levels[0].keyframe.treeindex[0]: levels for levels in pyramids}
    for series in tiff.series:
        if series.keyframe.is_subifd and (levels := by_page.get(series.keyframe.treeindex[0])):
            levels.append(series)
    return pyramids


def _factor(fine: int, coarse: int) -> float:
    """Return the downsampling factor between two lengths. Writers round an odd length either way."""
    for whole in (2 ** round(math.log2(fine / coarse)), round(fine / coarse)):
        if whole >= 1 and coarse in (fine // whole, ceil_div(fine, whole)):
            return float(whole)
    return fine / coarse


def _choices(tiff: TiffFile) -> str:
    shapes = listing([f"{number} is {levels[0].shape}" for number, levels in enumerate(_pyramids(tiff))])
    return f"; choose a series with series=0, or by a path such as {tiff.filename}/0: {shapes}"


def _listed(tiff: TiffFile, series: list[TiffPageSeries]) -> list[Any]:
    listed = [page for each in series for page in each]
    if any(page is None or page.parent is not tiff for page in listed):
        raise RefusalError("is truncated, or one file of several: it lacks pages that its metadata lists")
    return listed


def _images(tiff: TiffFile) -> list[TiffPage]:
    """Return every page but thumbnails. They must have one shape and dtype."""
    pages: list[Any] = list(tiff.pages)
    images = [page for page in pages if not page.keyframe.is_reduced] or pages
    _require_alike(tiff, images)
    return images


def _require_alike(tiff: TiffFile, images: list[TiffPage]) -> None:
    first = images[0]
    if first.size == 0:
        raise RefusalError("is not a volume: its first page is empty")
    for image in images:
        if (image.shaped, image.dtype) != (first.shaped, first.dtype):
            raise RefusalError(
                f"has pages of different shapes or dtypes: "
                f"page {first.index} is {first.shape} {first.dtype}, "
                f"but page {image.index} is {image.shape} {image.dtype}{_choices(tiff)}"
            )


def _description_is_lost(tiff: TiffFile) -> bool:
    """Tell whether tifffile dropped an unreadable description, which OME keeps at the end of the file."""
    page, file, form = tiff.pages.first, tiff.filehandle, tiff.tiff
    file.seek(page.offset)
    (count,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
    codes = [struct.unpack_from(tiff.byteorder + "H", file.read(form.tagsize))[0] for _ in range(count)]
    return _DESCRIPTION_TAG in codes and _DESCRIPTION_TAG not in page.tags


def _arrange(tiff: TiffFile, images: list[TiffPage]) -> tuple[Shape, str, list[TiffPage]]:
    """Return the shape and axes from the metadata, or else a plain stack's, and the pages in C order."""
    first = images[0]
    by_offset = {image.offset: image for image in images}
    series = [s for s in tiff.series if s.keyframe.shaped == first.shaped and not s.keyframe.is_subifd]
    counts = [s.size // first.size for s in series]
    found = max(sum(counts), len(images))
    _require_promised(tiff, first, found)

    stack = ((found, *first.shape), f"I{first.axes}") if found > 1 else (first.shape, first.axes)
    if sum(counts) < len(images) or series[0].kind == "generic":
        return *stack, images
    if series[0].kind == "ome":
        # OME may list the pages in any order, and spread them over files.
        images = [by_offset[page.offset] for page in _listed(tiff, series)]

    shape, axes = tuple(series[0].shape), series[0].axes
    if len(series) > 1:
        if max(counts) == 1:
            return *stack, images
        if any(s.shape != shape for s in series):
            raise RefusalError(f"holds stacks of different shapes, not one volume{_choices(tiff)}")
        shape, axes = (len(series), *shape), f"I{axes}"
    return (shape, axes, images) if _ends_in_pages(shape, first) else (*stack, images)


def _unsqueezed(shape: Shape, axes: str, page: TiffPage) -> tuple[Shape, str]:
    """Restore the axes of length 1 that volmorph noted, unless another program has changed the stack."""
    if not (noted := re.fullmatch(f"{WITH_AXES}(T?Z?C?YXS?)", str(page.keyframe.software))):
        return shape, axes
    lengths = dict(zip(axes, shape, strict=True))
    whole = tuple(lengths.get(letter, 1) for letter in noted[1])
    is_same = "".join(letter for letter in noted[1] if letter in lengths) == axes
    return (whole, noted[1]) if is_same else (shape, axes)


def _ends_in_pages(shape: Shape, page: TiffPage) -> bool:
    return _squeezed(shape)[::-1][: len(_squeezed(page.shape))] == _squeezed(page.shape)[::-1]


def _require_promised(tiff: TiffFile, first: TiffPage, found: int) -> None:
    if (promised := _pages_promised(tiff, first)) > found:
        raise RefusalError(f"is truncated: it has {found} of its {promised} pages")


def _squeezed(shape: Shape) -> Shape:
    return tuple(n for n in shape if n != 1)


def _pages_promised(tiff: TiffFile, first: TiffPage) -> int:
    """Return the metadata's count of pages, which tifffile ignores when too few are there."""
    if tiff.imagej_metadata and tiff.series[0].kind == "generic":
        return int(tiff.imagej_metadata.get("images", 0))
    sizes = [math.prod(entry["shape"]) for entry in tiff.shaped_metadata or ()]
    return sum(size // first.size for size in sizes if size % first.size == 0)


def _page(image: TiffPage) -> Page:
    key = image.keyframe
    columns, samples = key.shaped[3:]
    offsets, lengths = np.array(image.dataoffsets, np.int64), np.array(image.databytecounts, np.int64)
    if key.is_final and offsets[0] > 0:
        return Page((1, 1, 1, columns, samples), offsets[:1], np.array([key.nbytes]), None, 0)

    if key.is_tiled:
        segment = (1, key.tiledepth, key.tilelength, key.tilewidth, samples)
    else:
        segment = (1, 1, key.rowsperstrip, columns, samples)
    count = math.prod(map(ceil_div, key.shaped, segment))
    # Sparse files leave out tiles; a strip is left out only by a writer that was cut short.
    if min(len(offsets), len(lengths)) < count or not (key.is_tiled or lengths[:count].all()):
        raise RefusalError(f"is truncated or damaged: page {image.index} lacks some of its data")
    return Page(segment, offsets[:count], lengths[:count], _decoder(image), key.nodata)


def _decoder(image: TiffPage) -> Callable[[bytes | None, int], Any]:
    key = image.keyframe
    return functools.partial(key.decode, jpegtables=image.jpegtables, jpegheader=key.jpegheader)


def _try_codec(tiff: TiffFile, image: TiffPage) -> None:
    """Decode one segment, so that a missing codec shows at opening and not in the middle of a run."""
    if image.keyframe.is_final:
        return
    tiff.filehandle.seek(image.dataoffsets[0])
    try:
        _decoder(image)(tiff.filehandle.read(image.databytecounts[0]) or None, 0)
    except Exception as error:
        if isinstance(error, ImportError) or "'imagecodecs'" in str(error):
            raise RefusalError(
                f"needs the imagecodecs package to decode its pages ({_codec_name(image)}); "
                "install it, or volmorph's tiff extra"
            ) from error
        raise RefusalError(f"is damaged, or its codec is not supported: {error}") from error


def _codec_name(image: TiffPage) -> str:
    return str(getattr(image.compression, "name", image.compression)).lower()
