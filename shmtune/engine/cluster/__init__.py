"""Searches on a Dask cluster. Nothing outside imports this unless a search has a client.

replicas.py   each host has all the data; runner.py deals the jobs to host.py, one a host
shards.py     each worker has some rows; collective.py trains every candidate on all workers
"""
