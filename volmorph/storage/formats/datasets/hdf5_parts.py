"""The other files in which an HDF5 dataset keeps its voxels.

HDF5 reads a lost source of a virtual dataset as the fill value, and the lost end of an external file as
zeros. So they are looked for here, in the places where HDF5 looks.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from volmorph.storage.base.opening import RefusalError
from volmorph.storage.formats.datasets.hdf5_file import member, opened
from volmorph.windows import Shape, Window, ceil_div

_DEEPEST = 8
"""How many virtual datasets may lie behind one another."""


class Parts(NamedTuple):
    files: set[Path]
    """The files that hold voxels or lead to them, including the dataset's own."""
    filters: dict[int, str]
    """The names of the filters that the voxels have passed through, by their registered numbers."""


def parts_of(dataset: Any, window: Window | None = None, depth: int = 0) -> Parts:
    """Return what a dataset or a window of it is read from, or refuse it if something is missing."""
    holder, settings = Path(dataset.file.filename).absolute(), dataset.id.get_create_plist()
    filters = map(settings.get_filter, range(settings.get_nfilters()))
    parts = Parts(
        {holder, *_external_files(dataset)},
        {code: label.decode(errors="replace") or str(code) for code, *_, label in filters},
    )
    if depth > _DEEPEST:
        raise RefusalError("is a virtual dataset whose sources lead in a circle")
    needs: dict[tuple[str, str], set[Shape]] = {}
    for file_name, name, least in _sources(dataset, holder, window) if dataset.is_virtual else ():
        needs.setdefault((file_name, name), set()).add(least)
    for (file_name, name), shapes in needs.items():
        if (path := _source_file(holder, file_name)) is None:
            raise RefusalError(f"keeps voxels in {file_name}, which does not exist")
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(opened(path))
            except ValueError as error:
                raise RefusalError(f"keeps voxels in another file, and {error}") from error
            if not hasattr(source := member(file, name), "shape"):
                raise RefusalError(f"keeps voxels in {path}/{name.lstrip('/')}, which does not exist")
            for least in shapes:
                if any(n < needed for n, needed in zip(source.shape, least, strict=False)):
                    raise RefusalError(
                        f"takes voxels up to {least} from {path}/{name.lstrip('/')}, which has only "
                        f"{source.shape}; its writer may have stopped early"
                    )
            inner = parts_of(source, depth=depth + 1)
        parts.files.update({path, *inner.files})
        parts.filters.update(inner.filters)
    return parts


def external_folder(dataset: Any) -> Path | None:
    """Return the folder that the names of a dataset's raw files start from, or None if it has none.

    HDF5 by itself tries only the working folder, which a worker need not share.
    """
    if not dataset.external:
        return None
    beside = Path(dataset.file.filename).absolute().parent
    if prefix := os.environ.get("HDF5_EXTFILE_PREFIX"):
        return Path(prefix.replace("${ORIGIN}", str(beside))).absolute()
    if prefix := dataset.id.get_access_plist().get_efile_prefix():
        return Path(os.fsdecode(prefix)).absolute()
    first = dataset.external[0][0]
    return Path.cwd() if Path(first).exists() and not (beside / first).exists() else beside


def _external_files(dataset: Any) -> Iterator[Path]:
    if (folder := external_folder(dataset)) is None:
        return
    left = dataset.size * dataset.id.get_type().get_size()
    for name, offset, room in dataset.external:
        if not (used := min(room, left)):
            continue
        if not (path := folder / name).is_file():
            raise RefusalError(f"keeps voxels in {name}, which does not exist")
        if (size := path.stat().st_size) < offset + used:
            raise RefusalError(f"keeps voxels in {name}, which is truncated: {size} of {offset + used} bytes")
        left -= used
        yield path


def _sources(dataset: Any, holder: Path, window: Window | None) -> Iterator[tuple[str, str, Shape]]:
    """Yield each source's file, name and least shape. `%b` in a name stands for the number of a block."""
    settings = dataset.id.get_create_plist()
    for k in range(settings.get_virtual_count()):
        space = settings.get_virtual_vspace(k)
        file_name, name = settings.get_virtual_filename(k), settings.get_virtual_dsetname(k)
        count = _open_ended_blocks(space, dataset.shape)
        if count is None and not _meets(space, window):
            continue
        least = _least_shape(settings.get_virtual_srcspace(k)) if count is None else ()
        if count is None or _expanded(file_name + name, 0) == _expanded(file_name + name, 1):
            count = 1
        elif "%b" in file_name and _source_file(holder, _expanded(file_name, count + 1)):
            count += 1  # HDF5 ends the dataset at the first file that is missing.
        for block in range(max(count, 1)):
            yield _expanded(file_name, block), _expanded(name, block), least


def _expanded(pattern: str, block: int) -> str:
    return re.sub("%[%b]", lambda match: str(block) if match[0] == "%b" else "%", pattern)


def _open_ended_blocks(space: Any, shape: Shape) -> int | None:
    """Return how many blocks of a selection without an end lie in the dataset, or None if it has an end."""
    from h5py import h5s

    if space.get_select_type() == h5s.SEL_HYPERSLABS and space.is_regular_hyperslab():
        for length, start, stride, count, block in zip(shape, *space.get_regular_hyperslab(), strict=True):
            if h5s.UNLIMITED in (count, block):
                return ceil_div(length - start, stride)
    return None


def _least_shape(space: Any) -> Shape:
    """Return the least shape that holds a selection, or () if it takes all there is."""
    from h5py import h5s

    bounds = space.get_select_bounds() if space.get_select_type() == h5s.SEL_HYPERSLABS else None
    return tuple(last + 1 for last in bounds[1]) if bounds else ()


def _meets(space: Any, window: Window | None) -> bool:
    if (bounds := space.get_select_bounds()) is None:
        return False
    return not window or all(
        span.start <= last and first < span.stop for span, first, last in zip(window, *bounds, strict=True)
    )


def _source_file(holder: Path, name: str) -> Path | None:
    if name == ".":
        return holder
    if (path := Path(name)).is_absolute():
        if path.is_file():
            return path
        path = Path(path.name)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(holder.parent))
    folders = [Path(prefix) for prefix in prefixes.split(os.pathsep) if prefix]
    folders += [holder.parent, Path(), holder.resolve().parent]
    return next(((folder / path).absolute() for folder in folders if (folder / path).is_file()), None)
