"""Real CuPy on two pretend GPUs, for machines that have none.

With `tests/pretend/on` on `PYTHONPATH`, `import cupy` gives the wheel that `make test-cupy` installs, with
its calls into CUDA answered by this package. CuPy decides errors, dtypes, strides, pools, streams and
devices. Our kernels run on the host harness with the bytes that CuPy packed, and NumPy gives the values of
CuPy's own kernels. That shows neither speed nor races within a kernel, nor CUB, Thrust or CUDA tensors.
"""

from tests.pretend.cards import CARDS, empty_pools, little_memory
from tests.pretend.counts import counting
from tests.pretend.faults import Fault, expect_fault

__all__ = ["CARDS", "Fault", "counting", "empty_pools", "expect_fault", "little_memory"]
