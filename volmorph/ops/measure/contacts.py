"""A table with a row for each pair of objects that touch, or for each object with its number of contacts."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import numpy as np

from volmorph.graph.passes.tables.keyed import Spilled
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.batch import Batch
from volmorph.kernels.core.blocks import DType
from volmorph.kernels.core.sort_keys import swap_keys
from volmorph.kernels.measure.contacts import ids_of, neighbour_tallies, no_pairs, pair_tallies, split
from volmorph.kernels.measure.crofton import surface_area
from volmorph.kernels.measure.tallies import Tally, merge
from volmorph.kernels.measure.tiles import halo_of_cells
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_input, flag
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.ids import check_ids
from volmorph.ops.core.table_units import LENGTH, NamedColumns, length
from volmorph.ops.measure.in_parts import table_of
from volmorph.ops.measure.tallying import Tallying, check_geometry, index_columns, require_surfaces
from volmorph.storage.formats.tables import Columns, InParts
from volmorph.volume import Volume, calibration_of
from volmorph.windows import Window

if TYPE_CHECKING:
    import pandas

T = TypeVar("T")


def _in_parts(
    labels: Any,
    distance: Any = None,
    *,
    per_object: bool = False,
    spacing: Any = None,
    axes: Any = None,
    named_columns: bool = False,
) -> Passes[InParts]:
    per_object = flag(per_object, "per_object")
    labels, dtype = check_ids(labels)
    batch, sides = check_geometry(labels, "labels", spacing, axes)
    require_surfaces("labels", rank := len(sides))
    # Beside a `Volume` of labels, its calibration has been taken for the spacing and removed.
    if spacing is None and isinstance(distance, Volume) and calibration_of(distance).has_scale:
        raise ValueError(
            "distance has a spacing, but labels is a plain array, whose contacts would be in voxels; pass "
            "asvolume(labels, like=distance), or give spacing="
        )
    inputs = [labels] if distance is None else [labels, _check_distance(distance, labels, per_object)]
    tally = yield from Tallying(
        "finding contacts",
        batch,
        halo_of_cells(batch),
        neighbour_tallies if per_object else pair_tallies,
        functools.partial(_no_contacts, rank, distance is not None, per_object),
        functools.partial(_has_no_row, per_object),
    ).passes(inputs)
    units = {"area": length(rank - 1)} if rank > 1 else {}
    if per_object:
        columns = functools.partial(_object_columns, batch, sides, dtype)
        return InParts(functools.partial(_objects_in_parts, tally, rank, columns), units)
    units |= {"projected_area": length(rank - 1)} if rank > 1 else {}
    units |= {f"centroid_{axis}": LENGTH for axis in sides}
    units |= {} if distance is None else {"throat_radius": LENGTH}
    columns = functools.partial(_pair_columns, batch, sides, dtype)
    return table_of(tally, columns, units)


@operator(gives.table(in_parts=_in_parts), {}, {"distance": ...}, {"per_object": True})
def contacts(
    labels: takes.Labels,
    distance: Annotated[Any, roles.Input(gives.LENGTH)] = None,
    *,
    per_object: bool = False,
    spacing: takes.Spacing = None,
    axes: takes.Axes = None,
    named_columns: NamedColumns = False,
) -> Passes["pandas.DataFrame"]:
    """List which objects touch, where, and over what area.

    Two objects touch if a voxel of one shares a face with a voxel of the other. Label 0 is no object. The
    pairs are the edges of a region adjacency graph, such as scikit-image's `RAG`, with the geometry of each
    contact added.

    The table is computed at the call in one pass, and is the same bit for bit whatever the blocks and the
    device. Memory follows the number of pairs, not their ids. To write a table that is too large for memory
    to a file, make it the output of a recipe for `run`.

    {parameters}
    distance : array, optional
        A distance map of the same shape, in the units of `spacing`, such as the `distance_transform_edt` of
        the pores that `labels` divides. It adds the column ``throat_radius``.
    per_object : bool
        Whether to give a row for each object, with its coordination number, and not one for each pair.

    Returns
    -------
    pandas.DataFrame
        A row for each pair, sorted by entry of the batch and then by the two labels. With ``k`` for the
        number of an axis, the columns are:

        ``index_k``
            Only for batch axes: where the entry lies.
        ``label_a``, ``label_b``
            The two ids; the first is the lesser.
        ``faces``
            How many faces of voxels they share.
        ``area``
            The area of the contact by Crofton's formula; in 2-D, its length.
        ``projected_area``
            The area of its shadow along the normal, which is the better figure for a flat contact.
        ``centroid_k``
            The mean of the centres of those faces, weighted by their areas.
        ``normal_k``
            The mean unit normal, from ``label_a`` to ``label_b``. It is NaN if the faces cancel, as where one
            object encloses the other.
        ``throat_radius``
            Only with `distance`: the radius of the largest ball that passes from one object to the other.
            Over the shared faces, it is the greatest of the lesser distance on their two sides.

        With `per_object`, a row for each object, also one that touches none: ``index_k``, ``label``,
        ``coordination_number``, and the ``faces`` and ``area`` of all its contacts.

    See Also
    --------
    split_objects : Makes labels that touch, from a mask.
    measure : Gives the size and shape of each object.
    morphometry : Gives the surface of a whole mask.

    References
    ----------
    Lehmann and Legland, "Efficient N-dimensional surface estimation using Crofton formula and run-length
    encoding", 2012.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> ids = np.array([[1, 1, 2, 0, 9], [1, 1, 2, 0, 0], [3, 3, 3, 0, 0]], np.int32)
    >>> labels = volmorph.asvolume(ids, spacing="0.5um")
    >>> volmorph.contacts(labels)[["label_a", "label_b", "faces", "projected_area"]]
       label_a  label_b  faces  projected_area
    0        1        2      2             1.0
    1        1        3      2             1.0
    2        2        3      1             0.5
    >>> volmorph.contacts(labels, per_object=True).coordination_number.tolist()
    [2, 2, 2, 0]
    """
    return (yield from _in_parts(labels, distance, per_object=per_object, spacing=spacing, axes=axes)).whole()


def _check_distance(distance: Any, labels: Any, per_object: bool) -> Any:
    if per_object:
        raise ValueError(
            "distance gives each pair its throat, so per_object=True has no use for it; omit one"
        )
    distance, _ = check_input(distance, "distance")
    if distance.shape != labels.shape:
        raise ValueError(
            f"distance has shape {distance.shape}, but labels has shape {labels.shape}; "
            "crop or resample one to the other"
        )
    return distance


def _no_contacts(rank: int, has_distance: bool, per_object: bool, region: Window) -> Tally:
    return no_pairs(rank, has_distance, per_object)


def _has_no_row(per_object: bool, label: np.generic) -> bool:
    """Whether a box of one label, with its halo, adds nothing to the table."""
    return not (per_object and label)


def _touching(tally: Tally, rank: int) -> Any:
    """Which pairs share a face. The others meet only at edges and corners."""
    return tally.sums[:rank].any(axis=0)


def _pair_columns(batch: Batch, sides: Mapping[int, float], dtype: DType, tally: Tally) -> Columns:
    rank, spacing = len(sides), list(sides.values())
    keys, sums, maxima = tally.take(np.flatnonzero(_touching(tally, rank)))
    transitions, forward, places = split(sums, rank)
    faces = transitions[:rank]
    if int(faces.max(initial=0)) * max(batch.shape[axis] for axis in sides) >= 2**63:
        raise OverflowError(
            f"a contact of {faces.max()} faces is too large to place; measure parts of labels"
        )
    # Areas are relative to that of the largest face, so that their squares stay within the range of floats.
    shares, largest = [min(spacing) / side for side in spacing], math.prod(spacing) / min(spacing)
    total = sum(count * share for count, share in zip(faces, shares, strict=True))
    vector = [
        (2 * onward - count) * share for onward, count, share in zip(forward, faces, shares, strict=True)
    ]
    norm = np.sqrt(sum(part * part for part in vector))
    columns: dict[str, Any] = {
        **index_columns(keys[0], batch),
        "label_a": ids_of(keys[1], dtype),
        "label_b": ids_of(keys[2], dtype),
        "faces": faces.sum(axis=0),
        "area": surface_area(transitions.T, spacing),
        "projected_area": norm * largest,
    }
    for k, (axis, side) in enumerate(sides.items()):
        # A face lies half a voxel before the voxel that counted it.
        moment = sum((places[j, k] - faces[j] * (j == k) / 2) * share for j, share in enumerate(shares))
        columns[f"centroid_{axis}"] = moment / total * side
    for axis, part in zip(sides, vector, strict=True):
        columns[f"normal_{axis}"] = np.divide(part, norm, out=np.full_like(norm, np.nan), where=norm > 0)
    if len(maxima):
        radii = swap_keys(maxima[0], np.dtype(float)).view(float)
        columns["throat_radius"] = np.where(np.isnan(radii), np.nan, radii)
    return columns


def _by_object(rank: int, tally: Tally) -> Tally:
    """Sum each object's pairs. The sums are the number of its contacts, and then their transitions."""
    touching = _touching(tally, rank)
    return merge([Tally(tally.keys[:2], np.vstack([touching, tally.sums * touching]), tally.maxima)])


def _objects_in_parts(
    pairs: Tally | Spilled[Tally],
    rank: int,
    columns: Callable[[Tally], Columns],
    function: Callable[[Columns], T],
) -> Iterator[T]:
    """Yield the table of objects in parts. The last object of each is held back, as its pairs may go on."""
    held: list[Tally] = []
    by_object = functools.partial(_by_object, rank)
    for part in pairs.parts(by_object) if isinstance(pairs, Spilled) else [by_object(pairs)]:
        tally = merge([*held, part])
        numbers = np.arange(tally.keys.shape[1])
        held = [tally.take(numbers[-1:])]
        yield function(columns(tally.take(numbers[:-1])))
    yield function(columns(held[0]))


def _object_columns(batch: Batch, sides: Mapping[int, float], dtype: DType, tally: Tally) -> Columns:
    transitions = tally.sums[1:]
    return {
        **index_columns(tally.keys[0], batch),
        "label": ids_of(tally.keys[1], dtype),
        "coordination_number": tally.sums[0],
        "faces": transitions[: len(sides)].sum(axis=0),
        "area": surface_area(transitions.T, list(sides.values())),
    }
