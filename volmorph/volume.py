"""`Volume`, a lazy array that can produce any window of itself, and `open`."""

import functools
import html
import math
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from volmorph.calibration import Calibration
from volmorph.graph.dask_arrays.to_dask import as_dask
from volmorph.graph.nodes.nodes import Applied, Foreign, InMemory, Node, Sliced, Stored, flat_state, in_order
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.loop import complete
from volmorph.graph.passes.summaries import Gather
from volmorph.graph.planning.block_shape import default_chunks
from volmorph.indexing import resolve_index
from volmorph.kernels.core.blocks import Block, DType, on_gpu
from volmorph.kernels.core.devices import gpu, wait_for
from volmorph.kernels.core.pointwise import apply_ufunc, cast
from volmorph.storage import Choice, Source, is_zarr_array, open_source, zarr_source
from volmorph.storage.base.dtypes import SUPPORTED, is_supported
from volmorph.storage.formats.tiff.reader import TiffSource
from volmorph.tensors import is_tensor, without_gradient
from volmorph.warning import printable_errors, warn
from volmorph.windows import Shape

_NUMPY_FUNCTIONS = {np.shape, np.ndim, np.size, np.array_equal}
_MOST_USUAL_CHANNELS = 8
"""More are likely slices, which tifffile calls channels unless it is told the axes."""


