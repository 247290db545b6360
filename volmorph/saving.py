"""`save`, and how its arguments become an output of a job."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from volmorph.calibration import Calibration
from volmorph.graph.nodes.nodes import Node, Stored, in_order
from volmorph.graph.outputs.job import Job
from volmorph.graph.outputs.specs import Array, Image, Output, Slices, Tiff, transposed
from volmorph.graph.planning.block_shape import default_chunks
from volmorph.storage import Layout
from volmorph.storage.files.places import Url, place_of
from volmorph.storage.formats.axis_order import ome_axes, tiff_axes
from volmorph.storage.formats.tiff.slice_writer import LARGEST_SLICE
from volmorph.storage.formats.tiff.writer import Stack
from volmorph.storage.formats.zarr.ome_labels import image_holding
from volmorph.storage.formats.zarr.ome_levels import check_level
from volmorph.storage.formats.zarr.ome_writer import ZARR_FORMATS, Pyramid, plan_levels, space_axes
from volmorph.storage.publish.destination import Format, check_slices_name, format_of, misleading_name
from volmorph.volume import Volume, as_array, calibration_of, node_of, open, require_known_shape
from volmorph.warning import printable_errors, warn
from volmorph.windows import Shape, largest_divisor

_LARGEST_INHERITED_SHARD = 2**27
_LARGEST_KEPT_CHUNK = 2**24
_FLATTEST = 4
"""A chunk is near a cube if no side is more than so many times another."""
_OPTIONS = {
    Format.ZARR: ("chunks", "shards"),
    Format.OME_ZARR: ("chunks", "shards", "levels", "labels", "ome_version"),
    Format.TIFF: (),
    Format.SLICES: (),
}


def save(
    x: Any,
    path: str | os.PathLike[str],
    chunks: int | Sequence[int] | None = None,
    shards: int | Sequence[int] | None = None,
    overwrite: bool = False,
    *,
    levels: int | None = None,
    labels: bool | None = None,
    ome_version: str | None = None,
    slices: bool = False,
) -> Volume:
    """Compute `x` and write it with its axes and spacing, in bounded memory.

    The output appears at `path` only once it is whole. Until then an old one stays as it is, so `x` may be
    made from the output that it replaces. If `x` is made from stored volumes by volmorph's own operators, the
    same call again does only what is missing, and nothing if `path` is its result already.

    Parameters
    ----------
    x : Volume, or a NumPy, CuPy, dask or zarr array
        The volume to write.
    path : path or URL
        Where to write it, which every worker must reach.
        A name that ends in ``.ome.zarr`` gives OME-Zarr with a pyramid, one in
        ``.tif`` or ``.tiff`` a TIFF for Fiji, and any other a plain zarr array, format 3. The first two put
        the axes in their own order, and hold bool as uint8.
    chunks : int or sequence of int, optional
        The shape of a chunk, along the axes of `x`. By default its own, or a near cube of up to 4 MiB if it
        has none. OME-Zarr keeps them only if they are near cubes.
    shards : int or sequence of int, optional
        The shape of each file, a multiple of `chunks`. If neither is given, a sharded input's are kept, up to
        128 MiB each; otherwise each chunk is a file.
    overwrite : bool
        Whether an output of the same format at `path` may be replaced. Nothing else ever is.
    levels : int, optional
        The number of levels of an OME-Zarr's pyramid, counting the full size. By default it goes down to
        about one chunk.
    labels : bool, optional
        Whether an OME-Zarr's coarser levels hold the most frequent values, and not means. By default they do
        for a mask and for a volume that `holds` labels. The voxels decide only if that is not known.
    ome_version : {"0.5", "0.4"}, optional
        By default 0.5. Version 0.4 is zarr format 2, without shards or checksums.
    slices : bool
        Whether `path` becomes a local folder with a TIFF file for each slice, from ``slice_0000.tif`` on.

    Returns
    -------
    Volume
        What was saved. A TIFF under a URL cannot be opened, so there it is `x` in the file's order and dtype.

    See Also
    --------
    open : Reads it again.
    save_labels : Adds labels to an OME-Zarr image.
    Volume.persist : Keeps a result only for as long as it is used.

    Examples
    --------
    >>> import tempfile, numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.arange(64).reshape(4, 4, 4), spacing="2um")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     mask = volmorph.save(scan > 59, f"{folder}/mask.zarr")
    ...     int(mask.sum()), mask.spacing
    (4, (2.0, 2.0, 2.0))
    """
    with printable_errors():
        output = array_output(
            x, path, chunks, shards, levels=levels, labels=labels, ome_version=ome_version, slices=slices
        )
        Job([output], overwrite).perform()
    if isinstance(output, Tiff) and isinstance(place_of(path), Url):
        return Volume(output.node, output.stack.calibration).astype(output.stack.stored_dtype)
    return open(path)


def array_output(
    x: Any,
    path: str | os.PathLike[str],
    chunks: Any = None,
    shards: Any = None,
    *,
    levels: Any = None,
    labels: Any = None,
    ome_version: Any = None,
    slices: Any = False,
) -> Output:
    """Return the output of a job for these arguments, in the format and the layout that `save` describes."""
    require_known_shape(x := as_array(x), "x")
    if slices is not None and not isinstance(slices, bool | np.bool_):
        raise ValueError(f"slices={slices!r} must be True or False")
    node, calibration, kind = node_of(x), calibration_of(x), Format.SLICES if slices else format_of(path)
    given = {
        "chunks": chunks,
        "shards": shards,
        "levels": levels,
        "labels": labels,
        "ome_version": ome_version,
    }
    for name, value in given.items():
        if value is not None and name not in _OPTIONS[kind]:
            raise ValueError(
                f"{name}={value!r} does not apply to {kind.value}; leave it out, or save to a name that ends "
                "in .ome.zarr"
            )
    if kind is Format.SLICES:
        return _slices(path, node, calibration)
    if warning := misleading_name(path):
        warn(warning)
    if image := image_holding(place_of(path)):
        warn(
            f"{place_of(path)} lies among the labels of {image}, but is not listed there, so viewers will "
            "not find it; use volmorph.save_labels(labels, image, name), or `image:` in a recipe's output"
        )
    if kind is Format.OME_ZARR:
        return _image(path, node, calibration, **given)
    if kind is Format.ZARR:
        layout = _layout(node, chunks, shards, Volume(node).chunks)
        check_level(place_of(path), node.shape, node.dtype, calibration)
        return Array(path, node, layout.chunks, layout.shards, calibration)
    node, calibration = _in_tiff_order(node, calibration)
    asks_for_ome = Path(path).stem.lower().endswith(".ome")
    return Tiff(path, node, Stack(node.shape, node.dtype, calibration, asks_for_ome))


def in_cubes(x: Volume) -> Volume:
    """Return the volume with chunks that are near a cube in space. Its own are kept if they are."""
    node, calibration = node_of(x), calibration_of(x)
    return Volume(replace(node, chunks=_cubic_chunks(node, calibration)), calibration)


def _cubic_chunks(node: Node, calibration: Calibration) -> Shape:
    space = space_axes(calibration)
    if node.chunks:
        own = tuple(map(min, node.chunks, node.shape))
        longest = max((own[k] for k in space), default=0)
        is_cube = all(own[k] == node.shape[k] or _FLATTEST * own[k] >= longest for k in space)
        if is_cube and 0 < math.prod(own) * node.dtype.itemsize <= _LARGEST_KEPT_CHUNK:
            return node.chunks
    cube = iter(default_chunks(tuple(node.shape[k] for k in space), node.dtype.itemsize))
    return tuple(next(cube) if k in space else 1 for k in range(len(node.shape)))


def _in_tiff_order(node: Node, calibration: Calibration) -> tuple[Node, Calibration]:
    Layout(node.shape, node.dtype, (1,) * len(node.shape))  # It checks the dtype.
    order, calibration = tiff_axes(calibration, node.shape, node.dtype)
    return transposed(node, order), calibration


def _slices(path: str | os.PathLike[str], node: Node, calibration: Calibration) -> Slices:
    """Return the output for a folder of slices, which one axis must count.

    Other axes of length 1 are dropped, as an OME-Zarr often has them.
    """
    check_slices_name(path)
    node, calibration = _in_tiff_order(node, calibration)
    x = Volume(node, calibration)
    pages = Stack(x.shape, x.dtype, calibration, False).pages
    if not pages or math.prod(pages) > max(pages):
        raise ValueError(
            f"a volume of shape {x.shape} with the axes ({', '.join(x.axes)}) does not fit a folder of "
            "slices, which needs just one axis besides rows and columns; choose a time or a channel, or "
            "save one .tif"
        )
    if len(pages) > 1:
        counted = max(reversed(range(len(pages))), key=pages.__getitem__)
        x = x[tuple(slice(None) if axis == counted else 0 for axis in range(len(pages)))]
    stack = Stack(x.shape, x.dtype, calibration_of(x), False)
    if stack.nbytes // len(x) > LARGEST_SLICE:
        raise ValueError(f"a slice of shape {x.shape[1:]} is over TIFF's 4 GiB; save to .ome.zarr instead")
    return Slices(path, replace(node_of(x), label=node.label), stack)


def _image(
    path: str | os.PathLike[str],
    node: Node,
    calibration: Calibration,
    chunks: Any,
    shards: Any,
    levels: Any,
    labels: Any,
    ome_version: Any,
) -> Image:
    version = "0.5" if ome_version is None else str(ome_version)  # a recipe reads 0.4 as a number
    if version not in ZARR_FORMATS:
        raise ValueError(f"ome_version={ome_version!r} must be '0.5' or '0.4'")
    if version == "0.4" and shards is not None:
        raise ValueError(f"shards={shards!r} needs ome_version='0.5', as 0.4 has no shards")
    if levels is not None and (
        isinstance(levels, bool) or not isinstance(levels, int | np.integer) or levels < 1
    ):
        raise ValueError(f"levels={levels!r} must be a positive integer; 1 is the full size alone")
    if labels is not None and not isinstance(labels, bool | np.bool_):
        raise ValueError(f"labels={labels!r} must be True or False")
    order, arranged = ome_axes(calibration, node.shape)
    layout = image_layout(node, calibration, chunks, shards, version)

    dtype = node.dtype
    if labels is None and (calibration.is_labels or dtype.kind == "b"):
        labels = True
    arranged = arranged.holding(bool(labels), labels is not None or calibration.is_grey)
    method = None if labels is None else "mode" if labels else "mean"
    if dtype.kind == "b":  # few viewers take it
        node = replace(node_of(Volume(node).astype(np.uint8)), label=node.label)
    node = transposed(node, order)
    chunks, shards = (
        lengths and tuple(lengths[k] for k in order) for lengths in (layout.chunks, layout.shards)
    )
    planned = plan_levels(Layout(node.shape, node.dtype, chunks, shards), arranged, int(levels or 0))
    if levels and len(planned) < levels:
        raise ValueError(
            f"levels={levels} is too many: {layout.shape} is down to one voxel after {len(planned)}"
        )
    return Image(path, node, Pyramid(planned, arranged, version, dtype.kind == "b"), method)


def image_layout(node: Node, calibration: Calibration, chunks: Any, shards: Any, version: str) -> Layout:
    """Return the layout of an OME-Zarr's finest level, along the axes of the node."""
    cube = _cubic_chunks(node, calibration)
    if chunks is None and shards is None and (version == "0.4" or cube != node.chunks):
        chunks = cube  # so that no shards are inherited
    return _layout(node, chunks, shards, cube)


