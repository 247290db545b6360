"""A user's own function, with the halos of the built-in operators."""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import DTypeLike

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import Block, DType, on_gpu
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_dtype, check_input, is_lazy, per_axis, whole_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run
from volmorph.volume import is_dask_array
from volmorph.windows import Reach


@operator(gives.GREY, {"func": functools.partial(np.gradient, axis=0), "reach": 1})
def map_windows(
    func: Annotated[Callable[[Any], Any], roles.InMemory()],
    x: takes.Grey,
    reach: int | Sequence[int | Sequence[int]],
    *,
    dtype: DTypeLike | None = None,
    wrap: bool = False,
) -> Any:
    """Apply `func` block by block, with halos, so that the result equals ``func(x)``.

    `func` gets a block with its real neighbours, cut off at the edges of the volume, where it applies its
    own border rule. The halo is cropped from what it returns. Input in memory is passed to it whole.

    Parameters
    ----------
    func : callable
        From an array to one of the same shape. It gets its own copy, in NumPy unless `x` holds CuPy arrays.
    x : array
        NumPy, CuPy, dask, zarr or `Volume`.
    reach : int, or for each axis an int or a pair (before, after)
        How far from a voxel `func` reads. If it reflects at the border, give the greater on both sides.
    dtype : dtype, optional
        What to cast the result to. For lazy input without it, `func` is tried at the call on a few ones.
    wrap : bool
        Whether halos go on from the other side of the volume, for a `func` that wraps around.

    Returns
    -------
    array
        Of the kind that the other operators return.

    Examples
    --------
    >>> map_windows(np.gradient, [0, 1, 4, 9], reach=1).tolist()
    [1.0, 2.0, 4.0, 5.0]
    """
    if not callable(func):
        raise TypeError(f"func must be a function, not {type(func).__name__}; the order is (func, x, reach)")
    x, source = check_input(x, "x")
    pairs = [
        [whole_number(n, "reach", 0) for n in per_axis(r, 2, "reach")]
        for r in per_axis(reach, x.ndim, "reach")
    ]
    halo = Reach(tuple(before for before, _ in pairs), tuple(after for _, after in pairs))
    if dtype is not None:
        result = check_dtype(np.dtype(dtype), "the result")
    else:
        result = _probe(func, x, source, halo) if is_lazy(x) else source
    expected = result if dtype is not None or is_lazy(x) else None
    function = functools.partial(_call, func, expected, dtype is not None)
    periodic = tuple(range(x.ndim)) if wrap else ()
    extra_bytes = source.itemsize + 2 * result.itemsize
    stencil = Stencil("map-windows", function, result, halo, periodic, extra_bytes, "host", is_pure=False)
    return run(stencil, [x])


def _probe(func: Callable[[Any], Any], x: Any, dtype: DType, reach: Reach) -> DType:
    shape = [max(min(b + 3 + a, n), 1) for b, n, a in zip(reach.before, x.shape, reach.after, strict=True)]
    sample = np.ones_like(x._meta, dtype, shape=shape) if is_dask_array(x) else np.ones(shape, dtype)
    try:
        with np.errstate(all="ignore"):
            found = func(sample).dtype
    except Exception as error:
        raise ValueError(
            f"func failed on a sample, so its dtype is unknown; pass dtype=. {error!r}"
        ) from error
    return check_dtype(found, "func's result")


def _call(func: Callable[[Any], Any], dtype: DType | None, convert: bool, window: Block) -> Block:
    result: Block = func(window.copy())
    result = result if on_gpu(result) else np.asarray(result)
    if result.shape != window.shape:
        raise ValueError(f"func returned shape {result.shape} for a window of shape {window.shape}")
    if dtype is None:
        return result
    if not convert and result.dtype.newbyteorder("=") != dtype:
        raise TypeError(f"func returned {result.dtype} for a window, but {dtype} for a sample; pass dtype=")
    return result.astype(dtype, copy=False)
