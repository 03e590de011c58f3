"""The places where fits run. `select.py` picks one for a search.

    local.py    this machine's cores
    cuda/       its GPUs, beside its cores
    dask/       a Dask cluster

The last two are imported only by a search that uses them.
"""
