"""Giving objects other ids or painting values into them, and keeping some of them."""

import functools
import numbers
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import DTypeLike

from volmorph.graph.nodes.nodes import Applied, Node
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.summaries import Reduce, Reduction
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.batch import distinct
from volmorph.kernels.core.blocks import BOOL, Block, DType, empty_like
from volmorph.kernels.core.border import limits
from volmorph.kernels.core.pointwise import kernel_dtype
from volmorph.kernels.label_volumes.lookup import Lookup, distinct_ids
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_axes, check_dtype, flag, real_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run_global
from volmorph.ops.core.errors import ArgumentTypeError, ArgumentValueError
from volmorph.ops.core.ids import check_ids
from volmorph.ops.label_volumes.conditions import condition
from volmorph.ops.label_volumes.exact_numbers import Array, whole_numbers
from volmorph.ops.label_volumes.ids import Ids, as_ids
from volmorph.ops.label_volumes.lookups import SortedRows, apply_rows, lookup_stencil, sorted_rows
from volmorph.ops.label_volumes.mappings import (
    OnAxes,
    TableOfObjects,
    chosen_rows,
    is_pandas,
    is_table,
    mapped_rows,
    with_ids_of,
)
from volmorph.ops.label_volumes.result_dtype import converted, dtype_for_values, holds_all

TableAxes = Annotated[
    takes.Axes,
    """sequence of int, optional
    The axes that a table was measured along. By default all but a `Volume`'s time and channels. They are
    needed for a table with columns such as ``index_0`` that has lost some of its centroids or boxes, and on a
    plain array for columns such as ``index_t``, which then stand for the other axes, in order.""",
]


def _kind_of_result(arguments: Mapping[str, Any]) -> gives.Voxels:
    mapping, dtype, missing = map(arguments.get, ("mapping", "dtype", "missing"))
    if mapping is None or arguments.get("as_labels"):
        return gives.LABELS
    if is_table(mapping) or isinstance(missing, float | np.floating):
        return gives.GREY
    if dtype is not None and np.dtype(dtype).kind not in "iu":
        return gives.GREY
    if is_pandas(mapping, "Series") and mapping.dtype.kind != "O":
        return gives.LABELS if mapping.dtype.kind in "iu" and not mapping.hasnans else gives.GREY
    kinds = {type(value) for _, value in mapping.items()}
    return (
        gives.LABELS
        if all(issubclass(k, numbers.Integral) for k in kinds) and kinds != {bool}
        else gives.GREY
    )


@operator(
    gives.LABELS,
    {},
    {"mapping": {11: 3, 12: 3, 13: 70000}, "missing": "keep"},
    {"mapping": {11: 0.5, 12: 2.25}, "missing": 0, "dtype": "float32"},
)
def relabel(
    labels: Ids,
    mapping: Annotated[Any, TableOfObjects(_kind_of_result)] = None,
    *,
    column: Annotated[str | None, roles.Text()] = None,
    missing: str | float = "error",
    as_labels: bool = False,
    dtype: DTypeLike | None = None,
    axes: TableAxes = None,
) -> Any:
    """Replace each id by its value in a mapping, or without one number the ids 1, 2, ... in their order.

    The background stays 0 unless the mapping has that id. Integers in a dict or a Series are new ids. Floats,
    and any column of a table, are painted as grey values. It does the work of scikit-image's
    `relabel_sequential` and `map_array`, but an id that the mapping lacks is an error unless `missing` says
    otherwise.

    On lazy input no voxel is read at the call, and numbering takes a pass of its own; an id gets the same
    number in every entry of a batch.

    {parameters}
    mapping : dict, Series, DataFrame or path, optional
        A dict or a Series from ids to numbers; or a table or its CSV or Parquet file, whose column ``label``
        holds the ids. If it has `measure`'s columns ``index_k``, each row holds for its entry of the batch.
    column : str, optional
        The column of a table that holds the values.
    missing : "error", "keep" or number
        What becomes of an id that the mapping lacks: an error when its voxels are computed, the id itself,
        or this value, which may be NaN.
    as_labels : bool
        Whether the values are new ids even though they come from a table, as with a list of merges.
    dtype : dtype, optional
        That of the result. By default the values', but for a dict of integers or no mapping that of `labels`,
        if it holds them. A value that does not fit is an error; only a narrower float may round one.

    See Also
    --------
    select_labels : Keeps some objects, with their ids.
    measure : Makes a table whose columns can be painted.
    label : Numbers connected pieces instead of ids.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> labels = volmorph.asvolume(np.array([0, 900, 40, 40], np.int32), spacing="0.5um")
    >>> np.asarray(volmorph.relabel(labels)).tolist()
    [0, 2, 1, 1]
    >>> np.asarray(volmorph.relabel(labels, {900: 40}, missing="keep")).tolist()
    [0, 40, 40, 40]
    >>> np.asarray(volmorph.relabel(labels, volmorph.measure(labels), column="volume")).tolist()
    [0.0, 0.5, 1.0, 1.0]
    """
    x, source = check_ids(labels)
    source, along = kernel_dtype(source), check_axes(axes, x.ndim)
    wanted, other, as_labels = _checked_dtype(dtype), _checked_missing(missing), flag(as_labels, "as_labels")
    if wanted is not None and wanted.kind not in "iu" and (as_labels or mapping is None):
        raise ArgumentTypeError(f"dtype={wanted} cannot hold ids; use an integer dtype")
    if mapping is None:
        if column is not None or other != "error":
            raise ValueError("column and missing need a mapping; without one, every id gets a number")
        wanted = source if wanted is None else wanted
        whole, solve = functools.partial(_numbered, wanted), functools.partial(_numbering, wanted)
        return run_global("numbering ids", whole, solve, wanted, [x])

    mapping, names = OnAxes.of(mapping)
    rows = with_ids_of(source, mapped_rows(mapping, column, x.ndim), "mapping")
    values = whole_numbers(rows.values, "the values of mapping") if as_labels else rows.values
    if wanted is None:
        first = [source, np.dtype(np.int32)] if isinstance(mapping, Mapping) else []
        wanted = dtype_for_values(
            first if values.dtype.kind in "iu" else [], values, other, source, as_labels
        )
    if other == "keep" and not (values.dtype.kind in "iu" and holds_all(wanted, source)):
        raise ValueError(
            f"missing='keep' leaves ids of {source} among the values, so these must be integers, and the "
            f"result of a dtype that holds both; the values are {values.dtype}, and the result is {wanted}; "
            "choose another dtype, or a number for missing"
        )
    if not isinstance(other, str):
        other = converted(np.array([other]), wanted, "missing")[0]
    rows = rows._replace(values=converted(values, wanted, "mapping"))
    return apply_rows(x, sorted_rows(rows, x.shape, along, names, "mapping"), other)


