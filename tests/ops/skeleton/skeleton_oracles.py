"""Skeletons and their graphs by their definitions, a voxel at a time."""

import functools
import itertools
import math

import numpy as np
import pandas as pd
from scipy import ndimage

ORDER = "000", "001", "011", "010", "110", "111", "101", "100"


@functools.cache
def counts(bits, ndim):
    """The components of the foreground around a voxel, and those of the background that touch its faces."""
    around, centre = np.frombuffer(bits, bool).reshape((3,) * ndim).copy(), (1,) * ndim
    faces, background = ndimage.generate_binary_structure(ndim, 1), ~around
    around[centre] = background[centre] = False
    labels = ndimage.label(background & ndimage.generate_binary_structure(ndim, 2), faces)[0]
    return ndimage.label(around, np.ones_like(around))[1], len(set(labels[faces].tolist()) - {0})


def thinned(mask, kept=()):
    x, kept = np.pad(mask != 0, 1), {tuple(at + 1 for at in voxel) for voxel in kept}

    def around(voxel):
        return counts(x[tuple(slice(at - 1, at + 2) for at in voxel)].tobytes(), x.ndim)

    while True:
        before, border = x.sum(), voxels_of(x & ~ndimage.binary_erosion(x))
        kept |= {voxel for voxel in border if around(voxel)[0] > 1}
        candidates = [voxel for voxel in border if voxel not in kept and around(voxel) == (1, 1)]
        for voxel in sorted(
            candidates, key=lambda v: ORDER.index("".join(str(~at & 1) for at in v).zfill(3))
        ):
            x[voxel] = around(voxel) != (1, 1)
        if x.sum() == before:
            return x[(slice(1, -1),) * x.ndim]


def voxels_of(mask):
    return list(map(tuple, np.argwhere(mask).tolist()))


def for_each_entry(function, x, axes):
    x, axes = np.asarray(x), range(np.ndim(x)) if axes is None else np.array(axes) % np.ndim(x)
    result = np.zeros(x.shape, bool)
    for entry in itertools.product(
        *([slice(None)] if k in axes else range(n) for k, n in enumerate(x.shape))
    ):
        result[entry] = function(x[entry])
    return result


def skeletonize(mask, prune=0, spacing=1, axes=None):
    """`spacing` is in the order of the volume's axes."""

    def pruned(x):
        x = thinned(x)
        if not prune:
            return x
        graph = Graph(x, spacing)
        for voxels in graph.branches:
            if [end in voxels for end in graph.ends(voxels)].count(True) == 1 and graph.length(
                voxels
            ) < prune:
                x[tuple(np.transpose(voxels))] = False
        return thinned(x, [voxel for voxel, others in graph.near.items() if len(others) == 1])

    return for_each_entry(pruned, mask, axes)


