"""Distance fields, by separable sweeps or by brute force, and local thickness."""
