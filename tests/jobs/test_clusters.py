"""Clusters on 127.0.0.1, the examples in the docs, and an S3 server."""

import contextlib
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import time
import types
import warnings

import numpy as np
import pytest
from distributed import LocalCluster

import volmorph
from benchmarks.s3_server import seaweedfs, weed
from tests import recipes
from tests.recipes import finish
from volmorph.cli.clusters import cluster_for
from volmorph.graph.executors.on_worker import Report
from volmorph.graph.executors.workers import current_workers
from volmorph.kernels.core.devices import uses_gpu
from volmorph.storage.files.places import Url, create, read

GREY = recipes.scan((48, 64, 64))
EXPECTED = recipes.by_scipy(GREY)[1]
BIN = os.path.dirname(sys.executable)
# The client hangs once a block of the named output is written.
STALL = """
import time, volmorph.graph.passes.loop as passes
real = passes.start_pass
def stall(_):
    print("stalled", flush=True)
    time.sleep(999)
def start_pass(name, total):
    return stall if "writing" in name and {name!r} in name else real(name, total)
passes.start_pass = start_pass
"""


@pytest.fixture
def job(tmp_path):
    return recipes.set_up(tmp_path, GREY)


@contextlib.contextmanager
def on_one_worker(client, change, undo):
    worker = min(client.nthreads())
    client.run(exec, change, {}, workers=[worker])
    try:
        yield worker
    finally:
        client.run(exec, undo, {}, workers=[worker])


def test_no_voxels_come_to_the_client(client, job, monkeypatch):
    largest, real = [0], Report.results

    def results(report):
        largest.extend(len(pickle.dumps(found)) for found in real(report))
        return real(report)

    monkeypatch.setattr(Report, "results", results)
    monkeypatch.setattr(
        "volmorph.graph.nodes.nodes.Stored.compute", lambda *_: pytest.fail("the client read voxels")
    )
    with volmorph.config.set(block_memory="1MB"):
        report = volmorph.run(job)
    recipes.assert_outputs(job.parent / "out", EXPECTED)
    assert 0 < max(largest) < min(np.prod(entry["block"]) for entry in report["passes"]) / 4


def test_cpu_and_gpu_workers_give_the_same_bytes(client, job):
    if uses_gpu("auto"):
        pytest.skip("every worker has a GPU")
    with volmorph.config.set(block_memory="500kB", device="auto"):
        volmorph.run(job)
        alone = recipes.bytes_in(job.parent / "out")
        shutil.rmtree(job.parent / "out")
        imported = "from volmorph.kernels.core.cuda import runtime; "
        gpu = f"{imported}from tests.harness import HostRuntime; runtime._runtime = HostRuntime()"
        with on_one_worker(
            client, gpu, f"{imported}assert runtime._runtime.launched; runtime._runtime = None"
        ):
            with pytest.warns(UserWarning, match="1 of the workers have no GPU"):
                volmorph.run(job)
            with (
                volmorph.config.set(device="cuda"),
                pytest.raises(volmorph.CudaUnavailableError, match="1 of the workers"),
            ):
                volmorph.plan(job)
    assert recipes.bytes_in(job.parent / "out") == alone


@pytest.mark.parametrize(
    ("change", "undo", "message"),
    [
        (
            "import sys; sys.kept = sys.modules['volmorph.graph.executors.preflight']\n"
            "sys.modules['volmorph.graph.executors.preflight'] = None",
            "import sys; sys.modules['volmorph.graph.executors.preflight'] = sys.kept",
            "cannot run volmorph",
        ),
        (
            "import volmorph; volmorph.__version__ += '+x'",
            "import volmorph as v; v.__version__ = v.__version__[:-2]",
            "another volmorph",
        ),
        *(
            (
                "import pathlib, sys; sys.kept = real = pathlib.Path.exists\n"
                f"pathlib.Path.exists = lambda path: {hidden!r} not in str(path) and real(path)",
                "import pathlib, sys; pathlib.Path.exists = sys.kept",
                f"do not reach {what}",
            )
            for hidden, what in (
                ("volmorph-scratch", "the scratch folder"),
                ("scan.zarr", "an input"),
                ("/out/", "an output"),
            )
        ),
    ],
    ids=["volmorph", "version", "scratch", "input", "output"],
)
def test_unfit_workers_are_named_at_the_start(client, job, change, undo, message):
    with (
        on_one_worker(client, change, undo) as worker,
        pytest.raises(OSError, match=f"1 of the workers.* {message}.*{worker}"),
    ):
        volmorph.run(job)
    assert not (job.parent / "out").exists()


def test_gpus_go_through_dask_cuda(monkeypatch, harness):
    with pytest.raises(ValueError, match="needs dask-cuda"), cluster_for(None, None, True):
        pass
    stand_in = types.SimpleNamespace(
        LocalCUDACluster=lambda **options: LocalCluster(
            n_workers=1, processes=False, protocol="tcp", **options
        ),
        utils=types.SimpleNamespace(get_n_gpus=lambda: 1),
    )
    monkeypatch.setitem(sys.modules, "dask_cuda", stand_in)
    with volmorph.config.set(memory="2GiB"), cluster_for(None, None, True):
        assert current_workers().client.scheduler.address.startswith("tcp://127.0.0.1")
        assert 2**30 < volmorph.config.get("memory") < 2**31


def test_a_scheduler_without_workers(monkeypatch):
    monkeypatch.setattr("volmorph.cli.clusters.PATIENCE", 0.2)
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty,
        pytest.raises(TimeoutError, match="no worker"),
        cluster_for(empty.scheduler_address, None, False),
    ):
        pass


