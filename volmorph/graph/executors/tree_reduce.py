"""Combining a stream of results as a tree, which holds only a few of each level."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

Combine = Callable[[Sequence[T]], T]

FAN_IN = 8


class Tree(Generic[T]):
    """Combines parts `FAN_IN` at a time as they are added, then the results of that, and so on."""

    def __init__(self, combine: Combine[T]) -> None:
        self._combine = combine
        self._levels: list[list[T]] = []

    def add(self, part: T, level: int = 0) -> None:
        if level == len(self._levels):
            self._levels.append([])
        self._levels[level].append(part)
        if len(self._levels[level]) == FAN_IN:
            full, self._levels[level] = self._levels[level], []
            self.add(self._combine(full), level + 1)

    def result(self) -> T:
        return self._combine([part for level in self._levels for part in level])
