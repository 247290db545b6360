"""The doctor's checks, which launch every kernel file, for compute-sanitizer to watch."""

import contextlib

import pytest

from volmorph.cli import doctor
from volmorph.kernels.core.devices import gpu

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _without_pools(cupy, monkeypatch):
    """Within a pool's large allocations, the sanitizer would not see where an array ends."""
    monkeypatch.setattr(gpu(), "own_pool", lambda _: contextlib.nullcontext())
    cupy.cuda.set_allocator(None)
    yield
    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)


@pytest.mark.parametrize("name", doctor.checks())
def test_equals_the_cpu(name):
    assert doctor.compare(doctor.checks()[name], doctor.sample()) is None
