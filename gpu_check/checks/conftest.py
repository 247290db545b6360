import functools

import numpy as np
import pytest

import volmorph
from volmorph.kernels.core.devices import gpu


@pytest.fixture(autouse=True)
def cupy():
    with volmorph.config.set(device="cuda"):
        yield gpu().xp


@pytest.fixture
def peers(cupy, monkeypatch):
    """On the pretend devices, which cannot run the peers in CuPy, SciPy and NumPy take their place."""
    if not getattr(cupy, "is_pretend", False):
        return
    from cupyx.scipy import ndimage as on_device
    from scipy import ndimage

    def through_host(function, *args, float64_distances=None, **kwargs):
        def down(x):
            return x.get() if isinstance(x, cupy.ndarray) else x

        def up(x):
            return cupy.asarray(x) if isinstance(x, np.ndarray) else x

        result = function(*map(down, args), **{name: down(x) for name, x in kwargs.items()})
        return tuple(map(up, result)) if isinstance(result, tuple) else up(result)

    for name in ndimage.__all__:
        if hasattr(on_device, name):
            monkeypatch.setattr(on_device, name, functools.partial(through_host, getattr(ndimage, name)))
    monkeypatch.setattr(cupy, "histogram", functools.partial(through_host, np.histogram))
    monkeypatch.setattr(cupy.ndarray, "__matmul__", lambda a, b: through_host(np.matmul, a, b))
