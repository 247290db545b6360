import importlib.util

import numba
import pytest


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a kernel afresh, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    path = tmp_path / "example.py"
    path.write_text("from volmorph.kernels.cpu.jit import kernel\n@kernel\ndef twice(x): return 2 * x\n")

    def fresh():
        spec = importlib.util.spec_from_file_location("example", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(importlib.sys.modules, "example", module)
        spec.loader.exec_module(module)
        return module.twice

    return fresh


def test_a_second_process_does_not_compile(load):
    assert load()(2) == 4
    again = load()
    assert again(3) == 6
    assert sum(again.stats.cache_hits.values()) == 1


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
