"""Parallel execution, on local cores or a Dask cluster."""
