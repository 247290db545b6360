"""A skeleton as a graph: a table of its junctions, and one of the branches between them.

The forks are labelled first, which tells the voxels of junctions from those of branches. These are labelled
next, and one more pass sums both tables.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any, Generic, NamedTuple, TypeVar

from volmorph.graph.nodes.nodes import Applied, is_zero
from volmorph.graph.nodes.stencil import Stencil, several
from volmorph.graph.passes.tables.keyed import KeyedReduction, ReduceByKey
from volmorph.graph.passes.work import Passes, together
from volmorph.kernels.core.blocks import BOOL, index_dtype, on_gpu
from volmorph.kernels.measure.tallies import keys_of
from volmorph.kernels.skeleton.grid import words_bytes
from volmorph.kernels.skeleton.links import CODE, branch_voxels, forks_of, links_of
from volmorph.kernels.skeleton.smoothing import SHARE, WALKING_BYTES, shares_of
from volmorph.kernels.skeleton.tables import EXTRA_BYTES, Branches, Junctions, Summing
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_input, is_lazy, whole_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import in_memory, is_whole, run, summarise
from volmorph.ops.core.table_units import LENGTH, NamedColumns
from volmorph.ops.labels.label import lazy_label
from volmorph.ops.measure.in_parts import table_of
from volmorph.ops.skeleton.arguments import check_skeleton_input
from volmorph.storage.formats.tables import InParts
from volmorph.volume import Volume, node_of
from volmorph.windows import Reach, ceil_div

if TYPE_CHECKING:
    import pandas

T = TypeVar("T")
MOST_SMOOTHING = 64


class SkeletonGraph(NamedTuple, Generic[T]):
    """The two tables of `skeleton_graph`."""

    junctions: T
    branches: T


def _in_parts(
    skeleton: Any,
    distances: Any = None,
    *,
    smoothing: int = 1,
    spacing: Any = None,
    axes: Any = None,
    named_columns: bool = False,
) -> Passes[SkeletonGraph[InParts]]:
    x, lengths = check_skeleton_input(skeleton, "skeleton", spacing, axes)
    span = _check_smoothing(smoothing)
    others = [] if distances is None else [check_input(distances, "distances")[0]]
    if others and others[0].shape != x.shape:
        raise ValueError(
            f"distances has shape {others[0].shape}, but skeleton has shape {x.shape}; pass the distance "
            "transform of the mask that was thinned"
        )
    if not is_whole(x) or any(is_lazy(each) or on_gpu(each) > on_gpu(x) for each in others):
        x, *others = (Volume(node_of(each)) for each in (x, *others))
    blocks = _described(x, lengths) if x.size else []
    if blocks:
        blocks += [_shares(blocks[0], lengths, span), *others] if span > 1 else others
    tables = (_table(kind(x.shape, lengths, bool(others), span), blocks) for kind in (Junctions, Branches))
    return SkeletonGraph(*(yield from together(*tables)))


_TABLES = gives.tables(branches=attrgetter("branches"), junctions=attrgetter("junctions"))


@operator(
    replace(_TABLES, in_parts=_in_parts),
    {"skeleton": lambda x: x > 47000, "distances": ...},
    {"skeleton": lambda x: x > 40000, "axes": [1, 2]},
)
def skeleton_graph(
    skeleton: takes.Mask,
    distances: Annotated[Any, roles.Input(gives.LENGTH)] = None,
    *,
    smoothing: int = 1,
    spacing: takes.Spacing = None,
    axes: takes.Axes = None,
    named_columns: NamedColumns = False,
) -> Passes["SkeletonGraph[pandas.DataFrame]"]:
    """List the junctions and the branches of a 2-D or 3-D skeleton, as two tables.

    Voxels that touch at a corner are neighbours. A junction is a connected set of voxels that each have three
    or more neighbours, or two that touch, with every voxel whose only two neighbours both lie in it. Branches
    are the connected sets of the other voxels. A branch's ends are the junctions' voxels that it touches, or
    where it touches none, its own last voxel: a *free end*.

    The tables are computed at the call, on lazy input block by block. To write tables that are too large for
    memory to files, make ``STEP.junctions`` and ``STEP.branches`` outputs of a recipe for `run`. SciPy and
    scikit-image have no such function.

    {parameters}
    distances : array, optional
        The distance transform of the mask that was thinned, in the units of `spacing`. It gives the radii,
        which read about 0.4 voxels low, since a skeleton misses the true centre line by a little. Half of
        the mask's `local_thickness` has no such bias.
    smoothing : int
        How many consecutive voxels of a branch are averaged before its ``length`` is taken, from 1 to 64.
        The ends stay where they are. A skeleton zigzags, so without smoothing a straight tube reads about
        19% too long. With 8 it reads about 1% too long, but bends that are tighter than 8 voxels are cut.

    Returns
    -------
    junctions : pandas.DataFrame
        A row for each, sorted by id. With ``k`` for the number of an axis, the columns are:

        ``index_k``
            Only for batch axes: where the entry lies. No id is used in two entries.
        ``junction``, ``voxels``
            The id, from 1, and how many voxels it has.
        ``degree``
            How many ends of branches meet in it.
        ``euler_number``
            1, less the loops and plus the cavities that lie wholly within it.
        ``centroid_k``
            The mean index times the spacing.
        ``radius_mean``, ``radius_min``, ``radius_max``
            Only with `distances`: their values on its voxels.
    branches : pandas.DataFrame
        A row for each, sorted by id, with ``index_k``, ``voxels`` and the radii as above, and:

        ``branch``
            The id, from 1, in the C order of the first voxels.
        ``start_junction``, ``end_junction``
            The junction at each end, or 0. The start is the end that comes first in C order.
        ``free_ends``
            0, 1 or 2. An isolated voxel has 2. A ring that meets no junction has none, and starts and ends
            at its first voxel.
        ``length``
            The sum of the steps from voxel to voxel, from end to end, in the units of `spacing`. Give
            `smoothing` for the true length of a vessel or a fibre.
        ``chord``
            The straight distance between the ends.
        ``start_k``, ``end_k``
            The index of each end times the spacing.

    See Also
    --------
    skeletonize : Makes the skeleton, and prunes it.
    distance_transform_edt : Gives the `distances`.

    Notes
    -----
    The tables are the same bit for bit whatever the blocks, the workers and the device.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> fork = np.array([[1, 0, 1], [0, 1, 0], [0, 1, 0], [0, 1, 0]], bool)
    >>> junctions, branches = volmorph.skeleton_graph(volmorph.asvolume(fork, spacing="0.5um"))
    >>> junctions[["junction", "degree", "centroid_0", "centroid_1"]]
       junction  degree  centroid_0  centroid_1
    0         1       3         0.5         0.5
    >>> branches[["branch", "start_junction", "end_junction", "free_ends", "length"]]
       branch  start_junction  end_junction  free_ends    length
    0       1               0             1          1  0.707107
    1       2               0             1          1  0.707107
    2       3               1             0          1  1.000000
    """
    tables = yield from _in_parts(skeleton, distances, smoothing=smoothing, spacing=spacing, axes=axes)
    return SkeletonGraph(tables.junctions.whole(), tables.branches.whole())


def _check_smoothing(smoothing: Any) -> int:
    if isinstance(smoothing, bool) or not 1 <= whole_number(smoothing, "smoothing") <= MOST_SMOOTHING:
        raise ValueError(
            f"smoothing={smoothing!r} must be a number of voxels from 1 to {MOST_SMOOTHING}; 1 leaves the "
            "branches as they are, and 8 suits most tubes"
        )
    return int(smoothing)


def _shares(codes: Any, spacing: tuple[float, ...], span: int) -> Any:
    """Each voxel's share of the smoothed length of its branch."""
    function, halo = functools.partial(shares_of, spacing, span), tuple(span * (n > 0) for n in spacing)
    stencil = Stencil("smoothing", function, SHARE, Reach(halo, halo), (), WALKING_BYTES, runs_on="host")
    return run(stencil, [codes])


