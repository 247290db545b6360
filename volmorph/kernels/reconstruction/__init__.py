"""Grey reconstruction of a seed under a mask."""
