"""`open` and `asvolume`, which make a `Volume` of a file and of an array."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import DTypeLike

from volmorph.calibration import Axis, Calibration
from volmorph.channels import Channel, channels_to_json
from volmorph.graph.nodes.nodes import Stored
from volmorph.storage import Choice, open_source
from volmorph.storage.formats.tiff.reader import TiffSource
from volmorph.units import exact, ratio
from volmorph.volume.array import Volume, as_stated, calibration_of, marked, wrapped
from volmorph.volume.channel_choice import given_channels
from volmorph.volume.kinds import check_holds
from volmorph.volume.pairing import shared_channels
from volmorph.warning import printable_errors, warn

_MOST_USUAL_CHANNELS = 8
"""More channels than this are likely slices, which tifffile calls channels unless it is told the axes."""


def open(
    path: str | os.PathLike[str],
    *,
    array: str | None = None,
    series: int | None = None,
    level: int | None = None,
    labels: str | None = None,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    offset: int | None = None,
    axes: str | Sequence[str] | None = None,
    spacing: float | str | Sequence[float | str] | None = None,
    units: str | Sequence[str | None] | None = None,
    origin: float | str | Sequence[float | str] | None = None,
    channels: str | Sequence[str | Channel | None] | None = None,
    channel: str | int | None = None,
    holds: str | None = None,
) -> Volume:
    """Open a stored volume. Only metadata is read.

    Parameters
    ----------
    path : path or URL
        Where it lies. It may be zarr, OME-Zarr, N5, TIFF, HDF5, NIfTI, Analyze, MRC, NRRD, MetaImage, DICOM,
        ``.npy`` or raw data, or a folder or glob of slices. The path may go on inside a container, as in
        ``scan.h5/exchange/data``.
    array : str, optional
        Which array of a zarr group, an N5 container or an HDF5 file, where there are several.
    series, level : int, optional
        Which image of an OME-Zarr, a TIFF or a folder of DICOM files, and which level of its pyramid; by
        default the finest.
    labels : str, optional
        The name of a label image of an OME-Zarr, to open in place of the image.
    shape, dtype, offset : optional
        A raw file's shape in C order, its dtype with any byte order, and the bytes before its voxels.
    axes : str or sequence of str, optional
        A name for each axis, such as ``"tzyx"``, in place of the file's.
    spacing, origin : number, text or sequence, optional
        The size of a voxel and the position of the first, in place of the file's. Give one value for all
        spatial axes, or one for each of those or of all the axes. A value may have its unit, as in
        ``"1.3um"``.
    units : str or sequence of str, optional
        The unit of `spacing` and `origin`, such as ``"um"``. It replaces the file's, and converts nothing.
    channels : sequence of str or Channel, optional
        A name for each channel, or a record with a colour and a display window too, in place of the file's.
    channel : str or int, optional
        The name or the number of the one channel to open, as `Volume.channel` takes it.
    holds : {"grey", "labels"}, optional
        What its values are, where the file does not say so or is wrong. Pyramids and resampling average grey
        values, and never labels.

    Returns
    -------
    Volume
        It is lazy: voxels are read only when a result needs them.

    See Also
    --------
    asvolume : The same for an array or a reader.
    save : Writes a volume.

    Examples
    --------
    >>> import tempfile, numpy as np, volmorph
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/scan.npy", np.zeros((4, 6, 6), "uint16"))
    ...     scan = volmorph.open(f"{folder}/scan.npy", spacing="2,0.5,0.5um")
    >>> scan.shape, scan.axes, scan.spacing
    ((4, 6, 6), ('z', 'y', 'x'), (2.0, 0.5, 0.5))
    """
    with printable_errors():
        source = open_source(path, Choice(array, series, level, labels, shape, dtype, offset))
    volume = as_stated(Stored.of(source), source.calibration)
    is_suspect = isinstance(source, TiffSource) and volume.axes == ("c", "y", "x")
    if (
        axes is None
        and channels is None
        and channel is None
        and is_suspect
        and len(volume) > _MOST_USUAL_CHANNELS
    ):
        warn(
            f"{path} says that it has {len(volume)} channels and no depth, so operators take each by itself; "
            'pass axes="zyx" (--axes zyx) if they are slices, or "cyx" if they are channels',
        )
    if any(given is not None for given in (axes, spacing, units, origin)):
        calibration = calibration_of(volume).overridden(axes, spacing, units, origin, source.spare_axes)
        volume = Volume(volume._node, calibration)
    volume = _holding(_described(volume, channels), holds)
    return volume if channel is None else volume.channel(channel)


def asvolume(
    x: Any,
    *,
    like: Any = None,
    axes: str | Sequence[str] | None = None,
    spacing: float | str | Sequence[float | str] | None = None,
    units: str | Sequence[str | None] | None = None,
    origin: float | str | Sequence[float | str] | None = None,
    channels: str | Sequence[str | Channel | None] | None = None,
    holds: str | None = None,
) -> Volume:
    """Take any array as a `Volume`, with axes and a spacing. No voxel is read or copied.

    Parameters
    ----------
    x : array or reader
        A NumPy, CuPy, dask or zarr array, a tensor, a `Volume`, an xarray ``DataArray``, or any reader with
        a ``shape``, a ``dtype`` and slicing, such as a dataset of h5py. A ``DataArray`` brings its
        dimensions and its evenly spaced coordinates. A reader is read by one thread at a time.
    like : Volume or DataArray, optional
        Its axes, spacing, units, origin and directions replace those of `x`. Their lengths in space must be
        the same, unless `spacing` is given; the other voxels then start at the same origin. If it has
        several channels and `x` as many without names, they get its names and colours.
    axes, spacing, units, origin, channels, holds : optional
        As for `open`, in place of those of `x` or `like`.

    See Also
    --------
    open : The same for a file, whose results can also be resumed.
    Volume.to_xarray : The way back to xarray.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> scan = volmorph.asvolume(np.ones((4, 6, 6)), spacing="2,0.5,0.5um")
    >>> volmorph.asvolume(scan.data.cumsum(0), like=scan).spacing
    (2.0, 0.5, 0.5)
    """
    volume = _calibrated(wrapped(x, "x"), like, axes, spacing, units, origin)
    return _holding(_described(volume, channels), holds)


def _holding(volume: Volume, given: Any) -> Volume:
    """Mark the volume with a user's `holds`, which joins its lineage as the channels do."""
    if (holds := check_holds(given)) is None or holds == volume.holds or volume.dtype == bool:
        return volume
    node = volume._node.made_by("holds", x=volume._node, holds=holds)
    return marked(Volume(node, volume._calibration), holds)


