import numpy as np
import pytest

from volmorph.kernels.core.cuda.pinned import LEAST_LIMIT, PinnedPool

BYTE, MIB = np.dtype(np.uint8), 2**20


@pytest.fixture
def sizes():
    return []


@pytest.fixture
def pool(sizes):
    return PinnedPool(lambda size: sizes.append(size) or np.empty(size, np.uint8).data)


@pytest.mark.parametrize("size", [2**16, 2**16 + 1, 2**20 - 1, 2**24 + 1, 3 * 2**23 + 1])
def test_a_buffer_is_at_most_an_eighth_larger(pool, size):
    assert pool.array((size,), BYTE).shape == (size,)
    assert size <= pool.total <= size * 9 / 8


def test_a_buffer_is_reused_only_after_its_last_view(pool, sizes):
    view = pool.array((4, MIB), np.dtype(np.uint16))[1:].T
    other = pool.array((8 * MIB,), BYTE)
    assert not np.shares_memory(view, other)
    del view
    smaller = pool.array((7 * MIB,), BYTE)
    assert not np.shares_memory(smaller, other)
    assert sizes == [8 * MIB, 8 * MIB]


def test_the_limit_holds_for_idle_buffers_and_for_those_in_use(pool, sizes):
    for size in range(1, 31):
        pool.array((size * MIB,), BYTE)
        assert size * MIB <= pool.total <= LEAST_LIMIT
    held = [pool.array((20 * MIB,), BYTE) for _ in range(3)]
    assert pool.total <= LEAST_LIMIT
    assert [x.size for x in held] == [20 * MIB] * 3
    pool.allow(100 * MIB)
    held.append(pool.array((70 * MIB,), BYTE))
    assert sizes[-1] == 72 * MIB
    held.clear()
    pool.release()
    assert (pool.total, pool.limit) == (0, LEAST_LIMIT)


def test_ordinary_memory_serves_where_none_can_be_pinned():
    def refuse(size):
        raise MemoryError

    pool = PinnedPool(refuse)
    assert (pool.array((2, 3), BYTE).shape, pool.total) == ((2, 3), 0)


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_arrays_without_axes_or_voxels(pool, shape):
    assert pool.array(shape, np.dtype(float)).shape == shape
