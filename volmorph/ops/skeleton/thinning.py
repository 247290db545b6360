"""Skeletons by thinning. Out of core that takes rounds of several iterations each."""

import functools
from typing import Annotated, Any

from volmorph.graph.nodes.nodes import Applied, Node
from volmorph.graph.nodes.stencil import Stencil
from volmorph.graph.passes.rounds.until_stable import until_stable
from volmorph.graph.passes.run import Run
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import BOOL, Block
from volmorph.kernels.skeleton.grid import words_bytes
from volmorph.kernels.skeleton.thinning import STATE, Thinning
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import real_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run_global
from volmorph.ops.core.pointwise import is_nonzero, mapped
from volmorph.ops.skeleton.arguments import check_skeleton_input

_NAME = "thinning"
ITERATIONS = 8
"""The iterations in one round. More take fewer passes, and a wider halo."""
ITERATIONS_AFTER_PRUNING = 3
"""Only the stumps of spurs are left to delete then."""
_EXTRA_BYTES = 3
"""Bytes a voxel for the state and its kept voxels, and for a copy with the axes in another order."""


@operator(gives.MASK, {}, {"prune": 2.5}, {"axes": [1, 2]})
def skeletonize(
    mask: takes.Mask,
    *,
    prune: Annotated[float | str, roles.Distance(bare_is_isotropic=True)] = 0,
    spacing: takes.Spacing = None,
    axes: takes.Axes = None,
) -> Any:
    """Thin a 2-D or 3-D mask to its centre lines, with the same objects, loops and cavities.

    Voxels that touch at a corner are connected, background only across faces, and the outside is background.
    Layers are peeled off until none can go. A voxel that joins two parts of its neighbourhood stays for ever,
    which keeps branches long. A cavity leaves a closed surface around it, so fill holes first for lines only.

    Lazy input is thinned in rounds through scratch when the result is needed, each over the blocks that still
    change. The result is the same in every voxel. It is not scikit-image's, which can erase whole objects.

    {parameters}
    prune : float or str
        Remove each branch from a free end to a junction that is shorter than this, as `skeleton_graph`
        measures it, and thin what is left of the junctions. Other branches keep their ends. It is a number of
        voxels, a length in the units of a given `spacing`, or on a `Volume` one like ``"5um"``.
    spacing : float or sequence of float, optional
        The spacing along each of the `axes`, for `prune` only. The thinning itself counts voxels.

    See Also
    --------
    skeleton_graph : Lists the junctions and branches of a skeleton.
    binary_fill_holes : Removes the cavities.

    References
    ----------
    Bertrand and Aktouf, "A three-dimensional thinning algorithm using subfields", 1995.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> bar = volmorph.asvolume(np.ones((3, 8), bool), spacing="0.5um")
    >>> np.asarray(volmorph.skeletonize(bar, prune="1um")).astype(int)
    array([[0, 0, 0, 0, 0, 0, 0, 0],
           [0, 0, 1, 1, 1, 1, 0, 0],
           [0, 0, 0, 0, 0, 0, 0, 0]])
    """
    x, lengths = check_skeleton_input(mask, "mask", spacing, axes)
    limit = float(real_number(prune, "prune"))
    if not limit >= 0:
        raise ValueError(f"prune={prune!r} must be a length of 0 or more; 0 removes no branch")
    thinning = Thinning(lengths, limit)
    return run_global(_NAME, thinning.whole, functools.partial(_in_rounds, thinning), BOOL, [x])


def _in_rounds(thinning: Thinning, run: Run, mask: Node) -> Passes[Node]:
    sizes: dict[str, Any] = {
        "extra_bytes": _EXTRA_BYTES,
        "table_bytes": functools.partial(words_bytes, thinning.axes),
    }

    def thinned(state: Node, times: int) -> Passes[Node]:
        function = functools.partial(thinning.iterated, times)
        stencil = Stencil(_NAME, function, STATE, thinning.reach_of(times), located=True, **sizes)
        return until_stable(stencil, run, state)

    state = yield from thinned(mapped(_NAME, _first_state, STATE, mask), ITERATIONS)
    if thinning.prune:
        pruning = Stencil("pruning", thinning.pruned, STATE, thinning.reach_of_pruning(mask.shape), **sizes)
        state = yield from thinned(Applied.of(pruning, [state]), ITERATIONS_AFTER_PRUNING)
    return mapped(_NAME, is_nonzero, BOOL, state)


def _first_state(mask: Block) -> Block:
    return is_nonzero(mask).view(STATE)
