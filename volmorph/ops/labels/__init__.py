"""Connected components, and filters that keep or drop whole objects."""
