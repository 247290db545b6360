"""`save_labels`, and how labels are fitted to the axes and the levels of a stored image."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from volmorph.calibration import Calibration
from volmorph.graph.nodes.nodes import Sliced, Stored
from volmorph.graph.outputs.job import Job
from volmorph.graph.outputs.specs import LabelImage, transposed
from volmorph.saving import image_layout
from volmorph.storage import Layout
from volmorph.storage.files.places import Place, Url, place_of
from volmorph.storage.formats.zarr.ome_frame import Frame, frame_of, image_around, image_at
from volmorph.storage.formats.zarr.ome_writer import Pyramid, levels_in_frame, space_axes
from volmorph.storage.publish.destination import writable_place
from volmorph.volume import Volume, as_array, calibration_of, node_of, open, require_known_shape
from volmorph.warning import printable_errors
from volmorph.windows import Shape

_NAME = re.compile(r"(?!\.|__|zarr\.json$)[^/\\?#\x00-\x1f]+")
"""zarr reserves the names that it leaves out, and a hidden one could be that of unfinished work."""


def save_labels(
    labels: Any,
    image: str | os.PathLike[str] | Volume,
    name: str,
    *,
    series: int | None = None,
    chunks: int | Sequence[int] | None = None,
    shards: int | Sequence[int] | None = None,
    overwrite: bool = False,
) -> Volume:
    """Compute `labels` and add them to an OME-Zarr image, where viewers such as napari look for them.

    They get the image's version, axes and levels, and are listed in it only once they are whole. The image
    and its other labels stay as they are. As with `save`, memory is bounded, and the same call again does
    only what is missing.

    Parameters
    ----------
    labels : Volume, or a NumPy, CuPy, dask or zarr array
        Integers, or a mask, which is stored as uint8. They have the shape of the image's finest level, but
        may lack its time and channel axes, which then get the length 1.
    image : path, URL or Volume
        An OME-Zarr image of version 0.4 or 0.5, or a volume that was opened from one. In a recipe it is a
        path or the name of an input.
    name : str
        What viewers call the labels. They lie in the image's folder ``labels/NAME``. In a recipe it is by
        default the name of the step.
    series : int, optional
        Which image, if the path holds several, as those of bioformats2raw and plates do.
    chunks, shards : int or sequence of int, optional
        The shapes of the chunks and of the files, along the axes of `labels`, as for `save`.
    overwrite : bool
        Whether labels of that name may be replaced.

    Returns
    -------
    Volume
        What was saved, with the image's axes and spacing. It is lazy.

    See Also
    --------
    save : Writes a volume as an image of its own.
    open : Reads the labels again, as ``open(image, labels=name)``.

    Examples
    --------
    >>> import tempfile, numpy as np, volmorph
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     image = volmorph.save(np.diag([9.0, 0.0, 7.0]), f"{folder}/spots.ome.zarr")
    ...     spots = volmorph.save_labels(volmorph.lazy_label(image > 5), image, "spots")
    ...     np.asarray(spots).diagonal().tolist()
    [1, 0, 2]
    """
    with printable_errors():
        output = labels_output(labels, image, name, series=series, chunks=chunks, shards=shards)
        Job([output], overwrite).perform()
    return open(output.path)


def labels_output(
    labels: Any, image: Any, name: Any, *, series: Any = None, chunks: Any = None, shards: Any = None
) -> LabelImage:
    """Return the output of a job for the arguments of `save_labels`."""
    require_known_shape(labels := as_array(labels, "labels"), "labels")
    if labels.dtype.kind not in "biu":
        raise TypeError(
            f"labels has the dtype {labels.dtype}, but a label image holds integers; convert whole numbers "
            "with astype('uint32'), or write other values with volmorph.save"
        )
    if not isinstance(name, str) or not _NAME.fullmatch(name) or name != name.strip():
        raise ValueError(
            f"name={name!r} must be fit for a folder, such as 'nuclei': without / \\ ? or #, without a space "
            "at either end, and not starting with a dot or two underscores"
        )
    group, series = _image_named(image, series)
    frame = frame_of(group, series)
    if frame.version == "0.4" and shards is not None:
        raise ValueError(f"shards={shards!r} cannot be used, since {group} is OME-Zarr 0.4, which has none")
    node, own = node_of(labels), calibration_of(labels)
    matching = _matching_axes(own, node.shape, frame, group)
    calibration = frame.calibration()
    as_in_image = replace(calibration, axes=tuple(calibration.axes[k] for k in matching))
    layout = image_layout(node, as_in_image, chunks, shards, frame.version)

    def arranged(lengths: Shape) -> Shape:
        return tuple(lengths[matching.index(k)] if k in matching else 1 for k in range(len(frame.axes)))

    is_mask, order = node.dtype.kind == "b", tuple(map(matching.index, sorted(matching)))
    x = Volume(transposed(node_of(Volume(node).astype(np.uint8)) if is_mask else node, order))
    if len(matching) < len(frame.axes):
        x = x[tuple(slice(None) if k in matching else None for k in range(len(frame.axes)))]
    first = Layout(x.shape, x.dtype, arranged(layout.chunks), layout.shards and arranged(layout.shards))
    pyramid = Pyramid(levels_in_frame(first, frame), calibration, frame.version, is_mask, frame)
    place = group / "labels" / name
    path = place.text if isinstance(place, Url) else place
    saved = node_of(x) if node_of(x) is node else replace(node_of(x), label=node.label)
    return LabelImage(path, saved, pyramid, "mode", group, series, name)


def _image_named(image: Any, series: Any) -> tuple[Place, Any]:
    """Find the group of an image, and which entry of its "multiscales" is meant."""
    is_number = isinstance(series, int | np.integer) and not isinstance(series, bool) and series >= 0
    if series is not None and not is_number:
        raise ValueError(f"series={series!r} must be the number of an image, from 0 on")
    if isinstance(image, str | os.PathLike):
        writable_place(place_of(image) / "labels")
        return image_at(place_of(image), series)
    if not isinstance(image, Volume):
        raise TypeError(
            f"image is a {type(image).__name__}; pass the path of an OME-Zarr image, or a volume that "
            "volmorph.open has opened from one"
        )
    node = node_of(image)
    while isinstance(node, Sliced) and all(getattr(entry, "step", 1) == 1 for entry in node.index):
        node = node.inputs[0]  # a channel, say
    if not isinstance(node, Stored) or (place := node.source.place) is None:
        raise ValueError(
            "image is not a volume as volmorph.open gives it, so its voxels may lie otherwise than those of "
            "the stored image; pass the path of the OME-Zarr, or save the volume as one first"
        )
    found = image_around(place) or image_at(place, None)
    if series is not None:
        raise ValueError(f"series={series!r} applies to a path, but image is opened already; leave it out")
    return found


def _matching_axes(own: Calibration, shape: Shape, frame: Frame, group: Place) -> Shape:
    """For each axis of the labels, find that of the image: by name, or else by length."""
    image, full = frame.calibration(), frame.shapes[0]
    candidates: list[Shape] = list(itertools.combinations(range(len(full)), len(shape)))
    is_named = own.names != Calibration.plain(len(shape)).names
    if (is_named or own.has_scale) and set(own.names) <= set(image.names):
        candidates = [tuple(map(image.names.index, own.names))]
    elif is_named:
        candidates = [axes for axes in candidates if _are_alike(own, image, axes)]

    def widened(axes: Shape) -> Shape:
        return tuple(shape[axes.index(k)] if k in axes else 1 for k in range(len(full)))

    def fits(axes: Shape, level: Shape) -> bool:
        return all(
            n == level[k] or (n == 1 and k not in space_axes(image)) for k, n in enumerate(widened(axes))
        )

    fitting = {widened(axes): axes for axes in candidates if fits(axes, full)}
    if len(fitting) == 1:
        return next(iter(fitting.values()))
    both = (
        f"labels has the shape {shape} and the axes ({', '.join(own.names)}), and {group} has {full} and "
        f"({', '.join(image.names)})"
    )
    if fitting:
        raise ValueError(
            f"{both}, which fit in several ways; name them with volmorph.asvolume(labels, axes=)"
        )
    coarse = [k for k, level in enumerate(frame.shapes) if any(fits(axes, level) for axes in candidates)]
    raise ValueError(
        f"{both}; they must be the same, but that labels may lack the time and the channels"
        + (f". They fit the level {coarse[0]}, so resample them to the finest" if coarse else "")
    )


def _are_alike(own: Calibration, image: Calibration, axes: Shape) -> bool:
    """Whether time and channels face their like, whatever the axes of space are called."""
    pairs = ((a, image.axes[k]) for a, k in zip(own.axes, axes, strict=True))
    return all(a.name == b.name or not (a.is_batch or b.is_batch or a.name in image.names) for a, b in pairs)
