"""PNG, JPEG and other common pictures, through Pillow."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import CHANNEL, Calibration
from volmorph.storage.base.dtypes import native
from volmorph.storage.base.fingerprint import digest
from volmorph.storage.base.opening import RefusalError, parsing, reopening, require_same, state_of
from volmorph.storage.base.source import ChunkCache, Source
from volmorph.windows import Shape, Window

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jp2", ".bmp", ".webp")

# Left to itself, Pillow would try every format that it knows, and run other programs for some.
_FORMATS = ("PNG", "JPEG", "JPEG2000", "BMP", "WEBP")


class ImageSource(Source):
    """A picture, which each read decodes whole. One with a palette gives its indices."""

    gridded = False

    def __init__(self, path: Path) -> None:
        self._path = self.place = path
        with _opened(path) as image:
            self.shape, self.dtype = _grid(image)
            self._format = str(image.format)
        self.chunks = self.shape
        self.calibration = Calibration.stated(["y", "x", CHANNEL]) if len(self.shape) == 3 else None

    def fingerprint(self) -> str | None:
        return digest(state_of(self._path))

    def describe(self) -> dict[str, str]:
        return {"format": self._format}

    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        if out.size == 0:
            return
        with contextlib.ExitStack() as held:
            with reopening(self._path):
                image = held.enter_context(_opened(self._path))
                require_same((self.shape, self.dtype), _grid(image))
            try:
                pixels = np.asarray(image)
            except MemoryError:
                raise
            except Exception as error:  # Each codec raises its own kind.
                raise OSError(f"cannot read {self._path}: {error}") from error
        out[...] = (pixels.view(np.uint8) if self.dtype == bool else pixels)[window]


def _opened(path: Path) -> Any:
    from PIL import Image

    with parsing(path, "a picture"), contextlib.ExitStack() as held:
        image = held.enter_context(Image.open(path, formats=_FORMATS))
        if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
            raise RefusalError("is an animation; save its frames as files of their own")
        if (
            len(image.getbands()) > 1
            and any(";16" in str(tile[3]) for tile in image.tile)
            and image.format == "PNG"
        ):
            raise RefusalError("has colours of 16 bits, of which Pillow would keep 8; save it as TIFF")
        held.pop_all()
        return image


def _grid(image: Any) -> tuple[Shape, np.dtype[Any]]:
    from PIL import ImageMode

    mode = ImageMode.getmode(image.mode)
    colours = (len(mode.bands),) if len(mode.bands) > 1 else ()
    return (image.height, image.width, *colours), native(np.dtype(mode.typestr))
