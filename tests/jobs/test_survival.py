"""Real processes that are killed, stopped or short of disk. The output must be that of an undisturbed run."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from tests import recipes
from tests.recipes import bytes_in, finish

pytestmark = pytest.mark.wide

GREY = recipes.scan((48, 64, 64))

# Sends a signal at the nth block, counted over all passes.
AT_BLOCK = """
import itertools, os, volmorph.graph.nodes.evaluate as chain
count, real = itertools.count(), chain.evaluate
def evaluate(*arguments):
    if next(count) == {n}:
        os.kill(os.getpid(), {signal})
    return real(*arguments)
chain.evaluate = evaluate
"""
# Dies at the nth change of a name on disk, from the first output's metadata on.
IN_PUBLISHING = """
import os, sys
left = None
def hook(event, arguments):
    global left
    name = str(arguments[1]) if event == "os.rename" else ""
    if left is None and name.endswith("zarr.json") and "scratch" not in name:
        left = {n}
    if left is not None and event in ("os.rename", "os.remove", "os.rmdir", "ctypes.dlsym"):
        if (left := left - 1) < 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(hook)
"""


def start(job, *words, **options):
    return recipes.start(
        "run",
        job,
        "--workers=2",
        "--report",
        job.parent / "report.json",
        *words,
        block_memory="200kB",
        **options,
    )


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    job = recipes.set_up(tmp_path_factory.mktemp("job"), GREY)
    finish(start(job))
    recipes.assert_outputs(job.parent / "out", recipes.by_scipy(GREY)[1])
    return job, bytes_in(job.parent / "out"), recipes.report_in(job.parent / "report.json")


@pytest.fixture
def job(undisturbed):
    shutil.rmtree(undisturbed[0].parent / "out", ignore_errors=True)
    return undisturbed[0]


def assert_as_undisturbed(undisturbed, *words):
    job, expected, _ = undisturbed
    finish(start(job, *words))
    assert bytes_in(job.parent / "out") == expected
    assert sorted(os.listdir(job.parent / "out")) == ["depth.zarr", "objects.zarr"]
    return recipes.report_in(job.parent / "report.json")


def assert_each_is_whole(job, *versions):
    """Absent, or all of one version."""
    for output in (job.parent / "out").glob("*.zarr"):
        found = {f"{output.name}/{name}": data for name, data in bytes_in(output).items()}
        assert found in [
            {k: v for k, v in version.items() if k.startswith(output.name)} for version in versions
        ]


@pytest.mark.slow
def test_signals_stop_a_run_that_then_goes_on(job, undisturbed):
    total = undisturbed[2]["tasks"]
    for number, code in ((signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        _, errors = finish(start(job, before=AT_BLOCK.format(n=total // 5, signal=int(number))), code)
        assert "Traceback" not in errors
        assert not list(job.parent.glob("out/*.zarr"))
        assert recipes.report_in(job.parent / "report.json")["status"] == (
            "running" if code < 0 else "stopped"
        )
    assert recipes.tasks_done(assert_as_undisturbed(undisturbed)) < 0.7 * total


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_killed_at_random_moments(job, undisturbed, seed):
    rng = np.random.default_rng(seed)
    for _ in range(3):
        running = start(job)
        while running.poll() is None and not list(job.parent.glob("out/.*/lock")):
            time.sleep(0.01)
        time.sleep(rng.uniform(0, undisturbed[2]["seconds"]))
        running.kill()
        running.communicate()
        assert_each_is_whole(job, undisturbed[1])
    assert_as_undisturbed(undisturbed)


MOMENTS = [0, 1, 2, 3, 4, *sorted(np.random.default_rng(0).integers(5, 900, 6).tolist())]


@pytest.mark.parametrize("moment", [pytest.param(n, marks=[pytest.mark.slow] * (n != 2)) for n in MOMENTS])
def test_killed_while_publishing(job, undisturbed, moment):
    running = start(job, before=IN_PUBLISHING.format(n=moment))
    running.communicate()
    assert running.returncode == -9 or moment > 4
    assert_each_is_whole(job, undisturbed[1])
    assert_as_undisturbed(undisturbed)


@pytest.mark.slow
@pytest.mark.parametrize("call", range(1, 5))
@pytest.mark.parametrize("name", ["swap", "_clear"])
def test_killed_while_replacing_old_outputs(job, undisturbed, name, call):
    finish(start(job, "--set", "steps.smooth.sigma=3"))
    old = bytes_in(job.parent / "out")
    before = f"""
import os, volmorph.storage.publish.folder as publish
calls, real = [], publish.{name}
def step(target):
    if target.name == "report.json":
        return
    calls.append(1)
    if len(calls) == {call + 4 * (name == "_clear")}:
        os.kill(os.getpid(), 9)
publish.{name} = lambda *arguments: (step(arguments[0]), real(*arguments), step(arguments[0]))[1]
"""
    finish(start(job, "--overwrite", before=before), -9)
    assert len(list(job.parent.glob("out/*.zarr"))) == 2
    assert_each_is_whole(job, old, undisturbed[1])
    assert recipes.tasks_done(assert_as_undisturbed(undisturbed, "--overwrite")) == 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_worker_is_killed(job, undisturbed, seed):
    import psutil

    running, rng = start(job, "--processes=2"), np.random.default_rng(seed)
    for _ in range(2):
        wanted = len(list(job.parent.glob("out/.*/**/*.record"))) + rng.integers(1, 15)
        while running.poll() is None and len(list(job.parent.glob("out/.*/**/*.record"))) < wanted:
            time.sleep(0.01)
        children = psutil.Process(running.pid).children()
        # The worker that was killed before may still be a zombie, which has no command line.
        workers = [c for c in children if "spawn_main" in " ".join(c.as_dict(["cmdline"], ())["cmdline"])]
        workers[rng.integers(len(workers))].kill()
    finish(running)
    assert bytes_in(job.parent / "out") == undisturbed[1]


@pytest.mark.slow
@pytest.mark.parametrize("free", [20, 300, 700])
def test_a_full_disk_that_is_then_freed(job, undisturbed, tmp_path, free):
    """On a small file system of its own, in a private mount namespace."""
    if subprocess.run("unshare -Urm mount -t tmpfs none /mnt", shell=True, capture_output=True).returncode:
        pytest.skip("this system gives no mount namespace")
    (job.parent / "out").mkdir()
    script = f"""
        mount -t tmpfs -o size=8192k none out && head -c {8192 - free}k /dev/zero > out/ballast || exit 9
        "$@" 2> "{tmp_path}/errors"; test $? = 1 || exit 8
        test ! -e out/depth.zarr -a ! -e out/objects.zarr || exit 7
        rm out/ballast && "$@" && cp -r out "{tmp_path}/copy"
    """
    command = ["unshare", "-Urm", "sh", "-c", script, "sh", sys.executable, "-c", recipes.MAIN, "run", job]
    subprocess.run(
        command, cwd=job.parent, env=recipes.environment(DASK_VOLMORPH__BLOCK_MEMORY="200kB"), check=True
    )
    assert "No space left on device" in (tmp_path / "errors").read_text()
    assert bytes_in(tmp_path / "copy") == undisturbed[1]
