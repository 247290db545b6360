"""The seeded watershed, on a whole array or in rounds over blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from volmorph.graph.passes.rounds.faces.rounds import in_face_rounds
from volmorph.graph.passes.rounds.faces.visits import FaceProblem, Offer
from volmorph.kernels.core.blocks import BOOL, Block, DType, empty_like
from volmorph.kernels.core.connectivity import Connectivity
from volmorph.kernels.watershed.basins import Terrain, offer
from volmorph.kernels.watershed.costs import Face
from volmorph.kernels.watershed.repairs import repaired
from volmorph.ops.core import gives, roles, takes
from volmorph.ops.core.arguments import check_axes, check_input, whole_number
from volmorph.ops.core.declaration import operator
from volmorph.ops.core.dispatch import run_global
from volmorph.ops.core.elements import generate_binary_structure
from volmorph.ops.core.pointwise import is_nonzero
from volmorph.ops.extrema.plateaus import check_alike, local_minima
from volmorph.ops.labels.label import check_connectivity, lazy_label
from volmorph.windows import Shape, Window, corner_of

_MOST_AXES = 6
"""With more axes, a block would be mostly faces."""

Markers = Annotated[
    Any,
    roles.Input(gives.LABELS),
    """array, optional
    Of the image's shape and any integer dtype, with an id where a basin starts and zero elsewhere. By
    default the `local_minima` within the mask, numbered in C order.""",
]
ConnectivityOrder = Annotated[
    int,
    """int
    Along how many axes a step may go at once: 1 for neighbours across faces only, and the number of `axes`
    for all.""",
]
Within = Annotated[
    Any,
    roles.Input(gives.MASK),
    """array, optional
    Of the image's shape. The flood stays where this is not zero.""",
]


def _sparse_markers(x: Any) -> Any:
    return (x >> 8) * (x % 61 == 0)


@operator(
    gives.LABELS,
    {"image": lambda x: x >> 12, "markers": _sparse_markers, "mask": lambda x: x > 22000},
    {"connectivity": 3},
)
def watershed(
    image: takes.Grey,
    markers: Markers = None,
    connectivity: ConnectivityOrder = 1,
    *,
    mask: Within = None,
    axes: takes.Axes = None,
) -> Any:
    """Flood the image from the markers, and give each voxel the id of the flood that reaches it first.

    The result equals ITK's watershed from markers, without lines, whatever the chunks. It has the markers'
    dtype, and is zero outside the mask and where no marker reaches. scikit-image's differs only where marker
    voxels of equal value compete. A flat image is divided by city-block distance; use `expand_labels` for
    the Euclidean one. NaN within the mask is a `ValueError`, which lazy input raises when it is computed.

    {parameters}

    See Also
    --------
    split_objects : Finds the markers of touching objects, and floods their distance map.
    extended_minima : Marks the pits that are deep enough to be markers.
    label : Gives each marker its id.

    References
    ----------
    Meyer, "Topographic distance and watershed lines", 1994.

    Examples
    --------
    >>> import numpy as np
    >>> import volmorph
    >>> image = volmorph.asvolume(np.array([0, 1, 2, 9, 3, 0], np.uint8), spacing="0.5um")
    >>> markers = np.array([7, 0, 0, 0, 0, 4], np.int32)
    >>> np.asarray(volmorph.watershed(image, markers)).tolist()
    [7, 7, 7, 7, 4, 4]
    >>> np.asarray(volmorph.watershed(image)).tolist()
    [1, 1, 1, 1, 2, 2]
    """
    x, values = check_input(image, "image")
    mask = check_alike(mask, "mask", x)
    structure = structure_of(connectivity, x.shape, axes)
    if markers is None:
        markers = lazy_label(local_minima(x, structure, mask=mask, axes=axes), structure, axes=axes)
    markers, dtype = check_input(check_alike(markers, "markers", x), "markers")
    inputs = [x, markers] if mask is None else [x, markers, mask]
    if dtype.kind not in "iu":
        advice = "number its objects with `label` first" if dtype == BOOL else "convert it with `astype`"
        raise TypeError(f"markers has dtype {dtype}, but must hold integer ids; {advice}")
    joined = check_connectivity(structure, x.ndim, axes)
    steps = frozenset(
        s for s in joined.offsets if all(n > 1 or not k for n, k in zip(x.shape, s, strict=True))
    )
    flood = _Flood(x.shape, dtype, steps, mask is not None, values.itemsize)
    return run_global(flood.name, flood.on_whole, partial(in_face_rounds, flood), dtype, inputs)


def structure_of(connectivity: Any, shape: Shape, axes: takes.Axes) -> Any:
    """The element that a `ConnectivityOrder` stands for."""
    rank, count = whole_number(connectivity, "connectivity", 1), len(check_axes(axes, len(shape)))
    if count > _MOST_AXES:
        raise ValueError(
            f"a watershed works along at most {_MOST_AXES} axes, not {count}; choose them with axes="
        )
    if rank > max(count, 1):
        raise ValueError(
            f"connectivity={rank} is more than the {count} axes to work along; it counts the axes along "
            f"which a neighbour may differ, so {count} joins all neighbours"
        )
    return generate_binary_structure(count, rank)


@dataclass(frozen=True)
class _Flood(FaceProblem[Face]):
    """The watershed of one block, from its markers and from the faces of its neighbours."""

    shape: Shape
    dtype: DType
    steps: frozenset[Shape]
    is_masked: bool
    itemsize: int
    """The bytes of one voxel of the image."""
    name, face_bytes = "watershed", 8

    @property
    def extra_bytes(self) -> int:  # type: ignore[override]
        return 44 + 2 * self.itemsize  # enough for a marker in every minimum of noise

    def on_whole(self, *blocks: Block) -> Block:
        if not blocks[0].size:
            return empty_like(blocks[0], self.dtype)
        return self._terrain((0,) * len(self.shape), *blocks).flood().reshape(self.shape)

    def solve(
        self,
        window: Window,
        ring: Sequence[tuple[Window, Face]],
        outer: Mapping[Shape, Window],
        *blocks: Block,
    ) -> tuple[Block, dict[Shape, Face]]:
        if not outer:
            return self._terrain(corner_of(window), *blocks).flood().reshape(blocks[0].shape), {}
        return self._terrain(corner_of(window), *blocks).flood_among(self.shape, ring, outer)

    def repair(
        self,
        window: Window,
        ring: Mapping[Shape, tuple[Window, Face]],
        outer: Mapping[Shape, Window],
        earlier: tuple[Block, dict[Shape, Face]],
        *blocks: Block,
    ) -> tuple[Block, dict[Shape, Face]] | None:
        within = partial(self._terrain, corner_of(window), *blocks[:2])
        mask, joined = (
            is_nonzero(blocks[2]) if self.is_masked else None,
            Connectivity(len(window), self.steps),
        )
        return repaired(within, mask, joined, self.shape, ring, outer, *earlier)

    def offer(self, source: Face, target: Face, direction: Shape) -> Offer | None:
        return offer(source, target, direction, Connectivity(len(self.shape), self.steps))

    def _terrain(self, corner: Shape, image: Block, markers: Block, mask: Block | None = None) -> Terrain:
        if not corner:
            image, markers, corner = image.reshape(1), markers.reshape(1), (0,)
        image = is_nonzero(image) if image.dtype == bool else image
        mask = None if mask is None else is_nonzero(mask)
        return Terrain(image, markers, mask, Connectivity(len(corner), self.steps), corner)
