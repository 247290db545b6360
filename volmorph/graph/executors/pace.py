"""How the blocks of a pass are cut into runs for a cluster. A run is the blocks of one task."""

import math
import statistics
from collections import deque
from collections.abc import Sequence

import numpy as np

from volmorph.windows import Window

HELD_BYTES = 2**26
"""About how many bytes of results are on their way to the client at a time, and how many wait there."""

_LEAST_SECONDS, _MOST_SECONDS = 1.0, 30.0
_RUNS_A_SECOND = 50
"""A large cluster gets longer runs, so that it ends no more than these. Each costs a few milliseconds."""
_FIRST_BLOCKS, _MOST_BLOCKS = 4, 512
"""The first runs go by no measurement. If blocks are long or results large, they hand some back."""
_MOST_BYTES = 2**22
_LEAST_AHEAD, _MOST_AHEAD = 3, 32
"""The runs that are submitted at a time, for each thread."""
_LEAST_PATIENCE = 5.0


def compact_order(windows: Sequence[Window]) -> list[int]:
    """The numbers of the windows, in an order in which any stretch of them lies close together.

    This is C order, but for taking the rows two by two along each of the two axes before the last. So a run
    shares halos along three axes, and a solver that expects C order holds two layers of blocks at most.
    """
    corners = np.array([[span.start or 0 for span in window] for window in windows], np.int64)
    if corners.ndim < 2 or corners.shape[1] < 2:
        return list(range(len(windows)))
    ranks = [np.unique(starts, return_inverse=True)[1] for starts in corners.T]
    paired = ranks[-3:-1]
    keys = [*ranks[:-3], *(rank // 2 for rank in paired), ranks[-1], *paired]
    return np.lexsort(keys[::-1]).tolist()  # type: ignore[no-any-return]


class Pace:
    """Learns from the runs that have ended how long the next should be, and how many to submit."""

    def __init__(self, adaptive_seconds: float) -> None:
        """An adaptive cluster asks for enough workers to do the tasks that it sees in `adaptive_seconds`."""
        self.threads = 1
        """The tasks that the cluster can run at a time."""
        self._adaptive_seconds = adaptive_seconds
        self._recent: deque[tuple[float, float]] = deque(maxlen=15)
        self._block_seconds, self._block_bytes = math.inf, math.inf

    def note(self, blocks: int, seconds: float, size: int) -> None:
        """Take in a run that has ended, whose results have `size` bytes."""
        self._recent.append((max(seconds / blocks, 1e-9), max(size / blocks, 1)))
        self._block_seconds = statistics.median_low(each for each, _ in self._recent)
        self._block_bytes = statistics.fmean(each for _, each in self._recent)

    @property
    def seconds(self) -> float:
        """How long a run should take. One that takes twice as long hands the rest of its blocks back."""
        return min(max(self.threads / _RUNS_A_SECOND, _LEAST_SECONDS), _MOST_SECONDS)

    @property
    def size(self) -> int:
        """The bytes of results that a run should have. It hands blocks back at twice that, too."""
        return min(HELD_BYTES // self.threads, _MOST_BYTES)

    @property
    def patience(self) -> float:
        """The seconds without any result after which the last runs of a pass are taken for stragglers."""
        return max(2 * self.seconds + 4 * self._block_seconds, _LEAST_PATIENCE)

    def length(self, left: int) -> int:
        """The blocks of the next run, when so many are in no run yet.

        It shrinks toward the end so that all threads finish together. This is guided self-scheduling.
        """
        return min(self._full_length, math.ceil(left / (2 * self.threads)))

    @property
    def ahead(self) -> int:
        """How many runs to have submitted. They are enough work for an adaptive cluster to triple."""
        if not self._recent:
            return _LEAST_AHEAD * self.threads
        wanted = 3 * self._adaptive_seconds / (self._full_length * self._block_seconds)
        affordable = HELD_BYTES / (self._full_length * self._block_bytes * self.threads)
        return max(math.ceil(min(wanted, affordable, _MOST_AHEAD)), _LEAST_AHEAD) * self.threads

    @property
    def _full_length(self) -> int:
        if not self._recent:
            return _FIRST_BLOCKS
        fitting = min(self.seconds / self._block_seconds, self.size / self._block_bytes, _MOST_BLOCKS)
        return max(round(fitting), 1)
