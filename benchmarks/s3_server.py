"""An S3 server on this machine, for the benchmarks and the slow tests."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path
from unittest import mock

BUCKET = "scans"
_INSTALLED = Path(__file__).parent.parent / ".venv/seaweedfs/bin/weed"


def weed():
    return os.environ.get("VOLMORPH_WEED") or shutil.which("weed") or shutil.which(_INSTALLED)


@contextlib.contextmanager
def seaweedfs(folder):
    """Serve a bucket on 127.0.0.1, and yield its file system. No other endpoint is ever asked."""
    import s3fs

    names = [f"{part}.port{grpc}" for part in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")]
    with contextlib.ExitStack() as held:
        sockets = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))) for name in names}
        ports = {name: server.getsockname()[1] for name, server in sockets.items()}
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "FSSPEC_")) and not name.lower().endswith("_proxy")
    } | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    keys = [{"accessKey": "dummy", "secretKey": "dummy"}]
    identity = {"name": "benchmark", "credentials": keys, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    (folder / "weed").mkdir()
    flags = (
        "-ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind=127.0.0.1 -s3.port.iceberg=0 "
        "-master.telemetry=false -dir=weed -s3.config=s3.json -volume.max=64 -master.volumeSizeLimitMB=256"
    )
    command = [weed(), "server", *flags.split(), *(f"-{name}={port}" for name, port in ports.items())]
    with mock.patch.dict(os.environ, environment, clear=True), (folder / "weed.log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)
        try:
            s3fs.S3FileSystem.clear_instance_cache()
            system, deadline = s3fs.S3FileSystem(use_listings_cache=False), time.monotonic() + 120
            while not _is_ready(system, ports["s3.port"]):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"SeaweedFS did not start:\n{(folder / 'weed.log').read_text()[-2000:]}")
                time.sleep(0.2)
            yield system
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()
            s3fs.S3FileSystem.clear_instance_cache()


def _is_ready(system, port):
    with contextlib.suppress(OSError):
        socket.create_connection(("127.0.0.1", port)).close()
        if not system.exists(BUCKET):
            system.mkdir(BUCKET)
        # A new server holds its second write for about as long as s3fs waits. That request is then sent
        # again, and its first copy may land much later, so it must not be one of the caller's.
        for _ in range(3):
            system.pipe_file(f"{BUCKET}/ready", b"1")
        return True
    return False
