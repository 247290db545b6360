"""Turns rows of ids and values into the pointwise step that applies them."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from volmorph.graph.nodes.stencil import Stencil
from volmorph.kernels.core.batch import Batch
from volmorph.kernels.core.blocks import Block, DType, crop, empty_like
from volmorph.kernels.core.pointwise import cast
from volmorph.kernels.label_volumes.lookup import Lookup, MissingId
from volmorph.ops.core.dispatch import run
from volmorph.ops.label_volumes.ids import as_ids
from volmorph.ops.label_volumes.mappings import Array, Rows
from volmorph.volume import Volume, node_of
from volmorph.windows import Reach, Shape, Window, within


@dataclass(frozen=True, eq=False)
class _ByEntry:
    """A table for each entry of a batch. The rows are sorted by entry."""

    batch: Batch
    entries: Array
    ids: Array
    values: Array
    other: Any

    def __call__(self, window: Window, inner: Window, block: Block) -> Block:
        out = empty_like(block, self.values.dtype)
        spans = [
            [slice(k, k + 1) for k in range(span.start, span.stop)] if axis in self.batch.axes else [span]
            for axis, span in enumerate(window)
        ]
        for part in itertools.product(*spans):
            entry = self.batch.at([span.start for span in part])
            rows, here = slice(*self.entries.searchsorted([entry, entry + 1])), within(window, part)
            place = "".join(f" at index {part[axis].start} of axis {axis}" for axis in self.batch.axes)
            lookup = Lookup.of(self.ids[rows], self.values[rows], self.other)
            out[here] = _looked_up(lookup, crop(block, here), place)
        return out


class SortedRows(NamedTuple):
    """Rows that are distinct, and sorted by their entry of a batch and then by id."""

    batch: Batch
    entries: Array
    ids: Array
    values: Array


def sorted_rows(rows: Rows, shape: Shape, along: Shape, names: Sequence[str] | None, name: str) -> SortedRows:
    """Sort the rows, merge those that agree, and refuse those that give one id two values.

    `names` are those of a `Volume`'s axes, and errors call the table `name`.
    """
    batch, entries = _entries(rows, shape, along, names, name)
    order = np.lexsort((rows.ids, entries))
    entries, ids, values = entries[order], rows.ids[order], rows.values[order]
    is_repeat = np.zeros(len(ids), bool)
    is_repeat[1:] = (ids[1:] == ids[:-1]) & (entries[1:] == entries[:-1])
    at = np.flatnonzero(is_repeat)
    first, second = values[at - 1], values[at]
    if (clashes := at[(first != second) & ((first == first) | (second == second))]).size:
        k = clashes[0]
        raise ValueError(
            f"{name} has several rows for the id {ids[k]}, which give {values[k - 1]} and {values[k]}; keep "
            "one row for each id, or for a batch the columns index_0, ... that tell its entries apart"
        )
    return SortedRows(batch, entries[~is_repeat], ids[~is_repeat], values[~is_repeat])


def apply_rows(x: Any, rows: SortedRows, other: Any) -> Any:
    """Replace each id by its value, and those without a row as `Lookup.other` says."""
    batch, entries, ids, values = rows
    if isinstance(other, str) and other == "keep":
        ids = ids.astype(values.dtype)
    if batch.axes:
        function, size = _ByEntry(batch, entries, ids, values, other), entries.nbytes
        stencil = Stencil(
            "relabelling",
            function,
            values.dtype,
            Reach.none(x.ndim),
            extra_bytes=x.dtype.itemsize + 2 * values.itemsize,
            located=True,
            table_bytes=functools.partial(_fixed_size, size + 2 * (ids.nbytes + values.nbytes)),
        )
    else:
        stencil = lookup_stencil(Lookup.of(ids, values, other), x.dtype, x.ndim)
    result = run(stencil, [x])
    if not isinstance(result, Volume):
        return result
    table = batch.axes, entries if batch.axes else None, ids, values, other
    return Volume(node_of(result).made_by("lookup", x=node_of(x), table=table))


def lookup_stencil(lookup: Lookup, source: DType, ndim: int) -> Stencil:
    dtype = lookup.values.dtype
    return Stencil(
        "relabelling",
        functools.partial(_looked_up, lookup),
        dtype,
        Reach.none(ndim),
        extra_bytes=max(source.itemsize, lookup.ids.itemsize),
        runs_on="anywhere",
        table_bytes=functools.partial(_fixed_size, lookup.ids.nbytes + lookup.values.nbytes),
    )


def _fixed_size(size: int, shape: Shape) -> int:
    return size


def _looked_up(lookup: Lookup, block: Block, place: str = "") -> Block:
    try:
        return lookup(cast(as_ids(block), lookup.ids.dtype))
    except MissingId as error:
        raise ValueError(
            f"labels holds the id {error}{place}, for which mapping has no value; add it, or pass "
            "missing='keep' to leave such ids as they are, or a number for them all, such as missing=0"
        ) from None


def _entries(
    rows: Rows, shape: Shape, along: Shape, names: Sequence[str] | None, name: str
) -> tuple[Batch, Array]:
    """Return the batch that the table's index columns span, and the entry of each row."""
    beside, suffixes = Batch.beside(shape, along).axes, [key.removeprefix("index_") for key in rows.indices]
    if all(map(str.isdigit, suffixes)):
        axes = list(map(int, suffixes))
    elif names is None:
        axes = list(beside)
    elif unknown := [suffix for suffix in suffixes if suffix not in names]:
        raise ValueError(
            f"{name} has the column index_{unknown[0]}, but labels has the axes {', '.join(names)}; rename "
            "that column, or for one entry of a batch keep its rows and drop it"
        )
    else:
        axes = list(map(names.index, suffixes))
    if len(set(axes)) != len(suffixes) or max(axes, default=-1) >= len(shape):
        raise ValueError(
            f"{name} has the columns {', '.join(rows.indices)}, which do not fit labels of shape {shape} "
            f"with {len(beside)} batch axes; give axes= as for the measuring, or drop those columns"
        )
    is_evident = sorted([*axes, *rows.measured]) == list(range(len(shape)))
    if all(map(str.isdigit, suffixes)) and not is_evident and (odd := [k for k in axes if k not in beside]):
        raise ValueError(
            f"{name} has the column index_{odd[0]}, but nothing says that axis {odd[0]} of labels is a "
            "batch; give axes= as for the measuring, or for one entry keep its rows and drop that column"
        )
    for axis, (key, column) in zip(axes, rows.indices.items(), strict=True):
        if (outside := column[(column < 0) | (column >= shape[axis])]).size:
            raise ValueError(
                f"{name} has a row with {key}={outside[0]}, but labels has length {shape[axis]} along that "
                "axis; use the table of this volume"
            )
    batch, by_axis = Batch(shape, tuple(sorted(axes))), dict(zip(axes, rows.indices.values(), strict=True))
    indices = [np.asarray(by_axis.get(axis, 0), np.int64) for axis in range(len(shape))]
    return batch, np.zeros(len(rows.ids), np.int64) + batch.at(indices)
