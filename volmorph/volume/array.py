"""`Volume`, a lazy array that can produce any window of itself, and other arrays as its inputs."""

import functools
import math
import os
import sys
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from volmorph.calibration import Calibration, Holds
from volmorph.channels import Channel, in_dtype
from volmorph.graph.dask_arrays.to_dask import as_dask
from volmorph.graph.memory.available import memory_limit
from volmorph.graph.nodes.nodes import Foreign, InMemory, Node, Sliced, Stored, flat_state
from volmorph.graph.nodes.pointwise import pointwise
from volmorph.graph.passes.loop import complete
from volmorph.graph.passes.summaries import Gather
from volmorph.graph.planning.block_shape import default_chunks
from volmorph.indexing import as_index, resolve_index
from volmorph.kernels.core.blocks import DType, on_gpu
from volmorph.kernels.core.devices import gpu, wait_for
from volmorph.kernels.core.pointwise import apply_ufunc, cast
from volmorph.storage import Source, is_zarr_array, zarr_source
from volmorph.storage.base.dtypes import SUPPORTED, is_supported
from volmorph.storage.formats.sliceable import SliceableSource
from volmorph.tensors import is_tensor, without_gradient
from volmorph.units import in_bytes
from volmorph.volume import numpy_functions
from volmorph.volume.channel_choice import channel_index
from volmorph.volume.coordinates import calibration_from, data_array, is_chunked_data_array, is_data_array
from volmorph.volume.describing import as_html, facts
from volmorph.volume.kinds import after_ufunc, value_operands
from volmorph.volume.pairing import paired
from volmorph.volume.reduction_methods import ReductionMethods
from volmorph.windows import Shape


