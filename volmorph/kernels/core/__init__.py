"""What every family of kernels shares: blocks, devices, borders, footprints and threads."""
