import pytest

FILES = {
    "volmorph/kernels/core/cuda/common.cuh": '#include "types.cuh"\n',
    "volmorph/kernels/core/cuda/types.cuh": "using uint8 = unsigned char;\n",
    "volmorph/kernels/core/cuda/launch.py": "THREADS = 256\n",
    "volmorph/kernels/rows/cuda/sums.cu": (
        '#include "common.cuh"\n'
        "// __global__ void dropped(int n)\n"
        "template <class T>\n__global__ void __launch_bounds__(256, least(2)) add(T* x) {}\n"
        "template <class T>\n__global__ void\nscale(T* x) {}\n"
    ),
    "volmorph/kernels/rows/cuda/sums.py": 'from volmorph.kernels.core.cuda import launch\nFILE = "sums.cu"\n',
    "volmorph/kernels/rows/cuda/passes.py": "gpu.launch(*planned)\n",
    "volmorph/kernels/rows/cpu/sums.py": "",
    "volmorph/kernels/flips/cuda/flip.cu": "template <class T> __global__ void flip(T* x) {}\n",
    "volmorph/kernels/flips/cuda/flip.py": 'gpu.launch(specialise("flip.cu"))\n',
    "tests/test_sums.py": "",
    "tests/test_flip.py": "",
}


@pytest.fixture
def checkout(tmp_path):
    """A checkout with two kernel files."""
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path
