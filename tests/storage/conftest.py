import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from tests.storage.outputs import publishing
from tests.storage.web import Server
from volmorph.storage import ZarrWriter
from volmorph.storage.files import retry
from volmorph.windows import shape_of, whole


@pytest.fixture
def read():
    def read(source, window=None, cache=None):
        window = whole(source.shape) if window is None else window
        out = np.full(shape_of(window), 77, source.dtype)
        source.read(window, out, cache)
        return out

    return read


@pytest.fixture
def assert_holds(read):
    """Checks a source against an array, whole and in random windows."""

    def assert_holds(source, expected):
        assert source.shape == expected.shape
        assert source.dtype == expected.dtype.newbyteorder("=")
        assert source.dtype.isnative
        np.testing.assert_array_equal(read(source), expected)
        rng = np.random.default_rng(0)
        for _ in range(6):
            starts = [int(rng.integers(n)) for n in expected.shape]
            window = tuple(
                slice(i, int(rng.integers(i, n)) + 1) for i, n in zip(starts, expected.shape, strict=True)
            )
            np.testing.assert_array_equal(read(source, window), expected[window])

    return assert_holds


@pytest.fixture
def save():
    def save(path, array, overwrite=False):
        with publishing(path, overwrite=overwrite) as folder:
            writer = ZarrWriter(folder, array.shape, array.dtype, (4,) * array.ndim, None, durable=False)
            writer.write(whole(array.shape), array)
            writer.finish()

    return save


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A server for the test's folder. Retries do not wait, and no setting leads a client elsewhere."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(retry, "PAUSES", (0, 0))
    with Server(tmp_path) as server:
        yield server
        server.shutdown()


@pytest.fixture
def bucket(web, monkeypatch):
    """The same server as the S3 endpoint, with no keys, and no look-up of them in instance metadata."""
    s3fs = pytest.importorskip("s3fs")
    settings = {
        "EC2_METADATA_DISABLED": "true",
        "ENDPOINT_URL": web.url,
        "DEFAULT_REGION": "us-east-1",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    s3fs.S3FileSystem.clear_instance_cache()
    web.knows_head = True
    yield web
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def python(request):
    """Starts a script in a child process, whose output is a pipe."""
    children = []

    def python(script, *arguments):
        command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
        children.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=request.config.rootpath)
        )
        return children[-1]

    yield python
    for child in children:
        child.kill()
        child.communicate()
