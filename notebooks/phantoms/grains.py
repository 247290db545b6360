"""CT scans of wet sand in a tube, as folders of float32 TIFF slices, with the grains that they show.

The grains come from `sand.py`. Its bed is repeated along the tube and drawn a slice at a time, so a scan may
have any size. Each slice is blurred, brightened toward the rim as by beam hardening, and given its own noise.
"""

import itertools
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tifffile
from numpy.typing import NDArray

from .sand import ALONG, PERIOD, Bed, Sand, near, pack

VOXEL = 10
"""The side of a voxel in micrometres."""
WATER, CUPPING, NOISE = 0.25, 0.6, 0.15
"""Over the grey value of a grain on the axis: that of a pore, the gain at the rim, and the noise."""
SAMPLES = {
    "beach": Sand(diameter=26, spread=0.08, elongation=1.25, sharpness=2, seed=1),
    "river": Sand(diameter=30, spread=0.25, elongation=1.5, sharpness=3, seed=2),
    "crushed": Sand(diameter=31, spread=0.15, elongation=2.0, sharpness=4, seed=3),
}
CENTROID = [f"centroid_{axis}_um" for axis in "zyx"]
AXES = [f"axis_length_{k}_um" for k in range(3)]
LONG_AXIS = [f"axis_direction_0_{axis}" for axis in "zyx"]
NORMAL = [f"normal_{axis}" for axis in "zyx"]
TOLERANCES = {
    "volume (%)": 10,
    "centroid (µm)": 8,
    "lengths of the axes (µm)": 30,
    "long axis, where there is one (°)": 15,
    "coordination number": 0,
    "place of a contact (µm)": 60,
    "normal of a contact (°)": 75,
}
"""The most by which any one row may differ from the construction, even among a million. The median
stays within a fifth of it."""


class Known(NamedTuple):
    """The construction, with the columns of volmorph's tables. Grains go by `grain`, not by their labels."""

    grains: pd.DataFrame
    contacts: pd.DataFrame


def make(
    folder: str | Path, shape: tuple[int, int] = (128, 168), samples: Mapping[str, Sand] = SAMPLES
) -> Known:
    """Write `folder/NAME/slice_0000.tif` and so on. `shape` is the number of slices, and their side.

    The construction is also written, as `known_grains.csv` and `known_contacts.csv`.
    """
    (depth, side), grains, contacts = shape, [], []
    for name, sand in samples.items():
        bed = pack(sand, side)
        copies = _copies(bed, depth)
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        for earlier in Path(folder, name).glob("slice_*.tif"):
            earlier.unlink()
        for z, grey in enumerate(_scanned(_solid(bed, copies, depth, side), side, sand.seed)):
            tifffile.imwrite(Path(folder, name, f"slice_{z:04}.tif"), grey)
        known = _known(bed, copies)
        grains.append(known.grains.assign(sample=name))
        contacts.append(known.contacts.assign(sample=name))
    known = Known(pd.concat(grains, ignore_index=True), pd.concat(contacts, ignore_index=True))
    for name, table in known._asdict().items():
        table.to_csv(Path(folder, f"known_{name}.csv"), index=False)
    return known


