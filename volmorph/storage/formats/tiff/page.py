"""One page of a TIFF file: where its segments lie, and how they are decoded."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.base.opening import RefusalError
from volmorph.windows import Shape, ceil_div

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

CONVERT = "convert it with Bio-Formats' bfconvert, or with libtiff's `tiffcp -c zip`"


@dataclass(frozen=True)
class Page:
    """One image of the file, as a grid of segments: strips, tiles or, where it is raw, rows."""

    segment: Shape
    """The shape of a segment, along the five axes of `TiffLayout.page_shape`."""
    offsets: NDArray[np.int64]
    lengths: NDArray[np.int64]
    decode: Callable[[bytes | None, int], Any] | None
    """The decoder of a segment, or None if the voxels lie raw, in C order, from the first offset on."""
    fill: float
    """The value of a tile that the file leaves out."""
    file: Path
    byteorder: Literal["<", ">"]


@contextmanager
def reopened(tiff: TiffFile) -> Iterator[None]:
    """Hold a member open, which tifffile has closed so that thousands of them need no more handles."""
    if was_closed := tiff.filehandle.closed:
        tiff.filehandle.open()
    try:
        yield
    finally:
        if was_closed:
            tiff.filehandle.close()


def locate(image: TiffPage, file: Path) -> Page:
    """Return where a page's segments lie, or refuse a page that lacks some."""
    key, order = image.keyframe, image.parent.byteorder
    columns, samples = key.shaped[3:]
    offsets, lengths = np.array(image.dataoffsets, np.int64), np.array(image.databytecounts, np.int64)
    if key.is_final and offsets[0] > 0:
        return Page((1, 1, 1, columns, samples), offsets[:1], np.array([key.nbytes]), None, 0, file, order)

    if key.is_tiled:
        segment = (1, key.tiledepth, key.tilelength, key.tilewidth, samples)
    else:
        segment = (1, 1, key.rowsperstrip, columns, samples)
    count = math.prod(map(ceil_div, key.shaped, segment))
    # Sparse files leave out tiles; a strip is left out only by a writer that was cut short.
    if min(len(offsets), len(lengths)) < count or not (key.is_tiled or lengths[:count].all()):
        raise RefusalError(f"is truncated or damaged: page {image.index} lacks some of its data")
    return Page(segment, offsets[:count], lengths[:count], _decoder(image), key.nodata, file, order)


def _decoder(image: TiffPage) -> Callable[[bytes | None, int], Any]:
    key = image.keyframe
    return functools.partial(key.decode, jpegtables=image.jpegtables, jpegheader=key.jpegheader)


def try_codec(image: TiffPage) -> None:
    """Decode one segment, so that a missing codec shows at opening and not in the middle of a run."""
    if image.keyframe.is_final:
        return
    with reopened(image.parent):
        image.parent.filehandle.seek(image.dataoffsets[0])
        segment = image.parent.filehandle.read(image.databytecounts[0])
    try:
        _decoder(image)(segment or None, 0)
    except Exception as error:
        if isinstance(error, ImportError) or "'imagecodecs'" in str(error):
            raise RefusalError(
                f"needs the imagecodecs package to decode its pages ({codec_name(image)}); "
                "install it, or volmorph's tiff extra"
            ) from error
        if isinstance(error, NotImplementedError) or re.search("not supported|not a known", str(error)):
            raise RefusalError(
                f"has pages in a form that tifffile does not decode (codec {codec_name(image)}: {error}); "
                f"{CONVERT}"
            ) from error
        raise RefusalError(f"is damaged: its codec ({codec_name(image)}) fails on it: {error}") from error


def codec_name(image: TiffPage) -> str:
    return str(getattr(image.compression, "name", image.compression)).lower()
