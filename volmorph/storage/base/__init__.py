"""What every reader shares: the `Source` interface, and ways to read chunked and contiguous data."""
