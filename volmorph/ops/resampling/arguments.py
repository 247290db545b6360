"""What the operators that change a volume's grid share. They need to know whether it holds labels, and so
take their arguments as the caller gave them."""

from collections.abc import Callable, Collection
from typing import Any

from volmorph.calibration import Calibration
from volmorph.kernels.core.devices import gpu_of, using_gpu
from volmorph.ops.core.arguments import check_axes, check_input
from volmorph.ops.core.physical_units import axis_numbers
from volmorph.tensors import call_with_tensors, is_tensor
from volmorph.volume import Volume, calibration_of, is_dask_array
from volmorph.windows import Shape


def on_array(function: Callable[[Any], Any], x: Any) -> Any:
    """Call a function of a checked array. A tensor gives a tensor."""

    def checked(x: Any) -> Any:
        x, _ = check_input(x, "x")
        with using_gpu(gpu_of(x._meta if is_dask_array(x) else x)):
            return function(x)

    return call_with_tensors(checked, {"x": x}) if is_tensor(x) else checked(x)


def numbered_axes(x: Any, axes: Any) -> Shape:
    """Return the numbers of the axes that were given. A `Volume`'s may be named."""
    if isinstance(x, Volume):
        axes = axis_numbers(axes, calibration_of(x).names)
    elif isinstance(axes, str) or (isinstance(axes, list | tuple) and any(isinstance(k, str) for k in axes)):
        raise TypeError(f"axes={axes!r} has a name, but only a Volume has named axes; give their numbers")
    return check_axes(axes, x.ndim)


def axes_for(x: Any, axes: Any, values: Any, calibration: Calibration) -> Shape:
    """Return `axes` if given; else all axes if there is one of `values` for each; else the spatial ones."""
    if axes is not None:
        return numbered_axes(x, axes)
    is_for_all = (
        not isinstance(values, str) and isinstance(values, Collection) and getattr(values, "ndim", None) != 0
    )
    return tuple(range(x.ndim)) if is_for_all and len(values) == x.ndim else calibration.spatial


def check_method(method: Any, choices: Collection[str]) -> str:
    if not isinstance(method, str) or method not in choices:
        raise ValueError(f"method={method!r} is unknown; use one of {', '.join(choices)}")
    return method
