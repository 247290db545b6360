"""Values that tasks hand to each other: by themselves if they are small, and else through scratch."""

import atexit
import io
import os
import secrets
import weakref
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from volmorph.graph.resume.safe_pickle import pickled, unpickled
from volmorph.graph.resume.segments import read_range
from volmorph.storage.files.places import Place, put, remove_tree

_OBJECT = 64
"""About what Python takes for any object, in bytes."""


class DamagedParcel(OSError):
    """A parcel in scratch is not what was written."""


class Parcel(NamedTuple):
    """A value, or the range of a file that holds its pickle."""

    size: int
    """The bytes of the one or the other."""
    value: Any = None
    file: str | None = None
    start: int = 0
    checksum: int = 0


@dataclass(frozen=True)
class Depot:
    """A folder that all workers share, for the parcels that are not small. It is made on first use."""

    folder: Place | None
    """Without one, all values stay in memory."""
    small: int
    """The bytes up to which a value stays in memory."""

    def pack(self, values: Sequence[Any], prefix: str = "") -> list[Parcel]:
        """Write one file at most. Its name is new each time, so a task that runs twice spoils nothing."""
        parcels = [Parcel(size_in_memory(value), value) for value in values]
        if self.folder is None or all(parcel.size <= self.small for parcel in parcels):
            return parcels
        name, file = prefix + secrets.token_hex(12), io.BytesIO()
        for k, parcel in enumerate(parcels):
            if parcel.size > self.small:
                data = pickled(parcel.value)
                parcels[k] = Parcel(len(data), None, name, file.tell(), zlib.crc32(data))
                file.write(data)
        put(self.folder / name, file.getvalue())
        return parcels

    def unpack(self, parcel: Parcel) -> Any:
        return parcel.value if parcel.file is None else unpickled(self._checked(parcel))

    def is_sound(self, parcel: Parcel) -> bool:
        try:
            return parcel.file is None or bool(self._checked(parcel))
        except DamagedParcel:
            return False

    def _checked(self, parcel: Parcel) -> bytes:
        if self.folder is not None and parcel.file is not None:
            data = read_range(self.folder / parcel.file, parcel.start, parcel.size)
            if (len(data), zlib.crc32(data)) == (parcel.size, parcel.checksum):
                return data
        raise DamagedParcel(
            f"{self.folder}/{parcel.file}, a part of what joins the blocks, was deleted or damaged, or lies "
            "in a scratch folder that this process does not share; run again from the operator's call"
        )


class Lease:
    """Removes a folder of this process when it is dropped.

    Nothing tells how long a pickled copy of its holder lives, so after one is made the folder stays until
    this process ends.
    """

    def __init__(self, folder: Place) -> None:
        self._arguments = folder, os.getpid()
        self._removal = weakref.finalize(self, _remove_own, *self._arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._removal.detach():
            atexit.register(_remove_own, *self._arguments)
        return tuple, ()


def size_in_memory(value: Any) -> int:
    """Roughly the bytes that arrays and plain containers take."""
    if isinstance(value, np.ndarray):
        return value.nbytes + 2 * _OBJECT
    if isinstance(value, tuple | list):
        return _OBJECT + sum(map(size_in_memory, value))
    return _OBJECT // 4


def _remove_own(folder: Place, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        remove_tree(folder)
