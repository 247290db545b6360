"""Counts the points that lie in each object, by measuring a volume that holds their number at each voxel."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from volmorph.calibration import Calibration
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import Block, array_module, on_gpu
from volmorph.kernels.core.devices import to_device
from volmorph.ops.core import gives, takes
from volmorph.ops.core.arguments import small_array
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.ids import check_ids
from volmorph.ops.core.table_units import NamedColumns
from volmorph.ops.label_volumes.exact_numbers import Array, as_numbers
from volmorph.ops.label_volumes.mappings import OnAxes, TableOfObjects, is_pandas, is_table
from volmorph.ops.measure.table import measure_in_parts
from volmorph.storage.formats.table_reader import read_columns
from volmorph.storage.formats.tables import Columns, InParts
from volmorph.windows import Reach, Shape, Window

if TYPE_CHECKING:
    import pandas


def _in_parts(
    labels: Any, points: Any, *, spacing: Any = None, axes: Any = None, named_columns: Any = False
) -> Passes[InParts]:
    x, _ = check_ids(labels)
    points, names = OnAxes.of(points)
    names = names or Calibration.plain(x.ndim).names
    voxels, counts = _distinct(_voxels(points, names, x.shape))
    marks = _Marks(voxels, counts.astype(np.min_scalar_type(counts.max(initial=0))))
    stencil = Stencil(
        "marking points",
        marks,
        marks.counts.dtype,
        Reach.none(x.ndim),
        runs_on="anywhere",
        located=True,
        table_bytes=marks.table_bytes,
    )
    table = yield from measure_in_parts(x, run(stencil, [x]), spacing=spacing, axes=axes)
    return InParts(lambda function: table.map(functools.partial(_with_points, function)), table.units)


@operator(gives.table(in_parts=_in_parts), {"points": [[1, 2, 3], [1, 2, 3], [0, 1, 4], [2, 0, 1]]})
def count_points(
    labels: takes.Labels,
    points: Annotated[Any, TableOfObjects()],
    *,
    spacing: takes.Spacing = None,
    axes: takes.Axes = None,
    named_columns: NamedColumns = False,
) -> Passes["pandas.DataFrame"]:
    """Count the points that lie in each object, such as the spots that `find_peaks` finds in each nucleus.

    An object without a point gets a row with 0, so the mean of the column is the mean for an object. Points
    in the background are left out. The table is computed at the call in one pass over the labels, and the
    points are held in memory.

    {parameters}
    points : DataFrame, path or array
        A table, or its CSV or Parquet file, with `find_peaks`'s column ``index_k`` for every axis of the
        labels, by its number or its name. Or else an array with a row of indices for each point. A
        fraction counts for the nearest voxel, and a half for the higher one.

    Returns
    -------
    pandas.DataFrame
        The table of `measure`, with a row for each entry of a batch and each label, and the column
        ``points`` after ``label``.

    See Also
    --------
    find_peaks : Finds spots.
    measure : Describes the other columns.
    select_labels : Keeps objects by this table, as with ``where="points >= 3"``.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> nuclei = volmorph.asvolume(np.array([1, 1, 1, 1, 1, 0, 0, 0, 2, 2], np.int32))
    >>> spots = volmorph.find_peaks(np.array([0, 7, 0, 9, 0, 0, 8, 0, 0, 0]))
    >>> volmorph.count_points(nuclei, spots)[["label", "points", "voxels"]]
       label  points  voxels
    0      1       2       5
    1      2       0       2
    """
    return (yield from _in_parts(labels, points, spacing=spacing, axes=axes)).whole()


@dataclass(frozen=True, eq=False)
class _Marks:
    """Gives the number of points at each voxel of a window. The voxels are distinct, and in C order."""

    voxels: Array
    counts: Array

    def __call__(self, window: Window, inner: Window, block: Block) -> Block:
        start, stop = [span.start for span in window], [span.stop for span in window]
        rows = slice(*self.voxels[:, 0].searchsorted([start[0], stop[0]]))
        is_inside = ((self.voxels[rows] >= start) & (self.voxels[rows] < stop)).all(axis=1)
        marks: Block = array_module(block).zeros(block.shape, self.counts.dtype)
        if is_inside.any():
            places = np.ravel_multi_index(tuple((self.voxels[rows][is_inside] - start).T), block.shape)
            is_on_gpu, counts = on_gpu(block), self.counts[rows][is_inside]
            marks.reshape(-1)[to_device(np.asarray(places), is_on_gpu)] = to_device(counts, is_on_gpu)
        return marks

    def table_bytes(self, _: Shape) -> int:
        return 3 * self.voxels.nbytes


def _with_points(function: Callable[[Columns], Any], measured: Columns) -> Any:
    columns = {}
    for name, column in measured.items():
        if not name.startswith("intensity_"):
            columns[name] = column
        if name == "label":
            # The mean is within a relative 1e-15 of the truth, so rounding gives the exact sum.
            columns["points"] = np.rint(measured["intensity_mean"] * measured["voxels"]).astype(np.int64)
    return function(columns)


def _voxels(points: Any, names: Sequence[str], shape: Shape) -> Array:
    """Return a row of indices for each point."""
    if not shape:
        raise ValueError("labels has no axes, so no point can lie in it; pass an image or a volume")
    places = _table_places(points, names) if is_table(points) else small_array(points, "points")
    places = places.reshape(0, len(shape)) if places.shape == (0,) else places
    if places.ndim != 2 or places.shape[1] != len(shape):
        raise ValueError(
            f"points has the shape {places.shape}, but labels has {len(shape)} axes; give a row of "
            f"{len(shape)} indices for each point, or the table of find_peaks"
        )
    nearest = np.floor(places.astype(np.float64) + 0.5)
    if (outside := places[~((nearest >= 0) & (nearest < shape)).all(axis=1)]).size:
        raise ValueError(
            f"points has one at {tuple(outside[0].tolist())}, which is outside labels of shape {shape}; "
            "find the points in a volume of that shape, and give indices, not positions"
        )
    return nearest.astype(np.int64)


def _distinct(rows: Array) -> tuple[Array, Array]:
    """Return the distinct rows in C order, and how often each occurs. `np.unique` is much slower on rows."""
    rows = rows[np.lexsort(rows.T[::-1])]
    heads = np.flatnonzero(np.diff(rows, axis=0, prepend=-1).any(axis=1))
    return rows[heads], np.diff(heads, append=len(rows))


def _table_places(table: Any, names: Sequence[str]) -> Array:
    choose = functools.partial(_index_columns, names)
    if isinstance(table, InParts):
        return np.concatenate(list(table.map(functools.partial(_places, choose))))
    return _places(choose, table if is_pandas(table, "DataFrame") else read_columns(table, choose, ""))


def _places(choose: Callable[[Sequence[Any]], list[str]], table: Any) -> Array:
    columns = [as_numbers(table[key], f"the column {key!r} of points") for key in choose(list(table))]
    return np.stack(columns, axis=1)


def _index_columns(names: Sequence[str], columns: Sequence[Any]) -> list[str]:
    """Return the column for each axis. One for any other axis shows that the table is of another volume."""
    found = sorted(key for key in map(str, columns) if key.startswith("index_"))
    by_number, by_name = ([f"index_{axis}" for axis in axes] for axes in (range(len(names)), names))
    for wanted in (by_number, by_name):
        if found == sorted(wanted):
            return wanted
    raise ValueError(
        f"points needs the columns {', '.join(by_name)} or {', '.join(by_number)}, one for each axis of "
        f"labels, but has {', '.join(found) or 'none like them'}; use find_peaks on a volume with the axes "
        "of the labels, or rename the columns"
    )
