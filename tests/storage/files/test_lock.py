import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import volmorph
from tests import recipes
from volmorph.storage.files import lease, lock
from volmorph.storage.files.lock import locked
from volmorph.storage.publish import working_beside

fcntl = pytest.importorskip("fcntl")
BUSY = BlockingIOError("busy")

# It dies at the file operation of a given number, in a child of its own so that it starts only once.
KILLED = """
import errno, fcntl, filelock, os, psutil, sys
from pathlib import Path
from volmorph.storage.files.lock import locked

def refuse(*_):
    raise OSError(errno.ENOLCK, "no locks")

if sys.argv[2] == "False":
    fcntl.flock = refuse
for number in range(99):
    if not (child := os.fork()):
        (folder := Path(sys.argv[1], str(number))).mkdir()
        left = iter(range(number, -1, -1))
        def hook(event, arguments):
            if event.startswith(("open", "os.", "fcntl.")) and not next(left):
                os._exit(9)
        sys.addaudithook(hook)
        with locked(folder / "lock", BlockingIOError()) as check:
            check()
        os._exit(0)
    if not os.waitpid(child, 0)[1]:
        break
"""


@pytest.fixture
def no_locks(monkeypatch, request):
    def refuse(*_):
        raise OSError(getattr(request, "param", errno.ENOLCK), "no locks")

    monkeypatch.setattr(lease, "RENEWAL", 0.05)
    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", refuse)
        yield patch


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("no_locks", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP], indirect=True)
def test_a_second_writer_is_refused_without_locks(no_locks, tmp_path):
    with locked(tmp_path / "lock", BUSY) as check:
        with pytest.raises(BlockingIOError), locked(tmp_path / "lock", BUSY):
            pass
        check()
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("no_locks", [errno.EIO], indirect=True)
def test_another_fault_is_not_taken_for_a_lack_of_locks(no_locks, tmp_path):
    with pytest.raises(OSError, match="no locks"), locked(tmp_path / "lock", BUSY):
        pass


@pytest.mark.parametrize("name", ["a.zarr", "a.ome.zarr", "a.tif"])
def test_saving_without_locks(no_locks, tmp_path, name):
    for x in np.ones((4, 4), "u1"), np.eye(4, dtype="u1"):
        assert np.array_equal(volmorph.save(x, tmp_path / name, overwrite=True), x)
    assert not list(tmp_path.glob(".*"))


def test_writers_that_start_together_take_turns(no_locks, tmp_path):
    inside, counts = [], []

    def write(number):
        with locked(tmp_path / "lock", BUSY, wait=60) as check:
            inside.append(number)
            time.sleep(0.002)
            counts.append(len(inside))
            check()
            inside.remove(number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(64)))
    assert counts == [1] * 64
    assert not os.listdir(tmp_path)


def test_a_stalled_writer_is_outlasted_and_then_told(no_locks, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL", 1)
    monkeypatch.setattr(lease, "EXPIRY", 0.2)
    with locked(tmp_path / "lock", BUSY) as first:
        started = time.monotonic()
        with locked(tmp_path / "lock", BUSY) as second:
            assert time.monotonic() - started >= 0.2
            with pytest.raises(BlockingIOError):
                first()
            second()


def test_a_process_number_says_nothing_of_another_machine(no_locks, tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.pid_exists", lambda _: False)
    with locked(tmp_path / "lock", BUSY):
        monkeypatch.setattr(lock, "_machine", lambda: "0" * 8)
        with pytest.raises(BlockingIOError), locked(tmp_path / "lock", BUSY):
            pass


def test_a_machine_with_locks_respects_a_claim(no_locks, tmp_path):
    with locked(tmp_path / "lock", BUSY):
        no_locks.undo()
        with pytest.raises(BlockingIOError), locked(tmp_path / "lock", BUSY):
            pass


def test_a_machine_with_locks_learns_of_a_later_claim(tmp_path, request):
    with locked(tmp_path / "lock", BUSY) as first:
        first()
        no_locks = request.getfixturevalue("no_locks")
        with locked(tmp_path / "lock", BUSY), pytest.raises(BlockingIOError):
            first()
        no_locks.undo()


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_kill_at_any_step_is_tidied_without_a_wait(tmp_path, request, monkeypatch, has_locks):
    command = [sys.executable, "-c", KILLED, tmp_path, str(has_locks)]
    subprocess.run(command, check=True, env=recipes.environment())
    assert max(len(os.listdir(folder)) for folder in tmp_path.iterdir()) == (1 if has_locks else 2)
    if not has_locks:
        request.getfixturevalue("no_locks")
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited"))
    for folder in tmp_path.iterdir():
        with locked(folder / "lock", BUSY):
            pass
        assert not os.listdir(folder)


# tensorstore's locks are out of reach of a mock in Python.
NO_LOCKS = """
#include <cerrno>
#include <dlfcn.h>
#include <fcntl.h>
static int refuse() { errno = ENOLCK; return -1; }
static int pass_on(int file, int command, void* argument) {
    if (command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK || command == F_OFD_SETLKW)
        return refuse();
    return ((int (*)(int, int, ...))dlsym(RTLD_NEXT, "fcntl"))(file, command, argument);
}
int lock(int, int) asm("flock");
int control(int, int, void*) asm("fcntl");
int control64(int, int, void*) asm("fcntl64");
int lock(int, int) { return refuse(); }
int control(int file, int command, void* argument) { return pass_on(file, command, argument); }
int control64(int file, int command, void* argument) { return pass_on(file, command, argument); }
"""
SAVES = """
import fcntl, numpy as np, pytest, volmorph
for lock in fcntl.flock, fcntl.lockf:
    pytest.raises(OSError, lock, 1, fcntl.LOCK_SH)
x = np.eye(8, dtype="u1")  # Some of its chunks are empty, and so are deleted.
assert np.array_equal(volmorph.save(x, "a.zarr", chunks=2), x)
assert np.array_equal(volmorph.save(x, "b.zarr", chunks=2, shards=4), x)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it preloads a library")
def test_chunks_are_written_without_locks(tmp_path):
    library = tmp_path / "no_locks.so"
    build = ["g++", "-shared", "-fPIC", "-x", "c++", "-", "-o", library, "-ldl"]
    subprocess.run(build, input=NO_LOCKS, text=True, check=True)
    environment = recipes.environment(LD_PRELOAD=str(library))
    subprocess.run([sys.executable, "-c", SAVES], cwd=tmp_path, env=environment, check=True)
    assert sorted(os.listdir(tmp_path)) == ["a.zarr", "b.zarr", "no_locks.so"]


def test_a_writer_that_lost_its_claim_spares_the_work_of_the_next(no_locks, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL", 1)
    monkeypatch.setattr(lease, "EXPIRY", 0.1)
    stalled = working_beside(tmp_path / "out")
    stalled.__enter__()
    with working_beside(tmp_path / "out") as workspace:
        (workspace / "work").mkdir()
        stalled.__exit__(BlockingIOError, BUSY, None)
        assert (workspace / "work").is_dir()
