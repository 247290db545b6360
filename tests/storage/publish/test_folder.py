import os
import signal
from pathlib import Path

import numpy as np
import pytest
import zarr

from tests.storage.outputs import publishing
from volmorph.storage import ZarrWriter, open_source
from volmorph.windows import tiles

OLD = np.arange(1, 9, dtype="u1")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture
def no_exchange(monkeypatch):
    monkeypatch.setattr("volmorph.storage.publish.folder.swap", lambda a, b: False)


@pytest.fixture(params=["swap", "two renames"])
def either_route(request):
    if request.param == "two renames":
        request.getfixturevalue("no_exchange")


def fail_halfway(path, error):
    with publishing(path, overwrite=True) as folder:
        ZarrWriter(folder, (8,), "u1", (4,), None).write((slice(0, 4),), np.ones(4, "u1"))
        raise error


@pytest.mark.usefixtures("either_route")
def test_saving_over_the_array_being_read(out, save, read):
    save(out, OLD)
    source = open_source(out)
    with publishing(out, overwrite=True) as folder:
        assert not any(folder.iterdir())
        writer = ZarrWriter(folder, (8,), "u1", (4,), None)
        for window in tiles((8,), (4,)):
            writer.write(window, read(source, window) + 1)
        writer.finish()
        np.testing.assert_array_equal(read(source), OLD)
    np.testing.assert_array_equal(read(source), OLD + 1)
    assert os.listdir(out.parent) == [out.name]


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_failure_leaves_only_the_old_output(out, save, assert_holds, error):
    save(out, OLD)
    for path in (out, out.parent / "new/folders/out.zarr"):
        with pytest.raises(error):
            fail_halfway(path, error)
    assert os.listdir(out.parent) == [out.name]
    assert_holds(open_source(out), OLD)


def test_unfinished_array_is_not_published(out):
    with pytest.raises(RuntimeError, match="never finished"), publishing(out, overwrite=False) as folder:
        ZarrWriter(folder, (8,), "u1", (4,), None)
    assert not os.listdir(out.parent)


def test_second_writer_is_refused(out, save):
    with publishing(out, overwrite=True) as folder:
        (folder / "first").touch()
        with pytest.raises(BlockingIOError, match="another save"):
            save(out, OLD, overwrite=True)
    assert os.listdir(out) == ["first"]


def test_destination_is_checked_again_at_the_end(out):
    with pytest.raises(FileExistsError, match="not a zarr array"), publishing(out, overwrite=True):
        out.write_text("mine")
    assert out.read_text() == "mine"
    assert os.listdir(out.parent) == [out.name]


@pytest.mark.usefixtures("no_exchange")
def test_interrupt_between_the_renames(out, save, assert_holds, monkeypatch):
    save(out, OLD)
    rename = Path.rename

    def interrupted(self, target):
        rename(self, target)
        if self == out:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save(out, OLD + 1, overwrite=True)
    assert os.listdir(out.parent) == [out.name]
    assert_holds(open_source(out), OLD)


@pytest.mark.parametrize("had_output", [False, True])
def test_killed_while_writing(out, save, assert_holds, python, had_output):
    if had_output:
        save(out, OLD)
    script = """
        import sys
        import numpy as np
        from tests.storage.outputs import publishing
        from volmorph.storage import ZarrWriter
        with publishing(sys.argv[1], overwrite=True) as folder:
            writer = ZarrWriter(folder, (8,), "u1", (4,), None)
            writer.write((slice(0, 4),), np.ones(4, "u1"))
            print(folder, flush=True)
            while True:
                writer.write((slice(4, 8),), np.ones(4, "u1"))
    """
    child = python(script, out)
    staging = child.stdout.readline().strip()
    with pytest.raises(BlockingIOError):
        save(out, OLD, overwrite=True)
    child.kill()
    assert child.wait() == -signal.SIGKILL

    with pytest.raises(FileNotFoundError):
        zarr.open_array(staging, mode="r")
    if had_output:
        assert_holds(open_source(out), OLD)
    else:
        with pytest.raises(ValueError, match="unfinished"):
            open_source(out)
    save(out, OLD + 1, overwrite=had_output)
    assert_holds(open_source(out), OLD + 1)
    assert os.listdir(out.parent) == [out.name]


@pytest.mark.parametrize("next_use", ["open", "save"])
def test_killed_between_the_renames(out, save, assert_holds, python, next_use):
    save(out, OLD)
    script = """
        import os, pathlib, signal, sys
        from tests.storage.outputs import publishing
        from volmorph.storage.publish import folder

        def rename_and_die(self, target):
            os.rename(self, target)
            os.kill(os.getpid(), signal.SIGKILL)

        folder.swap = lambda a, b: False
        pathlib.Path.rename = rename_and_die
        with publishing(sys.argv[1], overwrite=True):
            pass
    """
    assert python(script, out).wait() == -signal.SIGKILL
    assert not out.exists()
    if next_use == "save":
        with pytest.raises(FileExistsError, match="overwrite"):
            save(out, OLD + 1)
    assert_holds(open_source(out), OLD)
    assert os.listdir(out.parent) == [out.name]
