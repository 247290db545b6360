import pytest
import torch


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """On tensors this small, PyTorch's other threads only spin."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
