"""Imports CuPy with the pretend devices in the place of CUDA."""

import os

from tests.pretend import calls
from tests.pretend.interpose import interpose


def install():
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB calls CUDA from C++, where nothing can answer it

    # Each of CuPy's modules looks these functions up once, when it is imported.
    from cupy_backends.cuda.api import driver, runtime

    interpose(runtime, calls.RUNTIME)
    interpose(driver, calls.DRIVER)

    import cupy

    from tests.pretend import raw_kernels, twins

    raw_kernels.install()
    twins.install()
    cupy.is_pretend = True
