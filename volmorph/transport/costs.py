"""Costs between the cells of a grid: as a matrix, or axis by axis."""

import functools
import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.blocks import on_gpu
from volmorph.kernels.core.devices import gpu
from volmorph.kernels.transport.gibbs import STRIP
from volmorph.ops.core.arguments import check_spacing, real_number, whole_number
from volmorph.tensors import is_tensor, plain, uncompiled
from volmorph.windows import Shape, ceil_div

MOST_ENTRIES = 2**28
"""The most entries of a cost matrix or of a batch of plans: 2 GiB of float64, as for 128 x 128 pixels."""
USE_A_GRID = "for squared Euclidean cost on a grid, pass cost=GridCost(shape), which needs no matrix"


@dataclass(frozen=True, init=False)
class GridCost:
    """The squared Euclidean distances between the cells of a grid, as a cost for `sinkhorn`.

    It stands for ``build_cost_matrix(shape, spacing=spacing) ** 2``, but that matrix is never made:
    `sinkhorn` applies the cost axis by axis, so whole images and volumes can be compared.

    Parameters
    ----------
    shape : int or sequence of int
        The last axes of the histograms.
    spacing : float or sequence of float, optional
        The size of a cell along each axis; by default 1.

    See Also
    --------
    build_cost_matrix : Gives other distances, on small grids.
    sinkhorn : Takes it as its `cost`.

    References
    ----------
    Solomon and others, "Convolutional Wasserstein distances: efficient optimal transportation on geometric
    domains", 2015.

    Examples
    --------
    >>> from volmorph.transport import GridCost, sinkhorn
    >>> before, after = [[1.0, 0.0], [0.0, 0.0]], [[0.0, 0.0], [0.0, 1.0]]
    >>> round(float(sinkhorn(before, after, GridCost((2, 2), spacing=(3, 4))).cost), 6)
    25.0
    """

    shape: Shape
    spacing: tuple[float, ...]

    def __init__(self, shape: Any, spacing: Any = None) -> None:
        lengths, steps = _check_grid(shape, spacing)
        if max(lengths) ** 2 > MOST_ENTRIES:
            raise ValueError(
                f"shape={shape!r} has an axis over the limit of {math.isqrt(MOST_ENTRIES):,}; use fewer bins"
            )
        object.__setattr__(self, "shape", lengths)
        object.__setattr__(self, "spacing", steps)


@uncompiled
def build_cost_matrix(shape: Any, p: float = 2, *, spacing: Any = None, like: Any = None) -> Any:
    """Make the matrix of the Minkowski distances between every two cells of a grid.

    The cells are numbered in C order. As in SciPy's `cdist`, the distances are not raised to the power `p`.

    Parameters
    ----------
    shape : int or sequence of int
        The shape of the grid, which has at most 16,384 cells. `GridCost` serves larger grids.
    p : float
        1 for city blocks, 2 for Euclidean distance, ``inf`` for the chessboard; anything positive.
    spacing : float or sequence of float, optional
        The size of a cell along each axis; by default 1.
    like : array or tensor, optional
        The matrix is of its kind and on its device, and is float32 if that is. By default NumPy's float64.

    Returns
    -------
    array or tensor
        A square matrix with a row and a column for each cell, computed at the call.

    See Also
    --------
    GridCost : Stands for the squared Euclidean distances, without a matrix.
    sinkhorn : Takes the matrix as its `cost`.

    Examples
    --------
    >>> from volmorph.transport import build_cost_matrix
    >>> build_cost_matrix((2, 2), p=1)[0]
    array([0., 1., 1., 2.])
    """
    lengths, steps = _check_grid(shape, spacing)
    power, cells = float(real_number(p, "p")), math.prod(lengths)
    if not power > 0:
        raise ValueError(f"p={p!r} must be positive; use 2 for Euclidean distance")
    check_entries(cells * cells, f"a cost matrix for shape={shape!r}", USE_A_GRID)
    if like is not None and not hasattr(like, "dtype"):
        raise TypeError(f"like must be an array or a tensor, such as a histogram, not {type(like).__name__}")
    single = like is not None and str(like.dtype).endswith("float32")
    matrix = np.empty((cells, cells), np.float32 if single else np.float64)
    # A distance depends only on how far apart the cells are along each axis.
    norms = _norms(lengths, steps, power)
    places, rows = np.indices(lengths).reshape(len(lengths), -1), ceil_div(STRIP, cells)
    for start in range(0, cells, rows):
        matrix[start : start + rows] = norms[tuple(abs(at[start : start + rows, None] - at) for at in places)]
    if is_tensor(like):
        return sys.modules["torch"].from_numpy(matrix).to(like.device)
    if on_gpu(like):
        with gpu().device_of(like):
            return gpu().upload(matrix)
    return matrix


def grid_terms(grid: GridCost) -> list[NDArray[np.float64]]:
    """The cost along each axis that has more than one cell, of which there is at least one."""
    lines = [np.arange(n) * step for n, step in zip(grid.shape, grid.spacing, strict=True) if n > 1]
    return [np.subtract.outer(line, line) ** 2 for line in lines or [np.zeros(1)]]


def check_entries(entries: int, what: str, way_out: str) -> None:
    if entries > MOST_ENTRIES:
        raise ValueError(f"{what} has {entries:,} entries, over the limit of {MOST_ENTRIES:,}; {way_out}")


def _check_grid(shape: Any, spacing: Any) -> tuple[Shape, tuple[float, ...]]:
    shape, spacing = plain(shape, "shape"), plain(spacing, "spacing")
    given = shape if np.iterable(shape) else [shape]
    lengths = tuple(whole_number(length, "an entry of shape", 1) for length in given)
    if not lengths:
        raise ValueError("shape=() has no axes; give at least one length")
    return lengths, check_spacing(spacing, tuple(range(len(lengths))), len(lengths), "spacing")


def _norms(shape: Shape, spacing: tuple[float, ...], p: float) -> NDArray[np.float64]:
    """Each cell's distance from the first."""
    gaps = [at * step for at, step in zip(np.indices(shape), spacing, strict=True)]
    longest: NDArray[np.float64] = functools.reduce(np.maximum, gaps)
    if p == math.inf:
        return longest
    # Powers other than these could overflow, unless the gaps are scaled to at most 1.
    scale = 1.0 if p in (1, 2) else np.where(longest > 0, longest, 1.0)
    norms: NDArray[np.float64] = scale * sum((gap / scale) ** p for gap in gaps) ** (1 / p)
    return norms