class Graph:
    def __init__(self, skeleton, spacing=1, axes=None):
        x = np.asarray(skeleton) != 0
        self.axes = sorted(range(x.ndim) if axes is None else np.array(axes) % x.ndim)
        self.spacing = np.zeros(x.ndim)
        self.spacing[self.axes] = spacing
        box = np.pad(
            np.ones([3 if k else 1 for k in self.spacing]), [(int(not k),) * 2 for k in self.spacing]
        )
        steps, voxels = [step for step in (np.argwhere(box) - 1).tolist() if any(step)], set(voxels_of(x))
        self.near = {v: {tuple(map(int.__add__, v, step)) for step in steps} & voxels for v in voxels}
        self.ids = ndimage.label(self.mask(filter(self.is_fork, voxels), x.shape), box)[0]
        forks = self.ids.copy()
        for voxel, others in self.near.items():
            if len(others) == 2 and len(found := {forks[other] for other in others}) == 1:
                self.ids[voxel] = found.pop()
        self.junctions, self.branches = (
            [voxels_of(labels == k + 1) for k in range(labels.max(initial=0))]
            for labels in (self.ids, ndimage.label(x & (self.ids == 0), box)[0])
        )

    def is_fork(self, voxel):
        others = self.near[voxel]
        return len(others) > 2 or any(self.near[other] & others for other in others)

    @staticmethod
    def mask(voxels, shape):
        mask = np.zeros(shape, bool)
        for voxel in voxels:
            mask[voxel] = True
        return mask

    def ends(self, voxels):
        free = [v for v in voxels for _ in range(2 - len(self.near[v]))]
        return sorted(free + [other for v in voxels for other in self.near[v] if self.ids[other]])

    def distance(self, a, b):
        return math.hypot(*np.subtract(a, b) * self.spacing)

    def length(self, voxels):
        steps = {frozenset((v, other)) for v in voxels for other in self.near[v]}
        return math.fsum(self.distance(*step) for step in steps)

    def smoothed_length(self, voxels, span):
        """Of the running means of its points, with the ends repeated, or once around a ring."""
        ends = self.ends(voxels)
        line, rest = (ends or voxels)[:1], set(voxels)
        while onward := self.near[line[-1]] & rest - set(line):
            line.append(min(onward))
        line += [end for end in ends[1:] if end not in voxels]
        points = np.pad(
            np.array(line) * self.spacing, [(span, span * bool(ends)), (0, 0)], "edge" if ends else "wrap"
        )
        means = np.lib.stride_tricks.sliding_window_view(points, span, axis=0).mean(-1)
        return math.fsum(np.linalg.norm(np.diff(means, axis=0), axis=1))

    def junction(self, number, voxels):
        return {
            "junction": number,
            "voxels": len(voxels),
            "degree": sum(not self.ids[other] for v in voxels for other in self.near[v]),
            "euler_number": euler_number(np.array(voxels)[:, self.axes]),
            **{f"centroid_{k}": np.mean(voxels, 0)[k] * self.spacing[k] for k in self.axes},
        }

    def branch(self, number, voxels, span=1):
        start, end = self.ends(voxels) or voxels[:1] * 2
        return {
            "branch": number,
            "start_junction": int(self.ids[start]),
            "end_junction": int(self.ids[end]),
            "free_ends": sum(end in voxels for end in self.ends(voxels)),
            "voxels": len(voxels),
            "length": self.length(voxels) if span == 1 else self.smoothed_length(voxels, span),
            "chord": self.distance(start, end),
            **{f"start_{k}": start[k] * self.spacing[k] for k in self.axes},
            **{f"end_{k}": end[k] * self.spacing[k] for k in self.axes},
        }


def euler_number(voxels):
    """Of closed cubes: corners less edges plus faces less cubes."""
    steps = np.array(list(itertools.product(range(3), repeat=voxels.shape[1])))
    cells = np.unique((2 * voxels[:, None] + steps).reshape(-1, voxels.shape[1]), axis=0)
    return int(((-1) ** (cells % 2).sum(1)).sum())


def skeleton_graph(skeleton, distances=None, spacing=1, axes=None, smoothing=1):
    """A table without rows has no columns."""
    graph = Graph(skeleton, spacing, axes)

    branch = functools.partial(graph.branch, span=smoothing)

    def row(columns, number, voxels):
        found = {f"index_{k}": at for k, at in enumerate(voxels[0]) if k not in graph.axes}
        found |= columns(number, voxels)
        if distances is not None:
            radii = np.array([distances[voxel] for voxel in voxels], float)
            found |= {"radius_mean": radii.mean(), "radius_min": radii.min(), "radius_max": radii.max()}
        return found

    return tuple(
        pd.DataFrame([row(columns, k + 1, voxels) for k, voxels in enumerate(parts)])
        for columns, parts in ((graph.junction, graph.junctions), (branch, graph.branches))
    )


ORACLES = {"skeleton_graph": skeleton_graph, "skeletonize": skeletonize}
