"""Stores: a job on S3, served by SeaweedFS on this machine; exchanged halos; sealing a nearly empty store."""

import collections
import contextlib
import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np

import volmorph
from benchmarks import jobs
from benchmarks.data import SMALL
from benchmarks.measure import duration, report
from benchmarks.s3_server import BUCKET, seaweedfs, weed
from volmorph.graph.passes.halo_exchange import Exchange
from volmorph.storage import ZarrWriter
from volmorph.storage.base.manifest import ABSENT
from volmorph.storage.files.places import in_one_request
from volmorph.storage.formats.zarr.reader import ZarrSource

SHAPE = (256, 512, 512) if SMALL else (512, 1024, 1024)


@contextlib.contextmanager
def requests_to_s3():
    """Count the requests of this process, by their kind."""
    from aiobotocore.client import AioBaseClient

    counts, real = collections.Counter(), AioBaseClient._make_api_call

    def counted(client, operation, arguments):
        counts[operation] += 1
        return real(client, operation, arguments)

    with mock.patch.object(AioBaseClient, "_make_api_call", counted):
        yield counts


def peer_copy(system, source, target):
    """Get and put each object with the same client, 16 at a time. Nothing is decoded, locked or checked."""

    def copy(path):
        name = path.removeprefix(source.removeprefix("s3://"))
        system.pipe_file(target + name, system.cat_file(path, **in_one_request(system)))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(copy, system.find(source)))


def on_s3(folder):
    """An opening from S3 to S3. The server shares this machine's cores, with the peer as with us."""
    if weed() is None:
        print("S3: skipped, since SeaweedFS is not installed; run `make .venv/seaweedfs/bin/weed`")
        return
    local = jobs.make_scan(folder / "scan.zarr", SHAPE)
    source, target = f"s3://{BUCKET}/scan.zarr", f"s3://{BUCKET}/out.zarr"
    with volmorph.config.set(device="cpu"), seaweedfs(folder) as system:
        volmorph.save(volmorph.open(local), source, chunks=jobs.CHUNKS)

        def seconds(job):
            if system.exists(target):
                system.rm(system.find(target))
            started = time.perf_counter()
            job(source, target)
            return time.perf_counter() - started

        on_disk = jobs.seconds(jobs.ours, local, folder / "out.zarr", 3)
        with requests_to_s3() as counts:
            jobs.ours(source, target)
        if (volmorph.open(target) != volmorph.open(folder / "out.zarr")).data.any().compute():
            raise SystemExit("S3: the result differs from the local one")
        both = jobs.ours, partial(peer_copy, system)
        ours, peer = (statistics.median(seconds(job) for _ in range(3)) for job in both)
    detail = partial("{} against {}".format, duration(ours))
    report("S3 to S3, over a plain copy on that server", ours / peer, None, detail(duration(peer)))
    report("S3 to S3, over the same job on local disk", ours / on_disk, None, detail(duration(on_disk)))
    chunks = np.prod(np.divide(SHAPE, jobs.CHUNKS))
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
    report("S3 to S3, requests for each chunk", counts.total() / chunks, None, kinds, unit="")


def exchange(folder):
    """The opening with `--overlap exchange`, over the same with each task reading its own halo."""
    source = jobs.make_scan(folder / "scan.zarr", SHAPE)
    times, shares, read = {}, {}, ZarrSource.read

    def counted(stored, window, out, cache=None):
        sizes.append(out.nbytes)
        read(stored, window, out, cache)

    for overlap in ("windows", "exchange"):
        with volmorph.config.set(device="cpu", overlap=overlap):
            sizes = []
            with (
                mock.patch.object(ZarrSource, "read", counted),
                mock.patch.object(Exchange, "run", autospec=True, side_effect=Exchange.run) as exchanged,
            ):
                jobs.ours(source, folder / f"{overlap}.zarr")
            if exchanged.called != (overlap == "exchange"):
                raise SystemExit(f"exchange: the job did not get its halos by {overlap}")
            shares[overlap] = sum(sizes) / volmorph.open(source).nbytes
            times[overlap] = jobs.seconds(jobs.ours, source, folder / f"{overlap}.zarr", 3)
    if (
        (volmorph.open(folder / "windows.zarr") != volmorph.open(folder / "exchange.zarr"))
        .data.any()
        .compute()
    ):
        raise SystemExit("exchange: the result differs from that by windows")
    detail = " against ".join(
        f"{duration(times[overlap])}, reading {shares[overlap]:.2f} of the input"
        for overlap in ("exchange", "windows")
    )
    report("opening by exchange of halos, over windows", times["exchange"] / times["windows"], None, detail)


def sealing(folder):
    """The time from the last write to a finished array, for 64 files alone and among 262,144 chunks."""

    def seconds(grid):
        shutil.rmtree(folder / "sealed", ignore_errors=True)
        writer = ZarrWriter(folder / "sealed", (8 * grid,) * 3, "u1", (8,) * 3)
        checksums = np.full(writer.files.grid, ABSENT)
        checksums[:4, :4, :4] = writer.write((slice(0, 32),) * 3, np.ones((32,) * 3, "u1"))
        started = time.perf_counter()
        writer.require(checksums)
        writer.finish({"key": "sealed"})
        return time.perf_counter() - started

    alone, among = (statistics.median(seconds(grid) for _ in range(5)) for grid in (4, 64))
    detail = f"{duration(among)} against {duration(alone)}"
    report(
        "sealing 64 files among 262,144 chunks, extra time", 1e3 * (among - alone), 10, detail, True, " ms"
    )


JOBS = {"S3": on_s3, "exchange": exchange, "sealing": sealing}
