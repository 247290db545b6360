import ast
import gc
import pickle

import numpy as np
import pytest

from tests import damage
from tests.cases import assert_same
from volmorph.graph.resume.parcels import DamagedParcel, Depot, Lease


def test_only_what_is_not_small_goes_to_scratch(tmp_path):
    depot, values = Depot(tmp_path, 500), [np.arange(10), np.ones((2, 500), bool), np.arange(1000)]
    depot.pack(values[:1])
    assert list(tmp_path.iterdir()) == []
    parcels = depot.pack(values)
    assert len(list(tmp_path.iterdir())) == 1
    sent = pickle.dumps(parcels)
    assert len(sent) < 500
    for parcel, value in zip(pickle.loads(sent), values, strict=True):
        assert_same(depot.unpack(parcel), value)


@pytest.mark.parametrize("harm", [damage.flip, damage.empty, damage.halve, damage.zero, damage.delete])
def test_damage_is_noticed(tmp_path, harm):
    depot = Depot(tmp_path, 0)
    [parcel] = depot.pack([np.arange(1000)])
    assert depot.is_sound(parcel)
    harm(tmp_path / parcel.file)
    assert not depot.is_sound(parcel)
    with pytest.raises(DamagedParcel, match="was deleted or damaged"):
        depot.unpack(parcel)


def test_arrays_come_back_without_pythons_parser(tmp_path, monkeypatch):
    """Tasks read parcels, and CPython 3.11.7 can raise SystemError when two threads parse."""
    grid = np.arange(24).reshape(4, 6)
    arrays = [grid > 5, grid.T.astype("f4"), grid[::-1, ::2], grid[:0], np.array(10, "u1"), grid[:, :0]]
    depot = Depot(tmp_path, 0)
    [parcel] = depot.pack([arrays])
    with monkeypatch.context() as patch:
        patch.delattr(ast, "parse")
        found = depot.unpack(parcel)
    for back, array in zip(found, arrays, strict=True):
        assert_same(back, array)


def test_a_lease_ends_with_its_holder_unless_that_was_copied(tmp_path):
    folders = tmp_path / "alone", tmp_path / "copied"
    for folder in folders:
        folder.mkdir()
    leases = list(map(Lease, folders))
    pickle.dumps(leases[1])
    del leases
    gc.collect()
    assert [folder.exists() for folder in folders] == [False, True]
