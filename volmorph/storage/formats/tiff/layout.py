"""Where the voxels of a TIFF file lie, and whether all of them are there.

tifffile forgives damage: it logs a line and offers the pages that it found. Here damage is an error.
"""

from __future__ import annotations

import logging
import math
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from volmorph.calibration import Axis, Calibration
from volmorph.storage.base.dtypes import native
from volmorph.storage.base.opening import RefusalError, coarsened, listing, parsing
from volmorph.storage.base.rescale import Rescale
from volmorph.storage.formats.tiff.calibration import series_calibration, stacking_caveats
from volmorph.storage.formats.tiff.notes import notes_in
from volmorph.storage.formats.tiff.ome_files import IncompleteError, Members, absence, opened
from volmorph.storage.formats.tiff.page import CONVERT, Page, codec_name, locate, reopened, try_codec
from volmorph.storage.formats.tiff.values import declared_values
from volmorph.windows import Shape, ceil_div

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries

_DESCRIPTION_TAG = 270
_INDEXED = ("ome", "mmstack")
"""The kinds of series whose metadata may list the pages in any order, and spread them over files."""


State = tuple[int, ...]


@dataclass(frozen=True)
class TiffLayout:
    """The shape, the calibration and the pages of one image in a TIFF file."""

    shape: Shape
    """The volume's shape, with the pages in C order. Apart from axes of length 1, it ends in `page_shape`."""
    page_shape: Shape
    """The lengths of a page's separate samples, depth, rows, columns and interleaved samples."""
    dtype: np.dtype[Any]
    """The dtype of the stored numbers, in native byte order."""
    pages: list[Page]
    description: dict[str, str]
    calibration: Calibration | None
    spare_axes: tuple[Axis, ...]
    rescale: Rescale | None
    caveats: tuple[str, ...]
    others: dict[Path, State | None]
    """The other files that the layout depends on, each with its state then, or None if it was missing."""
    is_reordered: bool
    """Whether Micro-Manager's index has put the pages in another order than the file's."""


def read_layout(
    path: Path, series: int | None = None, level: int = 0, is_slice: bool = False, probe: bool = True
) -> TiffLayout:
    """Locate a file's pages. A slice ignores other files that it names; `probe` tries each codec once."""
    with parsing(path, "a TIFF file"), _quietly(), opened(path, is_slice) as (tiff, members):
        return _layout(path, tiff, members, series, level, is_slice, probe)


def ome_members(path: Path) -> tuple[Path, ...]:
    """Return the TIFF files of the OME-TIFF that a file belongs to, or none if it stands alone."""
    with parsing(path, "a TIFF file"), _quietly(), opened(path) as (_, members):
        return tuple(file for file in members.files if file.suffix.lower() not in (".ome", ".xml"))


