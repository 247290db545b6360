"""One block in, one block out, on the device where the block already lies.

The modules here hold what both back ends share; `cpu` and `cuda` offer the same functions.
"""
