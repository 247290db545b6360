"""A job as a plan: what passes do, how they are joined, and the loop that runs them."""
