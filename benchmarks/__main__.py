"""Runs each row beside its peer, checks that the results agree, and prints the peer's time over ours."""

import argparse
import importlib
import tempfile
from pathlib import Path

import dask

from benchmarks import FAMILIES, jobs, morphology
from benchmarks.measure import cpu_seconds, gpu_seconds, run_race
from volmorph.kernels.core.devices import gpu, uses_gpu

MODULES = [importlib.import_module(f"benchmarks.{name}") for name in FAMILIES]
OF_JOBS = [
    importlib.import_module(f"benchmarks.{name}")
    for name in ("workflow", "stores", "cluster", "stitches", "segmenting", "growth", "scale", "grains")
]
CPU_JOBS = jobs.CPU | {
    name: job for family in (*MODULES, *OF_JOBS) for name, job in getattr(family, "JOBS", {}).items()
}
GPU_JOBS = jobs.GPU | {"one local step": morphology.local_step}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only rows whose name holds one of these")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="by default both, where there is a GPU")
    parser.add_argument("--folder", help="where whole jobs write; they need 50 GB")
    options = parser.parse_args()

    def wanted(name):
        return not options.words or any(word in name for word in options.words)

    for device in [options.device] if options.device else ["cpu", "cuda"][: 1 + uses_gpu("auto")]:
        on_gpu = uses_gpu(device)
        print(gpu().description if on_gpu else "CPU: kernels on one thread, jobs on all")
        for family in MODULES:
            for name, set_up in family.gpu() if on_gpu else family.cpu():
                if wanted(name):
                    with dask.config.set(num_workers=1):
                        run_race(name, set_up(), gpu_seconds if on_gpu else cpu_seconds)
        for name, job in (GPU_JOBS if on_gpu else CPU_JOBS).items():
            if wanted(name):
                with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                    job(Path(folder))


if __name__ == "__main__":
    main()
