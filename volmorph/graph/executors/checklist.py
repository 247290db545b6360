"""Which blocks of a pass on a cluster are done. A block may be run several times, but it counts once."""

from collections import deque
from collections.abc import Iterable, Sequence


class Checklist:
    """Knows blocks by their numbers. One is done when the client has its result, and its summary if any."""

    def __init__(self, order: Sequence[int], has_sums: bool) -> None:
        self.waiting = deque(order)
        """The blocks for the next runs."""
        self._lacks_result = set(order)
        self._lacks_sum = set(order if has_sums else ())
        self._held: set[int] = set()
        """The blocks whose summaries lie on the workers."""

    @property
    def is_complete(self) -> bool:
        return not (self._lacks_result or self._lacks_sum)

    def take(self, count: int) -> list[int]:
        """The blocks of the next run. Those that another copy has done meanwhile are left out."""
        return self._needed(self.waiting.popleft() for _ in range(count))

    def hand_back(self, numbers: Sequence[int]) -> None:
        """Those of these blocks that are not done come next."""
        self.waiting.extendleft(reversed(self._needed(numbers)))

    def takes_result(self, number: int) -> bool:
        """Whether this is the first result of its block."""
        is_first = number in self._lacks_result
        self._lacks_result.discard(number)
        return is_first

    def holds(self, numbers: Sequence[int]) -> bool:
        """Whether to keep a run's summary of these blocks, which is of no use if another has any of them."""
        if is_new := self._lacks_sum.issuperset(numbers) and self._held.isdisjoint(numbers):
            self._held.update(numbers)
        return is_new

    def takes_sum(self, numbers: Sequence[int]) -> bool:
        """Whether to count a summary of these blocks.

        It says itself which it has, since a run that dask did again may have ended at another block.
        """
        distinct = set(numbers)
        if is_new := 0 < len(numbers) == len(distinct) and distinct <= self._lacks_sum:
            self._lacks_sum -= distinct
        return is_new

    def let_go(self, numbers: Sequence[int]) -> None:
        """No longer count on the summary that the workers hold of these blocks."""
        self._held.difference_update(numbers)
        self.hand_back(numbers)

    def _needed(self, numbers: Iterable[int]) -> list[int]:
        return [
            n for n in numbers if n in self._lacks_result or (n in self._lacks_sum and n not in self._held)
        ]
