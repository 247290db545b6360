import subprocess
import sys

import pytest

from tests import recipes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")

START = """
import multiprocessing, numpy as np, volmorph, zarr
x = np.eye(8, dtype="u1")
zarr.create_array("in.zarr", data=x, chunks=(4, 4))
opened = volmorph.open("in.zarr")

def attempt(work):
    try:
        return "right" if np.array_equal(np.asarray(eval(work)), x) else "wrong"
    except RuntimeError as error:
        return "spawn" if "start it with spawn" in str(error) else repr(error)

def forked(*works):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map_async(attempt, works).get(100))
"""


def outcomes(script, folder):
    command = [sys.executable, "-c", START + script]
    return subprocess.check_output(command, cwd=folder, env=recipes.environment(), text=True).splitlines()


def test_a_forked_child_works_or_says_to_use_spawn(tmp_path):
    script = """
stores = "opened", "volmorph.save(x, 'a.zarr')", "volmorph.save(x, 'a.ome.zarr')"
import tensorstore
forked(*stores)
volmorph.save(opened, "parent.zarr")
forked(*stores)
forked("volmorph.maximum_filter(x, 1)", "volmorph.save(x, 'a.tif')")
"""
    assert outcomes(script, tmp_path) == ["right right right", "spawn spawn spawn", "right right"]
    assert not list(tmp_path.glob(".*"))


def test_an_inherited_client_is_refused(tmp_path):
    script = """
import distributed
np.save("in.npy", x)
local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with distributed.Client(n_workers=1, processes=False, worker_dashboard_address="127.0.0.1:0", **local):
    print(attempt("volmorph.open('in.npy')"))
    forked("volmorph.open('in.npy')")
"""
    assert outcomes(script, tmp_path) == ["right", "spawn"]