def _layout(node: Node, chunks: Any, shards: Any, usual: Shape) -> Layout:
    if chunks is None and shards is None:
        shards = _inherited_shards(node)
    if shards is not None:
        shards = _per_axis(shards, len(node.shape))
    if chunks is None:
        chunks = tuple(max(n, 1) for n in usual)
        if shards is not None and len(shards) == len(node.shape):
            chunks = tuple(map(_largest_divisor, shards, chunks))
    return Layout(node.shape, node.dtype, _per_axis(chunks, len(node.shape)), shards)


def _inherited_shards(node: Node) -> Shape | None:
    sources = (step.source for step in in_order(node) if isinstance(step, Stored))
    source = next((s for s in sources if s.shards and s.chunks == node.chunks), None)
    if source is None or source.shards is None:
        return None
    # A task holds a whole shard.
    counts = [shard // chunk for shard, chunk in zip(source.shards, source.chunks, strict=True)]
    room = max(_LARGEST_INHERITED_SHARD // (math.prod(source.chunks) * node.dtype.itemsize), 1)
    while math.prod(counts) > room:
        counts[counts.index(max(counts))] = (max(counts) + 1) // 2
    return tuple(count * chunk for count, chunk in zip(counts, source.chunks, strict=True))


def _per_axis(value: Any, ndim: int) -> Shape:
    return tuple(value) if np.iterable(value) and not isinstance(value, str) else (value,) * ndim


def _largest_divisor(shard: Any, most: int) -> int:
    if not isinstance(shard, int | np.integer) or shard < 1:
        return most  # the writer names the fault
    return largest_divisor(int(shard), most)
