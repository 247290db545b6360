"""One row that describes a sample: its porosity or bone volume fraction, its surface and its connectivity."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.batch import Batch
from volmorph.kernels.measure.crofton import surface_area
from volmorph.kernels.measure.morphometry import (
    ELEMENTS,
    INSIDE,
    TRANSITIONS,
    empty_sample,
    euler_numbers,
    sample_tallies,
)
from volmorph.kernels.measure.tallies import Tally
from volmorph.kernels.measure.tiles import halo_of_cells, steps_in
from volmorph.ops.core import gives, takes
from volmorph.ops.core.arguments import check_input, with_mask
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.table_units import NamedColumns, length
from volmorph.ops.measure.in_parts import table_of
from volmorph.ops.measure.tallying import (
    Tallying,
    check_geometry,
    index_columns,
    require_surfaces,
    zero_skipped,
)
from volmorph.storage.formats.tables import Columns, InParts

if TYPE_CHECKING:
    import pandas


def _in_parts(
    mask: Any, within: Any = None, *, spacing: Any = None, axes: Any = None, named_columns: bool = False
) -> Passes[InParts]:
    mask, _ = check_input(mask, "mask")
    batch, sides = check_geometry(mask, "mask", spacing, axes)
    require_surfaces("mask", rank := len(sides))
    tally = yield from Tallying(
        "morphometry",
        batch,
        halo_of_cells(batch),
        sample_tallies,
        functools.partial(empty_sample, batch=batch),
        functools.partial(zero_skipped, within is None),
    ).passes(with_mask(mask, within, "within"))
    powers = {"volume": rank, "total_volume": rank, "surface_area": rank - 1}
    powers |= {"specific_surface": -1, "surface_to_volume": -1}
    powers |= {"connectivity_density": -rank, "corrected_connectivity_density": -rank}
    columns = functools.partial(_columns, batch, list(sides.values()))
    units = {name: length(power) for name, power in powers.items() if power}
    return table_of(tally, columns, units)


@operator(gives.table(in_parts=_in_parts), {}, {"within": ...})
def morphometry(
    mask: takes.Mask,
    within: takes.Mask = None,
    *,
    spacing: takes.Spacing = None,
    axes: takes.Axes = None,
    named_columns: NamedColumns = False,
) -> Passes["pandas.DataFrame"]:
    """Measure the volume fraction, the surface and the connectivity of a whole sample.

    These are the figures of porous media and of bone, for the mask as a whole; scikit-image's `regionprops`
    has some of them for each object. The table is computed at the call in one pass, and is the same bit for
    bit whatever the blocks, the workers and the device.

    {parameters}
    within : array, optional
        The sample, such as a `cylinder_mask`, of any kind, dtype and shape that broadcasts to `mask`. Only
        voxels where it is not zero count. By default the sample is the whole volume.

    Returns
    -------
    pandas.DataFrame
        One row, or one for each entry of a batch, which then starts with an ``index_k`` for each batch axis.
        A ratio to nothing is NaN. The columns are:

        ``voxels``, ``volume``
            The mask in the sample; for bone, BV.
        ``total_voxels``, ``total_volume``
            The sample; TV.
        ``fraction``
            Their ratio: the porosity if the mask is the pores, or BV/TV.
        ``surface_area``
            Between the mask and the rest of the sample, by Crofton's formula; in 2-D, the perimeter. The
            faces where the edge of the volume or of `within` cuts the mask are left out.
        ``specific_surface``, ``surface_to_volume``
            That area over ``total_volume``, which is BS/TV, and over ``volume``, which is BS/BV.
        ``euler_number``
            Objects, less loops, plus cavities. Voxels that share a face, an edge or a corner are connected.
        ``connectivity_density``
            ``(1 - euler_number) / total_volume``, which is Conn.D. It counts loops only if the mask is one
            object without cavities.
        ``corrected_euler_number``, ``corrected_connectivity_density``
            The same with the edge correction of Odgaard and Gundersen, for a sample that was cut out of a
            larger structure.

    See Also
    --------
    profile : Gives the volume fraction of each slice.
    measure : Gives a row for each object.
    keep_largest : Leaves one object, as the connectivity density assumes.

    References
    ----------
    Lehmann and Legland, "Efficient N-dimensional surface estimation using Crofton formula and run-length
    encoding", 2012.

    Odgaard and Gundersen, "Quantification of connectivity in cancellous bone, with special emphasis on 3-D
    reconstructions", 1993.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> ring = np.zeros((4, 5, 5), bool)
    >>> ring[1, 1:4, 1:4], ring[1, 2, 2] = True, False
    >>> table = volmorph.morphometry(volmorph.asvolume(ring, spacing="0.5um"))
    >>> table[["volume", "fraction", "euler_number", "connectivity_density"]]
       volume  fraction  euler_number  connectivity_density
    0     1.0      0.08             0                  0.08
    """
    return (yield from _in_parts(mask, within, spacing=spacing, axes=axes)).whole()


def _columns(batch: Batch, spacing: Sequence[float], tally: Tally) -> Columns:
    sums, rank = tally.sums, len(spacing)
    voxels, total = sums[ELEMENTS], sums[INSIDE]
    volume, total_volume = voxels * math.prod(spacing), total * math.prod(spacing)
    area = surface_area(sums[TRANSITIONS:][steps_in(rank)].T, spacing)
    euler, corrected = euler_numbers(sums, rank)

    def ratio(a: NDArray[Any], b: NDArray[Any]) -> Any:
        return np.divide(a, b, out=np.full(len(b), np.nan), where=b > 0)

    return {
        **index_columns(tally.keys[0], batch),
        "voxels": voxels,
        "volume": volume,
        "total_voxels": total,
        "total_volume": total_volume,
        "fraction": ratio(voxels, total),
        "surface_area": area,
        "specific_surface": ratio(area, total_volume),
        "surface_to_volume": ratio(area, volume),
        "euler_number": euler,
        "connectivity_density": ratio(1 - euler, total_volume),
        "corrected_euler_number": corrected,
        "corrected_connectivity_density": ratio(1 - corrected, total_volume),
    }
