"""Dask collections and clients among a search's arguments. Begin with `input`."""
