"""What runs the tasks of a pass: local threads, or a dask.distributed cluster."""
