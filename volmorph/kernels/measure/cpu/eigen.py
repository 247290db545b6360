"""Eigenvalues and eigenvectors of many small symmetric matrices, by Jacobi's rotations.

LAPACK's last bits follow the processor, and where two eigenvalues are equal those bits choose the vectors.
These rotations use only operations that IEEE 754 defines exactly, so all workers agree. A sweep of
rotations costs the cube of the number of axes (Golub and Van Loan, "Matrix Computations").
"""

import math

import numpy as np

from volmorph.kernels.core.blocks import Block
from volmorph.kernels.core.cpu.jit import inlined, kernel

_MOST_SWEEPS = 30
"""Convergence is quadratic, and three axes take about five."""


def eigen(matrices: Block) -> tuple[Block, Block]:
    """Return the values by rank and matrix, largest first, and the unit vectors by rank, axis and matrix.

    `matrices` lie along the last axis. The largest component of each vector is positive.
    """
    rank, _, count = matrices.shape
    values, vectors = np.empty((rank, count)), np.empty((rank, rank, count))
    _solve(np.ascontiguousarray(matrices), np.empty((rank, rank)), np.empty((rank, rank)), values, vectors)
    return values, vectors


@kernel
def _solve(matrices: Block, matrix: Block, turned: Block, values: Block, vectors: Block) -> None:
    rank = len(matrix)
    for at in range(matrices.shape[2]):
        for i in range(rank):
            for j in range(rank):
                matrix[i, j], turned[i, j] = matrices[i, j, at], i == j
        for _ in range(_MOST_SWEEPS):
            if not _sweep(matrix, turned):
                break
        for i in range(rank):
            place = largest = 0
            for j in range(rank):
                place += matrix[j, j] > matrix[i, i] or (matrix[j, j] == matrix[i, i] and j < i)
                largest = j if abs(turned[i, j]) > abs(turned[i, largest]) else largest
            values[place, at] = matrix[i, i]
            for j in range(rank):
                vectors[place, j, at] = math.copysign(1.0, turned[i, largest]) * turned[i, j] + 0.0


@inlined
def _sweep(matrix: Block, turned: Block) -> bool:
    """Rotate away each entry above the diagonal that still matters, and tell whether there was one."""
    rank, has_turned = len(matrix), False
    for p in range(rank):
        for q in range(p + 1, rank):
            entry = matrix[p, q]
            if abs(entry) <= 2.0**-54 * (abs(matrix[p, p]) + abs(matrix[q, q])):
                continue
            has_turned = True
            gap = (matrix[q, q] - matrix[p, p]) / (2 * entry)
            tangent = math.copysign(1.0, gap) / (abs(gap) + math.sqrt(gap * gap + 1))
            cosine = 1 / math.sqrt(tangent * tangent + 1)
            sine = tangent * cosine
            matrix[p, p] -= tangent * entry
            matrix[q, q] += tangent * entry
            matrix[p, q] = matrix[q, p] = 0.0
            for k in range(rank):
                a, b = turned[p, k], turned[q, k]
                turned[p, k], turned[q, k] = cosine * a - sine * b, sine * a + cosine * b
                if k != p and k != q:
                    a, b = matrix[p, k], matrix[q, k]
                    matrix[p, k] = matrix[k, p] = cosine * a - sine * b
                    matrix[q, k] = matrix[k, q] = sine * a + cosine * b
    return has_turned
