"""`Source`, the interface of every reader."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import Axis, Calibration
from volmorph.storage.base.fingerprint import stamp
from volmorph.storage.files.places import Place
from volmorph.windows import Shape, Window

if TYPE_CHECKING:
    from volmorph.storage.base.inventory import Inventory


@dataclass(frozen=True)
class ChunkCache:
    """Lets the reads of one run share decoded chunks, up to `size` bytes in each process.

    Chunks are never shared between runs, because the files may have changed in between.
    """

    run: str
    size: int = field(compare=False)
    """The limit in bytes. It may differ between the sources of a run, but is fixed for each."""


class Choice(NamedTuple):
    """The options of `volmorph.open` that choose an array in a file, not yet checked."""

    array: Any = None
    series: Any = None
    level: Any = None
    labels: Any = None
    shape: Any = None
    dtype: Any = None
    offset: Any = None


class Source(ABC):
    """A stored array that can be read by window, from several threads, and pickled to a worker."""

    shape: Shape
    dtype: np.dtype[Any]
    """The dtype of the voxels, always in native byte order."""
    chunks: Shape
    """The shape of the smallest box that a read must decode. Every length is at least 1."""
    shards: Shape | None = None
    """The shape that one file holds, if that is several chunks."""
    gridded: bool
    """Whether `chunks` is a grid that somebody chose and that a result should keep."""
    place: Place | None
    """Its path or URL, or None for a store that only the caller can reach, such as one in memory."""

    calibration: Calibration | None = None
    """What the file says of its axes, if anything."""
    spare_axes: tuple[Axis, ...] = ()
    """The depth and time axes that the file calibrates, even if the array has no such axes."""
    caveats: tuple[str, ...] = ()
    """What the file declares and the reader does not apply. Each follows its name in a warning."""
    is_stream = False
    """Whether each `read` decodes all that lies before its window. A run copies such a source to scratch."""

    @property
    def decodes_whole_chunks(self) -> bool:
        """Whether a thin part of a chunk takes about as long to read as all of it."""
        return self.gridded

    def read_through(self, windows: Iterable[Window]) -> Generator[NDArray[Any], None, None]:
        """Decode a stream once, and yield these windows, which must follow one another in C order."""
        raise NotImplementedError

    def inventory(self) -> "Inventory | None":
        """Return the files that a run has listed, if all absent ones are known to read as `fill_value`."""
        return None

    def fill_value(self) -> np.generic:
        """Return the value of absent files. It comes from the metadata, as a file may have appeared since."""
        zero: np.generic = self.dtype.type(0)
        return zero

    def told(self) -> "Source":
        """Return this source, after dropping a calibration that says nothing."""
        if (own := self.calibration) and own.is_plain and not own.channels and not own.is_grey:
            self.calibration = None
        return self

    def stamp(self) -> Any:
        """Return a cheap value that changes once the source is moved, replaced or out of reach."""
        return self.place and stamp(self.place)

    @abstractmethod
    def fingerprint(self) -> str | None:
        """Return a digest that changes whenever the voxels may have, or None. It reads no voxel."""

    @abstractmethod
    def read(self, window: Window, out: NDArray[Any], cache: ChunkCache | None = None) -> None:
        """Fill `out`, which is C-contiguous and has the window's shape and this source's dtype."""

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Return facts about the stored form for a person to read, such as format and codecs."""
