"""How blocks are cut, joined and scheduled on dask. Nothing here knows an operator."""
