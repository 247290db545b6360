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
    The heights of an element that is not flat. On integers the result is exact and then saturated, where
    SciPy's wraps around.""",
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
    """Declare a function of a `Term` as a grey operator, which gets SciPy's signature."""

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


def _is_flat(arguments: Arguments) -> bool:
    return arguments.get("structure") is None


@grey_operator(
    {"size": 5},
    {"input": lambda x: x[0, 0], "structure": [0, 1, 2, 3, 4]},
    keeps_ids=True,
    keeps_windows=_is_flat,
)
def grey_erosion(x: Term) -> Term:
    """Shrink bright regions, by taking the least value under the element at each voxel.

    It is the least of ``input[i + d] - structure[d]`` over the offsets `d` of the element. It takes the
    arguments of `scipy.ndimage.grey_erosion`, and also ``mode="ignore"``. The result is NaN if any of those
    values is.

    {parameters}

    See Also
    --------
    grey_dilation : Grows bright regions.
    grey_opening : Removes small bright details, and gives the rest its size back.
    binary_erosion : The same for a mask.

    References
    ----------
    Sternberg, "Grayscale morphology", 1986.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.uint8([1, 5, 5, 5, 2]), spacing="2um")
    >>> print(np.asarray(volmorph.grey_erosion(row, footprint="ball:2um")))
    [1 1 5 2 2]
    """
    return erosion(x)


@grey_operator(
    {"size": (13, 11, 3), "mode": "wrap"},
    {"structure": np.arange(27).reshape(3, 3, 3)},
    keeps_ids=True,
    keeps_windows=_is_flat,
)
def grey_dilation(x: Term) -> Term:
    """Grow bright regions, by taking the greatest value under the mirrored element at each voxel.

    It is the greatest of ``input[i - d] + structure[d]`` over the offsets `d` of the element. It takes the
    arguments of `scipy.ndimage.grey_dilation`, and also ``mode="ignore"``. The result is NaN if any of those
    values is.

    {parameters}

    See Also
    --------
    grey_erosion : Shrinks bright regions.
    maximum_filter : The same without mirroring the element.
    binary_dilation : The same for a mask.

    References
    ----------
    Sternberg, "Grayscale morphology", 1986.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.uint8([1, 1, 5, 1, 1]), spacing="2um")
    >>> print(np.asarray(volmorph.grey_dilation(row, footprint="ball:2um")))
    [1 5 5 5 1]
    """
    return dilation(x)


@grey_operator({"size": 3}, keeps_ids=True, keeps_windows=_is_flat)
def grey_opening(x: Term) -> Term:
    """Remove the bright details that the element does not fit in.

    An opening is an erosion and then a dilation. It takes the arguments of `scipy.ndimage.grey_opening`, and
    also ``mode="ignore"``.

    {parameters}

    See Also
    --------
    grey_closing : The same for dark details.
    white_tophat : The details that the opening removes.

    References
    ----------
    Sternberg, "Grayscale morphology", 1986.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.uint8([1, 9, 1, 5, 5, 5]), spacing="2um")
    >>> print(np.asarray(volmorph.grey_opening(row, footprint="ball:2um")))
    [1 1 1 5 5 5]
    """
    return opening(x)


@grey_operator({"size": 3}, keeps_ids=True, keeps_windows=_is_flat)
def grey_closing(x: Term) -> Term:
    """Fill the dark details that the element does not fit in.

    A closing is a dilation and then an erosion. It takes the arguments of `scipy.ndimage.grey_closing`, and
    also ``mode="ignore"``.

    {parameters}

    See Also
    --------
    grey_opening : The same for bright details.
    black_tophat : The details that the closing fills.

    References
    ----------
    Sternberg, "Grayscale morphology", 1986.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.uint8([5, 0, 5, 1, 1, 1]), spacing="2um")
    >>> print(np.asarray(volmorph.grey_closing(row, footprint="ball:2um")))
    [5 5 5 1 1 1]
    """
    return closing(x)


@grey_operator({"size": 3})
def morphological_gradient(x: Term) -> Term:
    """Measure the strength of edges, as the dilation minus the erosion.

    It takes the arguments of `scipy.ndimage.morphological_gradient`, and also ``mode="ignore"``.

    {parameters}

    See Also
    --------
    gaussian_gradient_magnitude : A measure of edges that noise disturbs less.
    find_boundaries : The edges of the objects in a label volume.

    References
    ----------
    Rivest, Soille and Beucher, "Morphological gradients", 1993.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> step = volmorph.asvolume(np.uint8([1, 1, 1, 5, 5, 5]), spacing="2um")
    >>> print(np.asarray(volmorph.morphological_gradient(step, footprint="ball:2um")))
    [0 0 4 4 0 0]
    """
    return dilation(x) - erosion(x)


