"""Binary morphology, with the signatures and results of `scipy.ndimage`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.blocks import BOOL, Block, DType, empty_like
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.morphology import balls
from volmorph.kernels.morphology.binary import Bits, repeat
from volmorph.kernels.morphology.tables import packed_table_bytes
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import (
    check_axes,
    check_input,
    check_output,
    per_axis,
    real_number,
    small_array,
    whole_number,
)
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run
from volmorph.ops.core.elements import Mask, check_cell_count, generate_binary_structure, mask_from
from volmorph.ops.core.errors import ArgumentValueError
from volmorph.ops.core.neighbourhood import placed_footprint
from volmorph.ops.morphology.until_stable import Step, fill_holes, repeat_until_stable
from volmorph.windows import Reach

_ERODE, _DILATE = False, True

Structure = Annotated[
    takes.Element,
    """array or str, optional
    The structuring element, as the non-zero cells of an array or by a name such as ``"ball:5"`` or
    ``"ball:2um"``. By default a voxel and the neighbours that share a face with it.""",
]
Iterations = Annotated[
    int,
    """int
    How often each erosion or dilation is repeated. Below 1 means until nothing changes.""",
]
Within = Annotated[
    takes.Mask,
    """array, optional
    A mask of the input's shape. At each step, only the voxels where it is not zero may change.""",
]
BorderValue = Annotated[
    int | str,
    """0, 1 or "ignore"
    The value beyond the edge, for each erosion or dilation. With "ignore", only voxels inside count.""",
]
BruteForce = Annotated[
    bool,
    """bool
    It is accepted so that calls written for SciPy work, and changes nothing.""",
]


