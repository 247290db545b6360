"""The CUDA kernels. `kernels.py` launches them all."""
