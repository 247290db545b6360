"""Keeps a process inside its memory, on the host and on the GPU."""