@operator(gives.MASK)
def binary_erosion(
    input: takes.Mask,
    structure: Structure = None,
    iterations: Iterations = 1,
    mask: Within = None,
    output: takes.Output = None,
    border_value: BorderValue = 0,
    origin: takes.Origin = 0,
    brute_force: BruteForce = False,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Shrink a mask, by keeping the voxels where the element fits inside the foreground.

    It takes the arguments of `scipy.ndimage.binary_erosion`, and also ``border_value="ignore"``.

    {parameters}

    See Also
    --------
    binary_dilation : Grows a mask.
    binary_opening : Removes small parts, and gives the rest its size back.
    erode_labels : Shrinks each object of a label volume.

    References
    ----------
    Serra, "Image Analysis and Mathematical Morphology", 1982.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> mask = volmorph.asvolume(np.bool_([0, 1, 1, 1, 0]), spacing="2um")
    >>> print(np.asarray(volmorph.binary_erosion(mask, "ball:2um"), int))
    [0 0 1 0 0]
    """
    return _apply((_ERODE,), input, structure, iterations, mask, output, border_value, origin, axes)


@operator(gives.MASK, {"iterations": 2, "mask": ...})
def binary_dilation(
    input: takes.Mask,
    structure: Structure = None,
    iterations: Iterations = 1,
    mask: Within = None,
    output: takes.Output = None,
    border_value: BorderValue = 0,
    origin: takes.Origin = 0,
    brute_force: BruteForce = False,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Grow a mask, by placing the element on every foreground voxel.

    It takes the arguments of `scipy.ndimage.binary_dilation`, and also ``border_value="ignore"``.

    {parameters}

    See Also
    --------
    binary_erosion : Shrinks a mask.
    binary_closing : Fills gaps, and gives the rest its size back.
    expand_labels : Grows the objects of a label volume without joining them.

    References
    ----------
    Serra, "Image Analysis and Mathematical Morphology", 1982.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> mask = volmorph.asvolume(np.bool_([0, 0, 1, 0, 0]), spacing="2um")
    >>> print(np.asarray(volmorph.binary_dilation(mask, "ball:2um"), int))
    [0 1 1 1 0]
    """
    return _apply((_DILATE,), input, structure, iterations, mask, output, border_value, origin, axes)


@operator(gives.MASK, {"structure": "box:2"})
def binary_opening(
    input: takes.Mask,
    structure: Structure = None,
    iterations: Iterations = 1,
    output: takes.Output = None,
    origin: takes.Origin = 0,
    mask: Within = None,
    border_value: BorderValue = 0,
    brute_force: BruteForce = False,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Remove the specks and bridges of a mask that the element does not fit in.

    An opening is an erosion and then a dilation. It takes the arguments of `scipy.ndimage.binary_opening`,
    and also ``border_value="ignore"``.

    {parameters}

    See Also
    --------
    binary_closing : The same for the background.
    remove_small_objects : Removes specks by their size, and leaves the other objects as they are.

    References
    ----------
    Serra, "Image Analysis and Mathematical Morphology", 1982.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> mask = volmorph.asvolume(np.bool_([1, 0, 1, 1, 1]), spacing="2um")
    >>> print(np.asarray(volmorph.binary_opening(mask, "ball:2um"), int))
    [0 0 1 1 1]
    """
    return _apply((_ERODE, _DILATE), input, structure, iterations, mask, output, border_value, origin, axes)


@operator(gives.MASK, {"structure": "ball:2"})
def binary_closing(
    input: takes.Mask,
    structure: Structure = None,
    iterations: Iterations = 1,
    output: takes.Output = None,
    origin: takes.Origin = 0,
    mask: Within = None,
    border_value: BorderValue = 0,
    brute_force: BruteForce = False,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Fill the gaps in a mask that the element does not fit in.

    A closing is a dilation and then an erosion. As in `scipy.ndimage.binary_closing`, by default the erosion
    also eats into the edges of the volume; ``border_value="ignore"``, which SciPy lacks, spares them.

    {parameters}

    See Also
    --------
    binary_opening : The same for the foreground.
    binary_fill_holes : Fills enclosed holes of any size, and leaves the surface as it is.

    References
    ----------
    Serra, "Image Analysis and Mathematical Morphology", 1982.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> mask = volmorph.asvolume(np.bool_([1, 1, 0, 1, 1]), spacing="2um")
    >>> print(np.asarray(volmorph.binary_closing(mask, "ball:2um", border_value="ignore"), int))
    [1 1 1 1 1]
    """
    return _apply((_DILATE, _ERODE), input, structure, iterations, mask, output, border_value, origin, axes)


@operator(gives.MASK, {"structure1": [[[0, 1, 1]]]})
def binary_hit_or_miss(
    input: takes.Mask,
    structure1: takes.Element = None,
    structure2: takes.Element = None,
    output: takes.Output = None,
    origin1: takes.Origin = 0,
    origin2: Annotated[int | Sequence[int] | None, roles.PerAxis()] = None,
    *,
    axes: takes.Axes = None,
    border_value: BorderValue = 0,
) -> Any:
    """Find a pattern in a mask: the voxels where one element lies in the foreground and another outside it.

    It takes the arguments of `scipy.ndimage.binary_hit_or_miss`, and also `border_value`.

    {parameters}
    structure1 : array or str, optional
        The cells that must be foreground. By default the face neighbours and the centre.
    structure2 : array or str, optional
        The cells that must be background. By default those that are not in `structure1`.
    origin1 : int or sequence of int
        Moves `structure1`.
    origin2 : int or sequence of int, optional
        Moves `structure2`; by default `origin1`.

    See Also
    --------
    binary_erosion : The same with a pattern for the foreground alone.

    References
    ----------
    Serra, "Image Analysis and Mathematical Morphology", 1982.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> mask = volmorph.asvolume(np.bool_([0, 1, 0, 1, 1]))
    >>> print(np.asarray(volmorph.binary_hit_or_miss(mask, [0, 1, 0]), int))
    [0 1 0 0 0]
    """
    x, _ = check_input(input)
    along = check_axes(axes, x.ndim)
    ones = _structure(structure1, len(along), "structure1")
    zeros = ~ones if structure2 is None else _structure(structure2, len(along), "structure2")
    hits = placed_footprint(np.asarray(ones), origin1, along, x.ndim)
    misses = placed_footprint(np.asarray(zeros), origin1 if origin2 is None else origin2, along, x.ndim)
    dtype, out = check_output(output, BOOL, x.shape)
    function = functools.partial(_hit_or_miss, hits, misses, _outside(border_value), dtype)
    return run(_stencil("hit-or-miss", function, dtype, hits.reach | misses.reach, hits, misses), [x], out)


@operator(gives.MASK, {"input": lambda x: x > 55000, "mask": ...})
def binary_propagation(
    input: takes.Mask,
    structure: Structure = None,
    mask: Within = None,
    output: takes.Output = None,
    border_value: BorderValue = 0,
    origin: takes.Origin = 0,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Grow seeds through a mask until nothing changes, which is a reconstruction by dilation.

    It takes the arguments of `scipy.ndimage.binary_propagation`. A lazy result takes two passes if the
    element holds its centre and is symmetric about it. With any other, the blocks that still change are
    visited again until none does.

    {parameters}

    See Also
    --------
    reconstruction : The same for grey values.
    hysteresis_threshold : Takes the seeds and the mask from two thresholds.
    keep_connecting : Keeps what connects given sides of the volume.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> seeds = volmorph.asvolume(np.bool_([1, 0, 0, 0, 0]))
    >>> pores = volmorph.asvolume(np.bool_([1, 1, 1, 0, 1]))
    >>> print(np.asarray(volmorph.binary_propagation(seeds, mask=pores), int))
    [1 1 1 0 0]
    """
    return _apply((_DILATE,), input, structure, 0, mask, output, border_value, origin, axes)


@operator(gives.MASK)
def binary_fill_holes(
    input: takes.Mask,
    structure: Structure = None,
    output: takes.Output = None,
    origin: takes.Origin = 0,
    *,
    axes: takes.Axes = None,
) -> Any:
    """Fill the holes in a mask: the parts of the background that do not reach the edge of the volume.

    It takes the arguments of `scipy.ndimage.binary_fill_holes`; the element says which voxels of the
    background are neighbours. A lazy result takes two passes if the element is symmetric about its centre.
    With any other, the blocks that still change are visited again until none does.

    {parameters}

    See Also
    --------
    remove_small_holes : Fills only the holes below a size.
    fill_label_holes : Fills the holes in each object of a label volume.
    grey_fill_holes : The same for grey values.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> shell = volmorph.asvolume(np.bool_([0, 1, 0, 1, 0]))
    >>> print(np.asarray(volmorph.binary_fill_holes(shell), int))
    [0 1 1 1 0]
    """
    x, _ = check_input(input)
    along = check_axes(axes, x.ndim)
    footprint = placed_footprint(_structure(structure, len(along), "structure"), origin, along, x.ndim)
    dtype, out = check_output(output, BOOL, x.shape)
    return fill_holes(footprint.mirrored, dtype, x, out)


def iterate_structure(
    structure: ArrayLike, iterations: int, origin: int | Sequence[int] | None = None
) -> Any:
    """Dilate a structuring element by itself, so that one dilation by the result does the work of several.

    It is `scipy.ndimage.iterate_structure`, except that it gives an origin back whenever it is given one.

    Parameters
    ----------
    structure : array
        Its non-zero cells are the element.
    iterations : int
        The number of dilations by `structure` that the result stands for.
    origin : int or sequence of int, optional
        The origin that goes with `structure`.

    Returns
    -------
    NumPy array, or (array, list of int)
        The larger element, and if `origin` is given, the origin that goes with it.

    See Also
    --------
    generate_binary_structure : The elements of nearest neighbours.
    binary_dilation : Repeats a dilation with `iterations`.

    Examples
    --------
    >>> import numpy as np, volmorph
    >>> print(volmorph.iterate_structure([1, 1, 0], 2).astype(int))
    [1 1 1 0 0]
    """
    cells, times = small_array(structure, "structure"), whole_number(iterations, "iterations")
    if times < 2:
        result = cells.copy()
    else:
        grown = np.zeros(check_cell_count([times * (n - 1) + 1 for n in cells.shape]), bool)
        grown[tuple(slice((times - 1) * (n // 2), (times - 1) * (n // 2) + n) for n in cells.shape)] = cells
        result = binary_dilation(grown, cells, times - 1)
    if origin is None:
        return result
    return result, [max(times, 1) * whole_number(o, "origin") for o in per_axis(origin, cells.ndim, "origin")]


def _apply(
    stages: tuple[bool, ...],
    input: Any,
    structure: Any,
    iterations: Any,
    mask: Any,
    output: Any,
    border_value: Any,
    origin: Any,
    axes: Any,
) -> Any:
    """Apply erosions and dilations in turn, with SciPy's arguments. Each stage is `_ERODE` or `_DILATE`."""
    x, _ = check_input(input)
    axes = check_axes(axes, x.ndim)
    footprint = placed_footprint(_structure(structure, len(axes), "structure"), origin, axes, x.ndim)
    times = whole_number(iterations, "iterations")
    inputs = [x] if mask is None else [x, check_input(mask, "mask")[0]]
    if inputs[-1].shape != x.shape:
        raise ArgumentValueError(
            f"mask has shape {inputs[-1].shape}, but input has shape {x.shape}; give them one shape"
        )
    dtype, out = check_output(output, BOOL, x.shape)
    outside = _outside(border_value)
    steps = [Step(footprint.mirrored if dilate else footprint, outside, dilate) for dilate in stages]
    if times < 1:
        return repeat_until_stable(steps, dtype, inputs, out)
    function = _Stages(tuple((step, times) for step in steps), dtype)
    reaches = [footprint.reach.mirrored() if dilate else footprint.reach for dilate in stages]
    reach = sum(reaches, Reach.none(x.ndim)) * times
    name = "binary-" + "-".join("dilate" if dilate else "erode" for dilate in stages)
    is_one_box = footprint.is_box and mask is None  # as `repeat` takes it
    folded = Footprint.box(footprint.reach * times) if is_one_box else footprint
    return run(_stencil(name, function, dtype, reach, folded), inputs, out)


@dataclass(frozen=True)
class _Stages:
    """Erosions and dilations, between which the mask stays packed. As a `Fusible`, it joins the next."""

    steps: tuple[tuple[Step, int], ...]
    """Each with how often it is repeated."""
    dtype: DType

    def __call__(self, x: Block, mask: Block | None = None) -> Block:
        if x.size == 0:
            return empty_like(x, self.dtype)
        active = tuple(map(any, zip(*(step.footprint.active for step, _ in self.steps), strict=True)))
        bits, allowed = Bits.pack(x, active), None if mask is None else Bits.pack(mask, active)
        for step, times in self.steps:
            bits = repeat(bits, step.footprint, step.outside, step.dilate, times, allowed)
        return cast(bits.unpack(), self.dtype)

    def then(self, other: "_Stages") -> "_Stages":
        return _Stages(self.steps + other.steps, other.dtype)


def _hit_or_miss(hits: Footprint, misses: Footprint, outside: bool | None, dtype: DType, x: Block) -> Block:
    if x.size == 0:
        return empty_like(x, dtype)
    bits = Bits.pack(x, tuple(a or b for a, b in zip(hits.active, misses.active, strict=True)))
    return cast((bits.fold(hits, outside, _ERODE) & ~bits.fold(misses, outside, _DILATE)).unpack(), dtype)


def _stencil(
    name: str, function: Callable[..., Block], dtype: DType, reach: Reach, *footprints: Footprint
) -> Stencil:
    least = min(balls.LEAST_CHORDS.values())
    extra_bytes = balls.EXTRA_BYTES if any(balls.ball_metric(each, least) for each in footprints) else 2
    tables = functools.partial(packed_table_bytes, footprints)
    return Stencil(name, function, dtype, reach, extra_bytes=extra_bytes, table_bytes=tables)


def _structure(structure: Any, rank: int, name: str) -> Mask:
    return generate_binary_structure(rank, 1) if structure is None else mask_from(structure, rank, name)


def _outside(border_value: Any) -> bool | None:
    """Return the value beyond the edge, or None if that is ignored."""
    if isinstance(border_value, str):
        if border_value != "ignore":
            raise ValueError(f"border_value={border_value!r} must be 0, 1 or 'ignore'")
        return None
    return real_number(border_value, "border_value") != 0
