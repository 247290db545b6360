"""What type checkers see of an operator: the kind of array that goes in is the kind that comes out."""

from typing import Any, Literal, ParamSpec, Protocol, TypeVar, overload

from numpy.typing import NDArray

from volmorph.volume import Volume

# Of the constraints that fit, mypy takes the last that is as narrow, so `Any` is for all other arrays.
Array = TypeVar("Array", Any, NDArray[Any], Volume)
P = ParamSpec("P")


class ArrayOperator(Protocol[P]):
    """An operator that gives voxels. `P` is its parameters after the first.

    The first two overloads are for SciPy's arguments that change what is returned. The last is for a call
    without positional arguments. It must take no others, as mypy gives `Any` where two overloads match.
    """

    __name__: str

    @overload
    def __call__(self, *args: Any, return_indices: Literal[True], **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, *args: Any, output: NDArray[Any], **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, x: Array, /, *args: P.args, **kwargs: P.kwargs) -> Array: ...
    @overload
    def __call__(self, **kwargs: Any) -> Any: ...
