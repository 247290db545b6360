"""What a run tells its user: progress, and the cost of each pass."""
