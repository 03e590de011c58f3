"""Files and shards to `(X, y)` in shared memory. Begin with `loading.py`."""
