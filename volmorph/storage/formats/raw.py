"""Raw files, which the user describes, and NumPy's `.npy`."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.storage.base.contiguous import Flat, FlatSource, codec_of
from volmorph.storage.base.opening import RefusalError, allow, is_count, parsing, require_numbers
from volmorph.storage.base.source import Choice, Source
from volmorph.windows import Shape


def open_raw(path: Path, choice: Choice) -> Source:
    allow(choice, path, "a raw file", "shape", "dtype", "offset")
    if choice.shape is None or choice.dtype is None:
        raise ValueError(
            f"{path} is not a volume in a known format; if it is raw data, give both its shape and its "
            "dtype, as in shape=(100, 512, 512), dtype='<u2'"
        )
    shape = tuple(choice.shape) if np.iterable(choice.shape) else (choice.shape,)
    if not 0 < len(shape) <= 32 or not all(is_count(n) and n for n in shape):
        raise ValueError(f"shape={choice.shape!r} must be positive whole numbers, such as (100, 512, 512)")
    try:
        require_numbers(dtype := np.dtype(choice.dtype))
    except (TypeError, ValueError, SyntaxError):
        raise ValueError(
            f"dtype={choice.dtype!r} must be a type of number, such as 'uint8' or '>u2'"
        ) from None
    return FlatSource(path, functools.partial(_raw, tuple(map(int, shape)), dtype, choice.offset))


def _raw(shape: Shape, dtype: np.dtype[Any], offset: int | None, path: Path) -> Flat:
    # Voxels may begin with any bytes, so it takes the name as well.
    codec = codec_of(path) if path.suffix.lower() in (".gz", ".bz2") else None
    return Flat("raw", path, shape, dtype, offset or 0, codec, is_all=offset is None)


def parse_npy(path: Path) -> Flat:
    npy = np.lib.format
    with parsing(path, "a .npy file"), path.open("rb") as file:
        if (version := npy.read_magic(file)) not in ((1, 0), (2, 0), (3, 0)):
            raise RefusalError(f"has the unknown .npy version {version}")
        # Version 3 differs from 2 only in the encoding of field names.
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
        require_numbers(dtype)
        return Flat("npy", path, shape, dtype, file.tell(), is_fortran=is_fortran)
