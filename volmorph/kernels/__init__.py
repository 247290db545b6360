"""One block in, one block out, on the device where the block already lies.

Each family has a folder, whose own modules hold what both back ends share. Its `backend.py` has a `Protocol`
that `cpu/` and `cuda/` both satisfy, and `kernels_for(block)`, which imports one side when it is first used.
A side of several modules gathers them in `kernels.py`. It must not do so in `__init__.py`: threads that
import a package and one of its modules at the same time can then deadlock.
"""
