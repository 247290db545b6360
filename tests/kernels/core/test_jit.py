import importlib.util
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest

from volmorph.cli.doctor import _CHECKS

FROM_THE_CACHE = """
import pickle, sys, volmorph
from volmorph.cli.doctor import _CHECKS
volmorph.config.set(device="cpu")
sample = pickle.load(sys.stdin.buffer)
results = {name: check(sample) for name, check in _CHECKS.items()}
pickle.dump((results, "numba.np.arraymath" in sys.modules), sys.stdout.buffer)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a kernel afresh, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    path = tmp_path / "example.py"
    path.write_text("from volmorph.kernels.core.cpu.jit import kernel\n@kernel\ndef twice(x): return 2 * x\n")

    def fresh():
        spec = importlib.util.spec_from_file_location("example", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "example", module)
        spec.loader.exec_module(module)
        return module.twice

    return fresh


def test_a_second_process_does_not_compile(load):
    assert load()(2) == 4
    again = load()
    assert again(3) == 6
    assert sum(again.stats.cache_hits.values()) == 1


def test_every_family_runs_from_the_cache_without_the_compiler():
    sample = np.random.default_rng(0).integers(0, 2**16, (30, 70, 100), dtype=np.uint16)
    expected = {name: check(sample) for name, check in _CHECKS.items()}
    output = subprocess.check_output([sys.executable, "-c", FROM_THE_CACHE], input=pickle.dumps(sample))
    found, compiler_loaded = pickle.loads(output)
    np.testing.assert_equal(found, expected)
    assert not compiler_loaded


def test_a_damaged_cache_costs_only_a_compilation(load, tmp_path):
    load()(2)
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"damaged")
    assert load()(3) == 6


def test_without_a_writable_folder(load, monkeypatch, tmp_path):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    assert load()(3) == 6
    assert not list(tmp_path.rglob("*.nbi"))