def _described(x: Any, spacing: tuple[float, ...]) -> list[Any]:
    """Return four volumes: each voxel's code of links, its first and second junction, and its branch."""
    axes = tuple(axis for axis, length in enumerate(spacing) if length)
    # At most every other voxel along each axis can start an object of its own.
    ids = index_dtype(math.prod(ceil_div(n, 2) if k in axes else n for k, n in enumerate(x.shape)))
    halo = tuple(int(length > 0) for length in spacing)

    def stencil(function: Callable[..., Any], dtype: Any, extra_bytes: int) -> Stencil:
        on_axes, words = functools.partial(function, axes), functools.partial(words_bytes, axes)
        return Stencil("tracing", on_axes, dtype, Reach(halo, halo), (), extra_bytes, table_bytes=words)

    def labelled(mask: Any) -> Any:
        return lazy_label(mask, "box:3", ids, axes=axes)

    # With batch axes after the others, the kernels work on copies.
    links, copies = several(CODE, ids, ids), x.dtype.itemsize + 2 * ids.itemsize
    junctions = labelled(run(stencil(forks_of, BOOL, x.dtype.itemsize), [x]))
    if not is_lazy(x):
        found = in_memory(functools.partial(links_of, axes), [x, junctions])
        del junctions
        return [*found, labelled(found[0] > 0)]
    branches = labelled(run(stencil(branch_voxels, BOOL, links.itemsize + copies), [x, junctions]))
    linked = Applied.of(stencil(links_of, links, copies), [node_of(x), node_of(junctions)])
    return [*map(Volume, linked.outputs()), branches]


def _table(summing: Summing, blocks: list[Any]) -> Passes[InParts]:
    none = summing.columns(summing.empty())
    units = {name: LENGTH for name, column in none.items() if column.dtype.kind == "f"}
    if not blocks:
        return replace(InParts.of(none), units=units)
    reduction = KeyedReduction(
        f"listing {type(summing).__name__.lower()}",
        summing.whole,
        summing.merge,
        located=True,
        extra_bytes=EXTRA_BYTES,
        keys=keys_of,
        in_parts=summing.in_parts,
        of_constant=summing.empty,
        takes_constant=is_zero,
    )
    return table_of((yield from summarise(reduction, blocks, ReduceByKey.of)), summing.columns, units)
