import subprocess
import sys
from pathlib import Path

import pytest

from tests import recipes
from tests.faults.study import Study


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the shim needs LD_PRELOAD")
    shim, source = tmp_path_factory.mktemp("shim") / "shim.so", Path(__file__).with_name("shim.cpp")
    subprocess.run(["g++", "-std=c++17", "-shared", "-fPIC", "-o", shim, source, "-ldl"], check=True)
    environment = recipes.environment(LD_PRELOAD=str(shim), DASK_VOLMORPH__BLOCK_MEMORY="4kB")
    command = [sys.executable, "-m", "tests.faults.server"]
    with subprocess.Popen(command, env=environment, text=True, stdin=-1, stdout=-1) as process:
        yield process


@pytest.fixture(scope="session")
def study(tmp_path_factory, server):
    return Study(tmp_path_factory.mktemp("faults") / "study", server)
