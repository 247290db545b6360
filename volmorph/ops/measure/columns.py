"""The columns of `measure`, and their units, from the integers of a table. All rounding happens here."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volmorph.kernels.core.digit_sums import last_exponent
from volmorph.kernels.measure import crofton, feret
from volmorph.kernels.measure.tables import LIMB, Intensities, Table
from volmorph.ops.core.table_units import LENGTH, length
from volmorph.windows import Shape

Columns = dict[str, NDArray[Any]]


def columns_of(shape: Shape, spacing: Sequence[float], prefixes: Sequence[str], table: Table) -> Columns:
    """Make all columns. A spacing of 0 marks a batch axis, and `prefixes` name the intensities."""
    columns = geometry(table, shape, spacing)
    if table.shapes is not None:
        columns |= _shapes(table, spacing, columns["equivalent_diameter"])
    for prefix, intensities in zip(prefixes, table.intensities, strict=True):
        found = statistics(intensities, table.voxels)
        if intensities.weighted is not None:
            found |= _weighted(intensities, spacing)
        columns |= {f"{prefix}_{name}": column for name, column in found.items()}
    return columns


def units_of(
    spacing: Sequence[float], prefixes: Sequence[str], shape: bool, weighted: bool
) -> dict[str, str]:
    along = [axis for axis, side in enumerate(spacing) if side]
    units = {"volume": length(len(along)), **{f"centroid_{k}": LENGTH for k in along}}
    units["equivalent_diameter"] = LENGTH
    if shape:
        units["surface_area"] = length(len(along) - 1)
        units |= {f"axis_length_{rank}": LENGTH for rank in range(len(along))}
        units |= {"feret_min": LENGTH, "feret_max": LENGTH}
    return units | {f"{prefix}_centroid_{k}": LENGTH for prefix in prefixes if weighted for k in along}


def geometry(table: Table, shape: Shape, spacing: Sequence[float]) -> Columns:
    """The columns of size and position."""
    along = [axis for axis, side in enumerate(spacing) if side]
    rank, volume = len(along), table.voxels * math.prod(spacing[axis] for axis in along)
    unit_ball = math.pi ** (rank / 2) / math.gamma(rank / 2 + 1)
    return {
        **{f"index_{axis}": column for axis, column in enumerate(table.starts) if axis not in along},
        "label": table.ids,
        "voxels": table.voxels,
        "volume": volume,
        **{f"bbox_start_{axis}": table.starts[axis] for axis in along},
        **{f"bbox_stop_{axis}": table.stops[axis] for axis in along},
        **{
            f"centroid_{k}": (table.carries[k] * 2.0**LIMB + table.sums[k]) / table.voxels * spacing[k]
            for k in along
        },
        "equivalent_diameter": 2 * (volume / unit_ball) ** (1 / rank),
        "touches_border": np.any([(table.starts[k] == 0) | (table.stops[k] == shape[k]) for k in along], 0),
    }


def statistics(intensities: Intensities, voxels: NDArray[np.int64]) -> Columns:
    """The mean, the extremes and the standard deviation of one intensity."""
    from volmorph.kernels.measure.cpu.moments import mean_and_deviation

    low, high = intensities.low, intensities.high
    with np.errstate(all="ignore"):
        mean, deviation = np.ldexp(mean_and_deviation(intensities.sums, voxels), _exponents(intensities))
        mean = np.where(mean < low, low, np.where(mean > high, high, mean))
        if low.dtype.kind == "f":
            low, high = (np.where(np.isnan(low) | np.isnan(high), np.nan, x) for x in (low, high))
            finite = np.isfinite(low) & np.isfinite(high)
            mean, deviation = np.where(finite, mean, low + high), np.where(finite, deviation, np.nan)
    return {"mean": mean, "min": low, "max": high, "std": deviation}


def _exponents(intensities: Intensities) -> Any:
    """The power of two that the last digit of each sum counts."""
    return last_exponent(intensities.levels) if intensities.low.dtype.kind == "f" else 0


def _weighted(intensities: Intensities, spacing: Sequence[float]) -> Columns:
    """The sum of one intensity, and the centroid that it weights."""
    from volmorph.kernels.measure.cpu.moments import rounded_sums

    low, high, sums, weighted = intensities
    assert weighted is not None
    total, finite = rounded_sums(sums[:, : sums.shape[1] // 3]), np.isfinite(low) & np.isfinite(high)
    with np.errstate(all="ignore"):
        unbounded = np.where(np.isnan(low) | np.isnan(high), np.nan, low + high)
        columns = {"sum": np.where(finite, np.ldexp(total, _exponents(intensities)), unbounded)}
        for axis, side in enumerate(spacing):
            if side:
                centre = rounded_sums(weighted[:, axis]) / total * side
                columns[f"centroid_{axis}"] = np.where(finite & (total != 0), centre, np.nan)
    return columns


def _shapes(table: Table, spacing: Sequence[float], diameter: NDArray[np.float64]) -> Columns:
    assert table.shapes is not None
    along = [axis for axis, side in enumerate(spacing) if side]
    sides = tuple(spacing[axis] for axis in along)
    # Of a voxel's two neighbours along a step, each is either in a pair with it or across a transition.
    area = crofton.surface_area(2 * (table.voxels - table.shapes.pairs).T, sides)
    of_ball = math.pi * (diameter if len(along) == 2 else diameter * diameter)
    least, greatest = feret.least_and_greatest(table.shapes.lows, table.shapes.highs, sides)
    return {
        "surface_area": area,
        "sphericity": of_ball / area,
        "euler_number": table.shapes.euler,
        **_ellipsoid(table, along, sides),
        "feret_min": least,
        "feret_max": greatest,
    }


def _ellipsoid(table: Table, along: list[int], sides: Sequence[float]) -> Columns:
    """The axes of the solid ellipsoid that has the covariance of the voxels' centres."""
    from volmorph.kernels.measure.cpu.eigen import eigen
    from volmorph.kernels.measure.shapes import axis_pairs, from_own_corner
    from volmorph.kernels.measure.wide import as_floats

    rank = len(along)
    means, products = (as_floats(sums) / table.voxels for sums in from_own_corner(table, along))
    covariance = np.empty((rank, rank, len(table.ids)))
    for (a, b), product in zip(axis_pairs(rank), products, strict=True):
        covariance[a, b] = covariance[b, a] = (product - means[a] * means[b]) * (sides[a] * sides[b])
    variances, directions = eigen(covariance)
    lengths = 2 * np.sqrt((rank + 2) * np.maximum(variances, 0))
    return {f"axis_length_{i}": lengths[i] for i in range(rank)} | {
        f"axis_direction_{i}_{axis}": directions[i, k] for i in range(rank) for k, axis in enumerate(along)
    }