def _described(volume: Volume, given: Any) -> Volume:
    """Give the volume a user's channels. They join its lineage, so that other names make another output."""
    if given is None:
        return volume
    calibration, node = calibration_of(volume), volume._node
    channels = given_channels(given, calibration, volume.shape)
    if channels == calibration.channels:
        return volume
    node = node.made_by("channels", x=node, channels=channels_to_json(channels))
    return Volume(node, calibration.with_channels(channels))


def _calibrated(volume: Volume, like: Any, axes: Any, spacing: Any, units: Any, origin: Any) -> Volume:
    if all(given is None for given in (like, axes, spacing, units, origin)):
        return volume
    calibration = calibration_of(volume)
    if like is None:
        return Volume(volume._node, calibration.overridden(axes, spacing, units, origin))
    like = wrapped(like, "like")
    borrowed = calibration_of(like).holding(calibration.is_labels, calibration.is_grey).without_windows()
    # Any volume can serve as a grid, so the name of its only channel says nothing of another volume.
    if calibration.channels or len(borrowed.channels) == 1:
        borrowed = borrowed.with_channels(shared_channels([calibration], borrowed))
    # Another length in space may mean other voxels, as after binning, whose spacing would be wrong.
    is_same_grid = volume.ndim == like.ndim and all(
        volume.shape[k] == like.shape[k] for k in borrowed.spatial
    )
    if volume.ndim != like.ndim or (spacing is None and not is_same_grid):
        raise ValueError(
            f"like has the shape {like.shape} and x has {volume.shape}, so their voxels may differ; slice "
            "like as x was sliced, or give the axes, spacing and origin of x"
        )
    calibration = borrowed.overridden(axes, spacing, units, origin)
    if origin is None and not is_same_grid:
        calibration = _starting_with(borrowed, calibration)
    return Volume(volume._node, calibration)


def _starting_with(old: Calibration, new: Calibration) -> Calibration:
    """Return the `new` calibration with the `old` origin, for other voxels of the same scene.

    Only a corrected spacing moves an origin.
    """

    def kept(a: Axis, b: Axis) -> Axis:
        if a.is_batch != b.is_batch or (a.is_batch and a.name != b.name):
            return b
        factor = ratio(a.unit, b.unit) if a.unit and b.unit else 1
        return b._replace(origin=float(exact(a.origin) * factor))

    return replace(new, axes=tuple(map(kept, old.axes, new.axes)))
