"""Launches `runs.cu` and `tally.cu`."""

from typing import Any

import numpy as np

from volmorph.kernels.core.blocks import Block, DType
from volmorph.kernels.core.connectivity import Links
from volmorph.kernels.core.cuda.launch import THREADS, WARP, blocks_for, resident_blocks
from volmorph.kernels.core.cuda.runtime import runtime
from volmorph.kernels.core.cuda.source import specialise
from volmorph.kernels.labels.components import Runs
from volmorph.windows import Shape, ceil_div

_MOST_LINKS = 16
_LINKED_AXES = 32
"""As many as the edges of a link have bits for. Nothing is joined along any later axis."""
_LINKS = np.dtype(
    [("axes", "i8"), ("count", "i8"), ("lengths", "i8", _LINKED_AXES), ("links", "i8", (_MOST_LINKS, 6))]
)


def pack_ids(rows: Block) -> tuple[Block, Block]:
    height, width = rows.shape
    words, breaks = (runtime().xp.empty((height, 2 * ceil_div(width, 128)), np.uint64) for _ in range(2))
    sizes = map(np.int64, (words.size, words.shape[1], width))
    _launch(("pack_ids", rows.dtype), WARP * words.size, rows, words, breaks, *sizes)
    return words, breaks


def find_runs(words: Block, breaks: Block | None, width: int, index: DType) -> tuple[Block, Block]:
    xp = runtime().xp
    starts, counts = xp.empty(words.shape, np.uint64), xp.empty(words.size, index)
    given = words if breaks is None else breaks, np.int32(breaks is not None)
    sizes = np.int64(words.size), index.type(words.shape[1]), np.int64(width)
    _launch(("find_runs", index), words.size, words, *given, starts, counts, *sizes)
    return starts, xp.cumsum(counts, dtype=index).reshape(words.shape)


def connect(runs: Runs, links: Links, ids: Block | None) -> tuple[Block, Any]:
    xp, index = runtime().xp, runs.totals.dtype
    parents = xp.arange(runs.size, dtype=index)
    if not runs.size:
        return parents, 0
    values = runs.words if ids is None else ids.reshape(-1).take(heads(runs)).astype(np.int64, copy=False)
    given = values, np.int32(ids is not None)
    for first in range(0, len(links.table), _MOST_LINKS):
        some = _struct(links.lengths[:_LINKED_AXES], links.table[first : first + _MOST_LINKS])
        _launch(("link_rows", index), runs.words.size, *_arrays(runs), _pitch(runs), some, *given, parents)
    roots, is_root = xp.empty(runs.size, index), xp.empty(runs.size, index)
    _launch(("find_roots", index), runs.size, parents, roots, is_root, np.int64(runs.size))
    numbers = xp.cumsum(is_root, dtype=index)
    return numbers.take(roots), numbers[-1]


def heads(runs: Runs) -> Block:
    out: Block = runtime().xp.empty(runs.size, runs.totals.dtype)
    if runs.size:
        _launch(
            ("heads", out.dtype), runs.words.size, *_arrays(runs)[1:], _pitch(runs), np.int64(runs.width), out
        )
    return out


def paint(runs: Runs, values: Block) -> Block:
    xp = runtime().xp
    out: Block = (xp.empty if runs.size else xp.zeros)((len(runs.words), runs.width), values.dtype)
    if runs.size:
        kernel = "paint", runs.totals.dtype, values.dtype, runs.width % 4 == 0
        _launch(kernel, 16 * runs.words.size, *_arrays(runs), _pitch(runs), np.int64(runs.width), values, out)
    return out


def select(runs: Runs, numbers: Block, kept: Block, invert: bool) -> Block:
    out: Block = runtime().xp.empty(runs.words.shape, np.uint64)
    flip = np.uint64(2**64 - 1 if invert else 0)
    _launch(("select_runs", numbers.dtype), out.size, *_arrays(runs), numbers, kept, flip, out)
    return out


def tally(runs: Runs, numbers: Block, count: int, marks: Block, counting: bool) -> Block:
    sums: Block = runtime().xp.zeros(count + 1, np.int64)
    blocks = (resident_blocks if counting else blocks_for)(marks.size)
    kernel = specialise("tally.cu", "tally", numbers.dtype, counting)
    runtime().launch(kernel, blocks, (THREADS,), (*_arrays(runs), numbers, marks, sums))
    return sums


def firsts(runs: Runs, numbers: Block, count: int) -> Block:
    out: Block = runtime().xp.full(count + 1, 2**63 - 1, np.int64)
    arguments = *_arrays(runs)[1:], _pitch(runs), np.int64(runs.width), numbers, out
    _launch(("firsts", numbers.dtype), runs.words.size, *arguments)
    return out


def sample(runs: Runs, numbers: Block, shape: Shape, stride: int, top: int, left: int) -> Block:
    out: Block = runtime().xp.empty(shape, numbers.dtype)
    place = map(numbers.dtype.type, (*shape[1:], stride, top, left))
    _launch(
        ("sample", out.dtype), out.size, *runs[:3], np.int64(out.size), _pitch(runs), numbers, *place, out
    )
    return out


def _launch(kernel: tuple[Any, ...], threads: int, *arguments: Any) -> None:
    runtime().launch(specialise("runs.cu", *kernel), blocks_for(threads), (THREADS,), arguments)


def _arrays(runs: Runs) -> tuple[Any, ...]:
    return runs.words, runs.starts, runs.totals, np.int64(runs.words.size)


def _pitch(runs: Runs) -> Any:
    return runs.totals.dtype.type(runs.words.shape[1])


def _struct(lengths: Block, table: Block) -> Block:
    """Return the `Links` of `runs.cu`. They go by value, which spares a copy to the device and a wait."""
    links = np.zeros(1, _LINKS)
    links["axes"], links["count"] = len(lengths), len(table)
    links["lengths"][0, : len(lengths)], links["links"][0, : len(table)] = lengths, table
    return links
