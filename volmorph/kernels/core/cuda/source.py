"""The CUDA sources, and the names by which their templates are specialised."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from volmorph.kernels.core.blocks import DType


class Kernel(NamedTuple):
    file: str
    name: str
    """A C++ expression, such as `box<Minimum<uint16>, 3, 3, 7, 7>`."""


@functools.lru_cache(maxsize=None, typed=True)
def specialise(file: str, template: str, *arguments: DType | int | str) -> Kernel:
    return Kernel(file, f"{template}<{', '.join(map(_spelling, arguments))}>")


@functools.cache
def extremum_type(dtype: DType, maximum: bool, packed: bool = False) -> str:
    """Return the C++ name of a minimum or maximum in `extremum.cuh`."""
    return f"{'Maximum' if maximum else 'Minimum'}<{'Bit' if packed else _spelling(dtype)}>"


@functools.cache
def sources() -> dict[str, Path]:
    """The `.cu` and `.cuh` files of all families. No two have the same name."""
    return {path.name: path for path in Path(__file__).parents[2].glob("*/cuda/*.cu*")}


@functools.cache
def source_text(file: str) -> str:
    """A file with its headers pasted in. CuPy's cache is keyed on this text and would miss their changes."""
    seen: set[str] = set()

    def expand(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = sources()[name].read_text("utf-8")
        return re.sub(r'^#include "(.+)"$', lambda match: expand(match[1]), text, flags=re.MULTILINE)

    return expand(file)


def _spelling(argument: DType | int | str) -> str:
    # `common.cuh` defines NumPy's names for the types.
    return str(argument).lower() if isinstance(argument, bool) else str(argument)
