import itertools

import numpy as np
import pytest

from volmorph.graph.executors.checklist import Checklist
from volmorph.graph.executors.pace import HELD_BYTES, Pace, compact_order
from volmorph.windows import tiles


@pytest.mark.parametrize("shape", [(), (5,), (3, 4), (3, 5, 4), (2, 3, 3, 2)])
def test_the_order_has_each_block_once(shape):
    windows = list(tiles(shape, (1,) * len(shape)))
    assert sorted(compact_order(windows)) == list(range(len(windows)))


def test_a_run_reads_fewer_chunks_than_in_c_order():
    corners = np.array(list(np.ndindex(8, 8, 32)))

    def chunks_read(order):
        around = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
        runs = np.reshape(order, (-1, 32))
        return sum(len(np.unique((corners[run, None] + around).reshape(-1, 3), axis=0)) for run in runs)

    compact = compact_order(list(tiles((8, 8, 32), (1, 1, 1))))
    assert chunks_read(compact) < 0.55 * chunks_read(range(len(corners)))


def paced(threads, block_seconds, block_bytes=100):
    pace = Pace(5.0)
    pace.threads = threads
    pace.note(10, 10 * block_seconds, 10 * block_bytes)
    return pace


def test_runs_start_short_and_shrink_toward_the_end():
    assert Pace(5.0).length(10**6) == 4
    assert [paced(4, 0.01).length(left) for left in (10**6, 400, 8, 1)] == [100, 50, 1, 1]


def test_more_threads_get_longer_runs_and_more_of_them():
    few, many = paced(4, 1), paced(512, 1)
    assert (few.length(10**6), many.length(10**6)) == (1, 10)
    assert many.ahead >= 2 * 512 > few.ahead


def test_large_results_make_short_runs():
    pace = paced(4, 0.001, 2**21)
    assert pace.length(10**6) == 2
    assert pace.ahead * 2 * 2**21 <= HELD_BYTES


def test_a_block_that_is_run_twice_counts_once():
    checklist = Checklist([0, 1, 2], has_sums=True)
    assert checklist.take(3) == [0, 1, 2]
    assert [checklist.takes_result(n) for n in (0, 1, 1)] == [True, True, False]
    assert [checklist.holds([0, 1]), checklist.holds([1, 2])] == [True, False]
    checklist.hand_back([0, 1, 2])
    assert list(checklist.waiting) == [2]
    checklist.let_go([0, 1])
    assert checklist.take(3) == [0, 1, 2]
    sums = [0, 0], [0, 1], [1, 2], [2]
    assert [checklist.takes_sum(numbers) for numbers in sums] == [False, True, False, True]
    assert not checklist.is_complete
    assert checklist.takes_result(2)
    assert checklist.is_complete
