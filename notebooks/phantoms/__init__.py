"""Generated scans for the four studies. Each is built from numbers that its study should find again."""
