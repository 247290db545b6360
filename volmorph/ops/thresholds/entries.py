"""A threshold for each entry of a batch, such as each time or channel.

Every entry runs the same search on its own `ValueCounts`. What they ask of the voxels is gathered into one
reduction, so a group of entries takes no more passes than one does.
"""

import functools
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, cast

import numpy as np

from volmorph.graph.passes.sinks import NotKnown
from volmorph.graph.passes.summaries import Reduction
from volmorph.graph.passes.work import Passes
from volmorph.kernels.core.blocks import Block, crop
from volmorph.ops.core import roles, takes
from volmorph.ops.core.arguments import check_axes
from volmorph.ops.core.dispatch import summarise
from volmorph.ops.thresholds.value_counts import NothingValid, ValueCounts, affordable_bins
from volmorph.windows import Shape, Window, broadcast_window, ceil_div, corner_of, shape_of, stretch, tiles

T = TypeVar("T")
Find = Callable[[ValueCounts], Passes[Any]]
Questions = Mapping[Shape, Reduction[Any]]
"""A reduction for each entry, by its index. That is 0 along the axes that are pooled."""

MOST_ENTRIES = 2**16
_MOST_IN_A_GROUP = 1024
_BYTES_IN_A_BIN = 24
"""A task holds the counts of a tile, of its block so far, and their sum."""


@dataclass(frozen=True)
class Pooled(roles.Axes):
    """The axes whose voxels share a threshold. By default those are all, time and channels too."""

    def is_spatial_by_default(self, arguments: Mapping[str, Any]) -> bool:
        return False


PooledAxes = Annotated[
    takes.Axes,
    Pooled(),
    """sequence of int, optional
    The axes whose voxels share a result; by default all. With ``"zyx"``, each time and channel of a `Volume`
    gets its own, in an array that has length 1 along these axes and so broadcasts to the input. An entry in
    which no voxel counts gets NaN.""",
]


def for_each_entry(find: Find, valid: ValueCounts, axes: Any, bins: int = 0) -> Passes[Any]:
    """Return what `find` gives for all voxels, or with `axes` an array of that for each batch entry.

    If `find` gives an array, its axes come first. `bins` is the most bins that it counts in at a time, for
    data of more than 16 bits.
    """
    if axes is None:
        return (yield from find(valid))
    shape = valid.inputs[0].shape
    along = check_axes(axes, len(shape))
    batch = tuple(1 if axis in along else n for axis, n in enumerate(shape))
    if math.prod(batch) > MOST_ENTRIES:
        raise ValueError(
            f"axes={axes!r} leaves {math.prod(batch):,} entries, over the limit of {MOST_ENTRIES:,}; "
            "it names the axes whose voxels share a result, such as 'zyx'"
        )
    each = 256**valid.dtype.itemsize if valid.is_narrow else max(bins, 1)
    extra_bytes = ceil_div(_BYTES_IN_A_BIN * each, math.prod(shape) // math.prod(batch))
    found: list[Any] = []
    is_known = True
    for group in tiles(batch, stretch(batch, min(max(affordable_bins() // each, 1), _MOST_IN_A_GROUP))):
        window = tuple(slice(0, n) if axis in along else group[axis] for axis, n in enumerate(shape))
        try:
            found += yield from _search_group(find, valid, window, along, extra_bytes)
        except NotKnown:  # a plan goes on to list the passes of the other groups
            is_known = False
    if not is_known:
        raise NotKnown
    if not (present := [np.asarray(value) for value in found if value is not None]):
        raise valid.nothing_valid()
    # A constant entry's threshold has the dtype of the voxels, and others may have a wider one.
    dtype = np.result_type(*{value.dtype for value in present})
    if dtype.kind == "f" and all(value.dtype.kind in "iu" for value in present):
        dtype = np.dtype(np.uint64)
    if len(present) < len(found) and dtype.kind != "f":
        dtype = np.dtype(np.float64)
    own = present[0].shape
    values = [np.full(own, np.nan, dtype) if value is None else np.asarray(value, dtype) for value in found]
    return np.stack(values, axis=-1).reshape(*own, *batch)


class _Entry(ValueCounts):
    """The value counts of one entry. It yields each reduction for its group to run, and gets the result."""

    def __init__(self, group: ValueCounts, count: int) -> None:
        vars(self).update(vars(group), histograms={}, entries_in_pass=count)

    @property
    def is_whole_on_gpu(self) -> bool:
        return False

    def ask(self, reduction: Reduction[T]) -> Passes[T]:
        return cast(T, (yield cast(Any, reduction)))


def _search_group(
    find: Find, valid: ValueCounts, window: Window, along: Shape, extra_bytes: int
) -> Passes[list[Any]]:
    """Return the result of each entry in a window, in C order, or None for one without valid voxels."""
    inputs = [_part(x, broadcast_window(window, x.shape)) for x in valid.inputs]
    indices = list(np.ndindex(*(1 if axis in along else n for axis, n in enumerate(shape_of(window)))))
    searches: dict[Shape, Generator[Any, Any, Any]] = {i: find(_Entry(valid, len(indices))) for i in indices}
    answers: dict[Shape, Any] = dict.fromkeys(indices)
    found = dict(answers)
    while True:
        questions = {}
        for index, answer in answers.items():
            try:
                questions[index] = searches[index].send(answer)
            except StopIteration as end:
                found[index] = end.value
            except NothingValid:
                continue
            except ValueError as error:
                at = np.add(index, corner_of(window))
                shown = ", ".join(":" if axis in along else str(n) for axis, n in enumerate(at))
                raise type(error)(f"in the entry [{shown}], {error}") from error
        if not questions:
            return list(found.values())
        answers.clear()
        answers = dict((yield from summarise(_together(questions, along, extra_bytes), inputs)))


def _part(x: Any, window: Window) -> Any:
    return x if shape_of(window) == x.shape else x[window]


def _together(questions: Questions, along: Shape, extra_bytes: int) -> Reduction[dict[Shape, Any]]:
    """Return one reduction that answers the question of each entry.

    `extra_bytes` spreads an entry's counts over its voxels, which matters where entries are small.
    """
    assumed = {index: question.assumed for index, question in questions.items()}
    return Reduction(
        next(iter(questions.values())).name,
        functools.partial(_summarise, {index: each.summarise for index, each in questions.items()}, along),
        functools.partial(_combine, {index: each.combine for index, each in questions.items()}),
        located=True,
        extra_bytes=extra_bytes + max(question.extra_bytes for question in questions.values()),
        assumed=NotKnown if any(value is NotKnown for value in assumed.values()) else assumed,
    )


def _summarise(
    functions: Mapping[Shape, Callable[..., Any]], along: Shape, *blocks: Block, origin: Shape | None = None
) -> dict[Shape, Any]:
    shape, summaries = blocks[0].shape, {}
    corner = [0 if axis in along else start for axis, start in enumerate(origin or (0,) * len(shape))]
    for local in np.ndindex(*(min(n, 1) if axis in along else n for axis, n in enumerate(shape))):
        if (index := tuple(a + b for a, b in zip(corner, local, strict=True))) in functions:
            entry = tuple(slice(0, shape[k]) if k in along else slice(i, i + 1) for k, i in enumerate(local))
            summaries[index] = functions[index](*(crop(b, broadcast_window(entry, b.shape)) for b in blocks))
    return summaries


def _combine(
    functions: Mapping[Shape, Callable[..., Any]], parts: Sequence[dict[Shape, Any]]
) -> dict[Shape, Any]:
    indices = sorted({index for part in parts for index in part})
    return {index: functions[index]([part[index] for part in parts if index in part]) for index in indices}
