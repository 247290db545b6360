"""Lets a function of plain arrays take tensors, and volumes with their axes and units."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from volmorph.calibration import Calibration
from volmorph.ops.core.physical_units import has_units, in_voxels
from volmorph.storage import is_zarr_array
from volmorph.tensors import call_with_tensors, is_tensor
from volmorph.volume import Volume, as_array, calibration_of, node_of, shared_calibration

F = TypeVar("F", bound=Callable[..., Any])

_FILLED = ("output", "out", "distances", "indices")
_GIVE_IDS = {"label", "lazy_label", "expand_labels", "classify"}


def adapted(function: F) -> F:
    """The function's first array is its subject. It sees voxels and axis numbers only."""
    parameters = inspect.signature(function).parameters
    positional = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    subject = next(name for name in positional if name != "func")

    def on_arrays(**arguments: Any) -> Any:
        x = arguments[subject]
        is_stored = isinstance(x, Volume) or is_zarr_array(x)
        if not (is_stored or has_units(arguments)):
            return function(**arguments)
        x = arguments[subject] = as_array(x, subject)
        others = list(arguments.values())
        calibration = shared_calibration(others, x.shape) if is_stored else None
        converted = in_voxels(
            function.__name__, parameters, arguments, calibration or calibration_of(x), x.shape
        )
        # Bare, so that the operators that this one calls convert nothing a second time.
        result = function(
            **{k: Volume(node_of(v)) if isinstance(v, Volume) else v for k, v in converted.items()}
        )
        if function.__name__ in _GIVE_IDS or arguments.get("labels") is True:
            calibration = (calibration or calibration_of(x)).holding(True)
        return _calibrated(result, calibration)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(positional, args, strict=False), **kwargs)
        if len(arguments) != len(args) + len(kwargs) or subject not in arguments:
            return function(*args, **kwargs)  # Python names the fault, if it is one
        if any(map(is_tensor, arguments.values())):
            return call_with_tensors(on_arrays, {subject: None} | arguments, _FILLED)
        return on_arrays(**arguments)

    return cast(F, call)


def _calibrated(result: Any, calibration: Calibration | None) -> Any:
    if type(result) is tuple:
        return tuple(_calibrated(part, calibration) for part in result)
    if calibration is None or not isinstance(result, Volume):
        return result
    return Volume(node_of(result), calibration.widened(result.ndim))
