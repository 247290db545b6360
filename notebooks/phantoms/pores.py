"""A micro-CT scan of a solid with round pores, which cylindrical throats join into a network.

The pores lie near the nodes of a lattice, and shrink with depth. Only some neighbours have a throat, so the
ways through are winding, and some pores are closed. Throats lead out through the top and the bottom only.
All answers follow from the centres and radii, without counting a voxel. Lengths are in micrometres.
"""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas
import tifffile
from numpy.typing import NDArray

import volmorph

Floats = NDArray[np.float64]

SPACING, PITCH, NODES = 2.0, 56.0, 4
SIDE = round(NODES * PITCH / SPACING)
"""The voxels along each axis. The first one's centre is at 0."""
VOID, SOLID, NOISE, BLUR = 12_000, 36_000, 3_000, 0.6 * SPACING
SEED = 5
"""With some seeds no way leads through the sample."""
TOP, BOTTOM = -1, -2
"""What stands for the second pore of a throat that leaves the sample."""


@dataclass(frozen=True)
class Known:
    """The answers that the construction gives."""

    porosity: float
    open_porosity: float
    """The share of the sample in pores that are connected to both the top and the bottom."""
    specific_surface: float
    euler_number: int
    tortuosity: float
    profile: Floats
    """The porosity of each slice."""
    pores: pandas.DataFrame
    """Each pore's centre `z`, `y`, `x`, its `diameter`, and whether it `is_open`."""
    throats: pandas.DataFrame
    """The rows `a` and `b` of the two pores that each throat joins, and its `radius`."""
    sizes: pandas.DataFrame
    """The `diameter` and the `volume` of each pore and throat, by rising diameter."""


@dataclass(frozen=True)
class Throat:
    """A cylinder between two mouths, which are discs across it. A mouth's rim lies on its pore's surface."""

    pores: tuple[int, int]
    mouths: Floats
    radius: float

    @property
    def length(self) -> float:
        return float(np.linalg.norm(self.mouths[1] - self.mouths[0]))

    @property
    def direction(self) -> Floats:
        return np.asarray((self.mouths[1] - self.mouths[0]) / self.length)

    def disc(self, count: int) -> Floats:
        """Offsets from the axis that cover a cross-section evenly, like the seeds of a sunflower."""
        across = np.linalg.svd(self.direction[None])[2][1:]
        turns, radii = np.arange(count) * np.pi * (3 - 5**0.5), np.sqrt((np.arange(count) + 0.5) / count)
        return np.asarray(self.radius * (radii * [np.cos(turns), np.sin(turns)]).T @ across)

    def rim(self, count: int) -> Floats:
        across, turns = np.linalg.svd(self.direction[None])[2][1:], np.arange(count) * 2 * np.pi / count
        return np.asarray(self.radius * np.transpose([np.cos(turns), np.sin(turns)]) @ across)


def make(folder: str | Path, seed: int = SEED) -> Known:
    """Write the slices to `folder`/pore_slices, as 16-bit TIFF files that record no spacing."""
    random = np.random.default_rng(seed)
    centres, radii, throats = _network(random)
    solid = volmorph.gaussian_filter(_solid_share(centres, radii, throats), BLUR / SPACING)
    (slices := Path(folder) / "pore_slices").mkdir(parents=True, exist_ok=True)
    for number, share in enumerate(solid):
        grey = random.normal(VOID + (SOLID - VOID) * share, NOISE)
        tifffile.imwrite(slices / f"slice_{number:03}.tif", grey.clip(0, 65_535).round().astype(np.uint16))
    return _answers(centres, radii, throats)


def answers(seed: int = SEED) -> Known:
    """Return what `make` does, without writing a scan."""
    return _answers(*_network(np.random.default_rng(seed)))


def _network(random: np.random.Generator) -> tuple[Floats, Floats, list[Throat]]:
    nodes = np.indices((NODES,) * 3).reshape(3, -1).T
    centres = (nodes + 0.5) * PITCH + random.uniform(-4, 4, nodes.shape)
    radii = 19 - 1.5 * nodes[:, 0] + random.uniform(-2, 2, len(nodes))
    throats = []
    for a, b in itertools.combinations(range(len(nodes)), 2):
        step = nodes[b] - nodes[a]
        if abs(step).sum() == 1 and random.random() < (0.2 if step[0] else 0.5):
            # At under half of a pore's radius, two throats cannot meet outside the pore.
            radius = random.uniform(0.35, 0.5) * radii[[a, b]].min()
            direction = (centres[b] - centres[a]) / np.linalg.norm(centres[b] - centres[a])
            depths = np.sqrt(radii[[a, b]] ** 2 - radius**2) * [1, -1]
            throats.append(Throat((a, b), centres[[a, b]] + depths[:, None] * direction, radius))
    for side, layer, z in ((TOP, 0, -0.5), (BOTTOM, NODES - 1, SIDE - 0.5)):
        for a in random.choice(np.flatnonzero(nodes[:, 0] == layer), 5, replace=False).tolist():
            radius, mouths = 0.45 * radii[a], centres[[a, a]]
            mouths[0, 0] += np.sqrt(radii[a] ** 2 - radius**2) * (1 if layer else -1)
            mouths[1, 0] = z * SPACING
            throats.append(Throat((a, side), mouths, radius))
    return centres, radii, throats


