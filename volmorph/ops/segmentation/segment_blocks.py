"""A user's instance segmenter on a volume of any size."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import DTypeLike

from volmorph.calibration import CHANNEL, SAMPLE, Calibration
from volmorph.graph.nodes.nodes import InMemory, Node, Sliced, chunks_of
from volmorph.graph.passes.deferred import Deferred
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.sinks import Grid
from volmorph.graph.passes.stitches.tree_stitch import Answers, TreeSurvey
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import DType, on_gpu
from volmorph.kernels.core.devices import to_gpu, to_host
from volmorph.ops.core import gives, own_function, takes
from volmorph.ops.core.arguments import check_axes, flag, is_lazy, real_number, whole_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import like
from volmorph.ops.core.own_function import OwnFunction, are_several, by_axis, on_inputs, whole_voxels
from volmorph.ops.core.physical_units import axis_numbers
from volmorph.ops.labels.label import check_connectivity
from volmorph.ops.labels.numbering import dtype_for, largest_label
from volmorph.ops.segmentation.join_instances import COMPARING_BYTES, Joining, Painted
from volmorph.ops.segmentation.segmenting import EXTRA_BYTES, Segmenter, Segmenting, WindowCache
from volmorph.ops.segmentation.window_files import WindowGrid
from volmorph.tensors import numpy_dtype
from volmorph.volume import Volume, calibration_of, node_of, shared_calibration
from volmorph.warning import warn
from volmorph.windows import Reach, Shape

_MOST_VOXELS = 2**30
"""Of one window, so that 32 bits can count the runs of two."""


def _by_brightness(window: Any) -> Any:
    return window >> 14


@operator(gives.LABELS, {"func": _by_brightness, "block": 8, "halo": 2}, adapts_itself=True)
def segment_blocks(
    func: Annotated[Callable[..., Any], own_function.Function()],
    x: takes.Grey,
    block: int | str | Sequence[int | str],
    halo: int | str | Sequence[int | str],
    *,
    min_overlap: float = 0.5,
    key: own_function.Key = None,
    setup: Annotated[Callable[[], Any] | None, own_function.Function()] = None,
    axes: takes.Axes = None,
    channel_axis: int | str | None = None,
    position: own_function.Position = False,
    dtype: DTypeLike = "int32",
) -> Any:
    """Run an instance segmenter once on each window of a fixed grid, and join what it finds into objects.

    A window is a block with its halo, cut off at the edges of the volume. Each voxel takes the instance that
    the window of its own block gave it. Instances of neighbouring windows become one object if they agree
    where both windows reach, and objects are numbered from 1 by their first voxel in C order. The result
    depends on `block` and `halo`, even for an array in memory, but never on memory, chunks or workers.

    On lazy input `func` first runs when the result is computed, and what it found then lies in scratch.

    {parameters}
    func : callable
        From a window of each input to an array with an integer id for each voxel, and 0 for the background.
        It gets its own NumPy copies, and may be called from several threads at once.
    x : array, or a tuple of arrays of one shape
        NumPy, CuPy, dask, zarr or `Volume`.
    block : int or str, or one for each of `axes`
        The side of a block, in voxels or as a length such as ``"50um"``, which is rounded up.
    halo : int or str, or one for each of `axes`
        How far a window reaches beyond its block. The width of the largest object is a good choice.
    min_overlap : float
        The least intersection over union at which two instances are joined, above 0 and at most 1.
    setup : callable, optional
        It is called without arguments, once in each process that runs `func`, as to load a model. `func`
        gets what it returns as its first argument.
    axes : sequence of int, optional
        The axes that `func` sees; it is called for each entry of the others, and no object spans two. By
        default all but a `Volume`'s time and channels. Its axes may be named, as in ``"yx"``.
    channel_axis : int or str, optional
        An axis that `func` gets whole, and that the result does not have. Further inputs may lack it.
    dtype : dtype
        The integer type of the labels. If the objects are too many for it, that is an error.

    Raises
    ------
    RuntimeError
        If `func` raises. The message names the block, and the cause is the original error.

    See Also
    --------
    map_windows : Runs a function whose value at a voxel depends only on the voxels near it.
    split_objects : Separates touching objects without a model.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> def cells(window):
    ...     return window // 10
    >>> image = volmorph.asvolume(np.array([70, 71, 72, 0, 30, 31, 32, 33], np.uint8), spacing="0.5um")
    >>> np.asarray(volmorph.segment_blocks(cells, image, block="1um", halo="0.5um")).tolist()
    [1, 1, 1, 0, 2, 2, 2, 2]
    """
    own_function.require_function(func, "func, x, block, halo")
    if setup is not None and not callable(setup):
        raise TypeError(f"setup must be a function that returns the model, not {type(setup).__name__}")
    if not 0 < (least := float(real_number(min_overlap, "min_overlap"))) <= 1:
        raise ValueError(f"min_overlap={min_overlap!r} must be above 0 and at most 1")
    of_labels = _check_dtype(dtype)

    def segmented(inputs: list[Any]) -> Any:
        if is_on_gpu := not is_lazy(inputs[0]) and on_gpu(inputs[0]):  # one download, and not one a window
            inputs = [np.array(to_host(each)) if on_gpu(each) else each for each in inputs]
        channel, channels = _channels(inputs, channel_axis)
        index = (*[slice(None)] * (channel or 0), 0, ...)
        volumes = [each if n is None else each[index] for each, n in zip(inputs, channels, strict=True)]
        own_function.require_one_shape(volumes, "" if channel is None else " besides their channels")
        first = volumes[0]
        calibration = shared_calibration(volumes, first.shape) or calibration_of(first)
        if channel is not None:
            calibration = calibration.with_channels(())  # The labels are of all channels, not of the first.
        along = _axes(axes, (block, halo), calibration, channel)
        own = OwnFunction(func, key, tuple(sorted(along)), flag(position, "position"))
        segmenter = Segmenter(
            own, setup, _grid(first.shape, block, halo, along, calibration), channel, channels
        )

        nodes = tuple(map(node_of, inputs))
        solve = functools.partial(_solved, segmenter, least, of_labels, WindowCache())
        node: Node = Deferred(first.shape, of_labels, node_of(first).chunks, nodes, solve)
        if first.size == 0:
            node = InMemory.of(np.zeros(first.shape, of_labels))
        elif key is not None:
            how = {"func": own.tagged_by, "setup": setup is not None, "channel_axis": channel}
            grid = {"block": segmenter.grid.block, "halo": segmenter.grid.halo}
            node = node.made_by("segment_blocks", x=nodes, min_overlap=least, **grid, **how)
        if isinstance(result := like(volumes, node), Volume):
            return Volume(node, calibration.holding(True).without_windows())
        return to_gpu(result) if is_on_gpu else result

    return on_inputs(segmented, x, are_several(x))


def _check_dtype(dtype: DTypeLike) -> DType:
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        found: DType = np.dtype(numpy_dtype(dtype)).newbyteorder("=")
        if found.kind in "iu":
            return found
    raise TypeError(f"dtype={dtype!r} holds no labels; use an integer type such as 'int32'")


def _channels(inputs: Sequence[Any], channel_axis: Any) -> tuple[int | None, tuple[int | None, ...]]:
    """The number of the axis, and how many channels each input has. Those with the most axes have some."""
    if channel_axis is None:
        return None, (None,) * len(inputs)
    widest = max(inputs, key=lambda each: each.ndim)
    names = calibration_of(widest).names
    if isinstance(channel_axis, str):
        axis = names.index(channel_axis) if channel_axis in names else None
    else:
        axis = whole_number(channel_axis, "channel_axis")
    if axis is None or not -widest.ndim <= axis < widest.ndim:
        raise ValueError(f"channel_axis={channel_axis!r} is no axis of x, which has the axes {names}")
    counts = tuple(each.shape[axis] if each.ndim == widest.ndim else None for each in inputs)
    if 0 in counts:
        raise ValueError(f"x has no channel along channel_axis={channel_axis!r}; give it at least one")
    return axis % widest.ndim, counts


def _axes(axes: Any, lengths: Sequence[Any], calibration: Calibration, channel: int | None) -> Shape:
    """The axes of the result that `func` sees. Numbers are given as those of an input with channels."""
    names, ndim = calibration.names, len(calibration.axes)
    if axes is None:
        spans_all = any(isinstance(each, tuple | list) and len(each) == ndim for each in lengths)
        along = tuple(range(ndim)) if spans_all else calibration.spatial
    elif channel is None:
        along = check_axes(axis_numbers(axes, names), ndim)
    else:
        name = SAMPLE if CHANNEL in names else CHANNEL
        given = check_axes(axis_numbers(axes, (*names[:channel], name, *names[channel:])), ndim + 1)
        if channel in given:
            raise ValueError(f"axes={axes!r} includes channel_axis, which func gets whole; leave it out")
        along = tuple(axis - (axis > channel) for axis in given)
    if not along:
        raise ValueError(f"x has no axis to segment along with axes={axes!r}; give at least one")
    return along


def _grid(shape: Shape, block: Any, halo: Any, along: Shape, calibration: Calibration) -> WindowGrid:
    def lengths(name: str, value: Any, least: int) -> list[int]:
        given = enumerate(by_axis(name, value, along, len(shape), least))
        return [
            min(whole_voxels(name, n, axis, calibration, least), max(shape[axis], 1)) for axis, n in given
        ]

    sides, halos = lengths("block", block, 1), lengths("halo", halo, 0)
    if (voxels := math.prod(map(min, shape, np.add(sides, 2 * np.array(halos)).tolist()))) > _MOST_VOXELS:
        raise ValueError(
            f"block={block!r} and halo={halo!r} make windows of {voxels:,} voxels, but one may have "
            f"{_MOST_VOXELS:,}; use a smaller block"
        )
    if apart := [calibration.names[axis] for axis in along if sides[axis] < shape[axis] and not halos[axis]]:
        warn(
            f"halo={halo!r} is 0 along {', '.join(apart)}, so objects stay cut where blocks meet; give a "
            "halo there, or leave the axis out of axes= if its entries are apart"
        )
    return WindowGrid(shape, tuple(sides), tuple(halos))


def _solved(
    segmenter: Segmenter, min_overlap: float, dtype: DType, cache: WindowCache, run: Run, *inputs: Node
) -> Passes[Node]:
    shape, block = segmenter.grid.shape, segmenter.grid.block
    options: dict[str, Any] = {"reach": segmenter.grid.reach, "grid": Grid.REQUIRED, "block": block}
    volumes = tuple(
        volume
        for node, count in zip(inputs, segmenter.channels, strict=True)
        for volume in ([node] if count is None else _split(node, segmenter.channel_axis))
    )
    files = yield from Segmenting(
        "segmenting",
        volumes,
        segmenter,
        cache,
        extra_bytes=EXTRA_BYTES + sum(volume.dtype.itemsize for volume in volumes),
        runs_on="host",
        note="the memory of func in {}, and the scratch for what it finds, are not counted",
        **options,
    )
    ndim, along = len(shape), segmenter.func.along
    connectivity = check_connectivity(None, ndim, along, len(along))
    joining = Joining(shape, connectivity, dtype, Reach.none(ndim), files=files, min_overlap=min_overlap)
    nothing = InMemory.of(np.broadcast_to(np.False_, shape))
    _, answers = yield from TreeSurvey(
        "joining", (nothing,), joining, extra_bytes=COMPARING_BYTES, runs_on="host", **options
    )
    if isinstance(answers, Answers) and answers.objects > largest_label(dtype):
        raise ValueError(
            f"dtype={dtype} holds labels up to {largest_label(dtype):,}, but there are {answers.objects:,} "
            f"objects; use dtype={dtype_for(answers.objects)}"
        )
    return Painted(shape, dtype, chunks_of(volumes), (), joining, block, answers, cache)


def _split(node: Node, axis: int | None) -> list[Node]:
    """A volume for each channel."""
    assert axis is not None
    whole = tuple(map(range, node.shape))
    return [Sliced.of(node, (*whole[:axis], k, *whole[axis + 1 :])) for k in range(node.shape[axis])]
