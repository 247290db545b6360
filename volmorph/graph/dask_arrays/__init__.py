"""Where volmorph meets dask arrays: stencils and reductions on them, and a lazy volume as one."""