def _solid_share(centres: Floats, radii: Floats, throats: list[Throat]) -> NDArray[np.float32]:
    """How much of each voxel is solid, judged by the distance from its centre to the nearest wall."""
    solid = np.ones((SIDE,) * 3, np.float32)
    balls = [(centre, centre, radius) for centre, radius in zip(centres, radii, strict=True)]
    for start, end, radius in [*balls, *((*throat.mouths, throat.radius) for throat in throats)]:
        low, high = np.minimum(start, end) - radius, np.maximum(start, end) + radius
        corners = (np.array([low, high]) // SPACING + [[0], [3]]).astype(int).clip(0, SIDE)
        box = tuple(map(slice, *corners))
        offsets, axis = np.moveaxis(np.mgrid[box], 0, -1) * SPACING - start, end - start
        along = (offsets @ axis / (axis @ axis or 1)).clip(0, 1)
        outside = np.linalg.norm(offsets - along[..., None] * axis, axis=-1) - radius
        solid[box] = np.minimum(solid[box], (0.5 + outside / SPACING).clip(0, 1))
    return solid


def _answers(centres: Floats, radii: Floats, throats: list[Throat]) -> Known:
    # Each throat takes a cap from the surface of its pores, and that cap's volume lies in both.
    pore_volumes, surface = 4 / 3 * np.pi * radii**3, 4 * np.pi * (radii**2).sum()
    throat_volumes = np.array([np.pi * throat.radius**2 * throat.length for throat in throats])
    for k, throat in enumerate(throats):
        own = radii[[pore for pore in throat.pores if pore >= 0]]
        caps = own - np.sqrt(own**2 - throat.radius**2)
        throat_volumes[k] -= (np.pi * caps**2 * (own - caps / 3)).sum()
        surface += 2 * np.pi * (throat.radius * throat.length - own @ caps)

    inner = [(*throat.pores, throat.radius) for throat in throats if throat.pores[1] >= 0]
    clusters = np.arange(len(radii))
    for a, b, _ in inner:
        clusters[clusters == clusters[b]] = clusters[a]
    top, bottom = ({clusters[t.pores[0]] for t in throats if t.pores[1] == side} for side in (TOP, BOTTOM))
    is_open = np.isin(clusters, list(top & bottom))
    open_volume = pore_volumes @ is_open + throat_volumes @ is_open[[throat.pores[0] for throat in throats]]

    total = (SIDE * SPACING) ** 3
    diameters = 2 * np.append(radii, [throat.radius for throat in throats])
    sizes = pandas.DataFrame({"diameter": diameters, "volume": np.append(pore_volumes, throat_volumes)})
    return Known(
        porosity=sizes.volume.sum() / total,
        open_porosity=open_volume / total,
        specific_surface=surface / total,
        euler_number=len(radii) - len(inner),
        tortuosity=_tortuosity(throats),
        profile=_slice_volumes(centres, radii, throats) / (total / SIDE),
        pores=pandas.DataFrame(centres, columns=list("zyx")).assign(diameter=2 * radii, is_open=is_open),
        throats=pandas.DataFrame(inner, columns=["a", "b", "radius"]),
        sizes=sizes.sort_values("diameter", ignore_index=True),
    )


def _slice_volumes(centres: Floats, radii: Floats, throats: list[Throat]) -> Floats:
    """The void in each slice. That of balls is exact, and that of throats is summed over many points."""
    edges = (np.arange(SIDE + 1) - 0.5) * SPACING
    heights = (edges[:, None] - centres[:, 0]).clip(-radii, radii)
    volumes = np.diff((np.pi * (radii**2 * heights - heights**3 / 3)).sum(1))
    for throat in throats:
        axis = throat.mouths[0] + (np.arange(64)[:, None] + 0.5) / 64 * throat.length * throat.direction
        points = (axis[:, None] + throat.disc(200)).reshape(-1, 3)
        each = np.pi * throat.radius**2 * throat.length / len(points)
        for pore in (pore for pore in throat.pores if pore >= 0):
            points = points[np.linalg.norm(points - centres[pore], axis=1) > radii[pore]]
        volumes += each * np.histogram(points[:, 0], edges)[0]
    return np.asarray(volumes)


def _tortuosity(throats: list[Throat]) -> float:
    """The mean length of the shortest ways from the top to the points of the bottom, over the height.

    Pores and throats are convex, so a shortest way is straight from each mouth to the next. Some points
    stand for each mouth, and their distances from the top are lowered until none changes (Bellman-Ford).
    """
    points = {
        (k, end): throat.mouths[end] + np.vstack([throat.disc(20), throat.rim(40)])
        for k, throat in enumerate(throats)
        for end in (0, 1)
    }
    pore_at = {(k, end): throats[k].pores[end] for k, end in points}
    steps = {
        (a, b): np.linalg.norm(points[a][:, None] - points[b], axis=-1)
        for a, b in itertools.permutations(points, 2)
        if a[0] == b[0] or pore_at[a] == pore_at[b] >= 0
    }
    ways = {mouth: np.full(60, 0 if pore == TOP else np.inf) for mouth, pore in pore_at.items()}
    changed = {mouth for mouth, pore in pore_at.items() if pore == TOP}
    while changed:
        sources, changed = changed, set()
        for (a, b), lengths in steps.items():
            if a in sources and ((through := (ways[a][:, None] + lengths).min(0)) < ways[b]).any():
                ways[b] = np.minimum(ways[b], through)
                changed.add(b)
    outlets = [mouth for mouth, pore in pore_at.items() if pore == BOTTOM and ways[mouth][0] < np.inf]
    if not outlets:
        return np.inf
    areas = [throats[k].radius ** 2 for k, _ in outlets]
    # The scan's first and last planes lie half a voxel inside the sample.
    length = np.average([ways[mouth][:20].mean() for mouth in outlets], weights=areas) - SPACING
    return float(length / ((SIDE - 1) * SPACING))


if __name__ == "__main__":
    make(".")
