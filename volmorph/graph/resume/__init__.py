"""What lets a run skip the work that an earlier one has done."""
