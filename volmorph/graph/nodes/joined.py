"""Steps that make a larger volume: several end to end, or one with a border."""

import bisect
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volmorph.graph.nodes.nodes import (
    Need,
    Node,
    Periodic,
    Setting,
    Sliced,
    Stored,
    common_value,
    in_order,
    put_together,
)
from volmorph.kernels.core.blocks import Block, Indices, on_gpu
from volmorph.kernels.core.devices import gpu
from volmorph.windows import Shape, Window, overlap, shape_of, size_of, with_entry, with_span, within

_MOST_PRICED = 8
"""Among more inputs than this, the planner prices only one of each kind."""


@dataclass(frozen=True, eq=False)
class Joined(Node):
    """Its inputs end to end. They have its dtype, and none is empty."""

    axis: int
    starts: Shape
    """Where each input starts along the axis, and where the last ends."""

    @classmethod
    def of(cls, nodes: Sequence[Node], axis: int) -> "Joined":
        starts = (0, *itertools.accumulate(node.shape[axis] for node in nodes))
        chunks = max((node.chunks for node in nodes if node.chunks), key=lambda c: c[axis], default=None)
        shape = with_entry(nodes[0].shape, axis, starts[-1])
        return cls(shape, nodes[0].dtype, chunks, tuple(nodes), axis, starts)

    def needs(self, window: Window) -> list[Need]:
        return [need for _, need in self._pieces(window)]

    def cases(self, by_source: bool) -> int:
        return len(self._priced if by_source else self._kinds)

    def needs_in(self, case: int, window: Window) -> list[Need]:
        """Those of such a window where one of the inputs starts."""
        length = shape_of(window)[self.axis]
        start = min(self.starts[self._priced[case % len(self._priced)]], self.starts[-1] - length)
        return self.needs(with_span(window, self.axis, start, start + length))

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        return put_together(window, [piece for piece, _ in self._pieces(window)], parts)

    def constant(self, window: Window, values: Sequence[np.generic]) -> np.generic | None:
        return common_value(values)

    @functools.cached_property
    def _kinds(self) -> list[int]:
        """One input of each kind, by its number."""
        kinds = (tuple(filter(None, map(_kind_of, in_order(node)))) for node in self.inputs)
        return list({kind: k for k, kind in enumerate(kinds)}.values())

    @functools.cached_property
    def _priced(self) -> list[int]:
        others = range(len(self.inputs)) if len(self.inputs) <= _MOST_PRICED else ()
        return list(dict.fromkeys([*self._kinds, *others]))

    def _pieces(self, window: Window) -> Iterator[tuple[Window, Need]]:
        span, axis, starts = window[self.axis], self.axis, self.starts
        for k in range(bisect.bisect_right(starts, span.start) - 1, bisect.bisect_left(starts, span.stop)):
            start, stop = max(span.start, starts[k]), min(span.stop, starts[k + 1])
            own = with_span(window, axis, start - starts[k], stop - starts[k])
            yield with_span(window, axis, start, stop), (self.inputs[k], own)


@dataclass(frozen=True, eq=False)
class _Padded(Node):
    inner: Window
    """Where its input lies."""

    def needs_in(self, case: int, window: Window) -> list[Need]:
        """Those of such a window where it takes the most of the input."""
        moved = []
        for span, length, inner in zip(window, shape_of(window), self.inner, strict=True):
            start = min(max(span.start, inner.start), max(inner.stop - length, 0))
            moved.append(slice(start, start + length))
        return self.needs(tuple(moved))


