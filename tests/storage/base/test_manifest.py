import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from volmorph.storage.base.manifest import ABSENT, MANIFEST, UNREADABLE, Manifest, crc32c, shifted


def test_the_checksum_is_castagnoli_s():
    assert crc32c(b"123456789") == 0xE3069283


@given(st.binary(max_size=40), st.binary(max_size=40), st.integers(0, 100_000))
def test_pieces_add_up_to_the_checksum_of_the_whole(first, second, zeros):
    second += bytes(zeros)
    assert shifted(np.array([crc32c(first)]), len(second))[0] ^ crc32c(second) == crc32c(first + second)


@pytest.mark.parametrize("grid", [(), (0, 3), (5,), (7, 9, 11)])
def test_it_comes_back_from_json(grid):
    checksums = np.random.default_rng(0).integers(-1, 2, grid)
    stored = json.loads(json.dumps({MANIFEST: Manifest.of((2,) * len(grid), checksums).to_json()}))
    found = Manifest.found_in(stored)
    np.testing.assert_array_equal(found.present, checksums != ABSENT)
    assert found.changed(np.asarray(checksums)) == []


def test_many_parts_share_few_checksums():
    checksums = np.arange(256_000)
    manifest = Manifest.of((1,), checksums)
    assert len(json.dumps(manifest.to_json())) < 1600
    checksums[[5, 1500, 2500, 2501]] = 7, ABSENT, UNREADABLE, 7
    assert manifest.changed(checksums) == [range(1000)]
