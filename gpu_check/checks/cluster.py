"""Worker processes of dask.distributed that share one card."""

import pytest
from distributed import Client, LocalCluster

import volmorph
from benchmarks.data import SMALL
from gpu_check import recorder
from gpu_check.checks.workflow import Workflow

pytestmark = pytest.mark.gpu

WORKERS = 2 if SMALL else 4


def test_every_worker_computes_on_the_card(tmp_path):
    workflow = Workflow(tmp_path)
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=WORKERS, threads_per_worker=2, **local) as cluster,
        Client(cluster) as client,
        volmorph.config.set(gpu_memory="512MiB", block_memory="128KiB" if SMALL else "32MiB"),
    ):
        client.run(lambda: recorder.watch_launches())
        workflow.run()
        launched = client.run(lambda: len(recorder.launched))
    assert len(launched) == WORKERS
    assert all(launched.values()), f"some workers launched no kernel: {launched}"
