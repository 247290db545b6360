"""What a solver puts aside: in memory up to a budget, and in scratch beyond it."""

import secrets
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.resume.safe_pickle import pickled, unpickled
from volmorph.storage.files.places import Place, put, read, remove

Arrays = Sequence[NDArray[Any]]


class Spill:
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
        # A pickle would keep Fortran order and the read-only flag.
        plain = [np.require(array, requirements=["C", "W"]) for array in arrays]
        put(self._folder / str(self._written), pickled(plain))
        self._files[key] = self._written
        self._written += 1

    def get(self, key: Hashable) -> Arrays:
        if key in self._held:
            return self._held[key]
        if (data := read(self._folder / str(self._files[key]))) is None:
            raise FileNotFoundError(
                f"{self._folder} is gone, or this worker does not reach the scratch folder"
            )
        arrays: Arrays = unpickled(data)
        return arrays

    def take(self, key: Hashable) -> Arrays:
        """`get`, and free its room."""
        arrays = self.get(key)
        if key in self._held:
            self._room += _size(self._held.pop(key))
        else:
            remove(self._folder, [str(self._files.pop(key))])
        return arrays


def _size(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays)
