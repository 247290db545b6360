"""A fluorescence stack of two vessel trees, with round cells between them and a haze over everything.

Each branch is an arc of a circle with an even radius, and forks in two, which are thinner by Murray's law.
The voxels are deeper than wide, and the light fades with depth. Lengths are in micrometres.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas
import tifffile
from numpy.typing import NDArray

import volmorph

Floats = NDArray[np.float64]

SHAPE, SPACING = (44, 150, 220), np.array([1.5, 1.0, 1.0])
TRUNK_LENGTH, TRUNK_RADIUS, GENERATIONS = 44.0, 4.5, 4
CELLS, CELL_RADIUS, CLEARANCE = 12, 4.0, 9.0
PHOTONS, BLUR = 120, (0.9, 0.6, 0.6)
"""The brightness of a filled voxel at the top, and the standard deviations of the microscope's blur."""


@dataclass(frozen=True)
class Known:
    """The answers that the construction gives."""

    branches: pandas.DataFrame
    """Each branch's `tree`, `generation`, `length`, `chord` and `radius`, and the positions of its ends."""
    cells: pandas.DataFrame
    """Each cell's centre `z`, `y`, `x`, and its `diameter`."""


@dataclass(frozen=True)
class Tube:
    """Points along a centre line, and its radius. A cell is a tube of one point."""

    line: Floats
    radius: float
    tree: int = -1
    generation: int = -1

    def gap(self, other: "Tube") -> float:
        nearest = np.linalg.norm(self.line[::4, None] - other.line[::4], axis=-1).min()
        return float(nearest - self.radius - other.radius)

    @property
    def is_inside(self) -> bool:
        margin = self.radius + 3
        return bool(((self.line > margin) & (self.line < SHAPE * SPACING - margin)).all())


def make(folder: str | Path, seed: int = 0) -> Known:
    """Write `folder`/vessels.tif, a 16-bit ImageJ stack that records its spacing."""
    random = np.random.default_rng(seed)
    tubes = _tubes(random)
    z, y, x = np.ix_(*(np.linspace(0, 1, n) for n in SHAPE))
    haze = 0.2 + np.exp(-((y - 0.4) ** 2 + (x - 0.7) ** 2) / 0.2)
    light = (volmorph.gaussian_filter(_filled_share(tubes), BLUR / SPACING) + haze) * (1 - 0.4 * z)
    Path(folder).mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(
        Path(folder) / "vessels.tif",
        (100 + 4 * random.poisson(PHOTONS * light)).astype(np.uint16),
        imagej=True,
        resolution=tuple(1 / SPACING[:0:-1]),
        metadata={"axes": "ZYX", "spacing": SPACING[0], "unit": "um"},
    )
    return _answers(tubes)


def answers(seed: int = 0) -> Known:
    """Return what `make` does, without writing a stack."""
    return _answers(_tubes(np.random.default_rng(seed)))


def _answers(tubes: list[Tube]) -> Known:
    cells = pandas.DataFrame([cell.line[0] for cell in tubes[-CELLS:]], columns=list("zyx"))
    return Known(pandas.DataFrame(map(_row, tubes[:-CELLS])), cells.assign(diameter=2 * CELL_RADIUS))


def _tubes(random: np.random.Generator) -> list[Tube]:
    """The branches of both trees, and then the cells."""
    tubes: list[Tube] = []
    for tree, (start, direction) in enumerate([((33, 10, 60), (0, 1, 0)), ((33, 140, 160), (0, -1, 0))]):
        tubes += _tree(random, tubes, np.array(start, float), np.array(direction, float), tree)
    count = len(tubes) + CELLS
    while len(tubes) < count:
        cell = Tube(random.uniform(0, SHAPE * SPACING, (1, 3)), CELL_RADIUS)
        tubes += [cell] if _fits(cell, tubes) else []
    return tubes


def _tree(
    random: np.random.Generator, others: list[Tube], start: Floats, direction: Floats, tree: int
) -> list[Tube]:
    """Grow a tree fork by fork, and start again if there is no room for a fork."""
    while True:
        grown = [Tube(_arc(random, start, direction, TRUNK_LENGTH), TRUNK_RADIUS, tree, 0)]
        for parent in grown:
            if parent.generation == GENERATIONS - 1:
                return grown
            rest = [*others, *(tube for tube in grown if tube is not parent)]
            fork = next((pair for pair in _forks(random, parent) if all(_fits(t, rest) for t in pair)), None)
            if fork is None:
                break
            grown += fork


def _forks(random: np.random.Generator, parent: Tube) -> Iterator[list[Tube]]:
    """Some pairs of branches that could go on from the end of a parent."""
    onward, generation = _unit(parent.line[-1] - parent.line[-2]), parent.generation + 1
    for _ in range(30):
        sideways, share = _across(random, onward), random.uniform(0.4, 0.6)
        angles = np.radians(random.uniform(38, 52, 2)) * [1, -1]
        lengths = TRUNK_LENGTH * 0.85**generation * random.uniform(0.8, 1.2, 2)
        radii = parent.radius * np.cbrt([share, 1 - share])
        yield [
            Tube(
                _arc(random, parent.line[-1], onward * np.cos(angle) + sideways * np.sin(angle), length),
                radius,
                parent.tree,
                generation,
            )
            for angle, length, radius in zip(angles, lengths, radii, strict=True)
        ]


def _arc(random: np.random.Generator, start: Floats, direction: Floats, length: float) -> Floats:
    bend = np.radians(random.uniform(15, 50))
    angles = np.linspace(0, bend, round(2 * length))[:, None]
    offsets = np.sin(angles) * direction + (1 - np.cos(angles)) * _across(random, direction)
    return np.asarray(start + length / bend * offsets)


def _across(random: np.random.Generator, direction: Floats) -> Floats:
    return _unit(np.cross(direction, random.normal(size=3)))


def _unit(vector: Floats) -> Floats:
    return vector / np.linalg.norm(vector)


def _fits(tube: Tube, others: list[Tube]) -> bool:
    return tube.is_inside and all(tube.gap(other) > CLEARANCE for other in others)


def _filled_share(tubes: list[Tube]) -> NDArray[np.float32]:
    """How much of each voxel is filled, judged by the distance from its centre to the nearest wall."""
    filled = np.zeros(SHAPE, np.float32)
    for tube in tubes:
        for point in tube.line:
            corners = np.array([point - tube.radius, point + tube.radius]) // SPACING + [[0], [3]]
            box = tuple(map(slice, *corners.astype(int)))
            distances = np.linalg.norm(np.moveaxis(np.mgrid[box], 0, -1) * SPACING - point, axis=-1)
            filled[box] = np.maximum(filled[box], (0.5 + tube.radius - distances).clip(0, 1))
    return filled


def _row(tube: Tube) -> dict[str, float]:
    return {
        "tree": tube.tree,
        "generation": tube.generation,
        "length": np.linalg.norm(np.diff(tube.line, axis=0), axis=1).sum(),
        "chord": float(np.linalg.norm(tube.line[-1] - tube.line[0])),
        "radius": tube.radius,
        **{f"start_{axis}": at for axis, at in zip("zyx", tube.line[0], strict=True)},
        **{f"end_{axis}": at for axis, at in zip("zyx", tube.line[-1], strict=True)},
    }


if __name__ == "__main__":
    make(".")
