import numpy as np
import pytest
from hypothesis import given
from skimage import morphology

from tests.cases import assert_same, choose, generators, random_shape, random_values
from volmorph.kernels.core import threads
from volmorph.kernels.core.footprint import Footprint
from volmorph.kernels.reconstruction.face_maxima import find_gates
from volmorph.kernels.reconstruction.seed_and_mask import Relief
from volmorph.windows import Reach

CUBE = Footprint.box(Reach((1,) * 3, (1,) * 3))


def reconstructed(seed, mask):
    relief = Relief.of(seed, mask, CUBE, False)
    relief.spread()
    return relief.result()


def sparse_seeds(shape):
    rng = np.random.default_rng(0)
    mask = rng.integers(0, 999, shape, np.uint16)
    seed = mask * (rng.random(shape) < 0.002)
    return seed, mask, morphology.reconstruction(seed, mask).astype(mask.dtype)


def test_threads(monkeypatch):
    monkeypatch.setattr(threads, "BYTES_PER_THREAD", 64)
    seed, mask, expected = sparse_seeds((30, 31, 32))
    with threads.allow_threads(7):
        assert_same(reconstructed(seed, mask), expected)
        shared = Relief.of(seed, mask, CUBE, False)
    assert shared.checksum == Relief.of(seed, mask, CUBE, False).checksum
    assert shared.extremes.tolist() == [mask.min(), mask.max()]


def test_the_indices_of_a_huge_block_on_a_gpu(harness, monkeypatch):
    for module in ("convert", "reconstruct"):
        monkeypatch.setattr(
            f"volmorph.kernels.reconstruction.cuda.{module}.index_dtype", lambda _: np.dtype(np.int64)
        )
    seed, mask, expected = sparse_seeds((9, 10, 11))
    assert_same(reconstructed(harness.upload(seed), harness.upload(mask)).get(), expected)
    assert all("int64" in kernel.name for kernel in harness.launched if "relax" not in kernel.name)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "u8"])
@pytest.mark.parametrize("erode", [False, True])
def test_the_two_passes_over_a_block_may_run_on_different_devices(backend, dtype, erode):
    seed, mask = random_values(np.random.default_rng(0), (2, 5, 6, 7), dtype, full_range=True)
    here, there = (Relief.of(put(seed), put(mask), CUBE, erode) for put in (np.asarray, backend.put))
    assert here.checksum == there.checksum
    assert_same(backend.get(there.level), here.level)
    assert_same(there.extremes, np.array([mask.min(), mask.max()]))


def test_neighbours_agree_on_few_gates():
    keys = np.random.default_rng(0).integers(0, 2**30, (8, 60, 60), np.int32)
    rest, block = (slice(0, 60),) * 2, (4, 60, 60)
    before = find_gates(keys[:5], (slice(0, 4), *rest), block, CUBE)
    after = find_gates(keys[4:], (slice(4, 8), *rest), block, CUBE)
    assert_same(before, after + np.array([4, 0, 0]))
    assert_same(after[:, 1:], np.argwhere(morphology.local_maxima(keys[4])))
    assert len(find_gates(np.zeros_like(keys[4:]), (slice(4, 8), *rest), block, CUBE)) == 1


@given(rng=generators)
def test_extremes_of_each_entry(backend, rng):
    """Entries are long or short, and their axes lie before, between or after the others."""
    ndim, dtype = int(rng.integers(1, 5)), choose(rng, ["u1", "i2", "f4", "u8", "f8"])
    x = random_values(rng, random_shape(rng, ndim), dtype, full_range=True)
    batch = tuple(sorted(rng.permutation(ndim)[: rng.integers(1, ndim + 1)].tolist()))
    reach = tuple(int(axis not in batch) for axis in range(ndim))
    relief = Relief.of(*[backend.put(x)] * 2, Footprint.box(Reach(reach, reach)), rng.random() < 0.5)
    along = tuple(np.flatnonzero(reach))
    expected = np.array([x.min(along, keepdims=True), x.max(along, keepdims=True)])
    assert_same(relief.extremes_by_entry(batch), expected)
