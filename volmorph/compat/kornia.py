"""`kornia.morphology` as of kornia 0.9.2, for tensors and arrays, in two dimensions and in three.

On tensors these are differentiable in the image and in the heights. dask arrays and volumes stay lazy.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import Any, TypeVar

import numpy as np

from volmorph.compat import _arguments as check
from volmorph.compat import _element as define
from volmorph.compat._geodesic import reconstruct
from volmorph.kernels.core.devices import common_gpu
from volmorph.kernels.core.pointwise import cast
from volmorph.ops.core.arguments import real_number, whole_number
from volmorph.tensors import in_stream_of, is_tensor, needs_gradient, plain, to_array, to_tensor, uncompiled
from volmorph.volume import Volume, node_of, shared_calibration

__all__ = ["bottom_hat", "closing", "dilation", "erosion", "gradient", "opening", "reconstruction", "top_hat"]

_F = TypeVar("_F", bound=Callable[..., Any])

_SHARED = """Parameters
----------
tensor : tensor or array
    Floats of shape (B, C, H, W) or (B, C, D, H, W): PyTorch, NumPy, CuPy, dask, zarr or `Volume`.
kernel : tensor or array
    With an axis for each of the image's after the first two. Its non-zero cells are the element.
structuring_element : tensor or array, optional
    A height for each cell of `kernel`.
origin : sequence of int, optional
    The index of the cell that lies on the voxel; by default ``size // 2`` along each axis.
border_type : str
    What lies beyond the edge: "constant", "reflect" (about the last voxel), "replicate", "circular", or
    "geodesic" for nothing, with which an empty window gives -inf in a dilation and inf in an erosion.
border_value : number
    What lies beyond the edge with ``border_type="constant"``.
max_val : number
    kornia's stand-in for infinity. It is checked, and has no effect.
engine : str
    kornia's choice of an algorithm. It is checked, and has no effect.

