"""Grey morphology, with the signatures and results of `scipy.ndimage`."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from volmorph.ops.core.arguments import Axes, Element, PerAxis
from volmorph.ops.core.registry import SHARED, operator
from volmorph.ops.morphology import grey_definitions as define

PARAMETERS = SHARED | {
    "size": """int or sequence of int, optional
    The sides of a full box, in the order of `axes`.""",
    "footprint": """array or str, optional
    Its non-zero cells are the element; or a name such as ``"ball:5"``. Outranks `size`.""",
    "structure": """array, optional
    The element's heights. On integers the result is exact, then saturated, where SciPy's wraps.""",
    "mode": """str or sequence of str
    What lies beyond the edge: "reflect", "constant", "nearest", "mirror", "wrap", or "ignore" for
    nothing at all. A full box may have one for each axis.""",
    "cval": """number
    What lies beyond the edge with ``mode="constant"``.""",
}


@operator(**PARAMETERS)
def grey_erosion(
    input: Any,
    size: PerAxis | None = None,
    footprint: Element = None,
    structure: ArrayLike | None = None,
    output: Any = None,
    mode: str | Sequence[str] = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: Axes = None,
) -> Any:
    """The least of ``input[i + d] - structure[d]`` over the offsets `d` of an element.

    {parameters}

    Examples
    --------
    >>> grey_erosion([1, 5, 5, 5, 2], size=3).tolist()
    [1, 1, 5, 2, 2]
    """
    return define.apply(define.EROSION, input, size, footprint, structure, output, mode, cval, origin, axes)


@operator(**PARAMETERS)
def grey_dilation(
    input: Any,
    size: PerAxis | None = None,
    footprint: Element = None,
    structure: ArrayLike | None = None,
    output: Any = None,
    mode: str | Sequence[str] = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: Axes = None,
) -> Any:
    """The greatest of ``input[i - d] + structure[d]`` over the offsets `d` of an element.

    {parameters}

    Examples
    --------
    >>> grey_dilation([1, 1, 5, 1, 1], size=3).tolist()
    [1, 5, 5, 5, 1]
    """
    return define.apply(define.DILATION, input, size, footprint, structure, output, mode, cval, origin, axes)


@operator(**PARAMETERS)
def grey_opening(
    input: Any,
    size: PerAxis | None = None,
    footprint: Element = None,
    structure: ArrayLike | None = None,
    output: Any = None,
    mode: str | Sequence[str] = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: Axes = None,
) -> Any:
    """Erosion, then dilation: removes bright details that the element does not fit in.

    {parameters}

    Examples
    --------
    >>> grey_opening([1, 9, 1, 5, 5, 5], size=3).tolist()
    [1, 1, 1, 5, 5, 5]
    """
    return define.apply(define.OPENING, input, size, footprint, structure, output, mode, cval, origin, axes)


@operator(**PARAMETERS)
def grey_closing(
    input: Any,
    size: PerAxis | None = None,
    footprint: Element = None,
    structure: ArrayLike | None = None,
    output: Any = None,
    mode: str | Sequence[str] = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: Axes = None,
) -> Any:
    """Dilation, then erosion: fills dark details that the element does not fit in.

    {parameters}

    Examples
    --------
    >>> grey_closing([5, 0, 5, 1, 1, 1], size=3).tolist()
    [5, 5, 5, 1, 1, 1]
    """
    return define.apply(define.CLOSING, input, size, footprint, structure, output, mode, cval, origin, axes)


@operator(**PARAMETERS)
def morphological_gradient(
    input: Any,
    size: PerAxis | None = None,
    footprint: Element = None,
    structure: ArrayLike | None = None,
    output: Any = None,
    mode: str | Sequence[str] = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: Axes = None,
) -> Any:
    """The dilation minus the erosion: bright at edges.

    {parameters}

    Examples
    --------
    >>> morphological_gradient([1, 1, 1, 5, 5, 5], size=3).tolist()
    [0, 0, 4, 4, 0, 0]
    """
    return define.apply(define.GRADIENT, input, size, footprint, structure, output, mode, cval, origin, axes)


@operator(**PARAMETERS)
def morphological_laplace(
    input: Any,
    size: PerAxis | None = None,
    footprint: Element = None,
    structure: ArrayLike | None = None,
    output: Any = None,
    mode: str | Sequence[str] = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: Axes = None,
) -> Any:
    """The dilation plus the erosion minus twice the input: changes sign across edges.

    Negative values wrap around in an unsigned result, which gives a warning; pass a signed `output`.

    {parameters}

    Examples
    --------
    >>> morphological_laplace([1, 1, 1, 5, 5, 5], size=3).tolist()
    [0, 0, 4, -4, 0, 0]
    """
    return define.apply(define.LAPLACE, input, size, footprint, structure, output, mode, cval, origin, axes)


@operator(**PARAMETERS)
def white_tophat(
    input: Any,
    size: PerAxis | None = None,
    footprint: Element = None,
    structure: ArrayLike | None = None,
    output: Any = None,
    mode: str | Sequence[str] = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: Axes = None,
) -> Any:
    """The input minus its opening: small bright details without their background.

    {parameters}

    Examples
    --------
    >>> white_tophat([1, 9, 1, 5, 5, 5], size=3).tolist()
    [0, 8, 0, 0, 0, 0]
    """
    return define.apply(
        define.WHITE_TOPHAT, input, size, footprint, structure, output, mode, cval, origin, axes
    )


@operator(**PARAMETERS)
def black_tophat(
    input: Any,
    size: PerAxis | None = None,
    footprint: Element = None,
    structure: ArrayLike | None = None,
    output: Any = None,
    mode: str | Sequence[str] = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: Axes = None,
) -> Any:
    """The closing minus the input: small dark details without their background.

    {parameters}

    Examples
    --------
    >>> black_tophat([5, 0, 5, 1, 1, 1], size=3).tolist()
    [0, 5, 0, 0, 0, 0]
    """
    return define.apply(
        define.BLACK_TOPHAT, input, size, footprint, structure, output, mode, cval, origin, axes
    )


@operator(**PARAMETERS)
def minimum_filter(
    input: Any,
    size: PerAxis | None = None,
    footprint: Element = None,
    output: Any = None,
    mode: str | Sequence[str] = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: Axes = None,
) -> Any:
    """The least of ``input[i + d]`` over the offsets `d` of a footprint.

    {parameters}

    Examples
    --------
    >>> minimum_filter([1, 5, 5, 5, 2], size=3).tolist()
    [1, 1, 5, 2, 2]
    """
    return define.apply(define.EROSION, input, size, footprint, None, output, mode, cval, origin, axes)


@operator(**PARAMETERS)
def maximum_filter(
    input: Any,
    size: PerAxis | None = None,
    footprint: Element = None,
    output: Any = None,
    mode: str | Sequence[str] = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: Axes = None,
) -> Any:
    """The greatest of ``input[i + d]``. Unlike `grey_dilation`, it does not mirror the footprint.

    {parameters}

    Examples
    --------
    >>> maximum_filter([1, 1, 5, 1, 1], size=3).tolist()
    [1, 5, 5, 5, 1]
    """
    return define.apply(define.MAXIMUM, input, size, footprint, None, output, mode, cval, origin, axes)