class Volume(NDArrayOperatorsMixin, ReductionMethods):
    """A lazy N-D array, from `volmorph.open`, `volmorph.asvolume` or an operator on a volume.

    Slicing, arithmetic, comparisons, NumPy's ufuncs, such functions of NumPy's as `where`, `stack` and
    `pad`, and volmorph's operators all give another `Volume` and read nothing. `numpy.asarray`,
    `volmorph.save` and `persist` compute it, with one task for each block of the whole chain. For anything
    else, use the dask array `data`, and come back with ``asvolume(result, like=volume)``.
    """

    _is_grey = False
    """Whether a volume without a calibration is grey. Giving it one would fix the names of its axes."""

    def __init__(self, node: Node, calibration: Calibration | None = None) -> None:
        if not isinstance(node, Node):
            raise TypeError("a Volume comes from volmorph.open(path) or volmorph.asvolume(array)")
        self._node, self._calibration = node, calibration and calibration.fitted(node.shape)

    @property
    def shape(self) -> Shape:
        """The number of voxels along each axis."""
        return self._node.shape

    @property
    def dtype(self) -> DType:
        """The type of its values, always in native byte order."""
        return self._node.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of voxels."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that its voxels would take in memory."""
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
        """The distance from one voxel to the next along each axis, in `units`; 1 where it is not known."""
        return calibration_of(self).spacing

    @property
    def units(self) -> tuple[str | None, ...]:
        """The unit of each axis, such as "micrometer", or None. All lengths have the same one."""
        return calibration_of(self).units

    @property
    def origin(self) -> tuple[float, ...]:
        """The position of the centre of the first voxel, in `units`."""
        return calibration_of(self).origin

    @property
    def directions(self) -> tuple[int, ...]:
        """The direction of each axis: 1, or -1 if positions fall as the index rises.

        Voxel `i` lies at `origin + direction * spacing * i`.
        """
        return tuple(axis.direction for axis in calibration_of(self).axes)

    @property
    def channels(self) -> tuple[Channel, ...]:
        """The name, colour and display window of each entry along the axis "c"; empty if none is known.

        A volume without that axis has at most one record, such as that of the channel that it was made from.
        """
        return calibration_of(self).channels

    @property
    def holds(self) -> Holds:
        """What its values are: "grey", which may be averaged, or "labels", which may not.

        It is None if that is not known, and for a mask. Operators set it for their results, and `open` and
        `asvolume` take it as an argument.
        """
        return None if self.dtype == bool else calibration_of(self).holds

    @functools.cached_property
    def data(self) -> Any:
        """The volume as a dask array, with one task for each chunk."""
        node = self._node
        return node.array.astype(self.dtype) if isinstance(node, Foreign) else as_dask(node)

    @property
    def T(self) -> "Volume":
        """The volume with its axes in reverse order."""
        return self.transpose()

    def channel(self, which: str | int) -> "Volume":
        """Choose one channel by its name or its number. The result is lazy, and lacks the axis "c".

        See Also
        --------
        channels : The names that there are.

        Examples
        --------
        >>> import numpy as np, volmorph
        >>> scan = volmorph.asvolume(np.zeros((2, 4, 4)), axes="cyx", channels=["DAPI", "GFP"])
        >>> scan.channel("GFP").axes
        ('y', 'x')
        """
        index = channel_index(which, calibration_of(self), self.shape)
        return self[index] if index else self

    def astype(self, dtype: DTypeLike) -> "Volume":
        """Convert the values lazily, as in NumPy. Floats beyond an integer's range saturate; NaN gives 0."""
        dtype = np.dtype(dtype).newbyteorder("=")
        node = pointwise("astype", functools.partial(cast, dtype=dtype), dtype, [self._node])
        node = node.made_by("astype", x=self._node)
        if (calibration := self._calibration) is None:
            return marked(Volume(node), self.holds)
        calibration = calibration.with_channels(in_dtype(calibration.channels, dtype))
        return Volume(
            node,
            calibration
            if dtype.kind in "iu"
            else calibration.holding(False, calibration.is_grey and dtype.kind == "f"),
        )

    def clip(self, min: Any = None, max: Any = None) -> "Volume":
        """Limit the values, as `numpy.clip` does. Each bound is a number, an array or None."""
        return self._through(np.clip, min, max)

    def round(self, decimals: int = 0) -> "Volume":
        """Round to so many decimals, as `numpy.round` does."""
        return self._through(np.round, decimals)

    def transpose(self, *axes: Any) -> "Volume":
        """Reorder the axes, given by number or by name as in ``transpose("xyz")``. Each keeps its scale."""
        return self._through(np.transpose, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int | str, axis2: int | str) -> "Volume":
        """Exchange two axes, given by number or by name."""
        return self._through(np.swapaxes, axis1, axis2)

    def squeeze(self, axis: int | str | Sequence[int | str] | None = None) -> "Volume":
        """Drop these axes of length 1, or all such axes."""
        return self._through(np.squeeze, axis)

    def persist(self) -> "Volume":
        """Compute the volume now into scratch, and return one that reads it from there.

        Without this, each look at the result of a global operator repeats its passes. The files lie in the
        setting `scratch` or else the temporary folder, until nothing reads them or Python exits.
        """
        from volmorph.volume.persisting import persisted  # jobs are slow to import

        return marked(Volume(persisted(self._node, self.chunks), self._calibration), self.holds)

    def to_xarray(self) -> Any:
        """Return a lazy `xarray.DataArray` of `data`, with the axes as dimensions and the positions as
        coordinates. `volmorph.asvolume` goes back. It needs xarray."""
        return data_array(self.data, calibration_of(self))

    def __getstate__(self) -> dict[str, Any]:
        return flat_state(
            self._node, {"_node": self._node, "_calibration": self._calibration, "_is_grey": self._is_grey}
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a volume without axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError("the truth of a volume is ambiguous; use volume.any() or volume.all()")
        return bool(np.asarray(self).item())

    def __int__(self) -> int:
        return int(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __repr__(self) -> str:
        return f"Volume(shape={self.shape}, dtype={self.dtype}, chunks={self.chunks})"

    def _repr_html_(self) -> str:
        return as_html(facts_of(self))

    def __getitem__(self, index: Any) -> "Volume":
        entries = resolve_index(index, self.shape)
        node = Sliced.of(self._node, entries).made_by("slice", x=self._node, index=entries)
        # A dask array is copied whole before it is read, so dask itself takes a small part of one.
        if isinstance(self._node, Foreign) and 2 * math.prod(node.shape) <= self.size:
            node = Foreign.of(self._node.array[tuple(map(as_index, entries))])
        result = Volume(node, self._calibration and self._calibration.sliced(entries))
        return marked(result, "grey") if self._is_grey else result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Volume is not in memory, so it cannot become an array without a copy")
        converted = 0 if dtype is None or dtype == self.dtype else self.size * np.dtype(dtype).itemsize
        if (needed := self.nbytes + converted) > memory_limit():
            raise MemoryError(
                f"a volume of shape {self.shape} needs {in_bytes(needed)} as a NumPy array, but there are "
                f"only {in_bytes(memory_limit())} of memory; write it with volmorph.save(volume, path), load "
                "a part such as numpy.asarray(volume[0]), or pass the volume itself to volmorph's operators"
            )
        return np.asarray(complete(iter(Gather("computing", (self._node,)))), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.signature or ufunc.nout != 1 or options:
            raise TypeError(
                f"a Volume takes only plain elementwise calls of {ufunc.__name__}; "
                "use the dask array volume.data, or numpy.asarray(volume)"
            )
        if any(map(is_dask_array, inputs)):
            return ufunc(*map(_as_dask, inputs))
        inputs = tuple(as_array(x) if is_chunked_data_array(x) else x for x in inputs)
        scalars = {k: x for k, x in enumerate(inputs) if np.isscalar(x)}
        nodes = [node_of(x) for k, x in enumerate(inputs) if k not in scalars]
        # NumPy itself settles the dtype, and refuses what it would refuse on arrays.
        dtypes = iter(node.dtype for node in nodes)
        samples = [scalars[k] if k in scalars else np.empty(0, next(dtypes)) for k in range(ufunc.nin)]
        function = functools.partial(apply_ufunc, ufunc)
        node = pointwise(ufunc.__name__, function, function(*samples).dtype, nodes, scalars)
        node = node.made_by("ufunc", ufunc=ufunc, scalars=scalars, arrays=nodes)
        kinds = (x.holds if isinstance(x, Volume) else None for k, x in enumerate(inputs) if k not in scalars)
        holds = after_ufunc(ufunc, list(zip((each.dtype for each in nodes), kinds, strict=True)), node.dtype)
        return marked(Volume(node, shared_calibration(inputs, node.shape)), holds)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in numpy_functions.NUMPYS_OWN:
            return function.__wrapped__(*args, **kwargs)
        own = numpy_functions.implementation(function)
        if any(issubclass(kind, _dask_array_type()) for kind in types) and function is not np.array_equal:
            return function(*map(_as_dask, args), **{name: _as_dask(x) for name, x in kwargs.items()})
        result = own(*args, **kwargs)
        kinds = {x.holds for x in value_operands(function, args, kwargs) if isinstance(x, Volume)}
        return marked(result, "grey") if isinstance(result, Volume) and kinds == {"grey"} else result

    def to_dask_array(self) -> Any:
        """Return `data`. This is the name that `dask.array.asarray` looks for."""
        return self.data

    def _through(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> "Volume":
        result: Volume = function(self, *args, **kwargs)
        return result

    def _item(self) -> Any:
        if self.size != 1:
            raise TypeError(f"a volume of shape {self.shape} is not one number")
        return np.asarray(self).item()


# A volume never changes, so `v += 1` makes a new one.
for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():  # noqa: SIM905
    setattr(Volume, f"__i{_name}__", getattr(Volume, f"__{_name}__"))


def is_dask_array(x: object) -> bool:
    return isinstance(x, _dask_array_type())


def _dask_array_type() -> Any:
    """Return dask's array class, or an empty tuple while dask.array is not imported and none can exist."""
    return getattr(sys.modules.get("dask.array"), "Array", ())


def require_known_shape(x: Any, name: str) -> None:
    if any(math.isnan(n) for n in x.shape):
        raise ValueError(f"{name} has chunks of unknown size; call its compute_chunk_sizes() first")


def as_array(x: Any, name: str = "x") -> Any:
    """Return `x` as one of the four kinds that volmorph works on: NumPy, CuPy, dask or `Volume`."""
    if type(x) is np.ndarray or isinstance(x, Volume) or is_dask_array(x):
        return x
    if is_zarr_array(x):
        return _stored(zarr_source(x))
    if is_chunked_data_array(x):
        return wrapped(x, name)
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


def is_volume(x: Any) -> bool:
    """Whether `as_array` gives a `Volume`."""
    return isinstance(x, Volume) or is_zarr_array(x) or is_chunked_data_array(x)


def wrapped(x: Any, name: str) -> Volume:
    """Return any array or reader as a `Volume`, with what it says of its axes. No voxel is read."""
    if is_data_array(x):
        # Asking for the data of an unchunked array in a file would load it.
        is_in_file = x.chunks is None and not getattr(x, "_in_memory", True)
        inner = _stored(SliceableSource(x.variable)) if is_in_file else wrapped(x.data, name)
        return as_stated(inner._node, calibration_from(x))
    if isinstance(x, getattr(sys.modules.get("xarray"), "Dataset", ())):
        names = ", ".join(map(str, typing.cast(Any, x).data_vars))
        raise TypeError(f"{name} is a Dataset; pass one of its arrays: {names}")
    is_known = isinstance(x, np.ndarray | np.generic) or is_volume(x) or is_dask_array(x) or is_tensor(x)
    is_reader = all(hasattr(x, part) for part in ("shape", "dtype", "__getitem__"))
    x = _stored(SliceableSource(x)) if is_reader and not is_known and not on_gpu(x) else as_array(x, name)
    require_known_shape(x, name)
    if not is_supported(x.dtype):
        raise TypeError(
            f"{name} has dtype {x.dtype}; pass an array, or a reader with a shape, a dtype and slicing, "
            f"of {SUPPORTED}"
        )
    return x if isinstance(x, Volume) else Volume(node_of(x))


def node_of(x: Any) -> Node:
    """Return the node that gives the voxels of any array."""
    x = as_array(x)
    if is_dask_array(x):
        return Foreign.of(x)
    if isinstance(x, Volume):
        return x._node
    wait_for(x)  # Tasks read it on streams of their own.
    return InMemory.of(x)


def calibration_of(x: Any) -> Calibration:
    """Return the calibration of any array. One that says nothing of its axes is plain, even if sliced."""
    if not isinstance(x, Volume):
        return Calibration.plain(len(x.shape))
    return x._calibration or Calibration.plain(x.ndim).holding(False, x._is_grey)


def marked(x: Volume, holds: Holds) -> Volume:
    """Return the same voxels, marked as grey values, as labels or as neither. A mask is never grey."""
    is_labels, is_grey = holds == "labels", holds == "grey" and x.dtype != bool
    if x._calibration or is_labels:
        return Volume(x._node, calibration_of(x).holding(is_labels, is_grey))
    result = Volume(x._node)
    result._is_grey = is_grey
    return result


def as_stated(node: Node, stated: Calibration | None) -> Volume:
    """Return a volume with what its file or its array states, which may be only that it is grey."""
    is_just_grey = stated and stated.is_grey and stated.is_plain and not stated.channels
    return marked(Volume(node), "grey") if is_just_grey else Volume(node, stated)


def facts_of(volume: Volume) -> dict[str, str]:
    """Describe a volume for a person to read. Nothing is computed."""
    return facts(volume._node, calibration_of(volume))


def shared_calibration(inputs: Sequence[Any], shape: Shape, is_strict: bool = False) -> Calibration | None:
    """Return the calibration for a result of this shape, from those of the inputs that are volumes.

    Its channels have no display windows, since the result's values may mean anything.
    """
    known = [(x._calibration, x.shape) for x in inputs if isinstance(x, Volume) and x._calibration]
    return paired(known, len(shape), is_strict)


def _as_dask(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_as_dask, x))
    return x.data if isinstance(x, Volume) else x


def _stored(source: Source) -> Volume:
    return as_stated(Stored.of(source), source.calibration)