@grey_operator(
    {"input": lambda x: x.astype(np.int32), "size": 3},
    if_unsigned="the Laplacian's negative values wrap around in {dtype}; pass a signed or float output",
)
def morphological_laplace(x: Term) -> Term:
    """Take the dilation plus the erosion minus twice the input, which changes its sign across an edge.

    It takes the arguments of `scipy.ndimage.morphological_laplace`, and also ``mode="ignore"``. Negative
    values wrap around in an unsigned result, which gives a warning; pass a signed or float `output`.

    {parameters}

    See Also
    --------
    laplace : The Laplacian from the differences between neighbours.
    morphological_gradient : The strength of edges, without a sign.

    References
    ----------
    van Vliet, Young and Beckers, "A nonlinear Laplace operator as edge detector in noisy images", 1989.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> step = volmorph.asvolume(np.float32([1, 1, 1, 5, 5, 5]), spacing="2um")
    >>> print(np.asarray(volmorph.morphological_laplace(step, footprint="ball:2um")))
    [ 0.  0.  4. -4.  0.  0.]
    """
    return dilation(x) + erosion(x) - x - x


@grey_operator({"input": lambda x: x.astype(np.float32), "footprint": "ball:3"})
def white_tophat(x: Term) -> Term:
    """Keep the bright details that the element does not fit in, and remove their uneven background.

    It is the input minus its opening. It takes the arguments of `scipy.ndimage.white_tophat`, and also
    ``mode="ignore"``.

    {parameters}

    See Also
    --------
    black_tophat : The same for dark details.
    grey_opening : The background that it removes.

    References
    ----------
    Serra, "Image Analysis and Mathematical Morphology", 1982.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.uint8([1, 9, 1, 5, 5, 5]), spacing="2um")
    >>> print(np.asarray(volmorph.white_tophat(row, footprint="ball:2um")))
    [0 8 0 0 0 0]
    """
    return x - opening(x)


@grey_operator({"size": 3})
def black_tophat(x: Term) -> Term:
    """Find the dark details that the element does not fit in, such as cracks, and make them bright.

    It is the closing minus the input. It takes the arguments of `scipy.ndimage.black_tophat`, and also
    ``mode="ignore"``.

    {parameters}

    See Also
    --------
    white_tophat : The same for bright details.
    grey_closing : The background that it compares with.

    References
    ----------
    Serra, "Image Analysis and Mathematical Morphology", 1982.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.uint8([5, 0, 5, 1, 1, 1]), spacing="2um")
    >>> print(np.asarray(volmorph.black_tophat(row, footprint="ball:2um")))
    [0 5 0 0 0 0]
    """
    return closing(x) - x


@operator(gives.GREY, {"size": (2, 3, 4)}, keeps_ids=True, keeps_windows=True)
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
    """Replace each voxel by the least value in its neighbourhood.

    It takes the arguments of `scipy.ndimage.minimum_filter`, and also ``mode="ignore"``. The result is NaN if
    any value in the neighbourhood is, where SciPy's answer depends on their order.

    {parameters}

    See Also
    --------
    maximum_filter : The greatest value.
    grey_erosion : The same, with an element that may have heights.
    local_minima : The voxels and plateaus that have no lower neighbour.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.uint8([1, 5, 5, 5, 2]), spacing="0.5um")
    >>> print(np.asarray(volmorph.minimum_filter(row, size="1.5um")))
    [1 1 5 2 2]
    """
    return apply("minimum", erosion(INPUT), input, size, footprint, None, output, mode, cval, origin, axes)


@operator(gives.GREY, {"size": (2, 3, 4)}, keeps_ids=True, keeps_windows=True)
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
    """Replace each voxel by the greatest value in its neighbourhood.

    It takes the arguments of `scipy.ndimage.maximum_filter`, and also ``mode="ignore"``. The result is NaN if
    any value in the neighbourhood is, where SciPy's answer depends on their order.

    {parameters}

    See Also
    --------
    minimum_filter : The least value.
    grey_dilation : The same with a mirrored element, which may have heights.
    local_maxima : The voxels and plateaus that have no higher neighbour.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> row = volmorph.asvolume(np.uint8([1, 1, 5, 1, 1]), spacing="0.5um")
    >>> print(np.asarray(volmorph.maximum_filter(row, size="1.5um")))
    [1 5 5 5 1]
    """
    return apply("maximum", maximum(INPUT), input, size, footprint, None, output, mode, cval, origin, axes)
