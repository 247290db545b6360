"""Eigenvalues of symmetric 2x2 and 3x3 matrices, and the ridge measures of Frangi and of Sato (1998).

The eigenvalues of a 3x3 matrix are its mean diagonal plus multiples of the roots of 4c³ - 3c = a (Smith,
1961). Newton's method finds the root that lies apart from the others, and those follow from it. The
exponential is a Taylor series. So there is only correctly rounded arithmetic, in double precision: the loops
are vectorised, and `hessian.cu` gets the same bits. The cost is constant for each voxel.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, kernel
from volmorph.kernels.filters.feature_backend import Measure, Response

_RUN = 256
"""Voxels whose eigenvalues are found together. Short loops let the processor overlap their iterations."""
_LEAST = 1e-10
"""Frangi's two larger eigenvalues are raised to this, so that a wrong sign makes the response vanish."""
_ROUNDER = 1.5 * 2.0**52
"""Adding this rounds a float64 to a whole number, and leaves that in the lowest bits."""
_EIGENVALUES, _NORM, _FRANGI = (int(m) for m in (Measure.EIGENVALUES, Measure.NORM, Measure.FRANGI))


def respond(parts: Sequence[Block], outs: Block, factors: Block, response: Response) -> None:
    # Repeats stand in for the arrays that a call lacks, so that one compiled kernel serves all calls.
    flat = [block.reshape(-1) for block in (*parts, *parts)][:6]
    results = [block.reshape(-1) for block in (*outs, *outs, *outs)][:3]
    constants = int(response.measure), float(response.sign), float(response.plate), float(response.blob)
    _respond(*flat, *results, len(parts) == 6, factors, *constants, *np.empty((4, _RUN)))


@kernel
def _respond(
    a: Block,
    b: Block,
    c: Block,
    d: Block,
    e: Block,
    f: Block,
    first: Block,
    second: Block,
    third: Block,
    is_3d: bool,
    factors: Block,
    measure: int,
    sign: float,
    plate: float,
    blob: float,
    high: Block,
    middle: Block,
    low: Block,
    roots: Block,
) -> None:
    """Measure the matrices whose upper triangles are `a` to `f`, row by row; in 2-D they are `a` to `c`."""
    size = len(a) // len(factors)
    for plane in range(len(factors)):
        factor = factors[plane]
        for start in range(plane * size, (plane + 1) * size, _RUN):
            at, count = np.uint64(start), np.uint64(min(_RUN, (plane + 1) * size - start))
            if is_3d:
                _eigenvalues_3d(a, b, c, d, e, f, at, count, sign, high, middle, low, roots)
            else:
                _eigenvalues_2d(a, b, c, at, count, sign, high, middle, low)
            if measure == _EIGENVALUES:
                _store_scaled(first, at, count, high, factor)
                _store_scaled(second, at, count, middle, factor)
                if is_3d:
                    _store_scaled(third, at, count, low, factor)
            elif measure == _NORM:
                for k in range(count):
                    first[at + k] = math.sqrt(_squared_norm(high[k], middle[k], low[k]))
                    first[at + k] = first[at + k] if first[at + k] < np.inf else 0
            else:
                if measure == _FRANGI:
                    _frangi(high, middle, low, count, is_3d, plate, blob, factor)
                else:
                    _sato(high, middle, count, is_3d, factor)
                for k in range(count):
                    old = first[at + k]
                    first[at + k] = old if (old >= high[k]) | (old != old) else high[k]


@inlined
def _store_scaled(out: Block, at: Any, count: Any, values: Block, factor: float) -> None:
    for k in range(count):
        out[at + k] = values[k] * factor


@inlined
def _eigenvalues_2d(
    a: Block, b: Block, c: Block, at: Any, count: Any, sign: float, high: Block, middle: Block, low: Block
) -> None:
    for k in range(count):
        yy, yx, xx = np.float64(a[at + k]), np.float64(b[at + k]), np.float64(c[at + k])
        mean, half = (yy + xx) * (0.5 * sign), (yy - xx) * 0.5
        spread = math.sqrt(yx * yx + half * half)
        high[k], middle[k], low[k] = mean + spread, mean - spread, 0.0


