"""Lets a function of plain arrays take tensors, and volumes with their axes and units."""

import functools
from collections.abc import Callable, Generator, Mapping
from typing import TYPE_CHECKING, Any

from volmorph.calibration import Calibration, Holds
from volmorph.channels import in_dtype
from volmorph.graph.dask_arrays.gpu_chunks import kept_on_their_gpu
from volmorph.graph.passes.loop import complete
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import DType
from volmorph.kernels.core.devices import common_gpu, gpu_of, using_gpu
from volmorph.ops.core import gives, roles
from volmorph.ops.core.arguments import check_axes, flag
from volmorph.ops.core.lineage import traced
from volmorph.ops.core.physical_units import in_voxels, with_spacing, with_units
from volmorph.ops.core.several import Several, gathered, parameter_of, spread_out
from volmorph.ops.core.table_units import ColumnNames, Labelling, unit_of_spacing
from volmorph.storage import is_zarr_array
from volmorph.tensors import call_with_tensors, is_tensor
from volmorph.volume import (
    Volume,
    as_array,
    calibration_of,
    is_dask_array,
    is_volume,
    marked,
    node_of,
    shared_calibration,
)
from volmorph.volume.coordinates import is_chunked_data_array
from volmorph.volume.pairing import shared_channels

if TYPE_CHECKING:
    from volmorph.ops.core.declaration import Operator


def adapted(operator: "Operator", function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an operator's function, which sees only voxels and axis numbers, to take any kind of array."""
    subject, inputs = operator.subject, operator.having(roles.Input)
    positional = [p.name for p in operator.signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    physical, filled = operator.having(roles.Physical), tuple(operator.having(roles.Output))
    several = operator.having(Several)

    def on_arrays(**arguments: Any) -> Any:
        arrays = {name: x for name, x in arguments.items() if parameter_of(name) in (*inputs, *filled)}
        x, number = arguments[subject], common_gpu(arrays)
        # A dask array's `_meta` only suggests the GPU of its chunks, so a mismatch with it is no error.
        with using_gpu(gpu_of(x._meta) if number is None and is_dask_array(x) else number):
            result = on_voxels(arguments)
            # dask's own arithmetic, which an operator may have used, does not choose the GPU of each chunk.
            return kept_on_their_gpu(result, [x]) if is_dask_array(x) and is_dask_array(result) else result

    def on_voxels(arguments: dict[str, Any]) -> Any:
        for name, value in arguments.items():
            if parameter_of(name) in inputs and is_chunked_data_array(value):
                arguments[name] = as_array(value, name)
        x = arguments[subject]
        is_stored = isinstance(x, Volume) or is_zarr_array(x)
        if not (is_stored or with_units(physical, arguments)):
            return with_labelled_tables(arguments, arguments, None)
        x = arguments[subject] = as_array(x, subject)
        calibration = shared_calibration(list(arguments.values()), x.shape) if is_stored else None
        converted = in_voxels(operator, arguments, calibration or calibration_of(x), x.shape)
        # Without their calibrations, so that the operators that this one calls convert nothing a second time.
        bare = {
            k: Volume(node_of(v))
            if isinstance(v, Volume) or (parameter_of(k) in inputs and is_zarr_array(v))
            else v
            for k, v in converted.items()
        }
        result = traced(operator, bare, with_labelled_tables(arguments, bare, calibration))
        keeps = operator.keeps_windows
        if calibration and isinstance(result, Volume) and (keeps(converted) if callable(keeps) else keeps):
            channels = shared_channels([calibration_of(x)], calibration)
            calibration = calibration.with_channels(in_dtype(channels, result.dtype))
        if operator.calibration is not None:
            defaults = {name: p.default for name, p in operator.signature.parameters.items()}
            calibration = operator.calibration(calibration or calibration_of(x), defaults | converted)
        if operator.result_for(arguments).holds == "labels":
            calibration = calibration or calibration_of(x)
        kinds = [
            as_array(v).holds for k, v in arguments.items() if parameter_of(k) in inputs and is_volume(v)
        ]
        return _calibrated(result, calibration, functools.partial(operator.holds_for, arguments, kinds))

    def with_labelled_tables(
        given: Mapping[str, Any], converted: Mapping[str, Any], calibration: Calibration | None
    ) -> Any:
        if not isinstance(operator.result, gives.Tables):
            return function(**gathered(converted))
        namings = [role for k, role in operator.having(ColumnNames).items() if flag(given.get(k), k)]

        def labelled(result: Any) -> Any:
            known = calibration or calibration_of(as_array(given[subject]))
            along = check_axes(
                next(map(converted.get, reversed(operator.having(roles.Axes))), None), len(known.axes)
            )
            spacings = operator.having(roles.Spacing)
            is_bare = any(given.get(k) is not None for k in spacings) and not with_units(spacings, given)
            unit = unit_of_spacing(with_spacing(operator, given, known, along), along, is_bare)
            return Labelling(unit, known.names, next(iter(namings), None)).apply(result)

        result = function(**gathered(converted))
        return _then(result, labelled) if isinstance(result, Generator) else labelled(result)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(positional, args, strict=False), **kwargs)
        if len(arguments) != len(args) + len(kwargs) or subject not in arguments:
            return function(*args, **kwargs)  # If the call is malformed, Python's own error says how.
        for name, role in several.items():
            arguments = spread_out(gathered(arguments), name, role, subject)
        if any(map(is_tensor, arguments.values())):
            return call_with_tensors(on_arrays, {subject: None} | arguments, filled)
        return on_arrays(**arguments)

    return call


def traced_only(operator: "Operator") -> Callable[..., Any]:
    """Return the public function of an operator that adapts its arguments by itself."""

    @functools.wraps(operator.function)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = operator.function(*args, **kwargs)
        if not isinstance(result, Volume | list):
            return result
        return traced(operator, operator.signature.bind(*args, **kwargs).arguments, result)

    return call


def completing(generator: Callable[..., Passes[Any]]) -> Callable[..., Any]:
    """Return a function that runs the generator's passes at the call."""

    @functools.wraps(generator)
    def call(*args: Any, **kwargs: Any) -> Any:
        return complete(generator(*args, **kwargs))

    return call


def _then(passes: Passes[Any], function: Callable[[Any], Any]) -> Passes[Any]:
    return function((yield from passes))


def _calibrated(result: Any, calibration: Calibration | None, holds: Callable[[DType], Holds]) -> Any:
    if type(result) is tuple:
        return tuple(_calibrated(part, calibration, holds) for part in result)
    if not isinstance(result, Volume):
        return result
    if calibration is not None:
        result = Volume(node_of(result), calibration.widened(result.ndim))
    return marked(result, holds(result.dtype))