Returns
-------
tensor or array
    Of the image's kind and shape, and lazy if it is. Its dtype is the image's, widened by that of the
    heights, or without them by that of the kernel, if those are floats. The gradient of a voxel goes to the
    one that won its window; among equals, to the first position in Fortran order."""


def _described(function: _F) -> _F:
    """Put the sections that all filters share into a docstring, before its See Also."""
    function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("See Also", f"{_SHARED}\n\nSee Also")
    return function


@_described
def dilation(
    tensor: Any,
    kernel: Any,
    structuring_element: Any = None,
    origin: Sequence[int] | None = None,
    border_type: str = "geodesic",
    border_value: float = 0.0,
    max_val: float = 1e4,
    engine: str = "auto",
) -> Any:
    """Dilate an image: each voxel takes the greatest value under the kernel.

    That is the greatest of ``tensor[i - d] + structuring_element[d]`` over the kernel's offsets ``d``.

    See Also
    --------
    erosion : Takes the least value.
    volmorph.grey_dilation : Follows SciPy's conventions, for any dtype and any number of axes.

    Examples
    --------
    >>> import numpy as np
    >>> from volmorph.compat import kornia
    >>> image = np.array([[[[1, 1, 5, 1, 1, 3, 3, 0, 3]]]], np.float32)
    >>> kornia.dilation(image, np.ones((1, 3), np.float32)).ravel().tolist()
    [1.0, 5.0, 5.0, 5.0, 3.0, 3.0, 3.0, 3.0, 3.0]
    """
    options = origin, border_type, border_value, max_val, engine
    return _apply(define.DILATION, tensor, kernel, structuring_element, *options)


@_described
def erosion(
    tensor: Any,
    kernel: Any,
    structuring_element: Any = None,
    origin: Sequence[int] | None = None,
    border_type: str = "geodesic",
    border_value: float = 0.0,
    max_val: float = 1e4,
    engine: str = "auto",
) -> Any:
    """Erode an image: each voxel takes the least value under the kernel.

    That is the least of ``tensor[i + d] - structuring_element[d]`` over the kernel's offsets ``d``.

    See Also
    --------
    dilation : Takes the greatest value.
    volmorph.grey_erosion : Follows SciPy's conventions, for any dtype and any number of axes.

    Examples
    --------
    >>> import numpy as np
    >>> from volmorph.compat import kornia
    >>> image = np.array([[[[1, 1, 5, 1, 1, 3, 3, 0, 3]]]], np.float32)
    >>> kornia.erosion(image, np.ones((1, 3), np.float32)).ravel().tolist()
    [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0]
    """
    options = origin, border_type, border_value, max_val, engine
    return _apply(define.EROSION, tensor, kernel, structuring_element, *options)


@_described
def opening(
    tensor: Any,
    kernel: Any,
    structuring_element: Any = None,
    origin: Sequence[int] | None = None,
    border_type: str = "geodesic",
    border_value: float = 0.0,
    max_val: float = 1e4,
    engine: str = "auto",
) -> Any:
    """Remove the bright details that the kernel does not fit in.

    It is an erosion, followed by a dilation.

    See Also
    --------
    top_hat : Gives what it removes.
    volmorph.grey_opening : Follows SciPy's conventions, for any dtype and any number of axes.

    Examples
    --------
    >>> import numpy as np
    >>> from volmorph.compat import kornia
    >>> image = np.array([[[[1, 1, 5, 1, 1, 3, 3, 0, 3]]]], np.float32)
    >>> kornia.opening(image, np.ones((1, 3), np.float32)).ravel().tolist()
    [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0]
    """
    options = origin, border_type, border_value, max_val, engine
    return _apply(define.OPENING, tensor, kernel, structuring_element, *options)


@_described
def closing(
    tensor: Any,
    kernel: Any,
    structuring_element: Any = None,
    origin: Sequence[int] | None = None,
    border_type: str = "geodesic",
    border_value: float = 0.0,
    max_val: float = 1e4,
    engine: str = "auto",
) -> Any:
    """Fill the dark details that the kernel does not fit in.

    It is a dilation, followed by an erosion.

    See Also
    --------
    bottom_hat : Gives what it adds.
    volmorph.grey_closing : Follows SciPy's conventions, for any dtype and any number of axes.

    Examples
    --------
    >>> import numpy as np
    >>> from volmorph.compat import kornia
    >>> image = np.array([[[[1, 1, 5, 1, 1, 3, 3, 0, 3]]]], np.float32)
    >>> kornia.closing(image, np.ones((1, 3), np.float32)).ravel().tolist()
    [1.0, 1.0, 5.0, 3.0, 3.0, 3.0, 3.0, 3.0, 3.0]
    """
    options = origin, border_type, border_value, max_val, engine
    return _apply(define.CLOSING, tensor, kernel, structuring_element, *options)


@_described
def gradient(
    tensor: Any,
    kernel: Any,
    structuring_element: Any = None,
    origin: Sequence[int] | None = None,
    border_type: str = "geodesic",
    border_value: float = 0.0,
    max_val: float = 1e4,
    engine: str = "auto",
) -> Any:
    """Bring out the edges of an image.

    It is the dilation minus the erosion.

    See Also
    --------
    dilation : Gives the first term.
    volmorph.morphological_gradient : Follows SciPy's conventions, for any dtype and any number of axes.

    Examples
    --------
    >>> import numpy as np
    >>> from volmorph.compat import kornia
    >>> image = np.array([[[[1, 1, 5, 1, 1, 3, 3, 0, 3]]]], np.float32)
    >>> kornia.gradient(image, np.ones((1, 3), np.float32)).ravel().tolist()
    [0.0, 4.0, 4.0, 4.0, 2.0, 2.0, 3.0, 3.0, 3.0]
    """
    options = origin, border_type, border_value, max_val, engine
    return _apply(define.GRADIENT, tensor, kernel, structuring_element, *options)


@_described
def top_hat(
    tensor: Any,
    kernel: Any,
    structuring_element: Any = None,
    origin: Sequence[int] | None = None,
    border_type: str = "geodesic",
    border_value: float = 0.0,
    max_val: float = 1e4,
    engine: str = "auto",
) -> Any:
    """Keep the small bright details of an image, without their background.

    It is the image minus its opening.

    See Also
    --------
    bottom_hat : Keeps the dark details.
    volmorph.white_tophat : Follows SciPy's conventions, for any dtype and any number of axes.

    Examples
    --------
    >>> import numpy as np
    >>> from volmorph.compat import kornia
    >>> image = np.array([[[[1, 1, 5, 1, 1, 3, 3, 0, 3]]]], np.float32)
    >>> kornia.top_hat(image, np.ones((1, 3), np.float32)).ravel().tolist()
    [0.0, 0.0, 4.0, 0.0, 0.0, 2.0, 2.0, 0.0, 3.0]
    """
    options = origin, border_type, border_value, max_val, engine
    return _apply(define.TOP_HAT, tensor, kernel, structuring_element, *options)


@_described
def bottom_hat(
    tensor: Any,
    kernel: Any,
    structuring_element: Any = None,
    origin: Sequence[int] | None = None,
    border_type: str = "geodesic",
    border_value: float = 0.0,
    max_val: float = 1e4,
    engine: str = "auto",
) -> Any:
    """Keep the small dark details of an image, without their background.

    It is the closing minus the image.

    See Also
    --------
    top_hat : Keeps the bright details.
    volmorph.black_tophat : Follows SciPy's conventions, for any dtype and any number of axes.

    Examples
    --------
    >>> import numpy as np
    >>> from volmorph.compat import kornia
    >>> image = np.array([[[[1, 1, 5, 1, 1, 3, 3, 0, 3]]]], np.float32)
    >>> kornia.bottom_hat(image, np.ones((1, 3), np.float32)).ravel().tolist()
    [0.0, 0.0, 0.0, 2.0, 2.0, 0.0, 0.0, 3.0, 0.0]
    """
    options = origin, border_type, border_value, max_val, engine
    return _apply(define.BOTTOM_HAT, tensor, kernel, structuring_element, *options)


@uncompiled
def reconstruction(
    seed: Any,
    mask: Any,
    kernel: Any = None,
    method: str = "dilation",
    num_iters: int | None = None,
    check_every: int = 4,
    engine: str = "auto",
) -> Any:
    """Spread the seed by the kernel's offsets, as far as the mask lets it.

    Parameters
    ----------
    seed, mask : tensor or array
        Floats of one shape, (B, C, H, W) or (B, C, D, H, W). A seed beyond the mask is clipped to it.
    kernel : tensor or array, optional
        With odd sides; its centre always counts. By default all neighbours.
    method : "dilation" or "erosion"
        Whether high values spread under the mask, or low values over it.
    num_iters : int, optional
        The number of steps. By default there is no limit, and NaN is a `ValueError`.
    check_every : int
        How often kornia looks for the end. It is checked, and has no effect.
    engine : str
        kornia's choice of an algorithm. It is checked, and has no effect.

    Returns
    -------
    tensor or array
        Of the seed's kind, and lazy if it is, in the common dtype of seed and mask. The gradient of a voxel
        goes to the one voxel of either whose value it has; its own mask and then its own seed come first
        among equals.

    See Also
    --------
    volmorph.reconstruction : Follows scikit-image's conventions, for any dtype and any number of axes.

    References
    ----------
    Vincent, "Morphological grayscale reconstruction in image analysis: applications and efficient
    algorithms", 1993.

    Examples
    --------
    >>> import numpy as np
    >>> from volmorph.compat import kornia
    >>> seed, mask = np.array([[0, 4, 0, 0, 0], [3, 5, 2, 9, 1]], np.float32).reshape(2, 1, 1, 1, 5)
    >>> kornia.reconstruction(seed, mask).ravel().tolist()
    [3.0, 4.0, 2.0, 2.0, 1.0]
    """
    wrong_type, wrong_value = (
        check.error_class("TypeCheckError", TypeError),
        check.error_class("ValueCheckError", ValueError),
    )
    wrong_shape = check.error_class("ShapeError", ValueError)
    seed = check.check_image(seed, "seed", wrong_type, wrong_shape)
    mask = check.check_image(mask, "mask", wrong_type, wrong_shape)
    if is_tensor(seed) != is_tensor(mask):
        raise wrong_type("only one of seed and mask is a tensor; pass two tensors or two arrays")
    if seed.shape != mask.shape:
        raise wrong_shape(
            f"seed has shape {tuple(seed.shape)}, but mask has shape {tuple(mask.shape)}; give them one shape"
        )
    if is_tensor(seed) and seed.device != mask.device:
        raise RuntimeError(f"seed is on {seed.device}, but mask is on {mask.device}; move them to one device")
    common_gpu({"seed": seed, "mask": mask})
    if not isinstance(method, str) or method not in ("dilation", "erosion"):
        raise wrong_value(f"method={method!r} is unknown; use 'dilation' or 'erosion'")
    if not isinstance(engine, str) or engine not in check.ENGINES[:-1]:
        raise wrong_value(f"engine={engine!r} is not one for reconstruction; use 'auto', 'unfold' or 'shift'")
    times = None if num_iters is None else whole_number(plain(num_iters, "num_iters"), "num_iters")
    if times is not None and times < 0:
        raise wrong_value(f"num_iters must be None or at least 0, not {num_iters}")
    if whole_number(check_every, "check_every") < 1:
        raise wrong_value(f"check_every must be at least 1, not {check_every}")
    kernel = np.ones((3,) * (seed.ndim - 2)) if kernel is None else kernel
    cells = check.check_kernel(check.check_array(kernel, "kernel", wrong_type), seed.ndim, wrong_shape)
    if not all(n % 2 for n in cells.shape):
        raise wrong_value(f"kernel has shape {cells.shape}; give it odd sides, so that it has a centre")
    cells[tuple(n // 2 for n in cells.shape)] = True
    if is_tensor(seed):
        from volmorph.compat._autograd import reconstruct_tensors

        return reconstruct_tensors(seed, mask, cells, method == "erosion", times)
    # Here the first two axes are the batch, whatever a volume calls them.
    start, bound = (Volume(node_of(x)) if isinstance(x, Volume) else x for x in (seed, mask))
    result = reconstruct(start, bound, cells, method == "erosion", times)
    return _calibrated(result, "reconstruction", (cells, method, times), seed, mask)


@uncompiled
def _apply(
    operator: define.Operator,
    x: Any,
    kernel: Any,
    heights: Any,
    origin: Any,
    border_type: Any,
    border_value: Any,
    max_val: Any,
    engine: Any,
) -> Any:
    x, kernel = check.check_image(x, "tensor"), check.check_array(kernel, "kernel")
    mask = check.check_kernel(kernel, x.ndim)
    if heights is not None:
        heights = check.check_array(heights, "structuring_element")
        if tuple(heights.shape) != mask.shape:
            raise ValueError(
                f"structuring_element has shape {tuple(heights.shape)}; give it the kernel's, {mask.shape}"
            )
    element = check.element_for(x, mask, origin, border_type, border_value)
    real_number(plain(max_val, "max_val"), "max_val")
    if not isinstance(engine, str) or engine not in check.ENGINES:
        raise NotImplementedError(f"engine={engine!r} is unknown; use one of {', '.join(check.ENGINES)}")
    name = check.promoted_dtype(x, kernel if heights is None else heights)
    if needs_gradient(x) or needs_gradient(heights) or check.dtype_name(x) == "bfloat16":
        if not is_tensor(x):
            raise ValueError(
                "structuring_element requires a gradient, which an array cannot carry; "
                "pass the image as a tensor, or structuring_element.detach()"
            )
        from volmorph.compat._autograd import OnTensors

        return operator.function(OnTensors(element, heights, name), x)
    dtype = np.dtype(name)
    host_heights = None if heights is None else cast(check.on_host(heights, "structuring_element"), dtype)
    stages = define.OnBlocks(element.footprint(host_heights), element.mode, element.value, dtype)
    if not is_tensor(x):
        if not isinstance(result := stages.apply(operator, x), Volume):
            return result
        options = astuple(element), host_heights if host_heights is None else host_heights.copy(), dtype
        return _calibrated(result, operator.function.__name__.lstrip("_"), options, x)
    with in_stream_of(x):
        return to_tensor(stages.apply(operator, to_array(x, "tensor")))


def _calibrated(result: Any, name: str, options: Any, *inputs: Any) -> Any:
    """A `Volume` gets the calibration of its inputs, and the lineage from which its key is made."""
    if not isinstance(result, Volume):
        return result
    node = node_of(result).made_by(f"kornia.{name}", inputs=list(map(node_of, inputs)), options=options)
    return Volume(node, shared_calibration(inputs, result.shape))
