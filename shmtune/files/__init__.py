"""Loads files and shards as `(X, y)` in shared memory. Begin with `loading`."""
