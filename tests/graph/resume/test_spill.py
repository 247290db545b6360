import ast
import pickle

import numpy as np

from tests.cases import assert_same
from volmorph.graph.resume.spill import Spill


def test_what_exceeds_the_budget_goes_to_scratch(tmp_path):
    def files():
        return [path for path in tmp_path.rglob("*") if path.is_file()]

    spill, small, large = Spill(tmp_path, 100), np.arange(10), np.ones((2, 500), bool)
    spill.put("first", [small])
    assert files() == []
    spill.put("second", [small, large])
    assert len(files()) == 1

    sent = pickle.dumps(spill)
    assert len(sent) < large.nbytes
    assert_same(pickle.loads(sent).get("second")[1], large)

    for key in ("first", "second"):
        assert_same(spill.take(key)[0], small)
        assert key not in spill
    spill.put("third", [small])
    assert files() == []


def test_arrays_come_back_without_pythons_parser(tmp_path, monkeypatch):
    """Tasks read the spill, and CPython 3.11.7 can raise SystemError when two threads parse."""
    grid = np.arange(24).reshape(4, 6)
    arrays = [grid > 5, grid.T.astype(">f4"), grid[::-1, ::2], grid[:0], np.array(10, "u1"), grid[:, :0]]
    spill = Spill(tmp_path, 0)
    spill.put("all", arrays)
    with monkeypatch.context() as patch:
        patch.delattr(ast, "parse")
        found = spill.get("all")
    for back, array in zip(found, arrays, strict=True):
        assert_same(back, array)
        assert back.flags.writeable
