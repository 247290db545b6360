"""What stands between the brackets of a `Volume`, as an entry for each axis."""

import operator
from typing import Any

import numpy as np

from volmorph.windows import Shape


def resolve_index(index: Any, shape: Shape) -> tuple[int | range | None, ...]:
    """Return an index as an integer or a range for each axis, with None for each new one."""
    entries = list(index) if isinstance(index, tuple) else [index]
    used = sum(entry is not None and entry is not ... for entry in entries)
    ellipses = [k for k, entry in enumerate(entries) if entry is ...]
    if used > len(shape) or len(ellipses) > 1:
        raise IndexError(f"too many indices for a volume of shape {shape}")
    at = ellipses[0] if ellipses else len(entries)
    entries[at : at + 1] = [slice(None)] * (len(shape) - used)
    axes = iter(enumerate(shape))
    return tuple(None if entry is None else _resolve_entry(entry, *next(axes)) for entry in entries)


def as_index(entry: int | range | None) -> int | slice | None:
    """Return an entry of a resolved index as other arrays take it."""
    if not isinstance(entry, range):
        return entry
    return slice(entry.start, None if entry.stop < 0 else entry.stop, entry.step) if entry else slice(0, 0)


def _resolve_entry(entry: Any, axis: int, length: int) -> int | range:
    if isinstance(entry, slice):
        return range(length)[entry]
    if isinstance(entry, bool) or not isinstance(entry, int | np.integer):
        raise IndexError(
            f"a Volume takes integers, slices, ... and None as indices, not {type(entry).__name__}; "
            "use the dask array volume.data"
        )
    if not -length <= entry < length:
        raise IndexError(f"index {entry} is out of bounds for axis {axis} of length {length}")
    return operator.index(entry) % length
