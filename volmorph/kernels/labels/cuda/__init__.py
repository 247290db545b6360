"""The CUDA kernels. `runs.py` launches them all."""