def example(heading):
    page = (recipes.ROOT / "docs/howto/cluster.md").read_text()
    return re.search(r"```(?:sh|cron|py)\n(.*?)```", page.partition(f"## {heading}\n")[2], re.DOTALL)[1]


@pytest.mark.slow
def test_the_cron_example(job):
    """With cron's bare environment, twice."""
    line = (
        example("cron")
        .split(maxsplit=5)[5]
        .replace("/opt/volmorph/bin", BIN)
        .replace("/data", str(job.parent))
    )
    for expected in ("wrote", "is up to date"):
        subprocess.run(
            line,
            shell=True,
            check=True,
            cwd="/",
            env={"PATH": "/usr/bin:/bin", "PYTHONPATH": str(recipes.ROOT)},
        )
        assert expected in (job.parent / "job.log").read_text()
    recipes.assert_outputs(job.parent / "out", EXPECTED)
    assert recipes.report_in(job.parent / "report.json")["status"] == "done"


@pytest.mark.slow
def test_the_slurm_example_scales_from_zero(job, monkeypatch):
    """dask-jobqueue's local cluster starts the same workers, as processes here in place of SLURM's jobs."""
    import dask_jobqueue.local

    workers = []

    class Here(dask_jobqueue.local.LocalCluster):
        def __init__(self, worker_extra_args, **options):
            local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            super().__init__(
                **options | {"cores": 4, "memory": "4GB"},
                worker_extra_args=[*worker_extra_args, *local],
                scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
                local_directory=str(job.parent),
            )

        def adapt(self, **options):
            workers.append(len(self.scheduler.workers))
            return super().adapt(**options | {"maximum_jobs": 1})

        def __exit__(self, *error):
            workers.append(len(self.scheduler.workers))
            return super().__exit__(*error)

    monkeypatch.setattr(dask_jobqueue, "SLURMCluster", Here)
    monkeypatch.setenv("PYTHONPATH", str(recipes.ROOT))
    monkeypatch.setattr(
        "volmorph.graph.nodes.nodes.Stored.compute", lambda *_: pytest.fail("the client read voxels")
    )
    monkeypatch.chdir(job.parent)
    with volmorph.config.set(block_memory="500kB"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the scheduler has no workers yet; the run waits")
        exec(example("SLURM"), {})
    recipes.assert_outputs(job.parent / "out", EXPECTED)
    assert workers == [0, 2]
    assert recipes.report_in(job.parent / "report.json")["threads"] in (2, 4)


@contextlib.contextmanager
def serving(commands, folder, env):
    with (folder / "servers.log").open("a") as log:
        started = [
            subprocess.Popen(c, env=env, cwd=folder, stdout=log, stderr=log, start_new_session=True)
            for c in commands
        ]
    try:
        yield started
    finally:
        for process in started:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with contextlib.suppress(Exception):
            if condition():
                return
        time.sleep(0.1)
    pytest.fail("it never came about")


@pytest.fixture
def s3(tmp_path):
    """SeaweedFS with a bucket named scans."""
    if weed() is None:
        pytest.skip("SeaweedFS is not installed")
    with seaweedfs(tmp_path) as system:
        yield system


@pytest.mark.slow
def test_s3_refuses_to_create_what_exists(s3):
    file = Url("s3://scans/object")
    assert [create(file, b"first"), create(file, b"second"), read(file)] == [True, False, b"first"]


@pytest.mark.slow
def test_several_machines_and_s3(s3, job):
    system = s3
    volmorph.save(GREY, "s3://scans/scan.zarr", chunks=16)
    text = (
        example("Several machines")
        .replace("\\\n", "")
        .replace("/data", str(job.parent))
        .replace("10.0.0.1", "127.0.0.1")
    )
    scheduler, worker, run = (line.partition("#")[0].split() for line in text.splitlines())
    quiet = ["--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    servers = [[*scheduler, "--port", "0", *quiet], *[[*worker, "--host", "127.0.0.1", *quiet]] * 2]

    def start(*more, before=""):
        return recipes.start(*run[1:], *more, before=before, block_memory="500kB")

    def stalled(name, *more):
        running = start(*more, before=STALL.format(name=name))
        assert running.stdout.readline() == "stalled\n"
        return running

    with serving([[f"{BIN}/dask", *words[1:]] for words in servers], job.parent, recipes.environment()):
        wait_for(lambda: (job.parent / "servers.log").read_text().count("Registered to") == 2)
        first = stalled("objects")
        assert "another save" in finish(start(), 1)[1]
        first.kill()
        first.communicate()
        assert not system.exists("scans/depth.zarr/zarr.json")
        assert "done by an earlier run" in finish(start())[0]
        recipes.assert_outputs("s3://scans", EXPECTED)
        assert finish(start())[0].count("is up to date") == 2
        # The old outputs open until the new ones are whole.
        replacing = stalled("depth", "--overwrite", "--set", "steps.depth.squared=true")
        assert system.glob("scans/depth.zarr/c.*")
        replacing.kill()
        replacing.communicate()
        recipes.assert_outputs("s3://scans", EXPECTED)
        finish(start("--overwrite", "--set", "steps.depth.squared=true"))
    recipes.assert_outputs("s3://scans", {"depth": (EXPECTED["depth"] ** 2).round()})
    assert {name.split("/")[1] for name in system.find("scans")} == {
        "ready",
        "scan.zarr",
        "objects.zarr",
        "depth.zarr",
    }
    assert {name.split("/")[2].partition(".")[0] for name in system.find("scans/depth.zarr")} == {"c", "zarr"}
    assert not [name for name in system.find("scans/depth.zarr") if "/c/" in name]
    system.rm(system.find("scans/objects.zarr"))
    assert np.array_equal(volmorph.save(GREY, "s3://scans/objects.zarr"), GREY)
