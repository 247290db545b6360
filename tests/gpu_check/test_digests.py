import pytest

from gpu_check.digests import Sources
from volmorph.kernels.core.cuda.source import sources


def test_kernels_are_found_in_the_files(checkout):
    assert Sources(checkout).kernels == {"flip.cu": ["flip"], "sums.cu": ["add", "scale"]}


@pytest.mark.parametrize(
    ("edited", "changed"),
    [
        ("rows/cuda/sums.cu", ["sums.cu"]),
        ("core/cuda/types.cuh", ["sums.cu"]),
        ("rows/cuda/sums.py", ["sums.cu"]),
        ("core/cuda/launch.py", ["sums.cu"]),
        ("rows/cuda/passes.py", ["sums.cu"]),
        ("flips/cuda/flip.py", ["flip.cu"]),
        ("rows/cpu/sums.py", []),
    ],
)
def test_a_digest_covers_headers_and_launchers(checkout, edited, changed):
    before = Sources(checkout).digests
    with (checkout / "volmorph/kernels" / edited).open("a") as file:
        file.write("\n")
    assert [name for name, digest in Sources(checkout).digests.items() if digest != before[name]] == changed


def test_line_ends_do_not_change_a_digest(checkout):
    before = Sources(checkout).digests
    for path in checkout.rglob("*.*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert Sources(checkout).digests == before


def test_every_kernel_of_the_package_is_found_with_its_launcher():
    found = Sources()
    files = {name: path for name, path in sources().items() if path.suffix == ".cu"}
    assert found.kernels.keys() == files.keys()
    for name, path in files.items():
        assert len(found.kernels[name]) >= max(path.read_text("utf-8").count("__global__ "), 1), name
        assert "runtime.py" in {launcher.name for launcher in found._launchers(name)}, name
