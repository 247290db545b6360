import threading

import numpy as np
from hypothesis import given

from tests.cases import generators
from volmorph.kernels.core.arena import LEAST, Arena, lending
from volmorph.kernels.core.blocks import host_block

BYTES = np.dtype("u1")


def address(block):
    return block.ctypes.data


def test_the_next_task_gets_the_same_pages():
    idle, seen = [], []
    for _ in range(3):
        with lending(idle, 4 * LEAST):
            seen.append(address(host_block((2, LEAST), BYTES)))
    assert len(set(seen)) == len(idle) == 1


def test_a_view_that_outlives_its_task_is_not_written_over():
    idle = []
    with lending(idle, 4 * LEAST):
        kept = host_block((2, LEAST), BYTES).view("u4").T[5:].reshape(-1, 2)[::-1]
        kept[...] = 7
    with lending(idle, 4 * LEAST):
        for block in [host_block((LEAST,), BYTES) for _ in range(5)]:
            block[...] = 0
    assert (kept == 7).all()


def test_an_arena_serves_only_its_own_thread_and_only_meanwhile():
    found = []
    with lending([], 4 * LEAST):
        own = address(host_block((LEAST,), BYTES))
        thread = threading.Thread(target=lambda: found.append(host_block((LEAST,), BYTES)))
        thread.start()
        thread.join()
        assert address(host_block((LEAST,), BYTES)) == own != address(found[0])


@given(rng=generators)
def test_spans_never_overlap_and_are_all_free_in_the_end(rng):
    arena, held = Arena(2**17), []
    for _ in range(60):
        if held and rng.random() < 0.4:
            del held[rng.integers(len(held))]
        elif (span := arena.take(int(rng.integers(1, 30000)))) is not None:
            assert not any(np.shares_memory(span, other) for other in held)
            held.append(span)
    held = span = None
    assert len(arena.take(2**17)) == 2**17
    assert arena.take(2**17 + 1) is None