def state_now(path: Path) -> State | None:
    """Return what changes whenever a file is written or replaced, or None if it is missing."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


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


def _layout(
    path: Path, tiff: TiffFile, members: Members, series: int | None, level: int, is_slice: bool, probe: bool
) -> TiffLayout:
    _require_all_pages(tiff)
    caveats: tuple[str, ...] = ()
    if series is not None or level:
        shape, images, calibration, spare = _chosen(tiff, series, level)
    else:
        images = _images(tiff)
        alone = is_slice and tiff.is_ome and len(images) == 1
        shape, axes, images = (
            (images[0].shape, images[0].axes, images) if alone else _arrange(tiff, images, members)
        )
        if not is_slice:
            shape, axes = _unsqueezed(shape, axes, images[0])
        calibration, spare = series_calibration(tiff, images[0], axes, 0)
        caveats = stacking_caveats(tiff, images[0], axes)
    first = images[0]
    if first.dtype is None:
        raise RefusalError(f"has {first.bitspersample}-bit samples of a kind that is not read; {CONVERT}")
    # tifffile resolves links.
    places, own = {image.parent: Path(image.parent.filehandle.path) for image in images}, path.resolve()
    files = {member: path if place == own else place for member, place in places.items()}
    if members.missing and len(files) > 1:
        raise IncompleteError(members.missing)
    if not members.images and not tiff.is_mmstack and (other := set(files.values()) - {path}):
        raise RefusalError(f"has metadata that describes {min(other).name}, not itself; move it elsewhere")
    pages = [locate(image, files[image.parent]) for image in images]

    count = math.prod(shape) // first.size
    if count != len(pages):
        if len(pages) > 1 or pages[0].decode is not None:
            raise RefusalError(f"is truncated: it has {len(pages)} of its {count} pages")
        # ImageJ describes only the first page of a stack over 4 GB, and the others follow it directly.
        pages = [replace(pages[0], offsets=pages[0].offsets + i * first.nbytes) for i in range(count)]
    sizes = {file: member.filehandle.size for member, file in files.items()}
    for number, page in enumerate(pages):
        if (page.offsets + page.lengths).max() > sizes[page.file]:
            name = "the file" if page.file == path else page.file.name
            raise RefusalError(f"is truncated: page {number} of {count} runs past the end of {name}")

    codecs = {(image.compression, image.predictor): image for image in images}
    for image in codecs.values() if probe else ():
        try_codec(image)
    description = {
        "format": ("BigTIFF" if tiff.is_bigtiff else "TIFF")
        + (" (OME)" if tiff.is_ome else " (ImageJ)" if tiff.is_imagej else ""),
        "pages": str(count),
        "codecs": ", ".join(sorted(set(map(codec_name, codecs.values())))),
    }
    if len(sizes) > 1:
        description["files"] = str(len(sizes))
    rescale, unapplied = declared_values(tiff, first)
    caveats += unapplied
    if rescale:
        description |= rescale.describe(first.dtype)
    if members.missing:
        caveats += (f"{absence(members.missing)}, so it is read by itself",)
    others = {file: state_now(file) for file in (*members.files, *sizes) if file != path}
    offsets = [image.offset for image in images]
    is_reordered = tiff.is_mmstack and offsets != sorted(offsets)
    return TiffLayout(
        shape,
        first.shaped,
        native(first.dtype),
        pages,
        description,
        calibration,
        spare,
        rescale,
        caveats,
        others,
        is_reordered,
    )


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
    """Return the shape, the pages, the calibration and the spare axes of a series at a level."""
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
    images = [first] if is_one_piece else _listed(tiff, [series])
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


def _listed(tiff: TiffFile, series: list[TiffPageSeries]) -> list[TiffPage]:
    """Read the pages that the metadata of these series lists, from whichever files hold them."""
    listed: list[Any] = [page for each in series for page in each]
    by_file = defaultdict(list)
    for number, page in enumerate(listed):
        if page is not None and page.offset:
            by_file[page.parent].append(number)
    for member, numbers in by_file.items():
        with reopened(member):
            try:
                _require_all_pages(member)
            except RefusalError as error:
                raise RefusalError(f"has pages in {member.filename}, which {error}") from None
            for number in numbers:
                listed[number] = listed[number].aspage()
    if (found := sum(map(len, by_file.values()))) < len(listed):
        raise RefusalError(
            f"is truncated, or one file of several: it has {found} of the {len(listed)} pages that its "
            "metadata lists"
        )
    return listed


def _images(tiff: TiffFile) -> list[TiffPage]:
    """Return every page but thumbnails. They must have one shape and dtype."""
    pages: list[Any] = list(tiff.pages)
    # MD Gel keeps its scale in a second page, which is no image.
    pages = pages[:1] if tiff.is_mdgel else pages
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


def _arrange(tiff: TiffFile, images: list[TiffPage], members: Members) -> tuple[Shape, str, list[TiffPage]]:
    """Return the shape and axes from the metadata, or else a plain stack's, and the pages in C order."""
    first = images[0]
    series = [s for s in tiff.series if s.keyframe.shaped == first.shaped and not s.keyframe.is_subifd]
    counts = [s.size // first.size for s in series]
    found = max(sum(counts), len(images))
    _require_promised(tiff, first, found)

    stack = ((found, *first.shape), f"I{first.axes}") if found > 1 else (first.shape, first.axes)
    is_spread = members.images > 0
    if is_spread and tiff.series[0].kind not in _INDEXED:
        raise RefusalError("belongs to an OME-TIFF of several files, whose pages do not match its metadata")
    if (
        is_spread
        and tiff.series[0].kind == "ome"
        and len(tiff.series) < members.images
        and not members.missing
    ):
        raise RefusalError(
            f"is truncated: its files hold {len(tiff.series)} of their {members.images} images"
        )
    if (sum(counts) < len(images) and not is_spread) or series[0].kind == "generic":
        return *stack, images
    if series[0].kind in _INDEXED:
        images = _listed(tiff, series)
        _require_alike(tiff, images)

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
    if not (noted := notes_in(page)[0]):
        return shape, axes
    lengths = dict(zip(axes, shape, strict=True))
    whole = tuple(lengths.get(letter, 1) for letter in noted)
    is_same = "".join(letter for letter in noted if letter in lengths) == axes
    return (whole, noted) if is_same else (shape, axes)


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
