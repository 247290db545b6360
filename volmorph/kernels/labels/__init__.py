"""Connected components, by union-find over the runs of a block."""
