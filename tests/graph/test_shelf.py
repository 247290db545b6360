import pickle

import numpy as np

from tests.cases import assert_same
from volmorph.graph.shelf import Shelf


def test_what_exceeds_the_budget_goes_to_scratch(tmp_path):
    def files():
        return [path for path in tmp_path.rglob("*") if path.is_file()]

    shelf, small, large = Shelf(tmp_path, 100), np.arange(10), np.ones((2, 500), bool)
    shelf.put("first", [small])
    assert files() == []
    shelf.put("second", [small, large])
    assert len(files()) == 1

    sent = pickle.dumps(shelf)
    assert len(sent) < large.nbytes
    assert_same(pickle.loads(sent).get("second")[1], large)

    for key in ("first", "second"):
        assert_same(shelf.take(key)[0], small)
        assert key not in shelf
    shelf.put("third", [small])
    assert files() == []
