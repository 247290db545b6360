"""Connected components by the runs of a packed mask.

Two rows touch where the AND of their words is set, and a new pair of runs meets only where one of the two
starts. The run that holds a voxel is a count of bits away. So joining costs a few operations for each word
and link, and one union for each pair of runs that touch.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from volmorph.kernels.core.blocks import Block, DType, host_block
from volmorph.kernels.core.connectivity import Links
from volmorph.kernels.core.cpu.jit import inlined, kernel
from volmorph.kernels.core.cpu.simd import VECTOR, load, splat, store
from volmorph.kernels.core.threads import over_range
from volmorph.kernels.labels.components import Runs
from volmorph.kernels.labels.cpu.union_find import number_trees, unite
from volmorph.windows import Shape

_NONE, _ONE, _TOP, _ALL = map(np.uint64, (0, 1, 63, 2**64 - 1))


def find_runs(words: Block, breaks: Block | None, width: int, index: DType) -> tuple[Block, Block]:
    starts, totals = np.empty_like(words), np.empty(words.shape, index)
    tail = np.uint64(2 ** ((width - 1) % 64 + 1) - 1)
    _find_runs(words, words if breaks is None else breaks, breaks is not None, tail, starts, totals)
    return starts, totals


def connect(runs: Runs, links: Links, values: Block | None) -> tuple[Block, int]:
    parents = np.arange(runs.size, dtype=runs.totals.dtype)
    keys = np.empty(0, np.int64) if values is None else values
    rows, pitch = runs.words.shape

    def link(first: int, last: int, low: int, high: int) -> tuple[int, int]:
        _link(*_flat(runs), pitch, links.lengths, links.table, keys, parents, first, last, low, high)
        return first, last

    if len(links.table):
        # Each thread keeps to its own rows, and so to its own trees. The pieces are joined afterwards.
        pieces = over_range(lambda a, b: link(a, b, a, b), rows, rows * runs.width)
        for first, last in pieces[1:]:
            link(first, min(first + int(links.table[:, 0].max()), last), 0, first)
    return parents, number_trees(parents)


def paint(runs: Runs, values: Block) -> Block:
    out = host_block((len(runs.words), runs.width), values.dtype)
    arguments = *runs[:3], values, out.reshape(-1), runs.width
    over_range(lambda first, last: _paint(*arguments, first, last), len(out), out.nbytes)
    return out


def select(runs: Runs, numbers: Block, kept: Block, invert: bool) -> Block:
    out = np.empty_like(runs.words)
    arguments = *_flat(runs), numbers, kept, _ALL if invert else _NONE, out.reshape(-1)
    over_range(lambda first, last: _select(*arguments, first, last), out.size, 8 * out.nbytes)
    return out


def tally(runs: Runs, numbers: Block, count: int, marks: Block, counting: bool) -> Block:
    sums = np.zeros(count + 1, np.int64)
    _tally(*_flat(runs), numbers, marks.reshape(-1), sums)
    return sums if counting else np.minimum(sums, 1, out=sums)


def firsts(runs: Runs, numbers: Block, count: int) -> Block:
    out = np.empty(count + 1, np.int64)
    _firsts(runs.starts, numbers, runs.width, out)
    return out


def sample(runs: Runs, numbers: Block, shape: Shape, stride: int, top: int, left: int) -> Block:
    out = np.empty(shape, numbers.dtype)
    _sample(*_flat(runs), runs.words.shape[1], numbers, stride, top, left, out)
    return out


def _flat(runs: Runs) -> tuple[Block, Block, Block]:
    return runs.words.reshape(-1), runs.starts.reshape(-1), runs.totals.reshape(-1)


@intrinsic
def _count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, args: builder.ctpop(args[0])


@inlined
def _lowest_bit(word: Any) -> Any:
    """Return the position of the lowest set bit, or 64 if there is none."""
    return _count_bits(~word & (word - _ONE))


@inlined
def _run_at(starts: Block, totals: Block, at: int, bit: int) -> Any:
    return totals[at] - 1 - _count_bits(starts[at] >> np.uint64(bit) >> _ONE)


@inlined
def _first_run(starts: Any, voxels: Any) -> Any:
    """The bits below the first start after the lowest of `voxels`, and how many starts are left."""
    later = starts & ~(voxels ^ (voxels - _ONE))
    return ~later & (later - _ONE), _count_bits(later)


@inlined
def _moved(words: Block, at: int, step: int, beside: bool) -> Any:
    """A word whose bit k is voxel `k + step`. `beside` tells whether the row goes on in that direction."""
    more = words[at + step] if beside else _NONE
    return words[at] >> _ONE | more << _TOP if step > 0 else words[at] << _ONE | more >> _TOP


@kernel
def _find_runs(words: Block, breaks: Block, broken: bool, tail: Any, starts: Block, totals: Block) -> None:
    total = 0
    for row in range(words.shape[0]):
        words[row, -1] &= tail
        carry = _NONE
        for column in range(words.shape[1]):
            word = words[row, column]
            first = word & (breaks[row, column] if broken else ~(word << _ONE | carry))
            total += _count_bits(first)
            starts[row, column], totals[row, column], carry = first, total, word >> _TOP


@kernel
def _link(
    words: Block,
    starts: Block,
    totals: Block,
    pitch: int,
    lengths: Block,
    links: Block,
    values: Block,
    parents: Block,
    first: int,
    last: int,
    low: int,
    high: int,
) -> None:
    """Join the rows from `first` to `last` with their neighbours among those from `low` to `high`."""
    for row in range(first, last):
        edges, rest = 0, row
        for axis in range(len(lengths)):
            rest, index = divmod(rest, lengths[axis])
            edges |= ((index == 0) + 2 * (index == lengths[axis] - 1)) << 2 * axis
        for link in range(len(links)):
            other, step, implied = row - links[link, 0], links[link, 2], links[link, 3]
            if edges & links[link, 1] or not low <= other < high:
                continue
            for column in range(pitch):
                here, there = row * pitch + column, other * pitch + column
                if step:
                    beside = 0 <= column + step < pitch
                    contacts = words[here] & _moved(words, there, step, beside)
                    contacts &= starts[here] | _moved(starts, there, step, beside)
                    if implied:
                        contacts &= ~(words[there] | _moved(words, here, step, beside))
                else:
                    contacts = words[here] & words[there] & (starts[here] | starts[there])
                    if implied and not edges & 1:
                        contacts &= ~(words[here - pitch] & words[there - pitch])
                while contacts:
                    bit = _lowest_bit(contacts)
                    contacts &= contacts - _ONE
                    a = _run_at(starts, totals, here, bit)
                    b = _run_at(starts, totals, there + (bit + step >> 6), bit + step & 63)
                    if not len(values) or values[a] == values[b]:
                        unite(parents, a, b)


@kernel
def _paint(
    words: Block, starts: Block, totals: Block, values: Block, out: Block, width: int, first: int, last: int
) -> None:
    lanes = VECTOR // out.itemsize
    for row in range(first, last):
        for column in range(words.shape[1]):
            word, begun = words[row, column], starts[row, column]
            at, run = row * width + 64 * column, totals[row, column] - _count_bits(begun) - 1
            # What spills past a stretch is overwritten, provided that this thread writes there.
            if at + 64 + lanes <= last * width:
                changes, bit = (begun | ~word & word << _ONE) & ~_ONE, 0
                while bit < 64:
                    stop = _lowest_bit(changes)
                    changes &= changes - _ONE
                    run += np.int64(begun >> np.uint64(bit) & _ONE)
                    vector = splat(values[run] if word >> np.uint64(bit) & _ONE else 0, load(out, at, VECTOR))
                    while bit < stop:
                        store(out, at + bit, vector)
                        bit += lanes
                    bit = stop
            else:
                for bit in range(min(width - 64 * column, 64)):
                    run += np.int64(begun >> np.uint64(bit) & _ONE)
                    out[at + bit] = values[run] if word >> np.uint64(bit) & _ONE else 0


@kernel
def _select(
    words: Block,
    starts: Block,
    totals: Block,
    numbers: Block,
    kept: Block,
    flip: Any,
    out: Block,
    first: int,
    last: int,
) -> None:
    for at in range(first, last):
        rest, chosen = words[at], _NONE
        while rest:
            span, later = _first_run(starts[at], rest)
            chosen |= rest & span & (_NONE - np.uint64(kept[numbers[totals[at] - 1 - later]]))
            rest &= ~span
        out[at] = chosen ^ flip


@kernel
def _tally(words: Block, starts: Block, totals: Block, numbers: Block, marks: Block, sums: Block) -> None:
    for at in range(len(words)):
        rest = words[at] & marks[at]
        while rest:
            span, later = _first_run(starts[at], rest)
            sums[numbers[totals[at] - 1 - later]] += _count_bits(rest & span)
            rest &= ~span


@kernel
def _firsts(starts: Block, numbers: Block, width: int, out: Block) -> None:
    run = seen = 0
    for row in range(starts.shape[0]):
        for column in range(starts.shape[1]):
            rest = starts[row, column]
            while rest:
                if numbers[run] > seen:
                    seen += 1
                    out[seen] = row * width + 64 * column + _lowest_bit(rest)
                rest &= rest - _ONE
                run += 1


@kernel
def _sample(
    words: Block,
    starts: Block,
    totals: Block,
    pitch: int,
    numbers: Block,
    stride: int,
    top: int,
    left: int,
    out: Block,
) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                at, bit = (top + i * stride + j) * pitch + (left + k >> 6), left + k & 63
                inside = words[at] >> np.uint64(bit) & _ONE
                out[i, j, k] = numbers[_run_at(starts, totals, at, bit)] if inside else 0
