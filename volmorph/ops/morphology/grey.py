"""Grey morphology, with the signatures and results of `scipy.ndimage`."""

from collections.abc import Callable
from typing import Annotated, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.array_types import Array
from volmorph.ops.core.declaration import Arguments, operator
from volmorph.ops.morphology.grey_definitions import (
    INPUT,
    Term,
    apply,
    closing,
    dilation,
    erosion,
    maximum,
    opening,
)

Heights = Annotated[
    ArrayLike | None,
    roles.Cells(),
    """array, optional
    The element's heights. On integers the result is exact, then saturated, where SciPy's wraps.""",
]


class _GreyOperator(Protocol):
    """The signature that `grey_operator` gives a function, for type checkers."""

    __name__: str

    def __call__(
        self,
        input: Array,
        size: takes.Size = None,
        footprint: takes.Footprint = None,
        structure: Heights = None,
        output: takes.Output = None,
        mode: takes.Mode = "reflect",
        cval: takes.Cval = 0.0,
        origin: takes.Origin = 0,
        *,
        axes: takes.Axes = None,
    ) -> Array: ...


def grey_operator(
    *examples: Arguments, if_unsigned: str | None = None, **options: Any
) -> Callable[[Callable[[Term], Term]], _GreyOperator]:
    """`operator` for a function that defines a grey operator as an expression. It gets SciPy's signature."""

    def declare(define: Callable[[Term], Term]) -> Any:
        name, definition = define.__name__, define(INPUT)

        def function(
            input: takes.Grey,
            size: takes.Size = None,
            footprint: takes.Footprint = None,
            structure: Heights = None,
            output: takes.Output = None,
            mode: takes.Mode = "reflect",
            cval: takes.Cval = 0.0,
            origin: takes.Origin = 0,
            *,
            axes: takes.Axes = None,
        ) -> Any:
            given = input, size, footprint, structure, output, mode, cval, origin, axes
            return apply(name, definition, *given, if_unsigned)

        for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(function, attribute, getattr(define, attribute))
        return operator(gives.GREY, *examples, **options)(function)

    return declare


@grey_operator({"size": 5}, {"input": lambda x: x[0, 0], "structure": [0, 1, 2, 3, 4]})
def grey_erosion(x: Term) -> Term:
    """The least of ``input[i + d] - structure[d]`` over the offsets `d` of an element.

    {parameters}

    Examples
    --------
    >>> grey_erosion([1, 5, 5, 5, 2], size=3).tolist()
    [1, 1, 5, 2, 2]
    """
    return erosion(x)


@grey_operator({"size": (13, 11, 3), "mode": "wrap"}, {"structure": np.arange(27).reshape(3, 3, 3)})
def grey_dilation(x: Term) -> Term:
    """The greatest of ``input[i - d] + structure[d]`` over the offsets `d` of an element.

    {parameters}

    Examples
    --------
    >>> grey_dilation([1, 1, 5, 1, 1], size=3).tolist()
    [1, 5, 5, 5, 1]
    """
    return dilation(x)


@grey_operator({"size": 3})
def grey_opening(x: Term) -> Term:
    """Erosion, then dilation: removes bright details that the element does not fit in.

    {parameters}

    Examples
    --------
    >>> grey_opening([1, 9, 1, 5, 5, 5], size=3).tolist()
    [1, 1, 1, 5, 5, 5]
    """
    return opening(x)


@grey_operator({"size": 3})
def grey_closing(x: Term) -> Term:
    """Dilation, then erosion: fills dark details that the element does not fit in.

    {parameters}

    Examples
    --------
    >>> grey_closing([5, 0, 5, 1, 1, 1], size=3).tolist()
    [5, 5, 5, 1, 1, 1]
    """
    return closing(x)


@grey_operator({"size": 3})
def morphological_gradient(x: Term) -> Term:
    """The dilation minus the erosion: bright at edges.

    {parameters}

    Examples
    --------
    >>> morphological_gradient([1, 1, 1, 5, 5, 5], size=3).tolist()
    [0, 0, 4, 4, 0, 0]
    """
    return dilation(x) - erosion(x)


@grey_operator(
    {"input": lambda x: x.astype(np.int32), "size": 3},
    if_unsigned="the Laplacian's negative values wrap around in {dtype}; pass a signed or float output",
)
def morphological_laplace(x: Term) -> Term:
    """The dilation plus the erosion minus twice the input: changes sign across edges.

    Negative values wrap around in an unsigned result, which gives a warning; pass a signed `output`.

    {parameters}

    Examples
    --------
    >>> morphological_laplace([1, 1, 1, 5, 5, 5], size=3).tolist()
    [0, 0, 4, -4, 0, 0]
    """
    return dilation(x) + erosion(x) - x - x


@grey_operator({"input": lambda x: x.astype(np.float32), "footprint": "ball:3"})
def white_tophat(x: Term) -> Term:
    """The input minus its opening: small bright details without their background.

    {parameters}

    Examples
    --------
    >>> white_tophat([1, 9, 1, 5, 5, 5], size=3).tolist()
    [0, 8, 0, 0, 0, 0]
    """
    return x - opening(x)


@grey_operator({"size": 3})
def black_tophat(x: Term) -> Term:
    """The closing minus the input: small dark details without their background.

    {parameters}

    Examples
    --------
    >>> black_tophat([5, 0, 5, 1, 1, 1], size=3).tolist()
    [0, 5, 0, 0, 0, 0]
    """
    return closing(x) - x


@operator(gives.GREY, {"size": (2, 3, 4)})
def minimum_filter(
    input: takes.Grey,
    size: takes.Size = None,
    footprint: takes.Footprint = None,
    output: takes.Output = None,
    mode: takes.Mode = "reflect",
    cval: takes.Cval = 0.0,
    origin: takes.Origin = 0,
    *,
    axes: takes.Axes = None,
) -> Any:
    """The least of ``input[i + d]`` over the offsets `d` of a footprint.

    {parameters}

    Examples
    --------
    >>> minimum_filter([1, 5, 5, 5, 2], size=3).tolist()
    [1, 1, 5, 2, 2]
    """
    return apply("minimum", erosion(INPUT), input, size, footprint, None, output, mode, cval, origin, axes)


@operator(gives.GREY, {"size": (2, 3, 4)})
def maximum_filter(
    input: takes.Grey,
    size: takes.Size = None,
    footprint: takes.Footprint = None,
    output: takes.Output = None,
    mode: takes.Mode = "reflect",
    cval: takes.Cval = 0.0,
    origin: takes.Origin = 0,
    *,
    axes: takes.Axes = None,
) -> Any:
    """The greatest of ``input[i + d]``. Unlike `grey_dilation`, it does not mirror the footprint.

    {parameters}

    Examples
    --------
    >>> maximum_filter([1, 1, 5, 1, 1], size=3).tolist()
    [1, 5, 5, 5, 1]
    """
    return apply("maximum", maximum(INPUT), input, size, footprint, None, output, mode, cval, origin, axes)
