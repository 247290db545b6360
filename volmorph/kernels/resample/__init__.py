"""Changes a block's resolution."""
