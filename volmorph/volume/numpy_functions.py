"""Which of NumPy's functions take a `Volume`, and where each is implemented.

The implementations build on `Volume` as operators do, and so lie above it, in `ops`. Like the package's
public names, they are listed here by name and imported when they are first called.
"""

import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np

NUMPYS_OWN = {np.shape, np.ndim, np.size}
"""NumPy's own code serves for these."""

IMPLEMENTED: dict[Callable[..., Any], str] = {
    np.where: "arrays.elementwise:where",
    np.array_equal: "arrays.elementwise:array_equal",
    np.clip: "arrays.elementwise:clip",
    np.round: "arrays.elementwise:round",
    np.around: "arrays.elementwise:round",
    np.isin: "arrays.membership:isin",
    np.transpose: "arrays.axes:transpose",
    np.moveaxis: "arrays.axes:moveaxis",
    np.swapaxes: "arrays.axes:swapaxes",
    np.flip: "arrays.axes:flip",
    np.squeeze: "arrays.axes:squeeze",
    np.expand_dims: "arrays.axes:expand_dims",
    np.concatenate: "arrays.joining:concatenate",
    np.stack: "arrays.joining:stack",
    np.pad: "arrays.padding:pad",
    np.sum: "resampling.reductions:summed",
    np.mean: "resampling.reductions:mean",
    np.std: "resampling.reductions:std",
    np.min: "resampling.reductions:least",
    np.amin: "resampling.reductions:least",
    np.max: "resampling.reductions:greatest",
    np.amax: "resampling.reductions:greatest",
    np.any: "resampling.reductions:any_set",
    np.all: "resampling.reductions:all_set",
}
"""For each function, a module of `volmorph.ops` and the function in it, which takes NumPy's arguments."""


def implementation(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return volmorph's version of a NumPy function. Others are refused, as they would load the volume."""
    if function not in IMPLEMENTED:
        raise TypeError(
            f"numpy.{function.__name__} would load the whole volume; use the dask array volume.data, and "
            "volmorph.asvolume(result, like=volume) to come back, or numpy.asarray(volume)"
        )
    found: Callable[..., Any] = pkgutil.resolve_name(f"volmorph.ops.{IMPLEMENTED[function]}")
    return found


def refuse_options(function: str, **options: Any) -> None:
    """Refuse any of these arguments of NumPy's that is given."""
    for name, value in options.items():
        if value is not None:
            raise TypeError(f"numpy.{function} of a Volume makes a new lazy one, and takes no {name}=")