@dataclass(frozen=True, eq=False)
class Filled(_Padded):
    """Its input in a border of given values. At a corner, that of the later axis wins."""

    values: tuple[tuple[np.generic, np.generic], ...]
    """For each axis, the value before the input and that after it."""

    @classmethod
    def of(cls, node: Node, widths: Sequence[Shape], values: Sequence[Any]) -> "Filled":
        shape, inner = _around(node.shape, widths)
        return cls(shape, node.dtype, node.chunks, (node,), inner, tuple(map(tuple, values)))

    def needs(self, window: Window) -> list[Need]:
        core = overlap(window, self.inner)
        return [(self.inputs[0], within(self.inner, core))] if size_of(core) else []

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        if not (margins := list(self._margins(window))):
            return parts[0]
        block: Block = (gpu().xp if setting.on_gpu else np).empty(shape_of(window), self.dtype)
        for margin, value in margins:
            block[within(window, margin)] = value
        if parts:
            block[within(window, overlap(window, self.inner))] = parts[0]
        return block

    def constant(self, window: Window, values: Sequence[np.generic]) -> np.generic | None:
        return common_value([*values, *(value for _, value in self._margins(window))])

    def makes_space(self, window: Window) -> bool:
        return 2 * size_of(overlap(window, self.inner)) <= size_of(window)

    def _margins(self, window: Window) -> Iterator[tuple[Window, np.generic]]:
        for axis, (span, inner, values) in enumerate(zip(window, self.inner, self.values, strict=True)):
            sides = (span.start, min(span.stop, inner.start)), (max(span.start, inner.stop), span.stop)
            for (start, stop), value in zip(sides, values, strict=True):
                if start < stop:
                    yield with_span(window, axis, start, stop), value


@dataclass(frozen=True, eq=False)
class Extended(_Padded):
    """Its input in a border of its own voxels."""

    mode: str
    """As for `numpy.pad`: "edge", "reflect", "symmetric" or "wrap"."""

    @classmethod
    def of(cls, node: Node, widths: Sequence[Shape], mode: str) -> "Extended":
        shape, inner = _around(node.shape, widths)
        source = Periodic.of(node) if mode == "wrap" else node
        return cls(shape, node.dtype, node.chunks, (source,), inner, mode)

    @property
    def extra_bytes(self) -> int:
        return 2 * self.dtype.itemsize

    def needs(self, window: Window) -> list[Need]:
        return [(self.inputs[0], tuple(map(self._source_span, window, self.inner)))]

    def compute(self, window: Window, parts: Sequence[Block], setting: Setting) -> Block:
        (block,) = parts
        for axis, (span, inner) in enumerate(zip(window, self.inner, strict=True)):
            if span.start < inner.start or inner.stop < span.stop:
                length, first = inner.stop - inner.start, self._source_span(span, inner).start
                positions = np.arange(span.start - inner.start, span.stop - inner.start)
                indices = (self._folded(positions, length) - first) % length
                block = block.take(gpu().upload_table(indices) if on_gpu(block) else indices, axis)
        return block

    def constant(self, window: Window, values: Sequence[np.generic]) -> np.generic | None:
        return values[0]

    def _source_span(self, span: slice, inner: slice) -> slice:
        length, start, stop = inner.stop - inner.start, span.start - inner.start, span.stop - inner.start
        if self.mode == "wrap":
            first = start % length
            return slice(first, first + stop - start) if stop - start < length else slice(0, length)
        # The least and the greatest source lie at an end of the span, or at one of the next two turns.
        step = max(length - (self.mode == "reflect"), 1)
        turns = [(start // step + k) * step for k in (1, 2)]
        sources = self._folded(np.array([start, stop - 1, *(at for at in turns if at < stop)]), length)
        return slice(int(sources.min()), int(sources.max()) + 1)

    def _folded(self, positions: Indices, length: int) -> Indices:
        """The voxel of the input that each position shows. The input starts at 0."""
        if self.mode == "edge" or length == 1:
            return positions.clip(0, length - 1)
        if self.mode == "wrap":
            return positions % length
        repeats_edge = self.mode == "symmetric"
        period = 2 * (length - 1 + repeats_edge)
        folded: Indices = np.minimum(positions % period, period - repeats_edge - positions % period)
        return folded


def _around(shape: Shape, widths: Sequence[Shape]) -> tuple[Shape, Window]:
    """The shape with a border, and the window within that."""
    return (
        tuple(before + n + after for n, (before, after) in zip(shape, widths, strict=True)),
        tuple(slice(before, before + n) for n, (before, _) in zip(shape, widths, strict=True)),
    )


def _kind_of(step: Node) -> tuple[Any, ...]:
    """All that the price of a step depends on. A slice without a stride is free."""
    if isinstance(step, Sliced):
        return tuple(abs(e.step) for e in step.index if isinstance(e, range) and abs(e.step) > 1)
    chunks = step.source.chunks if isinstance(step, Stored) else None
    return type(step), step.dtype, step.halo, step.extra_bytes, step.grain, chunks
