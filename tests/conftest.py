import contextlib
import gc
import os
from pathlib import Path
from unittest import mock

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

import volmorph
from tests import pretend as pretend_devices
from tests.harness import HostRuntime
from tests.pretend import faults
from volmorph.kernels.core.cuda import runtime
from volmorph.kernels.core.devices import gpu, to_device, uses_gpu

# The same examples in every run. `make test-slow` asks for more.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("VOLMORPH_EXAMPLES", "30")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Compiling makes many small objects, and each full collection walks all that the tests have imported.
gc.set_threshold(100_000, 50, 100)

# An idle cluster would otherwise take a tenth of a core for each process.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.worker.memory.monitor-interval": "10s",
}

# These import CuPy, so they cannot be searched for doctests.
collect_ignore = ["pretend/on", "pretend/raw_kernels.py", "pretend/twins.py"]


def pytest_configure(config):
    config.addinivalue_line("markers", "card: needs a real GPU, since the pretend devices cannot run it")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Mark tests by their fixtures, and deselect those of absent devices, so that a skip means something."""
    has_gpu = uses_gpu("auto")
    is_pretend = has_gpu and hasattr(gpu().xp, "is_pretend")
    kept, dropped = [], []
    for item in items:
        fixtures, needs_card = getattr(item, "fixturenames", ()), item.get_closest_marker("card")
        if needs_card or "cupy" in fixtures:
            item.add_marker(pytest.mark.gpu)
        if _is_wide(item, fixtures):
            item.add_marker(pytest.mark.wide)
        if is_pretend:
            can_run = not needs_card
        else:
            can_run = "pretend" not in fixtures and (has_gpu or not item.get_closest_marker("gpu"))
        (kept if can_run else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def _is_wide(item, fixtures):
    """Tests on a cluster or the harness. The catalogue's stay quick, as they try every operator's CUDA."""
    backend = getattr(item, "callspec", None) and item.callspec.params.get("backend")
    on_harness = "harness" in fixtures or backend == "harness"
    return "cluster" in fixtures or (on_harness and item.path.name != "test_catalogue.py")


def pytest_collection_finish():
    gc.freeze()


class Backend:
    """Puts arrays where a back end wants them."""

    def __init__(self, name):
        self.name = name

    def put(self, array):
        return array if self.name == "cpu" or array is None else to_device(np.asarray(array), True)

    def get(self, array):
        assert hasattr(type(array), "__cuda_array_interface__") == (self.name != "cpu")
        return array if self.name == "cpu" else array.get()

    def call(self, function, x, *args, **kwargs):
        return self.get(function(self.put(x), *args, **kwargs))


@pytest.fixture(autouse=True)
def _on_cpu_unless_asked():
    with volmorph.config.set(device="cpu"):
        yield


@pytest.fixture
def harness(monkeypatch, _on_cpu_unless_asked):
    """The CUDA sources on the host, in place of any real GPU."""
    monkeypatch.setattr(runtime, "_runtime", HostRuntime())
    with volmorph.config.set(device="cuda"):
        yield gpu()


@pytest.fixture
def cupy(_on_cpu_unless_asked):
    """CuPy on a real GPU, or on the pretend ones. A test that uses it is marked `gpu`."""
    faults.RAISED.clear()
    with volmorph.config.set(device="cuda"):
        yield gpu().xp
    assert not faults.RAISED


@pytest.fixture
def pretend(cupy):
    """The module `tests.pretend`, for a test that runs only on the pretend devices."""
    return pretend_devices


@pytest.fixture(params=["cpu", "harness", pytest.param("cupy", marks=pytest.mark.gpu)])
def backend(request):
    if request.param != "cpu":
        request.getfixturevalue(request.param)
    return Backend(request.param)


@pytest.fixture
def no_compute():
    """A context in which any dask computation or read of a chunk fails the test."""

    def refuse(*_, **__):
        pytest.fail("something was computed")

    @contextlib.contextmanager
    def context():
        with (
            dask.config.set(scheduler=refuse),
            mock.patch("volmorph.graph.nodes.nodes.Stored.compute", refuse),
        ):
            yield

    return context


@pytest.fixture(scope="session")
def cluster():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    # Workers inherit the settings of whichever test first asks for them.
    with volmorph.config.set(device="auto", block_memory="256MiB", scratch=None), dask.config.set(QUIET):
        started = LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options)
    with started as running:
        yield running


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


@pytest.fixture
def real_scans():
    folder = Path(__file__).parents[2] / "shared" / "data" / "real"
    if not folder.is_dir():
        pytest.skip("no real scans beside the checkout")
    return folder
