"""How the volume of a pore space, or of a solid, is shared out among its local sizes."""

import functools
import math
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import Block, array_module
from volmorph.kernels.core.pointwise import apply_ufunc
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_input, real_number
from volmorph.ops.core.declaration import operator, operator_of
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.table_units import LENGTH, NamedColumns, length
from volmorph.ops.measure.table import measure
from volmorph.ops.measure.tallying import check_geometry

if TYPE_CHECKING:
    import pandas

MOST_BINS = 10_000
_BIN = np.dtype(np.int32)
_TOO_LARGE, _INVALID = MOST_BINS + 1, -1
_NUDGE = 1 + 2**-20
"""Many sizes are multiples of the spacing, and so lie on an edge. Rounding must not put them below it."""


@operator(gives.table(), {}, {"bin_width": 0.7, "axes": [1, 2]})
def size_distribution(
    sizes: Annotated[Any, roles.Input(gives.LENGTH)],
    bin_width: Annotated[float | str | None, roles.Distance()] = None,
    *,
    spacing: takes.Spacing = None,
    axes: takes.Axes = None,
    named_columns: NamedColumns = False,
) -> Passes["pandas.DataFrame"]:
    """Count how much volume has each local size, which for pores is the pore size distribution.

    Unlike `histogram`, it leaves out the background, its bins reach the largest size whatever that is, and
    its table has units. It is computed at the call, in one pass.

    {parameters}
    sizes : array
        A length for each voxel in the units of `spacing`, and 0 for the background. It is usually the
        `local_thickness` of a mask.
    bin_width : number or str, optional
        The width of a bin: as in ``"2um"``, or in the steps of `spacing` if that is given, or else in the
        finest side of a voxel. By default it is two such sides, the step in which thicknesses grow.

    Returns
    -------
    pandas.DataFrame
        A row for each bin from 0 up to the largest size, of which there may be 10,000. Each entry of a batch
        has its own rows, which start with an ``index_k`` for each batch axis. The columns are:

        ``start``, ``stop``
            The edges of the bin. It holds its start, and sizes that fall short of that by a millionth.
        ``voxels``, ``volume``
            How much has a size in the bin.
        ``fraction``, ``cumulative_fraction``
            The share of all that has a size: in this bin, and in this or a lower one.

    See Also
    --------
    local_thickness : Gives the sizes.
    measure : Gives a size for each object, where the objects are separate.
    histogram : Counts any values, in any bins.

    Examples
    --------
    >>> import volmorph
    >>> pores = volmorph.asvolume([[1, 0, 1, 1, 1, 0]], spacing="0.5um")
    >>> volmorph.size_distribution(volmorph.local_thickness(pores), named_columns=True).iloc[:, :5]
       start_um  stop_um  voxels  volume_um2  fraction
    0       0.0      1.0       0        0.00      0.00
    1       1.0      2.0       1        0.25      0.25
    2       2.0      3.0       3        0.75      0.75
    """
    import pandas

    x, _ = check_input(sizes, "sizes")
    batch, sides = check_geometry(x, "sizes", spacing, axes)
    width = 2 * min(sides.values()) if bin_width is None else real_number(bin_width, "bin_width")
    if not 1e-100 <= width <= 1e100:
        raise ValueError(f"bin_width={bin_width!r} must be positive and finite")
    bins = run(Stencil.pointwise("binning", functools.partial(_bins, width), _BIN, x.ndim, 32), [x])
    counted = yield from operator_of(measure).passes(bins, axes=list(sides))
    _require_valid(counted["label"].to_numpy(), width)

    keys = [f"index_{axis}" for axis in batch.axes]
    entries = [rows for _, rows in counted.groupby(keys)] if keys and len(counted) else [counted]
    parts = [_rows(rows, keys, float(width), math.prod(sides.values())) for rows in entries]
    table = pandas.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    table.attrs["units"] = {"start": LENGTH, "stop": LENGTH, "volume": length(len(sides))}
    return table


def _bins(width: float, sizes: Block) -> Block:
    """Number each voxel's bin from 1. The background is 0."""
    xp, zero = array_module(sizes), sizes.dtype.type(0)
    widths = apply_ufunc(np.multiply, sizes, np.float64(_NUDGE / width))
    with np.errstate(invalid="ignore"):
        bins: Block = widths.clip(0, MOST_BINS, out=widths).astype(_BIN)
    bins += apply_ufunc(np.greater, sizes, zero)
    xp.copyto(bins, _INVALID, where=~apply_ufunc(np.greater_equal, sizes, zero))
    return bins


def _require_valid(bins: NDArray[Any], width: float) -> None:
    if _INVALID in bins:
        raise ValueError("sizes holds negative values or NaN; pass lengths, with 0 for the background")
    if _TOO_LARGE in bins:
        raise ValueError(
            f"sizes holds values beyond {MOST_BINS:,} bins of width {width:g}; raise bin_width. If they are "
            "infinite, the mask whose thickness they are has no background"
        )


def _rows(counted: "pandas.DataFrame", keys: list[str], width: float, cell: float) -> dict[str, NDArray[Any]]:
    """The columns of one entry, with its empty bins."""
    bins = counted["label"].to_numpy()
    voxels = np.zeros(bins.max(initial=0), np.int64)
    voxels[bins - 1] = counted["voxels"]
    edges, total = np.arange(len(voxels) + 1) * width, max(voxels.sum(), 1)
    return {
        **{key: counted[key].to_numpy()[:1].repeat(len(voxels)) for key in keys},
        "start": edges[:-1],
        "stop": edges[1:],
        "voxels": voxels,
        "volume": voxels * cell,
        "fraction": voxels / total,
        "cumulative_fraction": voxels.cumsum() / total,
    }
