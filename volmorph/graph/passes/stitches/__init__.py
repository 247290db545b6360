"""Global operators in two passes: summarise each block, solve across the blocks, and finish each block."""
