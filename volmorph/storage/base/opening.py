"""Helpers for opening a file: importing its library, naming its faults, and checking a `Choice`."""

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from volmorph.calibration import Calibration
from volmorph.storage.base.source import Choice
from volmorph.storage.files.places import Place
from volmorph.units import exact

T = TypeVar("T")

_LISTED = 20


class RefusalError(ValueError):
    """A fault that a reader of ours found, not a library. Its text follows the name of the file."""


def library(module: str, package: str, path: Path) -> Any:
    """Import the optional library that reads `path`, or raise an error that names its package."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ValueError(
            f"{path} needs the {package} package; install it, or volmorph's formats extra"
        ) from error


@contextlib.contextmanager
def parsing(path: Place, kind: str) -> Iterator[None]:
    """Turn whatever a library's parser raises into a ValueError that names the file."""
    try:
        yield
    except RefusalError as error:
        raise ValueError(f"{path} {error}") from None
    except (PermissionError, FileNotFoundError, BlockingIOError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"{path} is truncated, damaged or not {kind}: {error}") from error


@contextlib.contextmanager
def reopening(path: Place) -> Iterator[None]:
    """Report a failure to open a file again as its having been deleted or changed."""
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{path} was deleted after it was opened") from error
    except ValueError as error:
        raise OSError(f"{path} has changed since it was opened: {error}") from error


def require_same(was: Sequence[Any], now: Sequence[Any]) -> None:
    """Raise if the shape or the dtype has changed. It is called within `reopening`."""
    if tuple(was) != tuple(now):
        before, after = (" ".join(map(str, facts)) for facts in (was, now))
        raise ValueError(f"it was {before}, and is now {after}; open it again")


def named_file(header: Path, name: str) -> Path:
    """Return the file of voxels that a header names. It is called within `parsing`."""
    if (file := header.parent / name).is_file():
        return file
    if name.upper().startswith("LIST") or "%" in name:
        raise RefusalError(
            "spreads its voxels over several files, which volmorph does not read; save it as one file, "
            "with 3D Slicer or SimpleITK"
        )
    raise RefusalError(f"keeps its voxels in {file}, which does not exist")


def require_numbers(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biufc":
        raise RefusalError(f"is not a volume: it holds {dtype}, not numbers")


def state_of(path: Path) -> tuple[int, int]:
    """Return a file's size and modification time, which are the same on every machine."""
    facts = path.stat()
    return facts.st_size, facts.st_mtime_ns


def shortened(number: Any) -> float:
    """Return the shortest decimal that a number of its precision stands for: 11.4, not 11.399999."""
    return float(str(number))


def tidied(step: float) -> float:
    """Round a spacing, which may be a float32 printed as a double or carry a rotation's errors."""
    with np.errstate(over="ignore"):
        single = np.float32(step)
    return shortened(single) if float(single) == step else float(f"{step:.14g}")


def coarsened(calibration: Calibration, factors: Sequence[float]) -> Calibration:
    """Return the calibration of a pyramid level whose voxels each cover `factors` of the finest."""
    axes = tuple(
        axis._replace(
            spacing=float(exact(axis.spacing) * exact(factor)),
            origin=axis.position((exact(factor) - 1) / 2),
        )
        for axis, factor in zip(calibration.axes, factors, strict=True)
    )
    return replace(calibration, axes=axes)


def is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and bool(value >= 0)


def checked(choice: Choice) -> Choice:
    """Check and normalise a choice, except for `shape` and `dtype`, which the raw reader checks."""
    tidy: dict[str, Any] = {}
    for key in ("series", "level", "offset"):
        if (value := getattr(choice, key)) is not None:
            if not is_count(value):
                raise ValueError(f"{key}={value!r} must be a whole number, 0 or more")
            tidy[key] = int(value)
    for key in ("array", "labels"):
        if (value := getattr(choice, key)) is not None:
            if not isinstance(value, str) or {"", ".", ".."} & set(value.strip("/").split("/")):
                raise ValueError(f"{key}={value!r} must be a name inside the container, such as 'scans/raw'")
            tidy[key] = value.strip("/")
    return choice._replace(**tidy)


def allow(choice: Choice, place: Place, kind: str, *keys: str) -> None:
    """Raise if the choice has any option besides `keys`."""
    for key, value in choice._asdict().items():
        if value is not None and key not in keys:
            raise ValueError(f"{key}={value!r} does not apply to {place}, which is {kind}; leave it out")


def listing(names: Sequence[object]) -> str:
    """Join names for a message, and count those that are too many to show."""
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(map(str, names[:_LISTED])) + more


def numbered(options: Sequence[T], number: int, key: str, place: Place) -> T:
    """Return the option that `key=number` chooses, or raise an error that says which numbers exist."""
    if number >= len(options):
        known = f"0 to {len(options) - 1}" if len(options) > 1 else "only 0" if options else "none"
        raise ValueError(f"{place} has no {key}={number}; it has {known}")
    return options[number]


def only(names: Sequence[str], place: Place, kind: str, key: str = "array") -> str:
    """Return the name of a container's only member, or raise an error that says how to choose one."""
    if not names:
        raise ValueError(f"{place} is {kind}, and has no arrays in it")
    if len(names) > 1:
        way = f"series=0 to {len(names) - 1}" if key == "series" else f"{key}={names[0]!r}"
        raise ValueError(
            f"{place} is {kind} with {len(names)} {'arrays' if key == 'array' else 'images'}; choose one "
            f"with {way}, or by its path: {listing([f'{place}/{name}' for name in names])}"
        )
    return names[0]


def absent(name: str, names: Sequence[str], place: Place) -> FileNotFoundError:
    """Return the error for a name that a container lacks, with the names that it has."""
    return FileNotFoundError(f"{place}/{name} does not exist; {place} has: {listing(names) or 'no arrays'}")