@inlined
def _eigenvalues_3d(
    a: Block,
    b: Block,
    c: Block,
    d: Block,
    e: Block,
    f: Block,
    at: Any,
    count: Any,
    sign: float,
    high: Block,
    middle: Block,
    low: Block,
    roots: Block,
) -> None:
    for k in range(count):
        zz, zy, zx = np.float64(a[at + k]), np.float64(b[at + k]), np.float64(c[at + k])
        yy, yx, xx = np.float64(d[at + k]), np.float64(e[at + k]), np.float64(f[at + k])
        mean = (zz + yy + xx) * (1 / 3)
        zz, yy, xx = zz - mean, yy - mean, xx - mean
        squares = (zz * zz + yy * yy + xx * xx) * (1 / 6) + (zy * zy + zx * zx + yx * yx) * (1 / 3)
        spread = math.sqrt(squares)
        determinant = zz * (yy * xx - yx * yx) - zy * (zy * xx - yx * zx) + zx * (zy * yx - yy * zx)
        high[k], middle[k], low[k] = mean * sign, spread, determinant / (squares * spread) * (0.5 * sign)
    for k in range(count):
        rest = 1 - _magnitude(low[k])
        roots[k] = _newton(1 - rest * (1 / 9 + rest * (0.0159 + rest * 0.00696)), _magnitude(low[k]))
    for k in range(count):
        roots[k] = _newton(roots[k], _magnitude(low[k]))
    for k in range(count):
        mean, spread, cosine, root = high[k], middle[k], low[k], roots[k]
        gap = 3 - 3 * (root * root)
        gap = math.sqrt(gap if gap > 0 else 0.0)
        apart, near, far = 2 * root * spread, (gap - root) * spread, (gap + root) * spread
        high[k] = mean + (far if cosine < 0 else apart)
        middle[k] = mean + (-near if cosine < 0 else near)
        low[k] = mean - (apart if cosine < 0 else far)


@inlined
def _magnitude(cosine: float) -> float:
    return abs(cosine) if abs(cosine) < 1 else 1.0  # for equal eigenvalues it is NaN, and any root serves


@inlined
def _newton(root: float, size: float) -> float:
    square = root * root
    return (8 * square * root + size) / (12 * square - 3)


@inlined
def _squared_norm(high: float, middle: float, low: float) -> float:
    return high * high + middle * middle + low * low


@inlined
def _frangi(
    high: Block, middle: Block, low: Block, count: Any, is_3d: bool, plate: float, blob: float, noise: float
) -> None:
    """Leave the response in `high`. In 2-D, `low` is zero."""
    for k in range(count):
        structure = _squared_norm(high[k], middle[k], low[k]) * noise
        small, medium = _by_magnitude(high[k], middle[k])
        if is_3d:
            medium, large = _by_magnitude(medium, low[k])
            small, medium = _by_magnitude(small, medium)
        else:
            large = medium
        medium, large = _at_least(medium, _LEAST), _at_least(large, _LEAST)
        ratio = medium / large
        high[k], middle[k] = structure, small * small / (medium * large) * blob
        low[k] = ratio * ratio * plate if is_3d else np.inf
    for k in range(count):
        high[k] = (1 - _decay(low[k])) * _decay(middle[k]) * (1 - _decay(high[k]))


@inlined
def _sato(high: Block, middle: Block, count: Any, is_3d: bool, factor: float) -> None:
    for k in range(count):
        first, second = _at_least(high[k], 0.0), _at_least(middle[k], 0.0)
        high[k] = (math.sqrt(first * second) if is_3d else first) * factor


@inlined
def _by_magnitude(a: float, b: float) -> tuple[float, float]:
    swaps = abs(b) < abs(a)
    return b if swaps else a, a if swaps else b


@inlined
def _at_least(value: float, least: float) -> float:
    return least if value < least else value


@inlined
def _decay(t: float) -> Any:
    """Return exp(-t) for a `t` that is not negative, to 1e-14, or 0 where it is under 1e-300."""
    rounded = _ROUNDER - t * 1.4426950408889634
    r = (_ROUNDER - rounded) * 0.6931471805599453 - t
    square = r * r
    even = 1 + square * (
        1 / 2 + square * (1 / 24 + square * (1 / 720 + square * (1 / 40320 + square * (1 / 3628800))))
    )
    odd = 1 + square * (
        1 / 6 + square * (1 / 120 + square * (1 / 5040 + square * (1 / 362880 + square * (1 / 39916800))))
    )
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return 0.0 if t > 690 else (even + odd * r) * power
