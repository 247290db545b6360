"""The parts of the check, and the jobs that each is made of. A job is one run of pytest."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

SANITIZERS = ("memcheck", "racecheck", "synccheck")
CLIFF_JOBS = 5


class Part(NamedTuple):
    title: str
    watches: tuple[str, ...] = ()
    """The sources, besides the kernels and its own, whose change makes the part run again."""
    is_alone: bool = False
    """Whether it needs the whole card, for its memory or for true times."""


PARTS = {
    "tests": Part("the tests marked `gpu`"),
    "streams": Part("CUDA tensors and busy streams", ("volmorph/tensors.py", "volmorph/ops/core")),
    "cluster": Part("a cluster that shares the card", ("volmorph/graph/executors", "volmorph/graph/memory")),
    "sanitizer": Part("compute-sanitizer", ("volmorph/cli/doctor.py",)),
    "large": Part("a block past 2³¹ voxels", is_alone=True),
    "pool": Part("a capped pool, and a full card", ("volmorph/graph/memory",), True),
    "benchmarks": Part("the GPU's benchmark rows", ("benchmarks/data.py", "benchmarks/measure.py"), True),
    "cliffs": Part("the cliffs", ("benchmarks/cliffs.py", "benchmarks/data.py"), True),
}


@dataclass(frozen=True)
class Job:
    part: str
    title: str
    file: str
    keyword: str = ""
    """What selects the job's tests within the file."""
    sanitizer: str | None = None

    @property
    def name(self) -> str:
        return f"{self.part}: {self.title}"

    @property
    def watches(self) -> tuple[str, ...]:
        rows = (f"benchmarks/{self.title}.py",) if self.part == "benchmarks" else ()
        return self.file, *rows, *PARTS[self.part].watches


def jobs_of(part: str, test_files: Sequence[str] = (), families: Sequence[str] = ()) -> list[Job]:
    if part == "tests":
        return [Job(part, file, file) for file in test_files]
    file = f"gpu_check/checks/{part}.py"
    if part == "sanitizer":
        return [Job(part, tool, file, sanitizer=tool) for tool in SANITIZERS]
    if part == "benchmarks":
        return [Job(part, family, file, f"of_{family}") for family in families]
    if part == "cliffs":
        return [Job(part, f"{n} of {CLIFF_JOBS}", file, f"share_{n}") for n in range(1, CLIFF_JOBS + 1)]
    return [Job(part, "all", file)]


def sanitizer_command(tool: str) -> list[str] | None:
    """Return the start of a command line that runs under compute-sanitizer, or None if that is absent."""
    toolkit = os.path.join(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "bin")
    path = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    # Python is slow to make its first CUDA call, and CuPy makes some calls only to see whether they fail.
    return path and [path, f"--tool={tool}", "--launch-timeout=0", "--report-api-errors=no"]
