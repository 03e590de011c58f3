"""Files and shards to `(X, y)` in shared memory. `loading.py` tells the story."""

from shmtune.files.dataset import load_dataset

__all__ = ["load_dataset"]