@operator(gives.LABELS, {"ids": [11, 13]}, {"ids": [12], "invert": True})
def select_labels(
    labels: Ids,
    ids: Annotated[Any, TableOfObjects()],
    *,
    where: Annotated[str | None, roles.Text()] = None,
    invert: bool = False,
    axes: TableAxes = None,
) -> Any:
    """Keep the objects with these ids, and set all others to 0.

    With a list of ids, this is ``labels * numpy.isin(labels, ids)``. With a table and `where`, objects are
    chosen by what was measured. On lazy input no voxel is read at the call.

    {parameters}
    ids : int, collection of int, DataFrame or path
        The ids; or a table or its CSV or Parquet file, whose column ``label`` holds them. If it has
        `measure`'s columns ``index_k``, each row holds for its entry of the batch. Ids need not occur.
    where : str, optional
        A condition on the table's columns, such as ``"sphericity > 0.8 and voxels >= 100"``. Only the rows
        that meet it count. It is parsed, and never run as Python.
    invert : bool
        Whether to drop these objects instead, and keep all others.

    See Also
    --------
    measure : Makes the table.
    relabel : Gives the objects that are left the numbers 1, 2, ...
    remove_small_objects : Chooses by size, without a table.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> labels = volmorph.asvolume(np.array([5, 5, 8, 0, 3], np.int32), spacing="0.5um")
    >>> np.asarray(volmorph.select_labels(labels, [3, 5])).tolist()
    [5, 5, 0, 0, 3]
    >>> np.asarray(volmorph.select_labels(labels, volmorph.measure(labels), where="voxels < 2")).tolist()
    [0, 0, 8, 0, 3]
    """
    x, dtype = check_ids(labels)
    ids, names = OnAxes.of(ids)
    rows = chosen_rows(ids, None if where is None else condition(where), x.ndim)
    rows = with_ids_of(kernel_dtype(dtype), rows, "ids")
    batch, entries, chosen, is_met = sorted_rows(rows, x.shape, check_axes(axes, x.ndim), names, "ids")
    entries, chosen = entries[is_met], chosen[is_met]
    if flag(invert, "invert"):
        values, other = np.zeros(len(chosen), dtype), np.True_ if dtype == BOOL else "keep"
    else:
        values, other = chosen.astype(dtype), dtype.type(0)
    return apply_rows(x, SortedRows(batch, entries, chosen, values), other)


def _checked_dtype(dtype: Any) -> DType | None:
    try:
        found = None if dtype is None else np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise ArgumentTypeError(f"dtype={dtype!r} is not a dtype such as 'uint32'") from None
    return None if found is None else check_dtype(found, "dtype")


def _checked_missing(missing: Any) -> str | int | float:
    if not isinstance(missing, str):
        if isinstance(number := real_number(missing, "missing"), int) and not -(2**63) <= number < 2**64:
            raise ArgumentValueError(f"missing={number} has over 64 bits; write it as a float")
        return number
    if missing not in ("error", "keep"):
        raise ArgumentValueError(f"missing={missing!r} is unknown; use 'error', 'keep' or a number")
    return str(missing)


def _in_order(ids: Array, dtype: DType) -> Lookup:
    if len(ids) > limits(dtype)[1]:
        raise ValueError(
            f"labels holds {len(ids):,} ids, too many to number in {dtype}; choose a wider dtype"
        )
    return Lookup.of(ids, np.arange(1, len(ids) + 1).astype(dtype), "error")


def _numbered(dtype: DType, block: Block) -> Block:
    if not block.size:
        return empty_like(block, dtype)
    return _in_order(_ids_in(block), dtype)(as_ids(block))


def _numbering(dtype: DType, run: Run, x: Node) -> Passes[Node]:
    none = np.empty(0, kernel_dtype(x.dtype))
    listing = Reduction("listing ids", _ids_in, distinct, extra_bytes=4 * x.dtype.itemsize + 1, assumed=none)
    ids = yield from Reduce.of(listing, [x], note="the ids of {} are held in memory, which is not counted")
    return Applied.of(lookup_stencil(_in_order(ids, dtype), x.dtype, len(x.shape)), [x])


def _ids_in(block: Block) -> Array:
    return distinct_ids(as_ids(block))