def beside(
    known: Known, grains: pd.DataFrame, contacts: pd.DataFrame, neighbours: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Join the measured tables with the construction, whose columns get the suffix `_known`.

    A measured grain is paired with the one that was built within three voxels of its centroid. A row of
    either side that has no partner is kept, with NaN on the other side.
    """
    grains = grains.merge(neighbours[["sample", "label", "coordination_number"]], "outer")
    grains["grain"] = -1 - np.arange(len(grains))
    for name, found in grains.dropna(subset=CENTROID).groupby("sample"):
        built = known.grains[known.grains["sample"] == name]
        ours, theirs = near(found[CENTROID].to_numpy(), built[CENTROID].to_numpy(), 3 * VOXEL)
        grains.loc[found.index[ours], "grain"] = built["grain"].to_numpy()[theirs]
    numbers = grains.set_index(["sample", "label"])["grain"]
    a, b = (numbers[pd.MultiIndex.from_frame(contacts[["sample", f"label_{k}"]])].to_numpy() for k in "ab")
    contacts = contacts.assign(grain_a=np.minimum(a, b), grain_b=np.maximum(a, b))
    return (
        grains.merge(known.grains, "outer", ["sample", "grain"], suffixes=("", "_known"), validate="1:1"),
        contacts.merge(known.contacts, "outer", ["sample", "grain_a", "grain_b"], suffixes=("", "_known")),
    )


def errors(grains: pd.DataFrame, contacts: pd.DataFrame) -> dict[str, pd.Series]:
    """How far each row of the tables from `beside` is from the construction; NaN if it has no partner."""

    def difference(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
        return table[columns] - table[[f"{name}_known" for name in columns]].to_numpy()

    def distance(table: pd.DataFrame) -> pd.Series:
        return (difference(table, CENTROID) ** 2).sum(axis=1, skipna=False) ** 0.5

    def angle(table: pd.DataFrame, columns: list[str]) -> pd.Series:
        products = table[columns] * table[[f"{name}_known" for name in columns]].to_numpy()
        return np.degrees(np.arccos(products.sum(axis=1, skipna=False).abs().clip(upper=1)))

    is_long = grains["axis_length_0_um_known"] > 1.15 * grains["axis_length_1_um_known"]
    return {
        "volume (%)": 100 * (grains["volume_um3"] / grains["volume_um3_known"] - 1).abs(),
        "centroid (µm)": distance(grains),
        "lengths of the axes (µm)": difference(grains, AXES).abs().max(axis=1, skipna=False),
        "long axis, where there is one (°)": angle(grains[is_long], LONG_AXIS),
        "coordination number": (grains["coordination_number"] - grains["coordination_number_known"]).abs(),
        "place of a contact (µm)": distance(contacts),
        "normal of a contact (°)": angle(contacts, NORMAL),
    }


def beyond_tolerance(errors: Mapping[str, pd.Series]) -> list[str]:
    """The errors that pass their tolerance in one row, or a fifth of it in the median."""
    return [
        name
        for name, limit in TOLERANCES.items()
        if not ((errors[name] <= limit).all() and errors[name].median() <= limit / 5)
    ]


def _copies(bed: Bed, depth: int) -> pd.DataFrame:
    """The grains of the repeated bed that lie whole within the scan, and the slices that each spans."""
    spans = np.array([(grain.corner[0], grain.corner[0] + len(grain.bits)) for grain in bed.grains])
    repeat, original = np.indices((depth // PERIOD + 3, len(spans))).reshape(2, -1)
    start, stop = spans[original].T + PERIOD * (repeat - 1)
    copies = pd.DataFrame({"original": original, "repeat": repeat - 1, "start": start, "stop": stop})
    return copies[(start >= 2) & (stop <= depth - 2)].reset_index(drop=True)


def _known(bed: Bed, copies: pd.DataFrame) -> Known:
    voxels, centroids, axes, directions = (
        np.array([getattr(grain, name) for grain in bed.grains])[copies["original"]]
        for name in ("voxels", "centroid", "axes", "long_axis")
    )
    grains = pd.DataFrame({"grain": copies.index, "volume_um3": voxels * VOXEL**3})
    grains["equivalent_diameter_um"] = np.cbrt(6 / np.pi * voxels) * VOXEL
    grains[CENTROID] = (centroids + np.outer(copies["repeat"], ALONG)) * VOXEL
    grains[AXES], grains[LONG_AXIS] = axes * VOXEL, directions

    numbered = copies[["original", "repeat"]].reset_index()
    pairs = pd.DataFrame(bed.contacts).merge(numbered, left_on="first", right_on="original")
    places = np.stack(list(pairs["place"])) + np.outer(pairs["repeat"], ALONG)
    pairs[CENTROID], pairs[NORMAL] = places * VOXEL, np.stack(list(pairs["normal"]))
    pairs["original"], pairs["repeat"] = pairs["second"], pairs["repeat"] + pairs["repeats_apart"]
    pairs = pairs.merge(numbered, on=["original", "repeat"])
    pairs[["grain_a", "grain_b"]] = np.sort(pairs[["index_x", "index_y"]])
    grains["coordination_number"] = np.bincount(
        np.ravel(pairs[["grain_a", "grain_b"]]), minlength=len(grains)
    )
    return Known(grains, pairs[["grain_a", "grain_b", *CENTROID, *NORMAL]])


def _solid(bed: Bed, copies: pd.DataFrame, depth: int, side: int) -> Iterator[NDArray[np.uint8]]:
    """The slices as 0 and 1, with one more at each end."""
    originals, starts, stops = copies[["original", "start", "stop"]].to_numpy().T
    for z in range(-1, depth + 1):
        plane, crosses = np.zeros((side, side), np.uint8), (starts <= z) & (z < stops)
        for number, start in zip(originals[crosses].tolist(), starts[crosses].tolist(), strict=True):
            grain = bed.grains[number]
            section, (_, y, x) = np.unpackbits(grain.bits[z - start], 1, grain.width), grain.corner
            plane[y : y + len(section), x : x + grain.width] |= section
        yield plane


def _scanned(solid: Iterator[NDArray[np.uint8]], side: int, seed: int) -> Iterator[NDArray[Any]]:
    """A reconstruction is zero outside the circle that every projection sees."""
    across, random = (np.arange(side, dtype=np.float32) - (side - 1) / 2) ** 2, np.random.default_rng(seed)
    squared_radius = (across[:, None] + across) / (side / 2) ** 2
    is_seen, gain = squared_radius <= 1, 1 + CUPPING * squared_radius
    for lower, upper in itertools.pairwise(a + b for a, b in itertools.pairwise(solid)):
        blurred = lower + upper
        for axis in (0, 1):
            blurred = 2 * blurred + np.roll(blurred, 1, axis) + np.roll(blurred, -1, axis)
        grey = (blurred * np.float32((1 - WATER) / 64) + WATER) * gain
        grey += NOISE * random.standard_normal(grey.shape, np.float32)
        yield np.where(is_seen, grey, 0)


if __name__ == "__main__":
    target = sys.argv[1] if sys.argv[1:] else "scans"
    print(f"wrote {len(SAMPLES)} scans of {len(make(target).grains)} grains in all to {target}")
