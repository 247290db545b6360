"""A lazy volume as a graph of nodes, and the evaluation of one window of it."""
