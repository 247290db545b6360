"""What a user is told where CUDA cannot run, or runs badly."""

import sys
import types

import numpy as np
import pytest
from distributed import Client, LocalCluster

import volmorph
from tests.cases import stored
from volmorph.cli.clusters import cluster_for
from volmorph.kernels.core.cuda import runtime


@pytest.fixture
def dask_cuda_without_cupy(monkeypatch):
    def start(**_):
        return LocalCluster(
            n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
        )

    stand_in = types.SimpleNamespace(
        LocalCUDACluster=start, utils=types.SimpleNamespace(get_n_gpus=lambda: 1)
    )
    monkeypatch.setitem(sys.modules, "dask_cuda", stand_in)
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(runtime, "_runtime", None)
    with volmorph.config.set(device="auto"):
        yield stand_in


def test_gpus_without_cupy_is_refused(dask_cuda_without_cupy):
    with (
        pytest.raises(volmorph.CudaUnavailableError, match="--gpus cannot run: CuPy is not installed"),
        cluster_for(None, None, True),
    ):
        pass


def test_gpus_on_the_cpu_gives_a_warning(dask_cuda_without_cupy):
    with volmorph.config.set(device="cpu"), pytest.warns(match="on the CPU"), cluster_for(None, None, True):
        pass


def test_dask_cudas_workers_without_cupy_give_a_warning(dask_cuda_without_cupy, tmp_path):
    eroded = volmorph.grey_erosion(stored(np.arange(4), (2,), tmp_path / "x.zarr"), 3)
    with (
        dask_cuda_without_cupy.LocalCUDACluster() as cluster,
        Client(cluster),
        pytest.warns(match="have no GPU, and compute on the CPU.*CuPy is not installed"),
    ):
        assert np.asarray(eroded).tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize("version", ["13.6.0", "14.1.1", "14.0.0rc1"])
def test_an_older_cupy_gives_a_warning(cupy, monkeypatch, version):
    monkeypatch.setattr(cupy, "__version__", version)
    with pytest.warns(match=f"needs CuPy 14.2 or later, but {version} is installed"):
        runtime.Runtime()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("version", ["14.2.0", "14.10.1", "15.0.0a1"])
def test_a_newer_cupy_gives_none(cupy, monkeypatch, version):
    monkeypatch.setattr(cupy, "__version__", version)
    assert version in runtime.Runtime().description
