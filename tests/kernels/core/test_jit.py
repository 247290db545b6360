import errno
import importlib.util
import os
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest

from volmorph.cli.doctor import checks
from volmorph.kernels.core.cpu import jit, overrides

pytestmark = pytest.mark.wide

SLOW = pytest.mark.slow

FROM_THE_CACHE = """
import pickle, sys, volmorph
from volmorph.cli.doctor import checks
volmorph.config.set(device="cpu")
sample = pickle.load(sys.stdin.buffer)
results = {name: check(sample) for name, check in checks().items()}
pickle.dump((results, "numba.np.arraymath" in sys.modules), sys.stdout.buffer)
"""

# Between them, these kernels inline from another file, take a `Constant`, and return a number.
WITH_ANOTHER_NUMBA = """
import sys, warnings
from importlib.machinery import SourceFileLoader

old, new = sys.argv[1:]
get_code = SourceFileLoader.get_code

def changed(loader, name):
    if name.partition(".")[0] == "numba" and old in (source := loader.get_source(name)):
        return compile(source.replace(old, new), loader.path, "exec")
    return get_code(loader, name)

SourceFileLoader.get_code = changed

import numpy as np, volmorph
from scipy import ndimage

volmorph.config.set(device="cpu")
x, heights = np.random.default_rng(0).integers(9, 99, (9, 150), np.uint8), np.arange(6).reshape(2, 3)
with warnings.catch_warnings(record=True) as seen:
    for _ in range(2):
        assert np.array_equal(volmorph.label(x > 50)[0], ndimage.label(x > 50)[0])
        assert np.array_equal(*(m.grey_erosion(x, structure=heights) for m in (volmorph, ndimage)))
print(*(warning.message for warning in seen))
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
    assert sum(again.dispatcher.stats.cache_hits.values()) == 1


def test_every_family_runs_from_the_cache_without_the_compiler():
    sample = np.random.default_rng(0).integers(0, 2**16, (30, 70, 100), dtype=np.uint16)
    expected = {name: check(sample) for name, check in checks().items()}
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


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        pytest.param("JITCodeLibrary", "JitLibrary", "ImportError", id="imported"),
        pytest.param("_index_key", "_key_of", "_index_key", id="overridden"),
        pytest.param("_module_pass_manager", "_passes", "_module_pass_manager", id="called in compiling"),
        pytest.param("get_call_template", "template_for", "get_call_template", id="wrapped", marks=SLOW),
        pytest.param("_finalized", "_done", "_finalized", id="read in inlining", marks=SLOW),
        pytest.param("no_cfunc_wrapper", "without_cfunc", "no_cfunc_wrapper", id="option", marks=SLOW),
    ],
)
def test_kernels_outlive_a_rename_in_numba(old, new, cause, tmp_path):
    command = [sys.executable, "-c", WITH_ANOTHER_NUMBA, old, new]
    warnings = subprocess.check_output(command, text=True, env={**os.environ, "NUMBA_CACHE_DIR": tmp_path})
    assert "do not fit numba" in warnings
    assert cause in warnings


@pytest.mark.slow
def test_every_family_runs_on_plain_njit():
    sample = np.random.default_rng(0).integers(0, 2**16, (30, 70, 100), dtype=np.uint16)
    script = f"import sys; sys.modules[{overrides.__name__!r}] = None{FROM_THE_CACHE}"
    found, _ = pickle.loads(
        subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(sample))
    )
    np.testing.assert_equal(found, {name: check(sample) for name, check in checks().items()})


@pytest.mark.filterwarnings("error")
def test_a_fault_in_the_call_is_raised_and_keeps_the_overrides(load):
    twice = load()
    tuned = twice.dispatcher
    with pytest.raises(numba.TypingError):
        twice(None)
    assert twice.dispatcher is tuned


def test_a_kernel_that_raises_is_not_run_again():
    @jit.kernel
    def count_and_fail(calls):
        calls[0] += 1
        raise ValueError

    calls = np.zeros(1, int)
    with pytest.raises(ValueError, match=r"^$"):
        count_and_fail(calls)
    assert calls[0] == 1


def test_the_cache_sees_changes_in_other_files(tmp_path):
    head = "from volmorph.kernels.core.cpu.jit import inlined, kernel\n"
    files = {
        "limits": "BASE = 100",
        "inner": f"{head}@inlined\ndef inner(x): return x + 1",
        "outer": f"{head}from inner import inner\n@inlined\ndef outer(x): return inner(x)",
        "user": f"{head}from limits import *\nfrom outer import *\n@kernel\ndef f(): return outer(BASE)",
    }
    command = [sys.executable, "-B", "-c", f"import sys; sys.path += [{str(tmp_path)!r}]; import user"]
    command[-1] += "; print(user.f())"
    edits = {"inner": files["inner"].replace("+ 1", "+ 2")}, {"limits": "BASE = 300"}
    for written, expected in zip((files, *edits), (101, 102, 302), strict=True):
        for name, text in written.items():
            (tmp_path / f"{name}.py").write_text(text)
        assert int(subprocess.check_output(command)) == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS])
def test_the_cache_works_without_file_locks(load, monkeypatch, tmp_path, number):
    def refuse(*_):
        raise OSError(number, "no locks")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    assert load()(2) == 4
    (index,) = tmp_path.rglob("*.nbi")
    before = index.read_bytes()
    index.unlink()  # as for a process that read it before the first one wrote
    assert load()(1.5) == 3
    index.write_bytes(before)
    again = load()
    assert (again(3), sum(again.dispatcher.stats.cache_hits.values())) == (6, 1)
    assert len(list(tmp_path.rglob("*.nbc"))) == 2
