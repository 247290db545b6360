"""Grey reconstruction, and the operators that are built on it."""
