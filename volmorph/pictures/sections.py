"""Reads the orthogonal slices through a point of a volume, and nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.calibration import Axis, Calibration
from volmorph.graph.nodes.nodes import bundle
from volmorph.graph.passes.deferred import Resolver
from volmorph.graph.passes.loop import complete, filled
from volmorph.graph.passes.run import running
from volmorph.graph.passes.work import together
from volmorph.kernels.core.devices import to_host
from volmorph.ops.core.arguments import whole_number
from volmorph.ops.core.dispatch import load
from volmorph.volume import Volume, node_of
from volmorph.windows import Shape, ceil_div

MOST_PIXELS = 2048
"""The most pixels along a side of a slice. A longer one is read at a stride."""


@dataclass(frozen=True)
class Section:
    down: Axis
    across: Axis
    lengths: tuple[int, int]
    """Voxels along the two."""
    fixed: str
    """Where it lies along the other axes."""
    layers: list[NDArray[Any]]


def sections(arrays: Sequence[Any], calibration: Calibration, at: Any) -> list[Section]:
    """The arrays have the shape of the first, or length 1 along an axis."""
    shape, axes = arrays[0].shape, calibration.axes
    spatial = calibration.spatial if len(calibration.spatial) > 1 else tuple(range(len(shape)))
    shown = ([k for k in spatial[:-2] if shape[k] > 1] + list(spatial[-2:]))[-3:]
    point = _point(at, calibration.names, shape, shown)
    planes = [shown] if len(shown) == 2 else [shown[1:], shown[::2], shown[:2]]

    def cut(x: Any, plane: list[int]) -> Any:
        index = [
            slice(None, None, ceil_div(n, MOST_PIXELS)) if k in plane else min(point[k], n - 1)
            for k, n in enumerate(x.shape)
        ]
        return to_host(load(x[tuple(index)])).copy()

    # In one run, so that the passes of a global operator are not repeated for each slice.
    roots = [node_of(x) for x in arrays if isinstance(x, Volume)]
    with running(bundle(roots)) as run:
        nodes = complete(together(*map(Resolver(roots, run).resolved, roots)), run)
        solved = iter(complete(filled(bundle(nodes)), run).inputs)
        ready = [Volume(next(solved)) if isinstance(x, Volume) else x for x in arrays]
        return [
            Section(
                axes[plane[0]],
                axes[plane[1]],
                (shape[plane[0]], shape[plane[1]]),
                ", ".join(
                    f"{axes[k].name} = {i}" for k, i in enumerate(point) if k not in plane and shape[k] > 1
                ),
                list(np.broadcast_arrays(*(cut(x, plane) for x in ready))),
            )
            for plane in planes
        ]


def _point(at: Any, names: tuple[str, ...], shape: Shape, shown: list[int]) -> list[int]:
    point = [n // 2 if k in shown else 0 for k, n in enumerate(shape)]
    if at is not None and not isinstance(at, Mapping):
        raise TypeError(f"at must map names of axes to indices, as in at={{{names[0]!r}: 0}}, not {at!r}")
    for name, given in (at or {}).items():
        if name not in names:
            raise ValueError(f"at names the axis {name!r}, but the volume has {', '.join(names)}")
        index, length = whole_number(given, f"at[{name!r}]"), shape[names.index(name)]
        if not -length <= index < length:
            raise ValueError(f"at has {name} = {index}, but that axis has length {length}")
        point[names.index(name)] = index % length
    return point
