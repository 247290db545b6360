"""The extremum over a footprint of three axes, and the cell and the voxel that it came from.

Each cell is one pass over a row of results and a row of cell numbers, both in the level-1 cache. Cells are
taken last to first and an equal value replaces the best, so the first wins a tie, even at infinity.
"""

import numpy as np

from volmorph.kernels.core.blocks import Block, Indices
from volmorph.kernels.core.border import Border, Mode, source_indices
from volmorph.kernels.core.cpu.jit import inlined, kernel, read_only
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.morphology.arg_extremum import Winners


def arg_extremum(
    images: Block, offsets: Indices, heights: Block, border: Border, maximum: bool, out: Winners
) -> None:
    before, after = -offsets.min(axis=0, initial=0), offsets.max(axis=0, initial=0)
    # `maps[axis][position + before[axis]]` is the voxel that stands at a position.
    maps = tuple(
        source_indices(-b, n + a, n, border.mode)
        for b, n, a in zip(before, images.shape[1:], after, strict=True)
    )
    width, sign = images.shape[-1], images.dtype.type(1 if maximum else -1)
    constant = np.array([border.value] if border.mode == Mode.CONSTANT else [], images.dtype)
    cells = np.empty(0, np.int32) if out.cells is None else out.cells.reshape(-1)
    given = read_only(images), images.shape, offsets + before, before[-1], heights, maps, constant, sign
    results = out.values.reshape(-1), out.voxels.reshape(-1), cells

    def run(first: int, last: int) -> None:
        _rows(*given, *results, np.empty(width, np.int32), np.empty(len(offsets), np.int64), first, last)

    over_range(run, images.size // width, images.nbytes * len(offsets))


@kernel
def _rows(
    source: Block,
    shape: tuple[int, int, int, int],
    offsets: Indices,
    margin: int,
    heights: Block,
    maps: tuple[Indices, Indices, Indices],
    constant: Block,
    sign: float,
    values: Block,
    voxels: Block,
    cells: Block,
    chosen: Block,
    starts: Indices,
    first: int,
    last: int,
) -> None:
    (_, depth, height, width), (planes, rows, columns), count = shape, maps, len(offsets)
    for row in range(first, last):
        plane, y = divmod(row, height)
        image, z = divmod(plane, depth)
        best = values[row * width : (row + 1) * width]
        for x in range(width):
            best[x], chosen[x] = -np.inf, count
        for cell in range(count - 1, -1, -1):
            at_z, at_y, lift = planes[z + offsets[cell, 0]], rows[y + offsets[cell, 1]], heights[cell]
            at = starts[cell] = (
                -1 if min(at_z, at_y) < 0 else ((image * depth + at_z) * height + at_y) * width
            )
            shift = offsets[cell, 2] - margin
            start = min(max(-shift, 0), width)
            stop = start if at < 0 else max(min(width - shift, width), start)
            if stop > start:
                line = source[at + start + shift : at + stop + shift]
                _meet_line(best[start:stop], chosen[start:stop], line, lift, sign, np.int32(cell))
            for edge in range(width - (stop - start)):
                x = edge if edge < start else edge + stop - start
                column = -1 if at < 0 else columns[x + offsets[cell, 2]]
                if column >= 0 or len(constant):
                    value = sign * ((source[at + column] if column >= 0 else constant[0]) + lift)
                    if value >= best[x] or value != value:
                        best[x], chosen[x] = value, cell
        for x in range(width):
            won, voxel = chosen[x], len(source)
            if won < count and starts[won] >= 0 and columns[x + offsets[won, 2]] >= 0:
                voxel = starts[won] + columns[x + offsets[won, 2]]
            best[x] *= sign
            voxels[row * width + x] = voxel
            if len(cells):
                cells[row * width + x] = won


@inlined
def _meet_line(best: Block, chosen: Block, line: Block, lift: float, sign: float, cell: int) -> None:
    """Fold a line into the best so far, with no branch or negative index, so that LLVM vectorises it."""
    for x in range(len(line)):
        value, old, old_cell = sign * (line[x] + lift), best[x], chosen[x]
        wins = (value >= old) | (value != value)
        best[x] = value if wins else old
        chosen[x] = cell if wins else old_cell
