import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest

import volmorph
from tests import cases
from volmorph.kernels.core.cuda import runtime


@pytest.fixture
def no_cupy(monkeypatch):
    monkeypatch.setattr(runtime, "_runtime", None)
    monkeypatch.setitem(sys.modules, "cupy", None)


def test_settings_are_dasks():
    with volmorph.config.set({"device": "auto"}, block_memory="1KiB"):
        assert (dask.config.get("volmorph.device"), volmorph.config.get("block_memory")) == ("auto", 1024)
    with (
        dask.config.set({"volmorph.device": "gpu"}),
        pytest.raises(ValueError, match="'auto', 'cpu' or 'cuda'"),
    ):
        volmorph.grey_erosion([1], 3)
    with pytest.raises(ValueError, match="no setting 'devise'"):
        volmorph.config.set(devise="cpu")


@pytest.mark.usefixtures("no_cupy")
@pytest.mark.parametrize("kind", [np.asarray, da.from_array, lambda x: cases.volume_of(x, (2,))])
def test_cuda_where_it_cannot_run_is_an_error_and_auto_is_not(kind):
    x = kind(np.array([1, 2, 3]))
    with (
        volmorph.config.set(device="cuda"),
        pytest.raises(volmorph.CudaUnavailableError, match="CuPy is not installed"),
    ):
        np.asarray(volmorph.grey_erosion(x, 3))
    with volmorph.config.set(device="cuda"), pytest.raises(volmorph.CudaUnavailableError):
        np.asarray(volmorph.classify(x, 2))
    with volmorph.config.set(device="auto"):
        assert np.asarray(volmorph.grey_erosion(x, 3)).tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    ("device", "lazy", "on_gpu"),
    [("auto", True, True), ("auto", False, False), ("cuda", False, True), ("cpu", True, False)],
)
def test_where_host_data_is_computed(harness, device, lazy, on_gpu):
    x = np.array([1, 2, 3], "u2")
    with volmorph.config.set(device=device):
        assert np.asarray(volmorph.grey_erosion(da.from_array(x) if lazy else x, 3)).tolist() == [1, 1, 2]
    assert bool(harness.launched) == on_gpu


@pytest.mark.gpu
def test_dask_arrays_of_cupy_stay_on_the_gpu(cupy, tmp_path):
    x = cupy.arange(400, dtype="f4").reshape(20, 20) % 7
    lazy = volmorph.white_tophat(da.from_array(x, 6, asarray=False), 3, mode="wrap")
    expected = volmorph.white_tophat(x, 3, mode="wrap")
    assert isinstance(lazy.compute(), cupy.ndarray)
    cases.assert_same(np.asarray(volmorph.save(lazy, tmp_path / "x.zarr")), expected.get())


def test_importing_loads_nothing_heavy():
    heavy = "{'numba', 'cupy', 'zarr', 'tensorstore', 'dask', 'distributed', 'scipy', 'typer', 'matplotlib'}"
    code = f"import sys; from volmorph import *; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
