import pickle

import numpy as np
from hypothesis import given

from tests.cases import assert_same, choose, generators
from volmorph.storage import Layout, open_source
from volmorph.storage.formats.zarr.packed import PackedSource, PackedWriter, can_be_packed
from volmorph.windows import shape_of, tiles


@given(rng=generators)
def test_any_window_of_a_mask_reads_back_from_an_eighth_of_its_bytes(rng, tmp_path_factory):
    folder, shape = tmp_path_factory.mktemp("packed"), tuple(rng.integers(1, 40, rng.integers(1, 4)).tolist())
    chunks = (*rng.integers(5, 20, len(shape) - 1).tolist(), choose(rng, [8, 16, 48]))
    layout = Layout(shape, bool, chunks, choose(rng, [None, tuple(2 * n for n in chunks)]))
    assert can_be_packed(layout)
    mask, writer = rng.random(shape) < choose(rng, [0.01, 0.5]), PackedWriter(folder, layout)
    for window in tiles(shape, layout.unit):
        assert writer.write(window, mask[window]).tolist() == writer.checked(window).tolist()
    writer.finish()
    source = pickle.loads(pickle.dumps(PackedSource(stored := open_source(folder), layout)))
    assert (stored.dtype, stored.shape[-1]) == (np.uint8, -(-shape[-1] // 8))
    for window in tiles(shape, rng.integers(9, 30, len(shape))):
        source.read(window, out := np.empty(shape_of(window), bool))
        assert_same(out, mask[window])


def test_only_masks_whose_chunks_begin_on_bytes_are_packed():
    layouts = Layout((9, 30), bool, (8, 12)), Layout((9, 30), "u1", (8, 8)), Layout((), bool, ())
    assert not any(map(can_be_packed, layouts))
