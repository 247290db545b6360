"""What a solver puts aside: in memory up to a budget, and in scratch beyond it."""

import json
import math
import secrets
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.storage.places import Place, put, read, remove

Arrays = Sequence[NDArray[Any]]


class Shelf:
    """One thread fills it. A pickled copy can `get` wherever the scratch folder can be reached."""

    def __init__(self, scratch: Place, budget: int) -> None:
        self._folder, self._room = scratch / secrets.token_hex(8), budget
        self._held: dict[Hashable, Arrays] = {}
        self._files: dict[Hashable, int] = {}
        self._written = 0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._held or key in self._files

    def put(self, key: Hashable, arrays: Arrays) -> None:
        if (size := _size(arrays)) <= self._room:
            self._held[key] = arrays
            self._room -= size
            return
        put(self._folder / str(self._written), _packed(arrays))
        self._files[key] = self._written
        self._written += 1

    def get(self, key: Hashable) -> Arrays:
        if key in self._held:
            return self._held[key]
        if (data := read(self._folder / str(self._files[key]))) is None:
            raise FileNotFoundError(
                f"{self._folder} is gone, or this worker does not reach the scratch folder"
            )
        return _unpacked(data)

    def take(self, key: Hashable) -> Arrays:
        """`get`, and free its room."""
        arrays = self.get(key)
        if key in self._held:
            self._room += _size(self._held.pop(key))
        else:
            remove(self._folder, [str(self._files.pop(key))])
        return arrays


def _packed(arrays: Arrays) -> bytes:
    """Not `.npy`: NumPy reads its header with `ast`, which fails among threads in some CPython releases."""
    header = json.dumps([(array.dtype.str, array.shape) for array in arrays]).encode()
    return b"".join([header, b"\n", *(array.ravel().data for array in arrays)])


def _unpacked(data: bytes) -> Arrays:
    arrays, start = [], data.index(b"\n") + 1
    for dtype, shape in json.loads(data[:start]):
        arrays.append(np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape).copy())
        start += arrays[-1].nbytes
    return arrays


def _size(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays)
