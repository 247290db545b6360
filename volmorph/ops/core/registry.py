"""The operators that the command line offers, by their own signatures and docstrings."""

import inspect
from collections.abc import Callable
from typing import Any

from volmorph.ops.core.wrapper import F, adapted

OPERATORS: dict[str, Callable[..., Any]] = {}


def operator(returns: str | None = None, /, **parameters: str) -> Callable[[F], F]:
    """Register an operator. A line `{parameters}` in its docstring becomes the description of each of
    its parameters, looked up by name here, so that a family describes them once. `returns` adds to the
    description of the result."""

    def register(function: F) -> F:
        names = inspect.signature(function).parameters
        described = "\n".join(f"{name} : {parameters[name]}" for name in names)
        section = f"Parameters\n----------\n{described}\n\n{_RETURNS}" + (
            f"\n    {returns}" if returns else ""
        )
        function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("{parameters}", section)
        OPERATORS[function.__name__.removesuffix("_")] = function = adapted(function)
        return function

    return register


_RETURNS = """Returns
-------
array
    NumPy, CuPy and torch input is computed at the call and gives the same kind. A dask array gives a lazy
    dask array, and a `Volume` or zarr array a lazy `Volume` with the same axes and spacing."""

SHARED = {
    "input": """array
    NumPy, CuPy, dask, zarr or `Volume`, of bool, any integer or float16/32/64.""",
    "output": """array or dtype, optional
    The result's dtype, or a NumPy or CuPy array that is filled at the call and returned.""",
    "origin": """int or sequence of int
    Moves the element: along an axis of length n, from ``-(n // 2)`` to ``(n - 1) // 2``.""",
    "axes": """sequence of int, optional
    The axes to work along; the others are a batch. By default all but a `Volume`'s time and channels. Its
    axes may be named, as in ``"yx"``.""",
}