class Volume(NDArrayOperatorsMixin):
    """A lazy N-D array, from `volmorph.open` or from an operator on a volume or a zarr array.

    Slicing, arithmetic, comparisons, NumPy's ufuncs and volmorph's operators all give another `Volume`
    and read nothing. `numpy.asarray` and `volmorph.save` compute it, with one task for each block of
    the whole chain. For anything else, such as a sum, use the dask array `data`.
    """

    def __init__(self, node: Node, calibration: Calibration | None = None) -> None:
        if not isinstance(node, Node):
            raise TypeError("a Volume comes from volmorph.open(path); operators take arrays as they are")
        self._node, self._calibration = node, calibration

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def dtype(self) -> DType:
        """Always in native byte order."""
        return self._node.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def chunks(self) -> Shape:
        """The chunk shape of the zarr array behind it, or else a near cube. `data` and `save` keep it."""
        return self._node.chunks or default_chunks(self.shape, self.dtype.itemsize)

    @property
    def axes(self) -> tuple[str, ...]:
        """A name for each axis. Operators take "t", "c" and "s" (time, channel, colour) as a batch."""
        return calibration_of(self).names

    @property
    def spacing(self) -> tuple[float, ...]:
        """From one voxel to the next along each axis, in `units`; 1 where it is not known."""
        return calibration_of(self).spacing

    @property
    def units(self) -> tuple[str | None, ...]:
        """For each axis a name such as "micrometer", or None. All lengths have the same one."""
        return calibration_of(self).units

    @property
    def origin(self) -> tuple[float, ...]:
        """Where the centre of the first voxel lies, in `units`."""
        return calibration_of(self).origin

    @property
    def directions(self) -> tuple[int, ...]:
        """For each axis 1, or -1 if positions fall: voxel `i` lies at `origin + direction * spacing * i`."""
        return tuple(axis.direction for axis in calibration_of(self).axes)

    @functools.cached_property
    def data(self) -> Any:
        """The volume as a dask array, with one task for each chunk."""
        return as_dask(self._node)

    def astype(self, dtype: DTypeLike) -> "Volume":
        """As in NumPy, but floats beyond an integer's range saturate and NaN becomes 0."""
        dtype = np.dtype(dtype).newbyteorder("=")
        node = _pointwise("astype", functools.partial(cast, dtype=dtype), dtype, [self._node])
        node = node.made_by("astype", x=self._node)
        if self._calibration is None or dtype.kind in "iu":
            return Volume(node, self._calibration)
        return Volume(node, self._calibration.holding(False))

    def __getstate__(self) -> dict[str, Any]:
        return flat_state(self._node, {"_node": self._node, "_calibration": self._calibration})

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a volume without axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError("the truth of a volume is ambiguous; use volume.data.any() or volume.data.all()")
        return bool(np.asarray(self).item())

    def __int__(self) -> int:
        return int(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __repr__(self) -> str:
        return f"Volume(shape={self.shape}, dtype={self.dtype}, chunks={self.chunks})"

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = "".join(
            f"<tr>{cell('th', html.escape(name))}{cell('td', html.escape(value))}</tr>"
            for name, value in facts_of(self).items()
        )
        # The classes keep a notebook from setting text between dollar signs as mathematics.
        return f'<table class="tex2jax_ignore mathjax_ignore"><caption>Volume</caption>{rows}</table>'

    def __getitem__(self, index: Any) -> "Volume":
        entries = resolve_index(index, self.shape)
        node = Sliced.of(self._node, entries).made_by("slice", x=self._node, index=entries)
        return Volume(node, self._calibration and self._calibration.sliced(entries))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Volume is not in memory, so it cannot become an array without a copy")
        return np.asarray(complete(iter(Gather("computing", (self._node,)))), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.signature or ufunc.nout != 1 or options:
            raise TypeError(
                f"a Volume takes only plain elementwise calls of {ufunc.__name__}; "
                "use the dask array volume.data, or numpy.asarray(volume)"
            )
        if any(map(is_dask_array, inputs)):
            return ufunc(*(x.data if isinstance(x, Volume) else x for x in inputs))
        scalars = {k: x for k, x in enumerate(inputs) if np.isscalar(x)}
        nodes = [node_of(x) for k, x in enumerate(inputs) if k not in scalars]
        function = functools.partial(_call_ufunc, ufunc, scalars)
        # NumPy itself settles the dtype, and refuses what it would refuse on arrays.
        node = _pointwise(
            ufunc.__name__, function, function(*(np.empty(0, n.dtype) for n in nodes)).dtype, nodes
        )
        node = node.made_by("ufunc", ufunc=ufunc, scalars=scalars, arrays=nodes)
        return Volume(node, shared_calibration(inputs, node.shape))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        # Left to itself, NumPy would load a terabyte for `clip` or `mean` without a word.
        if function not in _NUMPY_FUNCTIONS:
            raise TypeError(
                f"numpy.{function.__name__} would load the whole volume; "
                "use the dask array volume.data, or numpy.asarray(volume)"
            )
        return function.__wrapped__(*args, **kwargs)

    def to_dask_array(self) -> Any:
        """`data`, by the name that `dask.array.asarray` looks for."""
        return self.data

    def _item(self) -> Any:
        if self.size != 1:
            raise TypeError(f"a volume of shape {self.shape} is not one number")
        return np.asarray(self).item()


# A volume never changes, so `v += 1` makes a new one.
for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():  # noqa: SIM905
    setattr(Volume, f"__i{_name}__", getattr(Volume, f"__{_name}__"))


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
) -> Volume:
    """Open a stored volume. Only metadata is read.

    Parameters
    ----------
    path : path or URL
        Of zarr, OME-Zarr, N5, TIFF, HDF5, NIfTI, Analyze, MRC, NRRD, MetaImage, DICOM, ``.npy`` or raw data,
        or a folder or glob of slices. It may go on inside a container, as in ``scan.h5/exchange/data``.
    array : str, optional
        Which array of a zarr group, an N5 container or an HDF5 file, where there are several.
    series, level : int, optional
        Which image of an OME-Zarr, a TIFF or a folder of DICOM files, and which level of its pyramid; by
        default the finest.
    labels : str, optional
        The name of a label image of an OME-Zarr, to open in place of the image.
    shape, dtype, offset : optional
        Of a raw file: its shape in C order, its dtype with any byte order, and the bytes before the voxels.
    axes : str or sequence of str, optional
        A name for each axis, such as ``"tzyx"``, in place of the file's.
    spacing, origin : number, text or sequence, optional
        In place of the file's: one value for all spatial axes, or one for each of those or of all the axes.
        A value may have its unit, as in ``"1.3um"``.
    units : str or sequence of str, optional
        Of `spacing` and `origin`, such as ``"um"``. It replaces the file's, and converts nothing.
    """
    with printable_errors():
        source = open_source(path, Choice(array, series, level, labels, shape, dtype, offset))
    volume = _stored(source)
    is_suspect = isinstance(source, TiffSource) and volume.axes == ("c", "y", "x")
    if axes is None and is_suspect and len(volume) > _MOST_USUAL_CHANNELS:
        warn(
            f"{path} says that it has {len(volume)} channels and no depth, so operators take each by itself; "
            'pass axes="zyx" (--axes zyx) if they are slices, or "cyx" if they are channels',
        )
    if all(given is None for given in (axes, spacing, units, origin)):
        return volume
    calibration = calibration_of(volume).overridden(axes, spacing, units, origin, source.spare_axes)
    return Volume(volume._node, calibration)


def is_dask_array(x: object) -> bool:
    return "dask.array" in sys.modules and isinstance(x, getattr(sys.modules["dask.array"], "Array", ()))


def require_known_shape(x: Any, name: str) -> None:
    if any(math.isnan(n) for n in x.shape):
        raise ValueError(f"{name} has chunks of unknown size; call its compute_chunk_sizes() first")


def as_array(x: Any, name: str = "x") -> Any:
    """`x` as one of the four kinds that volmorph works on: NumPy, CuPy, dask or `Volume`."""
    if type(x) is np.ndarray or isinstance(x, Volume) or is_dask_array(x):
        return x
    if is_zarr_array(x):
        return _stored(zarr_source(x))
    if isinstance(x, np.ma.MaskedArray) and np.ma.is_masked(x):
        raise TypeError(f"{name} is a masked array; pass its filled() values, and its valid voxels as a mask")
    if isinstance(x, str | os.PathLike):
        raise TypeError(f"{name} is the path {os.fspath(x)!r}; pass volmorph.open(path)")
    if type(x) is tuple and len(x) == 2 and getattr(x[0], "ndim", 0) > 0 and isinstance(x[1], int):
        raise TypeError(
            f"{name} is a pair of an array and a number, as label gives; write `labels, count = label(mask)` "
            "and pass labels, or use volmorph.lazy_label(mask), which gives the labels alone"
        )
    if is_tensor(x):
        return without_gradient(x, name)
    if not on_gpu(x):
        return np.asarray(x)
    with gpu().device_of(x):  # CuPy would copy it to the current GPU.
        return gpu().xp.asarray(x)


def node_of(x: Any) -> Node:
    x = as_array(x)
    if is_dask_array(x):
        return Foreign.of(x)
    if isinstance(x, Volume):
        return x._node
    wait_for(x)  # Tasks read it on streams of their own.
    return InMemory.of(x)


def calibration_of(x: Any) -> Calibration:
    """The calibration of any array. One that says nothing of its axes is plain, however it is sliced."""
    return (x._calibration if isinstance(x, Volume) else None) or Calibration.plain(len(x.shape))


def facts_of(volume: Volume) -> dict[str, str]:
    """Describe a volume for a person to read. Nothing is computed."""
    from rich import filesize

    node, calibration = volume._node, calibration_of(volume)
    facts = {"shape": str(volume.shape), "dtype": str(volume.dtype), "size": filesize.decimal(volume.nbytes)}
    if node.chunks:
        facts["chunks"] = str(node.chunks)
    facts["axes"] = ", ".join(volume.axes)
    facts["spacing"] = calibration.describe_spacing() if calibration.has_scale else "not known"
    if any(volume.origin):
        facts["origin"] = ", ".join(f"{position:.6g}" for position in volume.origin)
    if calibration.reversed_names:
        facts["reversed"] = ", ".join(calibration.reversed_names)
    if calibration.is_labels:
        facts["values"] = "labels"
    if isinstance(node, Stored):
        return facts | node.source.describe()
    places = {str(s.source.place): None for s in in_order(node) if isinstance(s, Stored) and s.source.place}
    return facts | {"computed": "when it is needed" + f", from {', '.join(places)}" * bool(places)}


def shared_calibration(inputs: Sequence[Any], shape: Shape) -> Calibration | None:
    """The calibration for a result of this shape: that of the input with the most axes, and then a scale."""
    known = [(x._calibration, x.shape) for x in inputs if isinstance(x, Volume) and x._calibration]
    if not (known := [(each, lengths) for each, lengths in known if len(lengths) <= len(shape)]):
        return None
    best = max((each for each, _ in known), key=lambda each: (len(each.axes), each.has_scale))
    for each, lengths in known:
        _require_lined_up(each, lengths, best)
        if not each.is_spaced_like(best, lengths):
            warn(
                f"volumes with the spacings ({best.describe_spacing()}) and ({each.describe_spacing()}) are "
                "paired voxel by voxel, and the result has the former; if one is wrong, open it with spacing="
            )
        if opposed := each.opposed(best, lengths):
            warn(
                f"volumes that run different ways along {', '.join(opposed)} are paired voxel by voxel; "
                "if they show one scene, flip one first, as volume[:, ::-1] does along the second axis"
            )
    return best.widened(len(shape)).holding(False)


def _require_lined_up(own: Calibration, shape: Shape, other: Calibration) -> None:
    """Formats order their axes differently, and equal lengths would hide that."""
    if set(own.names) <= set(other.names) and len(own.spatial) == len(other.spatial):
        facing = other.names[len(other.names) - len(shape) :]
        if any(a != b and n > 1 for a, b, n in zip(own.names, facing, shape, strict=True)):
            raise ValueError(
                f"the axes ({', '.join(own.names)}) of one volume do not line up with "
                f"({', '.join(other.names)}) of another; convert both to .ome.zarr, or add a missing axis "
                "with None, as in x[:, None]"
            )


def _stored(source: Source) -> Volume:
    return Volume(Stored.of(source), source.calibration)


def _pointwise(name: str, function: Any, dtype: DType, nodes: list[Node]) -> Node:
    if not is_supported(dtype):
        raise TypeError(f"{name} would give {dtype}; a Volume computes in {SUPPORTED}")
    ndim = max(len(node.shape) for node in nodes)
    return Applied.of(Stencil.pointwise(name, function, dtype, ndim), nodes)


def _call_ufunc(ufunc: np.ufunc, scalars: dict[int, Any], *blocks: Block) -> Block:
    remaining = iter(blocks)
    return apply_ufunc(ufunc, *(scalars[k] if k in scalars else next(remaining) for k in range(ufunc.nin)))
