"""Distance transforms, and the operators that are built on them."""
